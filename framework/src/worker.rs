//! Background work, as the supervisor sees it.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use tokio::sync::Notify;

use crate::error::{Error, Result};
use crate::limit::Limit;

/// The state and the loop of one supervised actor.
///
/// ractor's mailboxes are unbounded, and are dropped when an actor fails. So each worker pulls from
/// a bounded source of its own that outlives it: a queue behind permits, or the log.
#[async_trait]
pub(crate) trait Worker: Send + 'static {
    /// Waits for work and does some. At shutdown the future is dropped wherever it is.
    async fn step(&mut self);

    /// Follows each step, for work that a shutdown should let end.
    async fn work(&mut self) {}

    /// Called once at shutdown, after the last step.
    async fn finish(&mut self) {}
}

/// Makes a worker at the start, and again after each panic.
pub(crate) struct ChildSpec {
    pub name: String,
    pub make: Box<dyn Fn() -> Box<dyn Worker> + Send + Sync>,
}

impl ChildSpec {
    pub fn new<W: Worker>(
        name: impl Into<String>,
        make: impl Fn() -> W + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), make: Box::new(move || Box::new(make())) }
    }
}

/// Checks the name of a projection, a handler or a group.
pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::Program("a projection, a handler or a group needs a name".into()));
    }
    Limit::NameBytes.check(name.len())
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
