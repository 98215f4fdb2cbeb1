//! Named handlers, which keep read models outside Bailiwick.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::backoff::Backoff;
use super::catch_up::Follower;
use super::{Batch, Hub};
use crate::actor::{ChildSpec, Worker, check_name};
use crate::cluster::NodeId;
use crate::error::{BoxError, Error, Result, guarded_async};
use crate::event::{Event, Selection};
use crate::raw::record::from_bytes;
use crate::raw::{Position, Query};
use crate::real_time;
use crate::store::{self, Document, Space, Store};

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(30) };

tokio::task_local! {
    /// In a handler's task, the node of the handler's app.
    static HANDLING_FOR: NodeId;
}

/// Whether the caller is one of the handlers of the app on this node.
pub(crate) fn is_in_handler_of(node: NodeId) -> bool {
    HANDLING_FOR.try_get().is_ok_and(|own| own == node)
}

/// Receives every event of its types in log order, batch by batch, on one node at a time.
///
/// Register it with [`Builder::handler`](crate::Builder::handler). After an error or a panic it is
/// tried again, with a growing pause, for as long as it takes: no event is ever left out.
#[async_trait]
pub trait Handler: Send + 'static {
    /// The event types that it handles: one, or an enum of them.
    type Event: Event;

    /// Narrows its events, by tags for example.
    fn query(&self) -> Query {
        Query::all()
    }

    /// Deals with a batch, which is never empty.
    async fn handle(&mut self, batch: &Batch<Self::Event>) -> Result<(), BoxError>;

    /// Where to resume, asked at the start and after every failure.
    ///
    /// By default Bailiwick keeps the cursor, and after a crash a batch can come again: at least
    /// once. For exactly once, store [`Batch::position`] in the same transaction as the batch's
    /// effects, and return it here; [`Position::ZERO`] if there is none yet.
    async fn position(&mut self) -> Result<Option<Position>, BoxError> {
        Ok(None)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct HandlerCursor {
    owner: Option<NodeId>,
    position: Position,
    error: Option<String>,
}

/// How a handler stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HandlerStatus {
    /// Its name.
    pub name: String,
    /// It has handled its events up to here.
    pub position: Position,
    /// How many positions that is behind the head.
    pub lag: u64,
    /// Why its last try failed, if it did.
    pub error: Option<String>,
}

impl HandlerStatus {
    fn new(name: String, cursor: HandlerCursor, head: Position) -> Self {
        let HandlerCursor { position, error, .. } = cursor;
        Self { name, position, lag: head.0.saturating_sub(position.0), error }
    }

    /// The status that a stored document shows.
    pub(crate) fn decode(name: String, stored: &[u8], head: Position) -> Result<Self> {
        Ok(Self::new(name, from_bytes(stored)?, head))
    }

    pub(crate) async fn all(store: &dyn Store, head: Position) -> Result<Vec<Self>> {
        let cursors = Document::all(store, Space::Handler).await?;
        Ok(cursors.into_iter().map(|(name, cursor)| Self::new(name, cursor, head)).collect())
    }
}

struct Runner<H: Handler> {
    name: String,
    hub: Arc<Hub>,
    selection: Selection<H::Event>,
    handler: Mutex<H>,
    stopping: CancellationToken,
}

pub(crate) fn start_handler<H: Handler>(
    hub: &Arc<Hub>,
    name: String,
    handler: H,
) -> Result<ChildSpec> {
    check_name(&name)?;
    let selection = Selection::typed(handler.query()).checked(&hub.log.types)?;
    let title = format!("handler `{name}`");
    let hub = hub.clone();
    let handler = Mutex::new(handler);
    let runner =
        Arc::new(Runner { name, hub, selection, handler, stopping: CancellationToken::new() });
    Ok(ChildSpec::worker(title, move || HandlerActor { runner: runner.clone(), task: None }))
}

/// The handler runs as a task of its own, so that a shutdown lets it finish its batch.
struct HandlerActor<H: Handler> {
    runner: Arc<Runner<H>>,
    task: Option<AbortOnDropHandle<()>>,
}

#[async_trait]
impl<H: Handler> Worker for HandlerActor<H> {
    async fn step(&mut self) {
        let run = HANDLING_FOR.scope(self.runner.hub.log.node.id, self.runner.clone().run());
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
        let log = &self.hub.log;
        let mut failures = 0;
        while !self.stopping.is_cancelled() {
            let pause = match guarded_async(self.follow(&mut failures)).await {
                Ok(()) => Duration::from_millis(100),
                Err(error) => {
                    failures += 1;
                    tracing::error!(handler = self.name, failures, %error, "the handler will be tried again");
                    let note = |cursor: &mut HandlerCursor| {
                        cursor.error = Some(error.to_string());
                        Ok(())
                    };
                    let _ = Document::update(&*log.store, self.key(), note).await;
                    BACKOFF.after(failures)
                }
            };
            self.stopping.run_until_cancelled(real_time::sleep(pause)).await;
        }
    }

    fn key(&self) -> store::StateKey {
        Space::Handler.key().bytes(&self.name)
    }

    /// Handles batches for as long as this node owns the handler.
    async fn follow(&self, failures: &mut u32) -> Result<()> {
        let log = &self.hub.log;
        let own = |error: BoxError| Error::Program(error.to_string());
        let mut cursor = Document::<HandlerCursor>::load(&*log.store, self.key()).await?;
        let owner = cursor.value.owner.replace(log.node.id);
        if !log.node.may_own(owner).await?
            || !cursor.save(&*log.store, store::StateBatch::default()).await?
        {
            return Ok(());
        }
        let mut handler = self.handler.lock().await;
        let start = handler.position().await.map_err(own)?.unwrap_or(cursor.value.position);
        let mut follower = Follower::new(&self.hub, self.selection.clone(), start);
        while let Some(batch) = self.stopping.run_until_cancelled(follower.next()).await {
            let batch = batch?;
            // A node that was frozen finds out here that another has taken over.
            if log.store.is_shared()
                && (!log.node.holds_lease() || cursor.is_outdated(&*log.store).await?)
            {
                break;
            }
            let unsure = async {
                while log.node.holds_lease() {
                    log.node.next_poll().await;
                }
            };
            if !batch.events.is_empty() {
                tokio::select! {
                    handled = handler.handle(&batch) => handled.map_err(own)?,
                    () = unsure => break,
                }
                *failures = 0;
            }
            cursor.value.position = batch.position;
            cursor.value.error.take_if(|_| batch.is_caught_up || *failures == 0);
            if !cursor.save(&*log.store, store::StateBatch::default()).await? {
                break;
            }
        }
        Ok(())
    }
}
