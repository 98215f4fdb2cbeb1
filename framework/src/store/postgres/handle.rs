//! The store's traits, and the tasks that an open store runs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::client::{StoreClient, Via};
use super::fault::in_time;
use super::hints::Hints;
use super::search::ScanRequest;
use super::server::Server;
use super::turn::Turns;
use super::url::StoreUrl;
use super::{keyed, search, tables, upkeep};
use crate::error::{Error, Result, joined};
use crate::raw::{Head, Position, Span, Stored};
use crate::real_time::{sleep, timeout};
use crate::store::{
    Dump, EventLog, KeyedState, LogPage, Opening, Range, Scan, SharedStore, StateBatch, StateKey,
    Store, Turn, UpgradeCheck, Upkeep,
};

/// How many statements search one store's log at a time. With more, fewer scans share each.
const SEARCHERS: usize = 2;

/// How often the head is read while hints arrive, in case one is lost.
const POLL_WITH_HINTS: Duration = Duration::from_millis(250);
/// How often it is read where none arrive. This is then how late a node hears of others' commits.
const POLL_WITHOUT_HINTS: Duration = Duration::from_millis(25);
/// The least time between two reads of the head. Under load, one then covers many commits.
const PACE: Duration = Duration::from_millis(5);

pub(crate) struct Postgres {
    client: Arc<StoreClient>,
    turns: Arc<Turns>,
    /// Bounded by the readers, each of which waits for its answer.
    scans: mpsc::UnboundedSender<ScanRequest>,
    tasks: Mutex<JoinSet<()>>,
}

impl Postgres {
    pub async fn open(url: &str, opening: Opening, check: UpgradeCheck<'_>) -> Result<Self> {
        let store = Self::connect(url, opening, check).await?;
        if opening != Opening::Reindexed {
            return Ok(store);
        }
        (&store as &dyn Store).refuse_if_nodes_run().await?;
        upkeep::reindex(&store.client).await?;
        // A store stops when its index is rebuilt under it.
        Self::connect(url, Opening::Existing, check).await
    }

    async fn connect(url: &str, opening: Opening, check: UpgradeCheck<'_>) -> Result<Self> {
        let url = StoreUrl::parse(url)?;
        let name = url.store.clone();
        let server = Server::of(url)?;
        let permit = server.openings.acquire().await.expect("it is never closed");
        // One try only: a wrong address or password should be reported at once.
        let connection = in_time(server.turn_connection()).await?;
        // This has no time-out, because upgrading a large store takes minutes.
        let tables = tables::prepare(&connection, name.as_deref(), opening, check).await?;
        connection.give_back();
        drop(permit);
        let hints = server.hints.clone();
        let client = Arc::new(StoreClient::new(server, tables));
        client.advance().await?;

        let mut tasks = JoinSet::new();
        let (scans, requests) = mpsc::unbounded_channel();
        let requests = Arc::new(tokio::sync::Mutex::new(requests));
        for _ in 0..SEARCHERS {
            tasks.spawn(search::serve(client.clone(), requests.clone()));
        }
        tasks.spawn(follow_head(client.clone(), hints));
        let turns = Arc::new(Turns::new(client.clone()));
        Ok(Self { client, turns, scans, tasks: Mutex::new(tasks) })
    }
}

/// Runs a call as a task of its own. A caller who stops polling would otherwise keep a connection that
/// all stores on the server share.
async fn in_task<T: Send + 'static>(
    call: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    joined(AbortOnDropHandle::new(tokio::spawn(call)).await)
}

/// Keeps this node's head current.
async fn follow_head(client: Arc<StoreClient>, hints: Arc<Hints>) {
    let mut hinted = hints.subscribe(client.tables.lock);
    while client.heads.check().is_ok() {
        let poll = if hints.is_listening() { POLL_WITH_HINTS } else { POLL_WITHOUT_HINTS };
        // This node's own commits are no news.
        let is_news = |head: &Position| *head > client.heads.head().position;
        let _ = timeout(poll, async { hinted.wait_for(is_news).await.is_ok() }).await;
        if let Err(error) = client.advance().await {
            tracing::warn!(%error, "cannot follow the head");
            sleep(POLL_WITH_HINTS).await;
        }
        sleep(PACE).await;
    }
}

impl Store for Postgres {
    fn as_shared(&self) -> Option<&dyn SharedStore> {
        Some(self)
    }
}

impl SharedStore for Postgres {
    fn catalogue_revision(&self) -> u64 {
        self.client.heads.catalogue_revision()
    }

    fn recent(&self, span: Span) -> Option<Vec<Stored>> {
        self.client.heads.recent(span)
    }

    fn server_time(&self) -> Option<Timestamp> {
        self.client.heads.server_time()
    }
}

#[async_trait]
impl EventLog for Postgres {
    fn watch(&self) -> watch::Receiver<Head> {
        self.client.heads.watch()
    }

    async fn head(&self) -> Result<Head> {
        let client = self.client.clone();
        in_task(async move { client.advance().await }).await
    }

    async fn turn(&self) -> Result<Box<dyn Turn>> {
        Ok(Box::new(self.turns.take().await?))
    }

    async fn read(&self, scan: Scan) -> Result<LogPage> {
        self.client.heads.check()?;
        if let Some(page) = self.client.heads.page(&scan) {
            return Ok(page);
        }
        let (reply, page) = oneshot::channel();
        self.scans.send((scan, reply)).map_err(|_| Error::Closed)?;
        page.await.map_err(|_| Error::Closed)?
    }
}

#[async_trait]
impl KeyedState for Postgres {
    async fn get(&self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        let client = self.client.clone();
        in_task(async move { keyed::get(&client, Via::Pool, &keys).await }).await
    }

    async fn range(&self, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        let client = self.client.clone();
        in_task(async move { keyed::range(&client, Via::Pool, &range).await }).await
    }

    async fn count(&self, range: Range) -> Result<u64> {
        let client = self.client.clone();
        in_task(async move { keyed::count(&client, &range).await }).await
    }

    async fn remove_unchanged(&self, entries: Vec<(StateKey, Bytes)>) -> Result<()> {
        keyed::remove_unchanged(&self.client, &entries).await
    }

    async fn dump(&self, range: Range) -> Result<Dump> {
        upkeep::dump(&self.client, range).await
    }

    async fn write(&self, batch: StateBatch) -> Result<bool> {
        let client = self.client.clone();
        in_task(async move { keyed::write(&client, &batch).await }).await
    }
}

#[async_trait]
impl Upkeep for Postgres {
    async fn index_digest(&self, until: Position) -> Result<i128> {
        upkeep::index_digest(&self.client, until).await
    }

    fn index_epoch(&self) -> u64 {
        self.client.heads.index_epoch()
    }

    fn is_compacting(&self) -> bool {
        false
    }

    async fn probe(&self) -> Result<()> {
        let client = self.client.clone();
        in_task(async move { Ok(in_time(upkeep::probe(&client)).await?) }).await
    }

    async fn close(&self) {
        self.abandon();
    }

    fn abandon(&self) {
        self.tasks.lock().abort_all();
        self.client.close();
        self.turns.close();
    }
}
