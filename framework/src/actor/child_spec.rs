//! How the supervisor makes an actor, at the start and again after each failure.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use ractor::{Actor, ActorCell, ActorProcessingErr, SpawnErr};
use tokio_util::sync::CancellationToken;

/// What an actor's methods return. An error, like a panic, has the actor replaced.
pub(crate) type Handled<T = ()> = Result<T, ActorProcessingErr>;

/// What each supervised actor starts with.
#[derive(Clone)]
pub(crate) struct ChildContext {
    pub name: Arc<str>,
    /// Cancelled at shutdown. An actor then ends whatever it is waiting for.
    pub stopping: CancellationToken,
}

impl ChildContext {
    pub fn trace(&self, received: &impl Debug) {
        tracing::trace!(actor = &*self.name, ?received, "an actor handles a message");
    }
}

type Spawning = BoxFuture<'static, Result<ActorCell, SpawnErr>>;

pub(crate) struct ChildSpec {
    /// What logs and errors call the actor. No two have the same.
    pub name: String,
    spawn: Box<dyn Fn(ChildContext, ActorCell) -> Spawning + Send + Sync>,
}

impl ChildSpec {
    pub fn actor<A: Actor<Arguments = ChildContext>>(
        name: impl Into<String>,
        make: impl Fn() -> A + Send + Sync + 'static,
    ) -> Self {
        let spawn = move |context, supervisor| -> Spawning {
            let actor = make();
            Box::pin(async move {
                // It gets no ractor name: those are global, so two apps in one process would clash.
                let (child, _) = Actor::spawn_linked(None, actor, context, supervisor).await?;
                Ok(child.get_cell())
            })
        };
        Self { name: name.into(), spawn: Box::new(spawn) }
    }

    pub(super) fn spawn(&self, supervisor: ActorCell, stopping: CancellationToken) -> Spawning {
        (self.spawn)(ChildContext { name: self.name.as_str().into(), stopping }, supervisor)
    }
}
