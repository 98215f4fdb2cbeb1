//! Reading a span of the log, page by page.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;

use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{Page, Scan, Store};

/// Yields candidates; pass each through [`Types::visit`](crate::event::Types::visit) and match it.
pub(crate) struct Reader {
    store: Arc<dyn Store>,
    /// Its span is what has not been handed out yet.
    scan: Scan,
    /// Pages grow up to this many records.
    largest: usize,
    /// How many positions the next page may span. Otherwise a store could search one clause to the
    /// end of the log again for each page that another clause fills.
    horizon: u64,
    /// The next page, read while the caller works on this one.
    /// The lock is never taken: it only lets a reader be shared.
    ahead: Mutex<Option<MaybeDone<BoxFuture<'static, Result<Page>>>>>,
}

impl Reader {
    pub fn scan(store: Arc<dyn Store>, scan: Scan) -> Self {
        let scan = Scan { whole_appends: true, ..scan };
        Self {
            store,
            scan,
            largest: Scan::PAGE_RECORDS,
            horizon: u64::MAX,
            ahead: Mutex::default(),
        }
    }

    pub fn backwards(mut self, backwards: bool) -> Self {
        self.scan.backwards = backwards;
        self
    }

    /// Keeps pages small and reads none ahead, so that a long read takes one core at most.
    pub fn sparingly(mut self) -> Self {
        self.largest = 512;
        self.scan.limit = self.scan.limit.min(self.largest);
        self
    }

    /// Starts with a page of this size, for a caller that may stop early. Pages can then end inside
    /// an append.
    pub fn expecting(mut self, records: usize) -> Self {
        self.scan.limit = records.clamp(1, self.largest);
        self.scan.whole_appends = false;
        self
    }

    /// Reading forwards, every candidate up to here has been handed out. It is the end of an append.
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
        let page = match self.ahead.get_mut() {
            Some(ahead) => {
                Pin::new(&mut *ahead).await;
                Pin::new(ahead).take_output().expect("it has just ended")
            }
            None => self.read().await,
        };
        *self.ahead.get_mut() = None;
        let Page { records, rest } = page?;
        if self.scan.clauses.as_ref().is_some_and(|clauses| clauses.len() > 1) {
            self.horizon = (self.scan.span.len() - rest.len()).saturating_mul(16);
        }
        let most = fitting(&records);
        let is_largest = self.largest == Scan::PAGE_RECORDS && self.scan.limit >= most / 2;
        self.scan.span = rest;
        self.scan.is_long = true;
        self.scan.limit = (self.scan.limit * 8).min(self.largest).min(most);
        if is_largest && !rest.is_empty() {
            // One poll hands the read to another thread. A task of its own would wait for this one's.
            let ahead = maybe_done(self.read().boxed());
            self.ahead.get_mut().insert(ahead).now_or_never();
        }
        Ok(Some(records))
    }

    /// Reads the next page. Forwards, it goes on to the end of the append that it stops in.
    fn read(&self) -> impl Future<Output = Result<Page>> + use<> {
        let store = self.store.clone();
        let scan = self.scan.clone();
        let near = scan.span.first(self.horizon, scan.backwards);
        async move {
            let mut page = store.read(Scan { span: near, ..scan.clone() }).await?;
            if scan.backwards {
                let until = if page.rest.is_empty() { near.after } else { page.rest.until };
                return Ok(Page { rest: Span { until, ..scan.span }, ..page });
            }
            page.rest = Span { after: page.rest.after.min(near.until), ..scan.span };
            let last = match page.records.last() {
                _ if page.rest.is_empty() || !scan.whole_appends => return Ok(page),
                Some(last) if last.position == page.rest.after => last.clone(),
                _ => store.record(page.rest.after).await?,
            };
            let end = last.append_end()?.min(scan.span.until);
            while page.rest.after < end {
                let span = Span { until: end, ..page.rest };
                let limit = fitting(&page.records);
                let more = store.read(Scan { span, limit, ..scan.clone() }).await?;
                page.records.extend(more.records);
                page.rest.after = more.rest.after;
            }
            Ok(page)
        }
    }
}

/// How many such records fill a page. A store would search for all that it is asked for.
fn fitting(records: &[Stored]) -> usize {
    let bytes: usize = records.iter().map(|stored| stored.bytes.len()).sum();
    let fitting = (Scan::PAGE_BYTES * records.len()).checked_div(bytes);
    fitting.map_or(Scan::PAGE_RECORDS, |fitting| Scan::PAGE_RECORDS.min(fitting + 1))
}
