//! Reading a projection: from the projector's memory on its own node, and from the store elsewhere.
//!
//! A caller may stop polling a read at any point. So no caller's future holds the lock on the
//! projector's memory, or a connection, across an await. What needs to runs in a task of its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, watch};
use tokio_util::task::AbortOnDropHandle;

use super::format_1::has_present_keys;
use super::generation::{Checkpoint, GenerationKeys, Layout};
use super::generation_fold::FoldedRows;
use super::manifest::{GenerationId, Manifest, Trust};
use super::read_lock::read_lock;
use super::rows::RowKey;
use super::snapshot::{ANY_POSITION, Snapshot};
use super::{Projection, Throttle, rows};
use crate::actor::Offloader;
use crate::error::{Error, Result, guarded, joined};
use crate::follow::Follower;
use crate::log::Log;
use crate::raw::record::from_bytes;
use crate::raw::{Position, Query};
use crate::real_time::{sleep, timeout_at};
use crate::store::{Range, StateKey};

/// Where readers find the states.
#[derive(Clone)]
pub(super) enum RowSource<P: Projection> {
    /// The projector is about to say.
    Nowhere,
    Memory {
        folded: Arc<RwLock<FoldedRows<P>>>,
        /// How far it had come when it was published.
        position: Position,
        /// Whether it is not to answer a reader who waits for a position.
        awaits_check: bool,
    },
    Store,
    Failed(Error),
}

impl<P: Projection> RowSource<P> {
    fn is_same_as(&self, other: &Self) -> bool {
        let memory = |source: &Self| match source {
            Self::Memory { folded, position, awaits_check } => {
                Some((Arc::as_ptr(folded), *position, *awaits_check))
            }
            _ => None,
        };
        discriminant(self) == discriminant(other) && memory(self) == memory(other)
    }
}

/// What a reader requires.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wait {
    pub position: Position,
    pub timeout: Duration,
}

/// Changes whenever a state may have: its generation, and the position of its last event.
pub(crate) type Stamp = (GenerationId, Position);

pub(crate) struct ViewReader<P: Projection> {
    pub(super) follower: Arc<Follower<Manifest>>,
    pub(super) query: Arc<Query>,
    pub(super) throttle: Arc<Throttle>,
    /// The app's runtime. A caller's may stop running our tasks while the app goes on.
    runtime: Handle,
    source: watch::Sender<RowSource<P>>,
    /// As much as readers may have seen, in this run or an earlier one. No view goes back from it.
    floor: AtomicU64,
    /// The generations of the last snapshot. With each, the witness count of the last layout that
    /// was checked, and whether that fits.
    generations: Mutex<HashMap<GenerationId, Option<(usize, bool)>>>,
}

/// A projection whose type is known only at run time.
pub(crate) trait RegisteredProjection: Any + Send + Sync {
    fn follower(&self) -> &Follower<Manifest>;

    /// How far it is in this node's memory.
    fn position(&self) -> Option<Position>;
}

impl<P: Projection> RegisteredProjection for ViewReader<P> {
    fn follower(&self) -> &Follower<Manifest> {
        &self.follower
    }

    fn position(&self) -> Option<Position> {
        if let RowSource::Memory { position, .. } = *self.source.borrow() {
            Some(position)
        } else {
            None
        }
    }
}

impl<P: Projection> ViewReader<P> {
    pub(super) fn new(
        follower: Arc<Follower<Manifest>>,
        query: Query,
        throttle: Arc<Throttle>,
    ) -> Self {
        let head = follower.log.store.watch().borrow().position;
        Self {
            follower,
            query: Arc::new(query),
            throttle,
            runtime: Handle::current(),
            source: watch::Sender::new(RowSource::Nowhere),
            floor: head.0.into(),
            generations: Mutex::default(),
        }
    }

    pub(super) fn log(&self) -> &Log {
        &self.follower.log
    }

    /// Wakes all readers who wait.
    pub(super) fn publish(&self, source: RowSource<P>) {
        if let RowSource::Memory { position, .. } = source {
            self.floor.fetch_max(position.0, Ordering::Relaxed);
        }
        self.source.send_replace(source);
    }

    pub(super) fn publish_if_new(&self, source: RowSource<P>) {
        let is_known = self.source.borrow().is_same_as(&source);
        if !is_known {
            self.publish(source);
        }
    }

    fn floor(&self) -> Position {
        Position(self.floor.load(Ordering::Relaxed))
    }

    fn keys(&self, generation: GenerationId) -> GenerationKeys {
        GenerationKeys::new(&self.follower.id, generation)
    }

    pub(super) async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.snapshot_with(None).await?.0)
    }

    /// See [`Snapshot::load`].
    async fn snapshot_with(&self, extra: Option<StateKey>) -> Result<(Snapshot, Option<Bytes>)> {
        let follower = self.follower.clone();
        let expected = self.generations.lock().keys().copied().collect();
        let load = async move {
            Snapshot::load(&*follower.log.store, &follower.id, expected, extra).await
        };
        let (snapshot, extra) = self.ask_store(load).await?;
        let mut known = self.generations.lock();
        let with_check = |id| (id, known.get(&id).copied().flatten());
        *known = snapshot.manifest().generations().map(with_check).collect();
        Ok((snapshot, extra))
    }

    /// A generation's layout, if this code can read its rows.
    pub(super) async fn layout(
        &self,
        generation: GenerationId,
        checkpoint: Checkpoint,
    ) -> Result<Option<Layout>> {
        let store = self.log().store.clone();
        let key = self.keys(generation).layout();
        let stored = self.ask_store(async move { store.get_one(key).await }).await?;
        let layout: Layout = stored.as_deref().map(from_bytes).transpose()?.unwrap_or_default();
        Ok((layout.witnesses.len() >= checkpoint.witnesses && layout.fits::<P>()).then_some(layout))
    }

    pub(super) async fn fits(&self, snapshot: &Snapshot, generation: GenerationId) -> Result<bool> {
        let checkpoint = snapshot.checkpoint(generation);
        let checked = self.generations.lock().get(&generation).copied().flatten();
        if let Some((_, fits)) = checked.filter(|(witnesses, _)| *witnesses == checkpoint.witnesses)
        {
            return Ok(fits);
        }
        let mut fits = self.layout(generation, checkpoint).await?.is_some();
        if fits && checkpoint.writer.is_none() {
            let store = self.log().store.clone();
            let prefix = self.keys(generation).rows();
            fits =
                self.ask_store(async move { has_present_keys::<P>(&*store, prefix).await }).await?;
        }
        self.generations.lock().insert(generation, Some((checkpoint.witnesses, fits)));
        Ok(fits)
    }

    /// The stored generation that answers a reader who waits for this position.
    pub(super) async fn usable(
        &self,
        snapshot: &Snapshot,
        position: Position,
    ) -> Result<Option<GenerationId>> {
        let release = self.follower.release;
        snapshot.lineage(release).map_or(Ok(()), |lineage| lineage.check(P::NAME))?;
        for generation in snapshot.candidates(release, position) {
            if self.fits(snapshot, generation).await? {
                return Ok(Some(generation));
            }
        }
        Ok(None)
    }

    /// See [`Log::head`].
    pub async fn head(&self) -> Result<Position> {
        let log = self.follower.log.clone();
        self.ask_store(async move { log.head().await }).await
    }

    /// A call to a shared store holds one of a few connections, which the projector needs too.
    async fn ask_store<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        if self.log().store.is_shared() { self.in_task(call).await } else { call.await }
    }

    /// Waits until something may have changed. The projector says so, on any node; but one who
    /// waits for another node's progress does better to look often.
    async fn changed(
        &self,
        sources: &mut watch::Receiver<RowSource<P>>,
        is_urgent: bool,
    ) -> Result<()> {
        let is_remote = is_urgent
            && self.log().store.is_shared()
            && matches!(*sources.borrow(), RowSource::Store);
        tokio::select! {
            _ = sources.changed() => Ok(()),
            () = sleep(Duration::from_millis(5)), if is_remote => Ok(()),
            () = self.log().closed.cancelled() => Err(Error::Closed),
        }
    }

    /// Waits until `read` gives something. It gets the generation to read and, on the projector's
    /// node, what is newer in memory; stored rows count only if that generation is still live.
    async fn serve<R: ViewRead<P>>(&self, wait: Wait, read: &mut R) -> Result<R::Output> {
        const FOR_EVER: Duration = Duration::from_secs(1 << 30);
        let mut sources = self.source.subscribe();
        let deadline = Instant::now() + wait.timeout.min(FOR_EVER);
        loop {
            let source = sources.borrow_and_update().clone();
            let result = match source {
                _ if self.log().closed.is_cancelled() => return Err(Error::Closed),
                RowSource::Failed(error) => return Err(error),
                RowSource::Memory { folded, position, awaits_check }
                    if position >= wait.position.max(self.floor())
                        && (!awaits_check || wait.position == Position::ZERO) =>
                {
                    let locked = timeout_at(deadline, read_lock(&folded, &self.runtime));
                    let Ok(folded) = locked.await else { break };
                    let folded = folded?;
                    if folded.is_sound {
                        read.read(self, folded.generation, Some(folded), Position::ZERO).await?
                    } else {
                        None
                    }
                }
                RowSource::Memory { .. } | RowSource::Nowhere => None,
                RowSource::Store => match self
                    .usable(&self.snapshot().await?, wait.position)
                    .await?
                {
                    Some(generation) => read.read(self, generation, None, wait.position).await?,
                    None => None,
                },
            };
            if let Some(result) = result {
                return Ok(result);
            }
            if Instant::now() >= deadline {
                break;
            }
            // A last try follows the deadline, since the caller may only have been late to poll.
            timeout_at(deadline, self.changed(&mut sources, true)).await.unwrap_or(Ok(()))?;
        }
        Err(self.too_late(wait).await?)
    }

    async fn too_late(&self, wait: Wait) -> Result<Error> {
        let snapshot = self.snapshot().await?;
        let name = P::NAME.to_owned();
        let head = self.head().await?;
        // Any generation that would do once it has come far enough.
        let served = self.usable(&snapshot, wait.position.min(ANY_POSITION)).await?;
        let own = snapshot.lineage(self.follower.release).cloned().unwrap_or_default();
        let is_exact = own.trust != Trust::Unverified;
        let position = |generation| snapshot.checkpoint(generation).position;
        Ok(match served.or(own.live.filter(|_| is_exact)) {
            Some(generation) => Error::TimedOut {
                name,
                position: self.position().unwrap_or(position(generation)),
                wanted: wait.position.max(self.floor()),
            },
            None => {
                let position = own.next_id().map_or(Position::ZERO, position);
                Error::Rebuilding { name, position, head }
            }
        })
    }

    /// Hands one key's state to `look`, unless it still has the stamp `unless`.
    pub async fn get<T: Send>(
        &self,
        key: &[u8],
        wait: Wait,
        unless: Option<Stamp>,
        look: &mut (impl FnMut(&P) -> T + Send),
    ) -> Result<(Stamp, T)> {
        let mut get = Get { key, unless, look };
        loop {
            let mut sources = self.source.subscribe();
            match self.serve(wait, &mut get).await? {
                Some(found) => return Ok(found),
                None => self.changed(&mut sources, false).await?,
            }
        }
    }

    /// The states whose keys lie in a range, in order, all as of one position.
    pub async fn list(
        self: Arc<Self>,
        from: Vec<u8>,
        prefix: Vec<u8>,
        limit: usize,
        wait: Wait,
    ) -> Result<Vec<(P::Key, P)>> {
        let view_reader = self.clone();
        self.in_task(async move {
            view_reader.serve(wait, &mut List { from: &from, prefix: &prefix, limit }).await
        })
        .await
    }

    /// Runs a read to its end, whether or not the caller polls it. Dropping the future cancels it.
    pub async fn in_task<T: Send + 'static>(
        &self,
        read: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        joined(AbortOnDropHandle::new(self.runtime.spawn(read)).await)
    }
}

trait ViewRead<P: Projection>: Send {
    type Output: Send;

    /// `None` if the generation is not, or no longer, what the store serves at `position`.
    fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        generation: GenerationId,
        memory: Option<OwnedRwLockReadGuard<FoldedRows<P>>>,
        position: Position,
    ) -> impl Future<Output = Result<Option<Self::Output>>> + Send;
}

struct Get<'a, F> {
    key: &'a [u8],
    unless: Option<Stamp>,
    look: &'a mut F,
}

impl<P: Projection, T: Send, F: FnMut(&P) -> T + Send> ViewRead<P> for Get<'_, F> {
    type Output = Option<(Stamp, T)>;

    async fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        generation: GenerationId,
        memory: Option<OwnedRwLockReadGuard<FoldedRows<P>>>,
        position: Position,
    ) -> Result<Option<Self::Output>> {
        let key = self.key;
        let unless = self.unless;
        let mut look = |changed, state: &P| {
            let stamp = (generation, changed);
            guarded(|| Ok(Some((unless != Some(stamp)).then(|| (stamp, (self.look)(state))))))
        };
        if let Some(row) = memory.as_ref().and_then(|folded| folded.rows.rows.get(key)) {
            return look(row.last.position(), &row.state);
        }
        // This releases the lock. A row that is not in memory is current in the store, and can only
        // be replaced there by a newer one.
        let is_whole = memory.is_some_and(|folded| folded.rows.is_whole);
        let mut stored = None;
        if !is_whole {
            let key = view_reader.keys(generation).rows().bytes(key);
            let (snapshot, row) = view_reader.snapshot_with(Some(key)).await?;
            if view_reader.usable(&snapshot, position).await? != Some(generation) {
                return Ok(None);
            }
            stored = row;
        }
        match stored.as_deref().map(rows::read::<P>).transpose()? {
            Some(row) => look(row.changed, &row.state),
            None => look(Position::ZERO, &P::default()),
        }
    }
}

struct List<'a> {
    from: &'a [u8],
    prefix: &'a [u8],
    limit: usize,
}

impl<P: Projection> ViewRead<P> for List<'_> {
    type Output = Vec<(P::Key, P)>;

    async fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        generation: GenerationId,
        memory: Option<OwnedRwLockReadGuard<FoldedRows<P>>>,
        position: Position,
    ) -> Result<Option<Self::Output>> {
        let base = view_reader.keys(generation).rows();
        let from: StateKey = base.clone().bytes(self.from.max(self.prefix));
        let stored = view_reader
            .log()
            .store
            .range(Range {
                from,
                limit: self.limit,
                ..Range::prefix(base.clone().bytes(self.prefix))
            })
            .await?;
        let snapshot = view_reader.snapshot().await?;
        // Memory goes with the stored rows only while nobody else writes them.
        let writer = snapshot.checkpoint(generation).writer;
        let is_ours = memory.is_none() || writer == Some(view_reader.log().node.id);
        if !is_ours || view_reader.usable(&snapshot, position).await? != Some(generation) {
            return Ok(None);
        }
        let own_key = |key: StateKey| RowKey::from(&key.0[base.0.len()..]);
        let mut found: BTreeMap<_, _> =
            stored.into_iter().map(|(key, row)| (own_key(key), row)).collect();
        let dirty = memory.iter().flat_map(|folded| &folded.rows.dirty);
        let wanted = dirty.filter(|key| key[..] >= *self.from && key.starts_with(self.prefix));
        // A dirty row is always in memory, so its stored bytes are not needed.
        found.extend(wanted.map(|key| (key.clone(), Bytes::new())));

        let state = move |key: &[u8], stored: &[u8]| match memory
            .as_ref()
            .and_then(|folded| folded.rows.rows.get(key))
        {
            Some(row) => Ok((row.key.clone(), row.state.clone())),
            None => rows::read::<P>(stored).map(|row| (row.key, row.state)),
        };
        let add = move |states: &mut Vec<_>, (key, stored): (RowKey, Bytes)| {
            guarded(|| state(&key, &stored)).map(|state| states.push(state))
        };
        let found = found.into_iter().take(self.limit);
        Offloader::default().try_fold(found, Vec::new(), add).await.map(Some)
    }
}
