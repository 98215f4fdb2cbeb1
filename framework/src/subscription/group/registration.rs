//! From the description of a group to its actor, its controls and its consumers.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore};

use super::actor::GroupActor;
use super::consumer::Dispatcher;
use super::control::GroupHandle;
use super::layout::GroupWork;
use super::{Consumer, Group, GroupControl};
use crate::actor::ChildSpec;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::event::{Event, EventSet, Selection, canonical};
use crate::follow::{
    ALWAYS_CHECKED_EVENTS, Follower, FollowerKind, FollowerState, Hub, Registration, Release,
    Starts,
};
use crate::raw::Position;

/// What all groups of an app share.
#[derive(Clone)]
pub(crate) struct GroupContext {
    pub hub: Arc<Hub>,
    pub(super) clock: Clock,
    /// One permit, so that of the jobs which may have killed the process, only one runs at a time.
    pub(super) lone_tries: Arc<Semaphore>,
}

impl GroupContext {
    pub fn new(hub: Arc<Hub>, clock: Clock) -> Self {
        Self { hub, clock, lone_tries: Arc::new(Semaphore::new(1)) }
    }
}

pub(crate) struct RegisteredGroup<E> {
    pub registration: Registration,
    pub control: GroupControl,
    pub consumer: Consumer<E>,
}

impl<E: Event> Group<E> {
    pub(crate) async fn register(
        mut self,
        context: &GroupContext,
        starts: &Starts,
    ) -> Result<RegisteredGroup<E>> {
        let log = &context.hub.log;
        if self.window == 0 || self.attempts == 0 {
            return Err(Error::Program(format!(
                "the group `{}` needs a window and attempts of at least 1",
                self.name
            )));
        }
        self.query = Selection::<E>::typed(self.query).checked(&log.types)?.query;
        let events = log.fingerprint(&self.query, &EventSet::of::<E>())?;
        let definition = canonical::digest(&(self.order, events))?;
        let release = match &self.schedule {
            Some(schedule) => Release::built(definition, schedule.timer).await?,
            None => Release::reading(definition, log, &self.query).await?,
        };
        let follower = Arc::new(Follower::find(log, &self.name, release, starts).await?);
        if follower.lacks_start(starts, &self.query).await? {
            return Err(starts.missing(FollowerKind::Group, &self.name));
        }

        // A timer's job begins too late for its decision's span to be kept.
        let is_timer = self.schedule.is_some();
        let causes = if is_timer { Arc::default() } else { log.trace_links.keep_for(&self.query) };
        let dispatcher = Arc::new(Dispatcher::new(log.clone(), self.name.clone(), causes));
        let handle = Arc::new(GroupHandle {
            follower: follower.clone(),
            window_size: self.window,
            writing: Mutex::default(),
            runtime: Handle::current(),
        });
        let control = GroupControl(handle.clone());
        let consumer = Consumer(dispatcher.clone());

        let title = format!("group `{}`", self.name);
        let group = Arc::new(self);
        let context = context.clone();
        let make = move || {
            GroupActor::new(group.clone(), handle.clone(), dispatcher.clone(), context.clone())
        };
        let review_timers = move |state: &mut FollowerState<GroupWork>, is_first: bool| {
            let is_small = state.work.counts.jobs <= ALWAYS_CHECKED_EVENTS;
            if is_timer && is_first && is_small {
                state.work.reviews.entry(release).and_modify(|review| *review = Position::ZERO);
            }
        };
        let actor = ChildSpec::worker(title, make);
        let registration = Registration::new(follower, actor, review_timers);
        Ok(RegisteredGroup { registration, control, consumer })
    }
}
