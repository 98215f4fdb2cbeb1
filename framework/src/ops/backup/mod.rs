//! Backups: all that cannot be derived, as of one position. docs/operations.md has the format.

mod destination;
mod export;
mod frames;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod import;
mod retime;
mod verify;

pub use self::import::import;
pub use self::retime::retime;
pub use self::verify::verify_backup;

/// How many frames may wait between the store and the thread that has the file. A few let both work
/// at once, and each costs about a page of memory.
const QUEUED_FRAMES: usize = 4;
