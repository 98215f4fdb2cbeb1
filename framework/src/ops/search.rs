//! Finding stored events, and showing them as JSON.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Inspector;
use crate::error::{Error, Result};
use crate::evolution::Catalogue;
use crate::log::Log;
use crate::raw::{Known, Position, Query, Span, Stored, Tag};
use crate::real_time::timeout;
use crate::store::Reader;

/// How often one who follows an idle store looks whether it is still there.
const CLOSED_POLL: Duration = Duration::from_secs(1);

/// Which stored events to show. All that is given must hold; the default is every event.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Any of these types, as they are stored.
    pub types: Vec<String>,
    /// All of these tags, as they are stored.
    pub tags: Vec<Tag>,
    /// This correlation id.
    pub correlation_id: Option<String>,
    /// At or after this position.
    pub from: Option<Position>,
    /// At or before this position.
    pub to: Option<Position>,
    /// Recorded at or after this time.
    pub since: Option<Timestamp>,
    /// Recorded before this time.
    pub before: Option<Timestamp>,
    /// Newest first.
    pub backwards: bool,
    /// At most this many.
    pub limit: Option<usize>,
}

impl Filter {
    /// Reads a time as an operator writes it: with an offset or, without one, in UTC. A date alone
    /// stands for its start.
    pub fn time(text: &str) -> Result<Timestamp> {
        let trimmed = text.trim();
        if let Ok(time) = trimmed.parse() {
            return Ok(time);
        }
        let in_utc = trimmed.parse().and_then(|civil| jiff::tz::Offset::UTC.to_timestamp(civil));
        in_utc.map_err(|_| {
            Error::Invalid(format!(
                "{text:?} is not a time; write 2026-03-01 or 2026-03-01T08:00:00+01:00"
            ))
        })
    }

    fn query(&self) -> Query {
        let mut query = Query::types(&self.types);
        for tag in &self.tags {
            query = query.tagged(tag.clone());
        }
        query
    }

    /// The positions that the bounds on position and time leave, up to the present head.
    async fn span(&self, log: &Log) -> Result<Span> {
        let mut span = Span::up_to(log.head().await?);
        if let Some(from) = self.from {
            span.after = from.previous();
        }
        if let Some(to) = self.to {
            span.until = span.until.min(to);
        }
        if let Some(since) = self.since {
            span.after = span.after.max(last_recorded_before(log, since).await?);
        }
        if let Some(before) = self.before {
            span.until = span.until.min(last_recorded_before(log, before).await?);
        }
        Ok(span)
    }
}

async fn last_recorded_before(log: &Log, time: Timestamp) -> Result<Position> {
    // `Known::Time` includes its own instant.
    let just_before = time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time);
    log.resolve(Known::Time(just_before)).await
}

/// The state of the stream that [`Inspector::events`] returns.
struct Search {
    query: Query,
    correlation_id: Option<String>,
    /// How many more events may be shown.
    remaining: usize,
    catalogue: Catalogue,
    reader: Reader,
    /// Where the reader ends.
    until: Position,
}

impl Search {
    async fn start(log: &Log, filter: &Filter) -> Result<Self> {
        let query = filter.query();
        query.check()?;
        let span = filter.span(log).await?;
        // The catalogue is read after the head, so that it has the shape of every event up to
        // there.
        let catalogue = Catalogue::load(&*log.store).await?;
        let reader = match &filter.correlation_id {
            Some(id) => log.conversation(id, span),
            None => log.reader(&query, span),
        };
        let remaining = filter.limit.unwrap_or(usize::MAX);
        let reader = reader.backwards(filter.backwards).expecting(remaining);
        Ok(Self {
            query,
            correlation_id: filter.correlation_id.clone(),
            remaining,
            catalogue,
            reader,
            until: span.until,
        })
    }

    /// A candidate as JSON, or `None` if it does not pass the filter.
    fn show(&self, stored: &Stored) -> Result<Option<Value>> {
        let record = stored.record()?;
        if record.is_placeholder || !self.query.matches(record.name, |tag| record.has(tag)) {
            return Ok(None);
        }
        if let Some(id) = &self.correlation_id
            && record.correlation() != Some(id)
        {
            return Ok(None);
        }
        self.catalogue.json(stored).map(Some)
    }

    /// The events of the next page. One that cannot be shown is an error in its place.
    async fn next(&mut self) -> Result<Option<Vec<Result<Value>>>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let Some(page) = self.reader.next().await? else { return Ok(None) };
        let matching = page.iter().filter_map(|stored| self.show(stored).transpose());
        let shown: Vec<_> = matching.take(self.remaining).collect();
        self.remaining -= shown.len();
        Ok(Some(shown))
    }
}

impl Inspector {
    /// The events that pass a filter, each as [`App::json`](crate::App::json) shows it.
    pub fn events(&self, filter: Filter) -> BoxStream<'static, Result<Value>> {
        self.search(filter, false)
    }

    /// As [`events`](Self::events), and then those that are appended later, until the filter's limit.
    /// The filter can have no other end, and cannot go backwards.
    pub fn follow(&self, filter: Filter) -> BoxStream<'static, Result<Value>> {
        if filter.backwards || filter.to.is_some() || filter.before.is_some() {
            let message = "events cannot be followed backwards, or up to a position or a time";
            return stream::iter([Err(Error::Invalid(message.into()))]).boxed();
        }
        self.search(filter, true)
    }

    fn search(&self, filter: Filter, follows: bool) -> BoxStream<'static, Result<Value>> {
        let next_page = move |(log, filter, mut search): (Arc<Log>, Filter, Search)| async move {
            loop {
                if let Some(page) = search.next().await? {
                    return Ok(Some((page, (log, filter, search))));
                }
                if !follows || search.remaining == 0 {
                    return Result::<_>::Ok(None);
                }
                // A store that has closed moves no head, and says so only when it is asked.
                while timeout(CLOSED_POLL, log.beyond(search.until)).await.is_err() {
                    log.head().await?;
                }
                let from = filter.from.max(Some(search.until.next()));
                let rest = Filter { from, limit: Some(search.remaining), ..filter.clone() };
                search = Search::start(&log, &rest).await?;
            }
        };
        let log = self.log.clone();
        let pages = stream::once(async move {
            let search = Search::start(&log, &filter).await?;
            Result::<_>::Ok(stream::try_unfold((log, filter, search), next_page))
        });
        pages.try_flatten().map_ok(stream::iter).try_flatten().boxed()
    }
}
