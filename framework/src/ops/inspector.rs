//! A store as it is stored, without the Rust types.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::Status;
use crate::app::{App, upgrade_followers};
use crate::error::Result;
use crate::evolution::Catalogue;
use crate::follow::{self, FollowerKind};
use crate::log::Log;
use crate::raw::{self, Position};
use crate::store::{self, FORMAT, Opening};
use crate::subscription::ask_for_reset;

/// Reads, checks and copies a store from its catalogue alone. It appends nothing.
#[derive(Clone)]
pub struct Inspector {
    pub(super) log: Arc<Log>,
}

/// A store in brief.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The version of its format.
    pub format: u32,
    /// Tells it from every other store, but for those restored from its backups.
    pub id: String,
    /// Its last position, which is also its number of events.
    pub head: Position,
    /// When its first event was recorded.
    pub first_recorded: Option<Timestamp>,
    /// When its last event was recorded.
    pub last_recorded: Option<Timestamp>,
    /// How many versions of event types it holds.
    pub event_types: usize,
}

/// One stored version of an event type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EventTypeInfo {
    /// The stored name.
    pub name: String,
    /// The stored version, or 0 for raw events.
    pub version: u32,
    /// Each tag's key, and the field or expression that it comes from.
    pub tags: Vec<String>,
    /// Its shape as Rust source, as far as stored events have shown it. Empty for raw events.
    pub shape: String,
}

impl App {
    /// This app's store as it is stored: for searching, verifying and backing up while the app
    /// runs.
    pub fn inspector(&self) -> Inspector {
        Inspector { log: Arc::new(Log::untyped(self.store())) }
    }
}

impl Inspector {
    /// Opens a store that exists. A directory must not be in use.
    pub async fn open(location: impl AsRef<Path>) -> Result<Self> {
        let store = store::open(location.as_ref(), Opening::Existing).await?;
        upgrade_followers(&store).await?;
        Ok(Self { log: Arc::new(Log::untyped(store)) })
    }

    /// Its format, head and span of time.
    pub async fn info(&self) -> Result<Info> {
        let store = &*self.log.store;
        let head = store.head().await?;
        let mut first_recorded = None;
        let mut last_recorded = None;
        if head.position > Position::ZERO {
            let first = store.record(Position(1)).await?;
            first_recorded = Some(first.head()?.time);
            last_recorded = Some(head.time);
        }
        let event_types = Catalogue::load(store).await?.entries().len();
        let id = store::identity(store).await?.to_string();
        Ok(Info {
            format: FORMAT,
            id,
            head: head.position,
            first_recorded,
            last_recorded,
            event_types,
        })
    }

    /// The catalogue, by name and version.
    pub async fn event_types(&self) -> Result<Vec<EventTypeInfo>> {
        let mut catalogue = Catalogue::load(&*self.log.store).await?;
        let types = catalogue.entries().into_iter().map(|entry| EventTypeInfo {
            name: entry.name.to_string(),
            version: entry.version,
            tags: entry.tag_sources.clone(),
            shape: if entry.version == raw::Event::UNTYPED {
                String::new()
            } else {
                entry.shape.to_rust(&entry.name)
            },
        });
        Ok(types.collect())
    }

    /// Projections, handlers and groups, as last stored.
    pub async fn status(&self) -> Result<Status> {
        Status::stored(&*self.log.store).await
    }

    /// Asks for a handler's [reset](super::HandlerControl::reset). An app that runs it does that within
    /// a second, or when it is next opened.
    pub async fn reset(&self, handler: &str) -> Result<()> {
        ask_for_reset(&*self.log.store, handler, false).await
    }

    /// Deletes a retired follower for good: its states, or its cursor, jobs, parked events and timers.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) unless its status says that it is retired.
    pub async fn remove(&self, kind: FollowerKind, name: &str) -> Result<()> {
        follow::remove_retired(&*self.log.store, &self.log.node, kind, name).await
    }
}

/// Rebuilds a store's index from its log, and returns the head. No app may be running on the store.
///
/// Old events get their new tags again, by a backfill, when an app next opens it.
pub async fn reindex(location: impl AsRef<Path>) -> Result<Position> {
    let store = store::open(location.as_ref(), Opening::Reindexed).await?;
    let head = store.head().await;
    store.close().await;
    Ok(head?.position)
}

/// Tells a store that the system's clock is right, and returns its time.
///
/// An app refuses to open a store if the clock is more than two years past all that the store knows,
/// since a wrong time that has been recorded cannot be taken back.
pub async fn confirm_clock(location: impl AsRef<Path>) -> Result<Timestamp> {
    let store = store::open(location.as_ref(), Opening::Existing).await?;
    let now = Timestamp::now();
    let noted = store::note_clock(&*store, now).await;
    store.close().await;
    noted.map(|()| now)
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}
