//! The store in PostgreSQL, for several nodes.
//!
//! Nodes append in turns, each a transaction under the store's advisory lock (`turn`). Positions are
//! given out under that lock, so their order is the order of commits, and no reader can see a gap.
//! A node hears of the others' commits by notification and by polling (`follow`), and stops for good
//! if the server no longer has an event that it has seen (`head_tracker`).

mod connections;
mod fault;
mod follow;
mod head_tracker;
mod keyed;
mod search;
mod tables;
mod tls;
mod turn;
mod upkeep;
mod url;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use bytes::Bytes;
use deadpool_postgres::ClientWrapper;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::JoinSet;

use self::connections::{Connections, in_time};
use self::head_tracker::ADVANCE;
use self::turn::PostgresTurn;
use self::url::StoreUrl;
use super::{
    Dump, EventLog, KeyedState, Opening, Page, Range, Scan, SharedStore, StateBatch, StateKey,
    Store, Turn, Upkeep,
};
use crate::error::{Error, Result};
use crate::raw::{Head, Position};

/// How many statements search the log at a time.
const SEARCHERS: usize = 2;

pub(super) struct Postgres(Arc<PostgresState>);

struct PostgresState {
    connections: Arc<Connections>,
    /// The statements that take a turn.
    lock: String,
    /// The connection that turns use, while none is taken.
    writer: Mutex<Option<ClientWrapper>>,
    /// Notified after each commit, so that the other nodes are told.
    committed: Arc<Notify>,
    /// Bounded by the readers, each of which waits for its answer.
    scans: mpsc::UnboundedSender<search::ScanRequest>,
    tasks: Mutex<JoinSet<()>>,
}

impl Postgres {
    pub async fn open(url: &str, opening: Opening) -> Result<Self> {
        let connections = Arc::new(Connections::new(StoreUrl::parse(url)?)?);
        // One try only: a wrong address or password should be reported at once.
        in_time(async {
            tables::prepare(&*connections.connect().await?, &connections.url.schema, opening).await
        })
        .await?;
        advance(&connections).await?;
        let committed = Arc::<Notify>::default();
        let hint = Arc::<Notify>::default();
        let mut tasks = JoinSet::new();
        let (scans, requests) = mpsc::unbounded_channel();
        let requests = Arc::new(tokio::sync::Mutex::new(requests));
        for _ in 0..SEARCHERS {
            tasks.spawn(search::serve(connections.clone(), requests.clone()));
        }
        tasks.spawn(follow::follow(connections.clone(), hint.clone()));
        tasks.spawn(follow::exchange(connections.clone(), committed.clone(), hint));
        let lock = turn::lock(&connections.url.schema);
        let store = Self(Arc::new(PostgresState {
            connections,
            lock,
            writer: Mutex::default(),
            committed,
            scans,
            tasks: Mutex::new(tasks),
        }));
        if opening == Opening::Reindexed {
            upkeep::reindex(&store).await?;
            return Box::pin(Self::open(url, Opening::Existing)).await;
        }
        Ok(store)
    }
}

/// Asks the server for the head.
async fn advance(connections: &Connections) -> Result<Head> {
    let known = connections.heads.position();
    connections.heads.advance(known, &connections.query(ADVANCE, &[&(known.0 as i64)]).await?)
}

impl Store for Postgres {
    fn as_shared(&self) -> Option<&dyn SharedStore> {
        Some(self)
    }
}

impl SharedStore for Postgres {
    fn catalogue_revision(&self) -> u64 {
        self.0.connections.heads.catalogue.load(Ordering::Acquire)
    }
}

#[async_trait]
impl EventLog for Postgres {
    fn watch(&self) -> watch::Receiver<Head> {
        self.0.connections.heads.head.subscribe()
    }

    async fn head(&self) -> Result<Head> {
        advance(&self.0.connections).await
    }

    async fn turn(&self) -> Result<Box<dyn Turn>> {
        Ok(Box::new(PostgresTurn::take(&self.0).await?))
    }

    async fn read(&self, scan: Scan) -> Result<Page> {
        self.0.connections.heads.check()?;
        if let Some(page) = self.0.connections.heads.page(&scan) {
            return Ok(page);
        }
        let (reply, page) = oneshot::channel();
        self.0.scans.send((scan, reply)).map_err(|_| Error::Closed)?;
        page.await.map_err(|_| Error::Closed)?
    }
}

#[async_trait]
impl KeyedState for Postgres {
    async fn get(&self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        keyed::get(&self.0.connections, &keys).await
    }

    async fn range(&self, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        keyed::range(&self.0.connections, &range).await
    }

    async fn dump(&self, range: Range) -> Result<Dump> {
        upkeep::dump(&self.0.connections, range).await
    }

    async fn write(&self, batch: StateBatch) -> Result<bool> {
        keyed::write(&self.0.connections, &batch).await
    }
}

#[async_trait]
impl Upkeep for Postgres {
    async fn index_digest(&self, until: Position) -> Result<i128> {
        upkeep::index_digest(&self.0.connections, until).await
    }

    fn index_epoch(&self) -> u64 {
        self.0.connections.heads.epoch.get().copied().unwrap_or_default()
    }

    fn is_compacting(&self) -> bool {
        false
    }

    async fn close(&self) {
        self.abandon();
    }

    fn abandon(&self) {
        self.0.tasks.lock().abort_all();
        self.0.connections.close();
        self.0.writer.lock().take();
    }
}
