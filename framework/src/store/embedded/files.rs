//! Changing a directory so that the change survives a power cut.
//!
//! Every I/O error of the store keeps its kind and names its path. `fs_err` sees to that for our
//! own calls, and [`with_path`] for those of other libraries.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use fs_err::{self as fs, File};

use super::access::{copy_access, copy_file_access, private_directory, private_file};
use crate::error::Error;

/// `ENFILE` and `EMFILE`, which have these numbers on every Unix.
const NO_DESCRIPTOR_CODES: [i32; 2] = [23, 24];

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
struct FailureAtPath {
    path: PathBuf,
    source: io::Error,
}

/// Adds the path to an error that did not come through `fs_err`.
pub(super) fn with_path(path: &Path, source: io::Error) -> io::Error {
    io::Error::new(source.kind(), FailureAtPath { path: path.to_owned(), source })
}

/// Whether the process or the system could open no more files.
pub(super) fn is_lack_of_descriptors(error: &Error) -> bool {
    // These errors have no kind of their own, and the libraries that add a path hide their codes.
    let message = error.to_string();
    let is_in_message = |code| message.contains(&io::Error::from_raw_os_error(code).to_string());
    cfg!(unix) && NO_DESCRIPTOR_CODES.into_iter().any(is_in_message)
}

/// Creates a private directory and its parents, unless it is there.
pub(super) fn create_directory(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory).map_err(|error| with_path(directory, error))?;
    let missing = directory.ancestors().take_while(|path| !path.exists()).count();
    if let Some(parent) = directory.parent().filter(|parent| !parent.exists()) {
        fs::create_dir_all(parent)?;
    }
    let created = private_directory().recursive(true).create(&directory);
    created.map_err(|error| with_path(&directory, error))?;
    // A new directory's name is durable only once its parent is synced.
    for parent in directory.ancestors().skip(1).take(missing) {
        sync_directory(parent)?;
    }
    Ok(())
}

/// Gives a file new content, whole or not at all. It keeps its owner and mode.
pub(super) fn replace_file(directory: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let unfinished = directory.join(format!("{name}.new"));
    // What a crash has left goes first. If it were a link, root would write through it.
    let _ = fs::remove_file(&unfinished);
    let mut file = private_file().create_new(true).open(&unfinished)?;
    file.write_all(content)?;
    if let Ok(old) = fs::metadata(directory.join(name)) {
        copy_file_access(&old, &file)?;
    }
    file.sync_all()?;
    // The file can refer to others in the directory, so their names must be durable before its own.
    sync_directory(directory)?;
    fs::rename(unfinished, directory.join(name))?;
    sync_directory(directory)
}

/// Opens a file for writing. It is created if it is missing, and otherwise keeps its content.
pub(super) fn open_or_create(path: &Path) -> io::Result<File> {
    private_file().open(path)
}

pub(super) fn read_if_present(path: &Path) -> io::Result<Option<Bytes>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes.into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Fills `buffer` from an offset. Several threads can read one file at once.
#[cfg(unix)]
pub(super) fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    fs::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(windows)]
pub(super) fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let mut filled = 0;
    while filled < buffer.len() {
        let at = offset + filled as u64;
        match fs::os::windows::fs::FileExt::seek_read(file, &mut buffer[filled..], at)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => filled += read,
        }
    }
    Ok(())
}

/// A directory whose names are to be made durable. Only Unix can open a directory to sync it.
pub(super) struct DirectorySync(Option<File>);

impl DirectorySync {
    pub fn open(directory: &Path) -> io::Result<Self> {
        cfg!(unix).then(|| File::open(directory)).transpose().map(Self)
    }

    pub fn sync(self) -> io::Result<()> {
        self.0.map_or(Ok(()), |directory| directory.sync_all())
    }
}

/// Makes the names in a directory durable.
pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    DirectorySync::open(directory)?.sync()
}

/// Removes a directory, if it is there.
pub(super) fn remove_tree(directory: &Path) -> io::Result<()> {
    if fs::exists(directory)? {
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}

/// Removes a file, or a directory with all that is in it.
pub(super) fn remove_entry(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// Copies a directory by hard links, with its owners and modes.
pub(super) fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    private_directory().create(to).map_err(|error| with_path(to, error))?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            link_tree(&entry.path(), &target)?;
        } else {
            fs::hard_link(entry.path(), target)?;
        }
    }
    copy_access(&fs::metadata(from)?, to)?;
    sync_directory(to)
}
