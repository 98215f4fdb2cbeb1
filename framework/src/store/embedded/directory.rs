//! The store's directory: its lock, its owner, its format version and its first creation.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fs_err as fs;
use tempfile::TempDir;

use super::access::Owner;
use super::data::Data;
use super::files::{create_directory, replace_file};
use super::journal::Journal;
use super::journal_format::journal_path;
use super::lock::DirectoryLock;
use super::tables::{DATA_FOLDER, INDEX_FOLDER};
use crate::error::{Error, Result};
use crate::store::{FORMAT, Opening, readable_format};

/// The names of the store's own files and folders begin with this.
pub(super) const NAME_PREFIX: &str = "bailiwick.";
/// The names of the copies that a repair saves begin with this.
pub(super) const COPY_PREFIX: &str = "before-repair-";
const FORMAT_FILE: &str = "bailiwick.format";

/// A locked directory that holds a store of our format.
pub(super) struct Directory {
    pub path: PathBuf,
    /// The format that it had when it was opened.
    pub format: u32,
    pub lock: DirectoryLock,
    owner: Owner,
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
        let lock = DirectoryLock::acquire(path)?;
        let owner = owner(path).map_err(Error::store)?;
        let mut directory =
            Self { path: path.to_owned(), format: FORMAT, lock, owner, _temporary: temporary };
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

    /// Gives the store's owner the files that this process has made, if it runs as root. Otherwise
    /// one run of a tool would lock a service out of its store.
    pub fn return_to_owner(&self) {
        if let Err(error) = self.take_from_root() {
            tracing::warn!(%error, "the owner of the store's files could not be checked");
        }
    }

    fn take_from_root(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            if name.starts_with(NAME_PREFIX) || name.starts_with(COPY_PREFIX) {
                self.owner.take_from_root(&entry.path())?;
            }
        }
        Ok(())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.return_to_owner();
    }
}

/// A store belongs to whoever owns its format file, and a new one to whoever owns its directory.
fn owner(directory: &Path) -> io::Result<Owner> {
    let metadata =
        fs::metadata(directory.join(FORMAT_FILE)).or_else(|_| fs::metadata(directory))?;
    Ok(Owner::of(&metadata))
}

fn holds_store(directory: &Path) -> bool {
    directory.join(FORMAT_FILE).exists() || directory.join(DATA_FOLDER).exists()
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
