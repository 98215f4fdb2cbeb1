//! Reading events as a stream.

use std::fmt;
use std::future::IntoFuture;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::App;
use crate::actor::Offloader;
use crate::error::{Error, Result};
use crate::event::{Event, Selection, Types};
use crate::log::{JsonConverter, JsonEvent};
use crate::raw::{self, Position, Query, Recorded, Span, Stored};
use crate::store::Reader;

/// A call of [`App::read`]: a stream of events, each with how it was recorded. Awaiting it collects
/// them. It ends at the head that it finds when it starts, or after its first error.
#[must_use = "nothing happens until this is polled or awaited"]
pub struct Read<E = raw::Event> {
    app: App,
    selection: Selection<E>,
    bounds: Bounds,
    started: Option<BoxStream<'static, Result<(E, Recorded)>>>,
}

#[derive(Debug, Clone, Copy)]
struct Bounds {
    span: Span,
    backwards: bool,
    limit: usize,
}

impl Read {
    pub(super) fn new(app: &App, query: Query) -> Self {
        let bounds = Bounds { span: Span::ALL, backwards: false, limit: usize::MAX };
        Self { app: app.clone(), selection: Selection::raw(query), bounds, started: None }
    }

    /// Keeps only the events of the set `E`, and decodes them. If the query names only other types,
    /// the read fails.
    pub fn of<E: Event>(self) -> Read<E> {
        Read {
            app: self.app,
            selection: Selection::filtered(self.selection.query),
            bounds: self.bounds,
            started: None,
        }
    }

    /// The events in their current types as JSON Lines: one line for each, with its line break.
    pub fn json_lines(self) -> BoxStream<'static, Result<String>> {
        /// How many events are converted together.
        const CHUNK_EVENTS: usize = 1024;
        let line =
            |event: JsonEvent| Ok(serde_json::to_string(&event).expect("it is plain data") + "\n");
        let converter = JsonConverter::new(self.app.0.log.clone());
        let chunks = self.ready_chunks(CHUNK_EVENTS);
        let lines = stream::try_unfold(
            (chunks, converter),
            move |(mut chunks, mut converter)| async move {
                let Some(chunk) = chunks.next().await else { return Result::<_>::Ok(None) };
                // An error is the last item of a read.
                let (events, failure): (_, Vec<_>) = chunk.into_iter().partition_result();
                let lines = converter.convert(events, line).await?.into_iter().map(Ok);
                Ok(Some((
                    stream::iter(lines.chain(failure.into_iter().map(Err))),
                    (chunks, converter),
                )))
            },
        );
        lines.try_flatten().boxed()
    }
}

impl<E: Send + 'static> Read<E> {
    /// The lowest position to read, whichever the direction.
    pub fn from(mut self, position: Position) -> Self {
        self.bounds.span.after = position.previous();
        self
    }

    /// The highest position to read, whichever the direction.
    pub fn to(mut self, position: Position) -> Self {
        self.bounds.span.until = position;
        self
    }

    /// Newest first.
    pub fn backwards(mut self) -> Self {
        self.bounds.backwards = true;
        self
    }

    /// At most this many stored events. The parts of a split event count as one, so that reading on
    /// from the next position misses none of them.
    pub fn limit(mut self, events: usize) -> Self {
        self.bounds.limit = events;
        self
    }

    fn start(&self) -> BoxStream<'static, Result<(E, Recorded)>> {
        let app = self.app.clone();
        let selection = self.selection.clone();
        let bounds = self.bounds;
        let open = async move {
            let log = &app.0.log;
            let selection = selection.checked(&log.types)?;
            let span = bounds.span.within(Span::up_to(log.head().await?));
            let reader = log
                .reader(&selection.query, span)
                .backwards(bounds.backwards)
                .expecting(bounds.limit);
            let selection = Arc::new(selection);
            let pages = Pages { app, selection, bounds, reader, offloader: Offloader::default() };
            let pages = stream::unfold(pages, Pages::next);
            Result::<_>::Ok(pages.flat_map(stream::iter))
        };
        stream::once(open).try_flatten().fuse().boxed()
    }
}

/// The state of a running [`Read`], which decodes one page at a time.
struct Pages<E> {
    app: App,
    selection: Arc<Selection<E>>,
    /// Its `limit` is the number of stored events that may still be read.
    bounds: Bounds,
    reader: Reader,
    offloader: Offloader,
}

impl<E: Send + 'static> Pages<E> {
    /// The events of the next page. An error comes after the events before it, and ends the read.
    async fn next(
        mut self,
    ) -> Option<(impl Iterator<Item = Result<(E, Recorded)>> + use<E>, Self)> {
        if self.bounds.limit == 0 {
            return None;
        }
        let decoded = match self.reader.next().await {
            Ok(None) => return None,
            Ok(Some(page)) => self.decode(page).await,
            Err(error) => Err(error),
        };
        let (events, failure) = decoded.unwrap_or_else(|error| (Vec::new(), Some(error)));
        if failure.is_some() {
            self.bounds.limit = 0;
        }
        let items = events.into_iter().map(Ok).chain(failure.map(Err));
        Some((items, self))
    }

    /// The matching events of a page, until the limit is used up or one cannot be read.
    async fn decode(&mut self, page: Vec<Stored>) -> Result<(Vec<(E, Recorded)>, Option<Error>)> {
        let types = self.app.0.log.types.clone();
        let selection = self.selection.clone();
        let events = Vec::with_capacity(page.len().min(self.bounds.limit));
        let decoded = DecodedPage { events, bounds: self.bounds };
        let add =
            move |decoded: &mut DecodedPage<E>, stored| decoded.add(&types, &selection, &stored);
        let (decoded, ended) = self.offloader.fold(page, decoded, add).await?;
        self.bounds = decoded.bounds;
        Ok((decoded.events, ended.and_then(Result::err)))
    }
}

struct DecodedPage<E> {
    events: Vec<(E, Recorded)>,
    bounds: Bounds,
}

impl<E> DecodedPage<E> {
    /// Adds the matching events of a record. Breaks at an error, and when the limit is used up.
    #[inline]
    fn add(
        &mut self,
        types: &Types,
        selection: &Selection<E>,
        stored: &Stored,
    ) -> ControlFlow<Result<()>> {
        let first_part = self.events.len();
        if let Err(error) = selection.select(types, stored, &mut self.events) {
            // A split event is given whole or not at all.
            self.events.truncate(first_part);
            return ControlFlow::Break(Err(error));
        }
        if self.bounds.backwards {
            self.events[first_part..].reverse();
        }
        if self.events.len() > first_part {
            self.bounds.limit -= 1;
        }
        if self.bounds.limit == 0 { ControlFlow::Break(Ok(())) } else { ControlFlow::Continue(()) }
    }
}

impl<E: Send + 'static> Stream for Read<E> {
    type Item = Result<(E, Recorded)>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let events = self.started.take().unwrap_or_else(|| self.start());
        self.started.insert(events).poll_next_unpin(context)
    }
}

impl<E: Send + 'static> IntoFuture for Read<E> {
    type Output = Result<Vec<(E, Recorded)>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.try_collect())
    }
}

impl<E> fmt::Debug for Read<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Read")
            .field("query", &self.selection.query)
            .field("bounds", &self.bounds)
            .finish()
    }
}
