//! The raw API's conditional append, as a command.
//!
//! A condition is treated as a model: the position of its last match. It is loaded and kept current
//! like any other, so no store has to evaluate conditions.

use std::sync::atomic::{AtomicU64, Ordering};

use super::command::{Command, Verdict};
use super::decider::Context;
use super::fold::{Fold, FoldKind, KnownSets, ModelKey};
use super::query::{Missing, Models};
use crate::error::Result;
use crate::event::canonical::OptionalFields;
use crate::event::{Appendable, Types, canonical};
use crate::raw::{Condition, Conflict, Position, Query, Stored, Tags};

/// Events and a condition, on their way to the log. See [`App::append`](crate::App::append).
#[derive(Debug)]
pub struct Append<E> {
    events: Vec<E>,
    condition: Option<(ModelKey, Condition)>,
}

impl<E: Appendable> Append<E> {
    pub(crate) fn new(events: Vec<E>, condition: Option<Condition>) -> Self {
        Self { events, condition: condition.map(|condition| (unique_key(&condition), condition)) }
    }

    pub(crate) fn events(&self) -> &[E] {
        &self.events
    }

    /// What a repeat under an idempotency key must equal. The condition is left out, because a
    /// caller who tries again may have read further.
    pub(crate) fn digest(&self, optional_fields: OptionalFields) -> Result<u128> {
        let mut contents = Vec::with_capacity(self.events.len());
        for event in &self.events {
            let label = event.typed().map(|label| (label.name, label.retracts));
            contents.push((label, event.digest_with(optional_fields)?));
        }
        canonical::digest(&contents)
    }

    fn conflict(&self, models: &Models<'_>) -> Result<Option<Conflict>, Missing> {
        let Some((key, condition)) = &self.condition else { return Ok(None) };
        let new = || LastMatch { condition: condition.clone(), position: Position::ZERO };
        let position = models.fold(key.clone(), new)?.position;
        Ok((position > condition.after).then_some(Conflict { position }))
    }
}

/// Each append has a fold of its own, because that looks only above the condition's `after`.
fn unique_key(condition: &Condition) -> ModelKey {
    static SERIALS: AtomicU64 = AtomicU64::new(0);
    let kind = FoldKind::Condition(SERIALS.fetch_add(1, Ordering::Relaxed));
    ModelKey { kind, tags: condition.query.items[0].tags.clone() }
}

impl<E: Appendable> Command for Append<E> {
    type Event = E;
    type Refusal = Conflict;

    fn name() -> &'static str {
        "append"
    }

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        self.conflict(models)?;
        Ok(())
    }

    fn verdict(&mut self, models: &Models<'_>, _: &Context) -> Result<Verdict<Self>, Missing> {
        Ok(match self.conflict(models)? {
            Some(conflict) => Err(conflict),
            None => Ok(std::mem::take(&mut self.events)),
        })
    }

    fn take_back(&mut self, events: Vec<E>) {
        self.events = events;
    }

    fn repeated_events(self, _: &Types, _: &[Stored]) -> Result<Vec<E>> {
        Ok(self.events)
    }
}

/// The position of the last event that matches a condition.
struct LastMatch {
    condition: Condition,
    position: Position,
}

impl Fold for LastMatch {
    fn query(&self, types: &Types, _: &mut KnownSets, _: &Tags) -> Result<Query> {
        types.check_query(&self.condition.query)?;
        Ok(self.condition.query.clone())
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

    fn reset(&mut self) {
        self.position = Position::ZERO;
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
