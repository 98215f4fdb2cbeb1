//! A group's actor on one node. In each round it stores how its consumers' tries ended, fills the
//! window, and claims events for them, all in one compare-and-swap.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;

use super::consumer::{Claimed, Dispatcher};
use super::intake::{DecodedEvents, GroupEvent, Intake, MEMORY_BYTES};
use super::window::{self, ItemState, Window};
use super::{Consumer, Group, Parked, Settlement};
use crate::actor::{ChildSpec, Offloader, Worker, check_name};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::event::{Event, EventSet, Selection, canonical};
use crate::raw::EventId;
use crate::raw::record::to_bytes;
use crate::real_time::sleep;
use crate::store::{Document, StateBatch};
use crate::subscription::Hub;
use crate::subscription::hub::Listener;

/// How often a node looks for claims of dead nodes, and gives back its own that nobody takes.
const REVIEW: Duration = Duration::from_millis(500);
const MAX_REASON: usize = 2000;

impl<E: Event> Group<E> {
    /// Creates the group in the store if it is new.
    pub(crate) async fn start(
        mut self,
        hub: &Arc<Hub>,
        clock: &Clock,
    ) -> Result<(Consumer<E>, ChildSpec)> {
        let log = hub.log.clone();
        let hub = hub.clone();
        let clock = clock.clone();
        check_name(&self.name)?;
        if self.window == 0 || self.attempts == 0 {
            return Err(Error::Program(format!(
                "the group `{}` needs a window and attempts of at least 1",
                self.name
            )));
        }
        self.query = Selection::<E>::typed(self.query).checked(&log.types)?.query;
        let fingerprint =
            canonical::digest(&(self.order, log.fingerprint(&self.query, &EventSet::of::<E>())?))?;
        // A timer's job begins too late for its decision's span to be kept.
        let is_timer = self.due.is_some();
        let causes = if is_timer { Arc::default() } else { log.trace_links.keep_for(&self.query) };
        let dispatcher = Arc::new(Dispatcher::new(log.clone(), self.name.clone(), causes));
        let group = Arc::new(self);
        let title = format!("group `{}`", group.name);
        let intake = move || Intake {
            log: log.clone(),
            group: group.clone(),
            clock: clock.clone(),
            decoded: DecodedEvents::new(),
            offloader: Offloader::on_probation(),
            is_behind: false,
            fingerprint,
        };
        intake().prepare().await?;
        let consumer = Consumer(dispatcher.clone());
        Ok((
            consumer,
            ChildSpec::worker(title, move || GroupActor::new(&hub, dispatcher.clone(), intake())),
        ))
    }
}

impl<E: Event> Intake<E> {
    async fn prepare(mut self) -> Result<()> {
        loop {
            let mut window =
                Document::<Window>::load(&*self.log.store, Window::key(&self.group.name)).await?;
            if !window.exists() && self.group.from_now {
                window.value.cursor = self.log.head().await?;
            }
            if std::mem::replace(&mut window.value.fingerprint, self.fingerprint)
                != self.fingerprint
            {
                self.relist(&mut window.value).await?;
            }
            if window.save(&*self.log.store, StateBatch::default()).await? {
                return Ok(());
            }
        }
    }
}

struct GroupActor<E> {
    dispatcher: Arc<Dispatcher<E>>,
    intake: Intake<E>,
    listener: Listener,
    /// `None` when it must be read from the store again.
    window: Option<Document<Window>>,
    reviewed: Instant,
    has_failed: bool,
}

#[async_trait]
impl<E: Event> Worker for GroupActor<E> {
    async fn step(&mut self) {
        if std::mem::take(&mut self.has_failed) { sleep(REVIEW).await } else { self.idle().await }
    }

    async fn work(&mut self) {
        match self.round(true).await {
            Ok(None) => {}
            Ok(Some(error)) | Err(error) => {
                tracing::error!(group = self.dispatcher.name, %error, "the group will try again");
                self.dispatcher.deliveries.lock().failure = Some(error);
                self.dispatcher.for_consumers.notify_waiters();
                self.has_failed = true;
            }
        }
    }

    async fn finish(&mut self) {
        while !self.dispatcher.deliveries.lock().settled.is_empty()
            && self.round(false).await.is_ok()
        {}
    }
}

impl<E: Event> GroupActor<E> {
    fn new(hub: &Arc<Hub>, dispatcher: Arc<Dispatcher<E>>, intake: Intake<E>) -> Self {
        Self {
            listener: hub.listen(&intake.group.query),
            dispatcher,
            intake,
            window: None,
            reviewed: Instant::now(),
            has_failed: false,
        }
    }

    /// Returns what kept it from taking new events, if anything did.
    async fn round(&mut self, takes_more: bool) -> Result<Option<Error>> {
        let log = self.intake.log.clone();
        let is_poked = self.dispatcher.changed_signal.take();
        let mut document = match self.window.take().filter(|_| !is_poked && !log.store.is_shared())
        {
            Some(document) => document,
            None => self.reload().await?,
        };
        let window = &mut document.value;
        let mut batch = StateBatch::default();
        // This reads what earlier rounds have put aside, so it comes before this one adds to that.
        let is_outdated = window.fingerprint != self.intake.fingerprint;
        let takes_more = takes_more && !is_outdated;
        if takes_more {
            self.intake.bring_back(window, &mut batch).await?;
        }
        let settled = self.settlements();
        settled
            .iter()
            .for_each(|(id, settlement)| self.settle(*id, settlement, window, &mut batch));
        let used = settled
            .iter()
            .filter(|(_, settlement)| !matches!(settlement, Settlement::Returned))
            .count();
        let mut claimed = Vec::new();
        let failure = match takes_more && log.node.holds_lease() {
            true => self.take_more(window, &mut batch, used, &mut claimed).await.err(),
            false => None,
        };
        if takes_more {
            window.error = failure.as_ref().map(Error::to_string);
        }
        self.intake.decoded.trim(window);
        if document.save(&*log.store, batch).await? {
            let mut deliveries = self.dispatcher.deliveries.lock();
            deliveries.settled.drain(..settled.len());
            deliveries.ready.extend(claimed);
            deliveries.failure = None;
            if !deliveries.ready.is_empty() {
                self.dispatcher.for_consumers.notify_waiters();
            }
            self.window = Some(document);
        }
        // Reading on would move the cursor past events that only the other release selects.
        let outdated = || {
            Error::Program(format!(
                "a node that started later selects other events for the group `{}`, and has taken it over",
                self.dispatcher.name
            ))
        };
        Ok(failure.or_else(|| is_outdated.then(outdated)))
    }

    /// Reads the window, and makes it agree with what this node really holds and who is alive.
    async fn reload(&mut self) -> Result<Document<Window>> {
        let log = &self.intake.log;
        let me = self.intake.log.node.id;
        let mut document =
            Document::<Window>::load(&*log.store, Window::key(&self.dispatcher.name)).await?;
        let items = &mut document.value.items;
        let mut dead = HashSet::new();
        if !log.store.is_shared() || self.reviewed.elapsed() > REVIEW {
            self.reviewed = Instant::now();
            let owners = items.values().filter_map(|item| {
                if let ItemState::Claimed(owner) = item.state { Some(owner) } else { None }
            });
            for owner in owners.filter(|owner| *owner != me).collect::<HashSet<_>>() {
                dead.extend(log.node.may_own(Some(owner)).await?.then_some(owner));
            }
        }
        let mut deliveries = self.dispatcher.deliveries.lock();
        deliveries.ready.retain(|claimed| {
            items
                .get(&claimed.recorded.id())
                .is_some_and(|item| item.state == ItemState::Claimed(me))
        });
        let ready = deliveries.ready.iter().map(|claimed| claimed.recorded.id());
        let held: HashSet<_> = ready
            .chain(deliveries.out.keys().copied())
            .chain(deliveries.settled.iter().map(|(id, _)| *id))
            .collect();
        for (id, item) in items {
            if matches!(item.state, ItemState::Claimed(owner) if dead.contains(&owner) || (owner == me && !held.contains(id)))
            {
                item.state = ItemState::Ready;
            }
        }
        Ok(document)
    }

    /// The tries that have ended, by a consumer's word or by time.
    fn settlements(&self) -> Vec<(EventId, Settlement)> {
        let deliveries = &mut *self.dispatcher.deliveries.lock();
        let now = Instant::now();
        let timeout = self.intake.group.ack_timeout;
        let late =
            deliveries.out.extract_if(|_, since| now.saturating_duration_since(*since) >= timeout);
        deliveries.settled.extend(late.map(|(id, _)| {
            (id, Settlement::Failed(format!("no acknowledgement within {timeout:?}")))
        }));
        let is_shared = self.intake.log.store.is_shared();
        while let Some(unwanted) =
            deliveries.ready.pop_front_if(|claimed| is_shared && now - claimed.since > REVIEW)
        {
            deliveries.settled.push((unwanted.recorded.id(), Settlement::Returned));
        }
        deliveries.settled.clone()
    }

    fn settle(
        &self,
        id: EventId,
        settlement: &Settlement,
        window: &mut Window,
        batch: &mut StateBatch,
    ) {
        let group = &self.intake.group;
        let mine = ItemState::Claimed(self.intake.log.node.id);
        let Some(item) = window.items.get_mut(&id).filter(|item| item.state == mine) else {
            return;
        };
        let (reason, is_refusal) = match settlement {
            Settlement::Done => return window.remove(id),
            Settlement::Returned => return item.state = ItemState::Ready,
            Settlement::Failed(reason) => (reason, false),
            Settlement::Refused(reason) => (reason, true),
        };
        item.failures += 1;
        if item.failures < group.attempts && !is_refusal {
            let until =
                self.intake.clock.system_now().saturating_add(group.backoff.after(item.failures));
            return item.state = ItemState::Pausing(until.unwrap_or(Timestamp::MAX));
        }
        let reason = reason[..reason.floor_char_boundary(MAX_REASON)].to_owned();
        tracing::warn!(group = group.name, event = %id, reason, "an event has been parked");
        let parked = Parked { id, attempts: item.failures, reason, is_refusal };
        batch.writes.push((
            window::with_id(window::parked_prefix(&group.name), id),
            Some(to_bytes(&parked)),
        ));
        window.parked += 1;
        item.state = ItemState::Parked;
        if item.keys.is_empty() || is_refusal {
            window.remove(id);
        }
    }

    async fn take_more(
        &mut self,
        window: &mut Window,
        batch: &mut StateBatch,
        settled: usize,
        claimed: &mut Vec<Claimed<E>>,
    ) -> Result<()> {
        // The events before one that cannot be read are still handed out.
        let filled = self.intake.refill(window).await.and(self.intake.read_on(window, batch).await);
        let wanted = {
            let deliveries = self.dispatcher.deliveries.lock();
            // Among several nodes, each claims only what it is about to use.
            let share =
                if deliveries.waiting == 0 { settled } else { deliveries.waiting + 2 * settled };
            if self.intake.log.store.is_shared() {
                share.saturating_sub(deliveries.ready.len())
            } else {
                usize::MAX
            }
        };
        let mut ready_bytes = self.dispatcher.deliveries.lock().ready_bytes();
        let now = self.intake.clock.system_now();
        let is_due = |state| {
            state == ItemState::Ready || matches!(state, ItemState::Pausing(until) if until <= now)
        };
        let due = window
            .items
            .iter()
            .filter(|(id, item)| is_due(item.state) && window.is_first(**id, item));
        for (id, attempt) in
            due.map(|(id, item)| (*id, item.failures + 1)).take(wanted).collect::<Vec<_>>()
        {
            if ready_bytes >= MEMORY_BYTES {
                break;
            }
            let Some(GroupEvent { event, recorded, bytes, .. }) = self.intake.take(id).await?
            else {
                window.remove(id);
                self.dispatcher.for_actor.notify_one();
                continue;
            };
            window
                .items
                .entry(id)
                .and_modify(|item| item.state = ItemState::Claimed(self.intake.log.node.id));
            ready_bytes += bytes;
            claimed.push(Claimed { event, recorded, bytes, attempt, since: Instant::now() });
        }
        filled
    }

    /// Waits until another round may have something to do.
    async fn idle(&self) {
        let (Some(Document { value: window, .. }), Intake { log, group, clock, .. }) =
            (&self.window, &self.intake)
        else {
            return;
        };
        // While consumers have work, acknowledgements gather, and one write stores many.
        if self.dispatcher.deliveries.lock().ready.len() > 64 {
            sleep(Duration::from_millis(1)).await;
        }
        let has_room = window.room(group.window) > 0 && log.node.holds_lease();
        if (has_room && self.intake.is_behind)
            || (window.replaying.is_some() && (has_room || !window.lanes.is_empty()))
        {
            return;
        }
        let now = self.intake.clock.system_now();
        let until = |time: Timestamp, now: Timestamp| {
            Duration::try_from(time.duration_since(now)).unwrap_or_default()
        };
        // Otherwise an event whose pause is over is claimed only when a consumer asks for more.
        let claims_all_due = !log.store.is_shared()
            && self.dispatcher.deliveries.lock().ready_bytes() < MEMORY_BYTES;
        let pauses = window.items.iter().filter_map(|(id, item)| match item.state {
            ItemState::Pausing(end)
                if (end > now || claims_all_due) && window.is_first(*id, item) =>
            {
                Some(until(end, now))
            }
            _ => None,
        });
        // A clock can jump, and one that is injected gives no notice.
        let look_again = Duration::from_millis(if clock.injected.is_some() { 10 } else { 1000 });
        let due =
            window.next_due.filter(|_| has_room).map(|due| until(due, clock.now()).min(look_again));
        let timeouts = window
            .items
            .values()
            .any(|item| item.state == ItemState::Claimed(log.node.id))
            .then_some(group.ack_timeout / 8);
        let pause = pauses.chain(due).chain(timeouts).min();
        tokio::select! {
            () = self.dispatcher.for_actor.notified() => {}
            () = self.dispatcher.changed_signal.wait() => {}
            () = self.listener.wait(window.cursor), if has_room => {}
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            () = log.node.next_poll() => {}
        }
    }
}
