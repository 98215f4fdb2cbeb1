//! The journal's file names and bytes. All numbers are little-endian.
//!
//! | Part | Layout |
//! |---|---|
//! | Frame | [`MAGIC`], the body's length (8 bytes), its checksum (8), the body |
//! | Ack marker | File number (8 bytes), offset (8), head position (8), their checksum (8) |
//!
//! A frame's checksum is seeded with its address, so a frame is valid only where it was written.
//! Thus neither a copy inside a payload nor an old frame in a reused file is taken for a commit.
//!
//! A frame with an empty body ends a complete file.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::raw::Position;

/// The file that holds the [`AckMarker`].
pub(super) const ACK_FILE: &str = "bailiwick.ack";
pub(super) const HEADER_BYTES: usize = 20;
const MAGIC: [u8; 4] = *b"\xf7BWJ";
/// In a checksum's seed, the file's number lies above this many bits of offset.
const OFFSET_BITS: u32 = 40;

pub(super) fn journal_path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("bailiwick.{number}.journal"))
}

/// The number in a file's name, if that is the name of a journal file.
pub(super) fn journal_number(name: &OsStr) -> Option<u64> {
    name.to_str()?.strip_prefix("bailiwick.")?.strip_suffix(".journal")?.parse().ok()
}

/// A place in the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub file: u64,
    pub offset: u64,
}

impl Address {
    pub fn start_of(file: u64) -> Self {
        Self { file, offset: 0 }
    }

    /// The header of a frame at this address.
    pub fn header(self, body: &[u8]) -> [u8; HEADER_BYTES] {
        let seed = (self.file << OFFSET_BITS) ^ self.offset;
        let mut header = [0; HEADER_BYTES];
        header[..4].copy_from_slice(&MAGIC);
        header[4..12].copy_from_slice(&(body.len() as u64).to_le_bytes());
        header[12..].copy_from_slice(&xxh3_64_with_seed(body, seed).to_le_bytes());
        header
    }

    /// The body of the frame at this address, if there is a valid one. `content` is the whole file.
    pub fn read_frame(self, content: &Bytes) -> Option<Bytes> {
        let frame = content.get(self.offset as usize..)?;
        let (header, rest) = frame.split_first_chunk::<HEADER_BYTES>()?;
        let length = header.strip_prefix(&MAGIC)?.first_chunk()?;
        let length = usize::try_from(u64::from_le_bytes(*length)).ok()?;
        let body = rest.get(..length)?;
        if self.header(body) != *header {
            return None;
        }
        Some(content.slice_ref(body))
    }

    /// The bodies of all valid frames at or after this address, even those beyond damage.
    pub fn find_frames(self, content: &Bytes) -> impl Iterator<Item = Bytes> {
        let rest = content.get(self.offset as usize..).unwrap_or_default();
        memchr::memmem::find_iter(rest, &MAGIC).filter_map(move |distance| {
            let address = Self { offset: self.offset + distance as u64, ..self };
            address.read_frame(content)
        })
    }
}

/// How far commits have been acknowledged: in the journal, and in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct AckMarker {
    pub end: Address,
    pub head: Position,
}

impl AckMarker {
    pub fn to_bytes(self) -> Vec<u8> {
        let fields = [self.end.file, self.end.offset, self.head.0];
        let mut bytes = fields.map(u64::to_le_bytes).concat();
        let checksum = xxh3_64(&bytes);
        bytes.extend(checksum.to_le_bytes());
        bytes
    }

    /// `None` if the length or the checksum is wrong.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (fields, checksum) = bytes.split_last_chunk()?;
        if xxh3_64(fields) != u64::from_le_bytes(*checksum) {
            return None;
        }
        let (&[file, offset, head], []) = fields.as_chunks() else { return None };
        let end = Address { file: u64::from_le_bytes(file), offset: u64::from_le_bytes(offset) };
        Some(Self { end, head: Position(u64::from_le_bytes(head)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Address = Address { file: 3, offset: 0 };
    const MARKER: AckMarker = AckMarker { end: Address { file: 3, offset: 70 }, head: Position(9) };

    fn file_of(bodies: &[&[u8]]) -> Vec<u8> {
        let mut content = Vec::new();
        for body in bodies {
            let address = Address { offset: content.len() as u64, ..START };
            content.extend(address.header(body));
            content.extend(*body);
        }
        content
    }

    #[test]
    fn a_frame_round_trips() {
        let content = file_of(&[b"body"]);
        assert_eq!(&content[..12], b"\xf7BWJ\x04\0\0\0\0\0\0\0");
        assert_eq!(content[12..20], xxh3_64_with_seed(b"body", 3 << 40).to_le_bytes());
        assert_eq!(START.read_frame(&content.into()).unwrap(), "body");
    }

    #[test]
    fn a_changed_or_torn_frame_is_invalid() {
        let content = file_of(&[b"body"]);
        for index in 0..content.len() {
            let mut changed = content.clone();
            changed[index] ^= 1;
            assert_eq!(START.read_frame(&changed.into()), None, "changed byte {index}");
            assert_eq!(START.read_frame(&content[..index].to_vec().into()), None, "cut at {index}");
        }
    }

    #[test]
    fn a_frame_is_invalid_in_another_file() {
        assert_eq!(Address::start_of(4).read_frame(&file_of(&[b"body"]).into()), None);
    }

    #[test]
    fn a_search_finds_frames_beyond_damage_but_not_inside_a_body() {
        let nested = file_of(&[b"inner"]);
        let mut content = file_of(&[b"first", &nested, b"last"]);
        content[HEADER_BYTES] ^= 1;
        let found: Vec<_> = START.find_frames(&content.into()).collect();
        assert_eq!(found, [&nested[..], b"last"]);
    }

    #[test]
    fn an_ack_marker_round_trips() {
        let bytes = MARKER.to_bytes();
        assert_eq!(bytes.len(), 32);
        assert_eq!([bytes[0], bytes[8], bytes[16]], [3, 70, 9]);
        assert_eq!(AckMarker::from_bytes(&bytes), Some(MARKER));
    }

    #[test]
    fn a_changed_ack_marker_is_refused() {
        let bytes = MARKER.to_bytes();
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            assert_eq!(AckMarker::from_bytes(&changed), None, "changed byte {index}");
            assert_eq!(AckMarker::from_bytes(&bytes[..index]), None, "cut at {index}");
        }
        assert_eq!(AckMarker::from_bytes(&[&bytes[..], &[0]].concat()), None);
    }
}
