//! Reading an open store from async code. This file chooses the thread for each read.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::disk::Disk;
use super::inline_read::Deadline;
use super::keyed;
use super::open_store::OpenStore;
use super::search::read_page;
use super::shared::Shared;
use crate::error::{Result, guarded, joined};
use crate::store::{LogPage, Range, Scan, StateKey};

/// A range with a limit of up to this, such as a page of a list, is first tried inline.
const SHORT_RANGE_ENTRIES: usize = 256;

impl OpenStore {
    pub async fn read(self: &Arc<Self>, scan: Scan) -> Result<LogPage> {
        let is_in_memory = self.shared.memory.read().covers(scan.span);
        let is_long = scan.is_long;
        let read = move |shared: &Shared, disk: &Disk, deadline| {
            read_page(&shared.memory, disk, &scan, deadline)
        };
        if is_in_memory {
            self.with_disk(|shared, disk| read(shared, disk, Deadline::NEVER))
        } else if is_long {
            self.read_blocking(move |shared, disk| read(shared, disk, Deadline::NEVER)).await
        } else {
            self.read_inline(read).await
        }
    }

    pub async fn get(self: &Arc<Self>, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        let read = move |shared: &Shared, disk: &Disk, deadline| {
            keyed::get(&shared.memory, disk, &keys, deadline)
        };
        self.read_inline(read).await
    }

    pub async fn range(self: &Arc<Self>, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        let is_short = range.limit <= SHORT_RANGE_ENTRIES;
        let read = move |shared: &Shared, disk: &Disk, deadline: Deadline| {
            keyed::range(&shared.memory, disk, &range, deadline)?.collect()
        };
        if is_short {
            self.read_inline(read).await
        } else {
            self.read_blocking(move |shared, disk| read(shared, disk, Deadline::NEVER)).await
        }
    }

    pub async fn count(self: &Arc<Self>, range: Range) -> Result<u64> {
        let range = Range { limit: usize::MAX, ..range };
        let count = move |shared: &Shared, disk: &Disk| {
            keyed::range(&shared.memory, disk, &range, Deadline::NEVER)?
                .map(|entry| entry.map(|_| 1))
                .sum()
        };
        self.read_blocking(count).await
    }

    /// Runs a read on a thread that may block.
    pub async fn read_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Shared, &Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        joined(spawn_blocking(move || store.with_disk(read)).await)
    }

    /// Tries a read that is likely to be short on this thread, and falls back on a blocking one.
    async fn read_inline<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl Fn(&Shared, &Disk, Deadline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let inline = self.inline_reads.attempt(|deadline| {
            guarded(|| self.with_disk(|shared, disk| read(shared, disk, deadline)))
        });
        if let Some(result) = inline {
            return Ok(result);
        }
        self.read_blocking(move |shared, disk| read(shared, disk, Deadline::NEVER)).await
    }
}
