//! The stored form of an event, the same in every store.

use std::borrow::Cow;
use std::io::Write;

use bytes::{BufMut, Bytes, BytesMut};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Event, EventId, Origin, Position, Recorded, Tag};
use crate::error::{Error, Result};

/// The end of the log: its last position and that event's recorded time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub position: Position,
    pub time: Timestamp,
}

impl Head {
    pub const EMPTY: Self = Self { position: Position::ZERO, time: Timestamp::MIN };

    /// The head of a log that ends with this record. Its first 16 bytes are enough.
    pub fn of(position: Position, record: &[u8]) -> Result<Self> {
        let (second, nanosecond) = postcard::from_bytes(record).map_err(|_| malformed(position))?;
        Ok(Self { position, time: time(second, nanosecond, position)? })
    }

    /// The recorded time of the next append: the clock, unless that has not passed this head.
    pub fn next_time(self, clock: Timestamp) -> Timestamp {
        if clock > self.time {
            return clock;
        }
        self.time.checked_add(jiff::SignedDuration::from_nanos(1)).unwrap_or(self.time)
    }
}

/// One record's bytes, and where they are.
#[derive(Debug, Clone)]
pub(crate) struct Stored {
    pub position: Position,
    pub bytes: Bytes,
}

/// A record's fields. Their order and types are the storage format.
#[derive(Debug, Serialize)]
pub(crate) struct Record<'a> {
    /// Little-endian, since they would be long as varints.
    second: &'a [u8; 8],
    nanosecond: &'a [u8; 4],
    /// How many events of the same append come before this one, and after it.
    preceding: u32,
    following: u32,
    /// Text, which readers only compare.
    #[serde(with = "serde_bytes")]
    pub name: &'a [u8],
    pub version: u32,
    pub retracts: Option<EventId>,
    /// An encoded [`Origin`], or nothing if it is empty.
    #[serde(with = "serde_bytes")]
    origin: &'a [u8],
    /// One frame per tag.
    #[serde(with = "serde_bytes")]
    tags: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub payload: &'a [u8],
}

impl Stored {
    /// The records of one append that follows `after`. They are cut from `buffer`.
    pub fn append(
        events: &[Event],
        after: Position,
        time: Timestamp,
        origin: &Origin,
        buffer: &mut BytesMut,
    ) -> impl Iterator<Item = Self> {
        const CHUNK: usize = 32 << 10;
        let origin = if *origin == Origin::default() { Bytes::new() } else { to_bytes(origin) };
        events.iter().enumerate().map(move |(index, event)| {
            let mut tags = SmallVec::<[u8; 256]>::new();
            event.tags.iter().for_each(|tag| put_frame(&mut tags, tag.as_bytes()));
            let record = Record {
                second: &time.as_second().to_le_bytes(),
                nanosecond: &time.subsec_nanosecond().to_le_bytes(),
                preceding: index as u32,
                following: (events.len() - 1 - index) as u32,
                name: event.name.as_bytes(),
                version: event.version,
                retracts: event.retracts,
                origin: &origin,
                tags: &tags,
                payload: &event.payload,
            };
            let size = event.name.len() + origin.len() + tags.len() + event.payload.len() + 64;
            if buffer.capacity() < size {
                *buffer = BytesMut::with_capacity(size.max(CHUNK));
            }
            put(buffer.writer(), &record);
            Self { position: Position(after.0 + 1 + index as u64), bytes: buffer.split().freeze() }
        })
    }

    #[inline(always)]
    pub fn record(&self) -> Result<Record<'_>> {
        Record::parse(&self.bytes, self.position)
    }

    /// The head of a log that ends with this record.
    pub fn head(&self) -> Result<Head> {
        Head::of(self.position, &self.bytes)
    }

    /// The position of the first event of this record's append.
    pub fn append_start(&self) -> Result<Position> {
        Ok(Position(self.position.0.saturating_sub(self.record()?.preceding.into())))
    }

    /// The position of the last event of this record's append.
    pub fn append_end(&self) -> Result<Position> {
        Ok(Position(self.position.0 + u64::from(self.record()?.following)))
    }
}

impl<'a> Record<'a> {
    /// Every reader does this for every record, and through serde it took a fifth of a replay.
    #[inline(always)]
    pub fn parse(mut bytes: &'a [u8], position: Position) -> Result<Self> {
        Self::take(&mut bytes).ok_or_else(|| malformed(position))
    }

    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            second: rest.split_off(..8)?.as_array()?,
            nanosecond: rest.split_off(..4)?.as_array()?,
            preceding: varint(rest)?.try_into().ok()?,
            following: varint(rest)?.try_into().ok()?,
            name: frame(rest)?,
            version: varint(rest)?.try_into().ok()?,
            retracts: match varint(rest)? {
                0 => None,
                _ => Some(EventId { position: Position(varint(rest)?), part: varint(rest)? }),
            },
            origin: frame(rest)?,
            tags: frame(rest)?,
            payload: frame(rest)?,
        })
    }

    pub fn name(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name)
    }

    #[inline]
    pub fn tags(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        frames(self.tags)
    }

    #[inline]
    pub fn has(&self, tag: &Tag) -> bool {
        self.tags().any(|stored| stored == tag.as_bytes())
    }

    #[inline]
    pub fn correlation(&self) -> Option<&'a str> {
        let (_user, correlation): (Option<&str>, _) = postcard::from_bytes(self.origin).ok()?;
        correlation
    }

    #[inline(always)]
    pub fn recorded(&self, id: EventId) -> Result<Recorded> {
        let origin = match self.origin {
            [] => None,
            bytes => Some(postcard::from_bytes(bytes).map_err(|_| malformed(id.position))?),
        };
        let append = Position(id.position.0.saturating_sub(self.preceding.into()));
        Ok(Recorded {
            id,
            append,
            time: time(*self.second, *self.nanosecond, id.position)?,
            origin,
        })
    }
}

#[inline]
fn time(second: [u8; 8], nanosecond: [u8; 4], position: Position) -> Result<Timestamp> {
    Timestamp::new(i64::from_le_bytes(second), i32::from_le_bytes(nanosecond))
        .map_err(|_| malformed(position))
}

#[cold]
fn malformed(position: Position) -> Error {
    Error::Damaged(format!("the record at position {position} is malformed"))
}

/// Encodes one of our own types onto the end of `out`.
#[inline]
pub(crate) fn put(out: impl Write, value: &impl Serialize) {
    postcard::to_io(value, out).expect("our own types always encode");
}

/// Encodes one of our own types.
pub(crate) fn to_bytes(value: &impl Serialize) -> Bytes {
    let mut bytes = Vec::new();
    put(&mut bytes, value);
    bytes.into()
}

/// Decodes one of our own types.
pub(crate) fn from_bytes<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| {
        Error::Damaged(format!("a stored {} is malformed", std::any::type_name::<T>()))
    })
}

/// Appends `bytes` behind their length.
#[inline]
pub(crate) fn put_frame(out: impl Write, bytes: &[u8]) {
    put(out, &serde_bytes::Bytes::new(bytes));
}

/// Reads back what [`put_frame`] wrote.
#[inline]
pub(crate) fn frames(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || frame(&mut rest))
}

#[inline]
pub(crate) fn frame<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint(rest)?.try_into().ok()?;
    rest.split_off(..length)
}

/// Takes one of postcard's numbers off the front. Nearly all of ours have one byte or two.
#[inline]
pub(crate) fn varint(rest: &mut &[u8]) -> Option<u64> {
    let number;
    (number, *rest) = match *rest {
        [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
        [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        longer => long_varint(longer)?,
    };
    Some(number)
}

#[inline(never)]
fn long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    postcard::take_from_bytes(bytes).ok()
}
