//! Dumps of the keyed state that are under way.
//!
//! A dump's iterator holds tables open, and deletes them when it is dropped if they have been
//! compacted meanwhile. Its caller can keep it for ever, so closing the store ends it.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::error::Result;
use crate::store::{DUMP_BYTES, DUMP_ENTRIES, StateKey};

type DumpEntry = Result<(StateKey, Bytes)>;
type DumpEntries = Mutex<Box<dyn Iterator<Item = DumpEntry> + Send>>;

/// The entries that a dump has yet to give.
#[derive(Clone)]
pub(super) struct DumpCursor(Arc<DumpEntries>);

impl DumpCursor {
    /// This blocks. The store must be kept open meanwhile, or the dump may seem to be complete.
    pub fn next_chunk(&self) -> Result<Vec<(StateKey, Bytes)>> {
        let mut bytes = 0;
        let has_room = |entry: &DumpEntry| {
            bytes += entry.as_ref().map_or(0, |(_, value)| value.len());
            bytes < DUMP_BYTES
        };
        self.0.lock().by_ref().take(DUMP_ENTRIES).take_while_inclusive(has_room).collect()
    }
}

/// Dropping this ends all of its dumps.
#[derive(Default)]
pub(super) struct OpenDumps(Mutex<Vec<Weak<DumpEntries>>>);

impl OpenDumps {
    pub fn add(&self, entries: impl Iterator<Item = DumpEntry> + Send + 'static) -> DumpCursor {
        let cursor = DumpCursor(Arc::new(Mutex::new(Box::new(entries))));
        let mut dumps = self.0.lock();
        dumps.retain(|dump| dump.strong_count() > 0);
        dumps.push(Arc::downgrade(&cursor.0));
        cursor
    }
}

impl Drop for OpenDumps {
    fn drop(&mut self) {
        for dump in self.0.get_mut().iter().filter_map(Weak::upgrade) {
            *dump.lock() = Box::new(std::iter::empty());
        }
    }
}
