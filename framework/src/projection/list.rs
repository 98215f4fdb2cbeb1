//! Listing and counting rows, in their own order or in that of an index.
//!
//! A list of rows joins the stored ones with what is newer in memory. Index entries exist only in the
//! store, so a list by an index has the rows stored first. So has a count.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use itertools::{Either, Itertools};
use serde::Serialize;

use super::definition::OWN_TABLE;
use super::generation::GenerationKeys;
use super::index_entry::IndexEntry;
use super::manifest::GenerationId;
use super::rows::{self, OwnedRow, RowKey, StoredRow};
use super::view_reader::{Freshness, Served, ViewRead};
use super::{IndexId, Projection, ViewReader, Wait};
use crate::actor::Offloader;
use crate::error::{Error, Result, guarded};
use crate::raw::Position;
use crate::raw::record::from_bytes;
use crate::store::{Range, StateKey, Store};

/// How often a list reads large rows that keep changing, before it waits for a quieter moment.
const POINTER_ROUNDS: usize = 8;

/// Which rows a list has, and in what order. Keys are in their stored form.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct ListBounds {
    pub index: Option<IndexId>,
    pub prefix: Vec<u8>,
    pub lower: Bound<Vec<u8>>,
    pub upper: Bound<Vec<u8>>,
    pub backwards: bool,
}

impl ListBounds {
    pub fn all(index: Option<IndexId>) -> Self {
        Self {
            index,
            prefix: Vec::new(),
            lower: Bound::Unbounded,
            upper: Bound::Unbounded,
            backwards: false,
        }
    }

    fn base(&self, keys: &GenerationKeys) -> StateKey {
        self.index.map_or_else(|| keys.rows(OWN_TABLE), |index| keys.index(index))
    }

    fn range(&self, base: &StateKey) -> Range {
        // An entry's key goes on after its index key, so each key stands for a range.
        let of_key = |key: &[u8]| Range::prefix(base.clone().bytes(key));
        let mut range = Range { backwards: self.backwards, ..of_key(&self.prefix) };
        match &self.lower {
            Bound::Included(key) => range.from = range.from.max(of_key(key).from),
            Bound::Excluded(key) => range.from = range.from.max(of_key(key).to),
            Bound::Unbounded => {}
        }
        match &self.upper {
            Bound::Included(key) => range.to = range.to.min(of_key(key).to),
            Bound::Excluded(key) => range.to = range.to.min(of_key(key).from),
            Bound::Unbounded => {}
        }
        if self.index.is_some() {
            range.values_below = range.from.0.strip_prefix(&base.0[..]).map(IndexEntry::bound_for);
        }
        range
    }
}

/// A part of a list.
#[derive(Debug, Clone)]
pub(crate) struct List {
    pub bounds: ListBounds,
    /// Where it begins: forwards at this place, and backwards just below it.
    pub start: Option<Vec<u8>>,
    pub limit: usize,
}

pub(crate) struct Listing<P: Projection> {
    pub generation: GenerationId,
    pub rows: Vec<ListedRow<P>>,
    /// How long reading them took, without the wait for the projector.
    pub read_time: Duration,
}

pub(crate) struct ListedRow<P: Projection> {
    /// Its place in the list's order: its index key if there is one, and then its own key.
    pub place: RowKey,
    pub row: OwnedRow<P>,
}

impl<P: Projection> ListedRow<P> {
    /// The [`List::start`] of what follows this row.
    pub fn next_start(&self, backwards: bool) -> Vec<u8> {
        // No byte string lies between one and itself followed by a zero.
        let gap: &[u8] = if backwards { &[] } else { &[0] };
        [&self.place, gap].concat()
    }
}

impl<P: Projection> ViewReader<P> {
    /// The rows of a list, all as of one position.
    pub async fn list(self: &Arc<Self>, mut list: List, wait: Wait) -> Result<Listing<P>> {
        // Any other read holds the lock on the projector's memory, or a connection.
        if list.bounds.index.is_some() && !self.log().store.is_shared() {
            return self.serve(wait, &mut list).await;
        }
        let view_reader = self.clone();
        self.in_task(async move { view_reader.serve(wait, &mut list).await }).await
    }

    pub async fn count(self: &Arc<Self>, bounds: ListBounds, wait: Wait) -> Result<u64> {
        let view_reader = self.clone();
        self.in_task(async move { view_reader.serve(wait, &mut Count(bounds)).await }).await
    }
}

struct Count(ListBounds);

impl<P: Projection> ViewRead<P> for Count {
    type Output = u64;

    fn freshness(&self) -> Freshness {
        Freshness::Stored
    }

    fn index(&self) -> Option<IndexId> {
        self.0.index
    }

    async fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        served: Served<P>,
    ) -> Result<Option<u64>> {
        let base = self.0.base(&view_reader.keys(served.generation));
        let count = view_reader.log().store.count(self.0.range(&base)).await?;
        Ok(view_reader.still_serves(&served, self.0.index).await?.then_some(count))
    }
}

impl<P: Projection> ViewRead<P> for List {
    type Output = Listing<P>;

    fn freshness(&self) -> Freshness {
        if self.bounds.index.is_some() { Freshness::Stored } else { Freshness::InMemory }
    }

    fn index(&self) -> Option<IndexId> {
        self.bounds.index
    }

    async fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        served: Served<P>,
    ) -> Result<Option<Listing<P>>> {
        let started = Instant::now();
        let generation = served.generation;
        let store = &*view_reader.log().store;
        let keys = view_reader.keys(generation);
        let base = self.bounds.base(&keys);
        let mut range = Range { limit: self.limit, ..self.bounds.range(&base) };
        match self.start.as_ref().map(|start| base.clone().bytes(start)) {
            Some(start) if range.backwards => range.to = range.to.min(start),
            Some(start) => range.from = range.from.max(start),
            None => {}
        }
        let found = match self.bounds.index {
            Some(_) => rows_by_entries(store, &keys, &base, range).await,
            None => rows_by_key(store, &served, &base, range).await.map(Some),
        };
        // Even an error means nothing once the rows are being deleted.
        if !view_reader.still_serves(&served, self.bounds.index).await? {
            return Ok(None);
        }
        let Some(found) = found? else { return Ok(None) };

        let rows = Vec::with_capacity(found.len());
        let add = move |rows: &mut Vec<_>, (place, stored): FoundEntry| {
            let in_memory = served.memory.as_ref().and_then(|folded| folded.rows.rows.get(&place));
            let row = match in_memory {
                Some(row) => guarded(|| {
                    let changed = row.last.position();
                    Ok(StoredRow { changed, key: row.key.clone(), state: row.state.clone() })
                })?,
                None => rows::read::<P>(&stored)?,
            };
            rows.push(ListedRow { place, row });
            Ok(())
        };
        let rows = Offloader::default().try_fold(found, rows, add).await?;
        Ok(Some(Listing { generation, rows, read_time: started.elapsed() }))
    }
}

/// A place in a list with the stored row, or with no bytes if the row is in memory.
type FoundEntry = (RowKey, Bytes);

async fn rows_by_key<P: Projection>(
    store: &dyn Store,
    served: &Served<P>,
    base: &StateKey,
    range: Range,
) -> Result<Vec<FoundEntry>> {
    let memory = served.memory.as_ref().map(|folded| &folded.rows);
    // Each row that has been removed in memory may take the place of a stored one.
    let limit = range.limit.saturating_add(memory.map_or(0, |rows| rows.removals));
    let stored = store.range(Range { limit, ..range.clone() }).await?;
    let is_cut_short = stored.len() == limit;
    let own_key = |key: &StateKey| key.0.strip_prefix(&base.0[..]).map(RowKey::from);
    let last = stored.last().filter(|_| is_cut_short).and_then(|(key, _)| own_key(key));
    let mut found: BTreeMap<_, _> =
        stored.into_iter().filter_map(|(key, row)| Some((own_key(&key)?, row))).collect();

    // A bound that does not begin with `base` lies above all rows.
    if let (Some(rows), Some(from)) = (memory, own_key(&range.from)) {
        let to = own_key(&range.to);
        let is_in_range = |key: &RowKey| *key >= from && to.as_ref().is_none_or(|to| key < to);
        let is_reached = |key: &RowKey| {
            last.as_ref().is_none_or(|last| if range.backwards { key >= last } else { key <= last })
        };
        for key in rows.dirty.iter().filter(|key| is_reached(key) && is_in_range(key)) {
            if rows.rows[key].exists {
                found.insert(key.clone(), Bytes::new());
            } else {
                found.remove(key);
            }
        }
    }
    let found = found.into_iter();
    let found = if range.backwards { Either::Left(found.rev()) } else { Either::Right(found) };
    Ok(found.take(range.limit).collect())
}

/// Reads entries, and the rows of those that hold no copy. If such a row has changed in between, it
/// reads the entries again, and keeps the rows that it has. So it needs only a moment without a save,
/// from one read of rows to the start of the next read of entries. `None` if none comes.
async fn rows_by_entries(
    store: &dyn Store,
    keys: &GenerationKeys,
    base: &StateKey,
    range: Range,
) -> Result<Option<Vec<FoundEntry>>> {
    let mut rows = HashMap::<RowVersion, Bytes>::default();
    let mut were_missing = Vec::new();
    for _ in 0..POINTER_ROUNDS {
        let entries = store.range(range.clone()).await?;
        let mut found = Vec::with_capacity(entries.len());
        let mut pointers = Vec::new();
        for (key, value) in &entries {
            let place = key.0[base.0.len()..].into();
            match IndexEntry::decode(value)? {
                IndexEntry::Copy(row) => found.push((place, value.slice_ref(row))),
                IndexEntry::Pointer { row_key, changed, .. } => {
                    pointers.push((found.len(), (row_key.into(), changed)));
                    found.push((place, Bytes::new()));
                }
                IndexEntry::Removal => {}
            }
        }

        let versions = pointers.iter().map(|(_, version)| version);
        let mut missing = versions.filter(|it| !rows.contains_key(it)).cloned().collect_vec();
        if !missing.is_empty() {
            if missing == were_missing {
                return Err(Error::Damaged("an index lists a row that is not stored".into()));
            }
            let row_keys = missing.iter().map(|(key, _)| keys.row(OWN_TABLE, key)).collect();
            for ((key, _), stored) in missing.iter().zip(store.get(row_keys).await?) {
                let Some(stored) = stored else { continue };
                // A stored row begins with the position of its last change.
                rows.insert((key.clone(), from_bytes(&stored)?), stored);
            }
            missing.retain(|version| !rows.contains_key(version));
        }
        if missing.is_empty() {
            for (index, version) in pointers {
                found[index].1 = rows[&version].clone();
            }
            return Ok(Some(found));
        }
        were_missing = missing;
    }
    Ok(None)
}

/// A row's key, and the position of its last change.
type RowVersion = (RowKey, Position);
