//! A projection's states in memory, and the fold over them.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::RawEntryApiV1;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::budget::MEMORY_BYTES;
use super::decoding::Decoded;
use super::index::IndexKeys;
use super::{Projection, ordered};
use crate::error::{Error, Result, guarded};
use crate::raw::{EventId, Position, Recorded};

/// What a row costs besides its state.
const OVERHEAD: usize = 128;

/// A state of this size costs far more to read back than to step, so it is evicted last.
const LARGE_ROW_BYTES: usize = 64 << 10;
/// The memory for large states, besides the usual budget. Those that do not fit are read and
/// written whole for every few events.
const LARGE_ROWS_MEMORY_BYTES: usize = 128 << 20;
/// This many large states stay however large they are.
const LARGE_ROWS_KEPT: usize = 16;

/// How many events' rows are prefetched together.
pub(super) const PREFETCH_EVENTS: usize = 32;
/// Fewer rows than this stay in the processor's cache by themselves.
const CACHED_ROWS: usize = 1024;

pub(crate) type RowKey = SmallVec<[u8; 16]>;

/// In the store, a row's [`IndexKeys`] follow this.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRow<K, P> {
    /// The position of the last event that it was stepped with.
    pub changed: Position,
    pub key: K,
    pub state: P,
}

pub(crate) type OwnedRow<P> = StoredRow<<P as Projection>::Key, P>;

pub(super) fn read<P: Projection>(bytes: &[u8]) -> Result<OwnedRow<P>> {
    Ok(split::<P>(bytes)?.0)
}

/// A stored row, and the bytes of its index keys.
pub(super) fn split<P: Projection>(bytes: &[u8]) -> Result<(OwnedRow<P>, &[u8])> {
    guarded(|| {
        postcard::take_from_bytes(bytes).map_err(|cause| {
            Error::Damaged(format!("a state of `{}` cannot be read: {cause}", P::NAME))
        })
    })
}

/// A key, for an operator to read.
pub(crate) fn describe(key: &impl Serialize) -> String {
    serde_json::to_string(key).unwrap_or_else(|error| error.to_string())
}

pub(super) struct Row<P: Projection> {
    pub key: P::Key,
    pub state: P,
    pub last: EventId,
    /// False before its first step, and once it has been removed.
    pub exists: bool,
    pub is_dirty: bool,
    /// Its size in the store, or zero if it is not there.
    stored_bytes: u32,
    /// As they are in the store.
    pub index_keys: IndexKeys,
}

impl<P: Projection> Row<P> {
    pub fn absent(key: P::Key) -> Self {
        Self {
            key,
            state: P::default(),
            last: Position::ZERO.into(),
            exists: false,
            is_dirty: false,
            stored_bytes: 0,
            index_keys: IndexKeys::default(),
        }
    }

    /// The row that the store holds as these bytes.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let (StoredRow { changed, key, state }, index_keys) = split::<P>(bytes)?;
        Ok(Self {
            key,
            state,
            last: changed.into(),
            exists: true,
            is_dirty: false,
            stored_bytes: bytes.len() as u32,
            index_keys: IndexKeys::new(index_keys),
        })
    }

    pub fn bytes(&self) -> usize {
        self.stored_bytes as usize
    }

    /// Notes what the store now holds of it.
    pub fn set_stored(&mut self, bytes: usize, index_keys: IndexKeys) {
        self.stored_bytes = bytes as u32;
        self.index_keys = index_keys;
    }

    pub fn weight(&self) -> usize {
        OVERHEAD + size_of::<Self>() + self.bytes()
    }

    fn is_large(&self) -> bool {
        self.bytes() >= LARGE_ROW_BYTES
    }
}

pub(super) struct Rows<P: Projection> {
    /// Dense, so that more of it stays in the processor's cache.
    pub rows: IndexMap<RowKey, Row<P>, RandomState>,
    /// Whether a key that is not here has no state anywhere.
    pub is_whole: bool,
    pub dirty: Vec<RowKey>,
    /// At least as many as the rows that are stored, and have been removed here.
    pub removals: usize,
    /// The weight of the rows that have been made since the rows were last stored.
    pub new_weight: usize,
    /// An estimate of how much the states have grown since then.
    pub growth: usize,
    /// The size that the dirty rows had when they were last stored.
    pub dirty_bytes: usize,
}

impl<P: Projection> Rows<P> {
    pub fn new(is_whole: bool) -> Self {
        Self {
            rows: IndexMap::default(),
            is_whole,
            dirty: Vec::new(),
            removals: 0,
            new_weight: 0,
            growth: 0,
            dirty_bytes: 0,
        }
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

    /// A key's state, if it has one. Its row must have been loaded.
    pub fn state(&self, key: &[u8]) -> Result<Option<&P>> {
        match self.rows.get(key) {
            Some(row) => Ok(row.exists.then_some(&row.state)),
            None if self.is_whole => Ok(None),
            None => Err(keys_vary()),
        }
    }

    /// Draws the rows that the first of these events will need into the processor's cache. A step would wait for
    /// two misses in turn, while the misses of one of these tight loops overlap.
    pub fn prefetch(&self, events: &[Decoded<P::Event>], bytes: &mut Vec<u8>) {
        if self.rows.len() < CACHED_ROWS {
            return;
        }
        let mut hashes = SmallVec::<[u64; PREFETCH_EVENTS]>::new();
        // A failure comes again when its event is stepped.
        let _ = guarded(|| {
            for Decoded { event, recorded, .. } in events.iter().take(PREFETCH_EVENTS) {
                for key in P::keys(event, recorded) {
                    ordered(&key, bytes)?;
                    hashes.push(self.rows.hasher().hash_one(&bytes[..]));
                }
            }
            Ok(())
        });
        let likely_index = |hash| self.rows.raw_entry_v1().index_from_hash(hash, |_| true);
        let indices: SmallVec<[_; PREFETCH_EVENTS]> =
            hashes.into_iter().filter_map(likely_index).collect();
        for (key, row) in indices.into_iter().filter_map(|index| self.rows.get_index(index)) {
            black_box((key.len(), row.last, row.is_dirty));
        }
    }

    /// After an error the rows are of no use. `bytes` is scratch space.
    #[inline]
    pub fn step(&mut self, decoded: &Decoded<P::Event>, bytes: &mut Vec<u8>) -> Result<()> {
        let Decoded { event, recorded, record_bytes, .. } = decoded;
        guarded(|| self.step_unguarded(event, recorded, *record_bytes as usize, bytes))
    }

    /// The same, for a caller that catches panics itself.
    #[inline]
    pub fn step_unguarded(
        &mut self,
        event: &P::Event,
        recorded: &Recorded,
        record_bytes: usize,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        for key in P::keys(event, recorded) {
            ordered(&key, bytes)?;
            let row = match self.rows.get_mut(&**bytes) {
                Some(row) => row,
                None if self.is_whole => {
                    let row = self.rows.entry(bytes[..].into()).or_insert(Row::absent(key));
                    self.new_weight += row.weight();
                    row
                }
                None => return Err(keys_vary()),
            };
            // A key that is given twice is stepped once.
            if std::mem::replace(&mut row.last, recorded.id()) == recorded.id() {
                continue;
            }
            if !std::mem::replace(&mut row.is_dirty, true) {
                self.dirty.push(bytes[..].into());
                self.dirty_bytes += row.bytes();
            }
            if std::mem::needs_drop::<P>() {
                self.growth += record_bytes;
            }
            row.state
                .step(&row.key, event, recorded)
                .map_err(|cause| Error::Program(cause.to_string()))?;
            row.exists = !row.state.is_removed_by(event);
            if !row.exists {
                row.state = P::default();
                self.removals += usize::from(row.bytes() > 0);
            }
        }
        Ok(())
    }
}

fn keys_vary() -> Error {
    Error::Program("`keys` gave other keys the second time".into())
}
