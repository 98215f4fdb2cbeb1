//! What an operator sees of a group, and can do to it. It works from any node.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::RegisteredGroup;
use super::window::{self, ItemState, Window};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::raw::record::from_bytes;
use crate::raw::{EventId, Position};
use crate::store::{Document, Range, Space, StateBatch, Store};

/// How a group, a reaction or a timer stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Its name.
    pub name: String,
    /// Its events up to here are acknowledged, parked or waiting for their time.
    pub position: Position,
    /// How many positions that is behind the head.
    pub lag: u64,
    /// The events in its window that are neither acknowledged nor parked.
    pub pending: u64,
    /// The events that are parked.
    pub parked: u64,
    /// The timers that are not due yet, cancelled ones included.
    pub timers: u64,
    /// Why it cannot take new events, if it cannot.
    pub error: Option<String>,
}

/// An event that a group has given up on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parked {
    /// The event.
    pub id: EventId,
    /// How often it was tried.
    pub attempts: u32,
    /// Why the last try failed.
    pub reason: String,
    /// Whether the decider of a reaction or a timer refused. A refusal holds back no other event.
    pub is_refusal: bool,
}

impl GroupStatus {
    fn new(name: String, window: &Window, head: Position) -> Self {
        let position = window.done_up_to();
        Self {
            name,
            position,
            lag: head.0.saturating_sub(position.0),
            pending: window.items.values().filter(|item| item.state != ItemState::Parked).count()
                as u64,
            parked: window.parked,
            timers: window.deferred,
            error: window.error.clone(),
        }
    }

    /// The status that a stored document shows.
    pub(crate) fn decode(name: String, stored: &[u8], head: Position) -> Result<Self> {
        Ok(Self::new(name, &from_bytes(stored)?, head))
    }

    pub(crate) async fn all(store: &dyn Store, head: Position) -> Result<Vec<Self>> {
        let windows = Document::all(store, Space::Group).await?;
        Ok(windows.into_iter().map(|(name, window)| Self::new(name, &window, head)).collect())
    }
}

/// The controls of one group, reaction or timer. See [`App::group`](crate::App::group).
#[derive(Clone)]
pub struct GroupControl {
    pub(crate) log: Arc<Log>,
    pub(crate) group: Arc<dyn RegisteredGroup>,
}

impl GroupControl {
    /// Its position, lag and counts.
    pub async fn status(&self) -> Result<GroupStatus> {
        let window = self.window().await?.value;
        Ok(GroupStatus::new(self.group.name().to_owned(), &window, self.log.head().await?))
    }

    /// Up to `limit` parked events, by position. For the next page, give the last id of this one.
    pub async fn parked(&self, above: Option<EventId>, limit: usize) -> Result<Vec<Parked>> {
        let mut range = Range { limit, ..Range::prefix(window::parked_prefix(self.group.name())) };
        if let Some(id) = above {
            range.from = window::with_id(range.from, id).bytes([0]);
        }
        self.log.store.range(range).await?.iter().map(|(_, value)| from_bytes(value)).collect()
    }

    /// Has a parked event delivered again, with all its tries.
    pub async fn replay(&self, id: EventId) -> Result<()> {
        self.unpark(id, false).await
    }

    /// Starts to replay every parked event, each once.
    pub async fn replay_all(&self) -> Result<()> {
        let start = |window: &mut Window| {
            window.replaying = (window.parked > 0).then(Vec::new);
            Ok(())
        };
        let started =
            Document::update(&*self.log.store, Window::key(self.group.name()), start).await;
        self.group.signal_change();
        started
    }

    /// Gives a parked event up for good. The events that it held back go on.
    pub async fn discard(&self, id: EventId) -> Result<()> {
        self.unpark(id, true).await
    }

    async fn window(&self) -> Result<Document<Window>> {
        Document::load(&*self.log.store, Window::key(self.group.name())).await
    }

    async fn unpark(&self, id: EventId, discards: bool) -> Result<()> {
        let store = &*self.log.store;
        let name = self.group.name();
        let key = window::with_id(window::parked_prefix(name), id);
        loop {
            // Whatever changes the entry changes the window too, so the window is read first.
            let mut window = self.window().await?;
            if store.get_one(key.clone()).await?.is_none() {
                return Err(Error::Invalid(format!(
                    "the group `{name}` has not parked the event {id}"
                )));
            }
            window.value.unpark(id);
            if discards {
                window.value.remove(id);
            }
            if window
                .save(
                    store,
                    StateBatch { writes: vec![(key.clone(), None)], ..StateBatch::default() },
                )
                .await?
            {
                self.group.signal_change();
                return Ok(());
            }
        }
    }
}

impl fmt::Debug for GroupControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GroupControl").field(&self.group.name()).finish()
    }
}
