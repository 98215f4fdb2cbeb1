//! Hearing of other nodes' commits. A notification is only a hint, with a poll behind it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_postgres::AsyncMessage;

use super::connections::{Connections, in_time};
use super::fault::TryResult;

/// How often the head is read when no notification comes.
const POLL: Duration = Duration::from_millis(250);
/// The least time between two notifications, or two reads of the head. Under load, one then covers
/// many commits.
const PACE: Duration = Duration::from_millis(5);

/// Keeps this node's head current.
pub(super) async fn follow(connections: Arc<Connections>, hint: Arc<Notify>) {
    loop {
        let _ = timeout(POLL, hint.notified()).await;
        if let Err(error) = super::advance(&connections).await {
            tracing::warn!(%error, "cannot follow the head");
            sleep(POLL).await;
        }
        sleep(PACE).await;
    }
}

/// Exchanges hints with the other nodes, on a connection of its own: pooled ones discard them.
///
/// They are sent outside the committing transaction, where they would take a server-wide lock.
pub(super) async fn exchange(
    connections: Arc<Connections>,
    committed: Arc<Notify>,
    hint: Arc<Notify>,
) {
    loop {
        let _ = listen(&connections, &committed, &hint).await;
        sleep(POLL).await;
    }
}

async fn listen(connections: &Connections, committed: &Notify, hint: &Notify) -> TryResult<()> {
    let channel = &connections.url.schema;
    let (config, tls) = connections.primary();
    let (client, mut connection) =
        in_time(async { Ok(config.connect(tls.clone()).await?) }).await?;
    let receive = async {
        let mut messages = stream::poll_fn(|context| connection.poll_message(context));
        while let Some(message) = messages.next().await.transpose()? {
            // The payload is the sender's head. This node's own commits are no news.
            if let AsyncMessage::Notification(news) = message
                && news
                    .payload()
                    .parse()
                    .is_ok_and(|head: u64| head > connections.heads.position().0)
            {
                hint.notify_one();
            }
        }
        Ok(())
    };
    let send = async {
        client.batch_execute(&format!("SET synchronous_commit = off; LISTEN {channel}")).await?;
        let notify = client.prepare("SELECT pg_notify($1, $2)").await?;
        loop {
            committed.notified().await;
            client.execute(&notify, &[channel, &connections.heads.position().to_string()]).await?;
            sleep(PACE).await;
        }
    };
    tokio::select! {
        ended = receive => ended,
        ended = send => ended,
    }
}
