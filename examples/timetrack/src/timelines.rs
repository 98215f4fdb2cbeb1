//! What the chart and the staff share: a timeline for each key, and changing one of them.

use std::collections::BTreeMap;

use bailiwick::timeline::{Keyed, OrRetracted, Timeline};
use bailiwick::{Context, EventId, Evolve, Key, Known, Model, Position, Recorded, Retracted};
use jiff::civil::Date;
use serde::Serialize;

use crate::Refusal;

/// The timelines of all keys, as one model.
#[derive(Clone)]
pub struct Timelines<C: Keyed>(pub BTreeMap<C::Key, Timeline<C>>);

impl<C: Keyed> Default for Timelines<C> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<C: Keyed> Model for Timelines<C> {
    type Event = OrRetracted<C>;
    type Key = ();
}

impl<C: Keyed<Key: Ord>> Evolve for Timelines<C> {
    fn evolve(&mut self, (): &(), event: &OrRetracted<C>, recorded: &Recorded) {
        for key in C::Key::all_in(event) {
            self.0.entry(key.clone()).or_default().evolve(&key, event, recorded);
        }
    }
}

impl<C: Keyed<Key: Ord>> Timelines<C> {
    /// Forgets what was recorded later.
    pub fn as_known(mut self, known: impl Into<Known>) -> Self {
        let known = known.into();
        for timeline in self.0.values_mut() {
            if let std::borrow::Cow::Owned(earlier) = timeline.as_known(known) {
                *timeline = earlier;
            }
        }
        self
    }

    /// The last value that a key has or had.
    pub fn latest(&self, key: &C::Key) -> Option<C::Value> {
        Some(self.0.get(key)?.segments(..).pop()?.value)
    }
}

/// A change that says when it takes effect.
pub trait Dated: Keyed<Time = Date> {
    /// `None` for a change that holds at all times.
    fn effective(&self) -> Option<Date>;
}

/// What a command does to the timeline of one key.
#[derive(Debug, Clone, Serialize)]
pub enum Amendment<K, C> {
    Record(C),
    /// Takes back a mistake.
    Retract(K, EventId),
    /// Takes back a mistake and records what is right, in one append.
    Correct(EventId, C),
}

/// An amendment that has been tried out, for the rules to look at.
pub struct Proposal<C: Keyed> {
    /// The timeline as it would be.
    pub timeline: Timeline<C>,
    pub events: Vec<OrRetracted<C>>,
    /// The first day that it affects.
    pub from: Option<Date>,
}

impl<C: Dated<Key = K>, K: Key> Amendment<K, C> {
    pub fn key(&self) -> K {
        match self {
            Self::Retract(key, _) => key.clone(),
            Self::Record(change) | Self::Correct(_, change) => K::all_in(change).swap_remove(0),
        }
    }

    /// The change that it records, if any.
    pub fn change(&self) -> Option<&C> {
        match self {
            Self::Record(change) | Self::Correct(_, change) => Some(change),
            Self::Retract(..) => None,
        }
    }

    /// Tries it on a copy. One set of rules can then judge every change, and every retraction.
    pub fn propose(&self, now: &Timeline<C>, context: &Context) -> Result<Proposal<C>, Refusal> {
        let (mut events, mut dates) = (Vec::new(), Vec::new());
        if let Self::Retract(_, target) | Self::Correct(target, _) = *self {
            let event = now.change(target).ok_or(Refusal::Unknown("change"))?.clone();
            dates.extend(event.effective());
            events.push(OrRetracted::Retracted(Retracted { target, event }));
        }
        if let Some(change) = self.change() {
            dates.extend(change.effective());
            events.push(OrRetracted::Event(change.clone()));
        }
        let mut timeline = now.clone();
        for (event, position) in events.iter().zip(context.head().0 + 1..) {
            timeline.evolve(&self.key(), event, &Recorded::new(Position(position), context.now()));
        }
        Ok(Proposal { timeline, events, from: dates.into_iter().min() })
    }
}

impl<C: Dated> Proposal<C> {
    /// A change that would do nothing, such as a raise after leaving, with its date.
    pub fn idle_change(&self) -> Option<(&C, Date)> {
        let change = self.timeline.change(self.timeline.anomalies().first()?.id)?;
        Some((change, change.effective()?))
    }
}
