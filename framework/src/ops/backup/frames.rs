//! The backup file: a first line, then checksummed frames.

use std::io::{BufRead, Read};

use bytes::Bytes;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, Result};
use crate::raw::record::{frames, from_bytes, put_frame, to_bytes};
use crate::raw::{Position, Stored};
use crate::store::{FORMAT, StateKey};

const FIRST_LINE: &str = "bailiwick backup ";

pub(super) enum Frame {
    /// The head that the backup was made at.
    Start(Position),
    State(Vec<(StateKey, Bytes)>),
    Events(Vec<Stored>),
    End,
}

/// Each checksum is seeded with the one before, so no frame can be lost, repeated or moved.
#[derive(Default)]
pub(super) struct Chain {
    pub checksum: u64,
    events: u64,
}

impl Chain {
    pub fn write(&mut self, frame: &Frame) -> Bytes {
        let mut out = Vec::new();
        let mut body = Vec::new();
        let kind = match frame {
            Frame::Start(head) => {
                out.extend(format!("{FIRST_LINE}{FORMAT}\n").bytes());
                body.extend(to_bytes(head));
                b'H'
            }
            Frame::State(entries) => {
                entries
                    .iter()
                    .flat_map(|(key, value)| [&*key.0, value])
                    .for_each(|bytes| put_frame(&mut body, bytes));
                b'S'
            }
            Frame::Events(records) => {
                records.iter().for_each(|stored| put_frame(&mut body, &stored.bytes));
                b'E'
            }
            Frame::End => b'Z',
        };
        let start = out.len();
        out.push(kind);
        out.extend((body.len() as u64).to_le_bytes());
        out.extend_from_slice(&body);
        self.checksum = xxh3_64_with_seed(&out[start..], self.checksum);
        out.extend(self.checksum.to_le_bytes());
        out.into()
    }
}

pub(super) fn refusal(problem: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the backup cannot be used: {problem}"))
}

pub(super) struct Frames<R> {
    input: R,
    pub chain: Chain,
}

impl<R: BufRead> Frames<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let mut line = Vec::new();
        (&mut input).take(40).read_until(b'\n', &mut line).map_err(refusal)?;
        match line.strip_prefix(FIRST_LINE.as_bytes()).and_then(|rest| rest.strip_suffix(b"\n")) {
            Some(found) if found == FORMAT.to_string().as_bytes() => {
                Ok(Self { input, chain: Chain::default() })
            }
            Some(found) => {
                Err(Error::Format { found: found.escape_ascii().to_string(), supported: FORMAT })
            }
            None => Err(refusal("it is not a Bailiwick backup")),
        }
    }

    /// Memory grows only with the bytes that are really there, whatever length a frame claims.
    fn take(&mut self, count: u64, out: &mut Vec<u8>) -> Result<()> {
        /// Above the largest append with a page before it.
        const LARGEST: u64 = 1 << 30;
        if count > LARGEST {
            return Err(refusal("it is damaged"));
        }
        out.reserve(count.min(2 << 20) as usize + 8);
        let read = (&mut self.input).take(count).read_to_end(out).map_err(refusal)?;
        if read as u64 == count { Ok(()) } else { Err(refusal("it is cut short")) }
    }

    pub fn next(&mut self) -> Result<Frame> {
        let mut frame = Vec::new();
        self.take(9, &mut frame)?;
        let length = frame.last_chunk().map_or(0, |length| u64::from_le_bytes(*length));
        self.take(length.saturating_add(8), &mut frame)?;
        let frame = Bytes::from(frame);
        let end = 9 + length as usize;
        self.chain.checksum = xxh3_64_with_seed(&frame[..end], self.chain.checksum);
        if frame[end..] != self.chain.checksum.to_le_bytes() {
            return Err(refusal(format_args!("it is damaged after event {}", self.chain.events)));
        }
        let parts = frames(&frame[9..end]).map(|part| frame.slice_ref(part));
        Ok(match frame[0] {
            b'H' => Frame::Start(from_bytes(&frame[9..end]).map_err(refusal)?),
            b'S' => Frame::State(
                parts.tuples().map(|(key, value)| (StateKey(key.to_vec()), value)).collect(),
            ),
            b'E' => Frame::Events(
                parts
                    .map(|bytes| {
                        self.chain.events += 1;
                        Stored { position: Position(self.chain.events), bytes }
                    })
                    .collect(),
            ),
            b'Z' if self.input.fill_buf().map_err(refusal)?.is_empty() => Frame::End,
            _ => return Err(refusal("it has something that does not belong in it")),
        })
    }
}
