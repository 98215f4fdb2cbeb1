//! Idempotency keys: stored with a success, and looked up inside the turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::limit::Limit;
use crate::log::Log;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{EventId, Head, Origin, Position, Query, Span, Stored};
use crate::store::{Commit, CommitError, Space, StateKey, Store};

/// A key, and the digest of the command that comes with it.
pub(crate) struct IdempotencyKey {
    pub(super) key: StateKey,
    command: u128,
}

impl IdempotencyKey {
    /// A caller's key, which belongs to the user.
    pub fn new(key: &str, origin: &Origin, command: u128) -> Result<Self> {
        if key.is_empty() {
            return Err(Error::Invalid("an idempotency key must not be empty".into()));
        }
        Limit::NameBytes.check(key.len())?;
        let owner = match &origin.user {
            None => Space::Idempotency.key().bytes([0]),
            Some(user) => Space::Idempotency.key().bytes([1]).part(user),
        };
        Ok(Self { key: owner.bytes(key), command })
    }

    /// The key of a reaction's command. No caller can give it, and it holds even if the command
    /// comes out differently the second time.
    pub fn of_reaction(name: &str, cause: EventId, number: u128) -> Self {
        Self {
            key: Space::Idempotency.key().bytes([2]).part(name).bytes(to_bytes(&(cause, number))),
            command: 0,
        }
    }
}

/// Where an append ended, and how many events it had.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Success {
    pub end: Head,
    pub events: u32,
}

impl Success {
    /// The append's records, which must be durable. A page never ends inside an append.
    pub async fn records(self, log: &Log) -> Result<Vec<Stored>> {
        let until = self.end.position;
        let span = Span { after: Position(until.0.saturating_sub(self.events.into())), until };
        Ok(log.reader(&Query::all(), span).next().await?.unwrap_or_default())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Used {
    command: u128,
    success: Success,
}

/// The answer to a command that failed before its key could be looked up. It may be a repeat, and a
/// caller who is told that nothing was written might send it again under a new key.
pub(super) fn unchecked(error: Error, has_key: bool) -> CommitError {
    if has_key { CommitError::Unknown(error) } else { CommitError::NotWritten(error) }
}

/// Whether a stored key belongs to a success at or before `head`.
pub(crate) fn is_key_used_by(stored: &[u8], head: Position) -> Result<bool> {
    Ok(from_bytes::<Used>(stored)?.success.end.position <= head)
}

/// The keys that the current batch may meet.
#[derive(Default)]
pub(super) struct Keys {
    /// Each with the batch that stores it; 0 if it is stored already.
    used: HashMap<StateKey, (u64, Used)>,
    batch: u64,
    durable_batch: Arc<AtomicU64>,
}

impl Keys {
    /// Begins a batch that has these claims. The caller holds the turn.
    pub async fn begin(&mut self, store: &dyn Store, keys: Vec<StateKey>) -> Result<()> {
        self.batch += 1;
        // Forgetting comes before reading: what is durable by now, the read below finds.
        let durable = self.durable_batch.load(Ordering::Acquire);
        if !self.used.is_empty() {
            self.used.retain(|_, (batch, _)| *batch > durable);
        }
        if !keys.is_empty() {
            for (key, stored) in keys.iter().zip(store.get(keys.clone()).await?) {
                if let Some(bytes) = stored {
                    self.used.insert(key.clone(), (0, from_bytes(&bytes)?));
                }
            }
        }
        Ok(())
    }

    /// The first success under this key, if there was one.
    pub fn first(&self, claim: &IdempotencyKey) -> Result<Option<Success>> {
        match self.used.get(&claim.key) {
            Some((_, used)) if used.command != claim.command => Err(Error::KeyReused),
            used => Ok(used.map(|(_, used)| used.success)),
        }
    }

    pub fn store(&mut self, claim: &IdempotencyKey, success: Success, commit: &mut Commit) {
        let used = Used { command: claim.command, success };
        commit.state.push((claim.key.clone(), to_bytes(&used)));
        self.used.insert(claim.key.clone(), (self.batch, used));
    }

    /// To be called once the current batch is durable.
    pub fn on_durable(&self) -> impl FnOnce() + Send + use<> {
        let durable = self.durable_batch.clone();
        let batch = self.batch;
        move || _ = durable.fetch_max(batch, Ordering::Release)
    }
}
