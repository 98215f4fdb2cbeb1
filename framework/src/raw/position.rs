//! Places in the log.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// An event's place in the log. Positions start at 1, have no gaps and follow commit order.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Position(pub u64);

impl Position {
    /// Before the first event: the head of an empty log.
    pub const ZERO: Self = Self(0);

    pub(crate) const MAX: Self = Self(u64::MAX);

    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one event for ever, also where an upcaster has split a stored event into several.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventId {
    pub(crate) position: Position,
    /// Tells the parts of a split event apart. It is zero for the first part and for an event that
    /// is not split. The other values say nothing about the order of the parts.
    pub(crate) part: u64,
}

impl EventId {
    /// The position of the stored event.
    pub fn position(self) -> Position {
        self.position
    }
}

impl From<Position> for EventId {
    /// The event at this position or, if it has been split, its first part.
    fn from(position: Position) -> Self {
        Self { position, part: 0 }
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            0 => write!(f, "{}", self.position),
            part => write!(f, "{}.{part:x}", self.position),
        }
    }
}

impl std::str::FromStr for EventId {
    type Err = crate::Error;

    /// Reads what `Display` writes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (position, part) = text.split_once('.').unwrap_or((text, "0"));
        let invalid = |_| crate::Error::Invalid(format!("{text:?} is not an event's id"));
        let position = Position(position.parse().map_err(invalid)?);
        let part = u64::from_str_radix(part, 16).map_err(invalid)?;
        Ok(Self { position, part })
    }
}

/// A state of knowledge: a prefix of the log. The events of one append become known together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Known {
    /// Up to the end of the append that holds this position.
    Position(Position),
    /// Up to the last append recorded at or before this time.
    Time(Timestamp),
}

impl From<Position> for Known {
    fn from(position: Position) -> Self {
        Self::Position(position)
    }
}

impl From<Timestamp> for Known {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

/// The positions above `after`, up to and including `until`.
///
/// `after` may exceed `until`, as in the overlap of two spans that do not meet. Such a span is
/// empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub after: Position,
    pub until: Position,
}

impl Span {
    pub const ALL: Self = Self { after: Position::ZERO, until: Position::MAX };

    pub fn up_to(until: Position) -> Self {
        Self { until, ..Self::ALL }
    }

    pub fn only(position: Position) -> Self {
        Self { after: position.previous(), until: position }
    }

    pub fn is_empty(self) -> bool {
        self.after >= self.until
    }

    pub fn holds(self, position: Position) -> bool {
        self.after < position && position <= self.until
    }

    pub fn len(self) -> u64 {
        self.until.0.saturating_sub(self.after.0)
    }

    /// The `count` positions that a scan meets first: the lowest, or the highest if it goes
    /// backwards.
    pub fn first(self, count: u64, backwards: bool) -> Self {
        let first = if backwards {
            Self { after: Position(self.until.0.saturating_sub(count)), ..self }
        } else {
            Self { until: Position(self.after.0.saturating_add(count)), ..self }
        };
        self.within(first)
    }

    /// Every position of the span, in the order of a scan.
    #[inline]
    pub fn positions(self, backwards: bool) -> impl Iterator<Item = Position> {
        // Counting the position before each one cannot overflow, as `after + 1` could.
        let mut predecessors = self.after.0..self.until.0;
        std::iter::from_fn(move || {
            let predecessor =
                if backwards { predecessors.next_back() } else { predecessors.next() };
            Some(Position(predecessor? + 1))
        })
    }

    /// The positions that both spans hold.
    pub fn within(self, other: Self) -> Self {
        Self { after: self.after.max(other.after), until: self.until.min(other.until) }
    }

    /// What is left once a reader has passed `position`.
    pub fn past(self, position: Position, backwards: bool) -> Self {
        if backwards {
            Self { until: position.previous(), ..self }
        } else {
            Self { after: position, ..self }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(after: u64, until: u64) -> Span {
        Span { after: Position(after), until: Position(until) }
    }

    #[test]
    fn a_span_excludes_its_start_and_includes_its_end() {
        assert_eq!(
            [2, 3, 5, 6].map(|at| span(2, 5).holds(Position(at))),
            [false, true, true, false]
        );
        assert_eq!(span(2, 5).len(), 3);
        assert_eq!(Span::only(Position(4)), span(3, 4));
        assert!(Span::only(Position::ZERO).is_empty());
    }

    #[test]
    fn spans_that_do_not_overlap_share_nothing() {
        assert_eq!(span(2, 7).within(span(4, 9)), span(4, 7));
        let shared = span(0, 2).within(span(5, 9));
        assert!(shared.is_empty());
        assert_eq!(shared.len(), 0);
        assert_eq!(shared.positions(false).next(), None);
    }

    #[test]
    fn a_span_is_walked_from_either_end() {
        assert!(span(2, 5).positions(false).eq([3, 4, 5].map(Position)));
        assert!(span(2, 5).positions(true).eq([5, 4, 3].map(Position)));
        assert_eq!(span(2, 9).first(3, false), span(2, 5));
        assert_eq!(span(2, 9).first(3, true), span(6, 9));
        assert_eq!(span(2, 9).past(Position(5), false), span(5, 9));
        assert_eq!(span(2, 9).past(Position(5), true), span(2, 4));
    }

    #[test]
    fn the_largest_numbers_do_not_overflow() {
        assert_eq!(span(2, 9).first(u64::MAX, false), span(2, 9));
        assert_eq!(span(2, 9).first(u64::MAX, true), span(2, 9));
        assert_eq!(Span::ALL.positions(true).next(), Some(Position::MAX));
    }

    #[test]
    fn an_id_reads_back_from_its_text() {
        for (text, part) in [("12", 0), ("12.ff", 255)] {
            let id = EventId { position: Position(12), part };
            assert_eq!(id.to_string(), text);
            assert_eq!(text.parse::<EventId>().unwrap(), id);
        }
        for text in ["", "x", "12.", "12.g"] {
            assert!(matches!(text.parse::<EventId>(), Err(crate::Error::Invalid(_))), "{text}");
        }
    }
}
