//! Loading the models that jobs lack, and keeping those jobs until they can run.
//!
//! A load runs as a task of its own, so a long one holds up only the jobs that need it. Each model
//! is loaded once, however many jobs wait for it.
//!
//! A load reads the log up to the position that was durable when it began. All later records that
//! match collect in the model's cache slot, and are fed to it on arrival. So it misses none, and
//! gets none twice.
//!
//! A job pins all its models until it has run. Otherwise a small cache could evict one while the
//! next is loading, and the job would never have them all.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ractor::ActorRef;
use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio_util::task::AbortOnDropHandle;

use super::batch::Tip;
use super::cache::{CachedModel, SlotId};
use super::fold::{Fold, FoldKind, ModelKey, emptied, keep_if};
use super::job::Job;
use super::message::Message;
use super::missed::MissedRecords;
use super::query::MissingModels;
use super::replay::{LoadPermits, Loaded, Replay};
use super::task::Answer;
use super::watchdog::Activity;
use crate::actor::TimeSlice;
use crate::error::{Error, Result, drop_guarded, guarded_async};
use crate::log::Log;
use crate::raw::{Head, Position, Query, Span, Stored};
use crate::store::CommitError;

/// How many loads go on although all their callers have gone. Otherwise a model that takes longer to
/// load than its callers wait would never be ready. They leave most permits of long loads to others.
const MAX_ORPHAN_LOADS: usize = 4;

/// How long the actor feeds a loaded model what it has missed, while all decisions wait. With less,
/// the model of a busy tag needs more further loads to catch up.
const INSTALL_TIME: Duration = Duration::from_millis(20);

/// The slots whose loads a job has to wait for.
pub(super) type PendingLoads = SmallVec<[SlotId; 2]>;

pub(super) struct Loader {
    log: Arc<Log>,
    durable_head: watch::Receiver<Head>,
    actor: ActorRef<Message>,
    pub permits: Arc<LoadPermits>,
    activity: Arc<Activity>,
    loads: HashMap<SlotId, Load>,
    waiting: Slab<WaitingJob>,
    /// How many models were not in the cache, since this was last taken.
    pub misses: usize,
}

struct Load {
    query: Query,
    /// It reads the log up to here.
    until: Position,
    /// Indexes into [`Loader::waiting`].
    waiters: SmallVec<[usize; 2]>,
    /// Whether a later job could use its model. Any other fold serves only one append.
    is_reusable: bool,
    /// Whether it has pinned its slot itself, to go on after its callers had gone.
    has_own_pin: bool,
    task: AbortOnDropHandle<()>,
}

/// What has become of a model that its task has handed in.
enum Installed {
    /// The load has ended. If its model is large, this is its permit.
    Ended(Option<OwnedSemaphorePermit>),
    /// The model has missed too much, and the load goes on.
    Behind,
}

struct WaitingJob {
    job: Box<Job>,
    pending_loads: usize,
    /// The error of the first of its loads that failed.
    failure: Option<Error>,
}

impl Loader {
    pub fn new(
        log: Arc<Log>,
        actor: ActorRef<Message>,
        permits: Arc<LoadPermits>,
        activity: Arc<Activity>,
    ) -> Self {
        Self {
            durable_head: log.store.watch(),
            log,
            actor,
            permits,
            activity,
            loads: HashMap::default(),
            waiting: Slab::new(),
            misses: 0,
        }
    }

    pub fn waiting_jobs(&self) -> usize {
        self.waiting.len()
    }

    /// The last position of the tip that loads can read from the store. The cache is told, so that
    /// it keeps only the records after that.
    pub fn mark_durable(&self, tip: &mut Tip) -> Position {
        let durable = self.durable_head.borrow().position.min(tip.head.position);
        tip.cache.mark_durable(durable);
        durable
    }

    /// Starts to load what a job lacks, and pins all its models. If no load is pending, the job can
    /// run again at once; otherwise give it to [`wait`](Self::wait).
    pub fn request(
        &mut self,
        tip: &mut Tip,
        job: &mut Job,
        missing: MissingModels,
    ) -> Result<PendingLoads> {
        // A job that waited with a load's permit could keep it from the very loads that it needs.
        job.load_permit = None;
        let earlier_pins = std::mem::take(&mut job.pins);
        let pending = self.pin_or_load(tip, job, missing);
        // Only now, so that a model which the job still needs is never without a pin.
        earlier_pins.into_iter().for_each(|id| tip.cache.unpin(id));
        pending
    }

    fn pin_or_load(
        &mut self,
        tip: &mut Tip,
        job: &mut Job,
        missing: MissingModels,
    ) -> Result<PendingLoads> {
        for id in missing.found {
            tip.cache.pin(id);
            job.pins.push(id);
        }
        let mut pending = PendingLoads::new();
        for (key, fold) in missing.wanted {
            let id = match tip.cache.find(&key) {
                Some(id) => id,
                None => self.add_slot(tip, &key, fold)?,
            };
            tip.cache.pin(id);
            job.pins.push(id);
            if self.loads.contains_key(&id) {
                pending.push(id);
            }
        }
        Ok(pending)
    }

    fn add_slot(&mut self, tip: &mut Tip, key: &ModelKey, fold: Box<dyn Fold>) -> Result<SlotId> {
        let query = tip.cache.query_of(&self.log.types, key, &*fold)?;
        self.misses += 1;
        let span = Span { after: fold.after(), until: self.mark_durable(tip) };
        let missed = tip.cache.uncommitted(&query);
        // Most new keys have no events, and their model is current as it is.
        if missed.is_empty() && self.log.surely_lacks(&query, span) {
            return Ok(tip.cache.insert(key, query, CachedModel::Ready(fold)));
        }
        let id = tip.cache.insert(key, query.clone(), CachedModel::loading());
        tip.cache.add_missed(id, &missed);
        let load = Load {
            task: self.spawn_load(id, query.clone(), span, fold),
            query,
            until: span.until,
            waiters: SmallVec::new(),
            is_reusable: matches!(key.kind, FoldKind::Model(_)),
            has_own_pin: false,
        };
        self.loads.insert(id, load);
        Ok(id)
    }

    /// Starts a task that feeds `fold` a span, once that is durable.
    fn spawn_load(
        &self,
        id: SlotId,
        query: Query,
        span: Span,
        fold: Box<dyn Fold>,
    ) -> AbortOnDropHandle<()> {
        let log = self.log.clone();
        let permits = self.permits.clone();
        let actor = self.actor.clone();
        let is_durable = span.until <= self.durable_head.borrow().position;
        AbortOnDropHandle::new(tokio::spawn(async move {
            if !is_durable {
                // If that commit fails, the actor cancels all loads.
                log.beyond(span.until.previous()).await;
            }
            let loaded = guarded_async(Replay::new(log, query, span, fold).load(&permits)).await;
            // If the actor has failed, the jobs that waited are gone with it.
            let _ = actor.cast(Message::ModelLoaded(id, loaded));
        }))
    }

    /// Keeps a job until these loads have ended.
    pub fn wait(&mut self, job: Box<Job>, pending: PendingLoads) {
        let waiter =
            self.waiting.insert(WaitingJob { job, pending_loads: pending.len(), failure: None });
        for id in pending {
            self.loads.get_mut(&id).expect("`request` has just found it").waiters.push(waiter);
        }
    }

    /// Takes in the result of a load. Jobs that now have all their models go to `ready`.
    pub fn finish_load(
        &mut self,
        tip: &mut Tip,
        id: SlotId,
        loaded: Result<Loaded>,
        ready: &mut VecDeque<Box<Job>>,
    ) {
        let Some(mut load) = self.loads.remove(&id) else { return drop_guarded(loaded) };
        let installed = loaded.and_then(|loaded| self.install(tip, id, &mut load, loaded));
        let ending = match installed {
            Ok(Installed::Behind) => {
                self.loads.insert(id, load);
                return;
            }
            Ok(Installed::Ended(permit)) => Ok(permit),
            Err(error) => {
                tip.cache.remove(id);
                Err(error)
            }
        };
        if load.has_own_pin {
            tip.cache.unpin(id);
        }
        self.wake(tip, &load, ending, ready);
    }

    /// Drops the waiting jobs whose callers have gone, which frees their permits. A few of the loads
    /// that nobody waits for any more go on. The others lose their last pin, and so their slots.
    pub fn drop_abandoned_jobs(&mut self, tip: &mut Tip) {
        let abandoned = self.waiting.iter().filter(|(_, waiting)| waiting.job.is_abandoned());
        let abandoned: Vec<_> = abandoned.map(|(waiter, _)| waiter).collect();
        if abandoned.is_empty() {
            return;
        }
        let jobs: Vec<_> =
            abandoned.iter().map(|waiter| self.waiting.remove(*waiter).job).collect();
        let mut orphans = self.loads.values().filter(|load| load.has_own_pin).count();
        for (id, load) in &mut self.loads {
            load.waiters.retain(|waiter| self.waiting.contains(*waiter));
            let is_new_orphan = load.waiters.is_empty() && !load.has_own_pin;
            if is_new_orphan && load.is_reusable && orphans < MAX_ORPHAN_LOADS {
                tip.cache.pin(*id);
                load.has_own_pin = true;
                orphans += 1;
            }
        }
        jobs.into_iter().for_each(|job| discard(tip, job));
    }

    /// Cancels the loads whose slots have left the cache. Jobs that still wait for one go to `ready`,
    /// where they ask for the model again.
    pub fn cancel_abandoned(&mut self, tip: &mut Tip, ready: &mut VecDeque<Box<Job>>) {
        while let Some(id) = tip.cache.abandoned_loads.pop() {
            if let Some(load) = self.loads.remove(&id) {
                self.wake(tip, &load, Ok(None), ready);
            }
        }
    }

    /// Tells a load's waiters that it has ended. The first that can run gets the load's permit.
    fn wake(
        &mut self,
        tip: &mut Tip,
        load: &Load,
        mut ending: Result<Option<OwnedSemaphorePermit>>,
        ready: &mut VecDeque<Box<Job>>,
    ) {
        for &waiter in &load.waiters {
            let waiting = &mut self.waiting[waiter];
            waiting.pending_loads -= 1;
            if waiting.failure.is_none() {
                waiting.failure = ending.as_ref().err().cloned();
            }
            if waiting.pending_loads > 0 {
                continue;
            }
            match self.waiting.remove(waiter) {
                WaitingJob { mut job, failure: None, .. } => {
                    job.load_permit = ending.as_mut().ok().and_then(Option::take);
                    ready.push_back(job);
                }
                WaitingJob { job, failure: Some(error), .. } => fail(tip, job, error),
            }
        }
    }

    /// Feeds a loaded model what it has missed, and makes it ready. If that is too much for the
    /// actor, the load goes on up to the tip instead. If it leaves the model stale, it starts again.
    fn install(
        &self,
        tip: &mut Tip,
        id: SlotId,
        load: &mut Load,
        Loaded { mut fold, permit }: Loaded,
    ) -> Result<Installed> {
        let Some(missed) = tip.cache.take_missed(id) else {
            // The slot is gone. The waiters will find the model missing, and ask again.
            drop_guarded(fold);
            return Ok(Installed::Ended(None));
        };
        let mut fed_until = load.until;
        if let MissedRecords::Kept(records) = missed {
            let mut rest = records.iter();
            let result = self.feed_missed(&mut *fold, &load.query, &mut rest);
            fold = keep_if(result, fold)?;
            match rest.next() {
                Some(next) => fed_until = next.position.previous(),
                None if !fold.is_stale() => {
                    tip.cache.set_ready(id, fold);
                    return Ok(Installed::Ended(permit));
                }
                None => {}
            }
        }
        if fold.is_stale() {
            fold = emptied(fold)?;
            fed_until = Position::ZERO;
        }
        load.until = tip.head.position;
        let span = Span { after: fed_until.max(fold.after()), until: load.until };
        load.task = self.spawn_load(id, load.query.clone(), span, fold);
        Ok(Installed::Behind)
    }

    /// Feeds as many records as fit in [`INSTALL_TIME`].
    fn feed_missed(
        &self,
        fold: &mut dyn Fold,
        query: &Query,
        records: &mut std::slice::Iter<'_, Stored>,
    ) -> Result<()> {
        if records.as_slice().is_empty() {
            return Ok(());
        }
        let _watched = self.activity.begin(fold.name());
        let mut slice = TimeSlice::start(INSTALL_TIME);
        for stored in records {
            fold.feed(&self.log.types, query, stored)?;
            if slice.is_over() {
                break;
            }
        }
        Ok(())
    }

    /// Cancels all loads, and gives back the jobs that waited for them.
    pub fn cancel_all(&mut self) -> impl Iterator<Item = Box<Job>> {
        self.loads.clear();
        self.waiting.drain().map(|waiting| waiting.job)
    }
}

/// Lets go of a job's models.
pub(super) fn unpin(tip: &mut Tip, job: &mut Job) {
    job.load_permit = None;
    job.pins.drain(..).for_each(|id| tip.cache.unpin(id));
}

/// Drops a job whose caller has gone, without running it.
pub(super) fn discard(tip: &mut Tip, mut job: Box<Job>) {
    unpin(tip, &mut job);
    drop_guarded(job);
}

/// Answers a job that cannot get its models. It is no repeat: a job with a key asks for models only
/// after the key has been looked up.
pub(super) fn fail(tip: &mut Tip, mut job: Box<Job>, error: Error) {
    unpin(tip, &mut job);
    job.reply(Answer::Failed(CommitError::NotWritten(error)));
}
