//! One generation of a projection while it is being folded.
//!
//! States are written behind: readers on this node get them from memory, and they are stored with
//! their checkpoint from time to time. So a large state costs no more per event than a small one.
//!
//! A page of the log is folded in **stretches** of whole appends, each short in time and in memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use super::budget::{FoldBudget, FoldCost, MEMORY_BYTES};
use super::generation::{Checkpoint, GenerationKeys, Layout};
use super::manifest::{Failure, GenerationId};
use super::rows::{Row, RowKey, Rows};
use super::{Projection, Skipped, ViewReader};
use crate::actor::{Offloader, break_on_error};
use crate::error::{Error, Result, guarded};
use crate::follow::{Cursor, Stretch};
use crate::log::Log;
use crate::raw::record::to_bytes;
use crate::raw::{Position, Query};
use crate::store::{Document, StateBatch};

/// A generation that nobody reads is stored this often, so that a restart loses little of it.
const UNREAD_SAVE_PERIOD: Duration = Duration::from_secs(1);

/// Why a fold cannot go on.
pub(super) enum Halt {
    /// The projection's own code, or an event, is at fault.
    Failed(Failure),
    /// Another node has taken the generation over.
    Displaced,
    /// The store is at fault, for now.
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
    pub generation: GenerationId,
    /// False once a step has failed part-way.
    pub is_sound: bool,
    pub rows: Rows<P>,
}

pub(super) struct GenerationFold<P: Projection> {
    pub id: GenerationId,
    pub folded: Arc<RwLock<FoldedRows<P>>>,
    cursor: Cursor,
    /// As it is stored, but for the count of events.
    checkpoint: Document<Checkpoint>,
    saved: Instant,
    keys: GenerationKeys,
    layout: Layout,
    skipped: Vec<Position>,
    budget: FoldBudget,
    /// One for each kind of loop, since a quick `keys` says nothing of `step`.
    offloaders: FoldOffloaders,
    /// Whether the states must be stored now, to keep within the memory budget.
    pub is_full: bool,
    /// Whether a save would write no more than is in proportion to the events that it covers.
    pub is_worth_saving: bool,
}

struct FoldOffloaders {
    keys: Offloader,
    decode: Offloader,
    step: Offloader,
    encode: Offloader,
}

impl<P: Projection> GenerationFold<P> {
    /// Goes on from a generation's checkpoint, and shuts out whoever has folded it before. `None`
    /// if this code cannot read its rows.
    pub async fn take_up(
        view_reader: &ViewReader<P>,
        id: GenerationId,
        skipped: &[Skipped],
    ) -> Result<Option<Self>, Halt> {
        let log = view_reader.log();
        let keys = GenerationKeys::new(&view_reader.follower.id, id);
        let mut checkpoint = Document::<Checkpoint>::load(&*log.store, keys.checkpoint()).await?;
        checkpoint.value.writer = Some(log.node.id);
        if !checkpoint.save(&*log.store, StateBatch::default()).await? {
            return Err(Halt::Displaced);
        }
        let Some(layout) = view_reader.layout(id, checkpoint.value).await? else { return Ok(None) };
        let rows = Rows::new(checkpoint.value.witnesses == 0);
        Ok(Some(Self {
            id,
            folded: Arc::new(RwLock::new(FoldedRows { generation: id, is_sound: true, rows })),
            cursor: Cursor::at(checkpoint.value.position),
            checkpoint,
            saved: Instant::now(),
            keys,
            layout,
            skipped: skipped.iter().map(|skip| skip.position).collect(),
            budget: FoldBudget::new(),
            offloaders: FoldOffloaders {
                keys: Offloader::on_probation(),
                decode: Offloader::on_probation(),
                step: Offloader::on_probation(),
                encode: Offloader::on_probation(),
            },
            is_full: false,
            is_worth_saving: true,
        }))
    }

    pub fn position(&self) -> Position {
        self.cursor.position()
    }

    /// Takes the count of events from a fold that is at the same position. Format 1 kept none.
    pub fn count_as(&mut self, other: &Self) {
        self.checkpoint.value.events = other.checkpoint.value.events;
    }

    pub fn is_unsaved(&self) -> bool {
        self.checkpoint.value.position < self.position()
    }

    /// Whether it should be stored now, if nobody reads it.
    pub fn is_save_overdue(&self) -> bool {
        self.is_full || (self.is_worth_saving && self.saved.elapsed() > UNREAD_SAVE_PERIOD)
    }

    /// Folds one stretch towards `target`. After an error the fold is of no use.
    pub async fn advance(
        &mut self,
        log: &Log,
        query: &Arc<Query>,
        target: Position,
    ) -> Result<(), Halt> {
        if self.position() >= target {
            return Ok(());
        }
        let mut stretch =
            self.cursor.next_appends(log, query, target, self.budget.stretch_records).await?;
        stretch.leave_out(&self.skipped);
        let records = stretch.records();
        self.checkpoint.value.events += records.len() as u64;

        let start = Instant::now();
        let missing = self.missing(log, query, &stretch).await?;
        let (loaded, store_time) = self.load(log, missing, &stretch).await?;
        let cost = FoldCost {
            records: records.len(),
            record_bytes: records.iter().map(|stored| stored.bytes.len()).sum(),
            loaded_bytes: loaded
                .iter()
                .filter(|(_, row)| row.bytes > 0)
                .map(|(_, row)| row.weight())
                .sum(),
        };
        let mut folded = self.folded.clone().write_owned().await;
        folded.rows.rows.extend(loaded);
        let folded = self.step(log, query, &stretch, folded).await?;

        // Shorter stretches would only add to the time that is spent waiting for the store.
        self.budget.folded(&cost, start.elapsed().saturating_sub(store_time));
        self.is_full = self.budget.is_full(folded.rows.growth);
        self.is_worth_saving = self.budget.is_worth_rewriting(folded.rows.dirty_bytes);
        Ok(())
    }

    /// The keys that a stretch concerns, and whose rows are not in memory.
    async fn missing(
        &mut self,
        log: &Log,
        query: &Arc<Query>,
        stretch: &Stretch,
    ) -> Result<Vec<(RowKey, P::Key)>> {
        let folded = self.folded.clone().read_owned().await;
        if folded.rows.is_whole {
            return Ok(Vec::new());
        }
        let types = log.types.clone();
        let query = query.clone();
        let page = stretch.page.clone();
        let add = move |missing: &mut _, index: usize| {
            break_on_error(folded.rows.missing(&types, &query, &page[index], missing))
        };
        // An event that fails here fails again when it is stepped, after those before it.
        let (missing, _) =
            self.offloaders.keys.fold(stretch.indices.clone(), HashMap::default(), add).await?;
        Ok(missing.into_iter().collect())
    }

    /// Reads rows from the store. Also returns how long the store took.
    async fn load(
        &mut self,
        log: &Log,
        missing: Vec<(RowKey, P::Key)>,
        stretch: &Stretch,
    ) -> Result<(Vec<(RowKey, Row<P>)>, Duration), Halt> {
        if missing.is_empty() {
            return Ok((Vec::new(), Duration::ZERO));
        }
        let rows = missing.iter().map(|(bytes, _)| self.keys.rows().bytes(bytes));
        let keys = rows.chain([self.keys.checkpoint()]).collect();
        let start = Instant::now();
        let mut stored = log.store.get(keys).await?;
        let store_time = start.elapsed();
        // If this node was taken for dead, the rows may already hold the events of this stretch.
        if !self.checkpoint.is_stored_as(&stored.pop().flatten()) {
            return Err(Halt::Displaced);
        }

        let loaded = Vec::with_capacity(missing.len());
        let decode = |loaded: &mut Vec<_>, ((bytes, key), stored): (_, Option<Bytes>)| {
            let row = guarded(|| stored.map_or_else(|| Ok(Row::empty(key)), |row| Row::read(&row)));
            break_on_error(row.map(|row| loaded.push((bytes, row))))
        };
        match self.offloaders.decode.fold(missing.into_iter().zip(stored), loaded, decode).await? {
            (loaded, None) => Ok((loaded, store_time)),
            (_, Some(error)) => Err(failed_at(stretch.page[stretch.indices.start].position)(error)),
        }
    }

    /// Steps the rows with each record of a stretch.
    async fn step(
        &mut self,
        log: &Log,
        query: &Arc<Query>,
        stretch: &Stretch,
        mut folded: OwnedRwLockWriteGuard<FoldedRows<P>>,
    ) -> Result<OwnedRwLockWriteGuard<FoldedRows<P>>, Halt> {
        let types = log.types.clone();
        let query = query.clone();
        let page = stretch.page.clone();
        let mut scratch = Vec::new();
        let step = move |folded: &mut OwnedRwLockWriteGuard<FoldedRows<P>>, index: usize| {
            let stored = &page[index];
            let stepped = folded.rows.step(&types, &query, stored, &mut scratch);
            break_on_error(stepped.map_err(failed_at(stored.position)))
        };
        folded.is_sound = false;
        let (mut folded, halt) =
            self.offloaders.step.fold(stretch.indices.clone(), folded, step).await?;
        folded.is_sound = halt.is_none();
        halt.map_or(Ok(folded), Err)
    }

    /// Stores the changed rows with the checkpoint, and returns how long that took. After an error
    /// the fold is of no use.
    pub async fn save(&mut self, log: &Log) -> Result<Duration, Halt> {
        let start = Instant::now();
        let mut batch = StateBatch::default();
        let sizes = self.write(&mut batch).await?;
        if !self.checkpoint.save(&*log.store, batch).await? {
            return Err(Halt::Displaced);
        }
        self.written(sizes).await;
        self.saved = Instant::now();
        Ok(start.elapsed())
    }

    /// Adds the changed rows to `batch`, and moves the checkpoint. Returns each row's size.
    async fn write(&mut self, batch: &mut StateBatch) -> Result<Vec<usize>, Halt> {
        let folded = self.folded.clone().read_owned().await;
        let indices = 0..folded.rows.dirty.len();
        let prefix = self.keys.rows();
        let encode = move |(layout, encoded): &mut (Layout, Vec<_>), index: usize| {
            let key = &folded.rows.dirty[index];
            let Row { key: typed, state, last, .. } = &folded.rows.rows[key];
            let bytes = guarded(|| layout.encode(last.position(), typed, state));
            let added = bytes.map(|bytes| encoded.push((prefix.clone().bytes(key), bytes)));
            break_on_error(added.map_err(failed_at(last.position())))
        };
        let state = (std::mem::take(&mut self.layout), Vec::with_capacity(indices.len()));
        let ((layout, encoded), halt) = self.offloaders.encode.fold(indices, state, encode).await?;
        self.layout = layout;
        if let Some(halt) = halt {
            return Err(halt);
        }
        let sizes = encoded.iter().map(|(_, bytes)| bytes.len()).collect();
        batch.writes.extend(encoded.into_iter().map(|(key, bytes)| (key, Some(bytes))));
        let checkpoint = &mut self.checkpoint.value;
        if checkpoint.witnesses != self.layout.witnesses.len() {
            checkpoint.witnesses = self.layout.witnesses.len();
            batch.writes.push((self.keys.layout(), Some(to_bytes(&self.layout))));
        }
        checkpoint.position = self.cursor.position();
        Ok(sizes)
    }

    /// Notes that what [`GenerationFold::write`] gave has been stored, and frees memory if need be.
    async fn written(&mut self, sizes: Vec<usize>) {
        let rows = &mut self.folded.write().await.rows;
        let dirty = std::mem::take(&mut rows.dirty);
        let mut growth = 0;
        let mut overhead = 0;
        for (key, bytes) in dirty.iter().zip(sizes) {
            let Some(row) = rows.rows.get_mut(key) else { continue };
            if row.bytes == 0 {
                overhead += row.weight();
            }
            growth += bytes.saturating_sub(row.bytes);
            row.bytes = bytes;
        }
        self.budget.saved(growth, overhead);
        if self.budget.weight > MEMORY_BYTES {
            self.budget.weight = rows.evict();
        }
        dirty.iter().for_each(|key| {
            rows.rows.get_mut(key).into_iter().for_each(|row| row.is_dirty = false);
        });
        rows.growth = 0;
        rows.dirty_bytes = 0;
        self.is_full = false;
        self.is_worth_saving = true;
    }
}
