//! From positions to records.

use std::ops::Range;

use parking_lot::RwLock;

use super::block::{Block, CELL};
use super::directory::Disk;
use super::inline_read::Deadline;
use super::memory::Memory;
use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{PageBuilder, missing};

/// Finds records by position, and keeps its place for those that lie close together.
pub(super) struct RecordFetcher<'a> {
    disk: &'a Disk,
    memory: &'a RwLock<Memory>,
    deadline: Deadline,
    current: Option<Block>,
    places: Vec<Range<usize>>,
    /// The blocks on disk after the current one.
    following: Option<fjall::Iter>,
    streak: u32,
    /// See [`Block::find`].
    width: u64,
}

impl<'a> RecordFetcher<'a> {
    pub fn new(disk: &'a Disk, memory: &'a RwLock<Memory>, deadline: Deadline) -> Self {
        Self {
            disk,
            memory,
            deadline,
            current: None,
            places: Vec::new(),
            following: None,
            streak: 0,
            width: CELL,
        }
    }

    /// Adds every record of a span, while the page takes more.
    pub fn sweep(&mut self, span: Span, backwards: bool, page: &mut PageBuilder<'_>) -> Result<()> {
        for position in span.positions(backwards) {
            if !self.add(position, page)? {
                break;
            }
        }
        Ok(())
    }

    /// As [`PageBuilder::add`], for the record at a position.
    #[inline(always)]
    pub fn add(&mut self, position: Position, page: &mut PageBuilder<'_>) -> Result<bool> {
        let block = match &self.current {
            Some(block) if block.span.holds(position) => block,
            _ => {
                if let Some(stored) = self.memory.read().record(position) {
                    return Ok(page.add(stored));
                }
                let block = self.find(position)?;
                block.locate(&mut self.places)?;
                self.current.insert(block)
            }
        };
        let place = self.places[(position.0 - block.span.after.0 - 1) as usize].clone();
        Ok(page.add(Stored { position, bytes: block.bytes.slice(place) }))
    }

    fn find(&mut self, position: Position) -> Result<Block> {
        /// After this many blocks in a row, stepping is cheaper than finding each.
        const STREAK: u32 = 4;
        self.deadline.check()?;
        let log = &self.disk.data.log;
        let following = self.following.take();
        let next = self.current.as_ref().map(|block| block.span.until.next());
        let next = next.filter(|next| {
            position.0.checked_sub(next.0).is_some_and(|gap| gap < self.width.div_ceil(2))
        });
        self.streak = if next.is_some() { self.streak + 1 } else { 0 };
        let stepped = next.filter(|_| self.streak >= STREAK).and_then(|next| {
            self.following
                .insert(following.unwrap_or_else(|| log.range(Block::key(next)..)))
                .map(Block::from_entry)
                .find(|block| block.as_ref().map_or(true, |block| block.span.until >= position))
        });
        // The steps end where the tables did when they began, and a flush may have added more.
        let found = match stepped {
            Some(block) => Some(block?),
            None => {
                self.following = None;
                Block::find(log, position, &mut self.width)?
            }
        };
        found.filter(|block| block.span.holds(position)).ok_or_else(|| missing(position))
    }
}
