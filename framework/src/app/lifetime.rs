//! The three ways in which an app ends: it is shut down, it is dropped, or its runtime is dropped.
//!
//! Each cancels [`Log::closed`](crate::log::Log::closed), which ends every stream and wait.

use std::sync::{Arc, Weak};

use super::{App, Running};
use crate::error::{Result, joined};
use crate::subscription::is_in_handler_of;

impl App {
    /// Answers every queued command, stops the background work and closes the store.
    ///
    /// Later calls on any clone fail with [`Error::Closed`](crate::Error::Closed). Commands get a
    /// minute, and then background work 3 seconds; [`Error::Stuck`](crate::Error::Stuck) names
    /// whatever had to be cut short. Once begun, a shutdown goes on even if its future is dropped.
    ///
    /// A shutdown waits for handlers. So inside one, this returns once the commands are answered,
    /// and the store closes after the handler has finished its batch.
    pub async fn shutdown(&self) -> Result<()> {
        let running = self.0.clone();
        let shutdown = tokio::spawn(async move { running.shut_down().await });
        if is_in_handler_of(self.0.log.node.id) {
            return self.0.decisions.drain().await;
        }
        joined(shutdown.await)
    }
}

impl Running {
    async fn shut_down(&self) -> Result<()> {
        let drained = self.decisions.drain().await;
        let stopped = self.supervisor.stop().await;
        self.log.closed.cancel();
        self.log.trace_links.clear();
        // Should this fail, the other nodes only wait a little longer.
        let _ = self.log.node.leave().await;
        self.log.store.close().await;
        drained.and(stopped)
    }

    /// Closes the app at once, and lets no work finish.
    fn abandon(&self) {
        self.supervisor.abandon();
        self.log.closed.cancel();
        self.log.store.abandon();
    }

    /// Has the app closed when the present runtime is dropped, which takes its actors with it.
    pub(super) fn close_with_runtime(self: &Arc<Self>) {
        let guard = RuntimeGuard(Arc::downgrade(self));
        let closed = self.log.closed.clone();
        tokio::spawn(async move {
            let _guard = guard;
            closed.cancelled().await;
        });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Lives in a task that ends with the app. If it is dropped earlier, the runtime has gone.
struct RuntimeGuard(Weak<Running>);

impl Drop for RuntimeGuard {
    fn drop(&mut self) {
        if let Some(running) = self.0.upgrade()
            && !running.log.closed.is_cancelled()
        {
            running.abandon();
        }
    }
}
