//! The events that a timeline has recorded, and which of them are in force.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::action::{Reach, Scope};
use super::{AnomalyKind, Change};
use crate::raw::{EventId, Known, Position};

/// An event's rank by arrival. Unlike a position, it also orders the parts of a split event.
pub(super) type Seq = usize;

/// One recorded event. A sequence of these is the serialised form of a timeline.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry<C> {
    pub id: EventId,
    pub append: Position,
    pub time: Timestamp,
    pub content: Content<C>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Content<C> {
    Change(C),
    Retraction(EventId),
}

impl<C> Entry<C> {
    pub fn change(&self) -> Option<&C> {
        match &self.content {
            Content::Change(change) => Some(change),
            Content::Retraction(_) => None,
        }
    }

    pub fn is_known(&self, known: Known) -> bool {
        match known {
            Known::Position(position) => self.append <= position,
            Known::Time(time) => self.time <= time,
        }
    }
}

/// What an entry means, worked out once on arrival.
#[derive(Clone)]
pub(super) enum Role<T> {
    Range(Reach<T>),
    Perpetual,
    Retracts(Seq),
    Void(AnomalyKind),
    Nothing,
}

#[derive(Clone)]
pub(super) struct LoggedChange<C: Change> {
    pub entry: Entry<C>,
    pub role: Role<C::Time>,
    /// How many retractions in force name this entry.
    retractions: usize,
}

impl<C: Change> LoggedChange<C> {
    pub fn is_in_force(&self) -> bool {
        self.retractions == 0
    }
}

#[derive(Clone)]
pub(super) struct ChangeLog<C: Change> {
    slots: Vec<LoggedChange<C>>,
    /// The perpetual changes in force.
    perpetual: BTreeSet<Seq>,
}

impl<C: Change> ChangeLog<C> {
    pub fn new(entries: impl IntoIterator<Item = Entry<C>>) -> Self {
        let entries = entries.into_iter();
        let slots = Vec::with_capacity(entries.size_hint().0);
        let mut log = Self { slots, perpetual: BTreeSet::new() };
        for entry in entries {
            log.push(entry);
        }
        log
    }

    /// Adds an entry. Returns the one entry, other than a retraction, that has thereby come into
    /// force or gone out of it.
    pub fn push(&mut self, entry: Entry<C>) -> Option<Seq> {
        let mut seq = self.slots.len();
        self.slots.push(LoggedChange { role: self.role_of(&entry), entry, retractions: 0 });
        // A retraction can itself be retracted, so the effect is passed down the chain of targets.
        while let Role::Retracts(target) = self.slots[seq].role {
            let retracts = self.slots[seq].is_in_force();
            let slot = &mut self.slots[target];
            let was_in_force = slot.is_in_force();
            slot.retractions = if retracts { slot.retractions + 1 } else { slot.retractions - 1 };
            if slot.is_in_force() == was_in_force {
                return None;
            }
            seq = target;
        }
        if matches!(self.slots[seq].role, Role::Perpetual) {
            if self.slots[seq].is_in_force() {
                self.perpetual.insert(seq);
            } else {
                self.perpetual.remove(&seq);
            }
        }
        Some(seq)
    }

    fn role_of(&self, entry: &Entry<C>) -> Role<C::Time> {
        let scope = match &entry.content {
            Content::Change(change) => change.action().scope,
            Content::Retraction(target) => Scope::Retract(*target),
        };
        match scope {
            Scope::Range(reach) if reach.covers(&reach.from) => Role::Range(reach),
            Scope::Range(_) => Role::Void(AnomalyKind::EmptyRange),
            Scope::Perpetual => Role::Perpetual,
            Scope::Retract(target) => {
                self.find(target).map_or(Role::Void(AnomalyKind::UnknownTarget), Role::Retracts)
            }
            Scope::Nothing => Role::Nothing,
        }
    }

    pub fn find(&self, id: EventId) -> Option<Seq> {
        let first = self.slots.partition_point(|slot| slot.entry.id.position() < id.position());
        let ids = self.slots[first..].iter().map(|slot| slot.entry.id);
        let mut parts = ids.take_while(|part| part.position() == id.position());
        parts.position(|part| part == id).map(|offset| first + offset)
    }

    pub fn slots(&self) -> &[LoggedChange<C>] {
        &self.slots
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry<C>> {
        self.slots.iter().map(|slot| &slot.entry)
    }

    pub fn in_force(&self) -> impl DoubleEndedIterator<Item = (Seq, &LoggedChange<C>)> {
        self.slots.iter().enumerate().filter(|(_, slot)| slot.is_in_force())
    }

    /// The changes in force that have a range.
    pub fn ranges(&self) -> impl Iterator<Item = (Seq, &Reach<C::Time>)> {
        self.in_force().filter_map(|(seq, _)| Some((seq, self.reach(seq)?)))
    }

    pub fn reach(&self, seq: Seq) -> Option<&Reach<C::Time>> {
        match &self.slots[seq].role {
            Role::Range(reach) => Some(reach),
            _ => None,
        }
    }

    pub fn resets(&self, seq: Seq) -> bool {
        self.reach(seq).is_some_and(|reach| reach.verb.resets())
    }

    pub fn apply(&self, seq: Seq, value: &mut Option<C::Value>) {
        if let Some(change) = self.slots[seq].entry.change() {
            change.action().apply(value);
        }
    }

    pub fn has_perpetual(&self) -> bool {
        !self.perpetual.is_empty()
    }

    /// A folded value with the perpetual changes applied.
    pub fn amend(&self, mut value: Option<C::Value>) -> Option<C::Value> {
        for &seq in &self.perpetual {
            self.apply(seq, &mut value);
        }
        value
    }
}
