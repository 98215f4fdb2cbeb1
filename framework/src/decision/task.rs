//! What takes turns on the consistency actor: decisions, raw appends and reads of a model.

use std::any::{TypeId, type_name};
use std::sync::atomic::{AtomicU64, Ordering};

use super::fold::{Fold, KnownSets};
use super::query::ModelKey;
use super::{Context, Decider, Evolve, Missing, Models};
use crate::error::Result;
use crate::event::{self, Appendable, Types, canonical};
use crate::raw::{self, Condition, Conflict, Position, Query, Stored, Tags};

pub(crate) type Verdict<T> = Result<Vec<<T as Task>::Event>, <T as Task>::Refusal>;

pub(crate) trait Task: Send + Sized + 'static {
    type Event: Appendable;
    type Refusal: Send + 'static;
    /// What metrics and traces call its refusal.
    const REFUSED: &str = "refused";

    fn name() -> &'static str {
        type_name::<Self>()
    }

    /// Asks for the models, and no more.
    fn ask(&self, models: &Models<'_>) -> Result<(), Missing>;

    /// Once this has given a verdict, it is not called again.
    fn run(&mut self, models: &Models<'_>, context: &Context) -> Result<Verdict<Self>, Missing>;

    /// The events for the receipt of a repeat.
    fn recall(self, types: &Types, first_time: &[Stored]) -> Result<Vec<Self::Event>>;
}

impl<D: Decider> Task for D {
    type Event = D::Event;
    type Refusal = D::Error;

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        self.state(models).and_then(|_| models.complete())
    }

    fn run(&mut self, models: &Models<'_>, context: &Context) -> Result<Verdict<Self>, Missing> {
        let state = self.state(models)?;
        models.complete()?;
        Ok(self.decide(state, context))
    }

    fn recall(self, types: &Types, first_time: &[Stored]) -> Result<Vec<D::Event>> {
        event::as_emitted(types, first_time)
    }
}

/// Events and a condition, on their way to the log. See [`App::append`](crate::App::append).
#[derive(Debug)]
pub struct Append<E> {
    events: Vec<E>,
    condition: Option<(ModelKey, Condition)>,
}

impl<E: Appendable> Append<E> {
    pub(crate) fn new(events: Vec<E>, condition: Option<Condition>) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let keyed = |condition: Condition| {
            let model = (TypeId::of::<LastMatch>(), SERIAL.fetch_add(1, Ordering::Relaxed));
            (ModelKey { model, tags: condition.query.items[0].tags.clone() }, condition)
        };
        Self { events, condition: condition.map(keyed) }
    }

    /// The condition is left out: a caller who tries again may have read further.
    pub(crate) fn digest(&self) -> Result<u128> {
        let content = |event: &E| {
            Ok((event.typed().map(|label| (label.name, label.retracts)), event.digest()?))
        };
        canonical::digest(&self.events.iter().map(content).collect::<Result<Vec<_>>>()?)
    }

    fn conflict(&self, models: &Models<'_>) -> Result<Option<Conflict>, Missing> {
        let Some((key, condition)) = &self.condition else { return Ok(None) };
        let last = models.fold(key.clone(), || LastMatch {
            condition: condition.clone(),
            position: Position::ZERO,
        })?;
        Ok((last.position > condition.after).then_some(Conflict { position: last.position }))
    }
}

impl<E: Appendable> Task for Append<E> {
    type Event = E;
    type Refusal = Conflict;

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        self.conflict(models).map(drop)
    }

    fn run(&mut self, models: &Models<'_>, _: &Context) -> Result<Verdict<Self>, Missing> {
        Ok(self.conflict(models)?.map_or_else(|| Ok(std::mem::take(&mut self.events)), Err))
    }

    fn recall(self, _: &Types, _: &[Stored]) -> Result<Vec<E>> {
        Ok(self.events)
    }
}

/// A condition as a model: it is loaded and kept current like any other.
struct LastMatch {
    condition: Condition,
    position: Position,
}

impl Fold for LastMatch {
    fn query(&self, _: &Types, _: &mut KnownSets, _: &Tags) -> Result<Query> {
        self.condition.query.check().map(|()| self.condition.query.clone())
    }

    fn feed(&mut self, types: &Types, query: &Query, stored: &Stored) -> Result<bool> {
        types.visit(stored, |part| {
            if part.matches(query) {
                self.position = stored.position;
            }
            Ok(())
        })?;
        Ok(self.position == stored.position)
    }

    fn is_last(&self) -> bool {
        true
    }

    fn after(&self) -> Position {
        self.condition.after
    }

    fn weight(&self) -> Option<usize> {
        None
    }
}

/// Reads a model. Like a refusal, the copy is handed over once all that it saw is durable.
pub(crate) struct ReadModel<M: Evolve>(pub M::Key);

impl<M: Evolve + Clone> Task for ReadModel<M> {
    type Event = raw::Event;
    type Refusal = M;
    const REFUSED: &str = "read";

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        models.get::<M>(&self.0).map(drop)
    }

    fn run(&mut self, models: &Models<'_>, _: &Context) -> Result<Verdict<Self>, Missing> {
        Ok(Err(models.get::<M>(&self.0)?.clone()))
    }

    fn recall(self, _: &Types, _: &[Stored]) -> Result<Vec<raw::Event>> {
        Ok(Vec::new())
    }
}
