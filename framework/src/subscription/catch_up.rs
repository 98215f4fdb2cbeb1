//! Catch-up subscriptions: every matching event once, in order, from history on into the present.
//!
//! A follower reads from its cursor to the head, waits for the hub to wake it, and reads again.
//! There is no switch from history to live events at which one could be lost or repeated. The
//! cursor only moves to the end of an append, so a subscriber never sees half of one.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use super::hub::{Hub, Listener};
use crate::actor::{Offloader, break_on_error};
use crate::error::{Error, Result};
use crate::event::{Event, Selection};
use crate::raw::{self, Position, Query, Recorded, Span};
use crate::store::Reader;

/// The next stretch of the log. It never ends inside an append.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch<E> {
    /// The events that match, in log order. There may be none.
    pub events: Vec<(E, Recorded)>,
    /// The cursor: once these events are dealt with, resume after this position.
    pub position: Position,
    /// Whether that was the head when the batch was read.
    pub is_caught_up: bool,
}

/// Reads batch after batch. History and live events take the same path.
pub(super) struct Follower<E> {
    selection: Arc<Selection<E>>,
    listener: Listener,
    offloader: Offloader,
    pub position: Position,
    /// The read that is under way, and the head at which it ends.
    reader: Option<(Reader, Position)>,
    is_caught_up: bool,
    /// An error that is held back until the events before it have been handed out.
    failure: Option<Error>,
}

impl<E: Send + 'static> Follower<E> {
    /// The caller must have checked `selection` against the declared types.
    pub fn new(hub: &Arc<Hub>, selection: Selection<E>, after: Position) -> Self {
        let listener = hub.listen(&selection.query);
        Self {
            selection: Arc::new(selection),
            listener,
            offloader: Offloader::default(),
            position: after,
            reader: None,
            is_caught_up: false,
            failure: None,
        }
    }

    /// The next batch. Dropping the future can lose a page, so the follower must be dropped too.
    pub async fn next(&mut self) -> Result<Batch<E>> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        if self.reader.is_none() {
            let head = self.next_head().await?;
            let span = Span { after: self.position, until: head };
            let reader = self.listener.hub.log.reader(&self.selection.query, span);
            self.reader = Some((reader, head));
        }
        let (reader, head) = self.reader.as_mut().expect("a read is under way");
        let page = reader.next().await?.unwrap_or_default();

        let types = self.listener.hub.log.types.clone();
        let selection = self.selection.clone();
        let events = Vec::with_capacity(page.len());
        let indices = 0..page.len();
        let select = move |events: &mut _, index: usize| {
            let stored = &page[index];
            let selected = selection.select(&types, stored, events);
            break_on_error(selected).map_break(|error| (stored.clone(), error))
        };
        let (mut events, unreadable) = self.offloader.fold(indices, events, select).await?;
        let mut position = reader.scanned();
        if let Some((stored, error)) = unreadable {
            // The batch ends before the append that holds the unreadable event.
            position = stored.append_start()?.previous().max(self.position);
            events.retain(|(_, recorded)| recorded.position() <= position);
            self.failure = Some(error);
        }
        self.position = position;
        self.is_caught_up = position == *head;
        if self.is_caught_up {
            self.reader = None;
        }
        Ok(Batch { events, position, is_caught_up: self.is_caught_up })
    }

    /// The head to read up to next. The first read starts at once, even with nothing to read, so
    /// that the subscriber learns that it has caught up. Later reads wait for the log to grow.
    async fn next_head(&mut self) -> Result<Position> {
        let log = &*self.listener.hub.log;
        loop {
            let head = if self.is_caught_up {
                self.listener.wait(self.position).await;
                log.seen().await?
            } else {
                log.head().await?
            };
            if log.closed.is_cancelled() {
                return Err(Error::Closed);
            }
            if self.is_caught_up && head <= self.position {
                continue;
            }
            if head < self.position {
                return Err(Error::Invalid(format!(
                    "the cursor {} is past the head, {head}: it belongs to another store, or this \
                     one has been restored",
                    self.position
                )));
            }
            return Ok(head);
        }
    }
}

/// A stream of [`Batch`]es. See [`App::subscribe`](crate::App::subscribe).
///
/// It reads only as it is polled, so a slow subscriber holds up nobody and misses nothing. It ends
/// only after an error, such as [`Error::Closed`]; subscribe again after your last position.
#[must_use = "nothing happens until this is polled"]
pub struct Subscription<E = raw::Event> {
    hub: Arc<Hub>,
    selection: Selection<E>,
    after: Position,
    started: Option<BoxStream<'static, Result<Batch<E>>>>,
}

impl Subscription {
    pub(crate) fn new(hub: Arc<Hub>, query: Query) -> Self {
        Self { hub, selection: Selection::raw(query), after: Position::ZERO, started: None }
    }

    /// Keeps only the events of the set `E`, and decodes them.
    pub fn of<E: Event>(self) -> Subscription<E> {
        let Self { hub, selection, after, .. } = self;
        Subscription { hub, selection: Selection::typed(selection.query), after, started: None }
    }
}

impl<E: Send + 'static> Subscription<E> {
    /// Starts after a position or a receipt, instead of at the start of the log.
    pub fn after(self, position: impl Into<Position>) -> Self {
        Self { after: position.into(), started: None, ..self }
    }

    fn start(&self) -> BoxStream<'static, Result<Batch<E>>> {
        let selection = self.selection.clone().checked(&self.hub.log.types);
        let follower = selection.map(|selection| Follower::new(&self.hub, selection, self.after));
        let next = |follower: Result<Follower<E>>| async move {
            let mut follower = follower?;
            let batch = follower.next().await?;
            Ok(Some((batch, Ok(follower))))
        };
        stream::try_unfold(follower, next).boxed()
    }
}

impl<E: Send + 'static> Stream for Subscription<E> {
    type Item = Result<Batch<E>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let batches = self.started.take().unwrap_or_else(|| self.start());
        let polled = self.started.insert(batches).poll_next_unpin(context);
        if let Poll::Ready(Some(Ok(batch))) = &polled {
            // If `of` restarts the stream, it goes on from here.
            self.after = batch.position;
        }
        polled
    }
}

impl<E> fmt::Debug for Subscription<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("query", &self.selection.query).finish_non_exhaustive()
    }
}
