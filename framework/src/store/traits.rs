//! What every store is, and what only some can do.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;

use super::event_log::{EventLog, missing};
use super::scan::{Scan, Term};
use super::state::{KeyedState, Range, Space, StateBatch, StateKey, Swap};
use crate::error::{Error, Result};
use crate::raw::{Position, Span, Stored};
use crate::real_time;

/// The version of everything that is stored. A store of a later version is refused untouched.
pub(crate) const FORMAT: u32 = 2;

/// The version that a format's text names, provided that this release can read it.
pub(crate) fn readable_format(text: &[u8]) -> Result<u32> {
    (1..=FORMAT)
        .find(|format| text == format.to_string().as_bytes())
        .ok_or_else(|| Error::Format { found: text.escape_ascii().to_string(), supported: FORMAT })
}

/// Looks at the catalogue of a store that is about to be upgraded, and can refuse. A release that
/// could not use the store anyway thus leaves it as the release before needs it.
pub(crate) type UpgradeCheck<'a> = &'a (dyn Fn(&[(StateKey, Bytes)]) -> Result<()> + Sync);

/// A log and a keyed state that are committed together.
pub(crate) trait Store: EventLog + KeyedState + Upkeep + 'static {
    /// `Some` if other nodes may use the store at the same time. With `None`, this node sends no
    /// heartbeats, and takes all background work for its own.
    fn as_shared(&self) -> Option<&dyn SharedStore>;

    /// `Some` if the store can rule terms out from memory.
    fn as_term_filter(&self) -> Option<&dyn TermFilter> {
        None
    }
}

/// Looking after a store as a whole.
#[async_trait]
pub(crate) trait Upkeep: Send + Sync {
    /// The sum of [`Term::digest`] over the index, up to a durable position.
    async fn index_digest(&self, until: Position) -> Result<i128>;

    /// A number that changes when the index is rebuilt, which loses its backfilled postings.
    fn index_epoch(&self) -> u64;

    /// Whether background work is left that will make reads faster.
    fn is_compacting(&self) -> bool;

    /// Fails if the store could not take more data, even though it still answers.
    async fn probe(&self) -> Result<()>;

    /// Finishes the commits under way and lets go of the store. Later calls fail.
    async fn close(&self);

    /// Closes the store from a `Drop`, where nothing can be awaited.
    fn abandon(&self);
}

/// A store that several nodes use at once.
pub(crate) trait SharedStore {
    /// A number that rises when any node extends the catalogue. It rises no later than the head
    /// shows that commit, so a reader who has seen the head knows whether to check its types again.
    fn catalogue_revision(&self) -> u64;

    /// All records of a durable span, if this node has them in memory. It never waits.
    fn recent(&self, span: Span) -> Option<Vec<Stored>>;

    /// The time by the server's clock, which is a second opinion on this machine's. It never waits,
    /// and is `None` if the server has not been heard from lately.
    fn server_time(&self) -> Option<Timestamp>;
}

/// A store with filters in memory. They spare a load for a key that has no events yet.
pub(crate) trait TermFilter {
    /// True only if no event in `span` has this term. It never waits.
    fn surely_lacks(&self, term: Term, span: Span) -> bool;
}

impl dyn Store {
    pub fn is_shared(&self) -> bool {
        self.as_shared().is_some()
    }

    /// See [`SharedStore::catalogue_revision`]. It is always 0 where no other node can write.
    pub fn catalogue_revision(&self) -> u64 {
        self.as_shared().map_or(0, SharedStore::catalogue_revision)
    }

    /// One value of the state.
    pub async fn get_one(&self, key: StateKey) -> Result<Option<Bytes>> {
        Ok(self.get(vec![key]).await?.pop().flatten())
    }

    /// The record at a durable position.
    pub async fn record(&self, position: Position) -> Result<Stored> {
        let page = self.read(Scan::everything(Span::only(position))).await?;
        page.records.into_iter().next().ok_or_else(|| missing(position))
    }

    /// Deletes the first entries of a range, provided that the swap succeeds. Returns the rest of the
    /// range, or `None` if nothing is left or the swap has failed.
    pub async fn delete_some(&self, range: Range, swap: Option<Swap>) -> Result<Option<Range>> {
        /// Deletions hold up other writes, so they go in batches of this size.
        const ENTRIES: usize = 4096;
        let entries = self.range(Range { limit: ENTRIES, ..range.clone() }).await?;
        let Some((last, _)) = entries.last() else { return Ok(None) };
        // Going on from the last key saves stepping over all that has been deleted.
        let rest = (entries.len() == ENTRIES).then(|| range.above(last.clone()));
        let writes = entries.into_iter().map(|(key, _)| (key, None)).collect();
        let is_written = self.write(StateBatch { swap, ..StateBatch::of(writes) }).await?;
        Ok(rest.filter(|_| is_written))
    }

    pub async fn refuse_if_nodes_run(&self) -> Result<()> {
        if nodes_are_running(|| self.range(Range::prefix(Space::Node.key()))).await? {
            return Err(Error::Invalid("nodes are running on this store; stop them first".into()));
        }
        Ok(())
    }
}

/// Watches the heartbeats. Dead nodes leave theirs behind, so only one that changes counts.
pub(super) async fn nodes_are_running<F: Future<Output = Result<Vec<(StateKey, Bytes)>>>>(
    read_heartbeats: impl Fn() -> F,
) -> Result<bool> {
    /// A live node beats four times in this long.
    const WATCH: Duration = Duration::from_secs(2);
    let before = read_heartbeats().await?;
    if !before.is_empty() {
        real_time::sleep(WATCH).await;
    }
    Ok(read_heartbeats().await? != before)
}

/// What to expect when opening a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    /// Creates the store if there is none.
    Any,
    /// Fails if there is none.
    Existing,
    /// An existing store, whose index is first rebuilt from its log.
    Reindexed,
}

/// Refuses a path that looks like a connection string. The error does not repeat the path, because
/// that may hold a password.
pub(crate) fn check_path(path: &Path, expected: &str) -> Result<()> {
    let text = path.to_string_lossy();
    let is_address = text.starts_with("postgres:")
        || text.starts_with("postgresql:")
        || ["://", "host=", "password="].iter().any(|sign| text.contains(sign));
    if is_address {
        return Err(Error::Invalid(format!(
            "expected {expected}, but got something like a database's address"
        )));
    }
    Ok(())
}
