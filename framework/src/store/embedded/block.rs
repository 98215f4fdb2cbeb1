//! Records are packed into blocks, because the LSM tree's cost is per key.

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::raw::record::{frames, put_frame};
use crate::raw::{Position, Span, Stored};
use crate::store::missing;

/// The size that a block should not exceed.
const BLOCK_BYTES: usize = 8 << 10;
/// The log is cut into cells of this many records, and a cell into blocks by halving. So a block's
/// key can be guessed, and read at once. A seek costs several times as much.
pub(super) const CELL: u64 = 32;

/// Consecutive records, one frame each. In the tree its key is its first position, and its value
/// ends with one byte for the number of records.
#[derive(Clone)]
pub(super) struct Block {
    pub span: Span,
    pub bytes: Bytes,
}

fn framed<'a>(records: impl Iterator<Item = &'a Stored> + Clone) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(records.clone().map(|stored| stored.bytes.len() + 4).sum());
    records.for_each(|stored| put_frame(&mut bytes, &stored.bytes));
    bytes
}

impl Block {
    /// `None` if there are no records.
    pub fn join<'a>(records: impl Iterator<Item = &'a Stored> + Clone) -> Option<Self> {
        let first = records.clone().next()?.position;
        let last = records.clone().last()?.position;
        Some(Self {
            span: Span { after: first.previous(), until: last },
            bytes: framed(records).into(),
        })
    }

    /// The keys and values for consecutive records.
    pub fn entries(records: &[Stored]) -> impl Iterator<Item = ([u8; 8], fjall::Slice)> {
        let cut = |records, width: u64| {
            <[Stored]>::chunk_by(records, move |last, _| last.position.0 % width != 0)
        };
        let blocks = cut(records, CELL).flat_map(move |cell| {
            let average = cell.iter().map(|stored| stored.bytes.len()).sum::<usize>() / cell.len();
            cut(cell, CELL.min(1 << (BLOCK_BYTES / average).max(1).ilog2()))
        });
        blocks.map(|records| {
            let mut value = framed(records.iter());
            value.push(records.len() as u8);
            (Self::key(records[0].position), value.into())
        })
    }

    pub fn key(first: Position) -> [u8; 8] {
        first.0.to_be_bytes()
    }

    pub fn from_entry(entry: fjall::Guard) -> Result<Self> {
        let (key, value) = entry.into_inner()?;
        Self::new(&key, value)
    }

    fn new(key: &[u8], value: fjall::Slice) -> Result<Self> {
        let (Ok(first), Some(&count)) = (key.try_into().map(u64::from_be_bytes), value.last())
        else {
            return Err(Error::Damaged("an entry of the log is malformed".into()));
        };
        let after = Position(first).previous();
        let mut bytes = Bytes::from_owner(value);
        bytes.truncate(bytes.len() - 1);
        Ok(Self {
            span: Span { after, until: Position(after.0.saturating_add(count.into())) },
            bytes,
        })
    }

    /// The block that holds a position, or one before it if that is missing. `width` guesses how
    /// many records that has, and is corrected.
    pub fn find(
        log: &fjall::Keyspace,
        position: Position,
        width: &mut u64,
    ) -> Result<Option<Self>> {
        let key = |width| Self::key(Position(position.previous().0 / width * width + 1));
        for _ in 0..3 {
            let guess = key(*width);
            let block = log.get(guess)?.map(|value| Self::new(&guess, value)).transpose()?;
            *width = block.as_ref().map_or(CELL, |block| block.span.len().next_power_of_two());
            if block.as_ref().is_some_and(|block| block.span.holds(position)) {
                return Ok(block);
            }
        }
        log.range(key(CELL)..=Self::key(position)).next_back().map(Self::from_entry).transpose()
    }

    /// The blocks of a span that begins and ends with one.
    pub fn all(log: &fjall::Keyspace, mut span: Span) -> impl Iterator<Item = Result<Self>> {
        let mut blocks = log.range(Self::key(span.after.next())..).map(Self::from_entry);
        let mut next = move |span: &mut Span| {
            let block = blocks.next().transpose()?.filter(|block| block.span.after == span.after);
            let block = block.ok_or_else(|| missing(span.after.next()))?;
            span.after = block.span.until;
            Ok(block)
        };
        std::iter::from_fn(move || (!span.is_empty()).then(|| next(&mut span)))
    }

    /// Replaces `places` with where each record lies in the block.
    pub fn locate(&self, places: &mut Vec<std::ops::Range<usize>>) -> Result<()> {
        let start = self.bytes.as_ptr().addr();
        let place = |frame: &[u8]| {
            frame.as_ptr().addr() - start..frame.as_ptr().addr() - start + frame.len()
        };
        places.clear();
        places.extend(frames(&self.bytes).map(place));
        if places.len() as u64 == self.span.len() {
            return Ok(());
        }
        Err(Error::Damaged(format!(
            "the block that ends at position {} is malformed",
            self.span.until
        )))
    }

    pub fn records(&self) -> impl Iterator<Item = Stored> {
        frames(&self.bytes).zip(self.span.after.0 + 1..).map(|(bytes, at)| Stored {
            position: Position(at),
            bytes: self.bytes.slice_ref(bytes),
        })
    }
}
