//! Removing the heartbeats of dead nodes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::node::LEASE;
use crate::error::Result;
use crate::store::{KeyedState, Range, Space, StateBatch, StateKey, Swap};

/// A node whose heartbeat has not changed for this long is dead. Its lease ran out a second earlier.
const DEAD_AFTER: Duration = LEASE.saturating_add(Duration::from_secs(1));

#[derive(Default)]
pub(crate) struct FailureDetector {
    /// Each heartbeat's key and value, and when this node first saw that value.
    first_seen: HashMap<(StateKey, Bytes), Instant>,
}

impl FailureDetector {
    /// Reads all heartbeats, and removes those that have stood still for too long.
    pub async fn remove_dead_nodes(&mut self, state: &dyn KeyedState) -> Result<()> {
        // Taken before the read, so that a slow read cannot make a live node look dead.
        let asked = Instant::now();
        let mut first_seen = HashMap::new();
        for heartbeat in state.range(Range::prefix(Space::Node.key())).await? {
            let since = self.first_seen.get(&heartbeat).copied().unwrap_or_else(Instant::now);
            if asked.saturating_duration_since(since) > DEAD_AFTER {
                let (key, value) = heartbeat.clone();
                let swap = Some(Swap { key, old: Some(value), new: None });
                state.write(StateBatch { swap, ..StateBatch::default() }).await?;
            }
            first_seen.insert(heartbeat, since);
        }
        self.first_seen = first_seen;
        Ok(())
    }
}
