//! The time budget for inline reads: those that run on the caller's thread.
//!
//! A short read from the page cache takes less time than waking another thread would. But a read
//! that waits for the disk blocks the caller's runtime, and we cannot tell beforehand which it will
//! be. So two limits apply:
//!
//! - One inline read starts no disk access after [`TIME_LIMIT`]. It is then repeated on another
//!   thread.
//! - Reads that overran that limit take only a share of the time. While they are over their share,
//!   no read is tried inline.
//!
//! On a runtime's only thread, an inline read starts no disk access at all.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::runtime::is_only_runtime_thread;
use crate::error::{Error, Result};

/// How long an inline read may go on. A longer limit spares more reads the change of thread, and
/// blocks the runtime for longer. First loads of a model, as in `cold`, are such reads.
const TIME_LIMIT: Duration = Duration::from_micros(500);
/// A read that overruns is charged this many times its duration, so such reads take about a tenth
/// of the time. A higher factor protects the runtime better, and returns to inline reads later.
const PENALTY_FACTOR: u32 = 10;
/// How much charged time may be outstanding before inline reads stop. It is not zero, because one
/// slow read proves little: its thread may only have been preempted.
const MAX_DEBT: Duration = Duration::from_millis(200);

/// When a read gives up, if ever.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub const NEVER: Self = Self(None);

    /// Fails once the deadline has passed. Call it before each access to the disk.
    pub fn check(self) -> Result<()> {
        match self.0 {
            Some(end) if Instant::now() >= end => Err(Error::store("a read has run out of time")),
            _ => Ok(()),
        }
    }
}

/// A leaky bucket: each slow read adds to a debt, and the passing of time pays it off.
pub(super) struct InlineReadBudget {
    /// The moment at which the debt will be zero. It lies in the past if there is none.
    debt_ends: Mutex<Instant>,
}

impl InlineReadBudget {
    pub fn new(now: Instant) -> Self {
        Self { debt_ends: Mutex::new(now) }
    }

    /// Runs `read` if the budget allows. On `None` the caller must run it on another thread.
    pub fn attempt<T>(&self, read: impl FnOnce(Deadline) -> Result<T>) -> Option<T> {
        let start = Instant::now();
        if !self.allows(start) {
            return None;
        }
        let end = if is_only_runtime_thread() { start } else { start + TIME_LIMIT };
        let result = read(Deadline(Some(end)));
        self.charge(start, start.elapsed());
        // An error other than the deadline's is not lost: it will occur again on the other thread.
        result.ok()
    }

    fn allows(&self, now: Instant) -> bool {
        *self.debt_ends.lock() <= now + MAX_DEBT
    }

    fn charge(&self, start: Instant, elapsed: Duration) {
        if elapsed > TIME_LIMIT {
            let mut debt_ends = self.debt_ends.lock();
            *debt_ends = start.max(*debt_ends) + PENALTY_FACTOR * elapsed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn reads_within_the_limit_are_free() {
        let now = Instant::now();
        let budget = InlineReadBudget::new(now);
        for _ in 0..1000 {
            budget.charge(now, TIME_LIMIT);
        }
        assert!(budget.allows(now));
    }

    #[test]
    fn slow_reads_stop_inline_reads_until_enough_time_has_passed() {
        let now = Instant::now();
        let budget = InlineReadBudget::new(now);
        budget.charge(now, 15 * MS);
        assert!(budget.allows(now));
        budget.charge(now, 15 * MS);
        assert!(!budget.allows(now + 99 * MS));
        assert!(budget.allows(now + 100 * MS));
    }

    #[test]
    fn idle_time_earns_no_credit() {
        let opened = Instant::now();
        let budget = InlineReadBudget::new(opened);
        let later = opened + 60_000 * MS;
        budget.charge(later, 21 * MS);
        assert!(!budget.allows(later));
    }

    #[test]
    fn a_failed_read_is_left_to_another_thread() {
        let budget = InlineReadBudget::new(Instant::now());
        assert_eq!(budget.attempt(|_| Ok(7)), Some(7));
        assert_eq!(budget.attempt::<u8>(|_| Err(Error::Closed)), None);
    }
}
