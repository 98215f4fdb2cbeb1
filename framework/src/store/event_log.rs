//! The log of a store: reading it, and appending to it in turns.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::scan::{LogPage, Scan};
use super::state::{Range, StateKey};
use crate::error::{Error, Result};
use crate::raw::{Head, Position, Span, Stored};

/// Records at positions that start at 1 and have no gaps. A record is visible only once durable.
#[async_trait]
pub(crate) trait EventLog: Send + Sync {
    /// Follows the durable head. It may trail other nodes' appends for a moment.
    fn watch(&self) -> watch::Receiver<Head>;

    /// The durable head. It includes every append that any node has acknowledged.
    async fn head(&self) -> Result<Head>;

    /// Waits for the exclusive right to append.
    async fn turn(&self) -> Result<Box<dyn Turn>>;

    /// Reads one page of candidates. The scan's span must end at or below a durable head.
    async fn read(&self, scan: Scan) -> Result<LogPage>;
}

/// The exclusive right to append after a known head. Dropping it appends nothing.
///
/// Other nodes wait while it is held, so its holder reads through it, and never queues behind other
/// readers.
#[async_trait]
pub(crate) trait Turn: Send {
    /// The end of the log, including this node's commits that are still under way.
    fn head(&self) -> Head;

    /// Reads the first page of a durable span.
    async fn read(&mut self, span: Span) -> Result<LogPage>;

    /// As [`KeyedState::get`](super::KeyedState::get).
    async fn get(&mut self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>>;

    /// As [`KeyedState::range`](super::KeyedState::range).
    async fn range(&mut self, range: Range) -> Result<Vec<(StateKey, Bytes)>>;

    /// Starts the commit, and returns once the next turn may begin. That can be before the commit
    /// is durable, which lets the next batch be decided during this one's sync.
    async fn commit(self: Box<Self>, commit: Commit) -> Durable;
}

/// Resolves once a commit and all earlier ones are durable, and the head is published.
pub(crate) type Durable = BoxFuture<'static, Result<(), CommitError>>;

/// What one turn stores, whole or not at all.
#[derive(Default)]
pub(crate) struct Commit {
    /// Whole appends, starting right after the turn's head.
    pub records: Vec<Stored>,
    /// Entries of the catalogue, and idempotency keys.
    pub state: Vec<(StateKey, Bytes)>,
    /// How many callers wait for it. A store may use this to size its group commits.
    pub callers: usize,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.state.is_empty()
    }
}

/// A failed commit. No conversion leads here from [`Error`], so that whoever says "not written" has
/// to spell it out.
#[derive(Debug, Clone)]
pub(crate) enum CommitError {
    /// It is certain that nothing was stored.
    NotWritten(Error),
    /// It may have been stored.
    Unknown(Error),
}

impl From<CommitError> for Error {
    fn from(failure: CommitError) -> Self {
        match failure {
            CommitError::NotWritten(error) | CommitError::Unknown(error) => error,
        }
    }
}

/// The error for a gap in the log.
pub(crate) fn missing(position: Position) -> Error {
    Error::Damaged(format!("the event at position {position} is missing"))
}
