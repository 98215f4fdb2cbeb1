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
use crate::event::{Event, Key, KeyOf, canonical};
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

/// The newest event of a timer's key.
struct Newest<T>(Option<EventId>, PhantomData<fn() -> T>);

impl<T> Default for Newest<T> {
    fn default() -> Self {
        Self(None, PhantomData)
    }
}

impl<T: Timer> Model for Newest<T> {
    type Event = T::Event;
    type Key = T::Key;
    const LAST: bool = true;
    // `Timer::due` sees retractions, and says what each does to the timer.
    const RETRACTION_CAN_BE_LAST: bool = true;
}

impl<T: Timer> Evolve for Newest<T> {
    fn evolve(&mut self, _: &T::Key, _: &T::Event, recorded: &Recorded) {
        self.0 = Some(recorded.id());
    }
}

/// A timer's command, on condition that the event which set it is still the newest.
struct GoOff<T: Timer> {
    key: T::Key,
    set_by: EventId,
    command: T::Command,
}

impl<T: Timer> Query for GoOff<T> {
    type State<'a> = Option<State<'a, T::Command>>;

    fn state<'a>(&self, models: &Models<'a>) -> Result<Self::State<'a>, Missing> {
        let is_in_force = models.get::<Newest<T>>(&self.key)?.0 == Some(self.set_by);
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
    let commands = |event: &T::Event, recorded: &Recorded| {
        let go_off = |key: T::Key| {
            let mut tags = Tags::new();
            key.put_tags(&mut tags);
            let number = canonical::digest(&tags).expect("tags are text");
            (number, GoOff::<T> { command: T::command(&key, event), set_by: recorded.id(), key })
        };
        T::Key::all_in(event).into_iter().map(go_off).collect()
    };
    let rule = Rule {
        commands: Box::new(commands),
        report: |refusal| refusal.map(|refusal| refusal.to_string()),
    };
    rule.start(group, decisions)
}
