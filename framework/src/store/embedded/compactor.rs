//! The thread that clusters new runs and merges small ones. Reads are right without it, only
//! slower.
//!
//! Only this thread removes runs, and flushes only add them at the end. So a range of runs stays
//! valid while its replacement is written, without a lock.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use super::disk::Disk;
use super::files::with_path;
use super::flush_weight::FLUSH_WEIGHT;
use super::index::cluster::cluster;
use super::index::merge::merge;
use super::index::plan::{delay, next_compaction};
use super::index::run::{Coverage, Run};
use super::shared::Shared;
use crate::error::{Error, Result, guarded};

/// How long to wait after a failure, such as a lack of space. A shorter wait recovers sooner, but
/// repeats the wasted work and the warning more often.
const RETRY_DELAY: Duration = Duration::from_secs(60);
/// The disk space that a compaction leaves free, so that appends do not fail for what it borrows.
/// It is enough for several flushes. With more, compaction would stop earlier on a disk that is
/// filling.
const RESERVED_BYTES: u64 = 8 * FLUSH_WEIGHT as u64;

/// The handle of the thread. Dropping it stops the thread, whose unfinished work is lost.
pub(super) struct Compactor {
    thread: Thread,
    handle: Option<JoinHandle<()>>,
    is_stopped: Arc<AtomicBool>,
}

impl Compactor {
    pub fn start(disk: Arc<Disk>, shared: Arc<Shared>) -> Result<Self> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let compaction = Compaction { disk, shared, is_stopped: is_stopped.clone() };
        let builder = thread::Builder::new().name("bailiwick-compact".into());
        let handle = builder.spawn(move || compaction.run()).map_err(Error::store)?;
        Ok(Self { thread: handle.thread().clone(), handle: Some(handle), is_stopped })
    }

    /// The thread to unpark when there is a new run.
    pub fn thread(&self) -> Thread {
        self.thread.clone()
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.unpark();
        if let Some(handle) = self.handle.take() {
            // A panic of the thread has been printed, and has cost only derived data.
            let _ = handle.join();
        }
    }
}

/// The thread's own state.
struct Compaction {
    disk: Arc<Disk>,
    shared: Arc<Shared>,
    is_stopped: Arc<AtomicBool>,
}

impl Compaction {
    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Long work calls this often, so that closing the store need not wait for it.
    fn check_running(&self) -> Result<()> {
        if self.is_stopped() { Err(Error::Closed) } else { Ok(()) }
    }

    fn run(self) {
        while !self.is_stopped() {
            let runs = self.shared.memory.read().runs.clone();
            let Some(range) = next_compaction(&runs) else {
                thread::park();
                continue;
            };
            let delay = delay(&runs);
            if delay.is_zero() {
                self.compact(&runs, range);
            } else {
                thread::park_timeout(delay);
            }
        }
    }

    fn compact(&self, runs: &[Arc<Run>], range: Range<usize>) {
        self.shared.memory.write().is_writing_run = true;
        let result = guarded(|| self.replace(runs, range));
        let mut memory = self.shared.memory.write();
        memory.is_writing_run = false;
        memory.is_compaction_put_off = result.is_err();
        drop(memory);
        if let Err(error) = result
            && !self.is_stopped()
        {
            tracing::warn!(%error, "the index could not be compacted");
            thread::park_timeout(RETRY_DELAY);
        }
    }

    fn replace(&self, runs: &[Arc<Run>], range: Range<usize>) -> Result<()> {
        let old = &runs[range.clone()];
        self.check_space(old)?;
        let new = self.rewrite(old)?;
        // Readers get the new run before the old ones are deleted.
        self.shared.memory.write().runs.splice(range, [new]);
        for run in old {
            run.delete();
        }
        Ok(())
    }

    fn check_space(&self, old: &[Arc<Run>]) -> Result<()> {
        let path = &self.disk.directory.path;
        let borrowed: u64 = old.iter().map(|run| run.disk_space()).sum();
        let needed = borrowed + RESERVED_BYTES;
        let available =
            fs4::available_space(path).map_err(|error| Error::store(with_path(path, error)))?;
        if available < needed {
            return Err(Error::store(format!("it needs {} MiB of free space", needed >> 20)));
        }
        Ok(())
    }

    /// Writes the run that stands for `old`: one run clustered, or several merged.
    fn rewrite(&self, old: &[Arc<Run>]) -> Result<Arc<Run>> {
        let first = old[0].coverage();
        let last = old[old.len() - 1].coverage();
        let coverage = Coverage { from: first.from, is_clustered: true, ..last };
        let max_terms = old.iter().map(|run| run.terms()).sum();
        let check_running = || self.check_running();
        self.disk.index.write_run(coverage, max_terms, |builder| match old {
            [run] => cluster(run, &self.disk.data.log, builder, check_running),
            _ => merge(old, builder, check_running),
        })
    }
}
