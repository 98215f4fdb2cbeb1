//! Group commit: the journal first, then the head and the memory.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::block::Block;
use super::directory::Disk;
use super::files::io_failure;
use super::index::Compactor;
use super::inline_read::Deadline;
use super::journal::Journal;
use super::memtable::{CommitGroup, Memtable};
use super::{Shared, keyed};
use crate::error::{Error, Result, guarded};
use crate::raw::{Head, Stored};
use crate::store::{Commit, CommitError, StateBatch, Swap};

/// Waking a thread and being woken cost a third of a quick sync. So while one caller sends small
/// commits back to back, each within this time, it writes them on its own thread.
const QUICK_COMMIT: Duration = Duration::from_micros(400);

/// After a sync that took longer than this, the next waits half as long for the same callers to
/// come back. Otherwise they would form two parties, which each wait through the other's sync.
const SLOW_SYNC: Duration = Duration::from_micros(600);

/// Empty once the store has closed.
pub(super) type SharedWriter = Arc<Mutex<Option<Writer>>>;

pub(super) enum WriteRequest {
    Commit(Commit, oneshot::Sender<Result<(), CommitError>>),
    Write(StateBatch, oneshot::Sender<Result<bool>>),
}

pub(super) struct Writer {
    disk: Arc<Disk>,
    shared: Arc<Shared>,
    journal: Journal,
    flush: Option<JoinHandle<()>>,
    compactor: Compactor,
    /// When the last group was done.
    idle: Instant,
    /// How long its sync took.
    sync_time: Duration,
    /// How many callers were waiting then, with those that it answered.
    callers: usize,
}

impl Writer {
    pub fn new(disk: Arc<Disk>, shared: Arc<Shared>, journal: Journal) -> Result<Self> {
        let compactor = Compactor::start(disk.clone(), shared.clone())?;
        Ok(Self {
            disk,
            shared,
            journal,
            flush: None,
            compactor,
            idle: Instant::now(),
            sync_time: Duration::ZERO,
            callers: 0,
        })
    }

    pub fn run(writer: &SharedWriter, requests: &mpsc::Receiver<WriteRequest>) {
        for first in requests {
            let Some(writer) = &mut *writer.lock() else { return };
            let mut group = vec![first];
            group.extend(std::iter::from_fn(|| requests.recv_timeout(writer.patience()).ok()));
            writer.serve(group);
            if let Err(error) = writer.flush_if_due() {
                writer.shared.fail(error);
            }
        }
        writer.lock().take().into_iter().for_each(|mut writer| writer.finish_flush());
    }

    /// How long to wait for more requests. See [`SLOW_SYNC`].
    fn patience(&self) -> Duration {
        let are_back = self.shared.under_way.load(Ordering::Acquire) >= self.callers;
        if are_back || self.sync_time < SLOW_SYNC {
            return Duration::ZERO;
        }
        (self.sync_time / 2).saturating_sub(self.idle.elapsed())
    }

    /// Whether the caller should serve this commit itself.
    pub fn is_quick(&self, commit: &Commit) -> bool {
        (self.callers, commit.callers) == (1, 1)
            && commit.records.iter().map(|stored| stored.bytes.len()).sum::<usize>() < 16 << 10
            && self.idle.elapsed() + self.sync_time < QUICK_COMMIT
            && self.shared.under_way.load(Ordering::Acquire) == 0
            && self.shared.memory.read().is_calm()
    }

    pub fn serve(&mut self, requests: impl IntoIterator<Item = WriteRequest>) {
        let mut group = CommitGroup::default();
        let mut commits = Vec::new();
        let mut writes = Vec::new();
        let mut answered = 0;
        for request in requests {
            match request {
                WriteRequest::Commit(mut commit, done) => {
                    group
                        .state
                        .extend(commit.state.drain(..).map(|(key, value)| (key, Some(value))));
                    answered += commit.callers;
                    commits.push((commit.records, done));
                }
                WriteRequest::Write(batch, done) => {
                    writes.push((self.admit(batch, &mut group), done))
                }
            }
        }
        group.blocks = Vec::from_iter(Block::join(commits.iter().flat_map(|(records, _)| records)));
        let last = commits.iter().rev().find_map(|(records, _)| records.last());
        let result = match self.shared.failure.get() {
            Some(error) => Err(CommitError::NotWritten(error.clone())),
            // A commit that fails can still turn out to be stored.
            None => self
                .sync(&group, last)
                .map_err(|error| CommitError::Unknown(self.shared.fail(error))),
        };
        // Readers wait for this lock, so callers can be on their way while the group is indexed.
        let mut memory = self.shared.memory.write();
        if let Ok(Some(head)) = result {
            self.shared.head.send_replace(head);
        }
        self.callers = self.shared.under_way.fetch_sub(answered, Ordering::AcqRel);
        let result = result.map(drop);
        commits.into_iter().for_each(|(_, done)| _ = done.send(result.clone()));
        writes.into_iter().for_each(|(is_admitted, done)| {
            _ = done.send(result.clone().map_err(Error::from).and(is_admitted));
        });
        if let Ok(Err(error)) = result.map(|()| memory.active.add(group)) {
            self.shared.fail(error);
        }
        self.idle = Instant::now();
    }

    /// Adds a batch to the group, unless its swap fails.
    fn admit(&self, batch: StateBatch, group: &mut CommitGroup) -> Result<bool> {
        if let Some(Swap { key, old, new }) = batch.swap {
            let present = match group.state.iter().rfind(|(written, _)| *written == key) {
                Some((_, value)) => value.clone(),
                None => guarded(|| {
                    keyed::get(
                        &self.shared.memory,
                        &self.disk,
                        std::slice::from_ref(&key),
                        Deadline::NEVER,
                    )
                })?
                .pop()
                .flatten(),
            };
            if present != old {
                return Ok(false);
            }
            group.state.push((key, new));
        }
        group.state.extend(batch.writes);
        group.backfilled.extend(batch.postings);
        Ok(true)
    }

    /// Makes a group durable, and returns the head if that has moved.
    fn sync(&mut self, group: &CommitGroup, last: Option<&Stored>) -> Result<Option<Head>> {
        let head = last.map(Stored::head).transpose()?;
        if !group.is_empty() {
            let start = Instant::now();
            self.journal
                .append(head.map(|head| head.position), |body| group.write(body))
                .map_err(io_failure(&self.disk.directory.path))?;
            self.sync_time = start.elapsed();
        }
        Ok(head)
    }

    fn flush_if_due(&mut self) -> Result<()> {
        if !self.shared.memory.read().is_full() {
            return Ok(());
        }
        // Waiting for the last flush bounds the memory when the disk is slow.
        self.finish_flush();
        if self.shared.failure.get().is_some() {
            return Ok(());
        }
        self.journal.rotate().map_err(io_failure(&self.disk.directory.path))?;
        let mut memory = self.shared.memory.write();
        let mut next = Memtable::after(memory.active.head);
        next.postings = memory.active.postings.successor();
        let full = Arc::new(std::mem::replace(&mut memory.active, next));
        memory.flushing = Some(full.clone());
        let disk = self.disk.clone();
        let shared = self.shared.clone();
        let after = memory.flushed;
        let compactor = self.compactor.thread();
        let flush = move || match guarded(|| full.flush(&disk, after)) {
            Err(error) => drop(shared.fail(error)),
            Ok((mark, run)) => {
                let mut memory = shared.memory.write();
                memory.flushed = mark;
                memory.flushing = None;
                memory.runs.push(run);
                compactor.inspect(Thread::unpark);
            }
        };
        let thread = std::thread::Builder::new().name("bailiwick-flush".into());
        self.flush = Some(thread.spawn(flush).map_err(Error::store)?);
        Ok(())
    }

    fn finish_flush(&mut self) {
        let _ = self.flush.take().map(JoinHandle::join);
    }
}
