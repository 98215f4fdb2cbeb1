//! This node: its id, its heartbeat and its lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::random::unique_id;
use crate::raw::record::to_bytes;
use crate::real_time;
use crate::store::{Space, StateBatch, StateKey, Store};

/// How often a node renews its heartbeat.
pub(crate) const HEARTBEAT_PERIOD: Duration = Duration::from_millis(500);

/// How long a heartbeat entitles a node to do its work. Others wait longer than this before they
/// take that work, so a node that is cut off has stopped by then.
pub(super) const LEASE: Duration = Duration::from_secs(4);

/// How often a node looks for what other nodes have changed in the keyed state.
pub(crate) const POLL_PERIOD: Duration = Duration::from_millis(100);

/// Names one run of one app.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(u64);

impl NodeId {
    fn heartbeat_key(self) -> StateKey {
        Space::Node.key().number(self.0)
    }
}

pub(crate) struct Node {
    pub id: NodeId,
    store: Arc<dyn Store>,
    /// When the last heartbeat that was stored was sent.
    last_heartbeat: Mutex<Option<Instant>>,
}

impl Node {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { id: NodeId(unique_id()), store, last_heartbeat: Mutex::default() }
    }

    /// Whether this node may do the work that it owns.
    pub fn holds_lease(&self) -> bool {
        !self.store.is_shared()
            || self.last_heartbeat.lock().is_some_and(|sent| sent.elapsed() < LEASE)
    }

    /// Those of these nodes that are dead. This one never is.
    pub async fn dead_among(&self, nodes: impl Iterator<Item = NodeId>) -> Result<Vec<NodeId>> {
        let others: Vec<_> = nodes.filter(|node| *node != self.id).collect();
        if others.is_empty() || !self.store.is_shared() {
            return Ok(others);
        }
        let keys = others.iter().map(|node| node.heartbeat_key()).collect();
        let heartbeats = others.into_iter().zip(self.store.get(keys).await?);
        Ok(heartbeats.filter(|(_, heartbeat)| heartbeat.is_none()).map(|(node, _)| node).collect())
    }

    /// Waits until it is time to look for other nodes' changes. With no others, that is never.
    pub async fn next_poll(&self) {
        if self.store.is_shared() {
            real_time::sleep(POLL_PERIOD).await;
        } else {
            std::future::pending::<()>().await;
        }
    }

    /// Waits until this node may no longer do the work that it owns.
    pub async fn lease_lost(&self) {
        while self.holds_lease() {
            self.next_poll().await;
        }
    }

    /// Tells the other nodes that this one is alive.
    pub async fn send_heartbeat(&self) -> Result<()> {
        if self.store.is_shared() {
            // The lease counts from before the write, since others may see it at any time after.
            let sent = Instant::now();
            self.write_heartbeat(Some(to_bytes(&unique_id()))).await?;
            *self.last_heartbeat.lock() = Some(sent);
        }
        Ok(())
    }

    /// Lets other nodes take this one's work at once.
    pub async fn leave(&self) -> Result<()> {
        let was_alive = self.last_heartbeat.lock().take().is_some();
        if was_alive { self.write_heartbeat(None).await } else { Ok(()) }
    }

    async fn write_heartbeat(&self, value: Option<Bytes>) -> Result<()> {
        let writes = vec![(self.id.heartbeat_key(), value)];
        self.store.write(StateBatch::of(writes)).await?;
        Ok(())
    }
}
