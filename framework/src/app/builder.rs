//! Describing an app, and opening it.

use std::any::TypeId;
use std::fmt;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::backfill::Backfill;
use super::followers::{Declaration, Declarations, Followers, Register, upgrade_followers};
use super::heartbeat::Heartbeat;
use super::{App, Monitor, Running, Supervisor};
use crate::actor::ChildSpec;
use crate::decision::{Decider, DecisionHandle, KeySweep, Settings};
use crate::error::{Error, Result};
use crate::event::{Event, EventSet, Schema, Types};
use crate::evolution::Catalogue;
use crate::follow::{FollowerKind, Hub, Start};
use crate::log::Log;
use crate::projection::{
    Index, IndexDeclaration, Projection, ProjectionContext, events_of, register_projection,
};
use crate::raw::Recorded;
use crate::store::{self, Opening, Store};
use crate::subscription::{
    Group, GroupContext, Handler, RegisteredGroup, ResetFn, Resettable, Timer, register_handler,
    start_reaction, start_timer, timer_group,
};

/// What an [`App`] is made of. Every setting has a default that is fit for production.
#[derive(Default)]
#[must_use]
pub struct Builder {
    pub(crate) schema: Schema,
    settings: Settings,
    pub(crate) declarations: Declarations,
    is_paused: bool,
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

    /// Has a decider checked at open, as [`Schema::decider`] does. The commands of reactions and
    /// timers always are.
    pub fn decider<D: Decider>(self) -> Self {
        self.schema(Schema::new().decider::<D>())
    }

    /// Keeps a projection, and declares its events and those of its lookups.
    pub fn projection<P: Projection>(mut self) -> Self {
        let register: Register = Box::new(|app, starts| {
            Box::pin(async {
                let (registration, projector) =
                    register_projection::<P>(&app.log, &app.projection_context, starts).await?;
                app.projections.push(projector);
                app.add(registration)
            })
        });
        self.declarations.projections.push(TypeId::of::<P>());
        self.follower(FollowerKind::Projection, P::NAME.into(), events_of::<P>(), register)
    }

    /// Keeps an index of a projection that the builder has too. A new one is built from the stored
    /// rows, without folding the log again.
    pub fn index<I: Index>(mut self) -> Self {
        self.declarations.indexes.push(IndexDeclaration::of::<I>());
        self
    }

    /// Runs a handler, and declares its events. Its cursor is stored under `name`.
    pub fn handler<H: Handler>(self, name: impl Into<String>, handler: H) -> Self {
        self.handler_with(name.into(), handler, None)
    }

    /// As [`handler`](Self::handler), for one that code, the command and the console may reset.
    pub fn resettable_handler<H: Resettable>(self, name: impl Into<String>, handler: H) -> Self {
        self.handler_with(name.into(), handler, Some(|handler| handler.reset()))
    }

    fn handler_with<H: Handler>(self, name: String, handler: H, reset: Option<ResetFn<H>>) -> Self {
        let own_name = name.clone();
        let register: Register = Box::new(move |app, starts| {
            Box::pin(async move {
                let hub = &app.group_context.hub;
                let registered = register_handler(hub, &own_name, starts, handler, reset).await?;
                app.add_handler(registered)
            })
        });
        self.follower(FollowerKind::Handler, name, vec![EventSet::of::<H::Event>()], register)
    }

    /// Copies all events, and the mirror's projections, into PostgreSQL tables.
    #[cfg(feature = "postgres")]
    pub fn mirror(mut self, mut mirror: crate::Mirror) -> Self {
        let name = mirror.schema.clone();
        self.declarations.indexes.append(&mut mirror.indexes);
        self.declarations.starts.push((
            Some(FollowerKind::Handler),
            name.clone(),
            Start::Beginning,
        ));
        let register: Register = Box::new(|app, starts| {
            Box::pin(async {
                let hub = &app.group_context.hub;
                let registered = mirror.register(hub, &app.projections, starts).await?;
                app.add_handler(registered)
            })
        });
        self.follower(FollowerKind::Handler, name, Vec::new(), register)
    }

    /// Keeps a persistent group, and declares its events. Join it with [`App::consumer`].
    pub fn group<E: Event>(self, group: Group<E>) -> Self {
        self.consumed_group(group, |_, _| None)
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
        self.decider::<D>()
            .consumed_group(group, |group, decisions| Some(start_reaction(group, decisions, react)))
    }

    /// Runs a timer, and declares its events.
    pub fn timer<T: Timer>(self) -> Self {
        self.decider::<T::Command>().consumed_group(timer_group::<T>(), |group, decisions| {
            Some(start_timer::<T>(group, decisions))
        })
    }

    fn consumed_group<E: Event>(
        mut self,
        group: Group<E>,
        consume: impl FnOnce(&RegisteredGroup<E>, DecisionHandle) -> Option<ChildSpec> + Send + 'static,
    ) -> Self {
        let name = group.name.clone();
        if group.from_now {
            self.declarations.starts.push((Some(FollowerKind::Group), name.clone(), Start::Now));
        }
        let register: Register =
            Box::new(|app, starts| Box::pin(app.add_group(group, starts, consume)));
        self.follower(FollowerKind::Group, name, vec![EventSet::of::<E>()], register)
    }

    fn follower(
        mut self,
        kind: FollowerKind,
        name: String,
        events: Vec<EventSet>,
        register: Register,
    ) -> Self {
        events.iter().for_each(|set| self.schema.merge(Schema::reading(set.clone())));
        self.declarations.followers.push(Declaration { kind, name, events, register });
        self
    }

    /// Says where the follower of this name starts, if the store has no cursor for it.
    ///
    /// A new handler, group, reaction or timer needs this if events of its own are already stored.
    /// Otherwise opening fails, since acting on history may send each mail again. A projection always
    /// starts at the beginning, but can be renamed. Once the follower has a cursor, this does nothing.
    ///
    /// It can be given several times for one name. Former names are then tried first, in order.
    /// Followers of different kinds that share the name all get it.
    pub fn start(mut self, name: impl Into<String>, start: Start) -> Self {
        self.declarations.starts.push((None, name.into(), start));
        self
    }

    /// Opens without running any handler, group, reaction or timer, so that a copy of production
    /// acts on nothing. Their work waits for an app that is not paused, and consumers get none.
    /// Commands, reads and projections work as usual.
    pub fn paused(mut self, is_paused: bool) -> Self {
        self.is_paused = is_paused;
        self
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
        self.run_on(store::open_checked(location.as_ref(), Opening::Any, &check).await?).await
    }

    /// Opens a new, empty store on disk that is deleted when the app closes. For tests.
    pub async fn temporary(self) -> Result<App> {
        self.run_on(store::temporary().await?).await
    }

    async fn run_on(self, store: Arc<dyn Store>) -> Result<App> {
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
        self.declarations.check()?;
        let log = Arc::new(Log::open(store, self.schema).await?);
        upgrade_followers(&log.store).await?;
        let database = log.store.clone();
        let server_time = move || database.as_shared()?.server_time();
        self.settings.clock.second_opinion = Some(Arc::new(server_time));
        let clock = self.settings.clock.clone();
        if clock.injected.is_none() {
            store::check_clock(&*log.store, clock.now()).await?;
        }
        let (decisions, consistency) = DecisionHandle::new(log.clone(), self.settings)?;
        let (hub, hub_spec) = Hub::start(log.clone());
        let indexes = std::mem::take(&mut self.declarations.indexes);
        let mut followers = Followers {
            log: log.clone(),
            decisions: decisions.clone(),
            group_context: GroupContext::new(hub.clone(), clock.clone()),
            projection_context: ProjectionContext::new(&log, indexes).await?,
            projections: Vec::new(),
            handlers: Vec::new(),
            groups: Vec::new(),
            registrations: Vec::new(),
        };
        followers.register(self.declarations).await?;
        // A node without a heartbeat would be dropped from each roster as soon as it had joined.
        log.node.send_heartbeat().await?;
        let (registered, follower_specs) = followers.join(self.is_paused).await?;
        let Followers { projections, handlers, groups, .. } = followers;
        let monitor = Monitor {
            log: log.clone(),
            projections,
            registered: registered.into(),
            is_paused: self.is_paused,
            samples: Arc::default(),
        };
        monitor.mark_retired().await?;

        let sampler = monitor.clone();
        let specs = [consistency, hub_spec]
            .into_iter()
            .chain(Backfill::spec(&log))
            .chain(Heartbeat::spec(&log))
            .chain(key_retention.map(|retention| KeySweep::spec(&log, retention)))
            .chain(follower_specs)
            .chain([ChildSpec::worker("the monitor", move || sampler.clone())])
            .collect();
        let supervisor = Supervisor::start(specs).await?;
        let running =
            Arc::new(Running { log, clock, decisions, hub, monitor, handlers, groups, supervisor });
        running.close_with_runtime();
        Ok(App(running))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("schema", &self.schema).finish_non_exhaustive()
    }
}
