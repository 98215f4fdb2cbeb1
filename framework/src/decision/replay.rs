//! Folding a model from the log, in bounded memory and without holding up the runtime.
//!
//! Most loads are short: a few pages, each folded at once on the task that read it. A load that
//! needs more pages or more time is long. Each kind has its own permits, so short loads never wait
//! for long ones, and the permits bound the pages and the unfinished models in memory.
//!
//! What a fold has not done of a page within [`INLINE_FOLD_TIME`] goes on on a blocking thread.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{spawn_blocking, yield_now};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::fold::{Fold, Folded, KnownSets, ModelKey, emptied, keep_if};
use super::model::Evolve;
use crate::actor::TimeSlice;
use crate::error::{Result, guarded, joined};
use crate::log::Log;
use crate::raw::{Position, Query, Span, Stored};
use crate::store::Reader;

/// How many short loads run at once. It is enough for the 64 clients of the benchmark `pg-64`, each
/// with two models, to share one statement.
const SHORT_LOADS: usize = 128;

/// How many long loads run at once. Each can take a core, so more would end no sooner.
const LONG_LOADS: usize = 16;

/// A short load has at most this many pages. With more, a load that has to start again loses more.
const SHORT_LOAD_PAGES: usize = 4;

/// How long a page is folded on a thread of the runtime. An ordinary fold needs a tenth of this.
const INLINE_FOLD_TIME: Duration = Duration::from_millis(1);

/// A model of this size keeps its load's permit until it has been used. Smaller ones need no bound
/// besides `max_in_flight`, and would only make batches smaller.
const LARGE_MODEL_BYTES: usize = 8 << 10;

/// The permits of all loads of an app.
pub(super) struct LoadPermits {
    short: Arc<Semaphore>,
    long: Arc<Semaphore>,
}

impl LoadPermits {
    pub fn new() -> Self {
        Self {
            short: Arc::new(Semaphore::new(SHORT_LOADS)),
            long: Arc::new(Semaphore::new(LONG_LOADS)),
        }
    }

    pub async fn short(&self) -> OwnedSemaphorePermit {
        self.short.clone().acquire_owned().await.expect("it is never closed")
    }

    async fn long(&self) -> OwnedSemaphorePermit {
        self.long.clone().acquire_owned().await.expect("it is never closed")
    }
}

/// The result of a load.
pub(super) struct Loaded {
    pub fold: Box<dyn Fold>,
    /// The load's permit, if the model is large. It keeps loads from running far ahead of decisions.
    pub permit: Option<OwnedSemaphorePermit>,
}

/// A fold on its way through a durable span.
pub(super) struct Replay {
    log: Arc<Log>,
    query: Query,
    span: Span,
    fold: Box<dyn Fold>,
    reader: Reader,
    /// The records that have been read and not fed yet.
    page: std::vec::IntoIter<Stored>,
    /// Whether a fold that wants only the newest match has had it.
    has_newest_match: bool,
}

impl Replay {
    pub fn new(log: Arc<Log>, query: Query, span: Span, fold: Box<dyn Fold>) -> Self {
        // A page may end inside an append, since a whole one can have 64 MiB.
        let reader = log.reader(&query, span).in_small_pages();
        let reader = if fold.is_last() {
            reader.backwards(true).expecting(1)
        } else {
            reader.expecting(usize::MAX)
        };
        Self { log, query, span, fold, reader, page: Default::default(), has_newest_match: false }
    }

    /// Runs it to its end. Call it on a task of its own, since it holds permits that others need.
    pub async fn load(mut self, permits: &LoadPermits) -> Result<Loaded> {
        let permit = permits.short().await;
        let result = self.run_while_short().await;
        let replay = keep_if(result, self)?;
        if replay.is_done() {
            return Ok(replay.into_loaded(permit));
        }
        drop(permit);
        Box::pin(replay.run_long(permits)).await
    }

    /// Goes on until it is done, or has turned out to be long.
    async fn run_while_short(&mut self) -> Result<()> {
        for _ in 0..SHORT_LOAD_PAGES {
            self.next_page().await?;
            if self.is_done() || self.is_inside_page() {
                break;
            }
            yield_now().await;
        }
        Ok(())
    }

    async fn run_long(mut self, permits: &LoadPermits) -> Result<Loaded> {
        let permit = match permits.long.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) if self.continues_a_load() => permits.long().await,
            Err(_) => {
                // Any number of loads can wait here, so they must hold neither a page nor a model.
                self = self.restarted()?;
                permits.long().await
            }
        };
        while !self.is_done() {
            if self.is_inside_page() {
                self = self.finish_page_on_thread().await?;
            } else {
                // A long load shares its thread with small decisions.
                yield_now().await;
                let result = self.next_page().await;
                self = keep_if(result, self)?;
            }
        }
        Ok(self.into_loaded(permit))
    }

    /// Whether the fold holds events from before the span, which starting again would lose.
    fn continues_a_load(&self) -> bool {
        self.span.after > self.fold.after()
    }

    fn restarted(self) -> Result<Self> {
        let Self { log, query, span, fold, .. } = self;
        Ok(Self::new(log, query, span, emptied(fold)?))
    }

    /// Reads a page, and feeds as much of it as fits in [`INLINE_FOLD_TIME`].
    async fn next_page(&mut self) -> Result<()> {
        self.page = self.reader.next().await?.unwrap_or_default().into_iter();
        let mut slice = TimeSlice::start(INLINE_FOLD_TIME);
        self.feed_until(|| slice.is_over())
    }

    async fn finish_page_on_thread(mut self) -> Result<Self> {
        // A blocking task cannot be aborted, so it looks for itself whether it is still wanted.
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();
        let feed = move || {
            let result = self.feed_until(|| cancelled.is_cancelled());
            keep_if(result, self)
        };
        joined(spawn_blocking(feed).await)
    }

    /// Feeds the page's records, and asks after each whether to stop.
    fn feed_until(&mut self, mut should_stop: impl FnMut() -> bool) -> Result<()> {
        let wants_last_only = self.fold.is_last();
        for stored in &mut self.page {
            let matched = self.fold.feed(&self.log.types, &self.query, &stored)?;
            self.has_newest_match = matched && wants_last_only;
            if self.has_newest_match || should_stop() {
                break;
            }
        }
        Ok(())
    }

    fn is_inside_page(&self) -> bool {
        !self.page.as_slice().is_empty()
    }

    fn is_done(&self) -> bool {
        self.has_newest_match || (self.reader.is_done() && !self.is_inside_page())
    }

    fn into_loaded(self, permit: OwnedSemaphorePermit) -> Loaded {
        let weight = guarded(|| Ok(self.fold.weight())).ok().flatten();
        let is_large = weight.is_some_and(|bytes| bytes >= LARGE_MODEL_BYTES);
        Loaded { fold: self.fold, permit: is_large.then_some(permit) }
    }
}

/// Folds a model up to a durable position, without the cache.
///
/// This runs in the caller's future, which may be left unpolled and so must hold no permit. A short
/// load takes none, and a long one moves to a task of its own.
pub(super) async fn fold_afresh<M: Evolve>(
    log: &Arc<Log>,
    permits: &Arc<LoadPermits>,
    key: M::Key,
    until: Position,
) -> Result<M> {
    let tags = guarded(|| Ok(ModelKey::of::<M>(&key).tags))?;
    let fold = guarded(|| Ok(Folded::<M>::new(key)))?;
    let query = fold.query(&log.types, &mut KnownSets::default(), &tags)?;
    let mut replay = Replay::new(log.clone(), query, Span::up_to(until), Box::new(fold));
    let result = replay.run_while_short().await;
    let replay = keep_if(result, replay)?;
    let fold: Box<dyn Any> = if replay.is_done() {
        replay.fold
    } else {
        let permits = permits.clone();
        let task = tokio::spawn(async move { Ok(replay.run_long(&permits).await?.fold) });
        joined(AbortOnDropHandle::new(task).await)?
    };
    Ok(fold.downcast::<Folded<M>>().expect("it is the fold that went in").model)
}
