//! Where an export writes: a file that it replaces whole, or something that it must not replace.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::store::sync_directory;

/// The most symbolic links that are followed, as in Linux. It ends a circle of links.
const MAX_LINKS: usize = 40;

pub(super) enum Destination {
    /// A temporary file, which is renamed to `path` once the backup is whole.
    Replacing { temporary: NamedTempFile, path: PathBuf },
    /// A pipe, a device, or a file that a process has open.
    InPlace(File),
}

impl Destination {
    /// `path` must be absolute. For a pipe, this waits until it has a reader.
    pub fn open(path: &Path) -> io::Result<Self> {
        let is_special = match fs::metadata(path) {
            Ok(found) => !found.is_file(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Err(error) => return Err(error),
        };
        if is_special {
            return File::options().write(true).open(path).map(Self::InPlace);
        }
        let path = follow_links(path)?;
        if is_descriptor(&path) {
            // Whoever opened it has already emptied it, or wants to keep what it holds.
            return File::options().append(true).open(path).map(Self::InPlace);
        }
        let temporary = NamedTempFile::new_in(directory_of(&path))?;
        Ok(Self::Replacing { temporary, path })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Replacing { temporary, .. } => temporary.write_all(bytes),
            Self::InPlace(file) => file.write_all(bytes),
        }
    }

    /// Makes what has been written durable, under its final name.
    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Replacing { temporary, path } => {
                // The sync comes before the rename, or a crash could replace a good backup with half
                // of one.
                temporary.as_file().sync_all()?;
                temporary.persist(&path)?;
                sync_directory(directory_of(&path))
            }
            Self::InPlace(file) if can_sync(&file)? => file.sync_all(),
            Self::InPlace(_) => Ok(()),
        }
    }
}

fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Where a chain of links ends, even if nothing is there yet. It stops at a descriptor, since the
/// process that holds it would not see a new file under the old name.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() || is_descriptor(&path) {
            return Ok(path);
        }
        path = directory_of(&path).join(fs::read_link(&path)?);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Whether `path` is an entry of `/dev/fd`, which on Linux is `/proc/PID/fd`.
fn is_descriptor(path: &Path) -> bool {
    let Ok(directory) = directory_of(path).canonicalize() else { return false };
    directory == Path::new("/dev/fd")
        || (directory.starts_with("/proc") && directory.ends_with("fd"))
}

/// Pipes and terminals refuse a sync.
fn can_sync(file: &File) -> io::Result<bool> {
    let kind = file.metadata()?.file_type();
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_block_device(&kind) {
        return Ok(true);
    }
    Ok(kind.is_file())
}
