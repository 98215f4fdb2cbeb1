//! Listing the rows of a projection.

use std::fmt;
use std::future::IntoFuture;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3Default;

use super::App;
use super::view::{ViewCall, waiting_options};
use crate::error::{Error, Result};
use crate::projection::{
    Index, IndexId, List, ListBounds, ListedRow, PageCursor, Prefix, Projection, ViewReader, Wait,
    ordered, ordered_for_index,
};
use crate::raw::Position;
use crate::real_time::sleep_until;

/// A watched list is read again no sooner than this, and than this many times as long as it took.
const WATCH_PAUSE: Duration = Duration::from_millis(20);
const WATCH_PAUSE_FACTOR: u32 = 4;

type KeyedRows<P> = Vec<(<P as Projection>::Key, P)>;

/// A call of [`App::views`] or [`App::index`]. Awaiting it gives rows with their keys, all as of one
/// position. They are in the order of `K`: the projection's key, or the index's.
///
/// A row with several keys in an index is listed once, at the lowest that is within the bounds.
#[must_use = "nothing happens until this is awaited"]
pub struct Views<P: Projection, K = <P as Projection>::Key> {
    call: ViewCall<P>,
    bounds: ListBounds,
    limit: usize,
    key: PhantomData<fn(&K)>,
}

/// Some rows of a list, with the cursors of the pages beside them. See [`Views::page`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Page<K, P> {
    /// The rows with their keys, in the list's order.
    pub rows: Vec<(K, P)>,
    /// `None` on the last page.
    pub next: Option<String>,
    /// `None` on the first page.
    pub previous: Option<String>,
}

impl<P: Projection> Views<P> {
    pub(super) fn of_rows(app: &App) -> Self {
        Self::new(ViewCall::new(app), None)
    }
}

impl<P: Projection, K: Serialize + 'static> Views<P, K> {
    fn new(call: ViewCall<P>, index: Option<IndexId>) -> Self {
        Self { call, bounds: ListBounds::all(index), limit: usize::MAX, key: PhantomData }
    }

    pub(super) fn of_index<I: Index<Of = P, Key = K>>(app: &App) -> Self {
        let mut call = ViewCall::new(app);
        let index = IndexId::of::<I>();
        if call.view_reader.as_ref().is_ok_and(|view_reader| !view_reader.has_index(index)) {
            call.view_reader = Err(Error::Program(format!(
                "there is no index `{}`; give it to the builder with `.index::<…>()`",
                I::NAME
            )));
        }
        Self::new(call, Some(index))
    }

    waiting_options!();

    /// Only keys that begin thus: with these fields of a tuple, or with this text.
    pub fn prefix<Start: Prefix<K> + ?Sized>(mut self, prefix: &Start) -> Self {
        self.bounds.prefix = self.key(prefix);
        // An encoded string ends with a zero, where a longer key has more text.
        self.bounds.prefix.pop_if(|last| Start::IS_TEXT && *last == 0);
        self
    }

    /// Only this key and those above it, whichever the direction.
    pub fn from(mut self, key: &K) -> Self {
        self.bounds.lower = Bound::Included(self.key(key));
        self
    }

    /// Only keys above this one, whichever the direction.
    pub fn above(mut self, key: &K) -> Self {
        self.bounds.lower = Bound::Excluded(self.key(key));
        self
    }

    /// Only this key and those below it, whichever the direction.
    pub fn to(mut self, key: &K) -> Self {
        self.bounds.upper = Bound::Included(self.key(key));
        self
    }

    /// Only keys below this one, whichever the direction.
    pub fn below(mut self, key: &K) -> Self {
        self.bounds.upper = Bound::Excluded(self.key(key));
        self
    }

    /// The highest key first.
    pub fn backwards(mut self) -> Self {
        self.bounds.backwards = true;
        self
    }

    /// At most this many rows.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// How many rows are within the bounds, whatever the limit. It takes time in proportion to them.
    pub async fn count(self) -> Result<u64> {
        let (view_reader, wait) = self.call.start().await?;
        view_reader.count(self.bounds, wait).await
    }

    /// A page of this many rows, whatever the limit: the first without a cursor or with an empty one,
    /// and otherwise the one that a [`Page`] has named. A cursor can go into a URL as it is.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the cursor has been altered, or was made for other bounds, another
    /// direction, or another `VERSION` of the projection or the index.
    pub async fn page(self, rows: usize, cursor: Option<&str>) -> Result<Page<P::Key, P>> {
        if rows == 0 {
            return Err(Error::Invalid("a page needs room for at least one row".into()));
        }
        let Self { call, bounds, .. } = self;
        let (view_reader, wait) = call.start().await?;
        let cursor = cursor.filter(|text| !text.is_empty());
        let cursor = cursor.map(|text| view_reader.read_cursor(&bounds, text)).transpose()?;
        let is_previous = cursor.as_ref().is_some_and(|cursor| cursor.is_previous);
        let start = cursor.map(|cursor| cursor.start);

        // One row more shows whether there is another page.
        let backwards = bounds.backwards != is_previous;
        let travel = ListBounds { backwards, ..bounds.clone() };
        let list = List { bounds: travel, start: start.clone(), limit: rows.saturating_add(1) };
        let mut found = view_reader.list(list, wait).await?.rows;
        let has_more = found.len() > rows;
        found.truncate(rows);
        let further = found.last().filter(|_| has_more).map(|last| last.next_start(backwards));

        let (next, previous) = if is_previous { (start, further) } else { (further, start) };
        if is_previous {
            found.reverse();
        }
        let text = |start, is_previous| {
            view_reader.write_cursor(&bounds, &PageCursor { start, is_previous })
        };
        Ok(Page {
            rows: with_keys(found),
            next: next.map(|start| text(start, false)),
            previous: previous.map(|start| text(start, true)),
        })
    }

    /// The rows now, and again after each change among them. A slow reader gets only the latest. It
    /// ends after its first error.
    pub fn watch(self) -> BoxStream<'static, Result<KeyedRows<P>>> {
        let changes = async move {
            let (view_reader, list, wait) = self.start().await?;
            let watcher = ListWatcher { view_reader, list, wait, seen: None, due: Instant::now() };
            Result::<_>::Ok(stream::try_unfold(watcher, ListWatcher::next))
        };
        stream::once(changes).try_flatten().boxed()
    }

    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Vec<u8> {
        let encode = if self.bounds.index.is_some() { ordered_for_index } else { ordered };
        self.call.key(key, encode)
    }

    async fn start(self) -> Result<(Arc<ViewReader<P>>, List, Wait)> {
        let (view_reader, wait) = self.call.start().await?;
        Ok((view_reader, List { bounds: self.bounds, start: None, limit: self.limit }, wait))
    }
}

fn with_keys<P: Projection>(rows: Vec<ListedRow<P>>) -> KeyedRows<P> {
    rows.into_iter().map(|ListedRow { row, .. }| (row.key, row.state)).collect()
}

/// The state of the stream that [`Views::watch`] returns.
struct ListWatcher<P: Projection> {
    view_reader: Arc<ViewReader<P>>,
    list: List,
    wait: Wait,
    /// A digest of the rows that were last handed out.
    seen: Option<u64>,
    /// When it may read the list again.
    due: Instant,
}

impl<P: Projection> ListWatcher<P> {
    async fn next(self) -> Result<Option<(KeyedRows<P>, Self)>> {
        // In a task, the read cannot run into its time-out merely because the stream is not polled.
        self.view_reader.clone().in_task(self.next_change()).await.map(Some)
    }

    async fn next_change(mut self) -> Result<(KeyedRows<P>, Self)> {
        loop {
            sleep_until(self.due).await;
            let mut watch = self.view_reader.watch();
            let listing = self.view_reader.list(self.list.clone(), self.wait).await?;
            self.due = Instant::now() + WATCH_PAUSE.max(WATCH_PAUSE_FACTOR * listing.read_time);

            let mut digest = Xxh3Default::new();
            listing.generation.hash(&mut digest);
            for ListedRow { place, row } in &listing.rows {
                (place, row.changed).hash(&mut digest);
            }
            if self.seen.replace(digest.finish()) != Some(digest.finish()) {
                return Ok((with_keys(listing.rows), self));
            }
            self.view_reader.changed(&mut watch).await?;
        }
    }
}

impl<P: Projection, K: Serialize + 'static> IntoFuture for Views<P, K> {
    type Output = Result<KeyedRows<P>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (view_reader, list, wait) = self.start().await?;
            Ok(with_keys(view_reader.list(list, wait).await?.rows))
        })
    }
}

impl<P: Projection, K> fmt::Debug for Views<P, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Views").field(&P::NAME).finish()
    }
}
