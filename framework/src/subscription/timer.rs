//! Timers: a reaction whose group holds each event back until it is due.

use std::fmt::Display;
use std::marker::PhantomData;

use jiff::Timestamp;

use super::group::Schedule;
use super::reaction::Rule;
use super::{Group, RegisteredGroup};
use crate::actor::ChildSpec;
use crate::decision::{
    Context, Decider, DecisionHandle, Evolve, Missing, Model, Models, Query, State,
};
use crate::error::Result;
use crate::event::{Event, EventType, Key, KeyOf, Label, canonical};
use crate::raw::{EventId, Recorded, Tags};

/// Runs a command at a time that an event has set. Register it with
/// [`Builder::timer`](crate::Builder::timer).
///
/// Each key has one timer, and its newest event rules: that sets it, moves it or cancels it. So a
/// decision arranges a timer, atomically, just by emitting its event. The command takes effect
/// once, and never after the timer has been cancelled or moved: that is checked in its own decision.
pub trait Timer: 'static {
    /// What it is stored under, and what operators call it.
    const NAME: &'static str;
    /// The events that set and cancel it.
    type Event: Event;
    /// The tags that say whose timer an event is about: `()`, a tag type or a tuple of them.
    type Key: KeyOf<Self::Event>;
    /// What is run. A refusal is parked, for the operator to see.
    type Command: Decider<Error: Display>;

    /// When this event has the timer go off, by the app's clock. `None` cancels it.
    fn due(event: &Self::Event, recorded: &Recorded) -> Option<Timestamp>;

    /// The command for a timer that `event` has set.
    fn command(key: &Self::Key, event: &Self::Event) -> Self::Command;
}

/// The event that rules a timer's key. That is the newest, but a retraction counts only if its target
/// had ruled. To tell, a timer that has retractions folds all its key's events, and not only the last.
struct Newest<T, const LAST: bool>(Option<EventId>, PhantomData<fn() -> T>);

impl<T, const LAST: bool> Default for Newest<T, LAST> {
    fn default() -> Self {
        Self(None, PhantomData)
    }
}

impl<T: Timer, const LAST: bool> Model for Newest<T, LAST> {
    type Event = T::Event;
    type Key = T::Key;
    const LAST: bool = LAST;
}

impl<T: Timer, const LAST: bool> Evolve for Newest<T, LAST> {
    fn evolve(&mut self, _: &T::Key, event: &T::Event, recorded: &Recorded) {
        let Label { name, version, retracts, .. } = event.label();
        // A set can hold the retractions of a type without the type, and then sees no target.
        let has_ruled =
            |target| self.0 == Some(target) || !EventType::is_in::<T::Event>(name, version);
        if retracts.is_none_or(has_ruled) {
            self.0 = Some(recorded.id());
        }
    }
}

/// A timer's command, on condition that the event which set it is still the newest.
struct GoOff<T: Timer> {
    key: T::Key,
    set_by: EventId,
    has_retractions: bool,
    command: T::Command,
}

impl<T: Timer> Query for GoOff<T> {
    type State<'a> = Option<State<'a, T::Command>>;

    fn state<'a>(&self, models: &Models<'a>) -> Result<Self::State<'a>, Missing> {
        let ruling = match self.has_retractions {
            true => models.get::<Newest<T, false>>(&self.key)?.0,
            false => models.get::<Newest<T, true>>(&self.key)?.0,
        };
        let is_in_force = ruling == Some(self.set_by);
        is_in_force.then(|| self.command.state(models)).transpose()
    }
}

impl<T: Timer> Decider for GoOff<T> {
    type Event = <T::Command as Decider>::Event;
    /// `None` if the timer has been cancelled or moved.
    type Error = Option<<T::Command as Decider>::Error>;

    fn decide(
        &self,
        state: State<'_, Self>,
        context: &Context,
    ) -> Result<Vec<Self::Event>, Self::Error> {
        self.command.decide(state.ok_or(None)?, context).map_err(Some)
    }
}

pub(crate) fn timer_group<T: Timer>() -> Group<T::Event> {
    let mut group = Group::new(T::NAME);
    group.schedule = Some(Schedule { due: T::due, timer: std::any::type_name::<T>() });
    group
}

pub(crate) fn start_timer<T: Timer>(
    group: &RegisteredGroup<T::Event>,
    decisions: DecisionHandle,
) -> ChildSpec {
    let has_retractions = EventType::all_in::<T::Event>().iter().any(|ty| ty.retraction);
    let commands = move |event: &T::Event, recorded: &Recorded| {
        let go_off = |key: T::Key| {
            let mut tags = Tags::new();
            key.put_tags(&mut tags);
            let number = canonical::digest(&tags).expect("tags are text");
            let command = T::command(&key, event);
            (number, GoOff::<T> { key, set_by: recorded.id(), has_retractions, command })
        };
        T::Key::all_in(event).into_iter().map(go_off).collect()
    };
    let rule = Rule {
        commands: Box::new(commands),
        report: |refusal| refusal.map(|refusal| refusal.to_string()),
    };
    rule.start(group, decisions)
}
