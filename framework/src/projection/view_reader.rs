//! Finding what can answer a read: the projector's memory on its own node, or else the store.
//!
//! A caller may stop polling a read at any point. So no caller's future holds the lock on the
//! projector's memory across an await. What needs to runs in a task of its own.

use std::any::Any;
use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedRwLockReadGuard, RwLock, watch};
use tokio_util::task::AbortOnDropHandle;

use super::definition::{Definition, OWN_TABLE, TableNumber};
use super::format_1::has_present_keys;
use super::generation::{Checkpoint, GenerationKeys, Layout};
use super::manifest::{GenerationId, Manifest, Trust};
use super::read_lock::read_lock;
use super::snapshot::{ANY_POSITION, Snapshot};
use super::table::FoldedRows;
use super::{IndexId, Projection, ProjectionContext};
use crate::error::{Error, Result, joined};
use crate::follow::Follower;
use crate::log::Log;
use crate::raw::Position;
use crate::raw::record::from_bytes;
use crate::real_time::{deadline_after, sleep, timeout_at};
use crate::store::StateKey;

/// Where readers find the states.
#[derive(Clone)]
pub(super) enum RowSource<P: Projection> {
    /// The projector is about to say.
    Nowhere,
    Memory(MemorySource<P>),
    Store,
    Failed(Error),
}

/// The live generation, as it was when the projector published it.
#[derive(Clone)]
pub(super) struct MemorySource<P: Projection> {
    pub generation: GenerationId,
    pub folded: Arc<RwLock<FoldedRows<P>>>,
    pub position: Position,
    /// The stored rows are the fold up to here.
    pub rows_stored: Position,
    pub indexes: Arc<[IndexId]>,
    /// Whether it is not to answer a reader who waits for a position.
    pub awaits_check: bool,
}

impl<P: Projection> RowSource<P> {
    fn memory(&self) -> Option<&MemorySource<P>> {
        if let Self::Memory(memory) = self { Some(memory) } else { None }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let state = |it: &MemorySource<P>| {
            (Arc::as_ptr(&it.folded), it.position, it.rows_stored, it.awaits_check)
        };
        discriminant(self) == discriminant(other)
            && self.memory().map(state) == other.memory().map(state)
    }
}

/// What a reader requires.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wait {
    pub position: Position,
    pub timeout: Duration,
}

/// How recent a read's rows must be, on the projector's node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    InMemory,
    /// It reads only the store, so the projector is first asked to store all that readers may have seen.
    Stored,
    /// The same, but only up to the position that it waits for.
    #[cfg(feature = "postgres")]
    StoredAsWanted,
}

/// One kind of read.
pub(super) trait ViewRead<P: Projection>: Send {
    type Output: Send;

    fn freshness(&self) -> Freshness {
        Freshness::InMemory
    }

    fn index(&self) -> Option<IndexId> {
        None
    }

    /// `None` if the generation is not, or no longer, what is served.
    fn read(
        &mut self,
        view_reader: &ViewReader<P>,
        served: Served<P>,
    ) -> impl Future<Output = Result<Option<Self::Output>>> + Send;
}

/// What a read is to be answered from.
pub(super) struct Served<P: Projection> {
    pub generation: GenerationId,
    /// On the projector's node, what is newer than the stored rows.
    pub memory: Option<OwnedRwLockReadGuard<FoldedRows<P>>>,
    /// The position for which the store must still serve it after the read.
    pub wanted: Position,
}

/// How readers ask the projector to store its rows.
#[derive(Default)]
pub(super) struct SaveRequests {
    wanted: AtomicU64,
    asked: Notify,
}

impl SaveRequests {
    fn ask(&self, position: Position) {
        if self.wanted.fetch_max(position.0, Ordering::Relaxed) < position.0 {
            self.asked.notify_one();
        }
    }

    /// The rows should be stored up to here.
    pub fn wanted(&self) -> Position {
        Position(self.wanted.load(Ordering::Relaxed))
    }

    pub async fn next(&self) {
        self.asked.notified().await;
    }
}

pub(crate) struct ViewReader<P: Projection> {
    pub(super) follower: Arc<Follower<Manifest>>,
    pub(super) definition: Definition<P>,
    pub(super) context: Arc<ProjectionContext>,
    pub(super) save_requests: SaveRequests,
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
        self.source.borrow().memory().map(|memory| memory.position)
    }
}

/// Tells when a read may give another result than before.
pub(crate) struct ChangeWatch<P: Projection>(watch::Receiver<RowSource<P>>);

impl<P: Projection> ViewReader<P> {
    pub(super) fn new(
        follower: Arc<Follower<Manifest>>,
        definition: Definition<P>,
        context: Arc<ProjectionContext>,
    ) -> Self {
        let head = follower.log.store.watch().borrow().position;
        Self {
            follower,
            definition,
            context,
            save_requests: SaveRequests::default(),
            runtime: Handle::current(),
            source: watch::Sender::new(RowSource::Nowhere),
            floor: head.0.into(),
            generations: Mutex::default(),
        }
    }

    pub(super) fn log(&self) -> &Log {
        &self.follower.log
    }

    pub fn has_index(&self, index: IndexId) -> bool {
        self.definition.indexes.has(index)
    }

    /// Wakes all readers who wait.
    pub(super) fn publish(&self, source: RowSource<P>) {
        if let Some(memory) = source.memory() {
            self.floor.fetch_max(memory.position.0, Ordering::Relaxed);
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

    pub(super) fn keys(&self, generation: GenerationId) -> GenerationKeys {
        GenerationKeys::new(&self.follower.id, generation)
    }

    pub(super) async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.snapshot_with(None).await?.0)
    }

    /// See [`Snapshot::load`].
    pub(super) async fn snapshot_with(
        &self,
        extra: Option<StateKey>,
    ) -> Result<(Snapshot, Option<Bytes>)> {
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

    /// The layouts of a generation's first tables, if this code can read their rows.
    pub(super) async fn layouts(
        &self,
        generation: GenerationId,
        checkpoint: &Checkpoint,
        tables: usize,
    ) -> Result<Option<Vec<Layout>>> {
        let store = self.log().store.clone();
        let keys = self.keys(generation);
        let keys = (0..=TableNumber::MAX).take(tables).map(|table| keys.layout(table)).collect();
        let mut layouts = Vec::<Layout>::new();
        for stored in self.ask_store(async move { store.get(keys).await }).await? {
            layouts.push(stored.as_deref().map(from_bytes).transpose()?.unwrap_or_default());
        }
        let is_whole = layouts[usize::from(OWN_TABLE)].witnesses.len() >= checkpoint.witnesses;
        let mut with_types = layouts.iter().zip(&self.definition.tables);
        let fits = is_whole && with_types.all(|(layout, (table, _))| (table.fits)(layout));
        Ok(fits.then_some(layouts))
    }

    /// Whether this code can read a generation's own rows.
    pub(super) async fn fits(&self, snapshot: &Snapshot, generation: GenerationId) -> Result<bool> {
        let checkpoint = snapshot.checkpoint(generation);
        let checked = self.generations.lock().get(&generation).copied().flatten();
        if let Some((_, fits)) = checked.filter(|(witnesses, _)| *witnesses == checkpoint.witnesses)
        {
            return Ok(fits);
        }
        let mut fits = self.layouts(generation, &checkpoint, 1).await?.is_some();
        if fits && checkpoint.writer.is_none() {
            let store = self.log().store.clone();
            let prefix = self.keys(generation).rows(OWN_TABLE);
            fits =
                self.ask_store(async move { has_present_keys::<P>(&*store, prefix).await }).await?;
        }
        self.generations.lock().insert(generation, Some((checkpoint.witnesses, fits)));
        Ok(fits)
    }

    /// The stored generation that answers a reader who waits for this position, and needs this index.
    pub(super) async fn usable(
        &self,
        snapshot: &Snapshot,
        position: Position,
        index: Option<IndexId>,
    ) -> Result<Option<GenerationId>> {
        let release = self.follower.release;
        snapshot.lineage(release).map_or(Ok(()), |lineage| lineage.check(P::NAME))?;
        for generation in snapshot.candidates(release, position) {
            let has_index = |index| snapshot.checkpoint(generation).indexes.contains(&index);
            if index.is_none_or(has_index) && self.fits(snapshot, generation).await? {
                return Ok(Some(generation));
            }
        }
        Ok(None)
    }

    /// Whether what has just been read from the store counts. It does not if the generation has been
    /// given up meanwhile, since its rows are then being deleted.
    pub(super) async fn still_serves(
        &self,
        served: &Served<P>,
        index: Option<IndexId>,
    ) -> Result<bool> {
        let published = self.source.borrow().memory().map(|memory| memory.generation);
        // On a lone node only this projector deletes rows, and it publishes their successor first.
        if published == Some(served.generation) && !self.log().store.is_shared() {
            return Ok(true);
        }
        let snapshot = self.snapshot().await?;
        // Memory goes with the stored rows only while nobody else writes them.
        let writer = snapshot.checkpoint(served.generation).writer;
        let is_ours = served.memory.is_none() || writer == Some(self.log().node.id);
        Ok(is_ours
            && self.usable(&snapshot, served.wanted, index).await? == Some(served.generation))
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

    /// Call this before a read, and [`ViewReader::changed`] after it.
    pub fn watch(&self) -> ChangeWatch<P> {
        ChangeWatch(self.source.subscribe())
    }

    /// Waits until something may have changed. The projector says so, on any node.
    pub async fn changed(&self, watch: &mut ChangeWatch<P>) -> Result<()> {
        let changed = self.log().closed.run_until_cancelled(watch.0.changed()).await;
        changed.map(drop).ok_or(Error::Closed)
    }

    /// Waits until `read` gives something.
    pub(super) async fn serve<R: ViewRead<P>>(
        &self,
        wait: Wait,
        read: &mut R,
    ) -> Result<R::Output> {
        /// One who waits for another node's progress looks this often.
        const REMOTE_POLL: Duration = Duration::from_millis(5);
        let mut watch = self.watch();
        let deadline = deadline_after(wait.timeout);
        // It does not rise during the wait, or a save might never be recent enough.
        let floor =
            if read.freshness() == Freshness::Stored { self.floor() } else { Position::ZERO };
        let least = wait.position.max(floor);
        loop {
            let source = watch.0.borrow_and_update().clone();
            let is_remote = matches!(source, RowSource::Store) && self.log().store.is_shared();
            let served = match source {
                _ if self.log().closed.is_cancelled() => return Err(Error::Closed),
                RowSource::Failed(error) => return Err(error),
                RowSource::Nowhere => None,
                RowSource::Memory(memory)
                    if memory.awaits_check && wait.position > Position::ZERO =>
                {
                    None
                }
                RowSource::Memory(memory) if read.freshness() != Freshness::InMemory => {
                    self.once_stored(&memory, least, read.index())
                }
                RowSource::Memory(memory) => {
                    let locked = timeout_at(deadline, self.locked(memory, wait.position));
                    locked.await.unwrap_or(Ok(None))?
                }
                RowSource::Store => self.in_store(wait.position, read.index()).await?,
            };
            if let Some(served) = served
                && let Some(result) = read.read(self, served).await?
            {
                return Ok(result);
            }
            if Instant::now() >= deadline {
                return Err(self.too_late(wait, read.index()).await?);
            }
            // A last try follows the deadline, since the caller may only have been late to poll.
            tokio::select! {
                changed = timeout_at(deadline, self.changed(&mut watch)) => changed.unwrap_or(Ok(()))?,
                () = sleep(REMOTE_POLL), if is_remote => {}
            }
        }
    }

    async fn locked(&self, memory: MemorySource<P>, wanted: Position) -> Result<Option<Served<P>>> {
        let MemorySource { generation, folded, position, .. } = memory;
        if position < wanted.max(self.floor()) {
            return Ok(None);
        }
        let folded = read_lock(&folded, &self.runtime).await?;
        let memory = Some(folded).filter(|folded| folded.is_sound);
        Ok(memory.is_some().then_some(Served { generation, memory, wanted: Position::ZERO }))
    }

    /// The live generation if its stored rows have reached `least`. Otherwise it asks for that.
    fn once_stored(
        &self,
        memory: &MemorySource<P>,
        least: Position,
        index: Option<IndexId>,
    ) -> Option<Served<P>> {
        let MemorySource { generation, position, rows_stored, .. } = *memory;
        if position < least || index.is_some_and(|index| !memory.indexes.contains(&index)) {
            return None;
        }
        if rows_stored < least {
            self.save_requests.ask(least);
            return None;
        }
        Some(Served { generation, memory: None, wanted: Position::ZERO })
    }

    async fn in_store(
        &self,
        wanted: Position,
        index: Option<IndexId>,
    ) -> Result<Option<Served<P>>> {
        let snapshot = self.snapshot().await?;
        let generation = self.usable(&snapshot, wanted, index).await?;
        Ok(generation.map(|generation| Served { generation, memory: None, wanted }))
    }

    async fn too_late(&self, wait: Wait, index: Option<IndexId>) -> Result<Error> {
        let snapshot = self.snapshot().await?;
        let name = P::NAME.to_owned();
        let head = self.head().await?;
        // Any generation that would do once it has come far enough.
        let served = self.usable(&snapshot, wait.position.min(ANY_POSITION), index).await?;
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

    /// Runs a read to its end, whether or not the caller polls it. Dropping the future cancels it.
    pub async fn in_task<T: Send + 'static>(
        &self,
        read: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        joined(AbortOnDropHandle::new(self.runtime.spawn(read)).await)
    }
}
