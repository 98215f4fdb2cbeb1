//! A projection's states in memory, and the fold over them.

use std::cmp::Reverse;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::budget::MEMORY_BYTES;
use super::{Projection, ordered};
use crate::error::{Error, Result, guarded};
use crate::event::{Types, decode};
use crate::raw::{EventId, Position, Query, Stored};

/// What a row costs besides its state.
const OVERHEAD: usize = 128;

/// A state of this size costs far more to read back than to step, so it is evicted last.
const LARGE_ROW_BYTES: usize = 64 << 10;
/// The memory for large states, besides the usual budget. Those that do not fit are read and
/// written whole for every few events.
const LARGE_ROWS_MEMORY_BYTES: usize = 128 << 20;
/// This many large states stay however large they are.
const LARGE_ROWS_KEPT: usize = 16;

pub(crate) type RowKey = SmallVec<[u8; 16]>;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRow<K, P> {
    /// The position of the last event that it was stepped with.
    pub changed: Position,
    pub key: K,
    pub state: P,
}

pub(super) type OwnedRow<P> = StoredRow<<P as Projection>::Key, P>;

pub(super) fn read<P: Projection>(bytes: &[u8]) -> Result<OwnedRow<P>> {
    guarded(|| {
        decode(bytes).map_err(|cause| {
            Error::Damaged(format!("a state of `{}` cannot be read: {cause}", P::NAME))
        })
    })
}

/// A key, for an operator to read.
pub(crate) fn describe(key: &impl Serialize) -> String {
    serde_json::to_string(key).unwrap_or_else(|error| error.to_string())
}

pub(crate) struct Row<P: Projection> {
    pub key: P::Key,
    pub state: P,
    pub last: EventId,
    pub is_dirty: bool,
    /// Its size when it was last stored.
    pub bytes: usize,
}

impl<P: Projection> Row<P> {
    pub fn empty(key: P::Key) -> Self {
        Self { key, state: P::default(), last: Position::ZERO.into(), is_dirty: false, bytes: 0 }
    }

    /// The row that the store holds as these bytes.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let StoredRow { changed, key, state } = read::<P>(bytes)?;
        Ok(Self { key, state, last: changed.into(), is_dirty: false, bytes: bytes.len() })
    }

    pub fn weight(&self) -> usize {
        OVERHEAD + size_of::<Self>() + self.bytes
    }

    fn is_large(&self) -> bool {
        self.bytes >= LARGE_ROW_BYTES
    }
}

pub(crate) struct Rows<P: Projection> {
    /// Dense, so that more of it stays in the processor's cache.
    pub rows: IndexMap<RowKey, Row<P>, RandomState>,
    /// Whether a key that is not here has no state anywhere.
    pub is_whole: bool,
    pub dirty: Vec<RowKey>,
    /// An estimate of the memory that has been added since the rows were last stored.
    pub growth: usize,
    /// The size that the dirty rows had when they were last stored.
    pub dirty_bytes: usize,
}

impl<P: Projection> Rows<P> {
    pub fn new(is_whole: bool) -> Self {
        Self { rows: IndexMap::default(), is_whole, dirty: Vec::new(), growth: 0, dirty_bytes: 0 }
    }

    /// Frees memory right after a save, and returns the weight of what is left. The rows that were
    /// saved must still be marked dirty: they are the recent ones.
    pub fn evict(&mut self) -> usize {
        let small = || self.rows.values().filter(|row| !row.is_large());
        let keeps_all_small = small().map(Row::weight).sum::<usize>() <= MEMORY_BYTES;
        let recent: usize = small().filter(|row| row.is_dirty).map(Row::weight).sum();
        let keeps_recent = recent <= MEMORY_BYTES / 2;
        let surplus = self.surplus_large_rows();
        if !keeps_all_small || !surplus.is_empty() {
            self.is_whole = false;
            self.rows.retain(|key, row| {
                if row.is_large() {
                    return !surplus.contains(key);
                }
                keeps_all_small || (row.is_dirty && keeps_recent)
            });
        }
        self.rows.values().map(Row::weight).sum()
    }

    /// The keys of the large rows that do not fit, if those that changed last come first.
    fn surplus_large_rows(&self) -> HashSet<RowKey> {
        let mut large: Vec<_> = self.rows.iter().filter(|(_, row)| row.is_large()).collect();
        large.sort_unstable_by_key(|(_, row)| Reverse(row.last));
        let mut weight = 0;
        let mut surplus = HashSet::default();
        for (index, (key, row)) in large.into_iter().enumerate() {
            weight += row.weight();
            if index >= LARGE_ROWS_KEPT && weight > LARGE_ROWS_MEMORY_BYTES {
                surplus.insert(key.clone());
            }
        }
        surplus
    }

    /// Adds the keys that a record concerns, and that are not here, to `missing`.
    pub fn missing(
        &self,
        types: &Types,
        query: &Query,
        stored: &Stored,
        missing: &mut HashMap<RowKey, P::Key>,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        types.decode(stored, query, |event, recorded| {
            P::keys(&event, &recorded).into_iter().try_for_each(|key| {
                ordered(&key, &mut bytes)?;
                if !self.rows.contains_key(&*bytes) {
                    missing.insert(bytes[..].into(), key);
                }
                Ok(())
            })
        })
    }

    /// After an error the rows are of no use. `bytes` is scratch space.
    #[inline]
    pub fn step(
        &mut self,
        types: &Types,
        query: &Query,
        stored: &Stored,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        types.decode(stored, query, |event, recorded| {
            for key in P::keys(&event, &recorded) {
                ordered(&key, bytes)?;
                let row = match self.rows.get_mut(&**bytes) {
                    Some(row) => row,
                    None if self.is_whole => {
                        self.rows.entry(bytes[..].into()).or_insert(Row::empty(key))
                    }
                    None => {
                        return Err(Error::Program(
                            "`keys` gave other keys the second time".into(),
                        ));
                    }
                };
                // A key that is given twice is stepped once.
                if std::mem::replace(&mut row.last, recorded.id()) == recorded.id() {
                    continue;
                }
                if !std::mem::replace(&mut row.is_dirty, true) {
                    self.dirty.push(bytes[..].into());
                    self.dirty_bytes += row.bytes;
                    self.growth += if row.bytes == 0 { row.weight() } else { 0 };
                }
                self.growth += if std::mem::needs_drop::<P>() { stored.bytes.len() } else { 0 };
                row.state
                    .step(&row.key, &event, &recorded)
                    .map_err(|cause| Error::Program(cause.to_string()))?;
            }
            Ok(())
        })
    }
}
