//! The keyed state that a store keeps beside its log.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::scan::Term;
use crate::error::Result;
use crate::raw::Position;

/// A sorted map of bytes. It holds all that is stored besides events.
#[async_trait]
pub(crate) trait KeyedState: Send + Sync {
    /// Reads values, all as of one moment.
    async fn get(&self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>>;

    /// Reads entries in order, all as of one moment.
    async fn range(&self, range: Range) -> Result<Vec<(StateKey, Bytes)>>;

    /// How many entries a range has, whatever its limit.
    async fn count(&self, range: Range) -> Result<u64>;

    /// Reads a range of any size forwards in chunks, all as of the moment of this call.
    async fn dump(&self, range: Range) -> Result<Dump>;

    /// Makes the changes atomically and durably. If the batch has a swap and that fails, it changes
    /// nothing and returns false.
    async fn write(&self, batch: StateBatch) -> Result<bool>;

    /// Removes each of these entries that still has this value. It may leave one that is being
    /// written, and need not be atomic as a whole.
    async fn remove_unchanged(&self, entries: Vec<(StateKey, Bytes)>) -> Result<()>;
}

/// The entries of a range in key order. A chunk has at most [`DUMP_ENTRIES`], and ends with the
/// entry that takes its values to [`DUMP_BYTES`].
pub(crate) type Dump = BoxStream<'static, Result<Vec<(StateKey, Bytes)>>>;

pub(crate) const DUMP_ENTRIES: usize = 1024;
pub(crate) const DUMP_BYTES: usize = 2 << 20;

/// The first byte of a key: what the entry is for. These numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Space {
    Catalogue = 1,
    Idempotency = 2,
    /// These five hold the followers of format 1, until the first open moves them.
    OldHandler = 3,
    OldGroup = 4,
    OldParked = 5,
    OldDeferred = 6,
    OldProjection = 7,
    /// The states of all generations of each projection.
    Row = 8,
    /// How far each backfill has come.
    Backfill = 9,
    /// Heartbeats.
    Node = 10,
    /// Marks a store that a backup is being imported into.
    Importing = 11,
    Identity = 12,
    /// The last time at which the system's clock was believed.
    Clock = 13,
    /// Each follower's document.
    Follower = 14,
    /// The later names of followers.
    Alias = 15,
    /// Each group's jobs, with their indexes.
    Job = 16,
    /// Marks a follower whose data is being deleted.
    Removal = 17,
}

/// A key of the state. It begins with its [`Space`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StateKey(pub Vec<u8>);

impl Space {
    pub fn key(self) -> StateKey {
        StateKey(vec![self as u8])
    }

    pub fn holds(self, key: &StateKey) -> bool {
        key.0.first() == Some(&(self as u8))
    }
}

impl StateKey {
    /// Adds a part behind its length, so that `sales` is no prefix of `sales2`.
    pub fn part(self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        self.bytes((part.len() as u16).to_be_bytes()).bytes(part)
    }

    /// Adds a number, which sorts as one.
    pub fn number(self, number: u64) -> Self {
        self.bytes(number.to_be_bytes())
    }

    pub fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }
}

/// The keys from `from` up to, but without, `to`.
#[derive(Debug, Clone)]
pub(crate) struct Range {
    pub from: StateKey,
    pub to: StateKey,
    pub limit: usize,
    pub backwards: bool,
    /// Leaves out each entry whose value does not sort below these bytes.
    pub values_below: Option<Vec<u8>>,
}

impl Range {
    /// All of these spaces, and those between them.
    pub fn spaces(first: Space, last: Space) -> Self {
        Self { from: first.key(), ..Self::prefix(last.key()) }
    }

    pub fn prefix(prefix: StateKey) -> Self {
        // The end is the prefix plus one. The carry always stops, since no space has the number 0xff.
        let mut to = prefix.clone();
        while to.0.pop_if(|last| *last == 0xff).is_some() {}
        if let Some(last) = to.0.last_mut() {
            *last += 1;
        }
        Self { from: prefix, to, limit: usize::MAX, backwards: false, values_below: None }
    }

    /// What lies above a key of this range.
    pub fn above(self, key: StateKey) -> Self {
        // No key lies between one and itself followed by a zero.
        Self { from: key.bytes([0]), ..self }
    }

    pub fn admits_value(&self, value: &[u8]) -> bool {
        self.values_below.as_deref().is_none_or(|bound| value < bound)
    }
}

/// Changes to the state.
#[derive(Debug, Default)]
pub(crate) struct StateBatch {
    /// If this fails, nothing changes.
    pub swap: Option<Swap>,
    /// Each key at most once. `None` deletes.
    pub writes: Vec<(StateKey, Option<Bytes>)>,
    /// Backfilled postings. Each list ascends, and lies above the postings that its term has already.
    pub postings: Vec<(Term, Vec<Position>)>,
}

impl StateBatch {
    pub fn of(writes: Vec<(StateKey, Option<Bytes>)>) -> Self {
        Self { writes, ..Self::default() }
    }
}

/// Changes a key, provided that it holds `old`. `None` stands for no entry.
#[derive(Debug)]
pub(crate) struct Swap {
    pub key: StateKey,
    pub old: Option<Bytes>,
    pub new: Option<Bytes>,
}
