//! A projection's states in memory, and the fold over them.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Projection, ordered};
use crate::error::{Error, Result, guarded};
use crate::event::{Types, decode};
use crate::raw::{EventId, Position, Query, Stored};

/// What a row costs besides its state.
const OVERHEAD: usize = 128;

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

    pub fn weight(&self) -> usize {
        OVERHEAD + size_of::<Self>() + self.bytes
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
}

impl<P: Projection> Rows<P> {
    pub fn new(is_whole: bool) -> Self {
        Self { rows: IndexMap::default(), is_whole, dirty: Vec::new(), growth: 0 }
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
