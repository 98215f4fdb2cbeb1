//! Trying a read on the caller's thread. From the page cache it takes less time than waking another
//! thread would, but a disk must not hold up the caller's runtime.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Error, Result};

/// A try gives up at its first access to the disk after this long.
const PATIENCE: Duration = Duration::from_micros(500);
/// Slow tries take one part in this many of the time,
const SHARE: u32 = 10;
/// over about this long. A single one proves little: its thread may only have been preempted.
const WINDOW: Duration = Duration::from_millis(200);

/// When a read gives up, if ever.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    /// To be called before each access to the disk.
    pub fn check(self) -> Result<()> {
        match self.0 {
            Some(end) if Instant::now() > end => Err(Error::store("a read has run out of time")),
            _ => Ok(()),
        }
    }
}

/// When the slow tries so far will have been made up for.
pub(super) struct InlineReadBudget(Mutex<Instant>);

impl InlineReadBudget {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    /// `None` if the read is to be done on another thread, where any real error shows again.
    pub fn attempt<T>(&self, read: impl FnOnce(Deadline) -> Result<T>) -> Option<T> {
        let start = Instant::now();
        if start + WINDOW < *self.0.lock() {
            return None;
        }
        let result = read(Deadline(Some(start + PATIENCE)));
        let elapsed = start.elapsed();
        if elapsed > PATIENCE {
            let mut even = self.0.lock();
            *even = start.max(*even) + SHARE * elapsed;
        }
        result.ok()
    }
}
