//! Folding records in memory alone, for the test kit. It runs the same tables as a projector.

use std::sync::Arc;

use futures_util::FutureExt;
use itertools::Itertools;

use super::Projection;
use super::decoding::{SharedPage, SharedStretch};
use super::definition::Definition;
use super::feed::{FeedBuilder, FoldContext, FoldWork};
use super::generation::{GenerationKeys, Layout};
use super::generation_fold::Halt;
use super::index::Indexes;
use super::manifest::GenerationId;
use super::rows::{RowKey, describe};
use crate::actor::Offloader;
use crate::error::{Error, Result};
use crate::event::Types;
use crate::follow::{FollowerId, FollowerKind};
use crate::raw::{Position, Query, Stored};

pub(crate) struct ScratchRow<P: Projection> {
    /// Its key's stored form.
    pub place: RowKey,
    pub key: P::Key,
    pub state: P,
}

impl<P: Projection> ScratchRow<P> {
    pub fn describe_key(&self) -> String {
        describe(&self.key)
    }
}

/// A projection's rows after these records, in key order.
pub(crate) fn fold_in_memory<P: Projection>(
    types: Types,
    records: &[Stored],
) -> Result<Vec<ScratchRow<P>>> {
    let definition = Definition::<P>::new(&types, Indexes::none())?;
    let id = FollowerId::new(FollowerKind::Projection, P::NAME);
    let keys = GenerationKeys::new(&id, GenerationId(0));
    let layouts = definition.tables.iter().map(|_| Layout::default()).collect();
    let (mut feed, mut table) =
        FeedBuilder::build(&definition, &keys, layouts, Offloader::without_runtime);
    let page =
        SharedPage::new(Query::all().into(), Vec::new(), records.to_vec().into(), Position::MAX);
    let mut context = FoldContext {
        types: &Arc::new(types),
        stretch: &SharedStretch(vec![(Arc::new(page), 0..records.len())]),
        skips: &[],
        stored: None,
        spent: FoldWork::default(),
    };
    let fold = async {
        table.fold(&mut feed, &mut context).await?;
        Ok(std::mem::take(&mut table.folded.write().await.rows.rows))
    };
    // Within a runtime's task, tokio's locks would otherwise make it yield now and then.
    let folded = tokio::task::unconstrained(fold).now_or_never().expect("it waits for nothing");
    let rows = folded.map_err(|halt| match halt {
        Halt::Failed(failure) => failure.stopped(P::NAME),
        Halt::Store(error) => error,
        Halt::Displaced => Error::Closed,
    })?;
    let rows = rows.into_iter().filter(|(_, row)| row.exists).sorted_by(|a, b| a.0.cmp(&b.0));
    Ok(rows.map(|(place, row)| ScratchRow { place, key: row.key, state: row.state }).collect())
}
