//! The worker that sends this node's heartbeats, and removes those of dead nodes.

use std::sync::Arc;

use async_trait::async_trait;

use crate::actor::{ChildSpec, Worker};
use crate::cluster::{FailureDetector, HEARTBEAT_PERIOD};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::real_time;

pub(super) struct Heartbeat {
    log: Arc<Log>,
    detector: FailureDetector,
}

impl Heartbeat {
    /// `None` if the store has no other nodes.
    pub fn spec(log: &Arc<Log>) -> Option<ChildSpec> {
        if !log.store.is_shared() {
            return None;
        }
        let log = log.clone();
        let make = move || Self { log: log.clone(), detector: FailureDetector::default() };
        Some(ChildSpec::worker("the heartbeat", make))
    }

    async fn beat(&mut self) -> Result<()> {
        // A node that can no longer read the log must not sit on work that a newer one could do.
        if let Err(Error::Schema(_)) = self.log.seen().await {
            return self.log.node.leave().await;
        }
        self.log.node.send_heartbeat().await?;
        self.detector.remove_dead_nodes(&*self.log.store).await
    }
}

#[async_trait]
impl Worker for Heartbeat {
    async fn step(&mut self) {
        real_time::sleep(HEARTBEAT_PERIOD).await;
        if let Err(error) = self.beat().await {
            tracing::warn!(%error, "a heartbeat failed");
        }
    }
}
