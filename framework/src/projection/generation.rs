//! What is stored of one generation: its tables' rows and layouts, its indexes, and its checkpoint.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Projection;
use super::definition::{OWN_TABLE, TableNumber};
use super::index::IndexId;
use super::manifest::GenerationId;
use super::rows::{self, StoredRow};
use crate::cluster::NodeId;
use crate::error::{Error, Result, guarded};
use crate::event::shape::{Mismatch, Probe, Shape};
use crate::follow::{ALWAYS_CHECKED_EVENTS, FollowerId};
use crate::raw::Position;
use crate::store::StateKey;

/// Every write of rows swaps this too, so they change together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// A node writes its id here when it takes the lease, so that the last holder's swaps fail.
    pub writer: Option<NodeId>,
    pub position: Position,
    /// How many events have been folded.
    pub events: u64,
    /// How many witnesses the [`Layout`] of its own table has.
    pub witnesses: usize,
    /// The indexes that have the entries of all rows, sorted.
    pub indexes: Vec<IndexId>,
    /// Whether it has been folded with other indexes too, which may have left entries.
    pub has_stray_entries: bool,
}

impl Checkpoint {
    /// Whether folding it again is quick enough for readers to wait for.
    pub fn is_small(&self) -> bool {
        self.events <= ALWAYS_CHECKED_EVENTS
    }

    /// Whether it has the entries of these indexes, and no others.
    pub fn has_exactly(&self, indexes: &[IndexId]) -> bool {
        self.indexes == indexes && !self.has_stray_entries
    }

    /// Notes that from now on only these indexes are kept current.
    pub fn go_on_with(&mut self, indexes: Vec<IndexId>) {
        if self.position == Position::ZERO {
            self.indexes = indexes;
        } else if !self.has_exactly(&indexes) {
            self.indexes.retain(|id| indexes.contains(id));
            self.has_stray_entries = true;
        }
    }
}

/// The byte that follows a generation's prefix. These numbers are stored.
const LAYOUT: u8 = 0;
const ROWS: u8 = 1;
const CHECKPOINT: u8 = 2;
/// A lookup's number follows, and then [`LAYOUT`] or [`ROWS`].
const LOOKUPS: u8 = 3;
/// An index's id follows, then a key in that index, and then the key of its row.
const ENTRIES: u8 = 4;

/// Makes the keys of one generation.
#[derive(Clone)]
pub(super) struct GenerationKeys(StateKey);

impl GenerationKeys {
    pub fn new(projection: &FollowerId, generation: GenerationId) -> Self {
        Self(projection.data_prefix().number(generation.0))
    }

    /// All other keys begin with this.
    pub fn prefix(&self) -> StateKey {
        self.0.clone()
    }

    pub fn layout(&self, table: TableNumber) -> StateKey {
        self.in_table(table, LAYOUT, &[])
    }

    /// A row's own key follows this.
    pub fn rows(&self, table: TableNumber) -> StateKey {
        self.row(table, &[])
    }

    pub fn row(&self, table: TableNumber, key: &[u8]) -> StateKey {
        self.in_table(table, ROWS, key)
    }

    pub fn checkpoint(&self) -> StateKey {
        self.prefix().bytes([CHECKPOINT])
    }

    /// The entries of all indexes lie under this, and all else below it.
    pub fn entries(&self) -> StateKey {
        self.entry(&[], &[])
    }

    pub fn index(&self, index: IndexId) -> StateKey {
        self.entry(&index.bytes(), &[])
    }

    /// `index_key` begins with its index's id.
    pub fn entry(&self, index_key: &[u8], row_key: &[u8]) -> StateKey {
        StateKey([&self.0.0[..], &[ENTRIES], index_key, row_key].concat())
    }

    fn in_table(&self, table: TableNumber, part: u8, key: &[u8]) -> StateKey {
        let lookup: &[u8] = if table == OWN_TABLE { &[] } else { &[LOOKUPS, table] };
        StateKey([&self.0.0[..], lookup, &[part], key].concat())
    }
}

/// The shape of a table's rows, checked as those of events are.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Layout {
    shape: Shape,
    pub witnesses: Vec<serde_bytes::ByteBuf>,
}

impl Layout {
    /// Whether the running code reads these rows as they were written.
    pub fn fits<P: Projection>(&self) -> bool {
        let fits = || {
            Ok(self.witnesses.iter().all(|witness| read_back::<P>(&self.shape, witness).is_ok()))
        };
        self.shape.is_sound() && guarded(fits).unwrap_or(false)
    }

    /// Encodes a row, provided that it can be read back.
    pub fn encode<P: Projection>(
        &mut self,
        changed: Position,
        key: &P::Key,
        state: &P,
    ) -> Result<Vec<u8>> {
        let unstorable = |cause: Mismatch| Error::Unstorable {
            name: P::NAME.into(),
            problem: cause.to_string(),
        };
        let row = StoredRow { changed, key, state };
        let mut shape = Cow::Borrowed(&self.shape);
        Shape::trace(&mut shape, &row).map_err(unstorable)?;
        let bytes = crate::event::encode(&row).map_err(unstorable)?;
        if let Cow::Owned(shape) = shape {
            read_back::<P>(&shape, &bytes).map_err(unstorable)?;
            self.shape = shape;
            self.witnesses.push(bytes.clone().into());
        }
        Ok(bytes)
    }
}

fn read_back<P: Projection>(shape: &Shape, bytes: &[u8]) -> Result<(), Mismatch> {
    let read = crate::event::decode::<rows::OwnedRow<P>>(bytes)
        .and_then(|row| shape.holds(|shape| Shape::trace(shape, &row)));
    read.map_err(|cause| {
        Probe::new(shape, bytes).read::<rows::OwnedRow<P>>().err().unwrap_or(cause)
    })
}
