//! A group's actor on one node. In each round it stores how its consumers' tries have ended, lists
//! new jobs, and claims some for its consumers, all in one compare-and-swap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::OwnedSemaphorePermit;

use super::claims::{Choice, Claims};
use super::consumer::Dispatcher;
use super::control::GroupHandle;
use super::deliveries::{Claimed, Demand, UNUSED_CLAIM_TIME};
use super::intake::{Intake, admit};
use super::job::PartState;
use super::jobs::Jobs;
use super::{Group, GroupContext};
use crate::actor::Worker;
use crate::cluster::POLL_PERIOD;
use crate::error::{Error, Result, guarded};
use crate::event::Event;
use crate::follow::Listener;
use crate::raw::Position;
use crate::real_time::{sleep, timeout};

/// The pause after a round that has failed.
const FAILURE_PAUSE: Duration = Duration::from_millis(500);

/// How long a shutdown waits for the consumers of an ordered group. All actors together get 3 seconds.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(2);

/// While consumers have more than this many events ready, a round waits a moment for more
/// acknowledgements, so that one write stores many.
const AMPLE_EVENTS: usize = 64;
const GATHERING_TIME: Duration = Duration::from_millis(1);

pub(super) struct GroupActor<E> {
    handle: Arc<GroupHandle>,
    context: GroupContext,
    dispatcher: Arc<Dispatcher<E>>,
    intake: Intake<E>,
    claims: Claims<E>,
    listener: Listener,
    /// `None` when they must be read from the store again.
    jobs: Option<Jobs>,
    /// Whether they have been read again since the claims were last tidied.
    is_reloaded: bool,
    /// When it last looked for dead nodes.
    roster_checked: Option<Instant>,
    /// Held while a try runs alone, and until its end is stored.
    lone_try: Option<OwnedSemaphorePermit>,
    next: NextRound,
}

#[derive(Clone, Copy, PartialEq)]
enum NextRound {
    AtOnce,
    /// Another group has a try that runs alone.
    Soon,
    AfterFailure,
    WhenWoken,
}

#[async_trait]
impl<E: Event> Worker for GroupActor<E> {
    async fn step(&mut self) {
        if self.dispatcher.deliveries.lock().ready.len() > AMPLE_EVENTS {
            let _ = timeout(GATHERING_TIME, self.dispatcher.ran_dry.notified()).await;
        }
        match self.next {
            NextRound::AtOnce => tokio::task::consume_budget().await,
            NextRound::Soon => sleep(POLL_PERIOD).await,
            NextRound::AfterFailure => sleep(FAILURE_PAUSE).await,
            NextRound::WhenWoken => self.idle().await,
        }
    }

    async fn work(&mut self) {
        if let Err(error) = self.round(true).await {
            tracing::error!(group = self.handle.follower.name, %error, "the group will try again");
            self.dispatcher.report(error);
            self.next = NextRound::AfterFailure;
        }
    }

    async fn finish(&mut self) {
        self.dispatcher.deliveries.lock().return_ready();
        if self.handle.follower.log.store.is_shared() {
            // Another node would take the keys at once.
            let keys_let_go = async {
                while self.dispatcher.deliveries.lock().holds_keys() {
                    self.dispatcher.for_actor.notified().await;
                }
            };
            let _ = timeout(SHUTDOWN_PATIENCE, keys_let_go).await;
        }
        self.dispatcher.deliveries.lock().return_handed_out();
        while !self.dispatcher.deliveries.lock().settled.is_empty()
            && self.round(false).await.is_ok()
        {}
    }
}

impl<E: Event> GroupActor<E> {
    pub fn new(
        group: Arc<Group<E>>,
        handle: Arc<GroupHandle>,
        dispatcher: Arc<Dispatcher<E>>,
        context: GroupContext,
    ) -> Self {
        let follower = &handle.follower;
        let release = follower.release;
        Self {
            listener: context.hub.listen(&group.query),
            intake: Intake::new(follower.log.clone(), group.clone(), release),
            claims: Claims { group, node: follower.node(), release, now: Timestamp::MIN },
            handle,
            context,
            dispatcher,
            jobs: None,
            is_reloaded: false,
            roster_checked: None,
            lone_try: None,
            next: NextRound::AtOnce,
        }
    }

    /// An error can also say why no more jobs could be listed, after all else has been stored.
    async fn round(&mut self, takes_more: bool) -> Result<()> {
        let handle = self.handle.clone();
        let _writing = handle.writing.lock().await;
        let mut jobs = self.current_jobs().await?;
        jobs.now = guarded(|| Ok(self.context.clock.now()))?;
        self.claims.now = self.context.clock.system_now();
        self.next = NextRound::WhenWoken;

        let settled = self.dispatcher.deliveries.lock().settlements(self.claims.group.ack_timeout);
        jobs.fetch(settled.iter().map(|(id, _)| id.position)).await?;
        for (id, settlement) in &settled {
            self.claims.settle(&mut jobs, *id, settlement);
        }
        let mut claimed = Vec::new();
        let mut failure = None;
        if takes_more && handle.follower.log.node.holds_lease() {
            self.tidy(&mut jobs).await?;
            let demand = self.dispatcher.deliveries.lock().demand(&settled);
            match handle.follower.log.seen().await {
                Ok(head) => failure = self.fill(&mut jobs, head, demand).await?,
                Err(error) => failure = Some(error),
            }
            claimed = self.claim(&mut jobs, demand).await?;
            let error = failure.as_ref().map(Error::to_string);
            jobs.document.value.roster.set_error(self.claims.release, error);
        }

        if jobs.has_changes() {
            self.next = NextRound::AtOnce;
        }
        if !jobs.commit().await? {
            self.next = NextRound::AtOnce;
            return Ok(());
        }
        self.dispatcher.stored(settled.len(), claimed);
        self.intake.reader.trim(|position| jobs.get(position).is_some());
        self.lone_try.take_if(|_| !self.claims.has_lone_try(&jobs));
        self.jobs = Some(jobs);
        failure.map_or(Ok(()), Err)
    }

    /// The jobs of the last round, unless someone else has changed them since.
    async fn current_jobs(&mut self) -> Result<Jobs> {
        let follower = &self.handle.follower;
        let store = &*follower.log.store;
        let may_have_changed = follower.changed.take() || store.is_shared();
        if let Some(jobs) = self.jobs.take()
            && !(may_have_changed && jobs.document.is_outdated(store).await?)
        {
            return Ok(jobs);
        }
        let jobs = self.handle.jobs().await?;
        self.is_reloaded = true;
        // Others may have taken this node for dead, and its claims back.
        let is_claimed = |claimed: &Claimed<E>| {
            let id = claimed.recorded.id();
            let parts = jobs.get(id.position).into_iter().flat_map(|job| &job.parts);
            let mut claims = parts.filter(|part| part.id == id.part).filter_map(|it| it.claim());
            claims.any(|claim| claim.node == follower.node())
        };
        self.dispatcher.deliveries.lock().ready.retain(is_claimed);
        self.roster_checked.take_if(|_| !jobs.document.value.roster.has_node(follower.node()));
        Ok(jobs)
    }

    /// Makes the roster and the claims agree with who is alive, and with what this node holds.
    async fn tidy(&mut self, jobs: &mut Jobs) -> Result<()> {
        if self.roster_checked.is_none_or(|checked| checked.elapsed() >= POLL_PERIOD) {
            self.roster_checked = Some(Instant::now());
            self.handle.follower.update_roster(&mut jobs.document.value.roster).await?;
        }
        // This node can only have lost track of a claim if a round has not ended as it should.
        let held = self.is_reloaded.then(|| self.dispatcher.deliveries.lock().held());
        self.claims.tidy(jobs, |id| held.as_ref().is_none_or(|held| held.contains(&id)));
        self.is_reloaded = false;
        Ok(())
    }

    /// Fills the window. Returns why a record of the log cannot be read, if one cannot.
    async fn fill(
        &mut self,
        jobs: &mut Jobs,
        head: Position,
        demand: Demand,
    ) -> Result<Option<Error>> {
        let shelved_until = jobs.work().last_listed;
        jobs.find_first_waiting().await?;
        jobs.update_links().await?;
        jobs.take_from_agenda().await?;
        self.intake.review(jobs, head).await?;

        let has_choice = match self.claims.choose(jobs, 1) {
            Choice::Together(positions) => !positions.is_empty(),
            Choice::Alone(_) => true,
        };
        let is_starving = demand.is_waiting && !has_choice;
        let mut failure = None;
        let mut is_behind = false;
        if self.intake.wants_more(jobs, is_starving) {
            failure = self.intake.read_on(jobs, head).await?;
            is_behind = jobs.document.value.roster.scanned(self.claims.release) < head;
        }
        admit(jobs, shelved_until).await?;

        let is_admitting = jobs.work().admitted < jobs.document.value.roster.cursor();
        if is_behind || is_admitting || !self.intake.has_reviewed(jobs) {
            self.next = NextRound::AtOnce;
        }
        Ok(failure)
    }

    async fn claim(&mut self, jobs: &mut Jobs, demand: Demand) -> Result<Vec<Claimed<E>>> {
        // Until the review has ended, the jobs may be ordered by another release's keys.
        let is_in_order = self.claims.group.order.is_none() || self.intake.has_reviewed(jobs);
        let is_busy = self.lone_try.is_some() && self.claims.has_lone_try(jobs);
        if demand.events == 0 || !is_in_order || is_busy {
            return Ok(Vec::new());
        }
        let choice = self.claims.choose(jobs, demand.events);
        if let Choice::Alone(_) = choice {
            if !demand.is_waiting || demand.is_working {
                return Ok(Vec::new());
            }
            let permit = || self.context.lone_tries.clone().try_acquire_owned().ok();
            self.lone_try = self.lone_try.take().or_else(permit);
            if self.lone_try.is_none() {
                self.next = NextRound::Soon;
                return Ok(Vec::new());
            }
        }
        self.claims.claim(jobs, &mut self.intake.reader, &choice, demand).await
    }

    /// Waits until another round may have something to do.
    async fn idle(&self) {
        let Some(jobs) = &self.jobs else { return };
        let follower = &self.handle.follower;
        let scanned = jobs.document.value.roster.scanned(self.claims.release);
        let is_waiting = self.dispatcher.deliveries.lock().waiting > 0;
        let listens = follower.log.node.holds_lease() && self.intake.wants_more(jobs, is_waiting);
        let pause = self.time_to_next_deadline(jobs);
        tokio::select! {
            () = self.dispatcher.for_actor.notified() => {}
            () = follower.changed.wait() => {}
            () = self.listener.wait(scanned), if listens => {}
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            () = follower.log.node.next_poll() => {}
        }
    }

    /// How long until a pause ends, a timer is due, or a claim of this node may have run out.
    fn time_to_next_deadline(&self, jobs: &Jobs) -> Option<Duration> {
        let clock = &self.context.clock;
        let until = |time: Timestamp, now: Timestamp| {
            Duration::try_from(time.duration_since(now)).unwrap_or_default()
        };
        let now = clock.system_now();
        let claim_time = (self.claims.group.ack_timeout / 8).min(UNUSED_CLAIM_TIME);
        let parts = jobs.window().flat_map(|(_, job)| &job.parts);
        let deadlines = parts.filter_map(|part| match part.state {
            // A pause that had ended by the last round waits for a consumer to ask.
            PartState::Pausing(end) if end > self.claims.now => Some(until(end, now)),
            PartState::Claimed(claim) if claim.node == self.claims.node => Some(claim_time),
            _ => None,
        });
        // A clock can jump, and one that is injected gives no notice.
        let look_again = Duration::from_millis(if clock.injected.is_some() { 10 } else { 1000 });
        let takes_timers = jobs.room() > 0 && self.handle.follower.log.node.holds_lease();
        let next_timer = jobs.work().first_on_agenda.filter(|_| takes_timers);
        let next_timer = next_timer.map(|(due, _)| until(due, clock.now()).min(look_again));
        deadlines.chain(next_timer).min()
    }
}
