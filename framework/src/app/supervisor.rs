//! Runs each worker in a ractor actor, and replaces one that panics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::worker::{ChildSpec, Worker};

/// How long workers get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(3);
/// Keeps a worker that panics at once from taking a whole core.
const RESTART_DELAY: Duration = Duration::from_millis(100);

type Handled<T = ()> = Result<T, ActorProcessingErr>;
type Names = watch::Sender<BTreeSet<String>>;

pub(super) struct Supervisor {
    root: ActorRef<()>,
    stopping: CancellationToken,
    unfinished: Names,
}

impl Supervisor {
    pub async fn start(specs: Vec<ChildSpec>) -> Result<Self> {
        let stopping = CancellationToken::new();
        let unfinished = Names::new(specs.iter().map(|spec| spec.name.clone()).collect());
        let root = Root { stopping: stopping.clone(), unfinished: unfinished.clone() };
        // Unnamed, because ractor's names are global to the process.
        let (root, _) = Actor::spawn(None, root, specs).await.map_err(Error::store)?;
        Ok(Self { root, stopping, unfinished })
    }

    /// Lets the workers finish. The error names those that had to be cut short.
    pub async fn stop(&self) -> Result<()> {
        self.stopping.cancel();
        let mut unfinished = self.unfinished.subscribe();
        let _ = tokio::time::timeout(GRACE, unfinished.wait_for(BTreeSet::is_empty)).await;
        self.abandon();
        let stuck: Vec<_> = self.unfinished.send_replace(BTreeSet::new()).into_iter().collect();
        if stuck.is_empty() { Ok(()) } else { Err(Error::Stuck(stuck)) }
    }

    /// Stops everything where it stands.
    pub fn abandon(&self) {
        self.stopping.cancel();
        // An actor that stops kills its children.
        self.root.kill();
    }
}

struct Root {
    stopping: CancellationToken,
    unfinished: Names,
}

type Children = HashMap<ActorId, Arc<ChildSpec>>;

impl Root {
    async fn spawn(
        &self,
        root: &ActorRef<()>,
        spec: Arc<ChildSpec>,
        delay: Duration,
    ) -> Handled<(ActorId, Arc<ChildSpec>)> {
        let child = Child { stopping: self.stopping.clone(), spec: spec.clone(), delay };
        let (child, _) = Actor::spawn_linked(None, child, (), root.get_cell()).await?;
        Ok((child.get_id(), spec))
    }
}

#[async_trait]
impl Actor for Root {
    type Msg = ();
    type State = Children;
    type Arguments = Vec<ChildSpec>;

    async fn pre_start(&self, root: ActorRef<()>, specs: Vec<ChildSpec>) -> Handled<Children> {
        let mut children = Children::new();
        for spec in specs {
            children.extend([self.spawn(&root, spec.into(), Duration::ZERO).await?]);
        }
        Ok(children)
    }

    async fn handle_supervisor_evt(
        &self,
        root: ActorRef<()>,
        event: SupervisionEvent,
        children: &mut Children,
    ) -> Handled {
        let (child, failure) = match event {
            SupervisionEvent::ActorFailed(child, error) => (child, Some(error)),
            SupervisionEvent::ActorTerminated(child, ..) => (child, None),
            _ => return Ok(()),
        };
        let Some(spec) = children.remove(&child.get_id()) else { return Ok(()) };
        match failure.filter(|_| !self.stopping.is_cancelled()) {
            Some(error) => {
                tracing::error!(actor = spec.name, %error, "restarting after a failure");
                children.extend([self.spawn(&root, spec, RESTART_DELAY).await?]);
            }
            None => self.unfinished.send_modify(|names| _ = names.remove(&spec.name)),
        }
        Ok(())
    }
}

struct Child {
    stopping: CancellationToken,
    spec: Arc<ChildSpec>,
    delay: Duration,
}

#[async_trait]
impl Actor for Child {
    /// Take a step.
    type Msg = ();
    type State = Box<dyn Worker>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Handled<Box<dyn Worker>> {
        Ok((self.spec.make)())
    }

    async fn post_start(&self, myself: ActorRef<()>, _: &mut Box<dyn Worker>) -> Handled {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        Ok(myself.cast(())?)
    }

    async fn handle(&self, myself: ActorRef<()>, (): (), worker: &mut Box<dyn Worker>) -> Handled {
        if self.stopping.run_until_cancelled(worker.step()).await.is_some() {
            worker.work().await;
            return Ok(myself.cast(())?);
        }
        worker.finish().await;
        myself.stop(None);
        Ok(())
    }
}
