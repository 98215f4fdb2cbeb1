//! Where a node's consumers meet its group actor.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::deliveries::{Claimed, Deliveries, Settlement, SplitMark};
use crate::error::{Error, Result};
use crate::log::{CauseSpans, Log};
use crate::raw::Recorded;
use crate::store::Store;

pub(super) struct Dispatcher<E> {
    log: Arc<Log>,
    name: String,
    causes: Arc<CauseSpans>,
    pub deliveries: Mutex<Deliveries<E>>,
    for_consumers: Notify,
    pub for_actor: Notify,
    /// Wakes an actor that is gathering acknowledgements, once a consumer finds nothing ready.
    pub ran_dry: Notify,
}

impl<E> Dispatcher<E> {
    pub fn new(log: Arc<Log>, name: String, causes: Arc<CauseSpans>) -> Self {
        Self {
            log,
            name,
            causes,
            deliveries: Mutex::new(Deliveries::new()),
            for_consumers: Notify::new(),
            for_actor: Notify::new(),
            ran_dry: Notify::new(),
        }
    }

    /// Notes that the first settlements have been stored, and these claims with them.
    pub fn stored(&self, settlements: usize, claimed: Vec<Claimed<E>>) {
        let mut deliveries = self.deliveries.lock();
        deliveries.settled.drain(..settlements);
        deliveries.ready.extend(claimed);
        deliveries.failure = None;
        if !deliveries.ready.is_empty() {
            self.for_consumers.notify_waiters();
        }
    }

    /// Tells a consumer why the group cannot go on.
    pub fn report(&self, error: Error) {
        self.deliveries.lock().failure = Some(error);
        self.for_consumers.notify_waiters();
    }

    /// A job is a trace of its own, linked to the decision that caused it.
    fn job_span(&self, event: &Recorded, attempt: u32) -> tracing::Span {
        let position = event.position().0;
        let span = tracing::info_span!(parent: None, "job", group = self.name, position, attempt);
        self.causes.link(&span, event);
        span
    }
}

/// Takes a group's events. Make as many as you like, on any node; clones are consumers too.
pub struct Consumer<E>(pub(super) Arc<Dispatcher<E>>);

impl<E> Consumer<E> {
    pub(in crate::subscription) fn store(&self) -> Arc<dyn Store> {
        self.0.log.store.clone()
    }

    /// Waits for the next event. `None` once the app has shut down.
    ///
    /// An error says why the group cannot go on for now, and it is fine to ask again. Dropping the
    /// future loses nothing.
    pub async fn next(&self) -> Result<Option<Delivery<E>>> {
        let dispatcher = &self.0;
        let mut waiting = None;
        // A consumer that never waits must still let others run.
        tokio::task::consume_budget().await;
        while !dispatcher.log.closed.is_cancelled() {
            let filled = dispatcher.for_consumers.notified();
            {
                let mut deliveries = dispatcher.deliveries.lock();
                if dispatcher.log.node.holds_lease()
                    && let Some((claimed, number)) = deliveries.hand_out()
                {
                    let Claimed { event, recorded, attempt, split, .. } = claimed;
                    drop(deliveries);
                    return Ok(Some(Delivery {
                        span: dispatcher.job_span(&recorded, attempt),
                        event,
                        recorded,
                        attempt,
                        number,
                        split,
                        dispatcher: Some(dispatcher.clone()),
                    }));
                }
                deliveries.failure.take().map_or(Ok(()), Err)?;
                if waiting.is_none() {
                    deliveries.waiting += 1;
                    waiting = Some(WaitingConsumer(dispatcher));
                }
                // Each time, since others may have taken all that the actor had memory for.
                dispatcher.for_actor.notify_one();
                dispatcher.ran_dry.notify_waiters();
            }
            dispatcher.log.closed.run_until_cancelled(filled).await;
        }
        Ok(None)
    }
}

struct WaitingConsumer<'a, E>(&'a Dispatcher<E>);

impl<E> Drop for WaitingConsumer<'_, E> {
    fn drop(&mut self) {
        self.0.deliveries.lock().waiting -= 1;
    }
}

/// One try at one event. Dropping it counts as a failed try.
#[must_use = "acknowledge it, or it is delivered again"]
pub struct Delivery<E> {
    event: E,
    recorded: Recorded,
    attempt: u32,
    /// Tells this try from the others on this node.
    number: u64,
    pub(in crate::subscription) split: SplitMark,
    span: tracing::Span,
    dispatcher: Option<Arc<Dispatcher<E>>>,
}

impl<E> Delivery<E> {
    /// The event.
    pub fn event(&self) -> &E {
        &self.event
    }

    /// How it was recorded. Its [`id`](Recorded::id) is the same in every try.
    pub fn recorded(&self) -> &Recorded {
        &self.recorded
    }

    /// Which try this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The `job` span of this try. Run the work in it, and its trace links back to the decision that
    /// stored the event.
    pub fn span(&self) -> &tracing::Span {
        &self.span
    }

    /// The event is done. This is stored a moment later, so after a crash it can still come again.
    /// It also counts past the ack time-out, even if the event has been parked by then, but not
    /// after a shutdown.
    pub fn ack(mut self) {
        self.settle(Settlement::Done);
    }

    /// The try has failed. The event comes again after a pause or, after the last try, is parked.
    pub fn nack(mut self, reason: impl fmt::Display) {
        self.settle(Settlement::Failed(reason.to_string()));
    }

    pub(in crate::subscription) fn settle(&mut self, settlement: Settlement) {
        let Some(dispatcher) = self.dispatcher.take() else { return };
        dispatcher.deliveries.lock().settle(self.recorded.id(), self.number, settlement);
        dispatcher.for_actor.notify_one();
    }
}

impl<E> Drop for Delivery<E> {
    fn drop(&mut self) {
        if self.dispatcher.is_some() {
            self.settle(Settlement::Failed("the delivery was dropped".into()));
        }
    }
}

impl<E> Clone for Consumer<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> fmt::Debug for Consumer<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.0.name).finish()
    }
}

impl<E: fmt::Debug> fmt::Debug for Delivery<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("event", &self.event)
            .field("id", &self.recorded.id())
            .field("attempt", &self.attempt)
            .finish()
    }
}
