//! What an operator sees of a group, and can do to it. It works from any node.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::job::{JobPart, PartState};
use super::jobs::Jobs;
use super::layout::{GroupWork, JobKeys, JobTable};
use crate::error::{Error, Result, joined};
use crate::follow::{Follower, FollowerState};
use crate::raw::record::from_bytes;
use crate::raw::{EventId, Position};
use crate::store::{Range, Store};

/// How many parked events one commit replays.
const REPLAYS_PER_COMMIT: usize = 1024;

/// How a group, a reaction or a timer stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupStatus {
    /// Its name.
    pub name: String,
    /// Its events up to here are acknowledged, parked or waiting for their time.
    pub position: Position,
    /// How many positions that is behind the head. It is zero for a retired group.
    pub lag: u64,
    /// The events that it has taken on, and that are neither acknowledged nor parked.
    pub pending: u64,
    /// The events that are parked.
    pub parked: u64,
    /// The timers that are not due yet, cancelled ones included.
    pub timers: u64,
    /// The first event that waits for another try. [`GroupControl::retries`] lists them all.
    pub retry: Option<Retry>,
    /// Why it cannot take new events or, if it can, what `retry` says.
    pub error: Option<String>,
    /// Whether the running releases no longer register it.
    pub is_retired: bool,
}

/// An event that has failed and will be tried again, or whose consumer is overdue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retry {
    /// The event.
    pub id: EventId,
    /// How many tries have ended.
    pub attempts: u32,
    /// Why the last one failed.
    pub reason: String,
    /// When the next may begin. `None` while an overdue consumer of an ordered group still has it.
    pub next_try: Option<Timestamp>,
}

impl fmt::Display for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, attempts, reason, next_try } = self;
        match next_try {
            Some(time) => {
                write!(f, "try {attempts} of event {id} failed: {reason}; the next is at {time:.0}")
            }
            None => write!(f, "event {id} still holds its keys: {reason}"),
        }
    }
}

/// An event that a group has given up on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Parked {
    /// The event.
    pub id: EventId,
    /// How often it was tried.
    pub attempts: u32,
    /// Why the last try failed, or that no running release delivers it.
    pub reason: String,
    /// Whether the decider of a reaction or a timer refused. A refusal holds back no other event.
    pub is_refusal: bool,
}

impl GroupStatus {
    fn new(state: FollowerState<GroupWork>, head: Position) -> Self {
        let position = state.done_up_to();
        let FollowerState { roster, work } = state;
        let retry = work.first_retry.filter(|_| !roster.is_retired);
        Self {
            position,
            lag: roster.lag(position, head),
            pending: work.counts.pending,
            parked: work.counts.parked,
            timers: work.counts.timers,
            error: roster.error().or_else(|| retry.as_ref().map(Retry::to_string)),
            retry,
            is_retired: roster.is_retired,
            name: roster.name,
        }
    }

    pub(crate) async fn all(store: &dyn Store, head: Position) -> Result<Vec<Self>> {
        let all = FollowerState::all(store).await?;
        Ok(all.into_iter().map(|(_, state)| Self::new(state, head)).collect())
    }
}

/// What a group's actor and its controls share.
pub(super) struct GroupHandle {
    pub follower: Arc<Follower<GroupWork>>,
    pub window_size: usize,
    /// Held from reading the jobs until their commit. A busy actor would otherwise win every swap.
    pub writing: Mutex<()>,
    pub runtime: Handle,
}

impl GroupHandle {
    pub async fn jobs(&self) -> Result<Jobs> {
        let Follower { log, id, .. } = &*self.follower;
        Jobs::load(&log.store, id, self.follower.load().await?, self.window_size).await
    }

    /// Changes those of these parts that are in a state that `change` accepts, and counts them.
    async fn change(&self, ids: &[EventId], change: fn(&mut JobPart) -> bool) -> Result<usize> {
        let _writing = self.writing.lock().await;
        loop {
            let mut jobs = self.jobs().await?;
            jobs.fetch(ids.iter().map(|id| id.position)).await?;
            let mut count = 0;
            for id in ids {
                let changed = jobs.edit(id.position, |job| job.part_mut(id.part).map(change));
                count += usize::from(changed.flatten() == Some(true));
            }
            if count == 0 || jobs.commit().await? {
                self.follower.changed.set();
                return Ok(count);
            }
        }
    }
}

/// The controls of one group, reaction or timer. See [`App::group`](crate::App::group).
#[derive(Clone)]
pub struct GroupControl(pub(super) Arc<GroupHandle>);

impl GroupControl {
    pub(crate) fn name(&self) -> &str {
        &self.0.follower.name
    }

    /// Its position, lag and counts.
    pub async fn status(&self) -> Result<GroupStatus> {
        let state = self.0.follower.load().await?.value;
        let status = GroupStatus::new(state, self.0.follower.log.head().await?);
        Ok(GroupStatus { name: self.name().to_owned(), ..status })
    }

    /// The events that wait for another try, by position.
    pub async fn retries(&self) -> Result<Vec<Retry>> {
        Ok(self.0.jobs().await?.retries().collect())
    }

    /// Ends the pause of every event that waits for another try.
    pub async fn retry_now(&self) -> Result<()> {
        let ids = self.retries().await?.into_iter().map(|retry| retry.id).collect();
        self.change(ids, end_pause).await.map(drop)
    }

    /// Up to `limit` parked events, by position. For the next page, give the last id of this one.
    pub async fn parked(&self, above: Option<EventId>, limit: usize) -> Result<Vec<Parked>> {
        let keys = JobKeys::new(&self.0.follower.id);
        let mut range = Range { limit, ..keys.table(JobTable::Parked) };
        if let Some(id) = above {
            range = range.above(keys.parked(id));
        }
        let entries = self.0.follower.log.store.range(range).await?;
        entries.iter().map(|(_, value)| from_bytes(value)).collect()
    }

    /// Has a parked event delivered again, with all its tries.
    pub async fn replay(&self, id: EventId) -> Result<()> {
        self.change_parked(id, replay).await
    }

    /// Replays every parked event, each once.
    pub async fn replay_all(&self) -> Result<()> {
        // Events that are parked meanwhile could keep this going for ever.
        let head = self.0.follower.log.head().await?;
        let mut last = None;
        loop {
            let page = self.parked(last, REPLAYS_PER_COMMIT).await?;
            let ids = page.iter().map(|parked| parked.id);
            let ids: Vec<_> = ids.filter(|id| id.position <= head).collect();
            let Some(id) = ids.last() else { return Ok(()) };
            last = Some(*id);
            self.change(ids, replay).await?;
        }
    }

    /// Gives a parked event up for good. The events that it held back go on.
    pub async fn discard(&self, id: EventId) -> Result<()> {
        self.change_parked(id, discard).await
    }

    async fn change_parked(&self, id: EventId, change: fn(&mut JobPart) -> bool) -> Result<()> {
        if self.change(vec![id], change).await? == 0 {
            let name = self.name();
            return Err(Error::Invalid(format!(
                "the group `{name}` has not parked the event {id}"
            )));
        }
        Ok(())
    }

    async fn change(&self, ids: Vec<EventId>, change: fn(&mut JobPart) -> bool) -> Result<usize> {
        // In a task, it cannot keep the actor out by not being polled.
        let handle = self.0.clone();
        joined(self.0.runtime.spawn(async move { handle.change(&ids, change).await }).await)
    }
}

fn end_pause(part: &mut JobPart) -> bool {
    let is_pausing = matches!(part.state, PartState::Pausing(_));
    if is_pausing {
        part.state = PartState::Open;
    }
    is_pausing
}

fn replay(part: &mut JobPart) -> bool {
    let is_parked = matches!(part.state, PartState::Parked(_));
    if is_parked {
        *part = JobPart::new(part.id, PartState::Open);
    }
    is_parked
}

fn discard(part: &mut JobPart) -> bool {
    let is_parked = matches!(part.state, PartState::Parked(_));
    if is_parked {
        *part = JobPart::new(part.id, PartState::Done);
    }
    is_parked
}

impl fmt::Debug for GroupControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GroupControl").field(&self.name()).finish()
    }
}
