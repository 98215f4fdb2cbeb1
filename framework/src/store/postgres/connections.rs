//! Connections: how they are set up, how long they are waited for, and when a call is tried again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Manager, Object, Pool, PoolError, Runtime};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::fault::{Fault, TryResult};
use super::head_tracker::HeadTracker;
use super::url::StoreUrl;
use crate::error::{Error, Result};

/// The size of the pool, for each host.
const CONNECTIONS: usize = 6;
/// How long a call goes on trying while the server cannot be reached.
const RETRY_FOR: Duration = Duration::from_secs(15);
/// The pause between tries grows with the time that a call has been failing, up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long one try may take before its connection is given up for dead.
pub(super) const TRY_TIMEOUT: Duration = Duration::from_secs(30);

/// The time-outs keep a frozen node from holding the turn. Plans are made once per connection,
/// often while the tables are still empty, so the planner is told not to scan them.
const SESSION: &str = "
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_user_timeout = '5s';
    SET statement_timeout = '25s';
    SET default_transaction_isolation = 'read committed';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Gives a try up after [`TRY_TIMEOUT`].
pub(super) async fn in_time<T>(attempt: impl Future<Output = TryResult<T>>) -> TryResult<T> {
    let silent = |_| {
        Err(Fault::Lost(Error::store(format!("PostgreSQL has not answered for {TRY_TIMEOUT:?}"))))
    };
    timeout(TRY_TIMEOUT, attempt).await.unwrap_or_else(silent)
}

pub(super) async fn query(
    client: &ClientWrapper,
    sql: &str,
    values: &[&(dyn ToSql + Sync)],
) -> TryResult<Vec<Row>> {
    Ok(client.query(&client.prepare_cached(sql).await?, values).await?)
}

/// Since when a call has been failing.
#[derive(Default)]
pub(super) struct RetryClock(Option<Instant>);

pub(super) struct Connections {
    pub url: StoreUrl,
    pub heads: Arc<HeadTracker>,
    /// One for each host.
    pools: Vec<Pool>,
    /// The index of the host that last gave a connection.
    primary: AtomicUsize,
}

/// Prepared once a connection has been set up. An empty statement cache thus marks a new connection.
const READY: &str = "SELECT 'ready'";

impl Connections {
    pub fn new(url: StoreUrl) -> Result<Self> {
        let pool = |(config, tls): &(Config, MakeRustlsConnect)| {
            let pool = Pool::builder(Manager::new(config.clone(), tls.clone()))
                .max_size(CONNECTIONS)
                .runtime(Runtime::Tokio1);
            // The client's own time-out covers only the TCP handshake.
            pool.create_timeout(config.get_connect_timeout().copied()).build().map_err(Error::store)
        };
        let pools = url.hosts.iter().map(pool).collect::<Result<_>>()?;
        Ok(Self { url, heads: Arc::default(), pools, primary: AtomicUsize::new(0) })
    }

    pub fn primary(&self) -> &(Config, MakeRustlsConnect) {
        &self.url.hosts[self.primary.load(Ordering::Relaxed)]
    }

    async fn pooled(&self) -> TryResult<Object> {
        let first = self.primary.load(Ordering::Relaxed);
        let mut failure = Fault::Final(Error::Closed);
        for index in (first..self.pools.len()).chain(0..first) {
            match self.pools[index].get().await {
                Ok(client) => {
                    self.primary.store(index, Ordering::Relaxed);
                    return Ok(client);
                }
                Err(PoolError::Backend(error)) => failure = error.into(),
                Err(PoolError::Closed) => return Err(Fault::Final(Error::Closed)),
                Err(_) => {
                    failure =
                        Fault::Lost(Error::store("PostgreSQL did not take a connection in time"));
                }
            }
        }
        Err(failure)
    }

    /// A connection to a server that still has all that this node has seen.
    pub async fn connect(&self) -> TryResult<Object> {
        self.heads.check()?;
        let client = self.pooled().await?;
        if client.statement_cache.size() == 0 {
            client
                .batch_execute(&format!("SET search_path = {};{SESSION}", self.url.schema))
                .await?;
            self.heads.confirm(&client).await?;
            client.prepare_cached(READY).await?;
        }
        Ok(client)
    }

    /// Pauses before another try, if one is worth it.
    pub async fn retry(&self, fault: Fault, retry_clock: &mut RetryClock) -> Result<()> {
        let failing = retry_clock.0.get_or_insert_with(Instant::now).elapsed();
        match fault {
            Fault::Lost(error) if failing < RETRY_FOR => {
                tracing::debug!(%error, "trying again");
                // Idle connections lead to the same server, and are probably dead too.
                for pool in &self.pools {
                    pool.retain(|_, _| false);
                }
                sleep((failing / 4).min(LONGEST_PAUSE)).await;
                Ok(())
            }
            fault => Err(fault.into()),
        }
    }

    /// Runs one statement, which must be harmless to run twice.
    pub async fn query(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let mut retry_clock = RetryClock::default();
        loop {
            let mut used = None;
            match in_time(async { query(used.insert(self.connect().await?), sql, values).await })
                .await
            {
                Ok(rows) => return Ok(rows),
                Err(fault) => {
                    // Its state is unknown, so the connection does not go back to the pool.
                    drop(used.map(Object::take));
                    self.retry(fault, &mut retry_clock).await?;
                }
            }
        }
    }

    pub fn close(&self) {
        self.pools.iter().for_each(Pool::close);
    }
}
