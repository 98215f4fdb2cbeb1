//! The consistency actor: it takes a turn, runs a batch of decisions in order, and commits them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::FutureExt;
use metrics::{counter, gauge, histogram};
use slab::Slab;
use tokio::sync::{Mutex, mpsc, watch};

use super::Models;
use super::cache::{Cache, SlotId};
use super::fold::Fold;
use super::handle::Settings;
use super::idempotency::{Keys, Success, unchecked};
use super::job::{Job, Outcome};
use super::query::{Asked, Attempt};
use crate::clock::Clock;
use crate::error::{Error, Result, guarded};
use crate::evolution::{Catalogue, CatalogueEntry};
use crate::log::Log;
use crate::raw::{Head, Position, Query, Span};
use crate::store::{Commit, CommitError, Turn};
use crate::worker::Worker;

/// A batch ends at either size, so that its sync can run while the next is decided.
const BATCH_JOBS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
const SLOW: Duration = Duration::from_millis(50);

pub(super) enum Message {
    Job(Box<Job>),
    Loaded(SlotId, Result<Box<dyn Fold>>),
    CommitFailed,
}

/// Bounded by the permits that jobs hold.
pub(super) type Inbox = mpsc::UnboundedSender<Message>;

/// A job that waits for models.
struct Waiting {
    job: Box<Job>,
    loads: usize,
    failure: Option<Error>,
}

#[derive(Default)]
struct Batch {
    commit: Commit,
    bytes: usize,
    /// How many models its decisions used.
    models: usize,
    outcomes: Vec<(Box<Job>, Outcome)>,
}

pub(super) struct Consistency {
    log: Arc<Log>,
    clock: Clock,
    inbox: Inbox,
    /// Shared with whichever actor replaces this one.
    messages: Arc<Mutex<mpsc::UnboundedReceiver<Message>>>,
    ready: VecDeque<Box<Job>>,
    waiting: Slab<Waiting>,
    /// Whether other jobs were under way beside the last one.
    is_busy: bool,
    /// False at the start and after a failed commit, when nothing below can be trusted.
    is_current: bool,
    /// The end of the log that the cache has seen, with events that are not durable yet.
    tip: Head,
    cache: Cache,
    catalogue: Catalogue,
    revision: u64,
    heads: watch::Receiver<Head>,
    keys: Keys,
    /// Records are cut from this, so that a batch takes few allocations.
    buffer: BytesMut,
}

#[async_trait]
impl Worker for Consistency {
    async fn step(&mut self) {
        let mut received = Vec::new();
        {
            let mut messages = self.messages.lock().await;
            if self.ready.is_empty() || !messages.is_empty() {
                // An idle node keeps up with the others, so that its next turn is a short one.
                let is_following = self.is_current && self.log.store.is_shared();
                tokio::select! {
                    biased;
                    _ = messages.recv_many(&mut received, 4 * BATCH_JOBS) => {}
                    () = self.log.beyond(Position(self.tip.position.0 + 1024)), if is_following => {}
                }
            }
            // The callers of the last batch are about to run. Letting them keeps batches whole,
            // where otherwise the first to come back would get a sync to itself.
            if self.is_busy && self.ready.len() + received.len() < BATCH_JOBS {
                tokio::task::yield_now().await;
                received.extend(std::iter::from_fn(|| messages.try_recv().ok()));
            }
        }
        for message in received {
            match message {
                Message::Job(job) => self.ready.push_back(job),
                Message::Loaded(id, fold) => self.cache.loaded(id, fold, self.tip.position),
                Message::CommitFailed => self.forget(),
            }
        }
        self.wake();
        if let Err(error) = self.run_batch().await {
            self.forget();
            self.wake();
            std::mem::take(&mut self.ready).into_iter().for_each(|mut job| {
                self.unpin(&mut job);
                let failure = unchecked(error.clone(), job.claim.is_some());
                job.answer(Outcome::Failed(failure));
            });
        }
        self.wake();
    }
}

impl Consistency {
    pub fn new(
        log: Arc<Log>,
        settings: &Settings,
        inbox: Inbox,
        messages: Arc<Mutex<mpsc::UnboundedReceiver<Message>>>,
    ) -> Self {
        Self {
            cache: Cache::new(log.clone(), inbox.clone(), settings.cache_bytes),
            clock: settings.clock.clone(),
            heads: log.store.watch(),
            log,
            inbox,
            messages,
            ready: VecDeque::new(),
            waiting: Slab::new(),
            is_busy: false,
            is_current: false,
            tip: Head::EMPTY,
            catalogue: Catalogue::default(),
            revision: 0,
            keys: Keys::default(),
            buffer: BytesMut::new(),
        }
    }

    /// An error means that no turn could be had, and nothing was decided.
    async fn run_batch(&mut self) -> Result<()> {
        if !self.is_current && !self.ready.is_empty() {
            self.start_afresh().await?;
        }
        if self.is_current {
            let seen = *self.heads.borrow();
            self.catch_up(seen).await?;
        }
        self.skip_to_decidable();
        if self.ready.is_empty() {
            return Ok(());
        }
        let turn = self.log.store.turn().await?;
        self.catch_up(turn.head()).await?;
        // This also trims the cache's tail, so it must run in every batch.
        let durable = self.cache.durable(self.tip.position);
        self.is_busy = self.ready.len() > 1 || durable < self.tip.position;
        let count = self.ready.len().min(BATCH_JOBS);
        let claims = self.ready.iter().take(count).filter_map(|job| job.claim.as_ref());
        let keys = claims.map(|claim| claim.key.clone()).collect();
        self.keys.begin(&*self.log.store, keys).await?;

        let mut batch = Batch { outcomes: Vec::with_capacity(count), ..Batch::default() };
        let mut left = count;
        while left > 0 {
            left -= 1;
            let Some(mut job) = self.ready.pop_front_if(|_| batch.bytes < BATCH_BYTES) else {
                break;
            };
            match self
                .decide(&mut job, &mut batch)
                .unwrap_or_else(|error| Attempt::Done(error.into()))
            {
                Attempt::Missing(asked) => left += usize::from(self.park(job, asked)),
                Attempt::Done(outcome) => {
                    self.unpin(&mut job);
                    batch.outcomes.push((job, outcome));
                }
            }
        }
        // A model is a hit unless it had to be put in the cache first.
        let misses = std::mem::take(&mut self.cache.misses);
        counter!("bailiwick_cache_misses_total").increment(misses as u64);
        counter!("bailiwick_cache_hits_total")
            .increment(batch.models.saturating_sub(misses) as u64);
        histogram!("bailiwick_batch_decisions").record(batch.outcomes.len() as f64);
        gauge!("bailiwick_queue_depth").set((self.ready.len() + self.waiting.len()) as f64);
        self.commit(turn, batch).await;
        Ok(())
    }

    async fn start_afresh(&mut self) -> Result<()> {
        // An earlier actor may have left commits under way, with keys and shapes in them.
        let turn = self.log.store.turn().await?;
        self.tip = turn.head();
        turn.commit(Commit::default()).await.await?;
        self.load_catalogue().await?;
        self.is_current = true;
        Ok(())
    }

    async fn load_catalogue(&mut self) -> Result<()> {
        let revision = self.log.store.catalogue_revision();
        self.catalogue = self.log.catalogue().await?;
        self.revision = revision;
        Ok(())
    }

    /// Drops all that may rest on events which were never stored.
    fn forget(&mut self) {
        self.is_current = false;
        self.keys = Keys::default();
        self.cache.clear();
    }

    /// Starts loads for the jobs at the front, so that no turn is taken only to find models missing.
    fn skip_to_decidable(&mut self) {
        // A repeat needs no models, and only a turn can tell whether it is one.
        while let Some(job) = self.ready.pop_front_if(|job| job.claim.is_none()) {
            match Models::attempt(&self.cache, |models| job.work.ask(models)) {
                Ok(Attempt::Missing(asked)) => drop(self.park(job, asked)),
                _ => return self.ready.push_front(job),
            }
        }
    }

    /// Feeds the cache what other nodes have appended.
    async fn catch_up(&mut self, head: Head) -> Result<()> {
        if self.log.store.catalogue_revision() > self.revision {
            self.load_catalogue().await?;
        }
        if head.position <= self.tip.position {
            return Ok(());
        }
        let span = Span { after: self.tip.position, until: head.position };
        let mut reader = self.log.reader(&Query::all(), span);
        while !self.cache.is_empty()
            && let Some(page) = reader.next().await?
        {
            // These are stored, whatever a fold makes of them. It fails again when it is loaded.
            if self.cache.apply(&page).is_err() {
                self.cache.clear();
            }
            self.tip = page.last().map_or(Ok(self.tip), |last| last.head())?;
            self.cache.durable(self.tip.position);
        }
        self.tip = head;
        Ok(())
    }

    fn decide(&mut self, job: &mut Job, batch: &mut Batch) -> Result<Attempt<Outcome>> {
        let _entered = job.span.enter();
        if let Some(first) =
            job.claim.as_ref().map(|claim| self.keys.first(claim)).transpose()?.flatten()
        {
            return Ok(Attempt::Done(Outcome::Repeat(first, Ok(Vec::new()))));
        }
        job.context.head = self.tip.position;
        job.context.now = self.tip.next_time(guarded(|| Ok(self.clock.now()))?);
        let start = Instant::now();
        let attempt = Models::attempt(&self.cache, |models| {
            job.work.run(models, &job.context).map(|()| models.report(&job.span))
        });
        if start.elapsed() > SLOW {
            tracing::warn!(decider = job.work.name(), elapsed = ?start.elapsed(), "a slow decision has held up all others");
        }
        match attempt? {
            Attempt::Done(models) => batch.models += models,
            Attempt::Missing(asked) => return Ok(Attempt::Missing(asked)),
        }
        let mut success = Success { end: Head { time: job.context.now, ..self.tip }, events: 0 };
        if let Some(encoded) = job
            .work
            .encode(&job.context, &self.log.types, &self.catalogue, &mut self.buffer)
            .transpose()?
        {
            self.cache.apply(&encoded.records)?;
            // Nothing fails from here on.
            if let Some(last) = encoded.records.last() {
                success = Success {
                    end: Head { position: last.position, ..success.end },
                    events: encoded.records.len() as u32,
                };
                self.tip = success.end;
            }
            batch.bytes += encoded.records.iter().map(|record| record.bytes.len()).sum::<usize>();
            batch.commit.records.extend(encoded.records);
            batch.commit.state.extend(encoded.grown.iter().map(CatalogueEntry::to_state));
            self.catalogue.extend(encoded.grown);
            if let Some(claim) = &job.claim {
                self.keys.store(claim, success, &mut batch.commit);
            }
        }
        Ok(Attempt::Done(Outcome::Decided(success)))
    }

    /// Commits a batch, and has its jobs answered once it is durable. That goes for refusals too:
    /// they may rest on events of this batch or an earlier one.
    async fn commit(&mut self, turn: Box<dyn Turn>, Batch { commit, outcomes, .. }: Batch) {
        let mut durable = turn.commit(Commit { callers: outcomes.len(), ..commit }).await;
        let on_durable = self.keys.on_durable();
        let log = self.log.clone();
        let answer = move |result: &Result<(), CommitError>| {
            if result.is_ok() {
                on_durable();
            }
            outcomes.into_iter().for_each(|(job, outcome)| {
                let outcome = outcome.given(result, &job);
                job.conclude(outcome, &log);
            });
        };
        if let Some(result) = (&mut durable).now_or_never() {
            answer(&result);
            return result.unwrap_or_else(|_| self.forget());
        }
        let inbox = self.inbox.clone();
        tokio::spawn(async move {
            let result = durable.await;
            if result.is_err() {
                let _ = inbox.send(Message::CommitFailed);
            }
            answer(&result);
        });
    }

    /// Starts the loads that a job lacks, and pins all its models until it has run. True if there
    /// was nothing to wait for: the job is then back at the front.
    fn park(&mut self, mut job: Box<Job>, asked: Asked) -> bool {
        let waiter = self.waiting.vacant_key();
        let earlier_pins = std::mem::take(&mut job.pins);
        let mut loads = 0;
        let mut failure = None;
        job.pins.extend(asked.found);
        for (key, fold) in asked.wanted {
            match self.cache.load(&key, fold, self.tip.position, waiter) {
                Ok((id, is_loading)) => {
                    job.pins.push(id);
                    loads += usize::from(is_loading);
                }
                Err(error) => failure = Some(error),
            }
        }
        job.pins.iter().for_each(|id| self.cache.pin(*id));
        earlier_pins.into_iter().for_each(|id| self.cache.unpin(id));
        let is_ready = loads == 0 && failure.is_none();
        match (loads, failure) {
            (0, None) => self.ready.push_front(job),
            (0, Some(error)) => self.fail(job, error),
            (_, failure) => drop(self.waiting.insert(Waiting { job, loads, failure })),
        }
        is_ready
    }

    /// Moves on the jobs whose last load has ended.
    fn wake(&mut self) {
        while !self.cache.woken.is_empty() {
            for (waiter, failure) in std::mem::take(&mut self.cache.woken) {
                let waiting = &mut self.waiting[waiter];
                waiting.failure = waiting.failure.take().or(failure);
                waiting.loads -= 1;
                if waiting.loads == 0 {
                    match self.waiting.remove(waiter) {
                        Waiting { job, failure: Some(error), .. } => self.fail(job, error),
                        Waiting { job, .. } => self.ready.push_back(job),
                    }
                }
            }
        }
    }

    fn fail(&mut self, mut job: Box<Job>, error: Error) {
        self.unpin(&mut job);
        job.answer(error.into());
    }

    fn unpin(&mut self, job: &mut Job) {
        job.pins.drain(..).for_each(|id| self.cache.unpin(id));
    }
}
