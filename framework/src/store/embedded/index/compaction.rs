//! The thread that clusters new runs and merges small ones. Reads are right without it, only slower.
//!
//! fjall's own compaction is leveled, and would write each copy of a record about ten times.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use itertools::Itertools;

use super::super::Shared;
use super::super::directory::Disk;
use super::super::memtable::FULL;
use super::cluster;
use super::run::{Coverage, Run, RunBuilder};
use crate::error::{Error, Result, guarded};

/// A burst of appends has the machine to itself: work waits until no run has come for this long,
const QUIET: Duration = Duration::from_secs(2);
/// or until this many wait.
const BACKLOG: usize = 16;
/// Merging waits for clustering, so that it takes many runs at once, but not more than these.
const WIDEST: usize = 32;
/// No merge is larger, which bounds the disk space that it borrows.
const LARGEST: u64 = 16 << 30;
const RETRY: Duration = Duration::from_secs(60);

/// The runs to replace next: one to cluster, or several to merge.
fn plan(runs: &[Arc<Run>]) -> Option<Range<usize>> {
    let end = runs.iter().take_while(|run| run.coverage().is_clustered).count();
    let sizes: Vec<_> = runs[..end].iter().map(|run| run.pages.disk_space()).collect();
    // A run is merged once the later ones have twice its size, so about two of each size are left.
    let is_outgrown = |first: &usize| {
        let later: u64 = sizes[first + 1..].iter().sum();
        later >= 2 * sizes[*first] && later + sizes[*first] <= LARGEST
    };
    let merge = (0..end.saturating_sub(2)).find(is_outgrown).map(|first| first..end);
    let cluster = (end < runs.len()).then_some(end..end + 1);
    merge.clone().filter(|merge| merge.len() >= WIDEST).or(cluster).or(merge)
}

pub fn is_due(runs: &[Arc<Run>]) -> bool {
    plan(runs).is_some()
}

/// How long to leave the machine to the appends.
fn pause(runs: &[Arc<Run>]) -> Duration {
    let mut waiting = runs.iter().filter(|run| !run.coverage().is_clustered);
    let is_pressing = waiting.clone().count() >= BACKLOG;
    let newest = waiting.next_back().filter(|_| !is_pressing);
    newest.map_or(Duration::ZERO, |run| QUIET.saturating_sub(run.since.elapsed()))
}

/// Dropping it stops the thread, whose unfinished work is lost.
pub struct Compactor {
    thread: Option<JoinHandle<()>>,
    is_stopped: Arc<AtomicBool>,
}

impl Compactor {
    pub fn start(disk: Arc<Disk>, shared: Arc<Shared>) -> Result<Self> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let work = Compaction { disk, shared, is_stopped: is_stopped.clone() };
        let thread = thread::Builder::new().name("bailiwick-compact".into());
        Ok(Self {
            thread: Some(thread.spawn(move || work.run()).map_err(Error::store)?),
            is_stopped,
        })
    }

    /// To be unparked when there is a new run.
    pub fn thread(&self) -> Option<Thread> {
        self.thread.as_ref().map(|handle| handle.thread().clone())
    }
}

impl Drop for Compactor {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        if let Some(handle) = self.thread.take() {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}

struct Compaction {
    disk: Arc<Disk>,
    shared: Arc<Shared>,
    is_stopped: Arc<AtomicBool>,
}

impl Compaction {
    fn proceed(&self) -> Result<()> {
        if self.is_stopped.load(Ordering::Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    fn run(self) {
        while self.proceed().is_ok() {
            let runs = self.shared.memory.read().runs.clone();
            match (plan(&runs), pause(&runs)) {
                (None, _) => thread::park(),
                (Some(range), Duration::ZERO) => {
                    self.shared.memory.write().is_rewriting = true;
                    let result = guarded(|| self.replace(&runs, range));
                    self.shared.memory.write().is_rewriting = false;
                    if let (Err(error), Ok(())) = (result, self.proceed()) {
                        tracing::warn!(%error, "the index could not be compacted");
                        thread::park_timeout(RETRY);
                    }
                }
                (Some(_), pause) => thread::park_timeout(pause),
            }
        }
    }

    fn replace(&self, runs: &[Arc<Run>], range: Range<usize>) -> Result<()> {
        let Disk { data, index, directory } = &*self.disk;
        let old = &runs[range.clone()];
        // Appends must never fail for the space that this borrows.
        let needed = old.iter().map(|run| run.pages.disk_space()).sum::<u64>() + 8 * FULL as u64;
        if fs4::available_space(&directory.path).map_err(Error::store)? < needed {
            return Err(Error::store(format!("it needs {} MiB of free space", needed >> 20)));
        }
        let coverage = Coverage {
            from: old[0].coverage().from,
            is_clustered: true,
            ..old[old.len() - 1].coverage()
        };
        let new =
            index.write(coverage, old.iter().map(|run| run.terms()).sum(), |out| match old {
                [run] => cluster::fill(run, &data.log, out, || self.proceed()),
                _ => self.merge(old, out),
            })?;
        // Others only add runs at the end.
        self.shared.memory.write().runs.splice(range, [new]);
        old.iter().try_for_each(|run| run.delete(&index.database))
    }

    fn merge(&self, runs: &[Arc<Run>], out: &mut RunBuilder<'_>) -> Result<()> {
        let sources = runs.iter().enumerate().map(|(age, run)| {
            run.lists().map(move |list| (list.as_ref().ok().map(|(term, _)| (*term, age)), list))
        });
        sources.kmerge_by(|a, b| a.0 < b.0).try_for_each(|(_, list)| {
            self.proceed()?;
            list.and_then(|(term, list)| out.add_list(term, &list))
        })
    }
}
