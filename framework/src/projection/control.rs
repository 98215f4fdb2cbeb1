//! What an operator sees of a projection, and can do to it. It works from any node.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::RegisteredProjection;
use super::manifest::{Failure, Finding, Manifest};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::raw::Position;
use crate::raw::record::from_bytes;
use crate::real_time;
use crate::store::{Document, Space, Store};

/// How a projection stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ProjectionStatus {
    /// Its name.
    pub name: String,
    /// Its states are the fold of the log up to here.
    pub position: Position,
    /// How many positions that is behind the head.
    pub lag: u64,
    /// While it is being built, rebuilt or verified: how far that has come.
    pub rebuilding: Option<Position>,
    /// If it has stopped: the event that it failed on.
    pub failed_at: Option<Position>,
    /// If it has stopped: why.
    pub error: Option<String>,
    /// The events that an operator has had it skip.
    pub skipped: Vec<Skipped>,
}

/// An event that a projection has left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Where it is.
    pub position: Position,
    /// How the projection failed on it.
    pub cause: String,
}

impl ProjectionStatus {
    fn new(name: String, manifest: Manifest, head: Position) -> Self {
        let position = manifest.live.as_ref().map_or(Position::ZERO, |live| live.checkpoint);
        let is_pending = manifest.wants_rebuild || manifest.live.is_none();
        let (failed_at, error) =
            manifest.failure.map(|failure| (failure.position, failure.cause)).unzip();
        Self {
            name,
            position,
            lag: head.0.saturating_sub(position.0),
            rebuilding: manifest
                .next
                .as_ref()
                .map(|next| next.checkpoint)
                .or(is_pending.then_some(Position::ZERO)),
            failed_at,
            error,
            skipped: manifest
                .next
                .or(manifest.live)
                .map(|generation| generation.skipped)
                .unwrap_or_default(),
        }
    }

    /// The status that a stored document shows.
    pub(crate) fn decode(name: String, stored: &[u8], head: Position) -> Result<Self> {
        Ok(Self::new(name, from_bytes(stored)?, head))
    }

    /// Every projection that the store has, as stored.
    pub(crate) async fn all(store: &dyn Store, head: Position) -> Result<Vec<Self>> {
        let manifests = Document::all(store, Space::Projection).await?;
        Ok(manifests.into_iter().map(|(name, manifest)| Self::new(name, manifest, head)).collect())
    }
}

/// The controls of one projection. See [`App::projector`](crate::App::projector).
#[derive(Clone)]
pub struct Projector {
    pub(crate) log: Arc<Log>,
    pub(crate) projection: Arc<dyn RegisteredProjection>,
}

impl Projector {
    /// Its position, lag and error.
    pub async fn status(&self) -> Result<ProjectionStatus> {
        let manifest = self.manifest().await?;
        let in_memory = self.projection.position();
        let head = self.log.head().await?;
        let stored = ProjectionStatus::new(self.projection.name().to_owned(), manifest, head);
        let position = in_memory.unwrap_or(stored.position);
        Ok(ProjectionStatus { position, lag: head.0.saturating_sub(position.0), ..stored })
    }

    /// Starts to fold the log afresh. The present states serve until the new ones have caught up,
    /// unless the projection has stopped.
    pub async fn rebuild(&self) -> Result<()> {
        self.update(|manifest| {
            let has_failed = manifest.failure.take().is_some();
            if has_failed && manifest.next.is_none() {
                manifest.discard_live();
            }
            manifest.wants_rebuild = true;
            Ok(())
        })
        .await
    }

    /// Has a stopped projection try its event again.
    pub async fn retry(&self) -> Result<()> {
        self.update(|manifest| {
            manifest.failure = None;
            Ok(())
        })
        .await
    }

    /// Has a projection that is stopped at `position` go on without that event. The skip is listed
    /// in its status, and holds until its code changes.
    pub async fn skip(&self, position: Position) -> Result<()> {
        self.update(|manifest| {
            let Some(Failure { cause, .. }) =
                manifest.failure.take_if(|failure| failure.position == position)
            else {
                let name = self.projection.name();
                return Err(Error::Invalid(format!(
                    "the projection `{name}` is not stopped at position {position}"
                )));
            };
            let generations = manifest.live.iter_mut().chain(&mut manifest.next);
            for generation in generations.filter(|generation| generation.checkpoint < position) {
                generation.skipped.push(Skipped { position, cause: cause.clone() });
            }
            Ok(())
        })
        .await
    }

    /// Folds the log again into scratch space, and compares that with the live states.
    ///
    /// # Errors
    ///
    /// [`Error::Differs`] names the first key that differs: the fold reads something besides its
    /// events, such as a clock, or has changed without a new version. [`Error::Stopped`] says where
    /// the fresh fold failed; the live states are not affected.
    pub async fn verify(&self) -> Result<()> {
        let ask = |manifest: &mut Manifest| {
            manifest.wanted_verification += 1;
            Ok(manifest.wanted_verification)
        };
        let wanted = self.update(ask).await?;
        let name = self.projection.name();
        loop {
            let manifest = self.manifest().await?;
            manifest.check(name)?;
            match manifest.verified {
                (done, None) if done >= wanted => return Ok(()),
                (done, Some(Finding::Failed(failure))) if done >= wanted => {
                    return Err(failure.stopped(name));
                }
                (done, Some(Finding::Differs(key))) if done >= wanted => {
                    return Err(Error::Differs { name: name.to_owned(), key });
                }
                _ => real_time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    async fn manifest(&self) -> Result<Manifest> {
        Ok(Document::load(&*self.log.store, Manifest::key(self.projection.name())).await?.value)
    }

    async fn update<R>(&self, change: impl Fn(&mut Manifest) -> Result<R>) -> Result<R> {
        let result =
            Document::update(&*self.log.store, Manifest::key(self.projection.name()), change).await;
        self.projection.signal_change();
        result
    }
}

impl fmt::Debug for Projector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Projector").field(&self.projection.name()).finish()
    }
}
