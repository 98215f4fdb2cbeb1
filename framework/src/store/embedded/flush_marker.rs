//! How far the tables reach.
//!
//! The marker is stored in the same ingestion as the keyed state, and that is a flush's last write.
//! So a flush has happened exactly if its marker is there.

use std::collections::BTreeMap;

use bytes::Bytes;
use fjall::Keyspace;
use serde::{Deserialize, Serialize};

use super::tables::fjall_error;
use crate::error::{Error, Result};
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{Head, Position};
use crate::store::StateKey;

/// A point in the store's history, by which runs are ordered. The position alone would not do,
/// since a journal file with no events can still hold backfilled postings. The fields' order is
/// stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Watermark {
    pub position: Position,
    pub journal: u64,
}

/// The end of the last complete flush. The fields' order is stored.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct FlushMarker {
    /// The number of the last journal file that the tables hold.
    pub journal: u64,
    pub head: Head,
}

impl FlushMarker {
    /// The marker of a store that has never been flushed.
    pub const INITIAL: Self = Self { journal: 0, head: Head::EMPTY };
    /// An ingestion needs ascending keys, and this sorts after every key of the state.
    const KEY: [u8; 1] = [0xff];

    pub fn read(state: &Keyspace) -> Result<Self> {
        match state.get(Self::KEY).map_err(fjall_error(state.path()))? {
            Some(bytes) => from_bytes(&bytes),
            None => Err(Error::Damaged(format!("its `{}` tables are missing", state.name()))),
        }
    }

    /// Stores changes to the state together with this marker, atomically. `None` deletes a key.
    pub fn ingest_with(
        self,
        state: &Keyspace,
        changes: &BTreeMap<StateKey, Option<Bytes>>,
    ) -> Result<()> {
        let failed = fjall_error(state.path());
        let mut ingestion = state.start_ingestion().map_err(failed)?;
        for (StateKey(key), value) in changes {
            match value {
                Some(value) => ingestion.write(&key[..], &value[..]).map_err(failed)?,
                None => ingestion.write_tombstone(&key[..]).map_err(failed)?,
            }
        }
        ingestion.write(Self::KEY, &*to_bytes(&self)).map_err(failed)?;
        ingestion.finish().map_err(failed)
    }

    pub fn watermark(self) -> Watermark {
        Watermark { position: self.head.position, journal: self.journal }
    }
}
