//! Describing an app, and opening it.

use std::fmt;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;

use super::backfill::Backfill;
use super::heartbeat::Heartbeat;
use super::{App, Monitor, Running, Supervisor};
use crate::actor::ChildSpec;
use crate::clock::Clock;
use crate::decision::{Decider, DecisionHandle, KeySweep, Settings};
use crate::error::{Error, Result};
use crate::event::{Event, EventSet, Schema, Types};
use crate::evolution::Catalogue;
use crate::log::Log;
use crate::projection::{Projection, RegisteredProjection, ViewReader};
use crate::raw::Recorded;
use crate::store::{self, Opening, Store};
use crate::subscription::{
    Consumer, Group, Handler, Hub, RegisteredGroup, Timer, start_handler, start_reaction,
    start_timer, timer_group,
};

/// What an [`App`] is made of. Every setting has a default that is fit for production.
#[derive(Default)]
#[must_use]
pub struct Builder {
    schema: Schema,
    settings: Settings,
    starters: Vec<Starter>,
}

/// Starts one projection, handler or group, once the log is open.
type Starter = Box<dyn for<'a> FnOnce(&'a mut Assembly) -> BoxFuture<'a, Result<()>> + Send>;

/// The parts of an app, while they are being put together.
struct Assembly {
    log: Arc<Log>,
    decisions: DecisionHandle,
    hub: Arc<Hub>,
    clock: Clock,
    projections: Vec<Arc<dyn RegisteredProjection>>,
    groups: Vec<Arc<dyn RegisteredGroup>>,
    specs: Vec<ChildSpec>,
}

impl Assembly {
    fn add(&mut self, spec: ChildSpec) -> Result<()> {
        if self.specs.iter().any(|other| other.name == spec.name) {
            return Err(Error::Program(format!(
                "the {} is registered twice; each needs its own name",
                spec.name
            )));
        }
        self.specs.push(spec);
        Ok(())
    }

    async fn group<E: Event>(&mut self, group: Group<E>) -> Result<Consumer<E>> {
        let (consumer, spec) = group.start(&self.hub, &self.clock).await?;
        self.groups.push(Arc::new(consumer.clone()));
        self.add(spec)?;
        Ok(consumer)
    }
}

impl Builder {
    /// Declares an event type, or every type of a set. All that are emitted or read must be declared.
    pub fn events<E: Event>(self) -> Self {
        self.schema(Schema::new().events::<E>())
    }

    /// Declares the types and upcasters of a schema.
    pub fn schema(mut self, schema: Schema) -> Self {
        self.schema.merge(schema);
        self
    }

    /// Keeps a projection, and declares its events.
    pub fn projection<P: Projection>(self) -> Self {
        self.starter::<P::Event>(Box::new(|app| {
            Box::pin(async {
                let (projection, spec) = ViewReader::<P>::start(&app.log)?;
                app.projections.push(projection);
                app.add(spec)
            })
        }))
    }

    /// Runs a handler, and declares its events. Its cursor is stored under `name`.
    pub fn handler<H: Handler>(self, name: impl Into<String>, handler: H) -> Self {
        let name = name.into();
        self.starter::<H::Event>(Box::new(|app| {
            Box::pin(async { app.add(start_handler(&app.hub, name, handler)?) })
        }))
    }

    /// Keeps a persistent group, and declares its events. Join it with [`App::consumer`].
    pub fn group<E: Event>(self, group: Group<E>) -> Self {
        self.starter::<E>(Box::new(|app| Box::pin(async { app.group(group).await.map(drop) })))
    }

    /// For each event of a group, runs the command that `react` gives, with its effect exactly once.
    ///
    /// The command gets the event's user and correlation id, and the event's id as its causation
    /// id. A failure is tried again as in any group. A refusal is parked at once.
    pub fn reaction<E: Event, D: Decider<Error: fmt::Display>>(
        self,
        group: Group<E>,
        react: impl Fn(&E, &Recorded) -> Option<D> + Send + Sync + 'static,
    ) -> Self {
        self.starter::<E>(Box::new(|app| {
            Box::pin(async {
                let consumer = app.group(group).await?;
                app.add(start_reaction(consumer, app.decisions.clone(), react))
            })
        }))
    }

    /// Runs a timer, and declares its events.
    pub fn timer<T: Timer>(self) -> Self {
        self.starter::<T::Event>(Box::new(|app| {
            Box::pin(async {
                let consumer = app.group(timer_group::<T>()).await?;
                app.add(start_timer::<T>(consumer, app.decisions.clone()))
            })
        }))
    }

    fn starter<E: Event>(mut self, starter: Starter) -> Self {
        self.starters.push(starter);
        self.schema(Schema::reading(EventSet::of::<E>()))
    }

    /// Replaces the system's clock. Recorded time rises strictly, whatever the clock does.
    ///
    /// It is trusted as it is, while leaps of the system's clock have to be confirmed.
    pub fn clock(mut self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.settings.clock.injected = Some(Arc::new(now));
        self
    }

    /// The budget of the model cache, in bytes. By default 128 MiB.
    pub fn model_cache(mut self, bytes: u64) -> Self {
        self.settings.cache_bytes = bytes;
        self
    }

    /// How many commands may be under way before further callers wait. By default 4,096.
    pub fn max_in_flight(mut self, commands: NonZeroU32) -> Self {
        self.settings.max_in_flight = commands.get();
        self
    }

    /// How long a caller's idempotency key is kept. By default for ever.
    ///
    /// A key whose receipt is older than this, in recorded time, is free: a command under it runs
    /// as a new one. So choose longer than any client goes on repeating, and the same on all nodes.
    /// It also applies to keys that are already stored, but not to those of reactions and timers.
    /// Opening fails if it is zero.
    pub fn key_retention(mut self, retention: Duration) -> Self {
        self.settings.key_retention = Some(retention);
        self
    }

    /// Opens the store in a directory or, with the feature `postgres`, at a `postgres://` URL.
    /// Creates it if there is none, and upgrades one that an earlier release has written.
    ///
    /// # Errors
    ///
    /// Among others, [`Error::Schema`] if the declared types would misread or
    /// overlook stored events, and [`Error::InUse`] if the directory is open.
    pub async fn open(self, location: impl AsRef<Path>) -> Result<App> {
        let types = Types::new(self.schema.clone())?;
        let check = |entries: &[_]| Catalogue::from_entries(0, entries)?.check(&types);
        self.start(store::open_checked(location.as_ref(), Opening::Any, &check).await?).await
    }

    /// Opens a new, empty store on disk that is deleted when the app closes. For tests.
    pub async fn temporary(self) -> Result<App> {
        self.start(store::temporary().await?).await
    }

    async fn start(self, store: Arc<dyn Store>) -> Result<App> {
        let started = self.assemble(store.clone()).await;
        if started.is_err() {
            store.close().await;
        }
        started
    }

    async fn assemble(mut self, store: Arc<dyn Store>) -> Result<App> {
        let key_retention = self.settings.key_retention;
        if key_retention == Some(Duration::ZERO) {
            let message = "a `key_retention` of zero would let every repeat take effect again";
            return Err(Error::Program(message.into()));
        }
        let log = Arc::new(Log::open(store, self.schema).await?);
        let database = log.store.clone();
        let server_time = move || database.as_shared()?.server_time();
        self.settings.clock.second_opinion = Some(Arc::new(server_time));
        let clock = self.settings.clock.clone();
        if clock.injected.is_none() {
            store::check_clock(&*log.store, clock.now()).await?;
        }
        let (decisions, consistency) = DecisionHandle::new(log.clone(), self.settings)?;
        let (hub, hub_spec) = Hub::start(log.clone());
        let specs = [consistency, hub_spec]
            .into_iter()
            .chain(Backfill::spec(&log))
            .chain(Heartbeat::spec(&log))
            .chain(key_retention.map(|retention| KeySweep::spec(&log, retention)))
            .collect();
        let mut app = Assembly {
            log,
            decisions,
            hub,
            clock,
            projections: Vec::new(),
            groups: Vec::new(),
            specs,
        };
        for starter in self.starters {
            starter(&mut app).await?;
        }
        let Assembly { log, clock, decisions, hub, projections, groups, mut specs, .. } = app;
        let monitor = Monitor { log: log.clone(), projections, samples: Arc::default() };
        let sampler = monitor.clone();
        specs.push(ChildSpec::worker("the monitor", move || sampler.clone()));
        log.node.send_heartbeat().await?;
        let supervisor = Supervisor::start(specs).await?;
        let running = Arc::new(Running { log, clock, decisions, hub, monitor, groups, supervisor });
        running.close_with_runtime();
        Ok(App(running))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("schema", &self.schema).finish_non_exhaustive()
    }
}
