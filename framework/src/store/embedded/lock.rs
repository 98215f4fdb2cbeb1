//! The lock that lets one app at a time use a directory.
//!
//! A store can close in the background. It then also holds a second lock, for which an opener
//! waits instead of being refused. So a directory can be opened as soon as its app is dropped, by
//! this process or another.

use std::fs::TryLockError;
use std::io;
use std::path::Path;

use fs_err::File;

use super::access::private_file;
use super::files::with_path;
use crate::error::{Error, Result};

pub(super) const LOCK_FILE: &str = "bailiwick.lock";
pub(super) const CLOSING_FILE: &str = "bailiwick.closing";
/// A flush starts only if this many more files can be opened. It needs about half of them, with
/// the compactions that follow it. With fewer, it would more often fail after writing its tables.
const SPARE_DESCRIPTORS: usize = 16;

pub(super) struct DirectoryLock {
    in_use: File,
    closing: File,
}

impl DirectoryLock {
    /// This blocks while the directory's last user is closing it.
    pub fn acquire(directory: &Path) -> Result<Self> {
        // Windows can lock a file only if it is open for reading or for writing anywhere.
        let open = |name| private_file().read(true).open(directory.join(name));
        let in_use = open(LOCK_FILE).map_err(Error::store)?;
        if !try_lock(&in_use)? {
            wait_if_closing(directory).map_err(Error::store)?;
            if !try_lock(&in_use)? {
                return Err(Error::InUse(directory.to_owned()));
            }
        }
        let closing = open(CLOSING_FILE).map_err(Error::store)?;
        Ok(Self { in_use, closing })
    }

    /// From now on, openers wait until this is dropped.
    pub fn announce_closing(&self) {
        // An opener holds this lock only for an instant. If it fails, openers are refused as before.
        let _ = self.closing.lock();
    }

    /// Fails if the process is about to run out of file descriptors.
    pub fn check_spare_descriptors(&self) -> io::Result<()> {
        let copies = (0..SPARE_DESCRIPTORS).map(|_| self.closing.try_clone());
        copies.collect::<io::Result<Vec<_>>>().map(drop)
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing a file is not enough to unlock it: a child process that is starting has a copy.
        // Whoever waits for the second lock must then find the first one free.
        let _ = self.in_use.unlock();
        let _ = self.closing.unlock();
    }
}

/// This creates no file, because a store that is in use must be left as it is.
fn wait_if_closing(directory: &Path) -> io::Result<()> {
    let closing = match File::open(directory.join(CLOSING_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    closing.lock_shared()?;
    closing.unlock()
}

fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(Error::store(with_path(file.path(), error))),
    }
}
