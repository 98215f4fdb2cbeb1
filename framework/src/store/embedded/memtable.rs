//! What one journal file holds, kept in memory until it is flushed to fjall as sorted tables.
//!
//! A memtable holds only durable commits. Its records have no gaps, and end at its head.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::commit_group::CommitGroup;
use super::flush_weight::flush_weight;
use super::postings::Postings;
use crate::error::Result;
use crate::raw::{Head, Position, Stored};
use crate::store::{StateKey, missing};

/// The weight of a change to the state, beyond its bytes: its allocations and its place in the
/// tree. Without it, many small changes would take far more memory than their weight.
const STATE_ENTRY_WEIGHT: usize = 200;

pub(super) struct Memtable {
    records: Vec<Stored>,
    pub postings: Postings,
    /// The last change to each key. `None` is a deletion, which hides any older value.
    pub state: BTreeMap<StateKey, Option<Bytes>>,
    pub head: Head,
    /// An estimate, in bytes, of the memory that this takes and of the work to rebuild it.
    weight: usize,
}

impl Memtable {
    /// An empty memtable for the commits that follow `head`.
    pub fn after(head: Head) -> Self {
        Self {
            records: Vec::new(),
            postings: Postings::default(),
            state: BTreeMap::new(),
            head,
            weight: 0,
        }
    }

    /// An empty memtable that follows this one, with room for as many terms.
    pub fn successor(&self) -> Self {
        Self { postings: self.postings.successor(), ..Self::after(self.head) }
    }

    pub fn is_full(&self) -> bool {
        self.weight >= flush_weight()
    }

    /// Whether it has grown so far beyond full that it must take no more events.
    pub fn is_overfull(&self) -> bool {
        self.weight >= 2 * flush_weight()
    }

    pub fn add(&mut self, group: CommitGroup) -> Result<()> {
        let records_before = self.records.len();
        for block in group.blocks {
            if block.span.after != self.head.position {
                return Err(missing(self.head.position.next()));
            }
            self.records.extend(block.records());
            if let Some(last) = self.records.last() {
                self.head = last.head()?;
            }
            if self.head.position != block.span.until {
                return Err(block.malformed());
            }
        }
        for stored in &self.records[records_before..] {
            self.weight += self.postings.add(stored)? + size_of::<Stored>();
        }
        for (term, positions) in &group.backfilled {
            self.weight += self.postings.add_backfilled(*term, positions);
        }
        for (key, value) in group.state {
            let value_bytes = value.as_ref().map_or(0, Bytes::len);
            self.weight += key.0.len() + value_bytes + STATE_ENTRY_WEIGHT;
            self.state.insert(key, value);
        }
        Ok(())
    }

    pub fn records(&self) -> &[Stored] {
        &self.records
    }

    #[inline]
    pub fn record(&self, position: Position) -> Option<Stored> {
        let first = self.records.first()?.position;
        let index = position.0.checked_sub(first.0)?;
        self.records.get(index as usize).cloned()
    }
}
