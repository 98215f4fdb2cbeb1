//! Writing a full memtable to the tables and the index.
//!
//! A flush can be cut short at any point. Until its marker is stored, recovery replays the journal
//! file and flushes it again, which writes the same keys.

use std::sync::Arc;

use super::disk::Disk;
use super::flush_marker::FlushMarker;
use super::index::run::Run;
use super::journal::Journal;
use super::log_tables::ingest_records;
use super::memtable::Memtable;
use crate::error::{Error, Result};

/// Flushes the memtable of the journal file that follows `previous`, and retires that file.
pub(super) fn flush(
    memtable: &Memtable,
    disk: &Disk,
    previous: FlushMarker,
) -> Result<(FlushMarker, Arc<Run>)> {
    let marker = FlushMarker { journal: previous.journal + 1, head: memtable.head };
    disk.data.limit_backlog()?;
    ingest_records(&disk.data.log, memtable.records())?;
    let run = disk.index.add_run(previous.watermark(), marker.watermark(), &memtable.postings)?;
    // The marker says that the log and the index are written, so it comes after both.
    marker.ingest_with(&disk.data.state, &memtable.state)?;
    // Recovery needs the journal file until the marker is stored.
    Journal::retire(&disk.directory.path, marker.journal).map_err(Error::store)?;
    Ok((marker, run))
}
