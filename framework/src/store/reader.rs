//! Reading a span of the log, page by page.
//!
//! Pages can start small, for a caller that may stop early, and then grow. Once they are large, the
//! next one is read while the caller works on the last.
//!
//! - A page that is read forwards never ends inside an append, unless [`Reader::expecting`] allows
//!   it. A store may stop short, and the reader then fetches the remainder.
//! - The reader moves on only when it hands out a page, so [`Reader::next`] is cancel-safe.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;

use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{LogPage, Scan, Store};

/// Each page may hold this many times as many records as the one before. Faster growth takes fewer
/// reads to reach full pages, but reads more in vain for a caller that stops early.
const PAGE_GROWTH: usize = 8;

/// With several clauses, a page may span this many times as many positions as the one before. A
/// larger factor crosses a sparse stretch in fewer reads, but repeats more of the search for a
/// sparse clause when a dense one fills the page.
const HORIZON_GROWTH: u64 = 16;

/// The largest page of [`Reader::in_small_pages`]. Small pages cost a read more calls, but let other
/// work run in between. The `overload` workload measures the effect on decisions beside a long
/// load.
const SMALL_PAGE_RECORDS: usize = 512;

/// Yields candidates; pass each through [`Types::visit`](crate::event::Types::visit) and match it.
pub(crate) struct Reader {
    store: Arc<dyn Store>,
    /// Its span is what has not been handed out yet.
    scan: Scan,
    /// Pages grow up to this many records.
    max_page_records: usize,
    /// How many positions the next page may span. Otherwise a store could search one clause to the
    /// end of the log again for each page that another clause fills.
    horizon: u64,
    /// The next page, read while the caller works on this one. The mutex is never locked: it only
    /// makes the reader `Sync`, which the future is not.
    ahead: Mutex<Option<MaybeDone<BoxFuture<'static, Result<LogPage>>>>>,
}

impl Reader {
    pub fn scan(store: Arc<dyn Store>, scan: Scan) -> Self {
        let scan = Scan { whole_appends: true, ..scan };
        Self {
            store,
            scan,
            max_page_records: Scan::PAGE_RECORDS,
            horizon: u64::MAX,
            ahead: Mutex::default(),
        }
    }

    pub fn backwards(mut self, backwards: bool) -> Self {
        self.scan.backwards = backwards;
        self
    }

    /// Keeps pages small and reads none ahead, so that a long read takes one core at most.
    pub fn in_small_pages(mut self) -> Self {
        self.max_page_records = SMALL_PAGE_RECORDS;
        self.scan.limit = self.scan.limit.min(self.max_page_records);
        self
    }

    /// Starts with a page of this size, for a caller that may stop early. Pages can then end inside
    /// an append.
    pub fn expecting(mut self, records: usize) -> Self {
        self.scan.limit = records.clamp(1, self.max_page_records);
        self.scan.whole_appends = false;
        self
    }

    /// In a forward read, the position up to which every candidate has been handed out. It is the
    /// end of an append, unless [`Reader::expecting`] was called.
    pub fn scanned(&self) -> Position {
        self.scan.span.after.min(self.scan.span.until)
    }

    pub fn is_done(&self) -> bool {
        self.scan.span.is_empty()
    }

    /// The next page, which may be empty. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Vec<Stored>>> {
        if self.is_done() {
            return Ok(None);
        }
        // A page from memory never waits, so a long read could otherwise keep its thread for ever.
        tokio::task::consume_budget().await;
        let LogPage { records, rest } = self.take_page().await?;
        // Nothing below may await, or a dropped future would lose the page.
        self.advance(&records, rest);
        Ok(Some(records))
    }

    /// Waits for the page that is being read ahead, or else reads one.
    async fn take_page(&mut self) -> Result<LogPage> {
        let Some(ahead) = self.ahead.get_mut() else { return self.read().await };
        // The read stays in `self` until it has ended, so that it survives a dropped future.
        Pin::new(&mut *ahead).await;
        let page = Pin::new(ahead).take_output().expect("it has just ended");
        *self.ahead.get_mut() = None;
        page
    }

    /// Moves past a page, sizes the next one, and starts to read it if that is worthwhile.
    fn advance(&mut self, records: &[Stored], rest: Span) {
        let has_several_clauses =
            self.scan.clauses.as_ref().is_some_and(|clauses| clauses.len() > 1);
        if has_several_clauses {
            let positions_scanned = self.scan.span.len() - rest.len();
            self.horizon = positions_scanned.saturating_mul(HORIZON_GROWTH);
        }

        let full_page = records_per_page(records);
        let may_read_ahead = self.max_page_records == Scan::PAGE_RECORDS;
        let pages_are_large = self.scan.limit >= full_page / 2;
        self.scan.span = rest;
        self.scan.is_long = true;
        self.scan.limit = (self.scan.limit * PAGE_GROWTH).min(self.max_page_records).min(full_page);

        if may_read_ahead && pages_are_large && !rest.is_empty() {
            // One poll is enough to hand the read to another thread. A spawned task would not start
            // until the caller's task yields.
            let ahead = maybe_done(self.read().boxed());
            self.ahead.get_mut().insert(ahead).now_or_never();
        }
    }

    /// Reads the next page. The future borrows nothing, so that it can be kept in `ahead`.
    fn read(&self) -> impl Future<Output = Result<LogPage>> + use<> {
        let store = self.store.clone();
        let scan = self.scan.clone();
        let window = scan.span.first(self.horizon, scan.backwards);
        async move {
            let mut page = store.read(Scan { span: window, ..scan.clone() }).await?;
            // The store says what is left of the window. The caller needs that for the whole span.
            if scan.backwards {
                let until = if page.rest.is_empty() { window.after } else { page.rest.until };
                page.rest = Span { until, ..scan.span };
                return Ok(page);
            }
            page.rest = Span { after: page.rest.after.min(window.until), ..scan.span };
            if scan.whole_appends && !page.rest.is_empty() {
                finish_append(&*store, &scan, &mut page).await?;
            }
            Ok(page)
        }
    }
}

/// Extends a page that was read forwards to the end of the append in which it stops.
async fn finish_append(store: &dyn Store, scan: &Scan, page: &mut LogPage) -> Result<()> {
    let append_end = match page.records.last() {
        Some(last) if last.position == page.rest.after => last.append_end()?,
        // The scan has stopped at a record that is no candidate, so that must be fetched.
        _ => store.record(page.rest.after).await?.append_end()?,
    };
    let end = append_end.min(scan.span.until);
    while page.rest.after < end {
        let span = Span { until: end, ..page.rest };
        let limit = records_per_page(&page.records);
        let more = store.read(Scan { span, limit, ..scan.clone() }).await?;
        page.records.extend(more.records);
        page.rest.after = more.rest.after;
    }
    Ok(())
}

/// How many records of the average size of `sample` fill a page. Asking for more would waste work,
/// because a store searches for all of them before it finds that they do not fit.
fn records_per_page(sample: &[Stored]) -> usize {
    let bytes: usize = sample.iter().map(|stored| stored.bytes.len()).sum();
    if bytes == 0 {
        return Scan::PAGE_RECORDS;
    }
    let fitting = Scan::PAGE_BYTES * sample.len() / bytes;
    // A page ends with the first record that does not fit.
    Scan::PAGE_RECORDS.min(fitting + 1)
}
