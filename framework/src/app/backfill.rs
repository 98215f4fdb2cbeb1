//! The actor that gives old events their new tags in the index.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::actor::{ChildSpec, Worker};
use crate::log::Log;
use crate::real_time;

/// The pause between rounds. It gathers many commits into one write of the mark, while readers scan
/// by type for the events that have arrived since.
const ROUND_PAUSE: Duration = Duration::from_millis(250);

/// The pause after a failure. It is long because most failures repeat, and each one is logged.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Backfill {
    log: Arc<Log>,
}

impl Backfill {
    /// The actor, or `None` if no stored type needs a backfill.
    pub fn spec(log: &Arc<Log>) -> Option<ChildSpec> {
        if log.outdated.is_empty() {
            return None;
        }
        let log = log.clone();
        Some(ChildSpec::worker("the backfill", move || Self { log: log.clone() }))
    }
}

#[async_trait]
impl Worker for Backfill {
    /// It follows the head for ever, because an older node may still write old versions.
    async fn step(&mut self) {
        let mut heads = self.log.store.watch();
        let head = heads.borrow_and_update().position;
        let mut pause = ROUND_PAUSE;
        for outdated in &self.log.outdated {
            // A type that fails is still read by scanning, which reports the same error.
            if let Err(error) = outdated.backfill(&self.log.store, &self.log.types, head).await {
                tracing::error!(event = outdated.name, version = outdated.version, %error, "the backfill failed");
                pause = RETRY_PAUSE;
            }
        }
        real_time::sleep(pause).await;
        let is_done =
            self.log.outdated.iter().all(|outdated| outdated.mark() >= outdated.until.min(head));
        if is_done && heads.changed().await.is_err() {
            // The store has closed. Returning would only start another round at once.
            std::future::pending::<()>().await;
        }
    }
}
