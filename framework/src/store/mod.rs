//! Where bytes are kept. Nothing here knows a Rust event type or evaluates a condition.

mod document;
mod embedded;
#[cfg(feature = "postgres")]
mod postgres;
mod scan;
mod state;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use tokio::sync::watch;

pub(crate) use document::Document;
pub(crate) use embedded::sync_directory;
pub use embedded::{Repair, repair};
pub(crate) use scan::{Clause, Filling, Kind, Kinds, Page, Scan, Term};
pub(crate) use state::{Batch, Key, Range, Space, Swap};

use crate::error::{Error, Result};
use crate::raw::{Head, Position, Span, Stored};

/// The version of everything that is stored. A store of another version is refused untouched.
pub(crate) const FORMAT: u32 = 1;

#[async_trait]
pub(crate) trait Store: Send + Sync + 'static {
    /// Whether other nodes may use it at the same time.
    fn is_shared(&self) -> bool {
        false
    }

    /// Changes when another node extends the catalogue, no later than a head shows that commit.
    fn catalogue_revision(&self) -> u64 {
        0
    }

    /// Follows the durable head. It may trail other nodes' appends for a moment.
    fn watch(&self) -> watch::Receiver<Head>;

    /// The durable head, at least as new as every append that has been acknowledged.
    async fn head(&self) -> Result<Head>;

    /// Waits for the exclusive right to append.
    async fn turn(&self) -> Result<Box<dyn Turn>>;

    /// Reads candidates for a query. The span must end at or below a durable head.
    async fn read(&self, scan: Scan) -> Result<Page>;

    /// True only if it is certain, without any waiting, that no event in `span` has this term.
    fn surely_lacks(&self, _term: Term, _span: Span) -> bool {
        false
    }

    /// Changes when the index has lost its backfilled postings.
    fn index_epoch(&self) -> u64 {
        0
    }

    /// Whether background work is left that will make reads faster.
    fn is_compacting(&self) -> bool {
        false
    }

    /// The sum of [`Term::digest`] over the index, up to a durable position.
    async fn index_digest(&self, until: Position) -> Result<i128>;

    /// Reads values of the state, all as of one moment.
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Bytes>>>;

    /// Reads entries of the state in key order, all as of one moment.
    async fn range(&self, range: Range) -> Result<Vec<(Key, Bytes)>>;

    /// As [`Store::range`], in chunks, for a range of any size. The moment is that of this call.
    async fn dump(&self, range: Range) -> Result<Dump>;

    /// Changes the state atomically and durably. False, with nothing changed, if its swap fails.
    async fn write(&self, batch: Batch) -> Result<bool>;

    /// Finishes the commits under way and lets go of the store. Later calls fail.
    async fn close(&self);

    /// As [`Store::close`], for when nobody can wait.
    fn abandon(&self);
}

/// The exclusive right to append after a known head. Dropping it appends nothing.
#[async_trait]
pub(crate) trait Turn: Send {
    /// The end of the log, with this node's commits that are still under way.
    fn head(&self) -> Head;

    /// Returns once the next turn may begin. The commit may then still be under way.
    async fn commit(self: Box<Self>, commit: Commit) -> Durable;
}

pub(crate) type Dump = BoxStream<'static, Result<Vec<(Key, Bytes)>>>;
const DUMP_ENTRIES: usize = 1024;

/// Resolves once a commit and all earlier ones are durable, and the head is published.
pub(crate) type Durable = BoxFuture<'static, Result<(), CommitError>>;

/// What one turn stores, whole or not at all.
#[derive(Default)]
pub(crate) struct Commit {
    /// Whole appends, starting right after the turn's head.
    pub records: Vec<Stored>,
    /// Entries of the catalogue, and idempotency keys.
    pub state: Vec<(Key, Bytes)>,
    /// How many callers wait for it.
    pub callers: usize,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.state.is_empty()
    }
}

#[derive(Debug, Clone)]
pub(crate) enum CommitError {
    NotWritten(Error),
    Unknown(Error),
}

impl From<CommitError> for Error {
    fn from((CommitError::NotWritten(error) | CommitError::Unknown(error)): CommitError) -> Self {
        error
    }
}

impl dyn Store {
    pub async fn get_one(&self, key: Key) -> Result<Option<Bytes>> {
        Ok(self.get(vec![key]).await?.pop().flatten())
    }

    /// Fails if a heartbeat moves. Those of dead nodes can be left over.
    pub async fn refuse_if_nodes_run(&self) -> Result<()> {
        let heartbeats = || self.range(Range::prefix(Space::Node.key()));
        let before = heartbeats().await?;
        if !before.is_empty() {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
        (heartbeats().await? == before).then_some(()).ok_or_else(|| {
            Error::Invalid("nodes are running on this store; stop them first".into())
        })
    }

    /// The record at a durable position.
    pub async fn record(&self, position: Position) -> Result<Stored> {
        let page = self.read(Scan::everything(Span::only(position))).await?;
        page.records.into_iter().next().ok_or_else(|| missing(position))
    }
}

fn missing(position: Position) -> Error {
    Error::Damaged(format!("the event at position {position} is missing"))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    /// Creates the store if there is none.
    Any,
    Existing,
    /// An existing store, whose index is first rebuilt from its log.
    Reindexed,
}

/// Refuses a path that looks like a connection string. No message repeats one: it can hold a password.
pub(crate) fn check_path(path: &Path, expected: &str) -> Result<()> {
    let text = path.to_string_lossy();
    let is_address = text.starts_with("postgres:")
        || text.starts_with("postgresql:")
        || ["://", "host=", "password="].iter().any(|sign| text.contains(sign));
    if is_address {
        Err(Error::Invalid(format!(
            "expected {expected}, but got something like a database's address"
        )))
    } else {
        Ok(())
    }
}

/// Opens the store in a directory, or at a PostgreSQL URL.
pub(crate) async fn open(location: &Path, opening: Opening) -> Result<Arc<dyn Store>> {
    let text = location.to_string_lossy();
    if let Some(("postgres" | "postgresql", _)) = text.split_once("://") {
        #[cfg(feature = "postgres")]
        return Ok(Arc::new(postgres::Postgres::open(&text, opening).await?));
        #[cfg(not(feature = "postgres"))]
        return Err(Error::Invalid("a PostgreSQL URL needs Bailiwick's feature `postgres`".into()));
    }
    check_path(location, "a directory, or a URL that starts with postgres://")?;
    Ok(Arc::new(embedded::Embedded::open(location.to_owned(), opening, None).await?))
}

/// Creates a store that is deleted when it closes.
pub(crate) async fn temporary() -> Result<Arc<dyn Store>> {
    let directory =
        tempfile::Builder::new().prefix("bailiwick-").tempdir().map_err(Error::store)?;
    Ok(Arc::new(
        embedded::Embedded::open(directory.path().to_owned(), Opening::Any, Some(directory))
            .await?,
    ))
}
