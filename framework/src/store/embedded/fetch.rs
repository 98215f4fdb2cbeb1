//! From positions to records.
//!
//! A record is looked for in the current block, then in the memtables, and then in the tables. A
//! flush writes the tables before it drops its memtable, so in that order no durable record is
//! missed.

use std::ops::Range;

use parking_lot::RwLock;

use super::block::{Block, CELL_RECORDS};
use super::disk::Disk;
use super::inline_read::Deadline;
use super::log_tables::{find_block, read_block};
use super::memory::Memory;
use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{PageBuilder, missing};

/// After this many adjacent blocks in a row, an iterator takes over from point reads. It is cheaper
/// for each block, as in `replay`, but starts with a seek, which a scattered read would waste.
const SEQUENTIAL_BLOCKS: u32 = 4;

/// Finds records by position, and keeps its place for those that lie close together.
pub(super) struct RecordFetcher<'a> {
    disk: &'a Disk,
    memory: &'a RwLock<Memory>,
    deadline: Deadline,
    current: Option<Block>,
    /// Where each record lies in the current block.
    ranges: Vec<Range<usize>>,
    /// The blocks after the current one, while the read is sequential.
    following: Option<fjall::Iter>,
    /// How many blocks in a row were adjacent to the one before.
    adjacent_blocks: u32,
    /// The guess at the next block's number of records. See [`find_block`].
    width: u64,
}

impl<'a> RecordFetcher<'a> {
    pub fn new(disk: &'a Disk, memory: &'a RwLock<Memory>, deadline: Deadline) -> Self {
        Self {
            disk,
            memory,
            deadline,
            current: None,
            ranges: Vec::new(),
            following: None,
            adjacent_blocks: 0,
            width: CELL_RECORDS,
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

    /// Adds the record at a position. Like [`PageBuilder::add`], it is false once the page is full.
    #[inline(always)]
    pub fn add(&mut self, position: Position, page: &mut PageBuilder<'_>) -> Result<bool> {
        let block = match &self.current {
            Some(block) if block.span.holds(position) => block,
            _ => {
                if let Some(stored) = self.memory.read().record(position) {
                    return Ok(page.add(stored));
                }
                let block = self.load_block(position)?;
                block.locate_records(&mut self.ranges)?;
                self.current.insert(block)
            }
        };
        let index = (position.0 - block.span.after.0 - 1) as usize;
        let bytes = block.bytes.slice(self.ranges[index].clone());
        Ok(page.add(Stored { position, bytes }))
    }

    fn load_block(&mut self, position: Position) -> Result<Block> {
        self.deadline.check()?;
        let mut found = self.step_if_sequential(position)?;
        // An iterator that has ended proves nothing, because a flush may have added blocks since.
        if found.is_none() {
            self.following = None;
            found = find_block(&self.disk.data.log, position, &mut self.width)?;
        }
        match found {
            Some(block) if block.span.holds(position) => Ok(block),
            _ => Err(missing(position)),
        }
    }

    /// Steps forward to the block of `position`. `None` if the read is not sequential, or if the
    /// iterator ends first.
    fn step_if_sequential(&mut self, position: Position) -> Result<Option<Block>> {
        let Some(start) = self.adjacent_start(position) else {
            self.adjacent_blocks = 0;
            return Ok(None);
        };
        self.adjacent_blocks += 1;
        if self.adjacent_blocks < SEQUENTIAL_BLOCKS {
            return Ok(None);
        }
        let log = &self.disk.data.log;
        let following = self.following.get_or_insert_with(|| log.range(Block::key(start)..));
        for entry in following {
            let block = read_block(log, entry)?;
            if block.span.until >= position {
                return Ok(Some(block));
            }
        }
        Ok(None)
    }

    /// The start of the block after the current one, if `position` is within half a block of it.
    fn adjacent_start(&self, position: Position) -> Option<Position> {
        let start = self.current.as_ref()?.span.until.next();
        let gap = position.0.checked_sub(start.0)?;
        (gap < self.width.div_ceil(2)).then_some(start)
    }
}
