//! The connections to one server, which all stores on it share.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Weak};

use deadpool::managed::{
    Manager, Metrics, Object, Pool, PoolError, QueueMode, RecycleError, RecycleResult,
};
use parking_lot::Mutex;
use tokio::runtime;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, Hosts};
use super::fault::{Fault, TryResult};
use super::hints::Hints;
use super::url::StoreUrl;
use crate::error::{Error, Result};

/// How many stores can be in a turn at once.
const TURN_CONNECTIONS: usize = 8;
/// With those for turns and the one for hints, a node has at most 16 connections to a server.
const READ_CONNECTIONS: usize = 7;

/// How many stores are opened at once. An upgrade keeps a turn's connection for minutes, so the others
/// are left to the stores that are open.
const OPENINGS: usize = TURN_CONNECTIONS / 2;

/// A connection works only while the runtime that made it runs, so runtimes do not share.
type ServerKey = (runtime::Id, String);

static SERVERS: LazyLock<Mutex<HashMap<ServerKey, Weak<Server>>>> = LazyLock::new(Mutex::default);

/// Its connections close when the last store lets go of it.
pub(super) struct Server {
    pub hosts: Arc<Hosts>,
    pub hints: Arc<Hints>,
    pub openings: Semaphore,
    turns: Pool<Connector>,
    reads: Pool<Connector>,
    _hint_exchange: AbortOnDropHandle<()>,
}

impl Server {
    /// The server of a URL, shared with every open store that has the same.
    pub fn of(url: StoreUrl) -> Result<Arc<Self>> {
        let key = (runtime::Handle::current().id(), url.server);
        let mut servers = SERVERS.lock();
        if let Some(server) = servers.get(&key).and_then(Weak::upgrade) {
            return Ok(server);
        }
        servers.retain(|_, server| server.strong_count() > 0);
        let server = Arc::new(Self::new(Arc::new(Hosts::new(url.hosts, url.connect_timeout)))?);
        servers.insert(key, Arc::downgrade(&server));
        Ok(server)
    }

    fn new(hosts: Arc<Hosts>) -> Result<Self> {
        // The connection that was used last has the server's warmest plans and caches.
        let pool = |size| {
            let builder = Pool::builder(Connector(hosts.clone())).queue_mode(QueueMode::Lifo);
            builder.max_size(size).build().map_err(Error::store)
        };
        let hints = Arc::<Hints>::default();
        let exchange = tokio::spawn(hints.clone().exchange(hosts.clone()));
        Ok(Self {
            turns: pool(TURN_CONNECTIONS)?,
            reads: pool(READ_CONNECTIONS)?,
            hosts,
            hints,
            openings: Semaphore::new(OPENINGS),
            _hint_exchange: AbortOnDropHandle::new(exchange),
        })
    }

    /// A connection for a transaction. Unless it is given back, it is closed.
    pub async fn turn_connection(&self) -> TryResult<TurnConnection> {
        Ok(TurnConnection(Some(take(&self.turns).await?)))
    }

    /// A connection for statements outside a transaction. It goes back when it is dropped.
    pub async fn read_connection(&self) -> TryResult<Object<Connector>> {
        take(&self.reads).await
    }

    /// Called when a connection has been lost. The idle ones lead to the same place.
    pub fn close_idle_connections(&self) {
        self.turns.retain(|_, _| false);
        self.reads.retain(|_, _| false);
    }
}

async fn take(pool: &Pool<Connector>) -> TryResult<Object<Connector>> {
    pool.get().await.map_err(|error| match error {
        PoolError::Backend(fault) => fault,
        _ => Fault::Final(Error::Closed),
    })
}

pub(super) struct Connector(Arc<Hosts>);

impl Manager for Connector {
    type Type = Connection;
    type Error = Fault;

    async fn create(&self) -> TryResult<Connection> {
        self.0.connect(None).await
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Fault> {
        if connection.client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

/// A connection that may be inside a transaction. `None` only while it is being dropped.
pub(super) struct TurnConnection(Option<Object<Connector>>);

impl TurnConnection {
    /// Returns it to the pool. Its transaction must have ended.
    pub fn give_back(mut self) {
        self.0.take();
    }
}

impl Deref for TurnConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl Drop for TurnConnection {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}
