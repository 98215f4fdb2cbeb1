//! The store's traits, implemented on an [`OpenStore`]. This file chooses the thread for each call.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream;
use parking_lot::RwLock;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::disk::Disk;
use super::index::plan::next_compaction;
use super::inline_read::Deadline;
use super::keyed;
use super::memory::Memory;
use super::open_store::OpenStore;
use super::search::read_page;
use super::shared::Shared;
use super::turn::EmbeddedTurn;
use super::writer::writer_gone;
use crate::error::{Error, Result, guarded, joined};
use crate::raw::{Head, Position, Span};
use crate::store::{
    DUMP_ENTRIES, Dump, EventLog, FORMAT, KeyedState, Opening, Page, Range, Scan, SharedStore,
    Space, StateBatch, StateKey, Store, Swap, Term, TermFilter, Turn, UpgradeCheck, Upkeep,
};

/// The store in a directory.
#[derive(Clone)]
pub(crate) struct Embedded {
    store: Arc<OpenStore>,
}

impl Embedded {
    pub async fn open(
        directory: PathBuf,
        opening: Opening,
        temporary: Option<TempDir>,
    ) -> Result<Self> {
        let open = move || OpenStore::open(&directory, opening, temporary);
        let store = joined(spawn_blocking(open).await)?;
        Ok(Self { store: Arc::new(store) })
    }

    /// Brings a store of an earlier format up to date, if `check` agrees. This must come before any
    /// write.
    pub async fn upgrade(&self, check: UpgradeCheck<'_>) -> Result<()> {
        if self.store.with_disk(|_, disk| Ok(disk.directory.format))? == FORMAT {
            return Ok(());
        }
        check(&self.range(Range::prefix(Space::Catalogue.key())).await?)?;
        self.read_blocking(|_, disk| disk.directory.upgrade()).await
    }

    /// Runs a read on a thread that may block.
    async fn read_blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Shared, &Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        joined(spawn_blocking(move || store.with_disk(read)).await)
    }

    /// Tries a read that is likely to be short on this thread, and falls back on a blocking one.
    async fn read_inline<T: Send + 'static>(
        &self,
        read: impl Fn(&Shared, &Disk, Deadline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let inline = self.store.inline_reads.attempt(|deadline| {
            guarded(|| self.store.with_disk(|shared, disk| read(shared, disk, deadline)))
        });
        if let Some(result) = inline {
            return Ok(result);
        }
        self.read_blocking(move |shared, disk| read(shared, disk, Deadline::NEVER)).await
    }
}

impl Store for Embedded {
    fn as_shared(&self) -> Option<&dyn SharedStore> {
        None
    }

    fn as_term_filter(&self) -> Option<&dyn TermFilter> {
        Some(self)
    }
}

impl TermFilter for Embedded {
    fn surely_lacks(&self, term: Term, span: Span) -> bool {
        self.store.shared.memory.read().surely_lacks(term, span)
    }
}

#[async_trait]
impl EventLog for Embedded {
    fn watch(&self) -> watch::Receiver<Head> {
        self.store.shared.head.subscribe()
    }

    async fn head(&self) -> Result<Head> {
        if self.store.is_closed() {
            return Err(Error::Closed);
        }
        Ok(*self.store.shared.head.borrow())
    }

    async fn turn(&self) -> Result<Box<dyn Turn>> {
        let turn = EmbeddedTurn::begin(self.store.clone(), Box::new(self.clone()))?;
        Ok(Box::new(turn))
    }

    async fn read(&self, scan: Scan) -> Result<Page> {
        let is_in_memory = self.store.shared.memory.read().covers(scan.span);
        let is_long = scan.is_long;
        let read = move |shared: &Shared, disk: &Disk, deadline| {
            read_page(&shared.memory, disk, &scan, deadline)
        };
        if is_in_memory {
            self.store.with_disk(|shared, disk| read(shared, disk, Deadline::NEVER))
        } else if is_long {
            self.read_blocking(move |shared, disk| read(shared, disk, Deadline::NEVER)).await
        } else {
            self.read_inline(read).await
        }
    }
}

#[async_trait]
impl KeyedState for Embedded {
    async fn get(&self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        let read = move |shared: &Shared, disk: &Disk, deadline| {
            keyed::get(&shared.memory, disk, &keys, deadline)
        };
        self.read_inline(read).await
    }

    async fn range(&self, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        let read = move |shared: &Shared, disk: &Disk| {
            keyed::range(&shared.memory, disk, &range).collect()
        };
        self.read_blocking(read).await
    }

    async fn dump(&self, range: Range) -> Result<Dump> {
        let start =
            move |shared: &Shared, disk: &Disk| Ok(keyed::range(&shared.memory, disk, &range));
        let entries: DumpEntries = Box::new(self.read_blocking(start).await?);
        Ok(Box::pin(stream::try_unfold(entries, next_chunk)))
    }

    async fn write(&self, batch: StateBatch) -> Result<bool> {
        let written = self.store.submit_batch(batch)?;
        written.await.map_err(|_| writer_gone())?
    }

    async fn remove_unchanged(&self, entries: Vec<(StateKey, Bytes)>) -> Result<()> {
        // The swaps are queued together, so they share a sync.
        let removals = entries.into_iter().map(|(key, value)| {
            let swap = Some(Swap { key, old: Some(value), new: None });
            self.write(StateBatch { swap, ..StateBatch::default() })
        });
        try_join_all(removals).await?;
        Ok(())
    }
}

/// The entries that a dump has yet to give.
type DumpEntries = Box<dyn Iterator<Item = Result<(StateKey, Bytes)>> + Send>;

/// Reads a chunk on a blocking thread, and returns it with the rest. `None` at the end.
async fn next_chunk(
    mut entries: DumpEntries,
) -> Result<Option<(Vec<(StateKey, Bytes)>, DumpEntries)>> {
    let read = move || {
        let chunk = entries.by_ref().take(DUMP_ENTRIES).collect::<Result<Vec<_>>>()?;
        Ok((chunk, entries))
    };
    let (chunk, rest) = joined(spawn_blocking(read).await)?;
    if chunk.is_empty() {
        return Ok(None);
    }
    Ok(Some((chunk, rest)))
}

#[async_trait]
impl Upkeep for Embedded {
    async fn index_digest(&self, until: Position) -> Result<i128> {
        self.read_blocking(move |shared, _| index_digest(&shared.memory, Span::up_to(until))).await
    }

    fn index_epoch(&self) -> u64 {
        self.store.index_epoch
    }

    fn is_compacting(&self) -> bool {
        let memory = self.store.shared.memory.read();
        memory.flushing.is_some() || next_compaction(&memory.runs).is_some()
    }

    /// A failed write stops the store, and then no turn can be had. So there is nothing to add.
    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {
        let store = self.store.clone();
        // If the task is cancelled or panics, dropping the store closes it.
        let _ = spawn_blocking(move || store.close()).await;
    }

    fn abandon(&self) {
        self.store.close();
    }
}

fn index_digest(memory: &RwLock<Memory>, span: Span) -> Result<i128> {
    // One lock covers the memtables and the list of runs, so that no flush counts a posting twice.
    let memory = memory.read();
    let mut sum: i128 = memory.memtables().map(|memtable| memtable.postings.digest(span)).sum();
    let runs = memory.runs.clone();
    drop(memory);
    for run in &runs {
        sum += run.digest(span)?;
    }
    Ok(sum)
}
