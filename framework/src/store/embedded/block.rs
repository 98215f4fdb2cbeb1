//! Packing records into blocks, because an LSM tree's cost is per key.
//!
//! A block's key can be guessed from any position in it, so that a point read finds the block. A
//! seek costs several times as much. The guess rests on how the log is cut:
//!
//! - The log is divided into cells of [`CELL_RECORDS`] positions, and no block crosses a cell's
//!   end.
//! - A cell is cut into blocks of one width, which is a power of two, at multiples of that width.
//! - The exception is that a flush also ends a block, wherever it falls.
//!
//! A block's value ends with one byte. Its low six bits count the records, and its high two say how
//! the bytes before it are encoded. The only encoding so far is [`PLAIN`]. The other three are left
//! for compression.

use std::ops::Range;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::raw::record::{frames, put_frame};
use crate::raw::{Position, Span, Stored};

/// The size that a block should not exceed. Larger blocks mean fewer keys for a replay, and more
/// bytes to read for a single record.
const BLOCK_BYTES: usize = 8 << 10;
/// The most records in a block, with the same trade as [`BLOCK_BYTES`]. Stored keys depend on it.
pub(super) const CELL_RECORDS: u64 = 32;
/// The room to reserve for a frame's length, which is a varint.
const LENGTH_BYTES: usize = 4;
/// How many low bits of a value's last byte count its records.
const COUNT_BITS: u32 = 6;
/// The records' frames as they are. Every block of format 1 has this encoding.
const PLAIN: u8 = 0;

/// Consecutive records, one frame each. In the tables its key is its first position.
#[derive(Clone)]
pub(super) struct Block {
    pub span: Span,
    pub bytes: Bytes,
}

impl Block {
    /// Makes one block of any number of consecutive records, for the journal. `None` if there are
    /// none.
    pub fn join<'a>(records: impl Iterator<Item = &'a Stored> + Clone) -> Option<Self> {
        let first = records.clone().next()?.position;
        let last = records.clone().last()?.position;
        let span = Span { after: first.previous(), until: last };
        Some(Self { span, bytes: framed(records).into() })
    }

    /// Cuts consecutive records into the groups that the tables store as blocks.
    pub fn cut(records: &[Stored]) -> impl Iterator<Item = &[Stored]> {
        let cells = cut_at_multiples(records, CELL_RECORDS);
        cells.flat_map(|cell| cut_at_multiples(cell, width_for(cell)))
    }

    /// The key of the block that starts at `first`.
    pub fn key(first: Position) -> [u8; 8] {
        first.0.to_be_bytes()
    }

    /// The key of the block that holds `position`, if its cell was cut into blocks of `width`.
    pub fn guess_key(position: Position, width: u64) -> [u8; 8] {
        let blocks_before = position.previous().0 / width;
        Self::key(Position(blocks_before * width + 1))
    }

    /// The value to store for one of the groups that [`Block::cut`] gives.
    pub fn encode(records: &[Stored]) -> Vec<u8> {
        let mut value = framed(records.iter());
        value.push(PLAIN << COUNT_BITS | records.len() as u8);
        value
    }

    /// Reads an entry of the tables.
    pub fn decode(key: &[u8], value: fjall::Slice) -> Result<Self> {
        let malformed = || Error::Damaged("an entry of the log is malformed".into());
        let key = key.try_into().map_err(|_| malformed())?;
        let first = Position(u64::from_be_bytes(key));
        let last_byte = *value.last().ok_or_else(malformed)?;
        let encoding = last_byte >> COUNT_BITS;
        if encoding != PLAIN {
            return Err(Error::Damaged(format!(
                "the block at position {first} has the unknown encoding {encoding}"
            )));
        }
        let count = last_byte % (1 << COUNT_BITS);
        let after = first.previous();
        let until = Position(after.0.saturating_add(count.into()));
        let mut bytes = Bytes::from_owner(value);
        bytes.truncate(bytes.len() - 1);
        Ok(Self { span: Span { after, until }, bytes })
    }

    /// Replaces the content of `ranges` with where each record lies in `self.bytes`.
    pub fn locate_records(&self, ranges: &mut Vec<Range<usize>>) -> Result<()> {
        let base = self.bytes.as_ptr().addr();
        ranges.clear();
        for frame in frames(&self.bytes) {
            let start = frame.as_ptr().addr() - base;
            ranges.push(start..start + frame.len());
        }
        if ranges.len() as u64 != self.span.len() {
            return Err(self.malformed());
        }
        Ok(())
    }

    /// The error for a block that has more or fewer records than its span.
    pub fn malformed(&self) -> Error {
        Error::Damaged(format!("the block that ends at position {} is malformed", self.span.until))
    }

    pub fn records(&self) -> impl Iterator<Item = Stored> {
        let positions = self.span.after.0 + 1..;
        frames(&self.bytes).zip(positions).map(|(bytes, position)| Stored {
            position: Position(position),
            bytes: self.bytes.slice_ref(bytes),
        })
    }
}

fn framed<'a>(records: impl Iterator<Item = &'a Stored> + Clone) -> Vec<u8> {
    let capacity = records.clone().map(|stored| stored.bytes.len() + LENGTH_BYTES).sum();
    let mut bytes = Vec::with_capacity(capacity);
    for stored in records {
        put_frame(&mut bytes, &stored.bytes);
    }
    bytes
}

/// Cuts after each position that is a multiple of `width`.
fn cut_at_multiples(records: &[Stored], width: u64) -> impl Iterator<Item = &[Stored]> {
    records.chunk_by(move |earlier, _| earlier.position.0 % width != 0)
}

/// The largest power of two of the cell's average records that fits a block, and at least 1.
fn width_for(cell: &[Stored]) -> u64 {
    let total_bytes: usize = cell.iter().map(|stored| stored.bytes.len()).sum();
    let average_bytes = total_bytes / cell.len();
    let fitting = (BLOCK_BYTES / average_bytes).max(1);
    CELL_RECORDS.min(1 << fitting.ilog2())
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;

    fn records(positions: RangeInclusive<u64>, size: usize) -> Vec<Stored> {
        let record = |at| Stored { position: Position(at), bytes: vec![at as u8; size].into() };
        positions.map(record).collect()
    }

    fn cuts(positions: RangeInclusive<u64>, size: usize) -> Vec<RangeInclusive<u64>> {
        let records = records(positions, size);
        let span = |block: &[Stored]| block[0].position.0..=block[block.len() - 1].position.0;
        Block::cut(&records).map(span).collect()
    }

    #[test]
    fn small_records_are_cut_at_the_ends_of_cells() {
        assert_eq!(cuts(30..=70, 100), [30..=32, 33..=64, 65..=70]);
    }

    #[test]
    fn larger_records_get_narrower_blocks() {
        assert_eq!(cuts(3..=13, 1500), [3..=4, 5..=8, 9..=12, 13..=13]);
        assert_eq!(cuts(1..=2, 20_000), [1..=1, 2..=2]);
    }

    #[test]
    fn a_key_is_guessed_from_the_width() {
        assert_eq!(Block::guess_key(Position(64), 32), Block::key(Position(33)));
        assert_eq!(Block::guess_key(Position(65), 32), Block::key(Position(65)));
        assert_eq!(Block::guess_key(Position(7), 4), Block::key(Position(5)));
    }

    #[test]
    fn a_block_round_trips() {
        let value = Block::encode(&records(5..=6, 2));
        assert_eq!(value, [2, 5, 5, 2, 6, 6, 2]);
        let block = Block::decode(&Block::key(Position(5)), value.into()).unwrap();
        assert_eq!(block.span, Span { after: Position(4), until: Position(6) });
        let read: Vec<_> =
            block.records().map(|one| (one.position.0, one.bytes.to_vec())).collect();
        assert_eq!(read, [(5, vec![5, 5]), (6, vec![6, 6])]);
        let mut ranges = Vec::new();
        block.locate_records(&mut ranges).unwrap();
        assert_eq!(ranges, [1..3, 4..6]);
    }

    #[test]
    fn malformed_entries_are_damage() {
        let key = Block::key(Position(1));
        assert!(matches!(Block::decode(&key[1..], vec![0].into()), Err(Error::Damaged(_))));
        assert!(matches!(Block::decode(&key, Vec::new().into()), Err(Error::Damaged(_))));
        let one_of_two = Block::decode(&key, vec![1, 9, 2].into()).unwrap();
        assert!(matches!(one_of_two.locate_records(&mut Vec::new()), Err(Error::Damaged(_))));
    }
}
