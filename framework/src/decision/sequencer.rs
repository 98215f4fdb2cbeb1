//! The consistency actor. It puts all decisions of a store into one order.
//!
//! [`Sequencer::run_batch`] is its loop. Decisions on one hot tag queue up instead of conflicting,
//! and one sync serves a whole batch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::FutureExt;
use ractor::{Actor, ActorRef};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::batch::{DecisionBatch, Tip};
use super::cache::Cache;
use super::catch_up;
use super::idempotency::{BatchNumber, UncommittedKeys};
use super::job::{CheckedJob, DecidedJob, Job, Outcome};
use super::loader::{self, Loader};
use super::message::Message;
use super::query::{Attempt, Models};
use super::queue::JobReceiver;
use super::replay::LoadPermits;
use super::watchdog::Activity;
use crate::actor::TimeSlice;
use crate::actor::{ChildContext, ChildSpec, Handled, WakeUp};
use crate::clock::Clock;
use crate::error::{Error, Result, drop_guarded};
use crate::log::Log;
use crate::raw::{Head, Position};
use crate::store::{Commit, CommitError, Durable};
use crate::telemetry;

pub(super) const NAME: &str = "the consistency actor";

/// A batch ends at this many jobs, so that its sync can run while the next batch is decided. It
/// matters in the benchmark `spread-1024`, whose clients would otherwise all wait in one batch.
const BATCH_JOBS: usize = 256;

/// A batch also ends once its records have this size, as in the benchmark `bulk`.
const BATCH_BYTES: usize = 4 << 20;

/// A batch also ends once its jobs have run for this long. Its callers and other nodes wait for it,
/// and PostgreSQL ends a turn that is silent for 5 seconds. A full batch of ordinary decisions takes
/// about a millisecond.
const BATCH_TIME: Duration = Duration::from_millis(20);

/// A busy actor lets the other tasks of its thread run this often, between two messages.
const YIELD_PERIOD: Duration = Duration::from_millis(5);

/// The actor waits while the commits under way have this many bytes. Four full batches keep a disk
/// busy, and more would only pile up in memory.
const MAX_COMMITTING_BYTES: usize = 4 * BATCH_BYTES;

/// An idle node catches up whenever the log has grown by this many events, so that its next turn
/// is a short one. So few events can be read from memory, without asking the database.
const IDLE_CATCH_UP_EVENTS: u64 = 1024;

/// Room for several hundred thousand small models. The benchmark `spread-64` uses 60,000.
const DEFAULT_CACHE_BYTES: u64 = 128 << 20;

/// Sixteen batches, so that callers whose models are loading do not crowd out the rest.
const DEFAULT_MAX_IN_FLIGHT: u32 = 4096;

#[derive(Clone)]
pub(crate) struct Settings {
    pub clock: Clock,
    pub cache_bytes: u64,
    pub max_in_flight: u32,
    /// `None` keeps idempotency keys for ever.
    pub key_retention: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            cache_bytes: DEFAULT_CACHE_BYTES,
            max_in_flight: DEFAULT_MAX_IN_FLIGHT,
            key_retention: None,
        }
    }
}

/// The state of the consistency actor.
pub(super) struct Sequencer {
    log: Arc<Log>,
    settings: Settings,
    myself: ActorRef<Message>,
    queue: Arc<JobReceiver>,
    durable_head: watch::Receiver<Head>,
    /// `None` at the start and after a failure. It is also `None` during a batch, which puts it back
    /// only if all went well.
    tip: Option<Tip>,
    /// Jobs that have left the queue, and do not wait for a load.
    ready: VecDeque<Box<Job>>,
    loader: Loader,
    keys: UncommittedKeys,
    /// A permit for each of [`MAX_COMMITTING_BYTES`].
    commit_room: Arc<Semaphore>,
    activity: Arc<Activity>,
    last_yield: Instant,
    /// Whether the last batch had several jobs, or overlapped with the one before.
    has_concurrent_callers: bool,
    has_requeued_wake_up: bool,
    growth_watcher: Option<GrowthWatcher>,
}

impl Sequencer {
    async fn handle(&mut self, message: Message) {
        let result = match message {
            Message::JobsReady if self.lets_loads_go_first() => Ok(()),
            Message::JobsReady => self.run_batch().await,
            Message::LogGrew => self.catch_up_while_idle().await,
            Message::CallersLeft => {
                self.queue.callers_left.acknowledge();
                if let Some(tip) = &mut self.tip {
                    self.loader.drop_abandoned_jobs(tip);
                }
                Ok(())
            }
            Message::ModelLoaded(slot, loaded) => {
                match &mut self.tip {
                    Some(tip) => self.loader.finish_load(tip, slot, loaded, &mut self.ready),
                    None => drop_guarded(loaded),
                }
                Ok(())
            }
            Message::Committed(batch) => {
                self.mark_durable(batch);
                Ok(())
            }
            Message::CommitFailed => {
                self.forget_tip();
                Ok(())
            }
        };
        if let Err(error) = result {
            self.fail_all(&error);
        }
        if let Some(tip) = &mut self.tip {
            self.loader.cancel_abandoned(tip, &mut self.ready);
        }
        if !self.ready.is_empty() {
            self.queue.wake_up.send();
        }
        if self.last_yield.elapsed() > YIELD_PERIOD {
            tokio::task::yield_now().await;
            self.last_yield = Instant::now();
        }
    }

    /// Loads that ended during the last batch may be behind this wake-up in the mailbox, and their
    /// jobs would miss the next batch. So the wake-up goes to the back, once for each batch.
    fn lets_loads_go_first(&mut self) -> bool {
        self.has_requeued_wake_up = !self.has_requeued_wake_up && self.loader.waiting_jobs() > 0;
        if self.has_requeued_wake_up {
            self.queue.wake_up.acknowledge();
            self.queue.wake_up.send();
        }
        self.has_requeued_wake_up
    }

    /// Runs one batch. An error means that nothing was decided.
    async fn run_batch(&mut self) -> Result<()> {
        // Receive.
        self.receive().await;
        if self.ready.is_empty() {
            return Ok(());
        }
        let mut tip = self.take_tip().await?;
        self.start_loads(&mut tip);
        if self.ready.is_empty() {
            self.tip = Some(tip);
            return Ok(());
        }

        // Take the turn. From here to the commit, nobody else can append.
        let mut turn = self.log.store.turn().await?;
        self.queue.fill(&mut self.ready, BATCH_JOBS);

        // Catch up with what other nodes have appended, and with the keys that they have used.
        catch_up::in_turn(&self.log, &self.activity, &mut tip, &mut *turn).await?;
        let jobs = CheckedJob::take(&mut self.ready, BATCH_JOBS, &mut *turn).await?;

        // Decide.
        let (commit, decided) = self.decide(&mut tip, jobs);
        self.tip = Some(tip);

        // Commit. This may return before the sync, so that the next batch overlaps with it.
        let room = self.wait_for_room(&commit).await;
        let durable = turn.commit(commit).await;

        // Reply, once the commit has ended.
        self.reply_when(durable, decided, room);
        Ok(())
    }

    /// Takes up to a batch of jobs from the queue.
    async fn receive(&mut self) {
        // The callers of the last batch are about to send their next commands. Letting them run
        // first keeps batches large; otherwise the first to come back would get a sync to itself.
        if self.has_concurrent_callers && self.ready.len() + self.queue.len() < BATCH_JOBS {
            tokio::task::yield_now().await;
        }
        self.queue.wake_up.acknowledge();
        self.queue.fill(&mut self.ready, BATCH_JOBS);
        if self.queue.len() > 0 {
            self.queue.wake_up.send();
        }
    }

    /// The tip, brought up to what this node has heard of. Doing that before the turn keeps the turn
    /// short.
    async fn take_tip(&mut self) -> Result<Tip> {
        let mut tip = match self.tip.take() {
            Some(tip) => tip,
            None => self.read_tip().await?,
        };
        let durable = *self.durable_head.borrow();
        catch_up::from_memory(&self.log, &self.activity, &mut tip, durable);
        Ok(tip)
    }

    /// Starts from what is stored, with an empty cache.
    async fn read_tip(&mut self) -> Result<Tip> {
        // Earlier commits may still be under way, with keys and shapes that would not be found yet.
        // An empty commit ends only after them.
        let turn = self.log.store.turn().await?;
        let head = turn.head();
        let durable = turn.commit(Commit::default()).await;
        durable.await?;
        let catalogue = self.log.catalogue().await?;
        Ok(Tip::new(head, catalogue, Cache::new(self.settings.cache_bytes)))
    }

    /// Hands the loader those jobs at the front that lack models, so that no turn is taken only to
    /// find them missing. A job with a key stays: it may be a repeat, which needs no models.
    fn start_loads(&mut self, tip: &mut Tip) {
        let mut slice = TimeSlice::start(BATCH_TIME);
        while let Some(mut job) = self.ready.pop_front_if(|job| job.key.is_none()) {
            if job.is_abandoned() {
                loader::discard(tip, job);
                continue;
            }
            let watched = self.activity.begin(job.call.name());
            let attempt = Models::attempt(&tip.cache, |models| job.call.ask(models));
            drop(watched);
            let Ok(Attempt::Missing(missing)) = attempt else {
                // It can run, or it fails and will do so again in the batch.
                return self.ready.push_front(job);
            };
            match self.loader.request(tip, &mut job, missing) {
                Ok(pending) if pending.is_empty() => self.ready.push_front(job),
                Ok(pending) => self.loader.wait(job, pending),
                Err(error) => loader::fail(tip, job, error),
            }
            if slice.is_over() {
                return;
            }
        }
    }

    /// Runs jobs in order, until they, or the batch's room or time, run out.
    fn decide(
        &mut self,
        tip: &mut Tip,
        mut jobs: VecDeque<CheckedJob>,
    ) -> (Commit, Vec<DecidedJob>) {
        let durable = self.loader.mark_durable(tip);
        self.has_concurrent_callers = jobs.len() > 1 || durable < tip.head.position;

        let mut batch = DecisionBatch::new(&self.log.types, tip);
        let mut decided = Vec::with_capacity(jobs.len());
        while batch.bytes() < BATCH_BYTES
            && batch.time_spent < BATCH_TIME
            && let Some(mut checked) = jobs.pop_front()
        {
            if checked.job.is_abandoned() {
                loader::discard(batch.tip, checked.job);
                continue;
            }
            let Settings { clock, key_retention, .. } = &self.settings;
            let watched = self.activity.begin(checked.job.call.name());
            let attempt = checked.run(&mut batch, &mut self.keys, clock, *key_retention, &self.log);
            drop(watched);
            let outcome = match attempt {
                Ok(Attempt::Done(outcome)) => outcome,
                Err(error) => Outcome::Failed(error),
                Ok(Attempt::Missing(missing)) => {
                    match self.loader.request(batch.tip, &mut checked.job, missing) {
                        Ok(pending) if pending.is_empty() => jobs.push_front(checked),
                        Ok(pending) => self.loader.wait(checked.job, pending),
                        Err(error) => loader::fail(batch.tip, checked.job, error),
                    }
                    continue;
                }
            };
            loader::unpin(batch.tip, &mut checked.job);
            decided.push(DecidedJob { job: checked.job, outcome });
        }
        // What did not fit goes first in the next turn, where its keys are looked up again.
        for left_over in jobs.into_iter().rev() {
            self.ready.push_front(left_over.job);
        }

        let waiting = self.ready.len() + self.queue.len() + self.loader.waiting_jobs();
        telemetry::batch_decided(decided.len(), waiting);
        telemetry::models_used(batch.models_used(), std::mem::take(&mut self.loader.misses));
        (Commit { callers: decided.len(), ..batch.into_commit() }, decided)
    }

    /// Waits until a commit fits beside those under way. One that is too large waits to be alone.
    async fn wait_for_room(&mut self, commit: &Commit) -> OwnedSemaphorePermit {
        let bytes: usize = commit.records.iter().map(|stored| stored.bytes.len()).sum();
        let permits = bytes.min(MAX_COMMITTING_BYTES) as u32;
        self.commit_room.clone().acquire_many_owned(permits).await.expect("it is never closed")
    }

    /// Answers a batch's callers when its commit ends. The actor does not wait for that.
    fn reply_when(
        &mut self,
        mut durable: Durable,
        decided: Vec<DecidedJob>,
        room: OwnedSemaphorePermit,
    ) {
        let batch = self.keys.end_batch();
        let log = self.log.clone();
        let load_permits = self.loader.permits.clone();
        let reply = move |result: Result<(), CommitError>| {
            decided.into_iter().for_each(|job| job.reply(&result, &log, &load_permits));
            drop(room);
        };
        if let Some(result) = (&mut durable).now_or_never() {
            // The tip must go before the next batch, which may already be in the mailbox.
            match result {
                Ok(()) => self.mark_durable(batch),
                Err(_) => self.forget_tip(),
            }
            return reply(result);
        }
        // Later batches can be decided before the actor hears of a failure. That is safe, because a
        // store whose commits overlap fails all that follow a failed one.
        let actor = self.myself.clone();
        tokio::spawn(async move {
            let result = durable.await;
            let ended =
                if result.is_ok() { Message::Committed(batch) } else { Message::CommitFailed };
            // An actor that has replaced this one starts from the store, and has no need of this.
            let _ = actor.cast(ended);
            reply(result);
        });
    }

    /// Lets go of the keys and the records of this batch, and of all before it.
    fn mark_durable(&mut self, batch: BatchNumber) {
        self.keys.mark_durable(batch);
        if let Some(tip) = &mut self.tip {
            self.loader.mark_durable(tip);
        }
    }

    async fn catch_up_while_idle(&mut self) -> Result<()> {
        if let Some(watcher) = &self.growth_watcher {
            watcher.wake_up.acknowledge();
        }
        if self.tip.is_some() {
            self.tip = Some(self.take_tip().await?);
        }
        Ok(())
    }

    /// Drops all that may rest on events which were never stored. Waiting jobs ask for their models
    /// again.
    fn forget_tip(&mut self) {
        self.tip = None;
        self.keys.clear();
        self.ready.extend(self.loader.cancel_all());
    }

    /// Answers every job with the reason why no batch can run. Queued ones would each wait for the
    /// same failure, so they are answered too.
    fn fail_all(&mut self, error: &Error) {
        self.forget_tip();
        self.queue.fill(&mut self.ready, usize::MAX);
        for job in self.ready.drain(..) {
            job.fail_before_check(error.clone());
        }
    }
}

/// Sends [`Message::LogGrew`] each time that the head has moved by [`IDLE_CATCH_UP_EVENTS`].
struct GrowthWatcher {
    wake_up: Arc<WakeUp<Message>>,
    _task: AbortOnDropHandle<()>,
}

impl GrowthWatcher {
    fn start(log: Arc<Log>, actor: ActorRef<Message>) -> Self {
        let wake_up = Arc::new(WakeUp::new(|| Message::LogGrew));
        wake_up.attach(actor);
        let sender = wake_up.clone();
        let task = tokio::spawn(async move {
            loop {
                let head = log.store.watch().borrow().position;
                log.beyond(Position(head.0 + IDLE_CATCH_UP_EVENTS)).await;
                sender.send();
            }
        });
        Self { wake_up, _task: AbortOnDropHandle::new(task) }
    }
}

/// What each consistency actor of an app is made from.
#[derive(Clone)]
pub(super) struct ConsistencyActor {
    pub log: Arc<Log>,
    pub settings: Settings,
    pub queue: Arc<JobReceiver>,
    pub load_permits: Arc<LoadPermits>,
    pub activity: Arc<Activity>,
}

impl ConsistencyActor {
    pub fn into_spec(self) -> ChildSpec {
        ChildSpec::actor(NAME, move || self.clone())
    }
}

#[async_trait]
impl Actor for ConsistencyActor {
    type Msg = Message;
    type State = (Sequencer, ChildContext);
    type Arguments = ChildContext;

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        context: ChildContext,
    ) -> Handled<Self::State> {
        let Self { log, settings, queue, load_permits, activity } = self.clone();
        queue.wake_up.attach(myself.clone());
        queue.callers_left.attach(myself.clone());
        let has_other_nodes = log.store.is_shared();
        let sequencer = Sequencer {
            growth_watcher: has_other_nodes
                .then(|| GrowthWatcher::start(log.clone(), myself.clone())),
            durable_head: log.store.watch(),
            loader: Loader::new(log.clone(), myself.clone(), load_permits, activity.clone()),
            log,
            settings,
            myself,
            queue,
            tip: None,
            ready: VecDeque::new(),
            keys: UncommittedKeys::default(),
            commit_room: Arc::new(Semaphore::new(MAX_COMMITTING_BYTES)),
            activity,
            last_yield: Instant::now(),
            has_concurrent_callers: false,
            has_requeued_wake_up: false,
        };
        Ok((sequencer, context))
    }

    async fn handle(
        &self,
        _: ActorRef<Message>,
        message: Message,
        (sequencer, context): &mut Self::State,
    ) -> Handled {
        context.trace(&message);
        // A shutdown stops the actor only after its callers have been answered, or given up on.
        context.stopping.run_until_cancelled(sequencer.handle(message)).await;
        Ok(())
    }
}
