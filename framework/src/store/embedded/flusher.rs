//! When to flush: the writer's part of it.
//!
//! A lack of file descriptors leaves no commit in doubt, so it only puts a flush off. Commits go on
//! in the open journal file meanwhile, until the memtable has twice its weight. Any other failure
//! ends the store's writes.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::compactor::Compactor;
use super::disk::Disk;
use super::files::is_lack_of_descriptors;
use super::flush::flush;
use super::journal::Journal;
use super::shared::Shared;
use crate::error::{Error, Result, guarded};

/// While a flush is unfinished, an idle writer looks after it this often. A shorter time recovers
/// sooner once there are descriptors again, and wakes the writer more.
const CHECK_PERIOD: Duration = Duration::from_millis(200);

pub(super) struct Flusher {
    disk: Arc<Disk>,
    shared: Arc<Shared>,
    /// The thread of the last flush, which may have ended.
    thread: Option<JoinHandle<()>>,
    compactor: Compactor,
    is_put_off: bool,
}

impl Flusher {
    pub fn start(disk: Arc<Disk>, shared: Arc<Shared>) -> Result<Self> {
        let compactor = Compactor::start(disk.clone(), shared.clone())?;
        Ok(Self { disk, shared, thread: None, compactor, is_put_off: false })
    }

    /// Starts a flush if one is due, and makes again one that was put off. Returns how soon it must
    /// be called again even if nothing is written.
    pub fn advance(&mut self, journal: &mut Journal) -> Option<Duration> {
        let memory = self.shared.memory.read();
        let is_due = memory.is_flush_due();
        let is_flushing = memory.flushing.is_some();
        drop(memory);
        if !(is_due || is_flushing) || self.shared.failure().is_some() {
            return None;
        }
        let is_running = self.thread.as_ref().is_some_and(|thread| !thread.is_finished());
        if is_due || !is_running {
            let outcome = self.flush_in_order(journal, is_due);
            self.report(outcome);
        }
        Some(CHECK_PERIOD)
    }

    fn flush_in_order(&mut self, journal: &mut Journal, is_due: bool) -> Result<()> {
        // Waiting for the last flush bounds the memory at two memtables when the disk is slow.
        self.wait();
        if let Some(error) = self.shared.failure() {
            return Err(error.clone());
        }
        if self.shared.memory.read().flushing.is_some() {
            self.check_ready()?;
            self.disk.data.check_safe_to_ingest_again()?;
            finish_flush(&self.disk, &self.shared)?;
            self.compactor.thread().unpark();
        }
        if is_due {
            self.check_ready()?;
            // The journal file must be complete before its flush can retire it.
            journal.rotate().map_err(Error::store)?;
            self.shared.memory.write().begin_flush();
            self.thread = Some(self.spawn()?);
        }
        Ok(())
    }

    fn check_ready(&self) -> Result<()> {
        self.disk.data.check_worker()?;
        self.disk.directory.lock.check_spare_descriptors().map_err(Error::store)
    }

    fn spawn(&self) -> Result<JoinHandle<()>> {
        let disk = self.disk.clone();
        let shared = self.shared.clone();
        let compactor = self.compactor.thread();
        let work = move || match finish_flush(&disk, &shared) {
            Ok(()) => compactor.unpark(),
            // The writer finds the flush unfinished, and makes it again.
            Err(error) if is_lack_of_descriptors(&error) => {}
            Err(error) => shared.fail(&error),
        };
        thread::Builder::new().name("bailiwick-flush".into()).spawn(work).map_err(Error::store)
    }

    fn report(&mut self, outcome: Result<()>) {
        let put_off = match outcome {
            Ok(()) => None,
            Err(error) if is_lack_of_descriptors(&error) => Some(error),
            Err(error) => return self.shared.fail(&error),
        };
        if let Some(error) = &put_off
            && !self.is_put_off
        {
            tracing::warn!(%error, "a flush is put off until files can be opened again");
        }
        self.is_put_off = put_off.is_some();
        let is_overfull = self.shared.memory.read().active.is_overfull();
        self.shared.set_stall(put_off.filter(|_| is_overfull));
    }

    /// Waits for the flush that is under way, if there is one.
    pub fn wait(&mut self) {
        if let Some(thread) = self.thread.take() {
            // A flush reports its own failure, or its panic, through `Shared::fail`.
            let _ = thread.join();
        }
    }
}

/// Writes the memtable that waits to be flushed, and lets readers find its content in the tables.
fn finish_flush(disk: &Disk, shared: &Shared) -> Result<()> {
    let memory = shared.memory.read();
    let previous = memory.flushed;
    // This holds the memtable to the end, so that it is not freed under the lock.
    let Some(memtable) = memory.flushing.clone() else { return Ok(()) };
    drop(memory);
    let (marker, run) = guarded(|| flush(&memtable, disk, previous))?;
    shared.memory.write().end_flush(marker, run);
    Ok(())
}
