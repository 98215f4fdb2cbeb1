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

use foldhash::HashMap;
use ractor::ActorRef;
use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::batch::Tip;
use super::cache::{CachedModel, MissedRecords, SlotId};
use super::fold::{Fold, ModelKey};
use super::job::Job;
use super::message::Message;
use super::query::MissingModels;
use super::replay::replay;
use super::task::Answer;
use crate::error::{Error, Result, drop_guarded, guarded_async};
use crate::log::Log;
use crate::raw::{Head, Position, Query, Span};
use crate::store::CommitError;

/// The slots whose loads a job has to wait for.
pub(super) type PendingLoads = SmallVec<[SlotId; 2]>;

pub(super) struct Loader {
    log: Arc<Log>,
    durable_head: watch::Receiver<Head>,
    actor: ActorRef<Message>,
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
    _task: AbortOnDropHandle<()>,
}

struct WaitingJob {
    job: Box<Job>,
    pending_loads: usize,
    /// The error of the first of its loads that failed.
    failure: Option<Error>,
}

impl Loader {
    pub fn new(log: Arc<Log>, actor: ActorRef<Message>) -> Self {
        Self {
            durable_head: log.store.watch(),
            log,
            actor,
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
        let id = tip.cache.insert(key, query.clone(), CachedModel::loading(missed));
        let load = self.spawn_load(id, query, span, fold);
        self.loads.insert(id, load);
        Ok(id)
    }

    fn spawn_load(&self, id: SlotId, query: Query, span: Span, mut fold: Box<dyn Fold>) -> Load {
        let log = self.log.clone();
        let actor = self.actor.clone();
        let tasks_query = query.clone();
        let task = tokio::spawn(async move {
            let result = guarded_async(replay(&log, &tasks_query, span, &mut *fold)).await;
            // If the actor has failed, the jobs that waited are gone with it.
            let _ = actor.cast(Message::ModelLoaded(id, keep_if(result, fold)));
        });
        Load {
            query,
            until: span.until,
            waiters: SmallVec::new(),
            _task: AbortOnDropHandle::new(task),
        }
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
        loaded: Result<Box<dyn Fold>>,
        ready: &mut VecDeque<Box<Job>>,
    ) {
        let Some(load) = self.loads.remove(&id) else { return drop_guarded(loaded) };
        let failure = match loaded.and_then(|fold| self.install(tip, id, &load, fold)) {
            Ok(Some(next)) => {
                self.loads.insert(id, Load { waiters: load.waiters, ..next });
                return;
            }
            Ok(None) => None,
            Err(error) => {
                tip.cache.remove(id);
                Some(error)
            }
        };
        self.wake(tip, &load, failure, ready);
    }

    /// Cancels the loads whose slots have left the cache. Jobs that still wait for one go to `ready`,
    /// where they ask for the model again.
    pub fn cancel_abandoned(&mut self, tip: &mut Tip, ready: &mut VecDeque<Box<Job>>) {
        while let Some(id) = tip.cache.abandoned_loads.pop() {
            if let Some(load) = self.loads.remove(&id) {
                self.wake(tip, &load, None, ready);
            }
        }
    }

    /// Tells a load's waiters that it has ended.
    fn wake(
        &mut self,
        tip: &mut Tip,
        load: &Load,
        failure: Option<Error>,
        ready: &mut VecDeque<Box<Job>>,
    ) {
        for &waiter in &load.waiters {
            let waiting = &mut self.waiting[waiter];
            waiting.pending_loads -= 1;
            if waiting.failure.is_none() {
                waiting.failure.clone_from(&failure);
            }
            if waiting.pending_loads == 0 {
                match self.waiting.remove(waiter) {
                    WaitingJob { job, failure: None, .. } => ready.push_back(job),
                    WaitingJob { job, failure: Some(error), .. } => fail(tip, job, error),
                }
            }
        }
    }

    /// Feeds a loaded model what it has missed, and makes it ready. If it has missed too much,
    /// this returns a further load instead.
    fn install(
        &self,
        tip: &mut Tip,
        id: SlotId,
        load: &Load,
        mut fold: Box<dyn Fold>,
    ) -> Result<Option<Load>> {
        let Some(CachedModel::Loading(missed)) = tip.cache.model_mut(id) else {
            // The slot is gone. The waiters will find the model missing, and ask again.
            drop_guarded(fold);
            return Ok(None);
        };
        let (model, next_load) = match &**missed {
            MissedRecords::Kept { records, .. } => {
                let feed = |stored| fold.feed(&self.log.types, &load.query, stored).map(drop);
                let fed = records.iter().try_for_each(feed);
                (CachedModel::Ready(keep_if(fed, fold)?), None)
            }
            MissedRecords::TooMany => {
                let span = Span { after: load.until, until: self.mark_durable(tip) };
                let model = CachedModel::loading(tip.cache.uncommitted(&load.query));
                (model, Some(self.spawn_load(id, load.query.clone(), span, fold)))
            }
        };
        if let Some(slot) = tip.cache.model_mut(id) {
            *slot = model;
        }
        Ok(next_load)
    }

    /// Cancels all loads, and gives back the jobs that waited for them.
    pub fn cancel_all(&mut self) -> impl Iterator<Item = Box<Job>> {
        self.loads.clear();
        self.waiting.drain().map(|waiting| waiting.job)
    }
}

/// Gives a model back if all went well. One that has panicked may do so again when it is dropped.
fn keep_if(result: Result<()>, fold: Box<dyn Fold>) -> Result<Box<dyn Fold>> {
    match result {
        Ok(()) => Ok(fold),
        Err(error) => {
            drop_guarded(fold);
            Err(error)
        }
    }
}

/// Lets go of a job's models.
pub(super) fn unpin(tip: &mut Tip, job: &mut Job) {
    job.pins.drain(..).for_each(|id| tip.cache.unpin(id));
}

/// Answers a job that cannot get its models. It is no repeat: a job with a key asks for models only
/// after the key has been looked up.
pub(super) fn fail(tip: &mut Tip, mut job: Box<Job>, error: Error) {
    unpin(tip, &mut job);
    job.reply(Answer::Failed(CommitError::NotWritten(error)));
}
