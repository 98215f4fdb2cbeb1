//! The write-ahead journal: the one place where a commit is synced.
//!
//! It is a series of numbered files of checksummed frames, one frame a group commit. A file is
//! retired once all that it holds is in fjall's tables. Two things set it apart from fjall's own
//! journal: space is written ahead of use, so that a sync need not allocate, and it can tell a torn
//! tail from damage, because a second file marks how far commits have been acknowledged.
//!
//! Recovery relies on two rules: a frame is written only once the one before it is synced, and the
//! ack marker is never ahead of what is synced.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fs_err::{self as fs, File};

use super::access::private_file;
use super::files::{DirectorySync, open_or_create, replace_file};
use super::journal_format::{ACK_FILE, AckMarker, Address, HEADER_BYTES, journal_path};
use super::journal_reader::JournalContents;
use crate::raw::Position;

/// A retired file waits under this name to be written over, since its space is already allocated.
const SPARE_FILE: &str = "bailiwick.spare";
/// How many zeros are written ahead at a time. With more, fewer syncs allocate, but the commit that
/// writes them waits longer. It matters most where each sync is small, as in `single`.
const PREALLOCATE_BYTES: usize = 128 << 10;
/// Frames of this size or more write no zeros ahead. They would use them up at once, so nearly
/// every byte would be written twice.
const LARGE_FRAME_BYTES: usize = PREALLOCATE_BYTES / 4;
/// The usual size of a page in the operating system's page cache.
const OS_PAGE_BYTES: usize = 4096;
/// How much of the frame buffer is kept between commits. It spares ordinary commits an allocation,
/// without holding on to the memory of the largest one.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Journal {
    directory: PathBuf,
    /// The current file. Between calls, its cursor is at `end`.
    file: File,
    end: Address,
    head: Position,
    /// The file has been written up to here, with zeros or with an earlier file's frames.
    allocated: u64,
    ack_file: File,
    /// The buffer in which each frame is put together.
    frame: Vec<u8>,
}

impl Journal {
    /// The number of a new store's first file.
    pub const FIRST_FILE: u64 = 1;

    /// Creates the files of an empty journal.
    pub fn create(directory: &Path) -> io::Result<()> {
        private_file()
            .truncate(true)
            .open(journal_path(directory, Self::FIRST_FILE))?
            .sync_all()?;
        let marker = AckMarker { end: Address::start_of(Self::FIRST_FILE), head: Position::ZERO };
        replace_file(directory, ACK_FILE, &marker.to_bytes())
    }

    /// Opens an undamaged journal, to append after its last valid frame.
    pub fn resume(
        directory: &Path,
        contents: &JournalContents,
        head: Position,
    ) -> io::Result<Self> {
        let end = contents.end;
        let mut file = File::options().write(true).open(journal_path(directory, end.file))?;
        let synced = match contents.marker {
            Some(marker) if marker.end.file == end.file => marker.end.offset,
            _ => 0,
        };
        // After a failed sync, bytes can be readable and yet not on the disk. So the frames beyond
        // the marker are written and synced again before they are acknowledged.
        file.seek(SeekFrom::Start(synced))?;
        file.write_all(&contents.last_file[synced as usize..end.offset as usize])?;
        file.sync_data()?;
        let mut journal = Self {
            directory: directory.to_owned(),
            file,
            end,
            head,
            allocated: contents.last_file.len() as u64,
            ack_file: File::options().write(true).open(directory.join(ACK_FILE))?,
            frame: Vec::new(),
        };
        // The app can still refuse the store, and its files should then be as they were.
        if contents.marker != Some(AckMarker { end, head }) {
            journal.write_ack_marker()?;
        }
        Ok(journal)
    }

    /// Makes a frame durable. `write_body` appends its body to a buffer, and `head` is its last
    /// position if it has events.
    pub fn append(
        &mut self,
        head: Option<Position>,
        write_body: impl FnOnce(&mut Vec<u8>),
    ) -> io::Result<()> {
        self.build_frame(write_body);
        self.file.write_all(&self.frame)?;
        self.end.offset += self.frame.len() as u64;
        if self.end.offset > self.allocated && self.frame.len() < LARGE_FRAME_BYTES {
            self.preallocate()?;
        }
        self.frame.clear();
        self.frame.shrink_to(KEPT_BUFFER_BYTES);
        // The sync comes before the marker, which must never be ahead of what is durable.
        self.file.sync_data()?;
        self.head = head.unwrap_or(self.head);
        self.write_ack_marker()
    }

    fn build_frame(&mut self, write_body: impl FnOnce(&mut Vec<u8>)) {
        self.frame.clear();
        self.frame.extend([0; HEADER_BYTES]);
        write_body(&mut self.frame);
        let header = self.end.header(&self.frame[HEADER_BYTES..]);
        self.frame[..HEADER_BYTES].copy_from_slice(&header);
    }

    /// Writes zeros after the last frame. A sync that allocates takes twice as long as one that
    /// doesn't.
    fn preallocate(&mut self) -> io::Result<()> {
        // The page cache would keep one large write as one unit, and write all of it back at each
        // sync.
        for _ in 0..PREALLOCATE_BYTES / OS_PAGE_BYTES {
            self.file.write_all(&[0; OS_PAGE_BYTES])?;
        }
        self.file.seek(SeekFrom::Start(self.end.offset))?;
        self.allocated = self.end.offset + PREALLOCATE_BYTES as u64;
        Ok(())
    }

    /// This does not sync, so that a commit costs only one. After a power cut the marker may be
    /// behind.
    fn write_ack_marker(&mut self) -> io::Result<()> {
        let marker = AckMarker { end: self.end, head: self.head };
        self.ack_file.rewind()?;
        self.ack_file.write_all(&marker.to_bytes())
    }

    /// Completes the file, and starts the next. If it lacks a file descriptor, nothing has changed.
    pub fn rotate(&mut self) -> io::Result<()> {
        let spare = self.directory.join(SPARE_FILE);
        let next_file = open_or_create(&spare)?;
        let directory = DirectorySync::open(&self.directory)?;
        // An empty frame marks the file as complete, so that recovery notices if its end is ever
        // lost. It must be durable before the next file exists.
        self.append(None, |_| {})?;
        let next = Address::start_of(self.end.file + 1);
        let path = journal_path(&self.directory, next.file);
        fs::rename(spare, &path)?;
        self.file = File::from_parts(next_file.into_file(), path);
        self.file.sync_all()?;
        // The file's name must be durable before the marker refers to it.
        directory.sync()?;
        self.end = next;
        self.allocated = self.file.metadata()?.len();
        self.write_ack_marker()
    }

    /// Gives up a file whose commits are all in the tables, and keeps it as the spare.
    pub fn retire(directory: &Path, number: u64) -> io::Result<()> {
        fs::rename(journal_path(directory, number), directory.join(SPARE_FILE))
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // If this fails the marker may be behind, which is allowed.
        let _ = self.ack_file.sync_data();
    }
}
