//! Actors that only follow a source, such as the log or a clock, and take no messages from others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use ractor::{Actor, ActorRef};
use tokio::sync::Notify;

use super::child_spec::{ChildContext, ChildSpec, Handled};

/// A loop that the supervisor runs: `step`, then `work`, again and again.
#[async_trait]
pub(crate) trait Worker: Send + 'static {
    /// Waits for work and does some. At shutdown the future is dropped wherever it is.
    async fn step(&mut self);

    /// Follows each step, for work that a shutdown should let end.
    async fn work(&mut self) {}

    /// Called once at shutdown, after the last step.
    async fn finish(&mut self) {}
}

impl ChildSpec {
    pub fn worker<W: Worker>(
        name: impl Into<String>,
        make: impl Fn() -> W + Send + Sync + 'static,
    ) -> Self {
        let make = Arc::new(make);
        Self::actor(name, move || WorkerActor(make.clone()))
    }
}

struct WorkerActor<W>(Arc<dyn Fn() -> W + Send + Sync>);

/// A worker's only message, which it sends to itself.
#[derive(Debug)]
struct NextStep;

#[async_trait]
impl<W: Worker> Actor for WorkerActor<W> {
    type Msg = NextStep;
    type State = (W, ChildContext);
    type Arguments = ChildContext;

    async fn pre_start(
        &self,
        myself: ActorRef<NextStep>,
        context: ChildContext,
    ) -> Handled<Self::State> {
        myself.cast(NextStep)?;
        Ok(((self.0)(), context))
    }

    async fn handle(
        &self,
        myself: ActorRef<NextStep>,
        message: NextStep,
        (worker, context): &mut Self::State,
    ) -> Handled {
        context.trace(&message);
        if context.stopping.run_until_cancelled(worker.step()).await.is_some() {
            worker.work().await;
            myself.cast(NextStep)?;
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<NextStep>, (worker, _): &mut Self::State) -> Handled {
        worker.finish().await;
        Ok(())
    }
}

/// Tells a worker that someone may have changed its document.
#[derive(Default)]
pub(crate) struct ChangeSignal {
    is_set: AtomicBool,
    notify: Notify,
}

impl ChangeSignal {
    pub fn set(&self) {
        self.is_set.store(true, Ordering::Release);
        self.notify.notify_one();
    }

    pub fn take(&self) -> bool {
        self.is_set.swap(false, Ordering::AcqRel)
    }

    pub async fn wait(&self) {
        while !self.is_set.load(Ordering::Acquire) {
            self.notify.notified().await;
        }
    }
}
