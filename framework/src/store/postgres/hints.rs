//! Telling other nodes of commits, by `LISTEN` and `NOTIFY`. A hint only saves waiting for a poll.
//!
//! Hints have a connection of their own. They are sent outside the committing transaction, where
//! they would take a server-wide lock. A pooler in transaction mode accepts `LISTEN` and then delivers
//! nothing, so hints are used only after a trial one has arrived.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_postgres::Notification;
use tokio_postgres::types::Type;

use super::connection::{Connection, Hosts};
use super::fault::{TryResult, in_time};
use crate::random::unique_id;
use crate::raw::Position;
use crate::real_time::{sleep, timeout};

const CHANNEL: &str = "bailiwick_hints";
/// The least time between two sendings. Under load, one then covers many commits.
const PACE: Duration = Duration::from_millis(5);
/// How long the trial notification may take.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause before connecting again, after the connection was lost and after a failed trial.
const PAUSE_AFTER_LOSS: Duration = Duration::from_millis(250);
const PAUSE_AFTER_TRIAL: Duration = Duration::from_secs(600);
/// Notifications that have arrived and have not been looked at.
const QUEUED_NOTIFICATIONS: usize = 1024;

/// A store is known here by the key of its lock.
#[derive(Default)]
pub(super) struct Hints {
    /// For each open store, the head that was last hinted at.
    incoming: Mutex<HashMap<i64, watch::Sender<Position>>>,
    outgoing: Mutex<HashMap<i64, Position>>,
    has_outgoing: Notify,
    is_listening: AtomicBool,
}

impl Hints {
    /// Whether hints arrive. Otherwise a store has to poll more often.
    pub fn is_listening(&self) -> bool {
        self.is_listening.load(Ordering::Relaxed)
    }

    pub fn subscribe(&self, store: i64) -> watch::Receiver<Position> {
        let mut incoming = self.incoming.lock();
        incoming.retain(|_, sender| !sender.is_closed());
        incoming.entry(store).or_default().subscribe()
    }

    /// Has the other nodes told of a store's new head.
    pub fn announce(&self, store: i64, head: Position) {
        if self.is_listening() {
            self.outgoing.lock().insert(store, head);
            self.has_outgoing.notify_one();
        }
    }

    /// Sends and receives hints for ever.
    pub async fn exchange(self: Arc<Self>, hosts: Arc<Hosts>) {
        loop {
            let (sender, mut notifications) = mpsc::channel(QUEUED_NOTIFICATIONS);
            let pause = match in_time(listen(&hosts, sender, &mut notifications)).await {
                Ok(Some(connection)) => {
                    self.is_listening.store(true, Ordering::Relaxed);
                    tokio::select! {
                        () = self.receive(notifications) => {}
                        _ = self.send(&connection) => {}
                    }
                    self.is_listening.store(false, Ordering::Relaxed);
                    PAUSE_AFTER_LOSS
                }
                Ok(None) => PAUSE_AFTER_TRIAL,
                Err(_) => PAUSE_AFTER_LOSS,
            };
            sleep(pause).await;
        }
    }

    async fn receive(&self, mut notifications: mpsc::Receiver<Notification>) {
        while let Some(notification) = notifications.recv().await {
            if let Some((store, head)) = notification.payload().split_once(' ')
                && let (Ok(store), Ok(head)) = (store.parse(), head.parse())
                && let Some(subscribers) = self.incoming.lock().get(&store)
            {
                subscribers.send_replace(Position(head));
            }
        }
    }

    async fn send(&self, connection: &Connection) -> TryResult<()> {
        const NOTIFY: &str = "SELECT pg_notify($1, payload) FROM unnest($2) AS payload";
        loop {
            self.has_outgoing.notified().await;
            let heads = std::mem::take(&mut *self.outgoing.lock());
            let payloads: Vec<_> =
                heads.iter().map(|(store, head)| format!("{store} {head}")).collect();
            in_time(
                connection.query(NOTIFY, &[(&CHANNEL, Type::TEXT), (&payloads, Type::TEXT_ARRAY)]),
            )
            .await?;
            sleep(PACE).await;
        }
    }
}

/// A connection that listens for hints. `None` if notifications do not reach it.
async fn listen(
    hosts: &Hosts,
    sender: mpsc::Sender<Notification>,
    notifications: &mut mpsc::Receiver<Notification>,
) -> TryResult<Option<Connection>> {
    let connection = hosts.connect(Some(sender)).await?;
    // Behind a pooler, this `LISTEN` may stay on a session that others use. Nobody will ever notify
    // its channel again.
    let trial = format!("bailiwick_trial_{}", unique_id());
    connection.execute(&format!("LISTEN {trial}")).await?;
    hosts.connect(None).await?.execute(&format!("NOTIFY {trial}")).await?;
    let has_arrived = timeout(TRIAL_TIMEOUT, notifications.recv()).await.is_ok();
    connection.execute(&format!("UNLISTEN {trial}")).await?;
    if !has_arrived {
        tracing::info!("notifications do not arrive, so other nodes' commits are polled for");
        return Ok(None);
    }
    connection.execute(&format!("LISTEN {CHANNEL}")).await?;
    Ok(Some(connection))
}
