//! What an operator sees of a projection, and can do to it. It works from any node.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::manifest::{Failure, Lineage, Manifest, Purpose, Trust};
use super::snapshot::Snapshot;
use super::{Projection, RegisteredProjection, ViewReader};
use crate::error::{Error, Result};
use crate::follow::{Follower, FollowerState, Release};
use crate::raw::Position;
use crate::real_time;
use crate::store::Store;

/// How often a verification's caller looks for its result.
const VERIFICATION_POLL: Duration = Duration::from_millis(20);

/// How a projection stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ProjectionStatus {
    /// Its name.
    pub name: String,
    /// Its states are the fold of the log up to here.
    pub position: Position,
    /// How many positions that is behind the head. It is zero for a retired projection.
    pub lag: u64,
    /// While it is being built, rebuilt, checked or verified: how far that has come.
    pub rebuilding: Option<Position>,
    /// Whether other code may have folded the states that it serves, and they are still being checked.
    pub is_unverified: bool,
    /// If it has stopped: the event that it failed on.
    pub failed_at: Option<Position>,
    /// Why it has stopped, or that its fold is not deterministic.
    pub error: Option<String>,
    /// The events that an operator has had it skip.
    pub skipped: Vec<Skipped>,
    /// Whether the running releases no longer register it.
    pub is_retired: bool,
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

impl From<Failure> for Skipped {
    fn from(Failure { position, cause, .. }: Failure) -> Self {
        Self { position, cause }
    }
}

impl ProjectionStatus {
    /// `in_memory` is how far this node has folded, if it does.
    fn new(
        snapshot: &Snapshot,
        release: Option<Release>,
        in_memory: Option<Position>,
        head: Position,
    ) -> Self {
        let roster = snapshot.roster();
        let lineage = release.and_then(|it| snapshot.lineage(it)).cloned().unwrap_or_default();
        let served =
            release.and_then(|it| snapshot.candidates(it, Position::ZERO).first().copied());
        let stored = lineage.live.or(served).map(|live| snapshot.checkpoint(live).position);
        let position = in_memory.or(stored).unwrap_or_default();
        let is_pending = lineage.live.is_none() || lineage.trust == Trust::Unverified;
        let next = lineage.next_id().map(|next| snapshot.checkpoint(next).position);
        let mut status = Self {
            name: roster.name.clone(),
            position,
            lag: roster.lag(position, head),
            rebuilding: None,
            is_unverified: lineage.trust == Trust::Unverified,
            failed_at: None,
            error: None,
            skipped: lineage.skipped.into_iter().map(Skipped::from).collect(),
            is_retired: roster.is_retired,
        };
        if roster.is_retired {
            return status;
        }
        status.rebuilding = next.or(is_pending.then_some(Position::ZERO));
        if let Some(Failure { position, cause, .. }) = lineage.failure {
            status.failed_at = Some(position);
            status.error = Some(cause);
        } else if let Trust::NotDeterministic(finding) = lineage.trust {
            let difference = finding.into_error(&status.name);
            status.error = Some(format!("the fold is not deterministic: {difference}"));
        }
        status
    }

    /// Every projection that the store has, as the release that joined it last sees it.
    pub(crate) async fn all(store: &dyn Store, head: Position) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (id, state) in FollowerState::<Manifest>::all(store).await? {
            let (snapshot, _) =
                Snapshot::load(store, &id, state.work.generations().collect(), None).await?;
            let newest = state.roster.nodes().next_back().map(|(_, release)| release);
            let release = newest.or(state.work.lineages.keys().next().copied());
            all.push(Self::new(&snapshot, release, None, head));
        }
        Ok(all)
    }
}

/// The controls of one projection, for this node's release. See
/// [`App::projector`](crate::App::projector).
#[derive(Clone)]
pub struct Projector(pub(crate) Arc<dyn RegisteredProjection>);

impl Projector {
    fn follower(&self) -> &Follower<Manifest> {
        self.0.follower()
    }

    pub(crate) fn name(&self) -> &str {
        &self.follower().name
    }

    /// The reader of the one among these that has the type `P`.
    pub(crate) fn view_reader<P: Projection>(among: &[Self]) -> Result<Arc<ViewReader<P>>> {
        let name = P::NAME;
        let Some(projector) = among.iter().find(|it| it.name() == name) else {
            return Err(Error::Program(format!(
                "there is no projection `{name}`; give it to the builder with `.projection(…)`"
            )));
        };
        let projection: Arc<dyn Any + Send + Sync> = projector.0.clone();
        projection.downcast().map_err(|_| {
            Error::Program(format!("another type is registered as the projection `{name}`"))
        })
    }

    /// What the store calls it. That differs while a release with another name for it runs too.
    pub(crate) async fn stored_name(&self) -> Result<String> {
        Ok(self.follower().load().await?.value.roster.name)
    }

    /// Its position, lag and error.
    pub async fn status(&self) -> Result<ProjectionStatus> {
        let Follower { log, id, release, .. } = self.follower();
        let (snapshot, _) = Snapshot::load(&*log.store, id, Vec::new(), None).await?;
        let in_memory = self.0.position();
        let status = ProjectionStatus::new(&snapshot, Some(*release), in_memory, log.head().await?);
        Ok(ProjectionStatus { name: self.name().to_owned(), ..status })
    }

    /// Starts to fold the log afresh. The present states serve until the new ones have caught up,
    /// unless the projection has stopped.
    pub async fn rebuild(&self) -> Result<()> {
        self.update(|lineage| {
            // Its own states may be why it has stopped.
            let was_replacing = matches!(lineage.next, Some((_, Purpose::Replace)));
            if lineage.failure.take().is_some() && !was_replacing {
                lineage.discard_live();
            }
            lineage.begin(Purpose::Replace);
            Ok(())
        })
        .await
    }

    /// Has a stopped projection try its event again.
    pub async fn retry(&self) -> Result<()> {
        self.update(|lineage| {
            lineage.failure = None;
            Ok(())
        })
        .await
    }

    /// Has a projection that is stopped at `position` go on without that event. The skip is listed
    /// in its status, and holds until its definition changes.
    pub async fn skip(&self, position: Position) -> Result<()> {
        self.update(|lineage| {
            let Some(failure) = lineage.failure.take_if(|failure| failure.position == position)
            else {
                let name = self.name();
                return Err(Error::Invalid(format!(
                    "the projection `{name}` is not stopped at position {position}"
                )));
            };
            lineage.skip(failure);
            Ok(())
        })
        .await
    }

    /// Folds the log again into scratch space, and compares that with the live states, their lookups
    /// and their indexes.
    ///
    /// # Errors
    ///
    /// [`Error::Differs`] names the first key that differs: the fold reads something besides its
    /// events, such as a clock. [`Error::Stopped`] says where the fresh fold failed; the live states
    /// are not affected.
    pub async fn verify(&self) -> Result<()> {
        let ask = |lineage: &mut Lineage| {
            lineage.wanted_verification += 1;
            Ok(lineage.wanted_verification)
        };
        let wanted = self.update(ask).await?;
        loop {
            let mut manifest = self.follower().load().await?.value.work;
            let lineage = manifest.lineage(self.follower().release);
            lineage.check(self.name())?;
            let (done, finding) = lineage.verified.clone();
            if done >= wanted {
                return finding.map_or(Ok(()), |finding| Err(finding.into_error(self.name())));
            }
            real_time::sleep(VERIFICATION_POLL).await;
        }
    }

    async fn update<R>(&self, change: impl Fn(&mut Lineage) -> Result<R>) -> Result<R> {
        let follower = self.follower();
        let change = |state: &mut FollowerState<Manifest>| {
            state.work.change(|manifest| change(manifest.lineage(follower.release)))
        };
        let result = follower.update(change).await;
        follower.changed.set();
        result
    }
}

impl fmt::Debug for Projector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Projector").field(&self.name()).finish()
    }
}
