//! Where the command's standard streams lead.

use std::path::Path;

/// Whether what is written to `stream` goes to the file or pipe at `path`. The path is not opened,
/// since opening a pipe waits for its other end.
#[cfg(unix)]
pub fn leads_to(stream: impl std::os::fd::AsFd, path: &Path) -> bool {
    use std::fs::{File, Metadata};
    use std::os::unix::fs::MetadataExt;

    let identity = |file: Metadata| (file.dev(), file.ino());
    let Ok(descriptor) = stream.as_fd().try_clone_to_owned() else { return false };
    let Ok(stream) = File::from(descriptor).metadata().map(identity) else { return false };
    path.metadata().map(identity).is_ok_and(|file| file == stream)
}

/// Only Unix has paths for a process's streams.
#[cfg(not(unix))]
pub fn leads_to<S>(_stream: S, _path: &Path) -> bool {
    false
}
