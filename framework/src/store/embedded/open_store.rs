//! An open store: starting it, handing requests to its writer, and closing it.
//!
//! - Commits reach the writer in the order of their positions, because each is checked against the
//!   queue's tip and handed over under the queue's lock.
//! - Closing finishes the queued requests and waits for the readers. Afterwards every call fails.
//! - Locks are taken in the order `disk`, `queue`, `writer`, `memory`.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::directory::Directory;
use super::disk::Disk;
use super::inline_read::InlineReadBudget;
use super::recovery::recover;
use super::shared::Shared;
use super::writer::{SharedWriter, WriteRequest, Writer, writer_gone};
use crate::error::{Error, Result};
use crate::raw::Head;
use crate::store::{Commit, CommitError, Opening, StateBatch};

pub(super) struct OpenStore {
    pub shared: Arc<Shared>,
    pub index_epoch: u64,
    /// Readers hold this lock while they work, so that closing waits for them. `None` once closed.
    disk: RwLock<Option<Arc<Disk>>>,
    /// `None` once closing has begun.
    queue: Mutex<Option<WriterQueue>>,
    writer: SharedWriter,
    /// `None` once closed.
    writer_thread: Mutex<Option<JoinHandle<()>>>,
    pub inline_reads: InlineReadBudget,
}

/// The way to the writer's thread.
struct WriterQueue {
    requests: mpsc::Sender<WriteRequest>,
    /// The end of the log once every request has been written.
    tip: Head,
}

impl WriterQueue {
    /// The thread ends once the queue has been dropped, and all that was in it is written.
    fn start(writer: SharedWriter, tip: Head) -> Result<(Self, JoinHandle<()>)> {
        let (requests, receiver) = mpsc::channel();
        let builder = thread::Builder::new().name("bailiwick-writer".into());
        let thread =
            builder.spawn(move || Writer::run(&writer, &receiver)).map_err(Error::store)?;
        Ok((Self { requests, tip }, thread))
    }

    fn send(&self, request: WriteRequest) -> Result<()> {
        self.requests.send(request).map_err(|_| writer_gone())
    }
}

impl OpenStore {
    /// This blocks.
    pub fn open(path: &Path, opening: Opening, temporary: Option<TempDir>) -> Result<Self> {
        let directory = Directory::open(path, opening, temporary)?;
        let (disk, memory, journal) = recover(directory, opening)?;
        let tip = memory.active.head;
        let disk = Arc::new(disk);
        let shared = Arc::new(Shared::new(memory));
        let writer = Writer::new(disk.clone(), shared.clone(), journal)?;
        let writer = Arc::new(Mutex::new(Some(writer)));
        let (queue, writer_thread) = WriterQueue::start(writer.clone(), tip)?;
        Ok(Self {
            shared,
            index_epoch: disk.index.epoch,
            disk: RwLock::new(Some(disk)),
            queue: Mutex::new(Some(queue)),
            writer,
            writer_thread: Mutex::new(Some(writer_thread)),
            inline_reads: InlineReadBudget::new(Instant::now()),
        })
    }

    /// Runs `work` on this thread, and keeps the store open meanwhile.
    pub fn with_disk<T>(&self, work: impl FnOnce(&Shared, &Disk) -> Result<T>) -> Result<T> {
        // Only closing takes the write lock, and can keep it for long, so there is no point in
        // waiting.
        let locked = self.disk.try_read().ok_or(Error::Closed)?;
        let disk = locked.as_ref().ok_or(Error::Closed)?;
        work(&self.shared, disk)
    }

    pub fn is_closed(&self) -> bool {
        self.queue.lock().is_none()
    }

    /// The end of the log, including the commits that are not durable yet.
    pub fn tip(&self) -> Result<Head> {
        let locked = self.queue.lock();
        let queue = locked.as_ref().ok_or(Error::Closed)?;
        Ok(queue.tip)
    }

    /// Hands the writer a commit that follows `after`. On an error, nothing was written.
    pub fn submit_commit(
        &self,
        after: Head,
        mut commit: Commit,
    ) -> Result<oneshot::Receiver<Result<(), CommitError>>> {
        // Each commit must count, because no waiting callers is taken to mean no commit under way.
        commit.callers = commit.callers.max(1);
        let mut locked_queue = self.queue.lock();
        let queue = locked_queue.as_mut().ok_or(Error::Closed)?;
        if queue.tip != after {
            return Err(Error::store("the head moved during a turn"));
        }
        if let Some(last) = commit.records.last() {
            queue.tip = last.head()?;
        }
        let (sender, durable) = oneshot::channel();
        if let Some(mut locked_writer) = self.writer.try_lock()
            && let Some(writer) = locked_writer.as_mut()
            && writer.should_commit_inline(&commit)
        {
            self.shared.add_waiting_callers(commit.callers);
            // The writer's lock keeps later commits behind this one, so they may queue during its
            // sync.
            drop(locked_queue);
            writer.commit_group([WriteRequest::Commit(commit, sender)]);
        } else {
            // The callers are counted before the send, after which the writer may subtract them.
            self.shared.add_waiting_callers(commit.callers);
            queue.send(WriteRequest::Commit(commit, sender))?;
        }
        Ok(durable)
    }

    /// Hands the writer changes to the keyed state.
    pub fn submit_batch(&self, batch: StateBatch) -> Result<oneshot::Receiver<Result<bool>>> {
        let (sender, written) = oneshot::channel();
        let locked = self.queue.lock();
        let queue = locked.as_ref().ok_or(Error::Closed)?;
        queue.send(WriteRequest::State(batch, sender))?;
        Ok(written)
    }

    /// Takes no more requests, and has whoever opens the directory wait until [`Self::close`] has
    /// ended. This does not wait for the disk.
    pub fn begin_closing(&self) {
        // If this fails, closing has begun already.
        let _ = self.with_disk(|_, disk| {
            if self.queue.lock().take().is_some() {
                disk.directory.lock.announce_closing();
            }
            Ok(())
        });
    }

    /// This blocks until the files are closed.
    pub fn close(&self) {
        self.begin_closing();
        // This lock is held throughout, so that a second caller also waits until the files are
        // closed.
        let mut disk = self.disk.write();
        if let Some(thread) = self.writer_thread.lock().take() {
            // If the thread has panicked, its callers have already got an error.
            let _ = thread.join();
            // The thread drops the writer as it ends, unless it has panicked.
            *self.writer.lock() = None;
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
