//! Reading projections.

use std::fmt;
use std::future::IntoFuture;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::App;
use crate::error::Result;
use crate::projection::{Prefix, Projection, Stamp, ViewReader, Wait, ordered};
use crate::raw::Position;

/// How long a read waits unless told otherwise. A longer wait rides out more lag, but holds the
/// caller for longer when the projection is far behind.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// The options that [`View`] and [`Views`] share.
struct ViewCall<P: Projection> {
    /// The methods that build a call cannot fail, so an error is kept here until it is awaited.
    view_reader: Result<Arc<ViewReader<P>>>,
    wait: Wait,
    is_current: bool,
}

impl<P: Projection> ViewCall<P> {
    fn new(app: &App) -> Self {
        let wait = Wait { position: Position::ZERO, timeout: DEFAULT_TIMEOUT };
        Self { view_reader: app.view_reader(), wait, is_current: false }
    }

    /// Encodes a key. If that fails, the call will fail when it is awaited.
    fn key<K: serde::Serialize + ?Sized>(&mut self, key: &K) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = ordered(key, &mut bytes) {
            self.view_reader = Err(error);
        }
        bytes
    }

    /// Settles the position to wait for.
    async fn start(self) -> Result<(Arc<ViewReader<P>>, Wait)> {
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

/// A call of [`App::view`]. Awaiting it gives a copy of the state: `Default` if no event has had
/// this key. Unless told to wait, it may be a moment behind the log.
#[must_use = "nothing happens until this is awaited"]
pub struct View<P: Projection> {
    call: ViewCall<P>,
    key: Vec<u8>,
}

impl<P: Projection> View<P> {
    pub(super) fn new(app: &App, key: &P::Key) -> Self {
        let mut call = ViewCall::new(app);
        let key = call.key(key);
        Self { call, key }
    }

    waiting_options!();

    /// Gives what `transform` makes of the state, without copying the state. The projector waits
    /// for it, so keep it quick.
    pub async fn map<T: Send>(self, transform: impl FnOnce(&P) -> T + Send) -> Result<T> {
        let (view_reader, wait) = self.call.start().await?;
        // The reader takes an `FnMut`, though it calls it only once.
        let mut transform = Some(transform);
        let mut look = |state: &P| transform.take().map(|transform| transform(state));
        let (_, result) = view_reader.get(&self.key, wait, None, &mut look).await?;
        Ok(result.expect("a state is looked at once"))
    }

    /// The state now, and again after each change. A slow reader gets only the latest. It ends
    /// after its first error.
    pub fn watch(self) -> BoxStream<'static, Result<P>> {
        let changes = async move {
            let (view_reader, wait) = self.call.start().await?;
            let watcher = ViewWatcher { view_reader, key: self.key, wait, seen: None };
            Result::<_>::Ok(stream::try_unfold(watcher, ViewWatcher::next))
        };
        stream::once(changes).try_flatten().boxed()
    }
}

/// The state of the stream that [`View::watch`] returns.
struct ViewWatcher<P: Projection> {
    view_reader: Arc<ViewReader<P>>,
    key: Vec<u8>,
    wait: Wait,
    /// The generation and position of the state that was last handed out.
    seen: Option<Stamp>,
}

impl<P: Projection> ViewWatcher<P> {
    /// Waits until the state is no longer the one that was last handed out.
    async fn next(mut self) -> Result<Option<(P, Self)>> {
        // In a task, the read cannot run into its time-out merely because the stream is not polled.
        let view_reader = self.view_reader.clone();
        let read = async move {
            let (stamp, state) =
                self.view_reader.get(&self.key, self.wait, self.seen, &mut P::clone).await?;
            self.seen = Some(stamp);
            Ok(Some((state, self)))
        };
        view_reader.in_task(read).await
    }
}

impl<P: Projection> IntoFuture for View<P> {
    type Output = Result<P>;
    type IntoFuture = BoxFuture<'static, Result<P>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.map(P::clone))
    }
}

/// A call of [`App::views`]. Awaiting it gives keys with their states, in key order and all as of
/// one position.
#[must_use = "nothing happens until this is awaited"]
pub struct Views<P: Projection> {
    call: ViewCall<P>,
    from: Vec<u8>,
    prefix: Vec<u8>,
    limit: usize,
}

impl<P: Projection> Views<P> {
    pub(super) fn new(app: &App) -> Self {
        Self { call: ViewCall::new(app), from: Vec::new(), prefix: Vec::new(), limit: usize::MAX }
    }

    waiting_options!();

    /// Only keys that begin thus: with these fields of a tuple, or with this text.
    pub fn prefix<K: Prefix<P::Key> + ?Sized>(mut self, prefix: &K) -> Self {
        self.prefix = self.call.key(prefix);
        if K::IS_TEXT {
            // An encoded string ends with a terminator, where a longer key has more text.
            self.prefix.pop();
        }
        self
    }

    /// Only this key and those above it.
    pub fn from(mut self, key: &P::Key) -> Self {
        self.from = self.call.key(key);
        self
    }

    /// Only keys above this one. For the next page, give the last key of the one before.
    pub fn above(self, key: &P::Key) -> Self {
        let mut views = self.from(key);
        // No byte string lies between a key and that key followed by a zero.
        views.from.push(0);
        views
    }

    /// At most this many.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

impl<P: Projection> IntoFuture for Views<P> {
    type Output = Result<Vec<(P::Key, P)>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (view_reader, wait) = self.call.start().await?;
            view_reader.list(self.from, self.prefix, self.limit, wait).await
        })
    }
}

impl<P: Projection> fmt::Debug for View<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("View").field(&P::NAME).finish()
    }
}

impl<P: Projection> fmt::Debug for Views<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Views").field(&P::NAME).finish()
    }
}
