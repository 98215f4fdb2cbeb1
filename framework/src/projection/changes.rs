//! Following the changes to a projection's rows, through its index of changes.
//!
//! Unlike a list, this need not be of one moment. A large row is read apart from its entry, and may
//! have changed again by then. It is then given as it is, and comes once more later.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::definition::OWN_TABLE;
use super::index_entry::IndexEntry;
use super::manifest::GenerationId;
use super::rows::{self, OwnedRow};
use super::view_reader::{Freshness, Served, ViewRead};
use super::{IndexId, Projection, ViewReader, Wait};
use crate::error::Result;
use crate::raw::Position;
use crate::store::{Range, StateKey};

/// How many entries are read together.
const ENTRIES: usize = 4096;
/// About how many bytes of rows are handed out together.
const ROW_BYTES: usize = 2 << 20;

/// Entries that have been read from the index of changes.
pub(crate) struct Changes {
    pub generation: u64,
    entries: VecDeque<(StateKey, Bytes)>,
    /// Whether they reached to the end of the index when they were read.
    is_complete: bool,
}

impl Changes {
    pub fn is_used_up(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether every change up to the position that was asked for has been handed out.
    pub fn is_caught_up(&self) -> bool {
        self.is_complete && self.is_used_up()
    }
}

pub(crate) struct ChangedRow {
    /// Its place in the index: the position of its last change, and then its key.
    place: Vec<u8>,
    /// `None` if it has been removed.
    stored: Option<Bytes>,
}

impl ChangedRow {
    /// Its key's stored form.
    pub fn id(&self) -> &[u8] {
        &self.place[size_of::<Position>()..]
    }

    /// Where the changes after this one start.
    pub fn next_start(&self) -> Vec<u8> {
        [&self.place[..], &[0]].concat()
    }

    pub fn read<P: Projection>(&self) -> Result<Option<OwnedRow<P>>> {
        self.stored.as_deref().map(rows::read::<P>).transpose()
    }
}

struct ChangesFrom<'a> {
    generation: Option<u64>,
    start: &'a [u8],
}

impl<P: Projection> ViewRead<P> for ChangesFrom<'_> {
    type Output = Changes;

    fn freshness(&self) -> Freshness {
        Freshness::StoredAsWanted
    }

    fn index(&self) -> Option<IndexId> {
        Some(IndexId::CHANGES)
    }

    async fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        served: Served<P>,
    ) -> Result<Option<Changes>> {
        let generation = served.generation.0;
        let base = view_reader.keys(served.generation).index(IndexId::CHANGES);
        let start = if self.generation == Some(generation) { self.start } else { &[] };
        let range =
            Range { from: base.clone().bytes(start), limit: ENTRIES, ..Range::prefix(base) };
        let entries = view_reader.log().store.range(range).await?;
        let changes =
            Changes { generation, is_complete: entries.len() < ENTRIES, entries: entries.into() };
        Ok(view_reader.still_serves(&served, Some(IndexId::CHANGES)).await?.then_some(changes))
    }
}

impl<P: Projection> ViewReader<P> {
    /// Waits until the stored rows have passed `position`, and lists changes from `start` on. If the
    /// live generation is another than the one given, they are listed from the first.
    pub async fn changes(
        &self,
        generation: Option<u64>,
        start: &[u8],
        position: Position,
    ) -> Result<Changes> {
        let wait = Wait { position, timeout: Duration::MAX };
        self.serve(wait, &mut ChangesFrom { generation, start }).await
    }

    /// Takes the next rows off `changes`. `None` if their generation has been given up.
    pub async fn changed_rows(&self, changes: &mut Changes) -> Result<Option<Vec<ChangedRow>>> {
        let generation = GenerationId(changes.generation);
        let keys = self.keys(generation);
        let base_bytes = keys.index(IndexId::CHANGES).0.len();
        let mut rows = Vec::new();
        let mut pointers = Vec::new();
        let mut bytes = 0;
        while bytes < ROW_BYTES
            && let Some((key, value)) = changes.entries.pop_front()
        {
            let mut row = ChangedRow { place: key.0[base_bytes..].to_vec(), stored: None };
            match IndexEntry::decode(&value)? {
                IndexEntry::Copy(copy) => {
                    bytes += copy.len();
                    row.stored = Some(value.slice_ref(copy));
                }
                IndexEntry::Pointer { row_key, row_bytes, .. } => {
                    bytes += row_bytes;
                    pointers.push((rows.len(), keys.row(OWN_TABLE, row_key)));
                }
                IndexEntry::Removal => {}
            }
            rows.push(row);
        }
        if pointers.is_empty() {
            return Ok(Some(rows));
        }
        let (indices, row_keys): (Vec<_>, _) = pointers.into_iter().unzip();
        for (index, stored) in indices.into_iter().zip(self.log().store.get(row_keys).await?) {
            rows[index].stored = stored;
        }
        let served = Served { generation, memory: None, wanted: Position::ZERO };
        Ok(self.still_serves(&served, Some(IndexId::CHANGES)).await?.then_some(rows))
    }
}
