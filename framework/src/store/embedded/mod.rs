//! The store in a directory, on fjall.

mod block;
mod directory;
mod fetch;
mod files;
mod index;
mod inline_read;
mod journal;
mod keyed;
mod memory;
mod memtable;
mod postings;
mod recovery;
mod repair;
mod search;
mod tables;
mod writer;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;

use self::directory::{Directory, Disk};
pub(crate) use self::files::sync_directory;
use self::inline_read::{Deadline, InlineReadBudget};
use self::memory::Memory;
pub use self::repair::{Repair, repair};
use self::search::IndexSearch;
use self::writer::{SharedWriter, WriteRequest, Writer};
use super::{
    Commit, CommitError, DUMP_ENTRIES, Dump, Durable, EventLog, KeyedState, Opening, Page, Range,
    Scan, StateBatch, StateKey, Store, Term, TermFilter, Turn, Upkeep,
};
use crate::error::{Error, Result, guarded, joined};
use crate::raw::{Head, Position, Span};

/// What readers and the writer share.
struct Shared {
    memory: RwLock<Memory>,
    head: watch::Sender<Head>,
    /// After a failed write, what is on disk is unknown until the store is opened again.
    failure: OnceLock<Error>,
    /// The callers of the commits that have been queued and have not ended.
    under_way: AtomicUsize,
}

impl Shared {
    fn fail(&self, error: Error) -> Error {
        if self.failure.set(error.clone()).is_ok() {
            tracing::error!(%error, "the store takes no more writes until it is opened again");
        }
        error
    }
}

#[derive(Clone)]
pub(super) struct Embedded(Arc<OpenStore>);

struct OpenStore {
    shared: Arc<Shared>,
    epoch: u64,
    /// Readers hold this while they work, so that closing waits for them.
    disk: RwLock<Option<Arc<Disk>>>,
    queue: Mutex<Option<Queue>>,
    writer: SharedWriter,
    inline_reads: InlineReadBudget,
}

struct Queue {
    requests: mpsc::Sender<WriteRequest>,
    /// The end of the log once every request has been written.
    tip: Head,
    thread: JoinHandle<()>,
}

impl Embedded {
    pub async fn open(
        directory: PathBuf,
        opening: Opening,
        temporary: Option<TempDir>,
    ) -> Result<Self> {
        let open = move || {
            let directory = Directory::open(&directory, opening, temporary)?;
            let (disk, memory, journal) = recovery::recover(directory, opening)?;
            let tip = memory.active.head;
            let epoch = disk.index.epoch;
            let disk = Arc::new(disk);
            let shared = Arc::new(Shared {
                memory: RwLock::new(memory),
                head: watch::Sender::new(tip),
                failure: OnceLock::new(),
                under_way: AtomicUsize::new(0),
            });
            let writer =
                Arc::new(Mutex::new(Some(Writer::new(disk.clone(), shared.clone(), journal)?)));
            let (requests, queued) = mpsc::channel();
            let serving = writer.clone();
            let thread = std::thread::Builder::new().name("bailiwick-writer".into());
            let thread =
                thread.spawn(move || Writer::run(&serving, &queued)).map_err(Error::store)?;
            let queue = Mutex::new(Some(Queue { requests, tip, thread }));
            let disk = RwLock::new(Some(disk));
            Ok(Self(Arc::new(OpenStore {
                shared,
                epoch,
                disk,
                queue,
                writer,
                inline_reads: InlineReadBudget::new(),
            })))
        };
        joined(spawn_blocking(open).await)
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared, &Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let inner = self.0.clone();
        joined(spawn_blocking(move || inner.with_disk(work)).await)
    }

    /// As [`Embedded::on_disk`], for a read that is likely to be short.
    async fn read_inline<T: Send + 'static>(
        &self,
        read: impl Fn(&Shared, &Disk, Deadline) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let attempt =
            |deadline| guarded(|| self.0.with_disk(|shared, disk| read(shared, disk, deadline)));
        match self.0.inline_reads.attempt(attempt) {
            Some(result) => Ok(result),
            None => self.on_disk(move |shared, disk| read(shared, disk, Deadline::NEVER)).await,
        }
    }
}

impl OpenStore {
    fn with_disk<T>(&self, work: impl FnOnce(&Shared, &Disk) -> Result<T>) -> Result<T> {
        // Only closing takes the lock for itself, and can keep it for long.
        let disk = self.disk.try_read().ok_or(Error::Closed)?;
        work(&self.shared, disk.as_ref().ok_or(Error::Closed)?)
    }

    fn close(&self) {
        // Held throughout, so that a second caller also returns only once the files are closed.
        let mut disk = self.disk.write();
        let queue = self.queue.lock().take();
        if let Some(Queue { requests, thread, .. }) = queue {
            drop(requests);
            let _ = thread.join();
            // In case it has panicked.
            self.writer.lock().take();
        }
        // The memory can outlive the store, and its runs would keep the files open.
        self.shared.memory.write().runs.clear();
        *disk = None;
    }
}

impl Drop for OpenStore {
    fn drop(&mut self) {
        self.close();
    }
}

impl Store for Embedded {
    fn as_term_filter(&self) -> Option<&dyn TermFilter> {
        Some(self)
    }
}

impl TermFilter for Embedded {
    fn surely_lacks(&self, term: Term, span: Span) -> bool {
        self.0.shared.memory.read().lacks(term, span)
    }
}

#[async_trait]
impl EventLog for Embedded {
    fn watch(&self) -> watch::Receiver<Head> {
        self.0.shared.head.subscribe()
    }

    async fn head(&self) -> Result<Head> {
        self.0.queue.lock().as_ref().ok_or(Error::Closed)?;
        Ok(*self.0.shared.head.borrow())
    }

    async fn turn(&self) -> Result<Box<dyn Turn>> {
        if let Some(error) = self.0.shared.failure.get() {
            return Err(error.clone());
        }
        let head = self.0.queue.lock().as_ref().ok_or(Error::Closed)?.tip;
        Ok(Box::new(EmbeddedTurn { inner: self.0.clone(), head }))
    }

    async fn read(&self, scan: Scan) -> Result<Page> {
        let is_in_memory = self.0.shared.memory.read().covers(scan.span);
        let is_long = scan.is_long;
        let read = move |shared: &Shared, disk: &Disk, deadline| {
            IndexSearch { disk, memory: &shared.memory, scan: &scan, deadline }.page()
        };
        if is_in_memory {
            self.0.with_disk(|shared, disk| read(shared, disk, Deadline::NEVER))
        } else if is_long {
            self.on_disk(move |shared, disk| read(shared, disk, Deadline::NEVER)).await
        } else {
            self.read_inline(read).await
        }
    }
}

#[async_trait]
impl KeyedState for Embedded {
    async fn get(&self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        self.read_inline(move |shared, disk, deadline| {
            keyed::get(&shared.memory, disk, &keys, deadline)
        })
        .await
    }

    async fn range(&self, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        self.on_disk(move |shared, disk| keyed::range(&shared.memory, disk, &range).collect()).await
    }

    async fn dump(&self, range: Range) -> Result<Dump> {
        let entries = self
            .on_disk(move |shared, disk| Ok(keyed::range(&shared.memory, disk, &range)))
            .await?;
        let next =
            async |mut entries: Box<dyn Iterator<Item = Result<(StateKey, Bytes)>> + Send>| {
                let read = move || {
                    Ok((entries.by_ref().take(DUMP_ENTRIES).collect::<Result<Vec<_>>>()?, entries))
                };
                Ok(Some(joined(spawn_blocking(read).await)?).filter(|(chunk, _)| !chunk.is_empty()))
            };
        Ok(Box::pin(stream::try_unfold(Box::new(entries) as _, next)))
    }

    async fn write(&self, batch: StateBatch) -> Result<bool> {
        let (done, written) = oneshot::channel();
        let sent = self
            .0
            .queue
            .lock()
            .as_ref()
            .ok_or(Error::Closed)?
            .requests
            .send(WriteRequest::Write(batch, done));
        sent.map_err(|_| writer_gone())?;
        written.await.map_err(|_| writer_gone())?
    }
}

#[async_trait]
impl Upkeep for Embedded {
    async fn index_digest(&self, until: Position) -> Result<i128> {
        self.on_disk(move |shared, _| {
            let memory = shared.memory.read();
            let span = Span::up_to(until);
            let in_memory = memory.memtables().map(|memtable| memtable.postings.digest(span));
            let in_memory = in_memory.sum();
            let runs = memory.runs.clone();
            drop(memory);
            runs.iter().flat_map(|run| run.lists()).try_fold(in_memory, |sum, list| {
                let (term, list) = list?;
                Ok(sum
                    + postings::digest(
                        term,
                        index::entries(&list).map(|(posting, _)| posting),
                        span,
                    ))
            })
        })
        .await
    }

    fn index_epoch(&self) -> u64 {
        self.0.epoch
    }

    fn is_compacting(&self) -> bool {
        let memory = self.0.shared.memory.read();
        memory.flushing.is_some() || index::is_due(&memory.runs)
    }

    async fn close(&self) {
        let inner = self.0.clone();
        let _ = spawn_blocking(move || inner.close()).await;
    }

    fn abandon(&self) {
        self.0.close();
    }
}

struct EmbeddedTurn {
    inner: Arc<OpenStore>,
    head: Head,
}

impl EmbeddedTurn {
    /// Hands the commit to the writer.
    fn queue(&self, mut commit: Commit) -> Result<oneshot::Receiver<Result<(), CommitError>>> {
        commit.callers = commit.callers.max(1);
        let mut locked = self.inner.queue.lock();
        let queue = locked.as_mut().ok_or(Error::Closed)?;
        if queue.tip != self.head {
            return Err(Error::store("the head moved during a turn"));
        }
        let tip = commit.records.last().map_or(Ok(self.head), |last| last.head())?;
        let (done, durable) = oneshot::channel();
        let idle = self.inner.writer.try_lock();
        let idle =
            idle.filter(|writer| writer.as_ref().is_some_and(|writer| writer.is_quick(&commit)));
        self.inner.shared.under_way.fetch_add(commit.callers, Ordering::AcqRel);
        let request = WriteRequest::Commit(commit, done);
        queue.tip = tip;
        match { idle }.as_deref_mut() {
            Some(Some(writer)) => {
                drop(locked);
                writer.serve([request]);
            }
            _ => queue.requests.send(request).map_err(|_| writer_gone())?,
        }
        Ok(durable)
    }
}

fn writer_gone() -> Error {
    Error::store("its writer has stopped; open the store again")
}

#[async_trait]
impl Turn for EmbeddedTurn {
    fn head(&self) -> Head {
        self.head
    }

    async fn commit(self: Box<Self>, commit: Commit) -> Durable {
        let Shared { under_way, failure, .. } = &*self.inner.shared;
        if commit.is_empty() && under_way.load(Ordering::Acquire) == 0 && failure.get().is_none() {
            return std::future::ready(Ok(())).boxed();
        }
        let queued = self.queue(commit);
        async move {
            let durable = queued.map_err(CommitError::NotWritten)?;
            durable.await.unwrap_or_else(|_| Err(CommitError::Unknown(writer_gone())))
        }
        .boxed()
    }
}
