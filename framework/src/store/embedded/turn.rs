//! A turn on the embedded store.
//!
//! It holds no lock. The directory has one app, which takes one turn at a time, and a commit is
//! refused if the log has moved since its turn began.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;

use super::open_store::OpenStore;
use super::writer::writer_gone;
use crate::error::Result;
use crate::raw::{Head, Span};
use crate::store::{Commit, CommitError, Durable, LogPage, Range, Scan, StateKey, Turn};

pub(super) struct EmbeddedTurn {
    store: Arc<OpenStore>,
    head: Head,
}

impl EmbeddedTurn {
    pub fn begin(store: Arc<OpenStore>) -> Result<Self> {
        if let Some(error) = store.shared.refusal() {
            return Err(error);
        }
        let head = store.tip()?;
        Ok(Self { store, head })
    }

    /// Whether every earlier commit has ended, and none has failed.
    fn is_head_durable(&self) -> bool {
        let shared = &self.store.shared;
        // The count is read first, because a commit that fails records that before it stops
        // counting.
        shared.waiting_callers() == 0 && shared.failure().is_none()
    }
}

#[async_trait]
impl Turn for EmbeddedTurn {
    fn head(&self) -> Head {
        self.head
    }

    async fn read(&mut self, span: Span) -> Result<LogPage> {
        self.store.read(Scan::everything(span)).await
    }

    async fn get(&mut self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        self.store.get(keys).await
    }

    async fn range(&mut self, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        self.store.range(range).await
    }

    async fn commit(self: Box<Self>, commit: Commit) -> Durable {
        // Even an empty commit waits for earlier ones, since its refusals may rest on their events.
        if commit.is_empty() && self.is_head_durable() {
            return std::future::ready(Ok(())).boxed();
        }
        let queued = self.store.submit_commit(self.head, commit);
        async move {
            let durable = queued.map_err(CommitError::NotWritten)?;
            durable.await.unwrap_or_else(|_| Err(CommitError::Unknown(writer_gone())))
        }
        .boxed()
    }
}
