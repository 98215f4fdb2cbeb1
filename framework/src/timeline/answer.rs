//! What queries return.

use jiff::Timestamp;

use crate::raw::{EventId, Position};

/// A timeline at one effective time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State<V> {
    /// No create or set takes effect at or before this time.
    NotYet,
    /// The value holds at this time.
    Present(V),
    /// A create or set takes effect at or before this time, but it is deleted or has run out.
    Gone,
}

impl<V> State<V> {
    pub(super) fn new(value: Option<V>, begun: bool) -> Self {
        value.map_or(if begun { Self::Gone } else { Self::NotYet }, Self::Present)
    }

    /// The value, if it is present.
    pub fn present(self) -> Option<V> {
        match self {
            Self::Present(value) => Some(value),
            Self::NotYet | Self::Gone => None,
        }
    }
}

/// A value that holds over `[from, to)`, a range that is never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment<T, V> {
    /// The first time at which the value holds.
    pub from: T,
    /// The first time at which it no longer holds, if there is one.
    pub to: Option<T>,
    /// The value.
    pub value: V,
}

/// A stretch of a timeline that lasts until the next one starts, which may be at the same time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Phase<T, V> {
    /// When the phase starts.
    pub from: T,
    /// The value, or `None` in a gap and after the end.
    pub value: Option<V>,
    /// The change that starts the phase, or `None` where a change's range has run out.
    pub id: Option<EventId>,
}

/// What one effective time looked like from one append on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revision<V> {
    /// The first position of the append.
    pub position: Position,
    /// The recorded time of the append.
    pub time: Timestamp,
    /// The state as known from then on.
    pub state: State<V>,
}

/// An event that does nothing over its whole range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Anomaly {
    /// The event.
    pub id: EventId,
    /// Why it does nothing.
    pub kind: AnomalyKind,
}

/// Why an event does nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum AnomalyKind {
    /// It updates or deletes a value that is absent.
    Absent,
    /// It creates a value that is present.
    AlreadyPresent,
    /// Its `to` is not after its `from`.
    EmptyRange,
    /// It retracts an event that this timeline had not recorded.
    UnknownTarget,
}
