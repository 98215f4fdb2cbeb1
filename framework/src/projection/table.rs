//! One projection's rows within a generation: loading them, stepping them, and storing them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use super::budget::{Appetite, FoldBudget, FoldCost, MEMORY_BYTES};
use super::decoding::{Decoded, Events};
use super::definition::{OWN_TABLE, TableNumber};
use super::feed::{Feed, FoldContext};
use super::generation::{GenerationKeys, Layout};
use super::generation_fold::{Halt, failed_at};
use super::index::{IndexKeys, Indexes, RowChange};
use super::rows::{PREFETCH_EVENTS, Row, RowKey, Rows};
use super::{Input, Projection, ordered};
use crate::actor::{Offloader, break_on_error};
use crate::error::{Error, Result, guarded};
use crate::raw::record::to_bytes;
use crate::raw::{Position, Query};
use crate::store::{StateBatch, StateKey};

/// What readers on this node share with the projector.
pub(super) struct FoldedRows<P: Projection> {
    /// False once a step has failed part-way.
    pub is_sound: bool,
    pub rows: Rows<P>,
}

/// Gives the keys of the rows that an event needs.
type KeysOf<E, P> = fn(&Decoded<E>) -> SmallVec<[<P as Projection>::Key; 2]>;

pub(super) struct Table<P: Projection> {
    pub number: TableNumber,
    pub folded: Arc<RwLock<FoldedRows<P>>>,
    keys: GenerationKeys,
    indexes: Indexes<P>,
    pub layout: Layout,
    budget: FoldBudget,
    /// The weight of the rows that were loaded for the present stretch.
    loaded_bytes: usize,
    /// The size of the largest row that it has loaded or stored.
    largest_row: usize,
    /// What is being stored of each dirty row.
    pending: Vec<WrittenRow>,
    /// One for each kind of loop, since a quick `keys` says nothing of `step`.
    offloaders: TableOffloaders,
}

struct TableOffloaders {
    keys: Offloader,
    decode: Offloader,
    step: Offloader,
    encode: Offloader,
}

pub(super) struct WrittenRow {
    bytes: usize,
    index_keys: IndexKeys,
}

/// A table with its Rust type hidden.
#[async_trait]
pub(super) trait AnyTable: Send {
    /// Counts a stretch that all tables have folded.
    async fn folded(&mut self, records: usize, record_bytes: usize, time: Duration) -> Appetite;

    /// See [`Appetite::lookup_records`]. It can also change with a save.
    fn lookup_records(&self) -> usize;

    /// Adds the changed rows to `batch`.
    async fn write(&mut self, batch: &mut StateBatch) -> Result<(), Halt>;

    /// Notes that what `write` gave has been stored, and frees memory if need be.
    async fn written(&mut self);
}

impl<P: Projection> Table<P> {
    pub fn new(
        number: TableNumber,
        keys: GenerationKeys,
        layout: Layout,
        indexes: Indexes<P>,
        offloader: fn() -> Offloader,
    ) -> Self {
        // The first row that is stored becomes a witness.
        let rows = Rows::new(layout.witnesses.is_empty());
        Self {
            number,
            folded: Arc::new(RwLock::new(FoldedRows { is_sound: true, rows })),
            keys,
            indexes,
            layout,
            budget: FoldBudget::new(),
            loaded_bytes: 0,
            largest_row: 0,
            pending: Vec::new(),
            offloaders: TableOffloaders {
                keys: offloader(),
                decode: offloader(),
                step: offloader(),
                encode: offloader(),
            },
        }
    }

    /// Steps the rows with the events of the context's stretch.
    pub async fn fold(
        &mut self,
        feed: &mut Feed<P::Event>,
        context: &mut FoldContext<'_>,
    ) -> Result<(), Halt> {
        let is_whole = self.folded.read().await.rows.is_whole;
        if let Some(query) = is_whole.then(|| feed.0.unshared_query(context)).flatten() {
            return self.fold_records(query, context).await;
        }
        let events = feed.0.events(context).await?;
        self.load_rows_of(&events, context).await?;
        let table = self.number;
        let places = events.places().enumerate();
        let step = move |rows: &mut Rows<P>, scratch: &mut Vec<u8>, (count, place): (usize, _)| {
            if count.is_multiple_of(PREFETCH_EVENTS) {
                rows.prefetch(events.slice_from(place), scratch);
            }
            let event = &events[place];
            rows.step(event, scratch).map_err(failed_at(table, event.position()))
        };
        self.change_rows(places, Vec::new(), step, context).await.map(drop)
    }

    /// Steps with each event as soon as it is decoded, which is a third quicker than keeping them.
    async fn fold_records(
        &mut self,
        query: Arc<Query>,
        context: &mut FoldContext<'_>,
    ) -> Result<(), Halt> {
        for (page, records) in &context.stretch.0 {
            let candidates = page.candidates(records.clone(), context.types, &query);
            let table = self.number;
            let records = page.records.clone();
            let types = context.types.clone();
            let query = query.clone();
            let mut scratch = Vec::new();
            let step = move |rows: &mut Rows<P>, count: &mut u64, index: usize| {
                let stored = &records[index];
                let stepped = types.decode(stored, &query, |event, recorded| {
                    *count += 1;
                    let event =
                        P::Event::unjoined(event).expect("only a plain feed gives its query");
                    rows.step_unguarded(&event, &recorded, stored.bytes.len(), &mut scratch)
                });
                stepped.map_err(failed_at(table, stored.position))
            };
            context.spent.events += self.change_rows(candidates, 0, step, context).await?;
        }
        Ok(())
    }

    /// Brings the rows into memory that these events are to step.
    pub async fn load_rows_of(
        &mut self,
        events: &Events<P::Event>,
        context: &mut FoldContext<'_>,
    ) -> Result<(), Halt> {
        let keys_of: KeysOf<_, P> = |it| P::keys(&it.event, &it.recorded).into_iter().collect();
        self.load(events, keys_of, self.number, context).await
    }

    /// Brings the rows into memory that these events need. They are the events of the table `of`.
    pub async fn load<E: Send + Sync + 'static>(
        &mut self,
        events: &Events<E>,
        keys_of: KeysOf<E, P>,
        of: TableNumber,
        context: &mut FoldContext<'_>,
    ) -> Result<(), Halt> {
        let mut missing = self.missing(events.clone(), keys_of, of).await?;
        context.spent.busy += self.offloaders.keys.take_busy_time();
        let (Some(first), Some((store, checkpoint))) = (events.places().next(), context.stored)
        else {
            return Ok(());
        };
        if missing.is_empty() {
            return Ok(());
        }
        // Neighbours in the store are then read together.
        missing.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let rows = missing.iter().map(|(bytes, _)| self.keys.row(self.number, bytes));
        let start = Instant::now();
        let mut stored = store.get(rows.chain([self.keys.checkpoint()]).collect()).await?;
        context.spent.loading += start.elapsed();
        // If this node was taken for dead, the rows may already hold the events of this stretch.
        if !checkpoint.is_stored_as(&stored.pop().flatten()) {
            return Err(Halt::Displaced);
        }

        let loaded = Vec::with_capacity(missing.len());
        let decode = |loaded: &mut Vec<_>, ((bytes, key), stored): (_, Option<Bytes>)| {
            let read = || stored.map_or_else(|| Ok(Row::<P>::absent(key)), |row| Row::read(&row));
            break_on_error(guarded(read).map(|row| loaded.push((bytes, row))))
        };
        let found = missing.into_iter().zip(stored);
        let (loaded, error) = self.offloaders.decode.fold(found, loaded, decode).await?;
        context.spent.busy += self.offloaders.decode.take_busy_time();
        if let Some(error) = error {
            return Err(failed_at(of, events[first].position())(error));
        }
        self.loaded_bytes += loaded.iter().map(|(_, row)| row.weight()).sum::<usize>();
        self.largest_row =
            loaded.iter().map(|(_, row)| row.bytes()).fold(self.largest_row, usize::max);
        self.folded.write().await.rows.rows.extend(loaded);
        Ok(())
    }

    /// The keys that these events need, and whose rows are not in memory.
    async fn missing<E: Send + Sync + 'static>(
        &mut self,
        events: Events<E>,
        keys_of: KeysOf<E, P>,
        of: TableNumber,
    ) -> Result<Vec<(RowKey, P::Key)>, Halt> {
        let folded = self.folded.clone().read_owned().await;
        if folded.rows.is_whole {
            return Ok(Vec::new());
        }
        let places = events.places();
        let mut bytes = Vec::new();
        let add = move |missing: &mut HashMap<RowKey, P::Key>, place| {
            let event = &events[place];
            let added = guarded(|| {
                for key in keys_of(event) {
                    ordered(&key, &mut bytes)?;
                    if !folded.rows.rows.contains_key(&*bytes) {
                        missing.insert(bytes[..].into(), key);
                    }
                }
                Ok(())
            });
            break_on_error(added.map_err(failed_at(of, event.position())))
        };
        let (missing, halt) = self.offloaders.keys.fold(places, HashMap::default(), add).await?;
        halt.map_or(Ok(missing.into_iter().collect()), Err)
    }

    /// Calls `each` for each item, with the rows locked. After an error they are of no use.
    pub async fn change_rows<T, S: Send + 'static>(
        &mut self,
        items: impl Iterator<Item = T> + Send + 'static,
        state: S,
        mut each: impl FnMut(&mut Rows<P>, &mut S, T) -> Result<(), Halt> + Send + 'static,
        context: &mut FoldContext<'_>,
    ) -> Result<S, Halt> {
        let mut folded = self.folded.clone().write_owned().await;
        folded.is_sound = false;
        let each = move |(folded, state): &mut (OwnedRwLockWriteGuard<FoldedRows<P>>, S), item| {
            break_on_error(each(&mut folded.rows, state, item))
        };
        let ((mut folded, state), halt) =
            self.offloaders.step.fold(items, (folded, state), each).await?;
        context.spent.busy += self.offloaders.step.take_busy_time();
        folded.is_sound = halt.is_none();
        halt.map_or(Ok(state), Err)
    }
}

/// Turns rows into writes to one table.
pub(super) struct RowWriter<P: Projection> {
    pub number: TableNumber,
    pub keys: GenerationKeys,
    pub indexes: Indexes<P>,
    pub writes: Vec<(StateKey, Option<Bytes>)>,
}

impl<P: Projection> RowWriter<P> {
    /// Adds a row with its index entries. `encoded` is `None` if it is removed.
    pub fn add(
        &mut self,
        key: &[u8],
        row: &Row<P>,
        encoded: Option<Vec<u8>>,
    ) -> Result<WrittenRow> {
        let index_keys = self.indexes.keys_of(row)?;
        if !index_keys.bytes().is_empty() || !row.index_keys.bytes().is_empty() {
            let change = RowChange {
                key,
                changed: row.last.position(),
                encoded: encoded.as_deref(),
                old_keys: &row.index_keys,
                new_keys: &index_keys,
            };
            change.write_entries(&self.keys, &mut self.writes)?;
        }
        let value = encoded.map(|mut value| {
            value.extend_from_slice(index_keys.bytes());
            Bytes::from(value.into_boxed_slice())
        });
        let bytes = value.as_ref().map_or(0, Bytes::len);
        // A row that has come and gone since the last save needs no deletion.
        if bytes > 0 || row.bytes() > 0 {
            self.writes.push((self.keys.row(self.number, key), value));
        }
        Ok(WrittenRow { bytes, index_keys })
    }
}

#[async_trait]
impl<P: Projection> AnyTable for Table<P> {
    async fn folded(&mut self, records: usize, record_bytes: usize, time: Duration) -> Appetite {
        let loaded_bytes = std::mem::take(&mut self.loaded_bytes);
        self.budget.folded(&FoldCost { records, record_bytes, loaded_bytes }, time);
        let rows = &self.folded.read().await.rows;
        Appetite {
            lookup_records: self.lookup_records(),
            stretch_records: self.budget.stretch_records,
            is_full: self.budget.is_full(rows.new_weight + rows.growth, rows.dirty.len()),
            is_worth_saving: self.budget.is_worth_rewriting(rows.dirty_bytes),
        }
    }

    fn lookup_records(&self) -> usize {
        let cloned_bytes = if self.number == OWN_TABLE { 0 } else { self.largest_row };
        MEMORY_BYTES.checked_div(cloned_bytes).unwrap_or(usize::MAX).max(1)
    }

    async fn write(&mut self, batch: &mut StateBatch) -> Result<(), Halt> {
        let folded = self.folded.clone().read_owned().await;
        let dirty = folded.rows.dirty.len();
        let witnesses = self.layout.witnesses.len();
        let writer = RowWriter {
            number: self.number,
            keys: self.keys.clone(),
            indexes: self.indexes.clone(),
            writes: Vec::with_capacity(dirty),
        };
        let encode = move |(layout, writer, written): &mut (Layout, RowWriter<P>, Vec<_>),
                           index| {
            let key: &RowKey = &folded.rows.dirty[index];
            let row = &folded.rows.rows[key];
            let changed: Position = row.last.position();
            let encode = || guarded(|| layout.encode(changed, &row.key, &row.state));
            let encoded: Result<_, Error> = row.exists.then(encode).transpose();
            let added = encoded.and_then(|encoded| writer.add(key, row, encoded));
            break_on_error(
                added.map(|it| written.push(it)).map_err(failed_at(writer.number, changed)),
            )
        };
        let state = (std::mem::take(&mut self.layout), writer, Vec::with_capacity(dirty));
        let ((layout, writer, written), halt) =
            self.offloaders.encode.fold(0..dirty, state, encode).await?;
        self.layout = layout;
        if let Some(halt) = halt {
            return Err(halt);
        }
        self.pending = written;
        self.budget.count_writes(dirty, writer.writes.len());
        // Both stores take keys far more quickly in order.
        let sort = |writes: &mut Vec<(StateKey, _)>, ()| {
            writes.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            Ok(())
        };
        batch.writes.extend(self.offloaders.encode.try_fold([()], writer.writes, sort).await?);
        if witnesses != self.layout.witnesses.len() {
            batch.writes.push((self.keys.layout(self.number), Some(to_bytes(&self.layout))));
        }
        Ok(())
    }

    async fn written(&mut self) {
        let rows = &mut self.folded.write().await.rows;
        let dirty = std::mem::take(&mut rows.dirty);
        let mut growth = 0;
        for (key, written) in dirty.iter().zip(std::mem::take(&mut self.pending)) {
            let Some(row) = rows.rows.get_mut(key) else { continue };
            growth += written.bytes.saturating_sub(row.bytes());
            self.largest_row = self.largest_row.max(written.bytes);
            row.set_stored(written.bytes, written.index_keys);
            if !row.exists {
                rows.rows.swap_remove(key);
            }
        }
        self.budget.saved(growth, rows.new_weight);
        if self.budget.weight > MEMORY_BYTES {
            self.budget.weight = rows.evict();
        }
        for key in &dirty {
            rows.rows.get_mut(key).into_iter().for_each(|row| row.is_dirty = false);
        }
        rows.removals = 0;
        rows.new_weight = 0;
        rows.growth = 0;
        rows.dirty_bytes = 0;
    }
}
