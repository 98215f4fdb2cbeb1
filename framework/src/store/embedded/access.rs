//! Who may read a store's files, and who owns them. Only Unix has modes and owners, so elsewhere
//! files get what their directory passes on.
//!
//! - All that we create in the store's directory is private. fjall's files follow the umask, and
//!   lie in a private folder.
//! - What root creates while it runs a tool is given to the store's owner.

use std::fs::{DirBuilder, Metadata};
use std::io;
use std::path::Path;

use fs_err::{self as fs, File, OpenOptions};

/// Options that open a file for writing, and make it private if they create it.
pub(super) fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true);
    #[cfg(unix)]
    fs::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// A builder of private directories.
pub(super) fn private_directory() -> DirBuilder {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// Gives a directory the owner and the mode of the one that it will stand for.
pub(super) fn copy_access(original: &Metadata, path: &Path) -> io::Result<()> {
    Owner::of(original).take(path)?;
    fs::set_permissions(path, original.permissions())
}

/// As [`copy_access`], for a file that is open. Its name may have become a link meanwhile.
pub(super) fn copy_file_access(original: &Metadata, file: &File) -> io::Result<()> {
    Owner::of(original).take(file.path())?;
    file.set_permissions(original.permissions())
}

/// A user and a group.
#[derive(Clone, Copy)]
#[cfg_attr(not(unix), expect(dead_code))]
pub(super) struct Owner {
    user: u32,
    group: u32,
}

impl Owner {
    const ROOT: Self = Self { user: 0, group: 0 };

    #[cfg(unix)]
    pub fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { user: metadata.uid(), group: metadata.gid() }
    }

    #[cfg(not(unix))]
    pub fn of(_: &Metadata) -> Self {
        Self::ROOT
    }

    fn is_root(self) -> bool {
        self.user == Self::ROOT.user
    }

    /// Takes over all that root owns at or below `path`. It follows no links.
    pub fn take_from_root(self, path: &Path) -> io::Result<()> {
        if self.is_root() {
            return Ok(());
        }
        match self.take_tree(path) {
            // fjall deletes files in the background.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn take_tree(self, path: &Path) -> io::Result<()> {
        let metadata = fs::symlink_metadata(path)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(path)? {
                self.take_from_root(&entry?.path())?;
            }
        }
        if Self::of(&metadata).is_root() {
            self.take(path)?;
        }
        Ok(())
    }

    /// Only root may give files away. For anybody else this does nothing.
    #[cfg(unix)]
    fn take(self, path: &Path) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
        match fs::os::unix::fs::lchown(path, Some(self.user), Some(self.group)) {
            // A container may not know the owner's id, and a file system may have no owners.
            Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    #[cfg(not(unix))]
    fn take(self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
