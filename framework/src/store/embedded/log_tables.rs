//! Writing and finding blocks in the fjall keyspace that holds the log.

use fjall::Keyspace;

use super::block::{Block, CELL_RECORDS};
use super::tables::fjall_error;
use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::missing;

/// How many point reads to try before a seek. Three are enough to miss with the last block's width,
/// learn the right one from the cell's first block, and hit.
const GUESSES: usize = 3;

/// Adds consecutive records, atomically.
pub(super) fn ingest_records(log: &Keyspace, records: &[Stored]) -> Result<()> {
    let failed = fjall_error(log.path());
    let mut ingestion = log.start_ingestion().map_err(failed)?;
    for block in Block::cut(records) {
        ingestion.write(Block::key(block[0].position), Block::encode(block)).map_err(failed)?;
    }
    ingestion.finish().map_err(failed)
}

/// Reads an entry that an iterator over `log` gave.
pub(super) fn read_block(log: &Keyspace, entry: fjall::Guard) -> Result<Block> {
    let (key, value) = entry.into_inner().map_err(fjall_error(log.path()))?;
    Block::decode(&key, value)
}

/// The last position in the tables.
pub(super) fn last_position(log: &Keyspace) -> Result<Position> {
    match log.last_key_value() {
        Some(entry) => Ok(read_block(log, entry)?.span.until),
        None => Ok(Position::ZERO),
    }
}

/// The block that holds a position. If that block is missing, it can return an earlier one.
///
/// `width` is the caller's guess at how many records the block has. It is updated for the next
/// call.
pub(super) fn find_block(
    log: &Keyspace,
    position: Position,
    width: &mut u64,
) -> Result<Option<Block>> {
    for _ in 0..GUESSES {
        let key = Block::guess_key(position, *width);
        let Some(value) = log.get(key).map_err(fjall_error(log.path()))? else {
            *width = CELL_RECORDS;
            continue;
        };
        let block = Block::decode(&key, value)?;
        *width = block.span.len().next_power_of_two();
        if block.span.holds(position) {
            return Ok(Some(block));
        }
    }
    // The first block of a flush can start anywhere in its cell, so its key cannot be guessed.
    let cell_start = Block::guess_key(position, CELL_RECORDS);
    let entry = log.range(cell_start..=Block::key(position)).next_back();
    entry.map(|entry| read_block(log, entry)).transpose()
}

/// The blocks of a span that begins and ends at the boundaries of blocks. A gap is an error.
pub(super) fn blocks_in(log: &Keyspace, span: Span) -> impl Iterator<Item = Result<Block>> {
    let mut entries = log.range(Block::key(span.after.next())..);
    let mut rest = span;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let block = block_after(log, entries.next(), rest.after);
        if let Ok(block) = &block {
            rest.after = block.span.until;
        }
        Some(block)
    })
}

/// Reads an entry that must be the block right after the position `after`.
fn block_after(log: &Keyspace, entry: Option<fjall::Guard>, after: Position) -> Result<Block> {
    let entry = entry.ok_or_else(|| missing(after.next()))?;
    let block = read_block(log, entry)?;
    if block.span.after != after {
        return Err(missing(after.next()));
    }
    Ok(block)
}
