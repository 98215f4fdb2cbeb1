//! Opening: from the tables and the journal to the state that the store was last in.

use super::block::Block;
use super::directory::{Directory, Disk};
use super::files::io_failure;
use super::generation::{Generation, Group};
use super::index::Index;
use super::journal::{self, Found, Journal};
use super::memory::Memory;
use super::tables::{Data, Mark};
use crate::error::{Error, Result};
use crate::raw::{Head, Position};
use crate::store::{Opening, missing};

/// What a store's files hold. Finding out changes nothing.
pub(super) struct Survey {
    pub mark: Mark,
    pub found: Found,
    /// One for each journal file, up to any damage.
    generations: Vec<Generation>,
    /// The end of the log's tables. A flush that was cut short can have left it above the mark.
    pub in_tables: Position,
}

impl Survey {
    pub fn new(directory: &Directory, data: &Data) -> Result<Self> {
        let mark = Mark::read(&data.state)?;
        let last = data.log.last_key_value().map(Block::from_entry).transpose()?;
        let in_tables = last.map_or(Position::ZERO, |block| block.span.until);
        if in_tables < mark.head.position {
            return Err(missing(in_tables.next()));
        }
        let mut survey = Self {
            mark,
            found: Found::read(&directory.path, mark.journal + 1)?,
            generations: Vec::new(),
            in_tables,
        };
        for frames in std::mem::take(&mut survey.found.files) {
            let mut generation = Generation::after(survey.head());
            frames.iter().try_for_each(|frame| generation.add(Group::read(frame)?))?;
            survey.generations.push(generation);
        }
        Ok(survey)
    }

    pub fn head(&self) -> Head {
        self.generations.last().map_or(self.mark.head, |last| last.head)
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
    let (data, survey) =
        Data::open(&directory.path, |data| Survey::new(&directory, data)?.sound(&directory))?;
    let (head, Survey { mut mark, found, mut generations, .. }) = (survey.head(), survey);

    // Nothing is amiss, so the files may now change.
    if opening == Opening::Reindexed {
        Index::remove(&directory.path)?;
    }
    let (index, mut runs) = Index::open(&directory.path, &data.log, mark.reach())?;
    let disk = Disk { data, index, directory };
    let path = &disk.directory.path;
    // A crash may have come between the last flush and its retiring of the file.
    let _ = journal::retire(path, mark.journal);
    let fresh = generations.pop().expect("a missing journal file is damage");
    for generation in generations {
        let (flushed, run) = generation.flush(&disk, mark)?;
        mark = flushed;
        runs.push(run);
    }
    let journal = Journal::resume(path, &found, head.position).map_err(io_failure(path))?;
    Ok((disk, Memory { flushed: mark, runs, is_rewriting: false, flushing: None, fresh }, journal))
}
