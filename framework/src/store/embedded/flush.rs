//! Writing a full memtable to the tables and the index.
//!
//! A flush can be cut short at any point. Until its marker is stored, recovery replays the journal
//! file and flushes it again, which writes the same keys.

use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread};

use super::disk::Disk;
use super::flush_marker::FlushMarker;
use super::index::run::Run;
use super::journal::Journal;
use super::log_tables::ingest_records;
use super::memtable::Memtable;
use super::shared::Shared;
use crate::error::{Error, Result, guarded};

/// Flushes the memtable of the journal file that follows `previous`, and retires that file.
pub(super) fn flush(
    memtable: &Memtable,
    disk: &Disk,
    previous: FlushMarker,
) -> Result<(FlushMarker, Arc<Run>)> {
    let marker = FlushMarker { journal: previous.journal + 1, head: memtable.head };
    ingest_records(&disk.data.log, memtable.records())?;
    let run = disk.index.add_run(previous.watermark(), marker.watermark(), &memtable.postings)?;
    // The marker says that the log and the index are written, so it comes after both.
    marker.ingest_with(&disk.data.state, &memtable.state)?;
    // Recovery needs the journal file until the marker is stored.
    Journal::retire(&disk.directory.path, marker.journal).map_err(Error::store)?;
    Ok((marker, run))
}

/// Replaces the active memtable, and flushes it on a new thread, which then wakes the compactor.
/// The flush before must have ended, and the journal must have been rotated.
pub(super) fn start_flush(
    disk: Arc<Disk>,
    shared: Arc<Shared>,
    compactor: Thread,
) -> Result<JoinHandle<()>> {
    let mut memory = shared.memory.write();
    let previous = memory.flushed;
    let memtable = memory.begin_flush();
    drop(memory);
    // The thread holds the memtable to its end, so that it is not freed under the lock.
    let work = move || match guarded(|| flush(&memtable, &disk, previous)) {
        Ok((marker, run)) => {
            shared.memory.write().end_flush(marker, run);
            compactor.unpark();
        }
        Err(error) => shared.fail(&error),
    };
    thread::Builder::new().name("bailiwick-flush".into()).spawn(work).map_err(Error::store)
}
