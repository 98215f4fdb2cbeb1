//! Finding stored events, and showing them as JSON.

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Inspector;
use crate::error::{Error, Result};
use crate::evolution::Catalogue;
use crate::log::Log;
use crate::raw::{Known, Position, Query, Span, Stored, Tag};
use crate::store::Reader;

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
        let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.trim().parse()?);
        let invalid = |_| {
            Error::Invalid(format!(
                "{text:?} is not a time; write 2026-03-01 or 2026-03-01T08:00:00+01:00"
            ))
        };
        text.trim().parse().or_else(|_| in_utc()).map_err(invalid)
    }
}

struct Search {
    filter: Filter,
    query: Query,
    catalogue: Catalogue,
    reader: Reader,
}

impl Search {
    async fn start(log: &Log, filter: Filter) -> Result<Self> {
        let query = filter.tags.iter().cloned().fold(Query::types(&filter.types), Query::tagged);
        query.check()?;
        let last_before = async |time: Timestamp| {
            log.resolve(Known::Time(
                time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time),
            ))
            .await
        };
        let mut span = Span {
            after: filter.from.unwrap_or_default().previous(),
            until: log.head().await?.min(filter.to.unwrap_or(Position::MAX)),
        };
        if let Some(since) = filter.since {
            span.after = span.after.max(last_before(since).await?);
        }
        if let Some(before) = filter.before {
            span.until = span.until.min(last_before(before).await?);
        }
        let reader = filter
            .correlation_id
            .as_deref()
            .map_or_else(|| log.reader(&query, span), |id| log.conversation(id, span));
        let reader =
            reader.backwards(filter.backwards).expecting(filter.limit.unwrap_or(usize::MAX));
        // Read after the head, the catalogue has every shape up to there.
        Ok(Self { filter, query, catalogue: Catalogue::load(&*log.store).await?, reader })
    }

    fn show(&self, stored: &Stored) -> Result<Option<Value>> {
        let record = stored.record()?;
        let wanted = self.filter.correlation_id.as_deref();
        let matches = self.query.matches(record.name, |tag| record.has(tag))
            && wanted.is_none_or(|id| record.correlation() == Some(id));
        matches.then(|| self.catalogue.json(stored)).transpose()
    }

    async fn next(mut self) -> Result<Option<(Vec<Result<Value>>, Self)>> {
        let left = self.filter.limit.unwrap_or(usize::MAX);
        let Some(page) = (if left == 0 { None } else { self.reader.next().await? }) else {
            return Ok(None);
        };
        let shown: Vec<_> =
            page.iter().filter_map(|stored| self.show(stored).transpose()).take(left).collect();
        self.filter.limit = Some(left - shown.len());
        Ok(Some((shown, self)))
    }
}

impl Inspector {
    /// The events that pass a filter, each as [`App::json`](crate::App::json) shows it.
    pub fn events(&self, filter: Filter) -> BoxStream<'static, Result<Value>> {
        let log = self.log.clone();
        let pages = stream::once(async move {
            Result::<_>::Ok(stream::try_unfold(Search::start(&log, filter).await?, Search::next))
        });
        pages.try_flatten().map_ok(stream::iter).try_flatten().boxed()
    }
}
