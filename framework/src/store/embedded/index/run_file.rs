//! The file of one run, which is written once and never changes.
//!
//! It is a series of *sections*, and then the offset of the last one in 8 bytes. The last section
//! is the run's footer, and the others are its pages. A section is its bytes and their checksum.
//! The checksum is seeded with the file's id and the section's offset, so that a section is valid
//! only where it was written. Numbers are little-endian.
//!
//! A file gets its name once it is synced, so a run exists whole or not at all.

use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use fs_err::{self as fs, File};
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, UnitWeighter, Weighter};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::super::access::private_file;
use super::super::files::{read_exact_at, sync_directory};
use super::page::MalformedIndex;
use crate::error::{Error, Result};
use crate::random::unique_id;

/// The size of a checksum, and of the footer's offset.
const NUMBER_BYTES: usize = 8;
/// The size of the cache of pages. It trades memory for fewer reads of the pages that many tags
/// share.
const PAGE_CACHE_BYTES: u64 = 8 << 20;
/// The cache of pages has this many locks on any machine. With more, readers would wait less for
/// each other, and each shard would hold fewer pages.
const PAGE_CACHE_SHARDS: usize = 8;
/// The cache sizes its own tables for this many pages.
const CACHED_PAGES: usize = 1024;
/// How many runs' files are kept open. A compacted index has far fewer, but a rebuilt one can have
/// more runs than a process has file descriptors.
const MAX_OPEN_RUNS: usize = 128;
/// Pages are written this many bytes at a time, which saves system calls.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
struct PageWeigher;

impl Weighter<(u64, u64), Bytes> for PageWeigher {
    fn weight(&self, _: &(u64, u64), page: &Bytes) -> u64 {
        (page.len() + NUMBER_BYTES) as u64
    }
}

/// The folder of the runs' files, with the caches that they share.
pub(super) struct RunFolder {
    pub path: PathBuf,
    /// By a file's id.
    open_files: Cache<u64, Arc<File>>,
    /// By a file's id and an offset in it.
    pages: Cache<(u64, u64), Bytes, PageWeigher>,
}

impl RunFolder {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            path,
            open_files: cache(1, MAX_OPEN_RUNS, MAX_OPEN_RUNS as u64, UnitWeighter),
            pages: cache(PAGE_CACHE_SHARDS, CACHED_PAGES, PAGE_CACHE_BYTES, PageWeigher),
        })
    }

    fn path_of(&self, id: u64) -> PathBuf {
        self.path.join(format!("{id:016x}.run"))
    }
}

fn cache<K: Eq + std::hash::Hash, V: Clone, W: Weighter<K, V> + Clone>(
    shards: usize,
    items: usize,
    capacity: u64,
    weigher: W,
) -> Cache<K, V, W> {
    let mut options = OptionsBuilder::new();
    options.shards(shards).estimated_items_capacity(items).weight_capacity(capacity);
    let options = options.build().expect("both capacities are given");
    Cache::with_options(options, weigher, Default::default(), DefaultLifecycle::default())
}

fn checksum(id: u64, offset: u64, section: &[u8]) -> [u8; NUMBER_BYTES] {
    xxh3_64_with_seed(section, id ^ offset).to_le_bytes()
}

pub(super) struct RunFile {
    folder: Arc<RunFolder>,
    id: u64,
    pub length: u64,
    is_obsolete: AtomicBool,
}

impl RunFile {
    /// The file at `path` in the folder, and its footer. It is damage if that is no run's file.
    pub fn open(folder: &Arc<RunFolder>, path: &Path) -> Result<(Self, Bytes)> {
        let stem = path.file_stem().and_then(|stem| stem.to_str());
        let id = stem.and_then(|stem| u64::from_str_radix(stem, 16).ok());
        let id = id.filter(|id| folder.path_of(*id) == path).ok_or(MalformedIndex)?;
        let length = fs::metadata(path).map_err(Error::store)?.len();
        let file = Self { folder: folder.clone(), id, length, is_obsolete: false.into() };

        let footer_end = length.checked_sub(NUMBER_BYTES as u64).ok_or(MalformedIndex)?;
        let mut footer_start = [0; NUMBER_BYTES];
        file.read_at(&mut footer_start, footer_end)?;
        let footer = file.read_section(u64::from_le_bytes(footer_start)..footer_end)?;
        Ok((file, footer))
    }

    /// As [`Self::read_section`], through the cache.
    pub fn cached_section(&self, range: Range<u64>) -> Result<Bytes> {
        let key = (self.id, range.start);
        if let Some(section) = self.folder.pages.get(&key) {
            return Ok(section);
        }
        let section = self.read_section(range)?;
        self.folder.pages.insert(key, section.clone());
        Ok(section)
    }

    /// Reads and checks the section that fills a range of the file.
    pub fn read_section(&self, range: Range<u64>) -> Result<Bytes> {
        let length = range.end.checked_sub(range.start).ok_or(MalformedIndex)?;
        let mut bytes = vec![0; length as usize];
        self.read_at(&mut bytes, range.start)?;
        let (section, stored) = bytes.split_last_chunk().ok_or(MalformedIndex)?;
        if checksum(self.id, range.start, section) != *stored {
            return Err(MalformedIndex.into());
        }
        let mut section = Bytes::from(bytes);
        section.truncate(section.len() - NUMBER_BYTES);
        Ok(section)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let open = || File::open(self.folder.path_of(self.id)).map(Arc::new);
        let file = self.folder.open_files.get_or_insert_with(&self.id, open);
        let read = file.and_then(|file| read_exact_at(&file, buffer, offset));
        read.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => MalformedIndex.into(),
            _ => Error::store(error),
        })
    }

    /// Has the file deleted once its last reader drops it.
    pub fn mark_obsolete(&self) {
        self.is_obsolete.store(true, Ordering::Release);
    }
}

impl Drop for RunFile {
    fn drop(&mut self) {
        self.folder.open_files.remove(&self.id);
        if *self.is_obsolete.get_mut() {
            // If this fails, the next open deletes the file.
            let _ = fs::remove_file(self.folder.path_of(self.id));
        }
    }
}

/// Writes a new file. If it is dropped before it has finished, it deletes what it has written.
pub(super) struct RunFileWriter {
    folder: Arc<RunFolder>,
    id: u64,
    unfinished: tempfile::TempPath,
    file: BufWriter<File>,
    length: u64,
}

impl RunFileWriter {
    pub fn create(folder: &Arc<RunFolder>) -> io::Result<Self> {
        let id = unique_id();
        let path = folder.path_of(id).with_added_extension("new");
        let file = BufWriter::with_capacity(WRITE_BUFFER_BYTES, private_file().open(&path)?);
        let unfinished = tempfile::TempPath::try_from_path(path)?;
        Ok(Self { folder: folder.clone(), id, unfinished, file, length: 0 })
    }

    /// Adds a section, and returns the offset at which it ends.
    pub fn add_section(&mut self, section: &[u8]) -> io::Result<u64> {
        self.file.write_all(section)?;
        self.file.write_all(&checksum(self.id, self.length, section))?;
        self.length += (section.len() + NUMBER_BYTES) as u64;
        Ok(self.length)
    }

    /// Adds the footer, and makes the file durable.
    pub fn finish(mut self, footer: &[u8]) -> io::Result<RunFile> {
        let footer_start = self.length;
        let length = self.add_section(footer)? + NUMBER_BYTES as u64;
        self.file.write_all(&footer_start.to_le_bytes())?;
        self.file.into_inner()?.sync_all()?;
        fs::rename(&self.unfinished, self.folder.path_of(self.id))?;
        // Should the last step fail, dropping this deletes the file.
        let mut file =
            RunFile { folder: self.folder, id: self.id, length, is_obsolete: true.into() };
        sync_directory(&file.folder.path)?;
        file.is_obsolete = false.into();
        Ok(file)
    }
}
