//! Pauses and time-outs that follow the real clock. Use these instead of `tokio::time`.
//!
//! A user's test may pause tokio's clock, which then leaps to the next timer whenever the runtime is
//! idle. It is idle while a store's thread or a socket is working, so every time-out would fire at
//! once. These timers belong to a runtime of their own, which nobody can pause or drop. They cost
//! the same as any other tokio timer, and can be awaited anywhere.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, EnterGuard, Handle};
use tokio::time::{Sleep, Timeout};

/// One thread drives the timers of the whole process. `None` if the system has refused the thread.
static TIMER_RUNTIME: LazyLock<Option<Handle>> = LazyLock::new(|| {
    let (sender, receiver) = std::sync::mpsc::channel();
    let drive = move || {
        let Ok(runtime) = Builder::new_current_thread().enable_time().build() else { return };
        let _ = sender.send(runtime.handle().clone());
        runtime.block_on(std::future::pending::<()>());
    };
    std::thread::Builder::new().name("bailiwick-timer".into()).spawn(drive).ok()?;
    receiver.recv().ok()
});

/// A timer stays with the runtime in whose context it is created. Without ours, that is the caller's.
fn enter() -> Option<EnterGuard<'static>> {
    TIMER_RUNTIME.as_ref().map(Handle::enter)
}

pub(crate) fn sleep(duration: Duration) -> Sleep {
    let _context = enter();
    tokio::time::sleep(duration)
}

pub(crate) fn sleep_until(deadline: Instant) -> Sleep {
    let _context = enter();
    tokio::time::sleep_until(deadline.into())
}

pub(crate) fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    // This comes first, so that whatever it spawns goes to the caller's runtime.
    let future = future.into_future();
    let _context = enter();
    tokio::time::timeout(duration, future)
}

pub(crate) fn timeout_at<F: Future>(deadline: Instant, future: F) -> Timeout<F> {
    let _context = enter();
    tokio::time::timeout_at(deadline.into(), future)
}

/// The moment after a caller's time-out, which may be as long as `Duration::MAX`.
pub(crate) fn deadline_after(timeout: Duration) -> Instant {
    const FOR_EVER: Duration = Duration::from_secs(1 << 30);
    Instant::now() + timeout.min(FOR_EVER)
}
