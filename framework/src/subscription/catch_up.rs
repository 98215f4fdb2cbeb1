//! Catch-up subscriptions: every matching event once, in order, from history on into the present.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};

use super::hub::{Hub, Listener};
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
    selection: Selection<E>,
    listener: Listener,
    pub position: Position,
    /// With the head that it ends at.
    reader: Option<(Reader, Position)>,
    is_caught_up: bool,
    /// Comes after the events before it.
    failure: Option<Error>,
}

impl<E> Follower<E> {
    /// `selection` has been checked.
    pub fn new(hub: &Arc<Hub>, selection: Selection<E>, after: Position) -> Self {
        let listener = hub.listen(&selection.query);
        Self {
            selection,
            listener,
            position: after,
            reader: None,
            is_caught_up: false,
            failure: None,
        }
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Batch<E>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let log = &*self.listener.hub.log;
        while self.reader.is_none() {
            if self.is_caught_up {
                self.listener.wait(self.position).await;
            }
            let head = if self.is_caught_up { log.seen().await? } else { log.head().await? };
            if log.closed.is_cancelled() {
                return Err(Error::Closed);
            }
            if head < self.position && !self.is_caught_up {
                return Err(Error::Invalid(format!(
                    "the cursor {} is past the head, {head}: it belongs to another store, or this one has been restored",
                    self.position
                )));
            }
            if head > self.position || !self.is_caught_up {
                self.reader = Some((
                    log.reader(&self.selection.query, Span { after: self.position, until: head }),
                    head,
                ));
            }
        }
        let Some((reader, head)) = &mut self.reader else {
            unreachable!("the loop ends with a reader")
        };
        let page = reader.next().await?.unwrap_or_default();
        let mut events = Vec::with_capacity(page.len());
        let mut position = reader.scanned();
        for stored in &page {
            if let Err(error) = self.selection.select(&log.types, stored, &mut events) {
                position = stored.append_start()?.previous().max(self.position);
                events.retain(|(_, recorded)| recorded.position() <= position);
                self.failure = Some(error);
                break;
            }
        }
        self.position = position;
        self.is_caught_up = position == *head;
        self.reader.take_if(|_| self.is_caught_up);
        Ok(Batch { events, position, is_caught_up: self.is_caught_up })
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
            Ok(Some((follower.next().await?, Ok(follower))))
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
