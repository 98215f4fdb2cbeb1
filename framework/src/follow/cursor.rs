//! Reading the log onwards from a position, a stretch at a time.

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::log::Log;
use crate::raw::{Position, Query, Span, Stored};
use crate::store::Reader;

/// A place in the log, with the page that has been read beyond it.
pub(crate) struct Cursor {
    position: Position,
    read: Option<OpenRead>,
}

/// A read of the log that is under way.
struct OpenRead {
    reader: Reader,
    /// Where it ends.
    until: Position,
    page: Arc<Vec<Stored>>,
    /// How many records of the page have been handed out.
    taken: usize,
}

/// Candidates for a query, which are dealt with together. There may be none.
pub(crate) struct Stretch {
    pub page: Arc<Vec<Stored>>,
    pub indices: Range<usize>,
    /// The position of the cursor after it.
    pub end: Position,
}

impl Stretch {
    pub fn records(&self) -> &[Stored] {
        &self.page[self.indices.clone()]
    }
}

impl Cursor {
    pub fn at(position: Position) -> Self {
        Self { position, read: None }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Goes to a position. What has been read is kept if it is there already.
    pub fn seek(&mut self, position: Position) {
        if position != self.position {
            *self = Self::at(position);
        }
    }

    /// Whether it has read more than it has handed out.
    pub fn is_reading(&self) -> bool {
        self.read.is_some()
    }

    /// The next `records` candidates up to `until`, and the rest of the last one's append.
    pub async fn next_appends(
        &mut self,
        log: &Log,
        query: &Query,
        until: Position,
        records: usize,
    ) -> Result<Stretch> {
        self.next(log, query, until, records, Stored::append_end).await
    }

    /// At most `records` candidates up to `until`. They can end inside an append.
    pub async fn next_records(
        &mut self,
        log: &Log,
        query: &Query,
        until: Position,
        records: usize,
    ) -> Result<Stretch> {
        self.next(log, query, until, records, |last| Ok(last.position)).await
    }

    async fn next(
        &mut self,
        log: &Log,
        query: &Query,
        until: Position,
        records: usize,
        end_with: fn(&Stored) -> Result<Position>,
    ) -> Result<Stretch> {
        let begun = self.read.take().filter(|read| read.until <= until);
        let mut read = begun.unwrap_or_else(|| OpenRead {
            reader: log.reader(query, Span { after: self.position, until }),
            until,
            page: Arc::default(),
            taken: 0,
        });
        if read.taken == read.page.len() {
            read.page = Arc::new(read.reader.next().await?.unwrap_or_default());
            read.taken = 0;
        }
        let page = read.page.clone();
        let first = read.taken;
        let mut end = read.reader.scanned();
        if records < page.len() - first {
            end = end.min(end_with(&page[first + records - 1])?);
        }
        read.taken = page.partition_point(|stored| stored.position <= end);
        if read.taken == page.len() {
            end = read.reader.scanned();
        }
        let indices = first..read.taken;
        self.position = end.max(self.position);
        self.read = (end < read.until).then_some(read);
        Ok(Stretch { page, indices, end: self.position })
    }
}
