//! The one supervisor. It replaces an actor that fails, and leaves the others alone.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::time::Duration;

use async_trait::async_trait;
use ractor::{Actor, ActorId, ActorRef, SupervisionEvent};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::child_spec::{ChildSpec, Handled};
use crate::error::{Error, Result};
use crate::real_time;

/// How long actors get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(3);
/// Keeps an actor that fails at once from taking a whole core.
const RESTART_DELAY: Duration = Duration::from_millis(100);

enum SupervisorMessage {
    /// The delay after the failure of the child with this index has passed.
    Restart(usize),
    /// The app is shutting down.
    StopChildren,
}

/// The app's handle on its supervisor.
pub(crate) struct Supervisor {
    actor: ActorRef<SupervisorMessage>,
    stopping: CancellationToken,
    /// The names of the children that have not stopped for good.
    unfinished: watch::Sender<BTreeSet<String>>,
}

impl Supervisor {
    pub async fn start(specs: Vec<ChildSpec>) -> Result<Self> {
        let stopping = CancellationToken::new();
        let unfinished = watch::Sender::new(specs.iter().map(|spec| spec.name.clone()).collect());
        let actor =
            SupervisorActor { specs, stopping: stopping.clone(), unfinished: unfinished.clone() };
        let (actor, _) = Actor::spawn(None, actor, ()).await.map_err(Error::store)?;
        Ok(Self { actor, stopping, unfinished })
    }

    /// Lets the actors finish. The error names those that had to be cut short.
    pub async fn stop(&self) -> Result<()> {
        self.stopping.cancel();
        // This fails only if the supervisor has been stopped before.
        let _ = self.actor.cast(SupervisorMessage::StopChildren);
        let mut unfinished = self.unfinished.subscribe();
        let _ = real_time::timeout(GRACE, unfinished.wait_for(BTreeSet::is_empty)).await;
        let stuck = self.unfinished.borrow().clone();
        self.abandon();
        if stuck.is_empty() { Ok(()) } else { Err(Error::Stuck(stuck.into_iter().collect())) }
    }

    /// Stops every actor where it stands.
    pub fn abandon(&self) {
        self.stopping.cancel();
        self.unfinished.send_replace(BTreeSet::new());
        // ractor kills the children of an actor that ends.
        self.actor.kill();
    }
}

struct SupervisorActor {
    specs: Vec<ChildSpec>,
    stopping: CancellationToken,
    unfinished: watch::Sender<BTreeSet<String>>,
}

/// The index of each running child's spec.
type Children = HashMap<ActorId, usize>;

impl SupervisorActor {
    async fn start_child(
        &self,
        myself: &ActorRef<SupervisorMessage>,
        index: usize,
        children: &mut Children,
    ) -> Handled {
        let child = self.specs[index].spawn(myself.get_cell(), self.stopping.clone()).await?;
        children.insert(child.get_id(), index);
        Ok(())
    }

    fn restart_later(
        &self,
        myself: &ActorRef<SupervisorMessage>,
        index: usize,
        error: impl Display,
    ) {
        tracing::error!(actor = self.specs[index].name, %error, "restarting after a failure");
        let myself = myself.clone();
        tokio::spawn(async move {
            real_time::sleep(RESTART_DELAY).await;
            // This fails only if the app has closed meanwhile.
            let _ = myself.cast(SupervisorMessage::Restart(index));
        });
    }

    fn mark_finished(&self, index: usize) {
        self.unfinished.send_if_modified(|names| names.remove(&self.specs[index].name));
    }
}

#[async_trait]
impl Actor for SupervisorActor {
    type Msg = SupervisorMessage;
    type State = Children;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Self::Msg>, (): ()) -> Handled<Children> {
        let mut children = Children::new();
        for index in 0..self.specs.len() {
            self.start_child(&myself, index, &mut children).await?;
        }
        Ok(children)
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        message: SupervisorMessage,
        children: &mut Children,
    ) -> Handled {
        match message {
            SupervisorMessage::Restart(index) if self.stopping.is_cancelled() => {
                self.mark_finished(index);
            }
            SupervisorMessage::Restart(index) => {
                if let Err(error) = self.start_child(&myself, index, children).await {
                    self.restart_later(&myself, index, error);
                }
            }
            SupervisorMessage::StopChildren => myself.stop_children(None),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        children: &mut Children,
    ) -> Handled {
        let (child, failure) = match event {
            SupervisionEvent::ActorFailed(child, error) => (child, Some(error)),
            SupervisionEvent::ActorTerminated(child, ..) => (child, None),
            _ => return Ok(()),
        };
        let Some(index) = children.remove(&child.get_id()) else { return Ok(()) };
        match failure {
            Some(error) if !self.stopping.is_cancelled() => {
                self.restart_later(&myself, index, error);
            }
            _ => self.mark_finished(index),
        }
        Ok(())
    }
}
