//! The stored form of an event, the same in every store and in backups.
//!
//! A record is the postcard encoding of [`Record`]. What has been stored must always parse, so the
//! format grows only by [`flags`], each of which may add a frame at the end.
//!
//! - serde writes a record, but [`Record::parse`] reads it by hand, so the two must agree on every
//!   field.
//! - The recorded time comes first and has a fixed width, so a head can be read from a prefix.
//! - A record does not hold its position. It holds its place within its append, so any one record
//!   tells where that append starts and ends.
//!
//! A **frame** is a byte string behind its length, and a **varint** is postcard's encoding of an
//! unsigned number: seven bits a byte, lowest first, with the top bit set on all but the last.

use std::borrow::Cow;
use std::io::Write;

use bytes::{BufMut, Bytes, BytesMut};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Event, EventId, Origin, Position, Recorded, Tag};
use crate::error::{Error, Result};

/// Records are cut from shared buffers of this size. A larger buffer saves allocations, but one
/// surviving record keeps all of it in memory.
const BUFFER_BYTES: usize = 32 << 10;

/// The room reserved for a record's numbers and lengths, so that its buffer need not grow.
const RECORD_OVERHEAD_BYTES: usize = 64;

/// An event's tags are framed on the stack up to this size, and cost an allocation beyond it.
const INLINE_TAG_BYTES: usize = 256;

/// The bits of the number that follows a record's version. Format 1 has only the first.
mod flags {
    /// The id of the retracted event follows. postcard writes this bit for `Some`.
    pub const RETRACTION: u64 = 1;
    /// The event was brought in from another system, with its original time.
    pub const IMPORTED: u64 = 1 << 1;
    /// The event was dropped when the store was copied. The record only keeps its position and time.
    pub const PLACEHOLDER: u64 = 1 << 2;
    /// A frame after the payload holds the metadata of the whole append. Only its first record has one.
    pub const METADATA: u64 = 1 << 3;
    /// The payload has sealed values, and a last frame lists the subjects whose keys open them.
    pub const SEALED: u64 = 1 << 4;

    pub const ALL: u64 = RETRACTION | IMPORTED | PLACEHOLDER | METADATA | SEALED;
}

/// The end of the log: its last position and that event's recorded time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub position: Position,
    pub time: Timestamp,
}

impl Head {
    pub const EMPTY: Self = Self { position: Position::ZERO, time: Timestamp::MIN };

    /// The head of a log that ends with this record. Its first 12 bytes are enough.
    pub fn of(position: Position, record: &[u8]) -> Result<Self> {
        let (second, nanosecond) = postcard::from_bytes(record).map_err(|_| malformed(position))?;
        Ok(Self { position, time: time(second, nanosecond, position)? })
    }

    /// How the record at this head begins.
    pub fn time_bytes(self) -> Vec<u8> {
        [&self.time.as_second().to_le_bytes()[..], &self.time.subsec_nanosecond().to_le_bytes()]
            .concat()
    }

    /// The recorded time of the next append. Times must rise strictly, so it is one nanosecond
    /// after this head if the clock has stood still or gone back.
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
    /// The recorded time has a fixed width, little-endian, because it would be longer as varints.
    second: &'a [u8; 8],
    nanosecond: &'a [u8; 4],
    /// How many events of the same append come before this one, and after it.
    preceding: u32,
    following: u32,
    /// The name is text, but is kept as bytes so that comparing it needs no UTF-8 check.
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
    /// Whether it stands for no event. Readers pass over it.
    #[serde(skip)]
    pub is_placeholder: bool,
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
        let origin = if *origin == Origin::default() { Bytes::new() } else { to_bytes(origin) };
        events.iter().enumerate().map(move |(index, event)| {
            let mut tags = SmallVec::<[u8; INLINE_TAG_BYTES]>::new();
            for tag in &event.tags {
                put_frame(&mut tags, tag.as_bytes());
            }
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
                is_placeholder: false,
            };
            let content = event.name.len() + origin.len() + tags.len() + event.payload.len();
            let size = content + RECORD_OVERHEAD_BYTES;
            if buffer.capacity() < size {
                *buffer = BytesMut::with_capacity(size.max(BUFFER_BYTES));
            }
            put(buffer.writer(), &record);
            let position = Position(after.0 + 1 + index as u64);
            Self { position, bytes: buffer.split().freeze() }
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

    /// A copy of a well-formed record, with another recorded time.
    pub fn with_time(&self, time: Timestamp) -> Self {
        let mut bytes = Head { position: self.position, time }.time_bytes();
        bytes.extend_from_slice(&self.bytes[bytes.len()..]);
        Self { position: self.position, bytes: bytes.into() }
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
    /// Decodes a record by hand. Every reader does this for every record, and through serde it took
    /// a fifth of a replay's time.
    #[inline(always)]
    pub fn parse(mut bytes: &'a [u8], position: Position) -> Result<Self> {
        Self::take(&mut bytes).ok_or_else(|| malformed(position))
    }

    #[inline(always)]
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        // The fields must be taken in the order in which `Record` declares them.
        let second = rest.split_off(..8)?.as_array()?;
        let nanosecond = rest.split_off(..4)?.as_array()?;
        let preceding = varint(rest)?.try_into().ok()?;
        let following = varint(rest)?.try_into().ok()?;
        let name = frame(rest)?;
        let version = varint(rest)?.try_into().ok()?;
        let flags = varint(rest)?;
        let retracts = if flags & flags::RETRACTION != 0 {
            let position = Position(varint(rest)?);
            let part = varint(rest)?;
            Some(EventId { position, part })
        } else {
            None
        };
        let origin = frame(rest)?;
        let tags = frame(rest)?;
        let payload = frame(rest)?;
        if flags > flags::RETRACTION {
            skip_extensions(flags, rest)?;
        }
        Some(Self {
            second,
            nanosecond,
            preceding,
            following,
            name,
            version,
            retracts,
            origin,
            tags,
            payload,
            is_placeholder: flags & flags::PLACEHOLDER != 0,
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

    /// The correlation id. Only the first two fields of the [`Origin`] are decoded, with no copy.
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
        let time = time(*self.second, *self.nanosecond, id.position)?;
        Ok(Recorded { id, append, time, origin })
    }
}

/// Takes the frames that `flags` announces. `None` if one is cut short, or a flag is unknown.
#[cold]
fn skip_extensions(flags: u64, rest: &mut &[u8]) -> Option<()> {
    if flags & !flags::ALL != 0 {
        return None;
    }
    for flag in [flags::METADATA, flags::SEALED] {
        if flags & flag != 0 {
            frame(rest)?;
        }
    }
    Some(())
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

/// Takes one frame off the front of `rest`. Returns `None` if it is cut short.
#[inline]
pub(crate) fn frame<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint(rest)?.try_into().ok()?;
    rest.split_off(..length)
}

/// Takes one varint off the front of `rest`. Nearly all of ours have one or two bytes, so only
/// those cases are inlined.
#[inline]
pub(crate) fn varint(rest: &mut &[u8]) -> Option<u64> {
    let (number, after) = match *rest {
        [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
        [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        longer => long_varint(longer)?,
    };
    *rest = after;
    Some(number)
}

#[inline(never)]
fn long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    postcard::take_from_bytes(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: EventId = EventId { position: Position(300), part: 4 };

    fn recorded_time() -> Timestamp {
        Timestamp::new(0x0102, 0x0304).unwrap()
    }

    /// An append at positions 401 and 402: a tagged retraction, and then a bare event.
    fn append(origin: &Origin) -> Vec<Stored> {
        let tagged =
            Event::new("Sold", [9, 8]).tagged(Tag::join("t", "2")).tagged(Tag::join("s", "1"));
        let events = [Event { version: 3, retracts: Some(TARGET), ..tagged }, Event::new("X", [])];
        Stored::append(&events, Position(400), recorded_time(), origin, &mut BytesMut::new())
            .collect()
    }

    fn origin() -> Origin {
        Origin { user: Some("u".into()), correlation: Some("k".into()), causation: None }
    }

    /// Stores hold these bytes. If this fails, mend the code and leave the expected value alone.
    #[test]
    fn the_bytes_of_a_record_are_pinned() {
        let fields: [&[u8]; _] = [
            b"\x02\x01\0\0\0\0\0\0",       // second
            b"\x04\x03\0\0",               // nanosecond
            b"\x00\x01",                   // preceding, following
            b"\x04Sold\x03",               // name, version
            b"\x01\xac\x02\x04",           // retracts
            b"\x07\x01\x01u\x01\x01k\x00", // origin
            b"\x08\x03s:1\x03t:2",         // tags
            b"\x02\x09\x08",               // payload
        ];
        assert_eq!(append(&origin())[0].bytes, fields.concat());
        let bare = b"\x02\x01\0\0\0\0\0\0\x04\x03\0\0\x01\x00\x01X\0\0\0\0\0";
        assert_eq!(append(&Origin::default())[1].bytes, &bare[..]);
    }

    #[test]
    fn a_record_reads_back_as_it_was_written() {
        let records = append(&origin());
        let record = records[0].record().unwrap();
        assert_eq!(record.name(), "Sold");
        assert_eq!(record.version, 3);
        assert_eq!(record.retracts, Some(TARGET));
        assert!(record.tags().eq([b"s:1", b"t:2"]));
        assert_eq!(record.correlation(), Some("k"));
        assert_eq!(record.payload, [9, 8]);

        for (stored, position) in records.iter().zip([401, 402].map(Position)) {
            assert_eq!(stored.head().unwrap(), Head { position, time: recorded_time() });
            assert_eq!(stored.append_start().unwrap(), Position(401));
            assert_eq!(stored.append_end().unwrap(), Position(402));
            let recorded = stored.record().unwrap().recorded(position.into()).unwrap();
            assert_eq!(recorded.append(), Position(401));
            assert_eq!(recorded.origin.as_deref(), Some(&origin()));
        }
    }

    #[test]
    fn a_record_that_is_cut_anywhere_is_damaged() {
        let bytes = &append(&origin())[0].bytes;
        for end in 0..bytes.len() {
            assert!(matches!(Record::parse(&bytes[..end], Position(1)), Err(Error::Damaged(_))));
        }
    }

    #[test]
    fn recorded_times_rise_even_if_the_clock_does_not() {
        let at = |nanosecond| Timestamp::new(0, nanosecond).unwrap();
        let head = Head { position: Position(1), time: at(5) };
        assert_eq!([9, 5, 2].map(|clock| head.next_time(at(clock))), [at(9), at(6), at(6)]);
    }

    #[test]
    fn varints_of_each_length_agree_with_postcard() {
        let cases: [(u64, &[u8]); _] = [
            (0, b"\x00"),
            (127, b"\x7f"),
            (128, b"\x80\x01"),
            (16_383, b"\xff\x7f"),
            (16_384, b"\x80\x80\x01"),
            (u64::MAX, b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
        ];
        for (number, bytes) in cases {
            assert_eq!(to_bytes(&number), bytes);
            let followed = [bytes, b"rest"].concat();
            let mut rest = &followed[..];
            assert_eq!(varint(&mut rest), Some(number));
            assert_eq!(rest, b"rest");
            assert_eq!(varint(&mut &bytes[..bytes.len() - 1]), None);
        }
    }

    #[test]
    fn frames_end_before_one_that_is_cut_short() {
        let mut bytes = Vec::new();
        for content in ["xy", "", "z"] {
            put_frame(&mut bytes, content.as_bytes());
        }
        assert_eq!(bytes, b"\x02xy\x00\x01z");
        assert!(frames(&bytes).eq(["xy", "", "z"].map(str::as_bytes)));
        assert!(frames(&bytes[..5]).eq(["xy", ""].map(str::as_bytes)));
    }
}
