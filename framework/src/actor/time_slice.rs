//! A limit on the time that a loop over records may take.

use std::time::{Duration, Instant};

/// Reading the clock takes a third as long as a simple fold, so it is read after the first record,
/// and then at intervals that grow by this factor.
const INTERVAL_GROWTH: u32 = 4;

/// The longest of those intervals, in records. It bounds the overrun if a fold turns slow midway.
const MAX_INTERVAL: u32 = 32;

pub(crate) struct TimeSlice {
    end: Instant,
    interval: u32,
    records_until_check: u32,
}

impl TimeSlice {
    pub fn start(length: Duration) -> Self {
        Self { end: Instant::now() + length, interval: 1, records_until_check: 1 }
    }

    /// Call it after each record, and stop at the first `true`.
    #[inline]
    pub fn is_over(&mut self) -> bool {
        self.records_until_check -= 1;
        if self.records_until_check > 0 {
            return false;
        }
        self.interval = MAX_INTERVAL.min(self.interval * INTERVAL_GROWTH);
        self.records_until_check = self.interval;
        Instant::now() >= self.end
    }
}
