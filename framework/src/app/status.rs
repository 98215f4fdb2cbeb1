//! How the background work stands.

use std::time::Duration;

use serde::Serialize;

use super::App;
use super::monitor::Monitor;
use crate::error::{Error, ExecuteError, Result};
use crate::projection::ProjectionStatus;
use crate::raw::Position;
use crate::real_time;
use crate::store::Store;
use crate::subscription::{GroupStatus, HandlerStatus};

/// How long [`App::health`] waits for its turn. A shorter wait notices a stuck store sooner, but
/// also fails one that is only busy.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);

/// How everything that follows the log stands, on all nodes. See [`App::status`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The last durable position.
    pub head: Position,
    /// By name.
    pub projections: Vec<ProjectionStatus>,
    /// By name.
    pub handlers: Vec<HandlerStatus>,
    /// Groups, reactions and timers, by name.
    pub groups: Vec<GroupStatus>,
    /// The types whose old events are still being indexed under their new tags.
    pub backfills: Vec<BackfillStatus>,
    /// Whether the embedded store is still sorting recent events by tag, for faster first loads.
    pub is_compacting: bool,
    /// Whether this node runs no handler, group, reaction or timer.
    pub is_paused: bool,
}

/// How far the old events of one type have been indexed under their new tags. Reads are right
/// meanwhile, only slower.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BackfillStatus {
    /// The stored name.
    pub event: String,
    /// The stored version.
    pub version: u32,
    /// It is done up to here.
    pub position: Position,
    /// It has to go up to here.
    pub to: Position,
}

impl Status {
    /// The status as the store alone shows it. It has no backfills, since only an app knows of
    /// those.
    pub(crate) async fn stored(store: &dyn Store) -> Result<Self> {
        let head = store.head().await?.position;
        Ok(Self {
            head,
            projections: ProjectionStatus::all(store, head).await?,
            handlers: HandlerStatus::all(store, head).await?,
            groups: GroupStatus::all(store, head).await?,
            backfills: Vec::new(),
            is_compacting: store.is_compacting(),
            is_paused: false,
        })
    }
}

impl App {
    /// The position, lag and error of every projection, handler and group.
    pub async fn status(&self) -> Result<Status> {
        self.0.monitor.status().await
    }

    /// Whether commands can be decided and stored now, for a readiness probe. It takes a turn like
    /// any decision, stores nothing, and gives up after 5 seconds. If a decider has not returned for
    /// 2 seconds, the error names it.
    pub async fn health(&self) -> Result<()> {
        let probe = async {
            self.0.decisions.take_empty_turn().await?;
            self.0.log.store.probe().await.map_err(ExecuteError::Failed)
        };
        let answer = tokio::select! {
            biased;
            error = self.0.decisions.stuck_call() => return Err(error),
            answer = real_time::timeout(HEALTH_TIMEOUT, probe) => answer,
        };
        let Ok(outcome) = answer else {
            let seconds = HEALTH_TIMEOUT.as_secs();
            return Err(Error::store(format!("it has not answered for {seconds} seconds")));
        };
        match outcome {
            Ok(()) | Err(ExecuteError::Refused(_)) => {
                let last_recorded = self.0.log.store.watch().borrow().time;
                self.0.clock.check(last_recorded)
            }
            Err(ExecuteError::Failed(error) | ExecuteError::Unknown(error)) => Err(error),
        }
    }
}

impl Monitor {
    pub(super) async fn status(&self) -> Result<Status> {
        if self.log.store.is_shared() {
            // The last node of another release may have gone since this one was opened.
            self.mark_retired().await?;
        }
        let mut status = Status::stored(&*self.log.store).await?;
        status.is_paused = self.is_paused;
        // States are written behind, so a registered projection can be ahead of what is stored.
        for projector in &self.projections {
            let stored_name = projector.stored_name().await?;
            status.projections.retain(|stored| stored.name != stored_name);
            status.projections.push(projector.status().await?);
        }
        status.projections.sort_by(|a, b| a.name.cmp(&b.name));
        let backfills = self.log.outdated.iter().map(|outdated| BackfillStatus {
            event: outdated.name.to_owned(),
            version: outdated.version,
            position: outdated.mark(),
            to: outdated.until.min(status.head),
        });
        status.backfills = backfills.filter(|backfill| backfill.position < backfill.to).collect();
        Ok(status)
    }
}
