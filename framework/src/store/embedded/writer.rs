//! The thread that writes: group commit, then the memory, then the head.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{JoinHandle, Thread};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::block::Block;
use super::directory::Disk;
use super::files::io_failure;
use super::generation::{FULL, Generation, Group};
use super::haste::Deadline;
use super::index::Compactor;
use super::journal::Journal;
use super::{Shared, keyed};
use crate::error::{Error, Result, guarded};
use crate::store::{Batch, Commit, CommitError, Swap};

/// Waking a thread can cost a third of a quick sync. So while one caller sends commands back to
/// back, and commits are this quick, neither it nor the writer goes to sleep between them.
pub(super) const QUICK_COMMIT: Duration = Duration::from_micros(400);
const SPIN: Duration = Duration::from_micros(50);

pub(super) enum Request {
    Commit(Commit, oneshot::Sender<Result<(), CommitError>>),
    Write(Batch, oneshot::Sender<Result<bool>>),
}

pub(super) struct Writer {
    disk: Arc<Disk>,
    shared: Arc<Shared>,
    journal: Journal,
    flush: Option<JoinHandle<()>>,
    compactor: Compactor,
}

impl Writer {
    pub fn new(disk: Arc<Disk>, shared: Arc<Shared>, journal: Journal) -> Result<Self> {
        let compactor = Compactor::start(disk.clone(), shared.clone())?;
        Ok(Self { disk, shared, journal, flush: None, compactor })
    }

    pub fn run(mut self, requests: &mpsc::Receiver<Request>) {
        loop {
            let idle = Instant::now();
            let tries = std::iter::repeat_with(|| {
                requests.try_recv().inspect_err(|_| std::thread::yield_now())
            });
            let spin = || {
                tries.take_while(|got| got.is_ok() || idle.elapsed() < SPIN).find_map(Result::ok)
            };
            let first = self.shared.is_lone_caller.load(Ordering::Relaxed).then(spin).flatten();
            let Some(first) = first.or_else(|| requests.recv().ok()) else { break };
            self.serve(std::iter::once(first).chain(requests.try_iter()), idle);
            if let Err(error) = self.flush_if_due() {
                self.shared.fail(error);
            }
        }
        self.finish_flush();
    }

    fn serve(&mut self, requests: impl Iterator<Item = Request>, idle: Instant) {
        let (mut group, mut commits, mut writes) = (Group::default(), Vec::new(), Vec::new());
        for request in requests {
            match request {
                Request::Commit(mut commit, done) => {
                    group
                        .state
                        .extend(commit.state.drain(..).map(|(key, value)| (key, Some(value))));
                    commits.push((commit.records, done));
                }
                Request::Write(batch, done) => writes.push((self.admit(batch, &mut group), done)),
            }
        }
        group.blocks = Block::pack(commits.iter().flat_map(|(records, _)| records));
        let result = match self.shared.failure.get() {
            Some(error) => Err(CommitError::NotWritten(error.clone())),
            // A commit that fails can still turn out to be stored.
            None => {
                self.commit(group).map_err(|error| CommitError::Unknown(self.shared.fail(error)))
            }
        };
        let is_last =
            self.shared.under_way.fetch_sub(commits.len(), Ordering::AcqRel) == commits.len();
        let is_lone = matches!(&commits[..], [(records, _)] if records.len() < 4);
        self.shared
            .is_lone_caller
            .store(is_last && is_lone && idle.elapsed() < QUICK_COMMIT, Ordering::Relaxed);
        commits.into_iter().for_each(|(_, done)| _ = done.send(result.clone()));
        writes.into_iter().for_each(|(is_admitted, done)| {
            _ = done.send(result.clone().map_err(Error::from).and(is_admitted));
        });
    }

    /// Adds a batch to the group, unless its swap fails.
    fn admit(&self, batch: Batch, group: &mut Group) -> Result<bool> {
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

    fn commit(&mut self, group: Group) -> Result<()> {
        if group.is_empty() {
            return Ok(());
        }
        let last = group.blocks.last().map(|block| block.span.until);
        self.journal
            .append(last, |body| group.write(body))
            .map_err(io_failure(&self.disk.directory.path))?;
        let mut memory = self.shared.memory.write();
        memory.fresh.add(group)?;
        let head = memory.fresh.head;
        drop(memory);
        // Readers go no further than the head, so it moves last.
        last.inspect(|_| _ = self.shared.head.send_replace(head));
        Ok(())
    }

    fn flush_if_due(&mut self) -> Result<()> {
        if self.shared.memory.read().fresh.weight < FULL {
            return Ok(());
        }
        // Waiting for the last flush bounds the memory when the disk is slow.
        self.finish_flush();
        if self.shared.failure.get().is_some() {
            return Ok(());
        }
        self.journal.rotate().map_err(io_failure(&self.disk.directory.path))?;
        let mut memory = self.shared.memory.write();
        let mut next = Generation::after(memory.fresh.head);
        next.postings = memory.fresh.postings.successor();
        let full = Arc::new(std::mem::replace(&mut memory.fresh, next));
        memory.flushing = Some(full.clone());
        let (disk, shared) = (self.disk.clone(), self.shared.clone());
        let (after, compactor) = (memory.flushed, self.compactor.thread());
        let flush = move || match guarded(|| full.flush(&disk, after)) {
            Err(error) => drop(shared.fail(error)),
            Ok((mark, run)) => {
                let mut memory = shared.memory.write();
                (memory.flushed, memory.flushing) = (mark, None);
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
