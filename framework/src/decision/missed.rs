//! The records that a model misses while it is being loaded.

use bytes::Bytes;

use crate::raw::Stored;

/// The records that have matched a model since the point up to which it is being loaded.
pub(crate) enum MissedRecords {
    Kept(Vec<Stored>),
    /// They have been dropped to save memory, and must be read from the log.
    TooMany,
}

impl Default for MissedRecords {
    fn default() -> Self {
        Self::Kept(Vec::new())
    }
}

impl MissedRecords {
    /// Keeps a record, and returns the bytes that this takes.
    pub fn push(&mut self, stored: &Stored) -> usize {
        let Self::Kept(records) = self else { return 0 };
        // A record is a slice of a larger buffer, all of which a clone would keep in memory.
        records.push(Stored { bytes: Bytes::copy_from_slice(&stored.bytes), ..*stored });
        weight(stored)
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Kept(records) => records.iter().map(weight).sum(),
            Self::TooMany => 0,
        }
    }
}

fn weight(stored: &Stored) -> usize {
    size_of::<Stored>() + stored.bytes.len()
}
