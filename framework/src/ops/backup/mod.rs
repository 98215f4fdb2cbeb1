//! Backups: all that cannot be derived, as of one position. docs/operations.md has the format.

mod export;
mod frames;
mod import;

pub use self::import::import;

/// How many frames may wait between the store and the thread that has the file. A few let both work
/// at once, and each costs about a page of memory.
const QUEUED_FRAMES: usize = 4;
