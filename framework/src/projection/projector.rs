//! The projector actor: it folds, stores, rebuilds and verifies one projection.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};

use super::Projection;
use super::generation_fold::{GenerationFold, Halt};
use super::manifest::{self, Failure, Finding, Generation, Layout, Manifest};
use super::rows::{self, describe};
use super::view_reader::{RowSource, ViewReader};
use crate::actor::{Offloader, Worker};
use crate::error::{Error, Result, guarded};
use crate::event::canonical;
use crate::log::Log;
use crate::raw::Position;
use crate::raw::record::to_bytes;
use crate::real_time::{sleep, sleep_until};
use crate::store::{Document, Range, StateBatch, StateKey};

/// Rows that are deleted, or compared, at a time.
const CHUNK: usize = 4096;

pub(super) struct ProjectorActor<P: Projection> {
    view_reader: Arc<ViewReader<P>>,
    /// `None` while another node has the projection, or all must be read from the store again.
    owned: Option<Ownership<P>>,
    /// A failure that is stored once all that comes before its append has been, and where that ends.
    failing: Option<(Failure, Position)>,
    /// While another node has the projection: the header that readers have been told of.
    published: Option<Bytes>,
}

struct Ownership<P: Projection> {
    manifest: Document<Manifest>,
    /// Only where the live generation comes from this very code. Any other stands still.
    live: Option<GenerationFold<P>>,
    next: Option<GenerationFold<P>>,
    save_at: Instant,
}

#[async_trait]
impl<P: Projection> Worker for ProjectorActor<P> {
    async fn step(&mut self) {
        self.idle().await;
    }

    async fn work(&mut self) {
        let outcome = match self.owned.take() {
            Some(owned) => self.advance(owned).await,
            None => self.acquire().await,
        };
        match outcome {
            Ok(owned) => self.owned = owned,
            Err(halt) => self.halt(halt).await,
        }
    }

    async fn finish(&mut self) {
        if let Some(mut owned) = self.owned.take() {
            let _ = owned.save(&self.view_reader).await;
        }
    }
}

impl<P: Projection> ProjectorActor<P> {
    pub fn new(view_reader: Arc<ViewReader<P>>) -> Self {
        Self { view_reader, owned: None, failing: None, published: None }
    }

    async fn acquire(&mut self) -> Result<Option<Ownership<P>>, Halt> {
        let ViewReader { log, fingerprint, .. } = &*self.view_reader;
        let mut document = Document::<Manifest>::load(&*log.store, Manifest::key(P::NAME)).await?;
        let manifest = &mut document.value;
        // In a rolling deploy, a higher version does not wait for the old owner to go.
        let is_newer = manifest
            .generations()
            .map(|generation| generation.version)
            .max()
            .is_some_and(|newest| newest < P::VERSION);
        if !log.node.may_own(manifest.owner.filter(|_| !is_newer)).await? {
            let now = Some(to_bytes(manifest));
            if std::mem::replace(&mut self.published, now.clone()) != now {
                self.view_reader.publish(RowSource::Store);
            }
            log.node.next_poll().await;
            return Ok(None);
        }
        self.published = None;
        // A new run may have new code, so it tries again.
        if manifest.owner.replace(log.node.id) != Some(log.node.id) {
            manifest.failure = None;
        }
        let live = self.fold(manifest.live.as_ref()).await?;
        let mut next = self.fold(manifest.next.as_ref()).await?;
        let is_verifying = manifest.verification.is_some();
        if std::mem::take(&mut manifest.wants_rebuild)
            || (live.is_none() && (next.is_none() || is_verifying))
        {
            manifest.begin_next(*fingerprint, P::VERSION);
            next = self.fold(manifest.next.as_ref()).await?;
        } else if next.is_none() {
            manifest.discard_next();
        }
        let is_saved = document.save(&*log.store, StateBatch::default()).await?;
        let owned = Ownership { manifest: document, live, next, save_at: Instant::now() };
        self.publish(&owned);
        Ok(is_saved.then_some(owned))
    }

    /// A fold for a generation, if this code can carry it on.
    async fn fold(&self, generation: Option<&Generation>) -> Result<Option<GenerationFold<P>>> {
        let Some(generation) =
            generation.filter(|it| it.fingerprint == self.view_reader.fingerprint)
        else {
            return Ok(None);
        };
        let layout = self.view_reader.layout(generation).await?;
        Ok(layout.map(|layout: Layout| GenerationFold::new(generation, layout)))
    }

    fn publish(&self, owned: &Ownership<P>) {
        self.view_reader.publish(match &owned.live {
            _ if self.failing.is_some() => RowSource::Nowhere,
            Some(live) if owned.manifest.value.failure.is_none() => {
                RowSource::Memory(live.folded.clone(), live.position)
            }
            _ => RowSource::Store,
        });
    }

    async fn advance(&mut self, mut owned: Ownership<P>) -> Result<Option<Ownership<P>>, Halt> {
        let ViewReader { log, query, changed_signal, fingerprint, .. } = &*self.view_reader;
        if (changed_signal.take() && owned.manifest.is_outdated(&*log.store).await?)
            || !log.node.holds_lease()
        {
            self.view_reader.publish(RowSource::Nowhere);
            return Ok(None);
        }
        if owned.manifest.value.failure.is_some() {
            return Ok(Some(owned));
        }
        let head = log.seen().await?;
        let target = self.failing.as_ref().map_or(head, |(_, before)| *before);
        if let Some(live) = &mut owned.live {
            live.advance(log, query, target).await?;
        }
        self.publish(&owned);
        let manifest = &mut owned.manifest.value;
        if manifest.next.is_none() && manifest.wanted_verification > manifest.verified.0 {
            manifest.begin_next(*fingerprint, P::VERSION);
            manifest.verification = Some(manifest.wanted_verification);
            owned.next = self.fold(manifest.next.as_ref()).await?;
        }
        let goal = owned.live.as_ref().map_or(target, |live| live.position);
        if let Some(next) = &mut owned.next {
            match (next.advance(log, query, goal.min(target)).await, manifest.verification) {
                // A failure in scratch space is the verification's result, and stops nothing.
                (Err(Halt::Failed(failure)), Some(number)) => {
                    manifest.verified = (number, Some(Finding::Failed(failure)));
                    owned.next = None;
                    manifest.discard_next();
                }
                (advanced, _) => advanced?,
            }
        }

        let has_failed =
            self.failing.is_some() && owned.folds().take(1).all(|fold| fold.position >= target);
        let has_arrived =
            self.failing.is_none() && owned.next.as_ref().is_some_and(|next| next.position >= goal);
        if has_failed {
            owned.manifest.value.failure =
                self.failing.as_ref().map(|(failure, _)| failure.clone());
        }
        let is_due = has_failed
            || has_arrived
            || (Instant::now() >= owned.save_at && owned.saves_by_time(log))
            || owned.folds().any(|fold| fold.is_full);
        let is_current = (!is_due || owned.save(&self.view_reader).await?)
            && (!has_arrived || owned.conclude(&self.view_reader).await?)
            && owned.collect_garbage(&self.view_reader).await?;
        if has_failed && is_current {
            self.failing = None;
        }
        self.publish(&owned);
        Ok(is_current.then_some(owned))
    }

    async fn halt(&mut self, halt: Halt) {
        self.published = None;
        let log = &self.view_reader.log;
        let error = match halt {
            Halt::Store(error) => error,
            Halt::Failed(failure) => {
                self.view_reader.publish(RowSource::Nowhere);
                tracing::error!(projection = P::NAME, position = %failure.position, cause = failure.cause, "the projection has stopped");
                match log
                    .store
                    .record(failure.position)
                    .await
                    .and_then(|stored| stored.append_start())
                {
                    Ok(start) => return self.failing = Some((failure, start.previous())),
                    Err(error) => error,
                }
            }
        };
        tracing::warn!(projection = P::NAME, %error, "the projector will try again");
        // A node that is merely out of date can still serve what a newer one stores.
        self.view_reader.publish(if matches!(error, Error::Schema(_)) {
            RowSource::Store
        } else {
            RowSource::Failed(error)
        });
        sleep(Duration::from_millis(500)).await;
    }

    /// Waits until there is something to do.
    async fn idle(&self) {
        let (Some(owned), ViewReader { log, changed_signal, .. }) =
            (&self.owned, &*self.view_reader)
        else {
            return;
        };
        let manifest = &owned.manifest.value;
        let is_running = manifest.failure.is_none();
        let is_wanted = manifest.wanted_verification > manifest.verified.0;
        if is_running
            && (manifest.next.is_some()
                || !manifest.garbage.is_empty()
                || self.failing.is_some()
                || is_wanted)
        {
            return;
        }
        let position = owned.live.as_ref().map_or(Position::MAX, |live| live.position);
        let is_unsaved = manifest.live.as_ref().is_some_and(|live| live.checkpoint < position);
        tokio::select! {
            () = log.beyond(position), if is_running => {}
            () = sleep_until(owned.save_at), if is_running && is_unsaved && owned.saves_by_time(log) => {}
            () = changed_signal.wait() => {}
            () = log.node.next_poll() => changed_signal.set(),
        }
    }
}

impl<P: Projection> Ownership<P> {
    fn folds(&self) -> impl Iterator<Item = &GenerationFold<P>> {
        self.live.iter().chain(&self.next)
    }

    /// Whether the passing of time is reason enough for a save. Where no other node reads the stored
    /// states, a save only spares folding the events again after a crash.
    fn saves_by_time(&self, log: &Log) -> bool {
        log.store.is_shared() || self.folds().all(|fold| fold.is_worth_saving)
    }

    /// Stores the folds with their checkpoints. False if someone else has changed the header.
    async fn save(&mut self, view_reader: &ViewReader<P>) -> Result<bool, Halt> {
        let start = Instant::now();
        let store = &*view_reader.log.store;
        let Manifest { live, next, .. } = &mut self.manifest.value;
        let mut batch = StateBatch::default();
        let mut written = Vec::new();
        for (fold, generation) in [(&mut self.live, live), (&mut self.next, next)] {
            if let (Some(fold), Some(generation)) = (fold, generation) {
                let sizes = fold.write(generation, &mut batch).await?;
                written.push((fold, sizes));
            }
        }
        if !self.manifest.save(store, batch).await? {
            return Ok(false);
        }
        for (fold, sizes) in written {
            fold.written(sizes).await;
        }
        // Other nodes see only what is stored, so there it must be soon. Either way, storing takes
        // at most a fifth of the time.
        let pause = Duration::from_millis(if store.is_shared() { 5 } else { 500 });
        self.save_at = Instant::now() + pause.max(4 * start.elapsed());
        Ok(true)
    }

    /// The next generation has caught up and is stored: it goes live, or is compared.
    async fn conclude(&mut self, view_reader: &ViewReader<P>) -> Result<bool> {
        let manifest = &mut self.manifest.value;
        match (manifest.verification, &manifest.live, &manifest.next) {
            (Some(number), Some(live), Some(next)) => {
                manifest.verified = (
                    number,
                    first_difference(view_reader, live.number, next.number)
                        .await?
                        .map(Finding::Differs),
                );
                self.next = None;
            }
            _ => {
                std::mem::swap(&mut manifest.live, &mut manifest.next);
                self.live = self.next.take();
            }
        }
        manifest.discard_next();
        self.manifest.save(&*view_reader.log.store, StateBatch::default()).await
    }

    async fn collect_garbage(&mut self, view_reader: &ViewReader<P>) -> Result<bool> {
        let store = &*view_reader.log.store;
        let garbage = &mut self.manifest.value.garbage;
        let Some((generation, from)) = garbage.last_mut() else { return Ok(true) };
        let range = Range { limit: CHUNK, ..Range::prefix(manifest::prefix(P::NAME, *generation)) };
        // Going on from the last key saves stepping over all that has been deleted.
        let entries = store
            .range(Range { from: range.from.clone().max(StateKey(from.clone())), ..range })
            .await?;
        match entries.last() {
            Some((last, _)) => from.clone_from(&last.0),
            None => drop(garbage.pop()),
        }
        let writes = entries.into_iter().map(|(key, _)| (key, None)).collect();
        self.manifest.save(store, StateBatch { writes, ..StateBatch::default() }).await
    }
}

/// The first key whose state differs between two stored generations.
async fn first_difference<P: Projection>(
    view_reader: &ViewReader<P>,
    one: u64,
    other: u64,
) -> Result<Option<String>> {
    let mut ranges = [one, other].map(|generation| Range {
        limit: CHUNK,
        ..Range::prefix(manifest::rows_prefix(P::NAME, generation))
    });
    let start = ranges[0].from.0.len();
    let mut offloader = Offloader::on_probation();
    loop {
        let ones = view_reader.log.store.range(ranges[0].clone()).await?;
        let others = view_reader.log.store.range(ranges[1].clone()).await?;
        let last_keys = ones.last().zip(others.last());
        let next_keys =
            last_keys.map(|(one, other)| [one, other].map(|(key, _)| key.clone().bytes([0])));
        let compare = move |(): &mut (), pair: EitherOrBoth<_>| {
            let (one, other) = pair.left_and_right();
            let pair = one.into_iter().chain(other).collect_vec();
            difference::<P>(&pair, start)
                .transpose()
                .map_or(ControlFlow::Continue(()), ControlFlow::Break)
        };
        if let ((), Some(found)) =
            offloader.fold(ones.into_iter().zip_longest(others), (), compare).await?
        {
            return found.map(Some);
        }
        let Some([one, other]) = next_keys else { return Ok(None) };
        ranges[0].from = one;
        ranges[1].from = other;
    }
}

/// Describes the lower key of two stored rows that differ, or that of a row without a counterpart.
/// A row's own key begins at the index `start`.
fn difference<P: Projection>(pair: &[(StateKey, Bytes)], start: usize) -> Result<Option<String>> {
    let pair = pair.iter().map(|(key, row)| (&key.0[start..], row)).sorted().collect_vec();
    let digest = |row: &[u8]| guarded(|| canonical::digest(&rows::read::<P>(row)?.state));
    // Equal states can have other bytes, where a hash map was written in another order.
    if matches!(pair[..], [a, b] if a.0 == b.0 && (a.1 == b.1 || digest(a.1)? == digest(b.1)?)) {
        return Ok(None);
    }
    Ok(Some(describe(&rows::read::<P>(pair[0].1)?.key)))
}
