//! Catch-up subscriptions: every matching event once, in order, from history on into the present.
//!
//! A reader goes from its cursor to the head, waits for the hub to wake it, and reads again.
//! There is no switch from history to live events at which one could be lost or repeated. The
//! cursor only moves to the end of an append, so a subscriber never sees half of one.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use crate::actor::{Offloader, break_on_error};
use crate::error::{Error, Result};
use crate::event::{Event, Selection};
use crate::follow::{Cursor, Hub, Listener};
use crate::raw::{self, Position, Query, Recorded};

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

impl<E> Batch<E> {
    /// Leaves out what lies above a position.
    pub(super) fn cut_after(&mut self, position: Position) {
        if position < self.position {
            self.events.retain(|(_, recorded)| recorded.position() <= position);
            self.position = position;
            self.is_caught_up = false;
        }
    }
}

/// Reads batch after batch. History and live events take the same path.
pub(super) struct BatchReader<E> {
    selection: Arc<Selection<E>>,
    listener: Listener,
    offloader: Offloader,
    cursor: Cursor,
    /// The head at which the read that is under way ends.
    head: Position,
    is_caught_up: bool,
    /// An error that is held back until the events before it have been handed out.
    failure: Option<Error>,
}

impl<E: Send + 'static> BatchReader<E> {
    /// The caller must have checked `selection` against the declared types.
    pub fn new(hub: &Arc<Hub>, selection: Selection<E>, after: Position) -> Self {
        let listener = hub.listen(&selection.query);
        Self {
            selection: Arc::new(selection),
            listener,
            offloader: Offloader::default(),
            cursor: Cursor::at(after),
            head: after,
            is_caught_up: false,
            failure: None,
        }
    }

    /// The next batch. Dropping the future can lose a page, so the reader must be dropped too.
    pub async fn next(&mut self) -> Result<Batch<E>> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        if !self.cursor.is_reading() {
            self.head = self.next_head().await?;
        }
        let log = &self.listener.hub.log;
        let start = self.cursor.position();
        let stretch =
            self.cursor.next_appends(log, &self.selection.query, self.head, usize::MAX).await?;

        let types = log.types.clone();
        let selection = self.selection.clone();
        let events = Vec::with_capacity(stretch.indices.len());
        let select = move |events: &mut _, index: usize| {
            let stored = &stretch.page[index];
            let selected = selection.select(&types, stored, events);
            break_on_error(selected).map_break(|error| (stored.clone(), error))
        };
        let (mut events, unreadable) = self.offloader.fold(stretch.indices, events, select).await?;
        let mut position = stretch.end;
        if let Some((stored, error)) = unreadable {
            // The batch ends before the append that holds the unreadable event.
            position = stored.append_start()?.previous().max(start);
            events.retain(|(_, recorded)| recorded.position() <= position);
            self.failure = Some(error.clone());
            if position == start {
                return Err(error);
            }
        }
        self.is_caught_up = position == self.head;
        Ok(Batch { events, position, is_caught_up: self.is_caught_up })
    }

    /// The head to read up to next. The first read starts at once, even with nothing to read, so
    /// that the subscriber learns that it has caught up. Later reads wait for the log to grow.
    async fn next_head(&mut self) -> Result<Position> {
        let log = &*self.listener.hub.log;
        let position = self.cursor.position();
        loop {
            let head = if self.is_caught_up {
                self.listener.wait(position).await;
                log.seen().await?
            } else {
                log.head().await?
            };
            if log.closed.is_cancelled() {
                return Err(Error::Closed);
            }
            if self.is_caught_up && head <= position {
                continue;
            }
            if head < position {
                return Err(Error::Invalid(format!(
                    "the cursor {position} is past the head, {head}: it belongs to another store, or this \
                     one has been restored"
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
        Subscription { hub, selection: Selection::filtered(selection.query), after, started: None }
    }
}

impl<E: Send + 'static> Subscription<E> {
    /// Starts after a position or a receipt, instead of at the start of the log.
    pub fn after(self, position: impl Into<Position>) -> Self {
        Self { after: position.into(), started: None, ..self }
    }

    fn start(&self) -> BoxStream<'static, Result<Batch<E>>> {
        let selection = self.selection.clone().checked(&self.hub.log.types);
        let reader = selection.map(|selection| BatchReader::new(&self.hub, selection, self.after));
        let next = |reader: Result<BatchReader<E>>| async move {
            let mut reader = reader?;
            let batch = reader.next().await?;
            Ok(Some((batch, Ok(reader))))
        };
        stream::try_unfold(reader, next).boxed()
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
