//! One generation of a projection while it is being folded.
//!
//! States are written behind: readers on this node get them from memory, and they are stored with
//! their checkpoint from time to time. So a large state costs no more per event than a small one.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::RwLock;

use super::manifest::{self, Failure, Generation, Layout};
use super::rows::{self, Row, Rows};
use super::{Projection, Skipped};
use crate::error::{Error, Result, guarded};
use crate::log::Log;
use crate::raw::record::to_bytes;
use crate::raw::{Position, Query, Span, Stored};
use crate::store::Reader;
use crate::store::{StateBatch, StateKey};

/// The memory for states that are stored, and again for changes that are not stored yet.
const BUDGET: usize = 16 << 20;

/// Why a fold cannot go on.
pub(super) enum Halt {
    /// The projection's own code, or an event, is at fault.
    Failed(Failure),
    /// The store is, for now.
    Store(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

fn failed_at(position: Position) -> impl Fn(Error) -> Halt {
    move |error| Halt::Failed(Failure { position, cause: error.to_string() })
}

/// What readers on this node share with the projector.
pub(super) struct FoldedRows<P: Projection> {
    pub generation: u64,
    /// False once a step has failed part-way.
    pub is_sound: bool,
    pub rows: Rows<P>,
}

pub(super) struct GenerationFold<P: Projection> {
    pub folded: Arc<RwLock<FoldedRows<P>>>,
    pub position: Position,
    prefix: StateKey,
    layout: Layout,
    skipped: Vec<Position>,
    /// With the position that it ends at.
    reader: Option<(Reader, Position)>,
    /// The memory that the rows took when they were last stored.
    weight: usize,
    pub is_full: bool,
}

impl<P: Projection> GenerationFold<P> {
    pub fn new(generation: &Generation, layout: Layout) -> Self {
        let position = generation.checkpoint;
        let rows = Rows::new(generation.witnesses == 0);
        Self {
            folded: Arc::new(RwLock::new(FoldedRows {
                generation: generation.number,
                is_sound: true,
                rows,
            })),
            position,
            prefix: manifest::rows_prefix(P::NAME, generation.number),
            layout,
            skipped: generation.skipped.iter().map(|Skipped { position, .. }| *position).collect(),
            reader: None,
            weight: 0,
            is_full: false,
        }
    }

    /// Folds one page towards `target`.
    pub async fn advance(
        &mut self,
        log: &Log,
        query: &Query,
        target: Position,
    ) -> Result<(), Halt> {
        if self.position >= target {
            return Ok(());
        }
        let span = Span { after: self.position, until: target };
        let begun =
            self.reader.take().filter(|(_, until)| self.position < *until && *until <= target);
        let (mut reader, until) = begun.unwrap_or_else(|| (log.reader(query, span), target));
        let mut page = reader.next().await?.unwrap_or_default();
        self.skipped.iter().for_each(|skipped| page.retain(|stored| stored.position != *skipped));
        let loaded = self.load(log, query, &page).await?;

        let mut folded = self.folded.write().await;
        folded.is_sound = false;
        folded.rows.growth += loaded.iter().map(|(_, row)| row.bytes).sum::<usize>();
        folded.rows.rows.extend(loaded);
        let mut scratch = Vec::new();
        for stored in &page {
            folded
                .rows
                .step(&log.types, query, stored, &mut scratch)
                .map_err(failed_at(stored.position))?;
        }
        self.position = reader.scanned();
        folded.is_sound = true;
        // In proportion to what is there, or a huge state would be written again and again.
        self.is_full = folded.rows.growth > BUDGET.max(self.weight);
        self.reader = Some((reader, until));
        Ok(())
    }

    /// Reads the rows that a page concerns and that are not in memory.
    async fn load(
        &self,
        log: &Log,
        query: &Query,
        page: &[Stored],
    ) -> Result<Vec<(rows::RowKey, Row<P>)>, Halt> {
        let folded = self.folded.read().await;
        let mut missing = HashMap::default();
        // An event that fails here fails again when it is stepped, after those before it.
        let _ = page
            .iter()
            .take_while(|_| !folded.rows.is_whole)
            .try_for_each(|stored| folded.rows.missing(&log.types, query, stored, &mut missing));
        drop(folded);
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let missing: Vec<_> = missing.into_iter().collect();
        let stored = log
            .store
            .get(missing.iter().map(|(bytes, _)| self.prefix.clone().bytes(bytes)).collect())
            .await?;
        let row = |key, stored: Option<bytes::Bytes>| {
            let Some(bytes) = stored else { return Ok(Row::empty(key)) };
            let rows::StoredRow { changed, key, state } = rows::read::<P>(&bytes)?;
            Result::<_>::Ok(Row {
                key,
                state,
                last: changed.into(),
                is_dirty: false,
                bytes: bytes.len(),
            })
        };
        let rows = missing
            .into_iter()
            .zip(stored)
            .map(|((bytes, key), stored)| Ok((bytes, row(key, stored)?)));
        guarded(|| rows.collect::<Result<_>>()).map_err(failed_at(page[0].position))
    }

    /// Adds the changed rows to `batch`, and moves the checkpoint. Returns each row's size.
    pub async fn write(
        &mut self,
        generation: &mut Generation,
        batch: &mut StateBatch,
    ) -> Result<Vec<usize>, Halt> {
        let folded = self.folded.read().await;
        let mut sizes = Vec::new();
        for key in &folded.rows.dirty {
            let Row { key: typed, state, last, .. } = &folded.rows.rows[key];
            let bytes = guarded(|| self.layout.encode(last.position(), typed, state))
                .map_err(failed_at(last.position()))?;
            sizes.push(bytes.len());
            batch.writes.push((self.prefix.clone().bytes(key), Some(bytes)));
        }
        if std::mem::replace(&mut generation.witnesses, self.layout.witnesses.len())
            != generation.witnesses
        {
            batch
                .writes
                .push((Layout::key(P::NAME, generation.number), Some(to_bytes(&self.layout))));
        }
        generation.checkpoint = self.position;
        Ok(sizes)
    }

    /// Notes that what [`GenerationFold::write`] gave has been stored, and frees memory if need be.
    pub async fn written(&mut self, sizes: Vec<usize>) {
        /// These few stay however large they are, since reading them back would cost as much.
        const KEPT: usize = 16;
        let rows = &mut self.folded.write().await.rows;
        let dirty = std::mem::take(&mut rows.dirty);
        let mut recent = 0;
        for (key, bytes) in dirty.iter().zip(sizes) {
            let Some(row) = rows.rows.get_mut(key) else { continue };
            row.bytes = bytes;
            recent += row.weight();
        }
        self.weight += std::mem::take(&mut rows.growth);
        if self.weight > BUDGET {
            self.weight = rows.rows.values().map(Row::weight).sum();
        }
        if self.weight > BUDGET && rows.rows.len() > KEPT {
            let keeps_recent = recent <= BUDGET / 2 || dirty.len() <= KEPT;
            rows.rows.retain(|_, row| row.is_dirty && keeps_recent);
            rows.is_whole = false;
            self.weight = if keeps_recent { recent } else { 0 };
        }
        dirty.iter().for_each(|key| {
            rows.rows.get_mut(key).into_iter().for_each(|row| row.is_dirty = false);
        });
        self.is_full = false;
    }
}
