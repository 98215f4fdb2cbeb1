//! Folds whose type is known only at run time.

use std::any::{Any, TypeId, type_name};
use std::collections::hash_map::Entry;

use super::model::{Evolve, Model};
use super::newest::NewestEvent;
use crate::error::{Result, drop_guarded, guarded};
use crate::event::{EventSet, Key, Types};
use crate::raw::{Item, Position, Query, Stored, Tags, TypeNames};

/// The stored names in each set of events. Working them out checks the set, so it is done once.
pub(crate) type KnownSets = foldhash::HashMap<TypeId, TypeNames>;

/// What a fold is cached under.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ModelKey {
    pub kind: FoldKind,
    pub tags: Tags,
}

/// Tells apart the folds that have the same tags.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FoldKind {
    /// A model of this Rust type, which all decisions share.
    Model(TypeId),
    /// The condition of one append, by its serial number.
    Condition(u64),
    /// The targets of some retractions, by a digest of their type and ids.
    Targets(u64),
}

impl ModelKey {
    #[inline]
    pub fn of<M: Model>(key: &M::Key) -> Self {
        let mut tags = Tags::new();
        key.put_tags(&mut tags);
        Self { kind: FoldKind::Model(TypeId::of::<M>()), tags }
    }
}

/// A model, an append's condition or the targets of its retractions, as the cache sees it.
pub(crate) trait Fold: Any + Send + Sync {
    /// The events that it depends on. `tags` are those of its key.
    fn query(&self, types: &Types, sets: &mut KnownSets, tags: &Tags) -> Result<Query>;

    /// Applies the events of a record that match. True if there were any.
    fn feed(&mut self, types: &Types, query: &Query, stored: &Stored) -> Result<bool>;

    /// Forgets all that it has been fed.
    fn reset(&mut self);

    /// What errors and logs call it.
    fn name(&self) -> &'static str {
        type_name::<Self>()
    }

    /// Whether only the newest match counts.
    fn is_last(&self) -> bool;

    /// Whether it must be loaded again, because the one event that it had folded has been retracted.
    /// That can only be so after a `feed` that gave false.
    fn is_stale(&self) -> bool {
        false
    }

    /// Events up to here are of no interest.
    fn after(&self) -> Position {
        Position::ZERO
    }

    /// Its size in bytes, or `None` if it is of no use to a later decision.
    fn weight(&self) -> Option<usize>;

    /// The event types that it reads, for a test kit to declare.
    #[cfg(feature = "testing")]
    fn events(&self) -> Option<fn() -> EventSet> {
        None
    }
}

/// Gives a fold, or what holds one, back if all went well. A model that has panicked may do so again
/// when it is dropped.
pub(super) fn keep_if<T>(result: Result<()>, fold: T) -> Result<T> {
    match result {
        Ok(()) => Ok(fold),
        Err(error) => {
            drop_guarded(fold);
            Err(error)
        }
    }
}

/// Resets a fold, which runs users' code.
pub(super) fn emptied(mut fold: Box<dyn Fold>) -> Result<Box<dyn Fold>> {
    let result = guarded(|| {
        fold.reset();
        Ok(())
    });
    keep_if(result, fold)
}

/// A user's model with its key.
pub(crate) struct Folded<M: Model> {
    pub key: M::Key,
    pub model: M,
    /// The size of the events that it has folded, which stands in for the size of its heap.
    folded_bytes: usize,
    /// Only a `last` model uses this.
    newest: NewestEvent,
}

impl<M: Model> Folded<M> {
    pub fn new(key: M::Key) -> Self {
        Self { key, model: M::default(), folded_bytes: 0, newest: NewestEvent::default() }
    }
}

impl<M: Evolve> Folded<M> {
    /// Folds a record's last matching event alone, unless that is retracted.
    fn feed_last(&mut self, types: &Types, query: &Query, stored: &Stored) -> Result<bool> {
        let mut matched = false;
        types.visit(stored, |part| {
            if !part.matches(query) || self.newest.is_retracted(part.id()) {
                return Ok(());
            }
            if let Some(target) = part.retracts()
                && part.has_type_in::<M::Event>()
            {
                self.newest.retract(target);
            } else if let Some(event) = part.decode()? {
                self.model = M::default();
                self.model.evolve(&self.key, &event, &part.recorded()?);
                matched = true;
            }
            Ok(())
        })?;
        if matched {
            self.folded_bytes = stored.bytes.len();
            self.newest = NewestEvent::at(stored.position);
        }
        Ok(matched)
    }
}

impl<M: Evolve> Fold for Folded<M> {
    fn query(&self, types: &Types, sets: &mut KnownSets, tags: &Tags) -> Result<Query> {
        let types = match sets.entry(TypeId::of::<M::Event>()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(types.names_of(&EventSet::of::<M::Event>())?).clone(),
        };
        let query = Query::from(Item { types, tags: tags.clone() });
        query.check()?;
        Ok(query)
    }

    fn feed(&mut self, types: &Types, query: &Query, stored: &Stored) -> Result<bool> {
        if M::LAST {
            return self.feed_last(types, query, stored);
        }
        let mut matched = false;
        types.decode(stored, query, |event, recorded| {
            self.model.evolve(&self.key, &event, &recorded);
            self.folded_bytes += stored.bytes.len();
            matched = true;
            Ok(())
        })?;
        Ok(matched)
    }

    fn reset(&mut self) {
        self.model = M::default();
        self.folded_bytes = 0;
        self.newest = NewestEvent::default();
    }

    fn name(&self) -> &'static str {
        type_name::<M>()
    }

    fn is_last(&self) -> bool {
        M::LAST
    }

    fn is_stale(&self) -> bool {
        self.newest.is_stale()
    }

    fn weight(&self) -> Option<usize> {
        let estimate = if std::mem::needs_drop::<M>() { self.folded_bytes } else { 0 };
        Some(size_of::<Self>().saturating_add(self.model.heap_bytes().unwrap_or(estimate)))
    }

    #[cfg(feature = "testing")]
    fn events(&self) -> Option<fn() -> EventSet> {
        Some(EventSet::of::<M::Event>)
    }
}
