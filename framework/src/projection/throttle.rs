//! Keeping the checks of large projections from slowing down the app.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// After a step of a check, all checks of the app pause for this many times as long as it took.
const PAUSE_FACTOR: u32 = 7;

/// Shared by all projectors of an app.
#[derive(Default)]
pub(super) struct Throttle {
    paused_until: Mutex<Option<Instant>>,
}

impl Throttle {
    /// When the present pause ends, if there is one.
    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until.lock().filter(|until| *until > Instant::now())
    }

    pub fn count(&self, step: Duration) {
        let mut paused_until = self.paused_until.lock();
        let now = Instant::now();
        *paused_until = Some(paused_until.unwrap_or(now).max(now) + PAUSE_FACTOR * step);
    }
}
