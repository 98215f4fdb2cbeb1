//! Where the time comes from.
//!
//! Recorded time never goes back. So one reading that lies years ahead, once recorded, would stop
//! business time for years. A leap of the system's clock is therefore believed only if a monotonic
//! clock or the database's clock confirms it. Otherwise time goes on by the monotonic clock.
//!
//! A step back is always followed: being behind for a while does no lasting harm.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// Clocks that differ by less than this agree. It is far above what a time service corrects, and a
/// wrong leap below it holds business time up for no longer than this.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

type TimeSource<T = Timestamp> = Arc<dyn Fn() -> T + Send + Sync>;

/// An app's clock. Clones share what they know.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    /// The user's own clock, which is trusted as it is.
    pub injected: Option<TimeSource>,
    /// The database's clock, if it is known.
    pub second_opinion: Option<TimeSource<Option<Timestamp>>>,
    system: Arc<SystemClock>,
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Timestamp {
        match &self.injected {
            Some(clock) => clock(),
            None => self.system_now(),
        }
    }

    /// The system's time without unconfirmed leaps, also if another clock has been injected.
    #[inline]
    pub fn system_now(&self) -> Timestamp {
        let reading = Timestamp::now();
        // Every decision comes here, so each second is checked only once.
        if reading.as_second() == self.system.believed_second.load(Ordering::Relaxed) {
            return reading;
        }
        self.believe(reading)
    }

    fn believe(&self, reading: Timestamp) -> Timestamp {
        let second_opinion = self.second_opinion.as_ref().and_then(|clock| clock());
        let time = self.system.anchor.lock().believe(reading, time_since_boot(), second_opinion);
        if time == reading {
            self.system.believed_second.store(reading.as_second(), Ordering::Relaxed);
        }
        time
    }

    /// Fails if the system's clock has leapt, or the log is ahead of it.
    pub fn check(&self, last_recorded: Timestamp) -> Result<()> {
        if self.injected.is_some() {
            return Ok(());
        }
        let reading = Timestamp::now();
        let time = self.believe(reading);
        if time != reading {
            return Err(Error::Clock(format!(
                "it has leapt to {reading:.0}, while it should be {time:.0}, which is what is \
                 recorded; correct it or, if it is right, start the app again"
            )));
        }
        if last_recorded.duration_since(time) > TOLERANCE {
            return Err(Error::Clock(format!(
                "it says {time:.0}, and the last event was recorded at {last_recorded:.0}, so time \
                 stands still for decisions; correct it or, if it is right, use `bailiwick retime`"
            )));
        }
        Ok(())
    }
}

struct SystemClock {
    anchor: Mutex<ClockAnchor>,
    /// The last second of the system's clock that was believed.
    believed_second: AtomicI64,
}

impl Default for SystemClock {
    fn default() -> Self {
        let anchor = ClockAnchor { time: Timestamp::now(), since_boot: time_since_boot() };
        Self { anchor: Mutex::new(anchor), believed_second: AtomicI64::new(i64::MIN) }
    }
}

/// The last reading that another clock confirmed, with the monotonic clock's reading then.
struct ClockAnchor {
    time: Timestamp,
    since_boot: Duration,
}

impl ClockAnchor {
    /// The time to go by, given what the three clocks say.
    fn believe(
        &mut self,
        reading: Timestamp,
        since_boot: Duration,
        second_opinion: Option<Timestamp>,
    ) -> Timestamp {
        let elapsed = since_boot.saturating_sub(self.since_boot);
        let expected = self.time.checked_add(elapsed).unwrap_or(self.time);
        let agrees = |other: Timestamp| reading.duration_since(other).abs() <= TOLERANCE;
        if agrees(expected) || second_opinion.is_some_and(agrees) {
            *self = Self { time: reading, since_boot };
            return reading;
        }
        // The anchor stays, also after a step back, so that its correction is not taken for a leap.
        reading.min(expected)
    }
}

/// A monotonic clock that goes on while the machine is suspended, which `Instant` does not on Unix.
#[cfg(unix)]
fn time_since_boot() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = ClockId::Boottime;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let clock = ClockId::Monotonic;
    clock_gettime(clock).try_into().unwrap_or_default()
}

#[cfg(not(unix))]
fn time_since_boot() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = 365 * 24 * 3600;

    /// The seconds that are believed, given readings of the system's, the monotonic and the
    /// database's clock. All start at 0.
    fn believed<const N: usize>(readings: [(i64, u64, Option<i64>); N]) -> [i64; N] {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut anchor = ClockAnchor { time: at(0), since_boot: Duration::ZERO };
        readings.map(|(system, monotonic, database)| {
            anchor.believe(at(system), Duration::from_secs(monotonic), database.map(at)).as_second()
        })
    }

    #[test]
    fn a_leap_that_no_other_clock_confirms_is_not_believed() {
        assert_eq!(believed([(YEAR, 1, None), (YEAR + 5, 6, Some(6)), (7, 7, None)]), [1, 6, 7]);
    }

    #[test]
    fn a_suspension_or_the_database_confirms_a_leap() {
        assert_eq!(believed([(YEAR, YEAR as u64, None)]), [YEAR]);
        assert_eq!(believed([(YEAR, 1, Some(YEAR - 9)), (YEAR + 1, 2, None)]), [YEAR, YEAR + 1]);
    }

    #[test]
    fn a_step_back_and_its_correction_are_both_followed() {
        assert_eq!(believed([(-YEAR, 1, None), (2, 2, None)]), [-YEAR, 2]);
    }
}
