//! Given, when, then.

use std::collections::HashMap;
use std::fmt::{self, Debug};

use bytes::BytesMut;
use jiff::{SignedDuration, Timestamp};

use super::{diff, or_fail};
use crate::decision::fold::{Fold, KnownSets};
use crate::decision::{
    Attempt, Context, Decider, Evolve, Lookup, Missing, ModelKey, Models, SlotId, Task,
    encode_append,
};
use crate::error::Result;
use crate::event::{self, Appendable, Event, Schema, Types};
use crate::evolution::Catalogue;
use crate::raw::{Head, Origin, Stored};

/// A log in memory for testing deciders, with no store and no async.
///
/// Events go through the real codec, upcasters and matcher. Types are declared as they are met. The
/// clock stands at 2000-01-01T00:00:00Z until it is moved. Every failure is a panic.
///
/// ```
/// # use bailiwick::{testing::Scenario, *};
/// # #[derive(Debug, Event, serde::Serialize, serde::Deserialize)] struct Opened;
/// # #[derive(Model, Default)] #[model(events = Opened)] struct Door { open: bool }
/// # impl Evolve for Door { fn evolve(&mut self, _: &(), _: &Opened, _: &Recorded) { self.open = true } }
/// # #[derive(Query)] #[query(door: Door)] struct Open;
/// # impl Decider for Open {
/// #     type Event = Opened;
/// #     type Error = &'static str;
/// #     fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Opened>, &'static str> {
/// #         if state.door.open { Err("already open") } else { Ok(vec![Opened]) }
/// #     }
/// # }
/// Scenario::new().when(Open).then([Opened]).when(Open).then_refused("already open");
/// ```
pub struct Scenario {
    schema: Schema,
    catalogue: Catalogue,
    pub(super) records: Vec<Stored>,
    head: Head,
    clock: Timestamp,
    origin: Origin,
}

/// A scenario whose last command has been decided.
#[must_use = "say what the outcome should be"]
pub struct Decided<D: Decider> {
    scenario: Scenario,
    verdict: Result<Vec<D::Event>, D::Error>,
}

impl Lookup for HashMap<ModelKey, Box<dyn Fold>> {
    fn ready(&self, key: &ModelKey) -> Option<(SlotId, &dyn Fold)> {
        self.get(key).map(|fold| (SlotId::default(), &**fold))
    }
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            schema: Schema::new(),
            catalogue: Catalogue::default(),
            records: Vec::new(),
            head: Head::EMPTY,
            clock: Timestamp::constant(946_684_800, 0),
            origin: Origin::default(),
        }
    }
}

impl Scenario {
    /// An empty log.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a schema, so that old versions can be given.
    pub fn schema(mut self, schema: Schema) -> Self {
        self.schema.merge(schema);
        self
    }

    /// Sets the clock.
    pub fn at(self, clock: Timestamp) -> Self {
        Self { clock, ..self }
    }

    /// Moves the clock on.
    pub fn advance(self, by: SignedDuration) -> Self {
        Self { clock: self.clock + by, ..self }
    }

    /// Sets the user of the events and commands that follow.
    pub fn user(mut self, user: &str) -> Self {
        self.origin.user = Some(user.into());
        self
    }

    /// Appends these events, together.
    #[track_caller]
    pub fn given<E: Event>(mut self, events: impl IntoIterator<Item = E>) -> Self {
        or_fail(self.append(&events.into_iter().collect::<Vec<_>>()));
        self
    }

    /// Runs a decider, and appends what it emits.
    #[track_caller]
    pub fn when<D: Decider>(mut self, mut decider: D) -> Decided<D> {
        let context = self.context();
        let verdict = match or_fail(self.with_models(|models| decider.run(models, &context))) {
            Ok(events) => Ok(or_fail(self.append(&events))),
            Err(refusal) => Err(refusal),
        };
        Decided { scenario: self, verdict }
    }

    /// A model as it stands.
    #[track_caller]
    pub fn model<M: Evolve + Clone>(&mut self, key: &M::Key) -> M {
        or_fail(self.with_models(|models| models.get::<M>(key).cloned()))
    }

    fn context(&self) -> Context {
        Context {
            now: self.head.next_time(self.clock),
            head: self.head.position,
            origin: self.origin.clone(),
        }
    }

    pub(super) fn types_with(&mut self, schema: Schema) -> Result<Types> {
        self.schema.merge(schema);
        Types::new(self.schema.clone())
    }

    /// Returns the events as they read back.
    fn append<E: Event>(&mut self, events: &[E]) -> Result<Vec<E>> {
        let types = self.types_with(Schema::new().events::<E>())?;
        let encoded =
            encode_append(events, &self.context(), &types, &self.catalogue, &mut BytesMut::new())?;
        let stored = event::as_emitted(&types, &encoded.records)?;
        self.head = encoded.records.last().map_or(Ok(self.head), Stored::head)?;
        self.catalogue.extend(encoded.grown);
        self.records.extend(encoded.records);
        Ok(stored)
    }

    fn with_models<T>(
        &mut self,
        mut run: impl FnMut(&Models<'_>) -> Result<T, Missing>,
    ) -> Result<T> {
        let mut loaded = HashMap::new();
        loop {
            let wanted = match Models::attempt(&loaded, &mut run)? {
                Attempt::Done(result) => return Ok(result),
                Attempt::Missing(asked) => asked.wanted,
            };
            for set in wanted.iter().filter_map(|(_, fold)| fold.events()) {
                self.schema.merge(Schema::reading(set));
            }
            let types = Types::new(self.schema.clone())?;
            for (key, mut fold) in wanted {
                let query = fold.query(&types, &mut KnownSets::default(), &key.tags)?;
                self.records
                    .iter()
                    .try_for_each(|stored| fold.feed(&types, &query, stored).map(drop))?;
                loaded.insert(key, fold);
            }
        }
    }
}

impl<D: Decider<Event: Debug, Error: Debug>> Decided<D> {
    /// Requires exactly these events, in this order.
    #[track_caller]
    pub fn then(self, expected: impl IntoIterator<Item = D::Event>) -> Scenario {
        let expected: Vec<D::Event> = expected.into_iter().collect();
        let content = |events: &[D::Event]| {
            let content = |event: &D::Event| {
                (event.label().name, event.label().retracts, or_fail(event.digest()))
            };
            events.iter().map(content).collect::<Vec<_>>()
        };
        let is_met =
            self.verdict.as_ref().is_ok_and(|events| content(events) == content(&expected));
        self.conclude(is_met, &Ok(expected))
    }

    /// Requires a success, whatever its events.
    #[track_caller]
    pub fn then_accepted(self) -> Scenario {
        if let Err(refusal) = &self.verdict {
            panic!("expected a success, but the command was refused: {refusal:#?}");
        }
        self.scenario
    }

    /// Requires this refusal.
    #[track_caller]
    pub fn then_refused(self, expected: D::Error) -> Scenario
    where
        D::Error: PartialEq,
    {
        let is_met = self.verdict.as_ref().err() == Some(&expected);
        self.conclude(is_met, &Err(expected))
    }

    #[track_caller]
    fn conclude(self, is_met: bool, expected: &Result<Vec<D::Event>, D::Error>) -> Scenario {
        let show = |verdict: &Result<Vec<D::Event>, D::Error>| match verdict {
            Ok(events) => format!("accepted with {events:#?}\n"),
            Err(refusal) => format!("refused with {refusal:#?}\n"),
        };
        assert!(
            is_met,
            "`{}` decided otherwise\n{}",
            D::name(),
            diff(&show(expected), &show(&self.verdict))
        );
        self.scenario
    }
}

impl Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scenario").field("head", &self.head.position).finish_non_exhaustive()
    }
}

impl<D: Decider<Event: Debug, Error: Debug>> Debug for Decided<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decided").field("verdict", &self.verdict).finish_non_exhaustive()
    }
}
