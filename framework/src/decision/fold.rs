//! Folds whose type is known only at run time, and loading them from the log.

use std::any::{Any, TypeId};

use super::{Evolve, Model};
use crate::error::Result;
use crate::event::{EventSet, Types};
use crate::log::Log;
use crate::raw::{Item, Position, Query, Span, Stored, Tags, TypeNames};

/// The names of each event set, which are worked out and checked once.
pub(crate) type KnownSets = foldhash::HashMap<TypeId, TypeNames>;

pub(crate) trait Fold: Any + Send + Sync {
    /// The events that it depends on. `tags` are those of its key.
    fn query(&self, types: &Types, sets: &mut KnownSets, tags: &Tags) -> Result<Query>;

    /// Applies the events of a record that match. True if there were any.
    fn feed(&mut self, types: &Types, query: &Query, stored: &Stored) -> Result<bool>;

    /// Whether only the newest match counts.
    fn is_last(&self) -> bool;

    /// Events up to here are of no interest.
    fn after(&self) -> Position {
        Position::ZERO
    }

    /// Its size in bytes, or `None` if it is of no use to a later decision.
    fn weight(&self) -> Option<usize>;

    /// The event types that it reads, for a test kit to declare.
    #[cfg(feature = "testing")]
    fn events(&self) -> Option<EventSet> {
        None
    }
}

pub(crate) struct Folded<M: Model> {
    pub key: M::Key,
    pub model: M,
    folded_bytes: usize,
}

impl<M: Model> Folded<M> {
    pub fn new(key: M::Key) -> Self {
        Self { key, model: M::default(), folded_bytes: 0 }
    }
}

impl<M: Evolve> Fold for Folded<M> {
    fn query(&self, types: &Types, sets: &mut KnownSets, tags: &Tags) -> Result<Query> {
        let types = match sets.entry(TypeId::of::<M::Event>()) {
            std::collections::hash_map::Entry::Occupied(known) => known.get().clone(),
            std::collections::hash_map::Entry::Vacant(new) => {
                new.insert(types.names_of(&EventSet::of::<M::Event>())?).clone()
            }
        };
        let query = Query::from(Item { types, tags: tags.clone() });
        query.check().map(|()| query)
    }

    fn feed(&mut self, types: &Types, query: &Query, stored: &Stored) -> Result<bool> {
        let mut matched = false;
        types.decode(stored, query, |event, recorded| {
            if M::LAST {
                self.model = M::default();
                self.folded_bytes = 0;
            }
            self.model.evolve(&self.key, &event, &recorded);
            self.folded_bytes += stored.bytes.len();
            matched = true;
            Ok(())
        })?;
        Ok(matched)
    }

    fn is_last(&self) -> bool {
        M::LAST
    }

    fn weight(&self) -> Option<usize> {
        let estimate = if std::mem::needs_drop::<M>() { self.folded_bytes } else { 0 };
        Some(size_of::<Self>().saturating_add(self.model.heap_bytes().unwrap_or(estimate)))
    }

    #[cfg(feature = "testing")]
    fn events(&self) -> Option<EventSet> {
        Some(EventSet::of::<M::Event>())
    }
}

/// Feeds `fold` the events of a durable span.
pub(crate) async fn load(log: &Log, query: &Query, span: Span, fold: &mut dyn Fold) -> Result<()> {
    let is_last = fold.is_last();
    let mut reader = log.reader(query, span).sparingly();
    if is_last {
        reader = reader.backwards(true).expecting(1);
    }
    while let Some(page) = reader.next().await? {
        for stored in &page {
            if fold.feed(&log.types, query, stored)? && is_last {
                return Ok(());
            }
        }
        if !reader.is_done() {
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

/// Folds a model afresh, up to a durable position.
pub(crate) async fn fresh<M: Evolve>(log: &Log, key: M::Key, until: Position) -> Result<M> {
    let new = || Ok((super::query::ModelKey::of::<M>(&key), Folded::<M>::new(key)));
    let (key, mut fold) = crate::error::guarded(new)?;
    let query = fold.query(&log.types, &mut KnownSets::default(), &key.tags)?;
    load(log, &query, Span::up_to(until), &mut fold).await?;
    Ok(fold.model)
}
