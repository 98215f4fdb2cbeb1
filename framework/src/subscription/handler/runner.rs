//! Running a handler: taking its lease, and feeding it batch after batch.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::work::{BegunEvent, HandlerTurn, HandlerWork};
use super::{Handler, HandlerControl};
use crate::actor::{ChildSpec, Worker};
use crate::cluster::{NodeId, POLL_PERIOD};
use crate::error::{BoxError, Error, Result, guarded_async};
use crate::event::{EventSet, Selection};
use crate::follow::{
    Follower, FollowerKind, FollowerState, Hub, Lease, Registration, Release, Starts,
};
use crate::raw::{EventId, Position};
use crate::real_time;
use crate::store::StateBatch;
use crate::subscription::Batch;
use crate::subscription::backoff::Backoff;
use crate::subscription::catch_up::BatchReader;

pub(crate) const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

tokio::task_local! {
    /// In a handler's task, the node of the handler's app.
    static HANDLING_FOR: NodeId;
}

/// Whether the caller is one of the handlers of the app on this node.
pub(crate) fn is_in_handler_of(node: NodeId) -> bool {
    HANDLING_FOR.try_get().is_ok_and(|own| own == node)
}

fn in_handler(error: BoxError) -> Error {
    Error::Program(error.to_string())
}

/// [`Resettable::reset`](super::Resettable::reset) of a handler.
pub(crate) type ResetFn<H> = fn(&mut H) -> BoxFuture<'_, Result<(), BoxError>>;

pub(crate) async fn register_handler<H: Handler>(
    hub: &Arc<Hub>,
    name: &str,
    starts: &Starts,
    mut handler: H,
    reset: Option<ResetFn<H>>,
) -> Result<(Registration, HandlerControl)> {
    let log = &hub.log;
    let selection = Selection::typed(handler.query()).checked(&log.types)?;
    let definition = log.fingerprint(&selection.query, &EventSet::of::<H::Event>())?;
    let release = Release::reading(definition, log, &selection.query).await?;
    let follower = Follower::find(log, name, release, starts).await?;
    // A handler that keeps its own cursor says by that where it starts.
    if follower.lacks_start(starts, &selection.query).await?
        && handler.position().await.map_err(in_handler)?.is_none()
    {
        return Err(starts.missing(FollowerKind::Handler, name));
    }
    let follower = Arc::new(follower);
    let control = HandlerControl::new(follower.clone(), selection.query.clone(), reset.is_some());
    let runner = Arc::new(Runner {
        follower: follower.clone(),
        control: control.clone(),
        reset,
        hub: hub.clone(),
        selection,
        handler: Mutex::new(handler),
        stopping: CancellationToken::new(),
    });
    let make = move || HandlerActor { runner: runner.clone(), task: None };
    let actor = ChildSpec::worker(format!("handler `{name}`"), make);
    let is_resettable = reset.is_some();
    let prepare = move |state: &mut FollowerState<HandlerWork>, _| {
        state.work.is_resettable = is_resettable;
    };
    Ok((Registration::new(follower, actor, prepare), control))
}

struct Runner<H: Handler> {
    follower: Arc<Follower<HandlerWork>>,
    control: HandlerControl,
    reset: Option<ResetFn<H>>,
    hub: Arc<Hub>,
    selection: Selection<H::Event>,
    handler: Mutex<H>,
    stopping: CancellationToken,
}

/// The handler runs as a task of its own, so that a shutdown lets it finish its batch.
struct HandlerActor<H: Handler> {
    runner: Arc<Runner<H>>,
    task: Option<AbortOnDropHandle<()>>,
}

#[async_trait]
impl<H: Handler> Worker for HandlerActor<H> {
    async fn step(&mut self) {
        let run = HANDLING_FOR.scope(self.runner.follower.node(), self.runner.clone().run());
        let task = self.task.insert(AbortOnDropHandle::new(tokio::spawn(run)));
        let _ = task.await;
        self.task = None;
    }

    async fn finish(&mut self) {
        self.runner.stopping.cancel();
        if let Some(task) = self.task.take() {
            let _ = task.await;
        }
    }
}

impl<H: Handler> Runner<H> {
    async fn run(self: Arc<Self>) {
        let mut failures = 0;
        while !self.stopping.is_cancelled() {
            let pause = match guarded_async(self.follow(&mut failures)).await {
                Ok(()) => POLL_PERIOD,
                Err(error) => {
                    failures += 1;
                    tracing::error!(handler = self.follower.name, failures, %error, "the handler will be tried again");
                    let note = |state: &mut FollowerState<HandlerWork>| {
                        state.roster.set_error(self.follower.release, Some(error.to_string()));
                        Ok(())
                    };
                    let _ = self.follower.update(note).await;
                    BACKOFF.after(failures)
                }
            };
            // A reset that fails gets its pauses too.
            let was_reset_due = self.is_reset_due().await;
            self.unless_interrupted(real_time::sleep(pause), !was_reset_due).await;
        }
    }

    async fn is_reset_due(&self) -> bool {
        self.reset.is_some()
            && self.follower.load().await.is_ok_and(|it| it.value.work.is_reset_due)
    }

    /// `None` if the app stops first or, with `by_reset`, if a reset is asked for.
    async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = T>,
        by_reset: bool,
    ) -> Option<T> {
        let reset_is_due = async {
            loop {
                self.control.reset_may_be_due().await;
                if self.is_reset_due().await {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = self.stopping.cancelled() => None,
            output = work => Some(output),
            () = reset_is_due, if by_reset && self.reset.is_some() => None,
        }
    }

    async fn reset(&self, handler: &mut H, reset: ResetFn<H>) -> Result<()> {
        tokio::select! {
            cleared = reset(handler) => cleared.map_err(in_handler)?,
            () = self.follower.log.node.lease_lost() => return Ok(()),
        }
        let mark = |state: &mut FollowerState<HandlerWork>| {
            if state.work.lease.is_held_by(self.follower.node()) {
                state.mark_reset();
            }
            Ok(())
        };
        self.follower.update(mark).await?;
        self.control.announce_progress();
        Ok(())
    }

    fn reader(&self, after: Position) -> BatchReader<H::Event> {
        BatchReader::new(&self.hub, self.selection.clone(), after)
    }

    /// Handles batches for as long as it is this node's turn.
    async fn follow(&self, failures: &mut u32) -> Result<()> {
        let Some(state) = self.take_turn().await? else { return Ok(()) };
        let mut handler = self.handler.lock().await;
        if let Some(reset) = self.reset.filter(|_| state.work.is_reset_due) {
            return self.reset(&mut handler, reset).await;
        }
        let start = match handler.position().await.map_err(in_handler)? {
            Some(own) if own != state.work.own_cursor && state.roster.is_mixed() => {
                // What the releases have listed begins somewhere else.
                return self.move_cursor(own).await;
            }
            // Its database has been emptied or restored, so nobody may rely on the old position.
            Some(own) if own < state.work.own_cursor => return self.move_cursor(own).await,
            Some(own) if !state.roster.is_mixed() => own,
            _ => state.work.handled,
        };
        let mut reader = self.reader(start);
        while let Some(batch) = self.unless_interrupted(reader.next(), true).await {
            let mut batch = batch?;
            // The turn is read after the batch. A node that was frozen finds out here that another
            // has taken over, and any node that a release has joined which wants some of the batch.
            let Some(turn) = self.turn_if_still(&state).await? else { break };
            let is_last = batch.position >= turn.until();
            batch.cut_after(turn.until());
            if let Some(begun) = &state.work.begun {
                self.leave_out_handled(&mut batch, begun).await?;
            }
            if !batch.events.is_empty() {
                tokio::select! {
                    handled = handler.handle(&batch) => handled.map_err(in_handler)?,
                    () = self.follower.log.node.lease_lost() => break,
                }
                *failures = 0;
            }
            if !self.mark_handled(&batch, turn, *failures == 0).await? || is_last {
                break;
            }
        }
        Ok(())
    }

    /// Takes the lease if it is this release's turn, and otherwise gives it up.
    async fn take_turn(&self) -> Result<Option<FollowerState<HandlerWork>>> {
        let Follower { log, release, .. } = &*self.follower;
        if !log.node.holds_lease() {
            return Ok(None);
        }
        let mut document = self.follower.load().await?;
        let state = &mut document.value;
        self.follower.update_roster(&mut state.roster).await?;
        if state.must_list(*release) && !state.work.is_reset_due {
            let batch = self.reader(state.work.handled).next().await?;
            let ids = batch.events.iter().map(|(_, recorded)| recorded.id());
            state.list(*release, ids.collect(), batch.position);
        }
        let is_reset_due = state.work.is_reset_due;
        let is_due =
            if is_reset_due { self.reset.is_some() } else { state.turn_of(*release).is_some() };
        let has_turn = is_due && state.work.lease.take(log.node.id, &state.roster);
        if !is_due && state.work.lease.is_held_by(log.node.id) {
            state.work.lease = Lease::default();
        }
        let is_saved = document.save(&*log.store, StateBatch::default()).await?;
        if is_reset_due && !is_due {
            // Another release may have cleared half of it, so going on would leave gaps.
            let message =
                "a reset has been asked for, and this release cannot do it; deploy one that can";
            return Err(Error::Program(message.into()));
        }
        Ok((has_turn && is_saved).then_some(document.value))
    }

    /// The turn that was taken in this state, unless it is over.
    async fn turn_if_still(
        &self,
        taken: &FollowerState<HandlerWork>,
    ) -> Result<Option<HandlerTurn>> {
        let Follower { log, release, .. } = &*self.follower;
        if !log.store.is_shared() {
            return Ok(taken.turn_of(*release));
        }
        let state = self.follower.load().await?.value;
        let goes_on = log.node.holds_lease()
            && !state.roster.is_retired
            && !state.work.is_reset_due
            && state.work.lease.is_held_by(log.node.id)
            && state.roster.releases().eq(taken.roster.releases());
        Ok(taken.turn_of(*release).filter(|_| goes_on))
    }

    /// The ids of all parts of a record.
    async fn split_at(&self, position: Position) -> Result<Vec<EventId>> {
        let log = &self.follower.log;
        let mut ids = Vec::new();
        log.types.visit(&log.store.record(position).await?, |part| {
            ids.push(part.id());
            Ok(())
        })?;
        Ok(ids)
    }

    /// Parts of another split would repeat some of what has been handled, so they are left out too.
    async fn leave_out_handled(
        &self,
        batch: &mut Batch<H::Event>,
        begun: &BegunEvent,
    ) -> Result<()> {
        let first = batch.events.first().map(|(_, recorded)| recorded.position());
        if first == Some(begun.position) {
            let is_same_split = self.split_at(begun.position).await? == begun.split;
            batch.events.retain(|(_, recorded)| {
                let is_open = is_same_split && !begun.handled.contains(&recorded.id());
                is_open || recorded.position() != begun.position
            });
        }
        Ok(())
    }

    /// Stores that a batch is done. False if the lease has gone to another node, or a reset is due.
    async fn mark_handled(
        &self,
        batch: &Batch<H::Event>,
        turn: HandlerTurn,
        has_recovered: bool,
    ) -> Result<bool> {
        let has_events = !batch.events.is_empty();
        let Batch { position, is_caught_up, .. } = *batch;
        let is_partial = turn == HandlerTurn::PartsOf(position);
        let split = if is_partial { self.split_at(position).await? } else { Vec::new() };
        let mark = |state: &mut FollowerState<HandlerWork>| {
            if !state.work.lease.is_held_by(self.follower.node()) || state.work.is_reset_due {
                return Ok(false);
            }
            if is_partial {
                let begun = BegunEvent { position, split: split.clone(), handled: Vec::new() };
                state.mark_parts_handled(self.follower.release, begun);
            } else {
                state.mark_handled(position);
            }
            if has_events {
                state.work.own_cursor = position;
            }
            if is_caught_up || has_recovered {
                state.roster.set_error(self.follower.release, None);
            }
            Ok(true)
        };
        let is_marked = self.follower.update(mark).await;
        self.control.announce_progress();
        is_marked
    }

    async fn move_cursor(&self, own: Position) -> Result<()> {
        let change = |state: &mut FollowerState<HandlerWork>| {
            state.move_to(own);
            state.work.own_cursor = own;
            Ok(())
        };
        self.follower.update(change).await
    }
}
