//! The store's directory: its lock, its format version and its first creation.

use std::fs::TryLockError;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fs_err::{self as fs, File};
use tempfile::TempDir;

use super::data::Data;
use super::files::{create_directory, replace_file, with_path};
use super::journal::Journal;
use super::journal_format::journal_path;
use super::tables::{DATA_FOLDER, INDEX_FOLDER};
use crate::error::{Error, Result};
use crate::store::{FORMAT, Opening, readable_format};

const LOCK_FILE: &str = "bailiwick.lock";
const FORMAT_FILE: &str = "bailiwick.format";

/// A locked directory that holds a store of our format.
pub(super) struct Directory {
    pub path: PathBuf,
    /// The format that it had when it was opened.
    pub format: u32,
    lock: File,
    /// Removes the directory of a temporary store when it is dropped.
    _temporary: Option<TempDir>,
}

impl Directory {
    pub fn open(path: &Path, opening: Opening, temporary: Option<TempDir>) -> Result<Self> {
        if path.as_os_str().is_empty() {
            return Err(Error::Invalid("the store's location is empty; give a directory".into()));
        }
        if opening != Opening::Any && !holds_store(path) {
            return Err(Error::Invalid(format!("there is no store in {}", path.display())));
        }
        create_directory(path).map_err(|error| Error::file(path, error))?;
        // The lock comes before the format is read, so that two processes cannot both create the
        // store.
        let mut directory = Self {
            path: path.to_owned(),
            format: FORMAT,
            lock: lock(path)?,
            _temporary: temporary,
        };
        match fs::read(path.join(FORMAT_FILE)) {
            Ok(content) => directory.format = readable_format(content.trim_ascii())?,
            Err(error) if error.kind() == ErrorKind::NotFound => create_store(path)?,
            Err(error) => return Err(Error::store(error)),
        }
        Ok(directory)
    }

    /// Marks the store as one of today's format, which earlier releases refuse. Nothing else has to
    /// change, since all that format 1 wrote is valid in format 2.
    pub fn upgrade(&self) -> Result<()> {
        write_format(&self.path)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Closing the file is not enough to unlock it: a child process that is starting has a copy.
        let _ = self.lock.unlock();
    }
}

fn holds_store(directory: &Path) -> bool {
    directory.join(FORMAT_FILE).exists() || directory.join(DATA_FOLDER).exists()
}

fn lock(directory: &Path) -> Result<File> {
    let path = directory.join(LOCK_FILE);
    let file = File::options().create(true).append(true).open(&path).map_err(Error::store)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(directory.to_owned())),
        Err(TryLockError::Error(error)) => Err(Error::store(with_path(&path, error))),
    }
}

fn write_format(directory: &Path) -> Result<()> {
    replace_file(directory, FORMAT_FILE, format!("{FORMAT}\n").as_bytes()).map_err(Error::store)
}

/// This can be cut short at any point and run again.
fn create_store(directory: &Path) -> Result<()> {
    let data = directory.join(DATA_FOLDER);
    if !fs::exists(&data).map_err(Error::store)? {
        if has_been_used(directory) {
            return Err(Error::Damaged(format!("{} is missing", data.display())));
        }
        Journal::create(directory).map_err(Error::store)?;
        Data::create(directory)?;
    }
    // The format file comes last, because it says that the creation is complete.
    write_format(directory)
}

/// Whether there are commits or an index. Both are written only after a creation is complete.
fn has_been_used(directory: &Path) -> bool {
    let first_journal = fs::metadata(journal_path(directory, Journal::FIRST_FILE));
    let has_commits = first_journal.is_ok_and(|journal| journal.len() > 0);
    has_commits || directory.join(INDEX_FOLDER).exists()
}
