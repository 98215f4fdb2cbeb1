//! What others see of a handler, and can do to it. It works from any node.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Notify;

use super::HandlerWork;
use crate::error::{Error, Result};
use crate::follow::{Follower, FollowerId, FollowerKind, FollowerState, has_match};
use crate::raw::{Position, Query, Span};
use crate::real_time::{deadline_after, sleep, timeout_at};
use crate::store::{Document, Store};

/// How often one who waits looks for another node's progress.
const REMOTE_POLL: Duration = Duration::from_millis(10);
/// How often a handler looks for a reset that was not asked for through its own app.
const RESET_POLL: Duration = Duration::from_millis(500);

/// How a handler stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HandlerStatus {
    /// Its name.
    pub name: String,
    /// It has handled its events up to here. It is zero from when a reset is asked for.
    pub position: Position,
    /// How many positions that is behind the head. It is zero for a retired handler.
    pub lag: u64,
    /// Why its last try failed, if it did.
    pub error: Option<String>,
    /// Whether it can be reset.
    pub is_resettable: bool,
    /// Whether a reset has been asked for, and is not complete.
    pub is_reset_due: bool,
    /// Whether the running releases no longer register it.
    pub is_retired: bool,
}

impl HandlerStatus {
    fn new(FollowerState { roster, work }: FollowerState<HandlerWork>, head: Position) -> Self {
        Self {
            position: work.position(),
            lag: roster.lag(work.position(), head),
            error: roster.error(),
            is_resettable: work.is_resettable && !roster.is_retired,
            is_reset_due: work.is_reset_due,
            is_retired: roster.is_retired,
            name: roster.name,
        }
    }

    pub(crate) async fn all(store: &dyn Store, head: Position) -> Result<Vec<Self>> {
        let all = FollowerState::all(store).await?;
        Ok(all.into_iter().map(|(_, state)| Self::new(state, head)).collect())
    }
}

/// The controls of one handler, or of a mirror. See [`App::handler`](crate::App::handler).
#[derive(Clone)]
pub struct HandlerControl {
    pub(crate) follower: Arc<Follower<HandlerWork>>,
    query: Arc<Query>,
    is_resettable: bool,
    /// Notified when it has moved its cursor on this node.
    progress: Arc<Notify>,
}

impl HandlerControl {
    pub(crate) fn new(
        follower: Arc<Follower<HandlerWork>>,
        query: Query,
        is_resettable: bool,
    ) -> Self {
        Self { follower, query: Arc::new(query), is_resettable, progress: Arc::default() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.follower.name
    }

    pub(crate) fn announce_progress(&self) {
        self.progress.notify_waiters();
    }

    /// Waits until it is time to look whether a reset has been asked for.
    pub(crate) async fn reset_may_be_due(&self) {
        tokio::select! {
            () = self.follower.changed.wait() => {}
            () = sleep(RESET_POLL) => {}
        }
        self.follower.changed.take();
    }

    /// Its position, lag and error.
    pub async fn status(&self) -> Result<HandlerStatus> {
        let state = self.follower.load().await?.value;
        let status = HandlerStatus::new(state, self.follower.log.head().await?);
        Ok(HandlerStatus { name: self.name().to_owned(), ..status })
    }

    /// Waits until it has handled its events up to a receipt or a position: read your own writes.
    ///
    /// # Errors
    ///
    /// Once the time-out has passed: [`Error::HeldUp`] if the cause is known, or else [`Error::TimedOut`].
    pub async fn wait_for(&self, position: impl Into<Position>, timeout: Duration) -> Result<()> {
        let wanted = position.into();
        let deadline = deadline_after(timeout);
        let log = &self.follower.log;
        loop {
            let progress = self.progress.notified();
            let FollowerState { roster, work } = self.follower.load().await?.value;
            if !work.is_reset_due && self.has_nothing_left(work.position(), wanted).await? {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let name = self.name().to_owned();
                let position = work.position();
                let is_paused = !roster.has_node(self.follower.node());
                return Err(
                    match roster.error().or(is_paused.then(|| "this app is paused".into())) {
                        Some(cause) => Error::HeldUp { name, position, cause },
                        None => Error::TimedOut { name, position, wanted },
                    },
                );
            }
            tokio::select! {
                _ = timeout_at(deadline, progress) => {}
                () = sleep(REMOTE_POLL), if log.store.is_shared() => {}
                () = log.closed.cancelled() => return Err(Error::Closed),
            }
        }
    }

    /// A cursor passes the events of others only now and then, which nobody should wait for.
    async fn has_nothing_left(&self, handled: Position, wanted: Position) -> Result<bool> {
        let log = &self.follower.log;
        if handled >= wanted {
            return Ok(true);
        }
        let is_stored = wanted <= log.seen().await? || wanted <= log.head().await?;
        Ok(is_stored
            && !has_match(log, &self.query, Span { after: handled, until: wanted }).await?)
    }

    /// Has it clear what it has built, and start again from the beginning of the log. That happens in
    /// the background, and [`wait_for`](Self::wait_for) waits for it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless it was registered as [`Resettable`](crate::Resettable).
    pub async fn reset(&self) -> Result<()> {
        ask_for_reset(&*self.follower.log.store, self.name(), self.is_resettable).await?;
        self.follower.changed.set();
        Ok(())
    }
}

/// Notes that the handler of this name is to be reset, by whichever node runs it next. A paused app
/// has not told the store that it can be, and says so with `is_resettable`.
pub(crate) async fn ask_for_reset(
    store: &dyn Store,
    name: &str,
    is_resettable: bool,
) -> Result<()> {
    let id = FollowerId::of_name(store, FollowerKind::Handler, name).await?;
    let ask = |state: &mut FollowerState<HandlerWork>| {
        let refusal = if state.roster.name.is_empty() {
            format!(
                "the store has no handler `{name}`; a projection is rebuilt instead, in the console or with a new `VERSION`"
            )
        } else if state.roster.is_retired {
            format!("the handler `{name}` is retired, so no node would reset it")
        } else if !is_resettable && !state.work.is_resettable {
            format!(
                "the handler `{name}` cannot be reset; for that, implement `Resettable` and \
                 register it with `.resettable_handler(…)`"
            )
        } else {
            state.work.is_reset_due = true;
            return Ok(());
        };
        Err(Error::Invalid(refusal))
    };
    Document::update(store, id.key(), ask).await
}

impl fmt::Debug for HandlerControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HandlerControl").field(&self.name()).finish()
    }
}
