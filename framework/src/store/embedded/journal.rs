//! The write-ahead journal: the one place where a commit is synced.
//!
//! It is a series of numbered files of checksummed frames, one frame a group commit. A file is
//! retired once all that it holds is in fjall's tables. Two things set it apart from fjall's own
//! journal: space is written ahead of use, so that a sync need not allocate, and it can tell a torn
//! tail from damage, because a second file notes how far commits have been acknowledged.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::files::{io_failure, replace_file, sync_directory};
use super::memtable::CommitGroup;
use crate::error::Result;
use crate::raw::Position;

const ACKNOWLEDGED: &str = "bailiwick.ack";
const MAGIC: [u8; 4] = *b"\xf7BWJ";
/// The magic, then the body's length and checksum.
const HEADER: usize = 20;
/// A complete file waits under this name to be written over. Its old frames are out of place then.
const SPARE: &str = "bailiwick.spare";
/// How many zeros are written ahead at a time. The commit that writes them waits for them too.
const AHEAD: usize = 128 << 10;
const PAGE: usize = 4096;

/// A place in the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    file: u64,
    offset: u64,
}

/// How far commits have been acknowledged: in the journal, and in the log.
#[derive(Debug, Clone, Copy)]
struct AckMarker {
    end: Address,
    head: Position,
}

impl AckMarker {
    fn to_bytes(self) -> Vec<u8> {
        let mut bytes =
            [self.end.file, self.end.offset, self.head.0].map(u64::to_le_bytes).concat();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[file, offset, head, _], []) = bytes.as_chunks() else { return None };
        let [file, offset, head] = [file, offset, head].map(u64::from_le_bytes);
        Some(Self { end: Address { file, offset }, head: Position(head) })
            .filter(|marker| marker.to_bytes() == bytes)
    }
}

impl Address {
    /// The frames at or after this place, wherever they begin.
    fn search(self, file: &Bytes) -> impl Iterator<Item = Bytes> {
        let starts =
            memchr::memmem::find_iter(file.get(self.offset as usize..).unwrap_or_default(), &MAGIC);
        starts.filter_map(move |start| {
            Self { offset: self.offset + start as u64, ..self }.frame(file)
        })
    }

    /// A frame is valid only at its own place, so a copy inside a payload is not taken for one.
    fn header(self, body: &[u8]) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        header[..4].copy_from_slice(&MAGIC);
        header[4..12].copy_from_slice(&(body.len() as u64).to_le_bytes());
        header[12..]
            .copy_from_slice(&xxh3_64_with_seed(body, self.file << 40 ^ self.offset).to_le_bytes());
        header
    }

    fn frame(self, file: &Bytes) -> Option<Bytes> {
        let (header, rest) = file.get(self.offset as usize..)?.split_first_chunk::<HEADER>()?;
        let length = u64::from_le_bytes(*header.strip_prefix(&MAGIC)?.first_chunk()?);
        let body = rest.get(..usize::try_from(length).ok()?)?;
        (self.header(body) == *header).then(|| file.slice_ref(body))
    }
}

pub(super) fn path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("bailiwick.{number}.journal"))
}

/// Gives up a file whose commits are all in fjall.
pub(super) fn retire(directory: &Path, number: u64) -> io::Result<()> {
    fs::rename(path(directory, number), directory.join(SPARE))
}

fn read(path: &Path) -> Result<Option<Bytes>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(|bytes| Some(bytes.into())).map_err(io_failure(path)),
    }
}

/// What the journal files hold. Reading them changes nothing.
pub(super) struct JournalContents {
    /// The frames of each file, from the first that was asked for, up to any damage.
    pub files: Vec<Vec<Bytes>>,
    pub damage: Option<String>,
    last: Bytes,
    end: Address,
    marker: Option<AckMarker>,
}

impl JournalContents {
    pub fn read(directory: &Path, first: u64) -> Result<Self> {
        let marker =
            read(&directory.join(ACKNOWLEDGED))?.and_then(|bytes| AckMarker::from_bytes(&bytes));
        let mut end = Address { file: first, offset: 0 };
        let mut files = Vec::new();
        let mut last = None;
        while let Some(file) = read(&path(directory, first + files.len() as u64))? {
            end = Address { file: first + files.len() as u64, offset: 0 };
            let frames = std::iter::from_fn(|| {
                end.frame(&file).inspect(|body| end.offset += (HEADER + body.len()) as u64)
            });
            let mut frames: Vec<_> = frames.collect();
            let is_complete = frames.last().is_some_and(Bytes::is_empty);
            frames.retain(|body| !body.is_empty());
            files.push(frames);
            last = Some(file);
            if !is_complete {
                break;
            }
        }
        // A frame is written only once the one before is synced, so only the last can be torn.
        let is_followed = path(directory, end.file + 1).exists()
            || last.iter().any(|file| end.search(file).next().is_some());
        let name = path(directory, end.file);
        let damage = match marker {
            _ if last.is_none() => Some(format!("{} is missing", name.display())),
            _ if is_followed || marker.is_some_and(|marker| end < marker.end) => Some(format!(
                "acknowledged commits are lost after byte {} of {}",
                end.offset,
                name.display()
            )),
            None => {
                Some(format!("{} is missing or malformed", directory.join(ACKNOWLEDGED).display()))
            }
            Some(_) => None,
        };
        Ok(Self { files, damage, last: last.unwrap_or_default(), end, marker })
    }

    /// The files from the one that ends the journal on, whether or not they are there.
    fn later_files(&self) -> std::ops::RangeInclusive<u64> {
        self.end.file..=self.marker.map_or(0, |marker| marker.end.file).max(self.end.file) + 1
    }

    /// The last position that the note, or a whole frame beyond the damage, tells of.
    pub fn last_known(&self, directory: &Path) -> Result<Option<Position>> {
        let mut last = self.marker.map(|marker| marker.head);
        for number in self.later_files() {
            let file = read(&path(directory, number))?.unwrap_or_default();
            for frame in self.end.max(Address { file: number, offset: 0 }).search(&file) {
                last = last
                    .max(CommitGroup::read(&frame)?.blocks.last().map(|block| block.span.until));
            }
        }
        Ok(last)
    }

    /// Drops all from the damage on. Until the note is written, the store is still refused.
    pub fn cut(&self, directory: &Path, head: Position) -> io::Result<()> {
        let later = self.later_files().skip(1).map(|number| path(directory, number));
        later.filter(|file| file.exists()).try_for_each(fs::remove_file)?;
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path(directory, self.end.file))?;
        file.set_len(self.end.offset)?;
        file.sync_all()?;
        replace_file(directory, ACKNOWLEDGED, &AckMarker { end: self.end, head }.to_bytes())
    }
}

pub(super) struct Journal {
    directory: PathBuf,
    file: File,
    end: Address,
    head: Position,
    /// The file has been written up to here, with zeros or with an earlier file's frames.
    allocated: u64,
    acknowledged: File,
    frame: Vec<u8>,
}

impl Journal {
    pub const FIRST: u64 = 1;

    pub fn create(directory: &Path) -> io::Result<()> {
        File::create(path(directory, Self::FIRST))?.sync_all()?;
        replace_file(
            directory,
            ACKNOWLEDGED,
            &AckMarker { end: Address { file: Self::FIRST, offset: 0 }, head: Position::ZERO }
                .to_bytes(),
        )
    }

    /// Goes on after the last whole frame.
    pub fn resume(
        directory: &Path,
        JournalContents { last, end, marker, .. }: &JournalContents,
        head: Position,
    ) -> io::Result<Self> {
        let open = |path: PathBuf| File::options().write(true).open(path);
        let mut file = open(path(directory, end.file))?;
        // After a failed sync, bytes can be readable and yet not on the disk. So write them again.
        let doubtful = marker
            .filter(|marker| marker.end.file == end.file)
            .map_or(0, |marker| marker.end.offset);
        file.seek(SeekFrom::Start(doubtful))?;
        file.write_all(&last[doubtful as usize..end.offset as usize])?;
        file.sync_data()?;
        let acknowledged = open(directory.join(ACKNOWLEDGED))?;
        let mut journal = Self {
            directory: directory.to_owned(),
            file,
            end: *end,
            head,
            allocated: last.len() as u64,
            acknowledged,
            frame: Vec::new(),
        };
        journal.acknowledge()?;
        Ok(journal)
    }

    /// Makes a frame durable. `write` gives its body, and `head` is its last position if it has events.
    pub fn append(
        &mut self,
        head: Option<Position>,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        self.frame.clear();
        self.frame.shrink_to(1 << 20);
        self.frame.extend([0; HEADER]);
        write(&mut self.frame);
        let header = self.end.header(&self.frame[HEADER..]);
        self.frame[..HEADER].copy_from_slice(&header);
        self.file.write_all(&self.frame)?;
        self.end.offset += self.frame.len() as u64;
        // A large frame would use the zeros up at once, and gains little by them.
        if self.end.offset > self.allocated && self.frame.len() < AHEAD / 4 {
            // Page by page, because the page cache writes back whole what it was given whole.
            (0..AHEAD / PAGE).try_for_each(|_| self.file.write_all(&[0; PAGE]))?;
            self.file.seek(SeekFrom::Start(self.end.offset))?;
            self.allocated = self.end.offset + AHEAD as u64;
        }
        self.file.sync_data()?;
        self.head = head.unwrap_or(self.head);
        self.acknowledge()
    }

    /// Not synced: after a power cut the note may be behind, but it is never ahead.
    fn acknowledge(&mut self) -> io::Result<()> {
        self.acknowledged.rewind()?;
        self.acknowledged.write_all(&AckMarker { end: self.end, head: self.head }.to_bytes())
    }

    /// Completes the file, and starts the next.
    pub fn rotate(&mut self) -> io::Result<()> {
        let next = Address { file: self.end.file + 1, offset: 0 };
        // An empty frame marks a file as complete, which shows if its end is ever lost.
        self.append(None, |_| {})?;
        let spare = self.directory.join(SPARE);
        let path = path(&self.directory, next.file);
        if spare.try_exists()? {
            fs::rename(spare, &path)?;
        }
        self.file = File::options().write(true).create(true).truncate(false).open(path)?;
        self.file.sync_all()?;
        sync_directory(&self.directory)?;
        self.end = next;
        self.allocated = self.file.metadata()?.len();
        self.acknowledge()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let _ = self.acknowledged.sync_data();
    }
}
