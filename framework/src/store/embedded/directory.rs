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
use crate::store::{FORMAT, Opening};

const LOCK_FILE: &str = "bailiwick.lock";
const FORMAT_FILE: &str = "bailiwick.format";

/// A locked directory that holds a store of our format.
pub(super) struct Directory {
    pub path: PathBuf,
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
        let directory = Self { path: path.to_owned(), lock: lock(path)?, _temporary: temporary };
        match fs::read(path.join(FORMAT_FILE)) {
            Ok(content) => check_format(&content)?,
            Err(error) if error.kind() == ErrorKind::NotFound => create_store(path)?,
            Err(error) => return Err(Error::store(error)),
        }
        Ok(directory)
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

fn check_format(content: &[u8]) -> Result<()> {
    let found = content.trim_ascii();
    if found != FORMAT.to_string().as_bytes() {
        return Err(Error::Format { found: found.escape_ascii().to_string(), supported: FORMAT });
    }
    Ok(())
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
    replace_file(directory, FORMAT_FILE, format!("{FORMAT}\n").as_bytes()).map_err(Error::store)
}

/// Whether there are commits or an index. Both are written only after a creation is complete.
fn has_been_used(directory: &Path) -> bool {
    let first_journal = fs::metadata(journal_path(directory, Journal::FIRST_FILE));
    let has_commits = first_journal.is_ok_and(|journal| journal.len() > 0);
    has_commits || directory.join(INDEX_FOLDER).exists()
}
