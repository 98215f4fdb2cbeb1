//! Noticing users' code that does not return to the consistency actor.
//!
//! Such code blocks a thread of the runtime. That can stop all of tokio's timers, even with other
//! workers idle, so the watchdog has a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::error::{Error, Result};

/// A call counts as stuck after this long. It is short enough for a health check to name the call
/// before its own time is up.
const STUCK_AFTER: Duration = Duration::from_secs(2);

/// How often the watchdog looks. A stuck call is noticed up to twice this much later.
const CHECK_PERIOD: Duration = Duration::from_millis(500);

/// Which of the users' code the consistency actor is running. Only that actor changes it.
#[derive(Default)]
pub(super) struct Activity {
    /// Rises when a call begins and when it ends, so it is odd during a call.
    step: AtomicU64,
    name: Mutex<&'static str>,
}

/// A call of users' code, which lasts until this is dropped.
pub(super) struct WatchedCall<'a>(&'a Activity);

impl Activity {
    /// `name` is the decider or the model whose code is about to run.
    #[inline]
    pub fn begin(&self, name: &'static str) -> WatchedCall<'_> {
        *self.name.lock() = name;
        self.advance();
        WatchedCall(self)
    }

    #[inline]
    fn advance(&self) {
        // With one writer, this needs no atomic addition.
        self.step.store(self.step() + 1, Ordering::Release);
    }

    #[inline]
    fn step(&self) -> u64 {
        self.step.load(Ordering::Acquire)
    }
}

impl Drop for WatchedCall<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.advance();
    }
}

/// Its thread ends when it is dropped.
pub(super) struct Watchdog {
    pub activity: Arc<Activity>,
    /// The step of the last call that was found stuck.
    stuck_step: watch::Sender<Option<u64>>,
    _stop: mpsc::Sender<()>,
}

impl Watchdog {
    pub fn start() -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let watchdog =
            Self { activity: Arc::default(), stuck_step: watch::Sender::new(None), _stop: stop };
        let activity = watchdog.activity.clone();
        let stuck_step = watchdog.stuck_step.clone();
        let runtime = Handle::current();
        let thread = std::thread::Builder::new().name("bailiwick-watchdog".into());
        thread
            .spawn(move || run(&activity, &stuck_step, &runtime, &stopped))
            .map_err(Error::store)?;
        Ok(watchdog)
    }

    /// Waits until a call is stuck, and gives an error that names it. It needs no runtime.
    pub async fn stuck_call(&self) -> Error {
        let is_still_running = |step: &Option<u64>| *step == Some(self.activity.step());
        // This fails only without a sender, and `self` has one.
        let _ = self.stuck_step.subscribe().wait_for(is_still_running).await;
        Error::Program(format!(
            "a call of `{}` has not returned for over {} seconds, and all commands wait for it",
            self.activity.name.lock(),
            STUCK_AFTER.as_secs()
        ))
    }
}

fn run(
    activity: &Activity,
    stuck_step: &watch::Sender<Option<u64>>,
    runtime: &Handle,
    stopped: &mpsc::Receiver<()>,
) {
    let mut last_step = activity.step();
    let mut since = Instant::now();
    while stopped.recv_timeout(CHECK_PERIOD) == Err(RecvTimeoutError::Timeout) {
        let step = activity.step();
        if step != last_step || step.is_multiple_of(2) {
            last_step = step;
            since = Instant::now();
            continue;
        }
        // The blocked worker may be the one that drove tokio's timers and sockets, while the others
        // sleep. A new task wakes one of them, which then takes that over.
        runtime.spawn(async {});
        if since.elapsed() >= STUCK_AFTER && *stuck_step.borrow() != Some(step) {
            let decider = *activity.name.lock();
            tracing::error!(decider, "a call has not returned, and all commands wait for it");
            stuck_step.send_replace(Some(step));
        }
    }
}
