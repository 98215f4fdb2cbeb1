//! Running users' code over many items, such as a page of events, without starving the runtime.
//!
//! Waking another thread takes longer than a cheap fold of a few events, and we cannot tell
//! beforehand whether code is cheap. So a loop starts on the caller's thread and watches the clock.
//! When it runs for too long, the rest of it moves to a blocking thread. The next loops then start
//! there, until they have proved quick again.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{spawn_blocking, yield_now};

use super::TimeSlice;
use crate::error::{Result, joined};

/// How long a loop may run on the runtime's thread. A full page of a cheap fold must fit, or every
/// page of a replay would pay for a change of thread. In the benchmark `replay-keyed` one takes up to 2 ms.
const INLINE_LIMIT: Duration = Duration::from_millis(6);
/// Other tasks get a turn once quick loops have together run for this long. A yield takes a few
/// microseconds.
const YIELD_AFTER: Duration = Duration::from_micros(500);
/// After a slow loop, this many must be quick before one runs on the runtime's thread again. Code
/// that is slow only for some events thus stays off it.
const PROBATION_LOOPS: u32 = 8;

/// Chooses the thread for the loops of one follower or reader.
#[derive(Default)]
pub(crate) struct Offloader {
    /// How many more loops must be quick before one may run inline.
    probation: u32,
    inline_since_yield: Duration,
    /// How long its loops have run, without the waits for a thread.
    busy_time: Duration,
    is_without_runtime: bool,
}

impl Offloader {
    /// Runs even the first loops on a blocking thread. This suits an actor, which lives for so long
    /// that a few changes of thread do not count.
    pub fn on_probation() -> Self {
        Self { probation: PROBATION_LOOPS, ..Self::default() }
    }

    /// Runs every loop on the caller's thread, and never waits.
    #[cfg(feature = "testing")]
    pub fn without_runtime() -> Self {
        Self { is_without_runtime: true, ..Self::default() }
    }

    /// How long its loops have run since the last call.
    pub fn take_busy_time(&mut self) -> Duration {
        std::mem::take(&mut self.busy_time)
    }

    /// Calls `each` for each item until it fails, and gives `state` back.
    pub async fn try_fold<T, S: Send + 'static>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
        state: S,
        mut each: impl FnMut(&mut S, T) -> Result<()> + Send + 'static,
    ) -> Result<S> {
        let each = move |state: &mut S, item| break_on_error(each(state, item));
        let (state, failure) = self.fold(items, state, each).await?;
        failure.map_or(Ok(state), Err)
    }

    /// Calls `each` for each item until it breaks. Gives `state` back, and what it broke with.
    ///
    /// Dropping the future ends the loop after the present item, and loses `state`.
    pub async fn fold<T, S: Send + 'static, B: Send + 'static>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
        mut state: S,
        mut each: impl FnMut(&mut S, T) -> ControlFlow<B> + Send + 'static,
    ) -> Result<(S, Option<B>)> {
        let mut items = items.into_iter();
        if self.is_without_runtime {
            let flow = items.try_for_each(|item| each(&mut state, item));
            return Ok((state, flow.break_value()));
        }
        if self.inline_since_yield > YIELD_AFTER {
            self.inline_since_yield = Duration::ZERO;
            yield_now().await;
        }
        // An empty loop needs no thread, and proves nothing.
        if items.size_hint().1 == Some(0) {
            return Ok((state, None));
        }
        if self.probation == 0 {
            let start = Instant::now();
            let ended = run_inline(&mut items, &mut state, &mut each);
            let elapsed = start.elapsed();
            self.inline_since_yield += elapsed;
            self.busy_time += elapsed;
            if let Some(flow) = ended {
                return Ok((state, flow.break_value()));
            }
            self.probation = PROBATION_LOOPS;
        }

        // This shows when the future has been dropped. A cancellation token takes a lock to be read.
        let interest = Arc::new(());
        let caller = Arc::downgrade(&interest);
        let run_rest = move || {
            let start = Instant::now();
            let flow = items.try_for_each(|item| {
                if caller.strong_count() == 0 {
                    return ControlFlow::Break(None);
                }
                each(&mut state, item).map_break(Some)
            });
            Ok((state, flow.break_value().flatten(), start.elapsed()))
        };
        let (state, broke_with, elapsed) = joined(spawn_blocking(run_rest).await)?;
        self.busy_time += elapsed;
        self.probation = if elapsed > INLINE_LIMIT { PROBATION_LOOPS } else { self.probation - 1 };
        Ok((state, broke_with))
    }
}

/// Runs a loop. `None` if it has run out of time, and has left the remaining items in `items`.
fn run_inline<T, S, B>(
    items: &mut impl Iterator<Item = T>,
    state: &mut S,
    each: &mut impl FnMut(&mut S, T) -> ControlFlow<B>,
) -> Option<ControlFlow<B>> {
    let mut slice = TimeSlice::start(INLINE_LIMIT);
    for item in items {
        let flow = each(state, item);
        if flow.is_break() {
            return Some(flow);
        }
        if slice.is_over() {
            return None;
        }
    }
    Some(ControlFlow::Continue(()))
}

/// For a loop whose state is still of use after an error.
pub(crate) fn break_on_error<E>(result: Result<(), E>) -> ControlFlow<E> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}
