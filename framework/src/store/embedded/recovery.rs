//! Opening: from the tables and the journal to the state that the store was last in.
//!
//! It has two phases. The first reads and checks, and changes nothing, so a damaged store is
//! refused with its evidence intact. The second finishes the flushes that were cut short, and can
//! itself be cut short and run again.

use std::path::Path;

use super::commit_group::CommitGroup;
use super::data::Data;
use super::directory::Directory;
use super::disk::Disk;
use super::dump::OpenDumps;
use super::flush::flush;
use super::flush_marker::FlushMarker;
use super::index::disk_index::DiskIndex;
use super::journal::Journal;
use super::journal_reader::JournalContents;
use super::log_tables::last_position;
use super::memory::Memory;
use super::memtable::Memtable;
use crate::error::{Error, Result};
use crate::raw::{Head, Position};
use crate::store::{Opening, missing};

/// What a store's files hold. Finding out changes nothing.
pub(super) struct Recovered {
    flushed: FlushMarker,
    pub journal: JournalContents,
    /// One for each journal file after `flushed`, up to any damage.
    memtables: Vec<Memtable>,
    /// The end of the log's tables. A flush that was cut short can have left it beyond `flushed`.
    pub tables_end: Position,
}

impl Recovered {
    pub fn read(directory: &Path, data: &Data) -> Result<Self> {
        let flushed = FlushMarker::read(&data.state)?;
        let tables_end = last_position(&data.log)?;
        if tables_end < flushed.head.position {
            return Err(missing(tables_end.next()));
        }
        let mut journal = JournalContents::read(directory, flushed.journal + 1)?;
        let mut memtables = Vec::new();
        let mut head = flushed.head;
        for bodies in std::mem::take(&mut journal.files) {
            let mut memtable = Memtable::after(head);
            for body in &bodies {
                memtable.add(CommitGroup::decode(body)?)?;
            }
            head = memtable.head;
            memtables.push(memtable);
        }
        Ok(Self { flushed, journal, memtables, tables_end })
    }

    /// The end of the log, up to any damage.
    pub fn head(&self) -> Head {
        self.memtables.last().map_or(self.flushed.head, |last| last.head)
    }

    fn check_undamaged(&self, directory: &Path) -> Result<()> {
        let head = self.head().position;
        if let Some(damage) = &self.journal.damage {
            return Err(Error::Damaged(format!(
                "{damage}. Restore a backup, or run `bailiwick repair {}`, which saves a copy and \
                 keeps the events up to position {head}",
                directory.display(),
            )));
        }
        if head < self.tables_end {
            return Err(missing(head.next()));
        }
        Ok(())
    }
}

pub(super) fn recover(directory: Directory, opening: Opening) -> Result<(Disk, Memory, Journal)> {
    let (data, recovered) = Data::open(&directory.path, |data| {
        let recovered = Recovered::read(&directory.path, data)?;
        recovered.check_undamaged(&directory.path)?;
        Ok(recovered)
    })?;
    let head = recovered.head();
    let Recovered { mut flushed, journal: contents, mut memtables, .. } = recovered;

    // The checks have passed, so from here on the files may change.
    if opening == Opening::Reindexed {
        DiskIndex::clear(&directory.path)?;
    }
    let (index, mut runs) = DiskIndex::open(&directory.path, &data.log, flushed.watermark())?;
    let disk = Disk { dumps: OpenDumps::default(), data, index, directory };
    let path = &disk.directory.path;
    // A crash may have come between the last flush and its retiring of the file. Usually the file
    // is gone, and this fails.
    let _ = Journal::retire(path, flushed.journal);

    let active = memtables.pop().expect("a missing journal file is damage");
    for memtable in memtables {
        let (marker, run) = flush(&memtable, &disk, flushed)?;
        flushed = marker;
        runs.push(run);
    }
    let journal = Journal::resume(path, &contents, head.position).map_err(Error::store)?;
    // Closing does this too, but a tool can be killed before that.
    disk.directory.return_to_owner();
    Ok((disk, Memory::new(flushed, runs, active), journal))
}
