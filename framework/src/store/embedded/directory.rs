//! The store's directory: its lock, its format version and its first creation.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::files::{create_directory, io_failure, replace_file};
use super::index::DiskIndex;
use super::journal::{self, Journal};
use super::tables::{DATA, Data, INDEX};
use crate::error::{Error, Result};
use crate::store::{FORMAT, Opening};

const LOCK: &str = "bailiwick.lock";
const FORMAT_FILE: &str = "bailiwick.format";

/// The open files. The fields drop in this order.
pub(super) struct Disk {
    pub data: Data,
    pub index: DiskIndex,
    pub directory: Directory,
}

/// A locked directory that holds a store of our format.
pub(super) struct Directory {
    pub path: PathBuf,
    lock: File,
    _temporary: Option<TempDir>,
}

impl Drop for Directory {
    /// Closing the file is not enough to unlock it: a child process that is starting has a copy.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

impl Directory {
    pub fn open(path: &Path, opening: Opening, temporary: Option<TempDir>) -> Result<Self> {
        let failed = io_failure(path);
        if path.as_os_str().is_empty() {
            return Err(Error::Invalid("the store's location is empty; give a directory".into()));
        }
        if opening != Opening::Any
            && ![FORMAT_FILE, DATA].iter().any(|name| path.join(name).exists())
        {
            return Err(Error::Invalid(format!("there is no store in {}", path.display())));
        }
        create_directory(path).map_err(failed)?;
        let lock =
            File::options().create(true).append(true).open(path.join(LOCK)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(path.to_owned()),
            TryLockError::Error(error) => failed(error),
        })?;
        let directory = Self { path: path.to_owned(), lock, _temporary: temporary };
        match fs::read(path.join(FORMAT_FILE)) {
            Ok(found) if found.trim_ascii() == FORMAT.to_string().as_bytes() => Ok(directory),
            Ok(found) => Err(Error::Format {
                found: found.trim_ascii().escape_ascii().to_string(),
                supported: FORMAT,
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => create(path).map(|()| directory),
            Err(error) => Err(failed(error)),
        }
    }
}

/// Can be cut short at any point and run again. The format file comes last.
fn create(directory: &Path) -> Result<()> {
    let failed = io_failure(directory);
    if !directory.join(DATA).try_exists().map_err(failed)? {
        // Both come only after the format file, so this store has been in use.
        let has_commits = fs::metadata(journal::path(directory, Journal::FIRST))
            .is_ok_and(|journal| journal.len() > 0);
        if has_commits || directory.join(INDEX).exists() {
            return Err(Error::Damaged(format!("{} is missing", directory.join(DATA).display())));
        }
        Journal::create(directory).map_err(failed)?;
        Data::create(directory)?;
    }
    replace_file(directory, FORMAT_FILE, format!("{FORMAT}\n").as_bytes()).map_err(failed)
}
