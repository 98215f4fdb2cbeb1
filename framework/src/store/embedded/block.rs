//! Records are packed into blocks, because the LSM tree's cost is per key.

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::raw::record::{frames, put_frame};
use crate::raw::{Position, Span, Stored};
use crate::store::missing;

/// A block is closed once it reaches this size.
const BLOCK_BYTES: usize = 8 << 10;
/// A block also begins after every multiple of this, so most records are found by one point read.
/// A seek costs several times as much, because it opens a block in every run of the tree.
const CELL: u64 = 32;

/// Consecutive records, one frame each. In the tree its key is its first position, and its value
/// ends with one byte for the number of records.
#[derive(Clone)]
pub(super) struct Block {
    pub span: Span,
    pub bytes: Bytes,
}

impl Block {
    pub fn pack<'a>(records: impl Iterator<Item = &'a Stored> + Clone) -> Vec<Self> {
        let mut bytes =
            Vec::with_capacity(records.clone().map(|record| record.bytes.len() + 3).sum());
        let mut places = Vec::<(Span, std::ops::Range<usize>)>::new();
        for record in records {
            let start = bytes.len();
            put_frame(&mut bytes, &record.bytes);
            match places
                .last_mut()
                .filter(|(span, place)| span.until.0 % CELL != 0 && place.len() < BLOCK_BYTES)
            {
                Some((span, place)) => (span.until, place.end) = (record.position, bytes.len()),
                None => places.push((Span::only(record.position), start..bytes.len())),
            }
        }
        let bytes = Bytes::from(bytes);
        places.into_iter().map(|(span, place)| Self { span, bytes: bytes.slice(place) }).collect()
    }

    pub fn key(first: Position) -> [u8; 8] {
        first.0.to_be_bytes()
    }

    pub fn to_entry(&self) -> ([u8; 8], fjall::Slice) {
        let count = (self.span.until.0 - self.span.after.0) as u8;
        (Self::key(self.span.after.next()), [&self.bytes[..], &[count]].concat().into())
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

    /// The block that holds a position, or one before it if that is missing.
    pub fn find(log: &fjall::Keyspace, position: Position) -> Result<Option<Self>> {
        let cell = Self::key(Position(position.previous().0 / CELL * CELL + 1));
        match log.get(cell)?.map(|value| Self::new(&cell, value)).transpose()? {
            Some(block) if block.span.holds(position) => Ok(Some(block)),
            _ => {
                log.range(cell..=Self::key(position)).next_back().map(Self::from_entry).transpose()
            }
        }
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
        if places.len() as u64 == self.span.until.0 - self.span.after.0 {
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
