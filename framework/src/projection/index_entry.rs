//! The value of an entry in an index.
//!
//! A row with several keys in the range of a list is listed once, at the lowest. For that, a value
//! begins with the row's next lower key in this index, and the store leaves out the values for which
//! that is in the range too. Pages and counts thus need no memory of the rows that they have seen.
//!
//! | Part | Bytes |
//! |---|---|
//! | The lower key | A zero if there is none. Otherwise a one, and the key |
//! | The [`IndexEntry`] | postcard |
//! | Its length | Two, big-endian |

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::raw::Position;
use crate::raw::record::{from_bytes, put};

/// The entries of one index hold copies of a row if those take no more than this together. A page
/// is then one read in key order, where otherwise each of its rows is a read of its own.
const COPY_BYTES: usize = 1024;

const IS_LOWEST: u8 = 0;
const HAS_LOWER: u8 = 1;

#[derive(Serialize, Deserialize, PartialEq)]
pub(super) enum IndexEntry<'a> {
    Copy(#[serde(with = "serde_bytes")] &'a [u8]),
    /// `changed` shows whether a row that is read later is still the one that this entry lists.
    Pointer {
        #[serde(with = "serde_bytes")]
        row_key: &'a [u8],
        changed: Position,
        row_bytes: usize,
    },
    /// Only the index of changes has these.
    Removal,
}

impl<'a> IndexEntry<'a> {
    /// The entry of a row that has this many keys in the index.
    pub fn new(row_key: &'a [u8], changed: Position, row: &'a [u8], keys: usize) -> Self {
        if row.len() * keys <= COPY_BYTES {
            Self::Copy(row)
        } else {
            Self::Pointer { row_key, changed, row_bytes: row.len() }
        }
    }

    pub fn encode(&self, lower_key: Option<&[u8]>) -> Bytes {
        let size = if let Self::Copy(row) = self { row.len() } else { 0 };
        let mut value = Vec::with_capacity(size + lower_key.map_or(0, <[u8]>::len) + 5);
        value.push(if lower_key.is_some() { HAS_LOWER } else { IS_LOWEST });
        value.extend_from_slice(lower_key.unwrap_or_default());
        let start = value.len();
        put(&mut value, self);
        value.extend(((value.len() - start) as u16).to_be_bytes());
        value.into()
    }

    pub fn decode(value: &'a [u8]) -> Result<Self> {
        let own_bytes = || {
            let (rest, length) = value.split_last_chunk()?;
            rest.get(rest.len().checked_sub(u16::from_be_bytes(*length).into())?..)
        };
        from_bytes(own_bytes().ok_or_else(|| Error::Damaged("an index is malformed".into()))?)
    }

    /// The values that sort below this have no lower key at or above `start`.
    pub fn bound_for(start: &[u8]) -> Vec<u8> {
        [&[HAS_LOWER], start].concat()
    }
}
