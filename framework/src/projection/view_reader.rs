//! Reading a projection: from the projector's memory on its own node, and from the store elsewhere.
//!
//! A caller may stop polling a read at any point. So no caller's future holds the lock on the
//! projector's memory, or a connection, across an await. What needs to runs in a task of its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedRwLockReadGuard, RwLock, watch};
use tokio_util::task::AbortOnDropHandle;

use super::generation_fold::FoldedRows;
use super::manifest::{self, Generation, Layout, Manifest};
use super::projector::ProjectorActor;
use super::read_lock::read_lock;
use super::rows::RowKey;
use super::{Projection, rows};
use crate::actor::{ChangeSignal, ChildSpec, Offloader, check_name};
use crate::error::{Error, Result, guarded, joined};
use crate::event::{EventSet, Selection, canonical};
use crate::log::Log;
use crate::raw::record::from_bytes;
use crate::raw::{Position, Query};
use crate::real_time::{sleep, timeout_at};
use crate::store::{Document, Range, StateKey};

/// Where readers find the states.
pub(super) enum RowSource<P: Projection> {
    /// The projector is about to say.
    Nowhere,
    /// With how far it had come when it was published.
    Memory(Arc<RwLock<FoldedRows<P>>>, Position),
    Store,
    Failed(Error),
}

impl<P: Projection> Clone for RowSource<P> {
    fn clone(&self) -> Self {
        match self {
            Self::Nowhere => Self::Nowhere,
            Self::Memory(folded, position) => Self::Memory(folded.clone(), *position),
            Self::Store => Self::Store,
            Self::Failed(error) => Self::Failed(error.clone()),
        }
    }
}

/// What a reader requires.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wait {
    pub position: Position,
    pub timeout: Duration,
}

/// Changes whenever a state may have: its generation, and the position of its last event.
pub(crate) type Stamp = (u64, Position);

pub(crate) struct ViewReader<P: Projection> {
    pub(super) log: Arc<Log>,
    pub(super) query: Arc<Query>,
    /// The app's runtime. A caller's may stop running our tasks while the app goes on.
    runtime: Handle,
    pub(super) fingerprint: u128,
    pub(super) changed_signal: ChangeSignal,
    source: watch::Sender<RowSource<P>>,
    /// As much as readers may have seen, in this run or an earlier one. No view goes back from it.
    floor: AtomicU64,
    /// The last generation and witness count whose layout was checked, and whether it fits.
    checked: Mutex<Option<((u64, usize), bool)>>,
}

/// A projection whose type is known only at run time.
pub(crate) trait RegisteredProjection: Any + Send + Sync {
    fn name(&self) -> &'static str;

    /// Makes the projector look at its header.
    fn signal_change(&self);

    /// How far it is in this node's memory.
    fn position(&self) -> Option<Position>;
}

impl<P: Projection> RegisteredProjection for ViewReader<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn signal_change(&self) {
        self.changed_signal.set();
    }

    fn position(&self) -> Option<Position> {
        if let RowSource::Memory(_, position) = *self.source.borrow() {
            Some(position)
        } else {
            None
        }
    }
}

impl<P: Projection> ViewReader<P> {
    pub fn start(log: &Arc<Log>) -> Result<(Arc<dyn RegisteredProjection>, ChildSpec)> {
        check_name(P::NAME)?;
        let query = Selection::<P::Event>::typed(P::query()).checked(&log.types)?.query;
        let fingerprint = canonical::digest(&(
            P::VERSION,
            log.fingerprint(&query, &EventSet::of::<P::Event>())?,
        ))?;
        let view_reader = Arc::new(Self {
            log: log.clone(),
            query: Arc::new(query),
            runtime: Handle::current(),
            fingerprint,
            changed_signal: ChangeSignal::default(),
            source: watch::Sender::new(RowSource::Nowhere),
            floor: log.store.watch().borrow().position.0.into(),
            checked: Mutex::default(),
        });
        Ok((
            view_reader.clone(),
            ChildSpec::worker(format!("projection `{}`", P::NAME), move || {
                ProjectorActor::new(view_reader.clone())
            }),
        ))
    }

    pub(super) fn publish(&self, source: RowSource<P>) {
        if let RowSource::Memory(_, position) = source {
            self.floor.fetch_max(position.0, Ordering::Relaxed);
        }
        self.source.send_replace(source);
    }

    fn floor(&self) -> Position {
        Position(self.floor.load(Ordering::Relaxed))
    }

    /// A generation's layout, if this code can read its rows.
    pub(super) async fn layout(&self, generation: &Generation) -> Result<Option<Layout>> {
        let stored =
            self.stored(vec![Layout::key(P::NAME, generation.number)]).await?.pop().flatten();
        let layout: Layout = stored.as_deref().map(from_bytes).transpose()?.unwrap_or_default();
        Ok((layout.witnesses.len() >= generation.witnesses && layout.fits::<P>()).then_some(layout))
    }

    /// The stored live generation, if it can be read and has come far enough.
    async fn usable(&self, manifest: &Manifest, position: Position) -> Result<Option<u64>> {
        manifest.check(P::NAME)?;
        // A reader who waits for a position wants its effect, which older code may have left out.
        let is_enough = |live: &&Generation| {
            let is_older = live.fingerprint != self.fingerprint && live.version <= P::VERSION;
            live.checkpoint >= position && (position == Position::ZERO || !is_older)
        };
        let Some(live) = manifest.live.as_ref().filter(is_enough) else {
            return Ok(None);
        };
        let revision = (live.number, live.witnesses);
        let checked = self.checked.lock().filter(|(checked, _)| *checked == revision);
        let fits = match checked {
            Some((_, fits)) => fits,
            None => self.layout(live).await?.is_some(),
        };
        *self.checked.lock() = Some((revision, fits));
        Ok(fits.then_some(live.number))
    }

    async fn manifest(&self) -> Result<Manifest> {
        let stored = self.stored(vec![Manifest::key(P::NAME)]).await?.pop().flatten();
        Ok(Document::new(Manifest::key(P::NAME), stored)?.value)
    }

    async fn stored(&self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        let store = self.log.store.clone();
        self.ask_store(async move { store.get(keys).await }).await
    }

    /// See [`Log::head`].
    pub async fn head(&self) -> Result<Position> {
        let log = self.log.clone();
        self.ask_store(async move { log.head().await }).await
    }

    /// A call to a shared store holds one of a few connections, which the projector needs too.
    async fn ask_store<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        if self.log.store.is_shared() { self.in_task(call).await } else { call.await }
    }

    /// Waits until something may have changed. The projector says so, on any node; but one who
    /// waits for another node's progress does better to look often.
    async fn changed(
        &self,
        sources: &mut watch::Receiver<RowSource<P>>,
        is_urgent: bool,
    ) -> Result<()> {
        let is_remote = is_urgent
            && self.log.store.is_shared()
            && matches!(*sources.borrow(), RowSource::Store);
        tokio::select! {
            _ = sources.changed() => Ok(()),
            () = sleep(Duration::from_millis(5)), if is_remote => Ok(()),
            () = self.log.closed.cancelled() => Err(Error::Closed),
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
                _ if self.log.closed.is_cancelled() => return Err(Error::Closed),
                RowSource::Failed(error) => return Err(error),
                RowSource::Memory(folded, position)
                    if position >= wait.position.max(self.floor()) =>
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
                RowSource::Memory(..) | RowSource::Nowhere => None,
                RowSource::Store => match self
                    .usable(&self.manifest().await?, wait.position)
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
        let manifest = self.manifest().await?;
        let name = P::NAME.to_owned();
        let head = self.head().await?;
        manifest.check(P::NAME)?;
        let current = manifest
            .live
            .filter(|live| live.fingerprint == self.fingerprint)
            .map(|live| live.checkpoint);
        Ok(match (self.position(), current, manifest.next) {
            (Some(position), ..) | (_, Some(position), None) => {
                Error::TimedOut { name, position, wanted: wait.position.max(self.floor()) }
            }
            (.., next) => Error::Rebuilding {
                name,
                position: next.map_or(Position::ZERO, |next| next.checkpoint),
                head,
            },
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
        generation: u64,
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
        generation: u64,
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
            let keys =
                vec![Manifest::key(P::NAME), manifest::rows_prefix(P::NAME, generation).bytes(key)];
            let mut values = view_reader.stored(keys).await?.into_iter();
            let manifest = Document::new(Manifest::key(P::NAME), values.next().flatten())?.value;
            if view_reader.usable(&manifest, position).await? != Some(generation) {
                return Ok(None);
            }
            stored = values.next().flatten();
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
        generation: u64,
        memory: Option<OwnedRwLockReadGuard<FoldedRows<P>>>,
        position: Position,
    ) -> Result<Option<Self::Output>> {
        let base = manifest::rows_prefix(P::NAME, generation);
        let from: StateKey = base.clone().bytes(self.from.max(self.prefix));
        let stored = view_reader
            .log
            .store
            .range(Range {
                from,
                limit: self.limit,
                ..Range::prefix(base.clone().bytes(self.prefix))
            })
            .await?;
        let manifest = view_reader.manifest().await?;
        // Memory goes with the stored rows only while nobody else writes them.
        let is_ours = memory.is_none() || manifest.owner == Some(view_reader.log.node.id);
        if !is_ours || view_reader.usable(&manifest, position).await? != Some(generation) {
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
