//! Deciding a batch: from commands and cached models to one commit. There is no I/O here.
//!
//! Commands run in order, and each sees the events of those before it. A command that fails, is
//! refused or lacks a model leaves the batch and the tip as they were.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use jiff::Timestamp;
use smallvec::SmallVec;

use super::cache::Cache;
use super::command::{Command, Verdict};
use super::decider::{Context, Receipt};
use super::model::Evolve;
use super::query::{Attempt, Missing, Models};
use super::retraction::{check_retractions, has_retractions};
use crate::error::{Result, drop_guarded, guarded};
use crate::event::{Appendable, Types};
use crate::evolution::{Catalogue, CatalogueEntry};
use crate::limit::Limit;
use crate::raw::{self, Head, Origin, Stored};
use crate::store::{Commit, StateKey};

/// The end of the log as decisions see it, including events that are not durable yet.
pub(crate) struct Tip {
    pub head: Head,
    /// The shapes of all events up to `head`.
    pub catalogue: Catalogue,
    /// Models that are current as of `head`.
    pub cache: Cache,
    /// Records are cut from this, so that many share one allocation.
    buffer: BytesMut,
}

impl Tip {
    pub fn new(head: Head, catalogue: Catalogue, cache: Cache) -> Self {
        Self { head, catalogue, cache, buffer: BytesMut::new() }
    }
}

/// Who has sent a command.
pub(crate) struct Caller {
    pub origin: Origin,
    /// The `decision` span.
    pub span: tracing::Span,
}

/// A command's receipt, which holds once the batch is durable, or its refusal.
pub(crate) type Decision<C> = Result<Receipt<<C as Command>::Event>, <C as Command>::Refusal>;

pub(crate) struct DecisionBatch<'a> {
    types: &'a Types,
    pub tip: &'a mut Tip,
    commit: Commit,
    bytes: usize,
    models_used: usize,
    /// How long its jobs have run. Whoever runs them adds to this.
    pub time_spent: Duration,
}

impl<'a> DecisionBatch<'a> {
    pub fn new(types: &'a Types, tip: &'a mut Tip) -> Self {
        Self {
            types,
            tip,
            commit: Commit::default(),
            bytes: 0,
            models_used: 0,
            time_spent: Duration::ZERO,
        }
    }

    /// Runs a command, and adds its events. `clock` is what the clock says now.
    pub fn decide<C: Command>(
        &mut self,
        command: &mut C,
        caller: &Caller,
        clock: Timestamp,
    ) -> Result<Attempt<Decision<C>>> {
        let context = Context {
            now: self.tip.head.next_time(clock),
            head: self.tip.head.position,
            origin: caller.origin.clone(),
        };
        let types = self.types;
        let attempt = self.attempt(caller, |models| verdict(command, types, models, &context))?;
        let events = match attempt {
            Attempt::Missing(missing) => return Ok(Attempt::Missing(missing)),
            Attempt::Done(verdict) => match verdict? {
                Ok(events) => events,
                Err(refusal) => return Ok(Attempt::Done(Err(refusal))),
            },
        };
        if let Err(error) = self.append(&events, &context) {
            drop_guarded(events);
            return Err(error);
        }
        let receipt = Receipt { events, position: self.tip.head.position, time: context.now };
        Ok(Attempt::Done(Ok(receipt)))
    }

    /// A copy of a model, as of the commands so far.
    pub fn read<M: Evolve + Clone>(&mut self, key: &M::Key, caller: &Caller) -> Result<Attempt<M>> {
        self.attempt(caller, |models| models.get::<M>(key).cloned())
    }

    fn attempt<T>(
        &mut self,
        caller: &Caller,
        run: impl FnOnce(&Models<'_>) -> Result<T, Missing>,
    ) -> Result<Attempt<T>> {
        Models::attempt(&self.tip.cache, |models| {
            let done = run(models)?;
            models.record_on(&caller.span);
            self.models_used += models.count();
            Ok(done)
        })
    }

    fn append<E: Appendable>(&mut self, events: &[E], context: &Context) -> Result<()> {
        let mut new_entries = Vec::new();
        let encoded = self.encode(events, &mut new_entries)?;
        let Context { head, now, origin } = context;
        let records: SmallVec<[Stored; 1]> =
            Stored::append(&encoded, *head, *now, origin, &mut self.tip.buffer).collect();
        self.tip.cache.apply(self.types, &records)?;

        // The models have folded the events, so nothing may fail from here on.
        if let Some(last) = records.last() {
            self.tip.head = Head { position: last.position, time: *now };
        }
        self.bytes += records.iter().map(|record| record.bytes.len()).sum::<usize>();
        self.commit.records.extend(records);
        self.commit.state.extend(new_entries.iter().map(CatalogueEntry::to_state));
        self.tip.catalogue.extend(new_entries);
        Ok(())
    }

    /// Checks and encodes the events of one append. What they add to the catalogue goes to
    /// `new_entries`.
    fn encode<E: Appendable>(
        &self,
        events: &[E],
        new_entries: &mut Vec<CatalogueEntry>,
    ) -> Result<SmallVec<[raw::Event; 1]>> {
        Limit::EventsPerAppend.check(events.len())?;
        let mut encoded = SmallVec::new();
        let mut bytes = 0;
        let mut position = self.tip.head.position;
        for event in events {
            position = position.next();
            let event =
                guarded(|| self.tip.catalogue.admit(self.types, event, position, new_entries))?;
            bytes += event.size();
            Limit::AppendBytes.check(bytes)?;
            encoded.push(event);
        }
        Ok(encoded)
    }

    /// Adds an entry of the keyed state, to be stored with the events.
    pub fn put_state(&mut self, entry: (StateKey, Bytes)) {
        self.commit.state.push(entry);
    }

    pub fn records(&self) -> &[Stored] {
        &self.commit.records
    }

    /// The size of its records.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn models_used(&self) -> usize {
        self.models_used
    }

    pub fn into_commit(self) -> Commit {
        self.commit
    }
}

/// A command's verdict, provided that the retractions in it are sound. Their targets are asked for
/// with the command's own models, so that all stay pinned together while any is loaded.
#[inline]
fn verdict<C: Command>(
    command: &mut C,
    types: &Types,
    models: &Models<'_>,
    context: &Context,
) -> Result<Result<Verdict<C>>, Missing> {
    let events = match command.verdict(models, context)? {
        Ok(events) if has_retractions(&events) => events,
        verdict => return Ok(Ok(verdict)),
    };
    match check_retractions(types, &events, context, models) {
        Ok(checked) => Ok(checked.map(|()| Ok(events))),
        Err(missing) => {
            command.take_back(events);
            Err(missing)
        }
    }
}
