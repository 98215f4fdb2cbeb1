//! The timeline itself: recording events, going back in knowledge, and serialising.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Change;
use super::index::ChangeIndex;
use super::log::{ChangeLog, Content, Entry};
use crate::raw::{EventId, Known, Recorded};

/// One value over effective time, with all that was ever recorded about it.
///
/// Queries answer as known now. [`as_known`](Self::as_known) gives the same queries for earlier
/// knowledge. The serialised form holds the recorded events alone, so only `C` needs serde.
#[derive(Clone)]
pub struct Timeline<C: Change> {
    pub(super) log: ChangeLog<C>,
    index: OnceLock<ChangeIndex<C>>,
    /// Whether this is a copy of earlier knowledge. Such a copy is often asked just once, so a
    /// point query on it builds no index.
    is_earlier: bool,
}

impl<C: Change> Timeline<C> {
    /// Adds a change. Calls to this and to [`retract`](Self::retract) must come in log order.
    pub fn record(&mut self, change: C, recorded: &Recorded) {
        self.push(Content::Change(change), recorded);
    }

    /// From `recorded` on, makes `target` as if it had never been recorded. Retracting a retraction
    /// restores its target, unless another retraction of that is in force.
    pub fn retract(&mut self, target: EventId, recorded: &Recorded) {
        self.push(Content::Retraction(target), recorded);
    }

    /// The changes in force, which are all but the retracted ones, in log order.
    pub fn changes(&self) -> impl DoubleEndedIterator<Item = (EventId, &C)> {
        self.log.in_force().filter_map(|(_, slot)| Some((slot.entry.id, slot.entry.change()?)))
    }

    /// The change with this id, if it is in force.
    pub fn change(&self, id: EventId) -> Option<&C> {
        let slot = &self.log.slots()[self.log.find(id)?];
        slot.entry.change().filter(|_| slot.is_in_force())
    }

    /// The timeline as it was at a position or a recorded time.
    ///
    /// Unless that is all that is known now, this copies the changes known by then, and a point
    /// query on the copy takes O(n log n).
    pub fn as_known(&self, known: impl Into<Known>) -> Cow<'_, Self> {
        let known = known.into();
        let count = self.log.slots().partition_point(|slot| slot.entry.is_known(known));
        if count == self.log.slots().len() {
            return Cow::Borrowed(self);
        }
        let log = ChangeLog::new(self.log.entries().take(count).cloned());
        Cow::Owned(Self { log, index: OnceLock::new(), is_earlier: true })
    }

    fn indexed(log: ChangeLog<C>) -> Self {
        Self { index: ChangeIndex::new(&log).into(), log, is_earlier: false }
    }

    fn push(&mut self, content: Content<C>, recorded: &Recorded) {
        let id = recorded.id();
        let append = recorded.append();
        let time = recorded.time();
        self.is_earlier = false;
        if let Some(seq) = self.log.push(Entry { id, append, time, content })
            && let Some(index) = self.index.get_mut()
            && !index.follow(&self.log, seq)
        {
            self.index.take();
        }
    }

    pub(super) fn index(&self) -> &ChangeIndex<C> {
        self.index.get_or_init(|| ChangeIndex::new(&self.log))
    }

    /// The index, unless one fold answers a point query more cheaply.
    pub(super) fn point_index(&self) -> Option<&ChangeIndex<C>> {
        if self.is_earlier { self.index.get() } else { Some(self.index()) }
    }
}

impl<C: Change> Default for Timeline<C> {
    fn default() -> Self {
        Self::indexed(ChangeLog::new([]))
    }
}

impl<C: Change + fmt::Debug> fmt::Debug for Timeline<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Timeline ")?;
        f.debug_list().entries(self.log.entries()).finish()
    }
}

impl<C: Change + Serialize> Serialize for Timeline<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.log.entries())
    }
}

impl<'de, C: Change + Deserialize<'de>> Deserialize<'de> for Timeline<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|entries| Self::indexed(ChangeLog::new(entries)))
    }
}

/// Appends of several events and split events, which only a store can stamp.
#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::raw::Position;
    use crate::timeline::{Action, State};

    #[derive(Clone)]
    struct Set(u8);

    impl Change for Set {
        type Time = u8;
        type Value = u8;

        fn action(&self) -> Action<'_, u8, u8> {
            Action::set(0, self.0)
        }
    }

    fn stamp(append: u64, position: u64, part: u64) -> Recorded {
        let id = EventId { position: Position(position), part };
        Recorded { id, ..Recorded::new(Position(append), Timestamp::UNIX_EPOCH) }
    }

    #[test]
    fn a_correction_becomes_known_at_once() {
        let mut timeline = Timeline::default();
        timeline.record(Set(1), &stamp(1, 1, 0));
        timeline.retract(Position(1).into(), &stamp(2, 2, 0));
        timeline.record(Set(2), &stamp(2, 3, 0));

        assert_eq!(timeline.as_known(Position(1)).value_at(0), Some(1));
        assert_eq!(timeline.as_known(Position(2)).value_at(0), Some(2));
        let history: Vec<_> = timeline.history(0).iter().map(|it| it.state).collect();
        assert_eq!(history, [State::Present(1), State::Present(2)]);
    }

    #[test]
    fn the_parts_of_a_split_event_keep_their_order_of_arrival() {
        let mut timeline = Timeline::default();
        for (value, part) in [(1, 0), (2, 9), (3, 4)] {
            timeline.record(Set(value), &stamp(1, 1, part));
        }
        assert_eq!(timeline.value_at(0), Some(3));

        timeline.retract(stamp(1, 1, 4).id(), &stamp(2, 2, 0));
        assert_eq!(timeline.value_at(0), Some(2));
    }
}
