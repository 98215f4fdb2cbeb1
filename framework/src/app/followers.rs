//! The followers of an app, while it is being opened.

use std::any::{Any, TypeId};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use itertools::Itertools;

use crate::actor::ChildSpec;
use crate::decision::DecisionHandle;
use crate::error::{Error, Result};
use crate::event::{Event, EventSet};
use crate::follow::{FollowerId, FollowerKind, Registration, Start, Starts, unregistered};
use crate::log::Log;
use crate::projection::{IndexDeclaration, ProjectionContext, Projector, upgrade_projections};
use crate::store::{Space, Store};
use crate::subscription::{
    Group, GroupContext, GroupControl, HandlerControl, RegisteredGroup, upgrade_groups,
    upgrade_handlers,
};

/// A follower as the builder was given it.
pub(crate) struct Declaration {
    pub kind: FollowerKind,
    pub name: String,
    #[cfg_attr(not(feature = "testing"), expect(dead_code))]
    pub events: Vec<EventSet>,
    pub(super) register: Register,
}

/// Checks one follower against the store, and adds it.
pub(super) type Register =
    Box<dyn for<'a> FnOnce(&'a mut Followers, &'a Starts) -> BoxFuture<'a, Result<()>> + Send>;

/// The followers that a builder has been given, and what it has been told of where they start.
#[derive(Default)]
pub(crate) struct Declarations {
    pub followers: Vec<Declaration>,
    /// By name, and for one kind or for any.
    pub(super) starts: Vec<(Option<FollowerKind>, String, Start)>,
    /// The Rust types of the projections among the followers.
    pub(super) projections: Vec<TypeId>,
    pub(super) indexes: Vec<IndexDeclaration>,
}

impl Declarations {
    pub fn starts_of(&self, follower: &Declaration) -> Starts {
        let Declaration { kind, name, .. } = follower;
        // A projection cannot start now, so that is meant for a namesake if there is one.
        let has_namesake = self.followers.iter().any(|it| it.name == *name && it.kind != *kind);
        let passes_now_on = *kind == FollowerKind::Projection && has_namesake;
        let own = self.starts.iter().filter(|(of_kind, of, start)| {
            of == name
                && of_kind.is_none_or(|of_kind| of_kind == *kind)
                && !(passes_now_on && *start == Start::Now)
        });
        Starts(own.map(|(.., start)| *start).collect())
    }

    /// Refuses names that contradict each other.
    pub fn check(&self) -> Result<()> {
        self.indexes.iter().try_for_each(|index| index.check(&self.projections))?;
        let names = self.followers.iter().flat_map(|follower| {
            let starts = self.starts_of(follower);
            let former = starts.former_names().unique().map(str::to_owned).collect_vec();
            let names = former.into_iter().chain([follower.name.clone()]);
            names.map(|name| (follower.kind, name))
        });
        if let Some((kind, name)) = names.duplicates().next() {
            return Err(Error::Program(format!(
                "the {kind} `{name}` is registered twice; each needs its own name, and its own former names"
            )));
        }
        let is_unknown = |name: &&String| self.followers.iter().all(|it| it.name != **name);
        match self.starts.iter().map(|(_, name, _)| name).find(is_unknown) {
            Some(name) => Err(Error::Program(format!(
                "`.start({name:?}, …)` names no projection, handler, group, reaction or timer"
            ))),
            None => Ok(()),
        }
    }
}

/// A group's controls, and its consumer unless it belongs to a reaction or a timer.
pub(super) type GroupAccess = (GroupControl, Option<Box<dyn Any + Send + Sync>>);

pub(super) struct Followers {
    pub log: Arc<Log>,
    pub decisions: DecisionHandle,
    pub group_context: GroupContext,
    pub projection_context: Arc<ProjectionContext>,
    pub projections: Vec<Projector>,
    pub handlers: Vec<HandlerControl>,
    pub groups: Vec<GroupAccess>,
    pub registrations: Vec<Registration>,
}

impl Followers {
    /// Checks each follower against the store, and reports the program's mistakes all together.
    pub async fn register(&mut self, mut declarations: Declarations) -> Result<()> {
        // A mirror needs its projections.
        declarations.followers.sort_by_key(|it| it.kind != FollowerKind::Projection);
        let starts =
            declarations.followers.iter().map(|it| declarations.starts_of(it)).collect_vec();
        let mut problems = Vec::new();
        for (declaration, starts) in declarations.followers.into_iter().zip(starts) {
            match (declaration.register)(self, &starts).await {
                Err(Error::Program(problem)) => problems.push(problem),
                registered => registered?,
            }
        }
        if problems.is_empty() {
            return Ok(());
        }
        let ids = self.registrations.iter().map(|it| it.id.clone()).collect_vec();
        let others = unregistered(&*self.log.store, &ids).await?;
        let mut names =
            others.iter().map(|(id, roster, _)| format!("the {} `{}`", id.kind, roster.name));
        if !others.is_empty() {
            problems.push(format!("No follower has claimed the cursor of {}.", names.join(", ")));
        }
        Err(Error::Program(problems.join("\n\n")))
    }

    pub fn add(&mut self, registration: Registration) -> Result<()> {
        if let Some(other) = self.registrations.iter().find(|other| other.id == registration.id) {
            return Err(Error::Program(format!(
                "the {} `{}` has also been called `{}`, so only one of those names can be in use; give \
                 the new follower another",
                other.id.kind, other.name, registration.name
            )));
        }
        self.registrations.push(registration);
        Ok(())
    }

    pub fn add_handler(
        &mut self,
        (registration, control): (Registration, HandlerControl),
    ) -> Result<()> {
        self.handlers.push(control);
        self.add(registration)
    }

    /// Adds a group. For a reaction or a timer, `consume` returns the actor that is its only consumer.
    pub async fn add_group<E: Event>(
        &mut self,
        group: Group<E>,
        starts: &Starts,
        consume: impl FnOnce(&RegisteredGroup<E>, DecisionHandle) -> Option<ChildSpec>,
    ) -> Result<()> {
        let group = group.register(&self.group_context, starts).await?;
        let actor = consume(&group, self.decisions.clone());
        let RegisteredGroup { mut registration, control, consumer } = group;
        self.groups.push((control, actor.is_none().then(|| Box::new(consumer) as _)));
        registration.actors.extend(actor);
        self.add(registration)
    }

    /// Lists this node with each follower that is to run. Returns the ids of all, and their actors.
    pub async fn join(&mut self, is_paused: bool) -> Result<(Vec<FollowerId>, Vec<ChildSpec>)> {
        let mut ids = Vec::new();
        let mut actors = Vec::new();
        for registration in std::mem::take(&mut self.registrations) {
            registration.create.await?;
            if !is_paused || registration.id.kind == FollowerKind::Projection {
                registration.join.await?;
                actors.extend(registration.actors);
            }
            ids.push(registration.id);
        }
        Ok((ids, actors))
    }
}

/// Moves the followers of format 1, if the store or the backup that it was filled from had any.
pub(crate) async fn upgrade_followers(store: &Arc<dyn Store>) -> Result<()> {
    // An import that resumes would bring the old entries back.
    if store.get_one(Space::Importing.key()).await?.is_some() {
        return Ok(());
    }
    upgrade_projections(&**store).await?;
    upgrade_handlers(&**store).await?;
    upgrade_groups(store).await
}
