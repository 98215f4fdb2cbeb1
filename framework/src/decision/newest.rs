//! Which event a `last` model stands on: the newest that has not been retracted.
//!
//! A load reads backwards, so it meets each retraction before its target, and passes over that. A
//! cached model gets events forwards, and does not keep the earlier ones. If its own event is
//! retracted, it is therefore stale, and is loaded again.

use foldhash::HashSet;

use crate::raw::{EventId, Position};

#[derive(Default)]
pub(super) struct NewestEvent {
    position: Position,
    /// Boxed, because every cached model has this field, and few meet a retraction.
    retractions: Option<Box<RetractionsMet>>,
}

/// The retractions since the model last took an event.
#[derive(Default)]
struct RetractionsMet {
    targets: HashSet<EventId>,
    has_hit_newest: bool,
}

impl NewestEvent {
    #[inline]
    pub fn at(position: Position) -> Self {
        Self { position, retractions: None }
    }

    pub fn retract(&mut self, target: EventId) {
        let retractions = self.retractions.get_or_insert_default();
        retractions.targets.insert(target);
        // The target may be another part of the same split event. Loading again does no harm then.
        retractions.has_hit_newest |= target.position() == self.position;
    }

    #[inline]
    pub fn is_retracted(&self, id: EventId) -> bool {
        self.retractions.as_ref().is_some_and(|met| met.targets.contains(&id))
    }

    pub fn is_stale(&self) -> bool {
        self.retractions.as_ref().is_some_and(|met| met.has_hit_newest)
    }
}
