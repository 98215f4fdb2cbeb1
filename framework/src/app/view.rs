//! Reading one state of a projection, and the options that all reads of projections share.

use std::fmt;
use std::future::IntoFuture;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::App;
use crate::error::Result;
use crate::projection::{Projection, Stamp, ViewReader, Wait, ordered};
use crate::raw::Position;

/// How long a read waits unless told otherwise. A longer wait rides out more lag, but holds the
/// caller for longer when the projection is far behind.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// The options that [`View`] and [`Views`](super::Views) share.
pub(super) struct ViewCall<P: Projection> {
    /// The methods that build a call cannot fail, so an error is kept here until it is awaited.
    pub view_reader: Result<Arc<ViewReader<P>>>,
    pub wait: Wait,
    pub is_current: bool,
}

impl<P: Projection> ViewCall<P> {
    pub fn new(app: &App) -> Self {
        let wait = Wait { position: Position::ZERO, timeout: DEFAULT_TIMEOUT };
        Self { view_reader: app.view_reader(), wait, is_current: false }
    }

    /// Encodes a key. If that fails, the call will fail when it is awaited.
    pub fn key<K: ?Sized>(
        &mut self,
        key: &K,
        encode: fn(&K, &mut Vec<u8>) -> Result<()>,
    ) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = encode(key, &mut bytes) {
            self.view_reader = Err(error);
        }
        bytes
    }

    /// Settles the position to wait for.
    pub async fn start(self) -> Result<(Arc<ViewReader<P>>, Wait)> {
        let view_reader = self.view_reader?;
        let head = if self.is_current { view_reader.head().await? } else { Position::ZERO };
        let wait = Wait { position: self.wait.position.max(head), ..self.wait };
        Ok((view_reader, wait))
    }
}

macro_rules! waiting_options {
    () => {
        /// Waits until the projection has passed a receipt or a position: read your own writes.
        pub fn after(mut self, position: impl Into<Position>) -> Self {
            self.call.wait.position = self.call.wait.position.max(position.into());
            self
        }

        /// Waits until the projection has passed every append that has been acknowledged by now.
        pub fn current(mut self) -> Self {
            self.call.is_current = true;
            self
        }

        /// How long to wait, for those or for a rebuild, before failing. By default 5 seconds.
        pub fn timeout(mut self, timeout: Duration) -> Self {
            self.call.wait.timeout = timeout;
            self
        }
    };
}

pub(super) use waiting_options;

/// A call of [`App::view`]. Awaiting it gives a copy of the state: `Default` if the key has no row.
/// Unless told to wait, it may be a moment behind the log.
#[must_use = "nothing happens until this is awaited"]
pub struct View<P: Projection, T = P> {
    call: ViewCall<P>,
    key: Vec<u8>,
    copy: fn(Option<&P>) -> T,
}

impl<P: Projection> View<P> {
    pub(super) fn new(app: &App, key: &P::Key) -> Self {
        let mut call = ViewCall::new(app);
        let key = call.key(key, ordered);
        Self { call, key, copy: |state| state.cloned().unwrap_or_default() }
    }

    /// Gives an `Option`, which is `None` if no event has had the key or its row has been removed.
    pub fn optional(self) -> View<P, Option<P>> {
        View { call: self.call, key: self.key, copy: |state| state.cloned() }
    }

    /// Gives what `transform` makes of the state, without copying the state. The projector waits
    /// for it, so keep it quick.
    pub async fn map<T: Send>(self, transform: impl FnOnce(&P) -> T + Send) -> Result<T> {
        self.look(|state| match state {
            Some(state) => transform(state),
            None => transform(&P::default()),
        })
        .await
    }
}

impl<P: Projection> View<P, Option<P>> {
    /// As `map` without `optional`, but gives `None` if the key has no row.
    pub async fn map<T: Send>(self, transform: impl FnOnce(&P) -> T + Send) -> Result<Option<T>> {
        self.look(|state| state.map(transform)).await
    }
}

impl<P: Projection, T: Send + 'static> View<P, T> {
    waiting_options!();

    /// The state now, and again after each change. A slow reader gets only the latest. It ends
    /// after its first error.
    pub fn watch(self) -> BoxStream<'static, Result<T>> {
        let Self { call, key, copy } = self;
        let changes = async move {
            let (view_reader, wait) = call.start().await?;
            let watcher = ViewWatcher { view_reader, key, copy, wait, seen: None };
            Result::<_>::Ok(stream::try_unfold(watcher, ViewWatcher::next))
        };
        stream::once(changes).try_flatten().boxed()
    }

    async fn look<R: Send>(self, look: impl FnOnce(Option<&P>) -> R + Send) -> Result<R> {
        let (view_reader, wait) = self.call.start().await?;
        // The reader takes an `FnMut`, though it calls it only once.
        let mut look = Some(look);
        let mut look_once = |state: Option<&P>| look.take().map(|look| look(state));
        let (_, result) = view_reader.get(&self.key, wait, None, &mut look_once).await?;
        Ok(result.expect("a state is looked at once"))
    }
}

/// The state of the stream that [`View::watch`] returns.
struct ViewWatcher<P: Projection, T> {
    view_reader: Arc<ViewReader<P>>,
    key: Vec<u8>,
    copy: fn(Option<&P>) -> T,
    wait: Wait,
    /// The generation and position of the state that was last handed out.
    seen: Option<Stamp>,
}

impl<P: Projection, T: Send + 'static> ViewWatcher<P, T> {
    /// Waits until the state is no longer the one that was last handed out.
    async fn next(mut self) -> Result<Option<(T, Self)>> {
        // In a task, the read cannot run into its time-out merely because the stream is not polled.
        let view_reader = self.view_reader.clone();
        let read = async move {
            let (stamp, state) =
                self.view_reader.get(&self.key, self.wait, self.seen, &mut self.copy).await?;
            self.seen = Some(stamp);
            Ok(Some((state, self)))
        };
        view_reader.in_task(read).await
    }
}

impl<P: Projection, T: Send + 'static> IntoFuture for View<P, T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let copy = self.copy;
        Box::pin(self.look(copy))
    }
}

impl<P: Projection, T> fmt::Debug for View<P, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&P::NAME).finish()
    }
}
