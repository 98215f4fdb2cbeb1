//! The backup file: a first line that names the format, and then checksummed frames.
//!
//! A frame is one byte for its kind, the length of its body, the body, and a checksum of those
//! three. Each checksum is seeded with the one before, so no frame can be lost, repeated or moved
//! unnoticed. The last frame marks the end, so neither can the file be cut short.
//!
//! A file that cannot be read gives [`Error::File`], and a malformed one [`Error::Invalid`].

use std::io::{BufRead, Read};
use std::path::Path;

use bytes::Bytes;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, Result};
use crate::raw::record::{frame, put_frame, to_bytes, varint};
use crate::raw::{Position, Stored};
use crate::store::{FORMAT, StateKey, readable_format};

/// The first line is this text and the format's version.
const FIRST_LINE: &str = "bailiwick backup ";
/// The search for the first line's end stops here, so that a wrong file is refused at once.
const MAX_FIRST_LINE_BYTES: u64 = 40;

const KIND_START: u8 = b'H';
const KIND_STATE: u8 = b'S';
const KIND_EVENTS: u8 = b'E';
const KIND_END: u8 = b'Z';

/// The kind, and the body's length as a little-endian `u64`.
const HEADER_BYTES: usize = 9;
const CHECKSUM_BYTES: usize = 8;

/// A frame that claims more is damaged: this exceeds a full page followed by the largest append.
const MAX_FRAME_BYTES: u64 = 1 << 30;
/// The most memory that is reserved on the word of a length, which may be damaged. It is enough for
/// a usual page of records to be read without growing the buffer.
const MAX_RESERVED_BYTES: u64 = 2 << 20;

pub(super) enum BackupFrame {
    /// The head that the backup was made at.
    Start(Position),
    /// Keys and values of the keyed state.
    State(Vec<(StateKey, Bytes)>),
    /// The records of whole appends. Positions are not written, since they count up from 1.
    Events(Vec<Stored>),
    End,
}

/// Encodes the frames of one backup, in order.
#[derive(Default)]
pub(super) struct BackupEncoder {
    /// The checksum of the last frame, which seeds the next.
    checksum: u64,
}

impl BackupEncoder {
    pub fn encode(&mut self, frame: &BackupFrame) -> Bytes {
        let mut out = Vec::new();
        let mut body = Vec::new();
        let kind = match frame {
            BackupFrame::Start(head) => {
                out.extend(format!("{FIRST_LINE}{FORMAT}\n").bytes());
                body.extend(to_bytes(head));
                KIND_START
            }
            BackupFrame::State(entries) => {
                for (key, value) in entries {
                    put_frame(&mut body, &key.0);
                    put_frame(&mut body, value);
                }
                KIND_STATE
            }
            BackupFrame::Events(records) => {
                for stored in records {
                    put_frame(&mut body, &stored.bytes);
                }
                KIND_EVENTS
            }
            BackupFrame::End => KIND_END,
        };
        // The first line is not covered by the checksum.
        let frame_start = out.len();
        out.push(kind);
        out.extend((body.len() as u64).to_le_bytes());
        out.extend_from_slice(&body);
        self.checksum = xxh3_64_with_seed(&out[frame_start..], self.checksum);
        out.extend(self.checksum.to_le_bytes());
        out.into()
    }
}

/// The error for a backup whose content is wrong.
pub(super) fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the backup cannot be used: {problem}"))
}

/// The byte strings that make up a body. `None` if the last is cut short.
fn split(body: &Bytes) -> Option<Vec<Bytes>> {
    let mut parts = Vec::new();
    let mut rest = &body[..];
    while !rest.is_empty() {
        parts.push(body.slice_ref(frame(&mut rest)?));
    }
    Some(parts)
}

/// Reads the frames of one backup, and verifies their checksums.
pub(super) struct BackupDecoder<'a, R> {
    input: R,
    /// The file that `input` reads, for errors.
    path: &'a Path,
    checksum: u64,
    /// The position of the last record that has been read.
    position: Position,
}

impl<'a, R: BufRead> BackupDecoder<'a, R> {
    /// Reads the first line, and refuses any format but this release's.
    pub fn new(mut input: R, path: &'a Path) -> Result<Self> {
        let mut line = Vec::new();
        let mut start = input.by_ref().take(MAX_FIRST_LINE_BYTES);
        start.read_until(b'\n', &mut line).map_err(|error| Error::file(path, error))?;
        let version =
            line.strip_prefix(FIRST_LINE.as_bytes()).and_then(|rest| rest.strip_suffix(b"\n"));
        let Some(version) = version else {
            return Err(malformed("it is not a Bailiwick backup"));
        };
        // Every backup of format 1 is also one of format 2.
        readable_format(version)?;
        Ok(Self { input, path, checksum: 0, position: Position::ZERO })
    }

    /// The checksum of the last frame that was read. It depends on all the frames before it too.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    pub fn next(&mut self) -> Result<BackupFrame> {
        let (kind, body) = self.read_verified()?;
        match kind {
            KIND_START => {
                let mut rest = &body[..];
                let head = varint(&mut rest).filter(|_| rest.is_empty());
                head.map(Position).map(BackupFrame::Start).ok_or_else(|| self.damaged())
            }
            KIND_STATE => {
                let parts = split(&body).filter(|parts| parts.len().is_multiple_of(2));
                let pairs = parts.ok_or_else(|| self.damaged())?.into_iter().tuples();
                let entries = pairs.map(|(key, value)| (StateKey(key.to_vec()), value));
                Ok(BackupFrame::State(entries.collect()))
            }
            KIND_EVENTS => {
                let mut records = Vec::new();
                for bytes in split(&body).ok_or_else(|| self.damaged())? {
                    self.position = self.position.next();
                    records.push(Stored { position: self.position, bytes });
                }
                Ok(BackupFrame::Events(records))
            }
            KIND_END if body.is_empty() && self.is_at_end()? => Ok(BackupFrame::End),
            _ => Err(malformed("it has something that does not belong in it")),
        }
    }

    fn damaged(&self) -> Error {
        malformed(format_args!("it is damaged after event {}", self.position))
    }

    /// Reads one frame, and returns its kind and body if its checksum is right.
    fn read_verified(&mut self) -> Result<(u8, Bytes)> {
        let mut frame = Vec::new();
        self.read_onto(&mut frame, HEADER_BYTES as u64)?;
        let kind = frame[0];
        let length = u64::from_le_bytes(*frame.last_chunk().expect("the header has been read"));
        self.read_onto(&mut frame, length.saturating_add(CHECKSUM_BYTES as u64))?;

        let body_end = HEADER_BYTES + length as usize;
        self.checksum = xxh3_64_with_seed(&frame[..body_end], self.checksum);
        if frame[body_end..] != self.checksum.to_le_bytes() {
            return Err(self.damaged());
        }
        Ok((kind, Bytes::from(frame).slice(HEADER_BYTES..body_end)))
    }

    /// Appends exactly `count` bytes to `out`. Memory grows only with the bytes that are really
    /// there, whatever length a frame claims.
    fn read_onto(&mut self, out: &mut Vec<u8>, count: u64) -> Result<()> {
        if count > MAX_FRAME_BYTES {
            return Err(malformed("it is damaged"));
        }
        out.reserve(count.min(MAX_RESERVED_BYTES) as usize + CHECKSUM_BYTES);
        let read = self.input.by_ref().take(count).read_to_end(out);
        let read = read.map_err(|error| Error::file(self.path, error))?;
        if (read as u64) < count {
            return Err(malformed("it is cut short"));
        }
        Ok(())
    }

    fn is_at_end(&mut self) -> Result<bool> {
        let rest = self.input.fill_buf().map_err(|error| Error::file(self.path, error))?;
        Ok(rest.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    fn events(contents: &[&'static str]) -> BackupFrame {
        let stored = |content: &&'static str| Stored {
            position: Position::ZERO,
            bytes: Bytes::from(*content),
        };
        BackupFrame::Events(contents.iter().map(stored).collect())
    }

    fn encoded() -> [Bytes; 5] {
        let frames = [
            BackupFrame::Start(Position(3)),
            BackupFrame::State(vec![(StateKey(b"key".into()), "value".into())]),
            events(&["a", "bc"]),
            events(&["d"]),
            BackupFrame::End,
        ];
        let mut encoder = BackupEncoder::default();
        frames.map(|frame| encoder.encode(&frame))
    }

    /// Describes each thing that the backup holds.
    fn decode(input: impl BufRead) -> Result<Vec<String>> {
        let mut decoder = BackupDecoder::new(input, Path::new("backup"))?;
        let mut found = Vec::new();
        loop {
            match decoder.next()? {
                BackupFrame::Start(head) => found.push(format!("head {head}")),
                BackupFrame::State(entries) => {
                    for (key, value) in entries {
                        found.push(format!("{} = {}", key.0.escape_ascii(), value.escape_ascii()));
                    }
                }
                BackupFrame::Events(records) => {
                    for Stored { position, bytes } in records {
                        found.push(format!("{position}: {}", bytes.escape_ascii()));
                    }
                }
                BackupFrame::End => return Ok(found),
            }
        }
    }

    #[track_caller]
    fn assert_malformed(parts: &[&[u8]], problem: &str) {
        let Err(Error::Invalid(message)) = decode(&parts.concat()[..]) else {
            panic!("it was not refused as invalid")
        };
        assert_eq!(message, format!("the backup cannot be used: {problem}"));
    }

    #[test]
    fn frames_read_back_with_positions_that_count_from_one() {
        let found = decode(&encoded().concat()[..]).unwrap();
        assert_eq!(found, ["head 3", "key = value", "1: a", "2: bc", "3: d"]);
    }

    #[test]
    fn no_frame_can_be_lost_repeated_or_moved() {
        let [start, state, first, second, end] = &encoded();
        assert_malformed(&[start, state, first, end], "it is damaged after event 2");
        assert_malformed(&[start, state, state, first, second, end], "it is damaged after event 0");
        assert_malformed(&[start, state, second, first, end], "it is damaged after event 0");
        assert_malformed(&[start, state, first, second], "it is cut short");
    }

    #[test]
    fn a_wrong_length_or_ending_is_refused() {
        let frames = encoded();
        assert_malformed(&[&frames[0], b"E", &u64::MAX.to_le_bytes()], "it is damaged");
        assert_malformed(&[&frames.concat(), b"x"], "it has something that does not belong in it");
    }

    #[test]
    fn the_first_line_must_name_this_format() {
        assert_malformed(&[b"hello\n"], "it is not a Bailiwick backup");
        let newer = decode(&b"bailiwick backup 99\n"[..]);
        assert!(matches!(newer, Err(Error::Format { found, .. }) if found == "99"));
    }

    #[test]
    fn a_failed_read_at_any_point_keeps_its_io_error() {
        struct FailingInput;

        impl Read for FailingInput {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::ErrorKind::TimedOut.into())
            }
        }

        let whole = encoded().concat();
        for end in 0..=whole.len() {
            let error = decode(io::BufReader::new(whole[..end].chain(FailingInput))).unwrap_err();
            let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
            assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::TimedOut), "{error}");
        }
    }
}
