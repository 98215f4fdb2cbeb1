//! Folding a model from the log.

use super::fold::{Fold, Folded, KnownSets, ModelKey};
use super::model::Evolve;
use crate::error::{Result, guarded};
use crate::log::Log;
use crate::raw::{Position, Query, Span};

/// Feeds `fold` the events of a durable span.
pub(super) async fn replay(
    log: &Log,
    query: &Query,
    span: Span,
    fold: &mut dyn Fold,
) -> Result<()> {
    let wants_last_only = fold.is_last();
    let mut reader = log.reader(query, span).in_small_pages();
    if wants_last_only {
        reader = reader.backwards(true).expecting(1);
    }
    while let Some(page) = reader.next().await? {
        for stored in &page {
            let matched = fold.feed(&log.types, query, stored)?;
            if matched && wants_last_only {
                return Ok(());
            }
        }
        // A long load shares its thread with small decisions.
        if !reader.is_done() {
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

/// Folds a model up to a durable position, without the cache.
pub(crate) async fn fold_afresh<M: Evolve>(log: &Log, key: M::Key, until: Position) -> Result<M> {
    let tags = guarded(|| Ok(ModelKey::of::<M>(&key).tags))?;
    let mut fold = guarded(|| Ok(Folded::<M>::new(key)))?;
    let query = fold.query(&log.types, &mut KnownSets::default(), &tags)?;
    replay(log, &query, Span::up_to(until), &mut fold).await?;
    Ok(fold.model)
}
