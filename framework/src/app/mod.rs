//! The handle that users hold, and all that runs behind it.
//!
//! `builder` opens the store and starts the actors. Each method of [`App`] returns a call from one
//! of the other files, which takes options and runs when it is awaited.

mod backfill;
mod builder;
mod execute;
mod followers;
mod heartbeat;
mod lifetime;
mod model;
mod monitor;
mod read;
mod retract;
mod status;
mod view;
mod views;

use std::fmt;
use std::sync::Arc;

pub use self::builder::Builder;
pub use self::execute::Execute;
#[cfg(feature = "testing")]
pub(crate) use self::followers::Declarations;
use self::followers::GroupAccess;
pub(crate) use self::followers::upgrade_followers;
pub use self::model::ModelRead;
use self::monitor::Monitor;
#[cfg(feature = "console")]
pub(crate) use self::monitor::{SAMPLE_PERIOD, SAMPLES};
pub use self::read::Read;
pub use self::retract::Retract;
pub use self::status::{BackfillStatus, Status};
pub use self::view::View;
pub use self::views::{Page, Views};
use crate::actor::Supervisor;
use crate::clock::Clock;
use crate::decision::{Append, Decider, DecisionHandle, Evolve};
use crate::error::{Error, Result};
use crate::event::{Appendable, Event};
use crate::follow::Hub;
use crate::log::Log;
use crate::projection::{Index, Projection, Projector, ViewReader};
use crate::raw::{self, Condition, EventId, Known, Position};
use crate::subscription::{Consumer, GroupControl, HandlerControl, Subscription};

/// An open store, with the actors that serve it. Clones are cheap, and share everything.
///
/// Dropping the last clone closes the store and loses nothing that was acknowledged. Call
/// [`shutdown`](Self::shutdown) to let work under way finish first. On a runtime with one thread, a
/// directory closes in the background, and whoever opens it meanwhile waits for that.
#[derive(Clone)]
pub struct App(Arc<Running>);

struct Running {
    log: Arc<Log>,
    clock: Clock,
    decisions: DecisionHandle,
    hub: Arc<Hub>,
    monitor: Monitor,
    handlers: Vec<HandlerControl>,
    groups: Vec<GroupAccess>,
    supervisor: Supervisor,
}

impl App {
    /// Starts to describe an app.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs a decider on current models, and stores its events. Await it for the receipt.
    ///
    /// A call that is dropped may still take effect; an idempotency key makes it safe to repeat.
    pub fn execute<D: Decider>(&self, decider: D) -> Execute<D> {
        Execute::new(self, decider)
    }

    /// Appends one or more events, typed or raw, unless the condition fails. Await it for the receipt.
    pub fn append<E: Appendable>(
        &self,
        events: impl IntoIterator<Item = E>,
        condition: Option<Condition>,
    ) -> Execute<Append<E>> {
        Execute::new(self, Append::new(events.into_iter().collect(), condition))
    }

    /// Appends the [retraction](crate::Retracted) of an event of the set `E`. Await it for the receipt.
    ///
    /// It fails with [`Error::Invalid`] if there is no such event, or it is already retracted.
    pub fn retract<E: Event>(&self, target: EventId) -> Execute<Retract<E>> {
        Execute::new(self, Retract::new(target))
    }

    /// Reads the events that match a query, upcast, as a stream. Or await it for all of them.
    pub fn read(&self, query: raw::Query) -> Read {
        Read::new(self, query)
    }

    /// Reads a model without deciding. Await it for a copy that is current.
    pub fn model<M: Evolve + Clone>(&self, key: &M::Key) -> ModelRead<M> {
        ModelRead::new(self, key.clone())
    }

    /// Reads one state of a projection. Await it for a copy.
    pub fn view<P: Projection>(&self, key: &P::Key) -> View<P> {
        View::new(self, key)
    }

    /// Lists the rows of a projection, in key order.
    pub fn views<P: Projection>(&self) -> Views<P> {
        Views::of_rows(self)
    }

    /// Lists the rows of a projection, in the order of one of its indexes.
    pub fn index<I: Index>(&self) -> Views<I::Of, I::Key> {
        Views::of_index::<I>(self)
    }

    /// Follows the events that match a query, upcast, from the start of the log.
    pub fn subscribe(&self, query: raw::Query) -> Subscription {
        Subscription::new(self.0.hub.clone(), query)
    }

    /// Joins a group that was given to [`Builder::group`] with the same event type.
    pub fn consumer<E: Event>(&self, group: &str) -> Result<Consumer<E>> {
        let (_, consumer) = self.group_access(group).map_err(in_program)?;
        let Some(consumer) = consumer else {
            return Err(Error::Program(format!(
                "`{group}` is a reaction or a timer, and a consumer would take its commands away; \
                 register a group of your own for its events"
            )));
        };
        consumer.downcast_ref().cloned().ok_or_else(|| {
            Error::Program(format!(
                "the group `{group}` is not of `{}`",
                std::any::type_name::<E>()
            ))
        })
    }

    /// The controls of a projection: status, rebuild, retry, skip and verify.
    pub fn projector(&self, name: &str) -> Result<Projector> {
        let projector = self.0.monitor.projections.iter().find(|it| it.name() == name);
        projector.cloned().ok_or_else(|| unregistered("projection", name))
    }

    /// The controls of a handler or a mirror: status, waiting for it, and reset.
    pub fn handler(&self, name: &str) -> Result<HandlerControl> {
        let handler = self.0.handlers.iter().find(|it| it.name() == name);
        handler.cloned().ok_or_else(|| unregistered("handler", name))
    }

    /// The controls of a group, a reaction or a timer: status, retries, and its parked events.
    pub fn group(&self, name: &str) -> Result<GroupControl> {
        let (control, _) = self.group_access(name)?;
        Ok(control.clone())
    }

    fn group_access(&self, name: &str) -> Result<&GroupAccess> {
        let access = self.0.groups.iter().find(|(control, _)| control.name() == name);
        access.ok_or_else(|| unregistered("group", name))
    }

    pub(crate) fn store(&self) -> Arc<dyn crate::store::Store> {
        self.0.log.store.clone()
    }

    #[cfg(feature = "console")]
    pub(crate) fn monitor(&self) -> &Monitor {
        &self.0.monitor
    }

    fn view_reader<P: Projection>(&self) -> Result<Arc<ViewReader<P>>> {
        Projector::view_reader(&self.0.monitor.projections)
    }

    /// The position of the last durable event.
    pub async fn head(&self) -> Result<Position> {
        self.0.log.head().await
    }

    /// The last position that was known at a recorded time, or at the end of a position's append.
    /// With it, several reads can be made as of one state of knowledge.
    pub async fn position(&self, known: impl Into<Known>) -> Result<Position> {
        self.0.log.resolve(known.into()).await
    }

    /// The event at a position as it is stored, in JSON. Its Rust type is not needed.
    pub async fn json(&self, position: Position) -> Result<serde_json::Value> {
        self.0.log.json(position).await
    }
}

/// An unknown name may be an operator's typing. Where it comes with a Rust type, the program chose it.
fn in_program(unknown_name: Error) -> Error {
    Error::Program(unknown_name.to_string())
}

fn unregistered(kind: &str, name: &str) -> Error {
    Error::Invalid(format!("there is no {kind} `{name}`; give it to the builder with `.{kind}(…)`"))
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("App").finish_non_exhaustive()
    }
}
