//! The actor that gives old events their new tags in the index.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::log::Log;
use crate::worker::{ChildSpec, Worker};

pub(super) struct Backfill(Arc<Log>);

impl Backfill {
    pub fn spec(log: &Arc<Log>) -> Option<ChildSpec> {
        let log = log.clone();
        (!log.outdated.is_empty())
            .then(|| ChildSpec::new("the backfill", move || Self(log.clone())))
    }
}

#[async_trait]
impl Worker for Backfill {
    /// It follows the head for ever, because an older node may still write old versions.
    async fn step(&mut self) {
        let mut heads = self.0.store.watch();
        let head = heads.borrow_and_update().position;
        let mut pause = Duration::from_millis(250);
        for outdated in &self.0.outdated {
            // A type that fails is still read by scanning, which reports the same error.
            if let Err(error) = outdated.backfill(&self.0.store, &self.0.types, head).await {
                tracing::error!(event = outdated.name, version = outdated.version, %error, "the backfill failed");
                pause = Duration::from_secs(10);
            }
        }
        tokio::time::sleep(pause).await;
        if self.0.outdated.iter().all(|outdated| outdated.mark() >= outdated.until.min(head))
            && heads.changed().await.is_err()
        {
            std::future::pending::<()>().await;
        }
    }
}
