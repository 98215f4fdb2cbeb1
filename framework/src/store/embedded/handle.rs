//! The store's traits, implemented on an [`OpenStore`].

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream;
use parking_lot::RwLock;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};

use super::disk::Disk;
use super::dump::DumpCursor;
use super::index::plan::next_compaction;
use super::inline_read::Deadline;
use super::keyed;
use super::memory::Memory;
use super::open_store::OpenStore;
use super::runtime::is_only_runtime_thread;
use super::shared::Shared;
use super::turn::EmbeddedTurn;
use super::writer::writer_gone;
use crate::error::{Error, Result, joined};
use crate::raw::{Head, Position, Span};
use crate::store::{
    Dump, EventLog, FORMAT, KeyedState, LogPage, Opening, Range, Scan, SharedStore, Space,
    StateBatch, StateKey, Store, Swap, Term, TermFilter, Turn, UpgradeCheck, Upkeep,
};

/// The store in a directory.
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
        self.store.read_blocking(|_, disk| disk.directory.upgrade()).await
    }

    fn close_in_background(&self) -> JoinHandle<()> {
        self.store.begin_closing();
        let closing = CloseOnDrop(self.store.clone());
        spawn_blocking(move || drop(closing))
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
        let turn = EmbeddedTurn::begin(self.store.clone())?;
        Ok(Box::new(turn))
    }

    async fn read(&self, scan: Scan) -> Result<LogPage> {
        self.store.read(scan).await
    }
}

#[async_trait]
impl KeyedState for Embedded {
    async fn get(&self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        self.store.get(keys).await
    }

    async fn range(&self, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        self.store.range(range).await
    }

    async fn count(&self, range: Range) -> Result<u64> {
        self.store.count(range).await
    }

    async fn dump(&self, range: Range) -> Result<Dump> {
        let start = move |shared: &Shared, disk: &Disk| {
            Ok(disk.dumps.add(keyed::range(&shared.memory, disk, &range, Deadline::NEVER)?))
        };
        let cursor = self.store.read_blocking(start).await?;
        let store = self.store.clone();
        Ok(Box::pin(stream::try_unfold(cursor, move |cursor| next_chunk(store.clone(), cursor))))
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

/// Reads a chunk on a blocking thread, and returns it with the rest. `None` at the end.
async fn next_chunk(
    store: Arc<OpenStore>,
    cursor: DumpCursor,
) -> Result<Option<(Vec<(StateKey, Bytes)>, DumpCursor)>> {
    let rest = cursor.clone();
    let read = move || store.with_disk(|_, _| cursor.next_chunk());
    let chunk = joined(spawn_blocking(read).await)?;
    if chunk.is_empty() {
        return Ok(None);
    }
    Ok(Some((chunk, rest)))
}

#[async_trait]
impl Upkeep for Embedded {
    async fn index_digest(&self, until: Position) -> Result<i128> {
        self.store
            .read_blocking(move |shared, _| index_digest(&shared.memory, Span::up_to(until)))
            .await
    }

    fn index_epoch(&self) -> u64 {
        self.store.index_epoch
    }

    fn is_compacting(&self) -> bool {
        let memory = self.store.shared.memory.read();
        let is_flushing = memory.flushing.is_some() && self.store.shared.failure().is_none();
        let is_planned = next_compaction(&memory.runs).is_some() && !memory.is_compaction_put_off;
        is_flushing || memory.is_writing_run || is_planned
    }

    /// A failed write stops the store, and then no turn can be had. So there is nothing to add.
    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {
        // If the task is cancelled or panics, the store is closed all the same.
        let _ = self.close_in_background().await;
    }

    fn abandon(&self) {
        if is_only_runtime_thread() {
            drop(self.close_in_background());
        } else {
            self.store.close();
        }
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Closes a store when it is dropped. A runtime that shuts down drops the blocking tasks that it has
/// not begun, and waits for the others. So the store is closed before the runtime is gone.
struct CloseOnDrop(Arc<OpenStore>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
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
