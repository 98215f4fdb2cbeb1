//! Opening: from the tables and the journal to the state that the store was last in.

use super::block::Block;
use super::directory::{Directory, Disk};
use super::files::io_failure;
use super::index::DiskIndex;
use super::journal::{self, Journal, JournalContents};
use super::memory::Memory;
use super::memtable::{CommitGroup, Memtable};
use super::tables::{Data, FlushMarker};
use crate::error::{Error, Result};
use crate::raw::{Head, Position};
use crate::store::{Opening, missing};

/// What a store's files hold. Finding out changes nothing.
pub(super) struct Recovered {
    pub mark: FlushMarker,
    pub found: JournalContents,
    /// One for each journal file, up to any damage.
    memtables: Vec<Memtable>,
    /// The end of the log's tables. A flush that was cut short can have left it above the mark.
    pub in_tables: Position,
}

impl Recovered {
    pub fn new(directory: &Directory, data: &Data) -> Result<Self> {
        let mark = FlushMarker::read(&data.state)?;
        let last = data.log.last_key_value().map(Block::from_entry).transpose()?;
        let in_tables = last.map_or(Position::ZERO, |block| block.span.until);
        if in_tables < mark.head.position {
            return Err(missing(in_tables.next()));
        }
        let mut recovered = Self {
            mark,
            found: JournalContents::read(&directory.path, mark.journal + 1)?,
            memtables: Vec::new(),
            in_tables,
        };
        for frames in std::mem::take(&mut recovered.found.files) {
            let mut memtable = Memtable::after(recovered.head());
            frames.iter().try_for_each(|frame| memtable.add(CommitGroup::read(frame)?))?;
            recovered.memtables.push(memtable);
        }
        Ok(recovered)
    }

    pub fn head(&self) -> Head {
        self.memtables.last().map_or(self.mark.head, |last| last.head)
    }

    fn sound(self, directory: &Directory) -> Result<Self> {
        match &self.found.damage {
            Some(damage) => Err(Error::Damaged(format!(
                "{damage}. Restore a backup, or run `bailiwick repair {}`, which saves a copy and keeps the events up to position {}",
                directory.path.display(),
                self.head().position
            ))),
            None if self.head().position < self.in_tables => {
                Err(missing(self.head().position.next()))
            }
            None => Ok(self),
        }
    }
}

pub(super) fn recover(directory: Directory, opening: Opening) -> Result<(Disk, Memory, Journal)> {
    let (data, recovered) =
        Data::open(&directory.path, |data| Recovered::new(&directory, data)?.sound(&directory))?;
    let head = recovered.head();
    let Recovered { mut mark, found, mut memtables, .. } = recovered;

    // Nothing is amiss, so the files may now change.
    if opening == Opening::Reindexed {
        DiskIndex::remove(&directory.path)?;
    }
    let (index, mut runs) = DiskIndex::open(&directory.path, &data.log, mark.watermark())?;
    let disk = Disk { data, index, directory };
    let path = &disk.directory.path;
    // A crash may have come between the last flush and its retiring of the file.
    let _ = journal::retire(path, mark.journal);
    let active = memtables.pop().expect("a missing journal file is damage");
    for memtable in memtables {
        let (flushed, run) = memtable.flush(&disk, mark)?;
        mark = flushed;
        runs.push(run);
    }
    let journal = Journal::resume(path, &found, head.position).map_err(io_failure(path))?;
    Ok((disk, Memory { flushed: mark, runs, is_rewriting: false, flushing: None, active }, journal))
}
