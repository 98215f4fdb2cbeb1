//! Given, when, then.

use std::fmt::{self, Debug};

use jiff::{SignedDuration, Timestamp};

use super::{diff, or_fail};
use crate::decision::{
    Append, Attempt, Cache, CachedModel, Caller, Command, Decider, DecisionBatch, Evolve,
    MissingModels, Tip,
};
use crate::error::Result;
use crate::event::{self, Appendable, Event, Requirement, Schema, Types};
use crate::evolution::Catalogue;
use crate::raw::{Head, Origin, Stored};

/// A log in memory for testing deciders, with no store and no async.
///
/// Commands are decided by the same code as in an app, with its codec, upcasters and matcher. Give it
/// the app's [`schema`](Self::schema); without one, types are declared as they are met. The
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
/// #     fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<Opened>, &'static str> {
/// #         if state.door.open { Err("already open") } else { Ok(vec![Opened]) }
/// #     }
/// # }
/// Scenario::new().when(Open).then([Opened]).when(Open).then_refused("already open");
/// ```
pub struct Scenario {
    /// What the test has given as its schema.
    given_schema: Schema,
    /// That, and the types that have been met since.
    schema: Schema,
    tip: Tip,
    pub(super) records: Vec<Stored>,
    clock: Timestamp,
    origin: Origin,
}

/// A scenario whose last command has been decided.
#[must_use = "say what the outcome should be"]
pub struct Decided<D: Decider> {
    scenario: Scenario,
    verdict: Result<Vec<D::Event>, D::Error>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            given_schema: Schema::new(),
            schema: Schema::new(),
            tip: Tip::new(Head::EMPTY, Catalogue::default(), Cache::new(u64::MAX)),
            records: Vec::new(),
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
    ///
    /// One that declares [`events`](Schema::events), and not only upcasters, is taken for the app's.
    /// A decider or a model then fails here if it would fail there for want of a declaration.
    pub fn schema(mut self, schema: Schema) -> Self {
        self.given_schema.merge(schema.clone());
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
        let append = Append::new(events.into_iter().collect(), None);
        or_fail(self.decide(append)).expect("an append without a condition is never refused");
        self
    }

    /// Runs a decider, and appends what it emits.
    #[track_caller]
    pub fn when<D: Decider>(mut self, decider: D) -> Decided<D> {
        or_fail(self.check_as_app(Schema::decider::<D>));
        let verdict = or_fail(self.decide(decider));
        Decided { scenario: self, verdict }
    }

    /// A model as it stands.
    #[track_caller]
    pub fn model<M: Evolve + Clone>(&mut self, key: &M::Key) -> M {
        or_fail(self.run_batch(|batch, caller| batch.read(key, caller)))
    }

    /// Holds what `register` adds against the app's schema, if the test has given that.
    fn check_as_app(&self, register: impl FnOnce(Schema) -> Schema) -> Result<()> {
        if self.given_schema.lists_events {
            Types::new(register(self.given_schema.clone()))?;
        }
        Ok(())
    }

    pub(super) fn types_with(&mut self, schema: Schema) -> Result<Types> {
        self.schema.merge(schema);
        Types::new(self.schema.clone())
    }

    /// Gives the command's events as they read back, or its refusal.
    fn decide<C: Command<Event: Event>>(
        &mut self,
        mut command: C,
    ) -> Result<Result<Vec<C::Event>, C::Refusal>> {
        let types = self.types_with(Schema::new().events::<C::Event>())?;
        let earlier_records = self.records.len();
        let clock = self.clock;
        match self.run_batch(|batch, caller| batch.decide(&mut command, caller, clock))? {
            Ok(_) => event::as_emitted(&types, &self.records[earlier_records..]).map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Does what the consistency actor does for a batch of one job, with a list for the log.
    fn run_batch<T>(
        &mut self,
        mut job: impl FnMut(&mut DecisionBatch<'_>, &Caller) -> Result<Attempt<T>>,
    ) -> Result<T> {
        // The schema may have gained upcasters since the last step.
        self.tip.cache.skip_records();
        let caller = Caller { origin: self.origin.clone(), span: tracing::Span::none() };
        loop {
            let types = Types::new(self.schema.clone())?;
            let mut batch = DecisionBatch::new(&types, &mut self.tip);
            match job(&mut batch, &caller)? {
                Attempt::Missing(missing) => self.load(missing)?,
                Attempt::Done(output) => {
                    self.records.extend(batch.into_commit().records);
                    return Ok(output);
                }
            }
        }
    }

    fn load(&mut self, missing: MissingModels) -> Result<()> {
        for (_, fold) in &missing.wanted {
            let Some(set) = fold.events() else { continue };
            let reads = Requirement::Reads { model: fold.name(), set };
            self.check_as_app(|schema| schema.require(reads))?;
            self.schema.merge(Schema::reading(set()));
        }
        let types = Types::new(self.schema.clone())?;
        for (key, mut fold) in missing.wanted {
            // A query can ask for one model twice.
            if self.tip.cache.find(&key).is_some() {
                continue;
            }
            let query = self.tip.cache.query_of(&types, &key, &*fold)?;
            if fold.is_last() {
                for stored in self.records.iter().rev() {
                    if fold.feed(&types, &query, stored)? {
                        break;
                    }
                }
            } else {
                for stored in &self.records {
                    fold.feed(&types, &query, stored)?;
                }
            }
            self.tip.cache.insert(&key, query, CachedModel::Ready(fold));
        }
        Ok(())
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

    /// Requires this refusal. Without `PartialEq`, use
    /// [`then_refused_matching`](Self::then_refused_matching).
    #[track_caller]
    pub fn then_refused(self, expected: D::Error) -> Scenario
    where
        D::Error: PartialEq,
    {
        let is_met = self.verdict.as_ref().err() == Some(&expected);
        self.conclude(is_met, &Err(expected))
    }

    /// Requires a refusal that passes a test: `|error| matches!(error, Refusal::Full { .. })`.
    #[track_caller]
    pub fn then_refused_matching(self, is_expected: impl FnOnce(&D::Error) -> bool) -> Scenario {
        let name = D::name();
        match &self.verdict {
            Ok(events) => panic!("`{name}` should refuse, but was accepted with {events:#?}"),
            Err(refusal) => {
                assert!(is_expected(refusal), "`{name}` refused for another reason: {refusal:#?}");
            }
        }
        self.scenario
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
        f.debug_struct("Scenario").field("head", &self.tip.head.position).finish_non_exhaustive()
    }
}

impl<D: Decider<Event: Debug, Error: Debug>> Debug for Decided<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decided").field("verdict", &self.verdict).finish_non_exhaustive()
    }
}
