//! One connection, and finding the host that takes writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::sync::mpsc;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, Notification, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::fault::{Fault, TryResult};
use super::url::StoreUrl;
use crate::error::Error;
use crate::real_time;

/// A statement's parameter. Giving its type saves preparing the statement first.
pub(crate) type Argument<'a> = (&'a (dyn ToSql + Sync), Type);

/// Dropping it closes the socket at once, which ends any transaction.
pub(crate) struct Connection {
    pub client: Client,
    warnings: Arc<AtomicU64>,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Runs a statement in one round trip, and leaves nothing behind on the server.
    pub async fn query(&self, sql: &str, arguments: &[Argument<'_>]) -> TryResult<Vec<Row>> {
        Ok(self.client.query_typed(sql, arguments).await?)
    }

    pub async fn execute(&self, statements: &str) -> TryResult<()> {
        Ok(self.client.batch_execute(statements).await?)
    }

    /// How many warnings the server has sent. One is counted before its statement returns.
    pub fn warnings(&self) -> u64 {
        self.warnings.load(Ordering::Acquire)
    }
}

/// The hosts of a URL.
pub(crate) struct Hosts {
    all: Vec<(Config, MakeRustlsConnect)>,
    timeout: Duration,
    /// The index of the one that last gave a connection.
    primary: AtomicUsize,
}

impl Hosts {
    pub fn new(all: Vec<(Config, MakeRustlsConnect)>, timeout: Duration) -> Self {
        Self { all, timeout, primary: AtomicUsize::new(0) }
    }

    /// Those of a URL, whatever store it names.
    pub fn of_url(url: &str) -> Result<Self, Error> {
        let url = StoreUrl::parse(url)?;
        Ok(Self::new(url.hosts, url.connect_timeout))
    }

    /// Connects to the host that takes writes. Its notifications go to `listener`, if there is one.
    pub async fn connect(
        &self,
        listener: Option<mpsc::Sender<Notification>>,
    ) -> TryResult<Connection> {
        let first = self.primary.load(Ordering::Relaxed);
        let mut failure = Fault::Final(Error::Closed);
        for index in (first..self.all.len()).chain(0..first) {
            match connect(&self.all[index], self.timeout, listener.clone()).await {
                Ok(connection) => {
                    self.primary.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(fault) => failure = fault,
            }
        }
        Err(failure)
    }
}

async fn connect(
    (config, tls): &(Config, MakeRustlsConnect),
    timeout: Duration,
    listener: Option<mpsc::Sender<Notification>>,
) -> TryResult<Connection> {
    let too_slow = |_| Fault::Lost(Error::store("PostgreSQL did not take a connection in time"));
    let connecting = real_time::timeout(timeout, config.connect(tls.clone()));
    let (client, mut socket) = connecting.await.map_err(too_slow)??;

    let warnings = Arc::new(AtomicU64::new(0));
    let counted = warnings.clone();
    let driver = tokio::spawn(async move {
        let mut messages = stream::poll_fn(|context| socket.poll_message(context));
        // After an error the client's calls fail, and report it.
        while let Some(Ok(message)) = messages.next().await {
            match (message, &listener) {
                (AsyncMessage::Notice(notice), _)
                    if notice.parsed_severity() == Some(Severity::Warning) =>
                {
                    counted.fetch_add(1, Ordering::Release);
                }
                (AsyncMessage::Notification(notification), Some(listener)) => {
                    // It is only a hint, so one that finds no room is dropped.
                    let _ = listener.try_send(notification);
                }
                _ => {}
            }
        }
    });
    Ok(Connection { client, warnings, _driver: AbortOnDropHandle::new(driver) })
}
