//! Changing a directory so that the change survives a power cut.
//!
//! Every I/O error of the store keeps its kind and names its path. `fs_err` sees to that for our
//! own calls, and [`with_path`] for those of other libraries.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err::{self as fs, File};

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

/// Creates a directory and its parents.
pub(super) fn create_directory(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory).map_err(|error| with_path(directory, error))?;
    let missing = directory.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&directory)?;
    // A new directory's name is durable only once its parent is synced.
    for parent in directory.ancestors().skip(1).take(missing) {
        sync_directory(parent)?;
    }
    Ok(())
}

/// Gives a file new content, whole or not at all.
pub(super) fn replace_file(directory: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let unfinished = directory.join(format!("{name}.new"));
    let mut file = File::create(&unfinished)?;
    file.write_all(content)?;
    file.sync_all()?;
    // The file can refer to others in the directory, so their names must be durable before its own.
    sync_directory(directory)?;
    fs::rename(unfinished, directory.join(name))?;
    sync_directory(directory)
}

/// Opens a file for writing. It is created if it is missing, and otherwise keeps its content.
pub(super) fn open_or_create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

/// Makes the names in a directory durable. Only Unix can open a directory to sync it.
pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(directory)?.sync_all()?;
    }
    Ok(())
}

/// Removes a directory, if it is there.
pub(super) fn remove_tree(directory: &Path) -> io::Result<()> {
    if fs::exists(directory)? {
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}

/// Copies a directory by hard links.
pub(super) fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            link_tree(&entry.path(), &target)?;
        } else {
            fs::hard_link(entry.path(), target)?;
        }
    }
    sync_directory(to)
}
