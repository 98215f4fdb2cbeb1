//! The open databases, and the directory that holds them.

use super::data::Data;
use super::directory::Directory;
use super::index::disk_index::DiskIndex;

pub(super) struct Disk {
    pub data: Data,
    pub index: DiskIndex,
    /// This field is dropped last, so that the directory stays locked until the databases are
    /// closed.
    pub directory: Directory,
}
