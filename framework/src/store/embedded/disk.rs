//! The open database and index, and the directory that holds them.

use super::data::Data;
use super::directory::Directory;
use super::dump::OpenDumps;
use super::index::disk_index::DiskIndex;

pub(super) struct Disk {
    pub dumps: OpenDumps,
    pub data: Data,
    pub index: DiskIndex,
    /// This field is dropped last, so that the directory stays locked until all files are closed.
    pub directory: Directory,
}
