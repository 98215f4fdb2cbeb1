//! What this node has seen of a store: the head, and the newest records.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::Row;

use super::rows::checksum;
use crate::error::{Error, Result};
use crate::raw::{Head, Position, Span, Stored};
use crate::store::{LogPage, Scan};

/// The memory for the newest records, from which followers near the head read.
const RECENT_BYTES: usize = 16 << 20;

/// A scan with clauses is answered from memory only if it spans at most this many records, since all
/// of them have to be looked at.
const LONGEST_FILTERED_SCAN: u64 = 2048;

/// For how long a reading of the server's clock is used. The head is read far more often.
const SERVER_TIME_LIFE: Duration = Duration::from_secs(10);

pub(super) struct HeadTracker {
    head: watch::Sender<Head>,
    catalogue_revision: AtomicU64,
    /// The epoch that the index had when the store was opened.
    index_epoch: OnceLock<u64>,
    recent: Mutex<RecentRecords>,
    /// The last reading of the server's clock, and when it arrived.
    server_time: Mutex<Option<(Timestamp, Instant)>>,
    /// Why this node may not use the store any more.
    stopped: OnceLock<Error>,
}

impl HeadTracker {
    pub fn new() -> Self {
        Self {
            head: watch::Sender::new(Head::EMPTY),
            catalogue_revision: AtomicU64::new(0),
            index_epoch: OnceLock::new(),
            recent: Mutex::default(),
            server_time: Mutex::default(),
            stopped: OnceLock::new(),
        }
    }

    pub fn head(&self) -> Head {
        *self.head.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<Head> {
        self.head.subscribe()
    }

    pub fn catalogue_revision(&self) -> u64 {
        self.catalogue_revision.load(Ordering::Acquire)
    }

    pub fn index_epoch(&self) -> u64 {
        self.index_epoch.get().copied().unwrap_or_default()
    }

    pub fn server_time(&self) -> Option<Timestamp> {
        let (time, arrived) = (*self.server_time.lock())?;
        let age = arrived.elapsed();
        if age < SERVER_TIME_LIFE { time.checked_add(age).ok() } else { None }
    }

    /// Fails if this node has been stopped.
    pub fn check(&self) -> Result<()> {
        match self.stopped.get() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Makes every later call fail. Returns the first reason that was given.
    pub fn stop(&self, reason: Error) -> Error {
        self.stopped.get_or_init(|| reason).clone()
    }

    /// Takes in the row of the function `advance`, which was called with `known`.
    pub fn advance(&self, known: Head, rows: &[Row]) -> Result<Head> {
        let row = rows.first().ok_or_else(|| Error::store("PostgreSQL gave no head"))?;
        let epoch = row.get::<_, i64>("_epoch") as u64;
        if *self.index_epoch.get_or_init(|| epoch) != epoch {
            let reason = "its index has been rebuilt meanwhile; start this node again";
            return Err(self.stop(Error::store(reason)));
        }
        if let Ok(time) = Timestamp::from_millisecond(row.get("_clock")) {
            *self.server_time.lock() = Some((time, Instant::now()));
        }
        let head = match row.get::<_, Option<i64>>("_head") {
            Some(position) => Head::of(Position(position as u64), row.get("_head_time"))?,
            None => Head::EMPTY,
        };
        let newer = row.get::<_, Option<Vec<&[u8]>>>("_records").unwrap_or_default();
        // Stop at a record that is damaged. A later read fetches it, and reports that.
        let positions = (known.position.0 + 1..).map(Position);
        let records = newer.into_iter().zip(positions).map_while(|(bytes, position)| {
            let (expected, bytes) = bytes.split_first_chunk()?;
            let stored = Stored { position, bytes: Bytes::copy_from_slice(bytes) };
            (checksum(&stored).to_be_bytes() == *expected).then_some(stored)
        });
        self.publish(head, row.get::<_, i64>("_catalogue") as u64, records);
        Ok(head)
    }

    /// Makes a durable head known, with records that lead up to it.
    pub fn publish(&self, head: Head, revision: u64, records: impl Iterator<Item = Stored>) {
        self.recent.lock().extend(records);
        // Whoever sees the head must also see that the catalogue has grown.
        self.catalogue_revision.fetch_max(revision, Ordering::Release);
        self.head.send_if_modified(|known| {
            let is_newer = head.position > known.position;
            if is_newer {
                *known = head;
            }
            is_newer
        });
    }

    /// All records of a span, if they are in memory.
    pub fn recent(&self, span: Span) -> Option<Vec<Stored>> {
        Some(self.recent.lock().all_of(span)?.cloned().collect())
    }

    /// Answers a scan near the head, if that can be done from memory.
    pub fn page(&self, scan: &Scan) -> Option<LogPage> {
        let filter = scan.clauses.as_deref().filter(|_| !scan.may_sweep);
        if scan.clauses.is_some() && scan.span.len() > LONGEST_FILTERED_SCAN {
            return None;
        }
        // Only the server's index has backfilled postings.
        let mut terms = filter.into_iter().flatten().flat_map(|clause| &clause.terms);
        if terms.any(|term| term.is_backfilled()) {
            return None;
        }
        let is_candidate = |stored: &&Stored| {
            let Some(clauses) = filter else { return true };
            // A malformed record is handed on, and fails when it is read.
            let Ok(record) = stored.record() else { return true };
            clauses
                .iter()
                .any(|clause| clause.span.holds(stored.position) && clause.yields(&record))
        };
        let recent = self.recent.lock();
        let records = recent.all_of(scan.span)?.filter(is_candidate).cloned().map(Ok);
        if scan.backwards { scan.take(records.rev()) } else { scan.take(records) }.ok()
    }
}

/// The newest records, without gaps.
#[derive(Default)]
struct RecentRecords {
    records: VecDeque<Stored>,
    bytes: usize,
}

impl RecentRecords {
    fn weight(stored: &Stored) -> usize {
        stored.bytes.len() + size_of::<Stored>()
    }

    fn extend(&mut self, records: impl Iterator<Item = Stored>) {
        for stored in records {
            let next = self.records.back().map_or(stored.position, |last| last.position.next());
            if stored.position < next {
                continue;
            }
            if stored.position > next {
                *self = Self::default();
            }
            self.bytes += Self::weight(&stored);
            self.records.push_back(stored);
        }
        while let Some(oldest) = self.records.pop_front_if(|_| self.bytes > RECENT_BYTES) {
            self.bytes -= Self::weight(&oldest);
        }
    }

    fn all_of(&self, span: Span) -> Option<impl DoubleEndedIterator<Item = &Stored>> {
        let first = span.after.next().0.checked_sub(self.records.front()?.position.0)? as usize;
        let end = first.checked_add(span.len() as usize)?;
        (end <= self.records.len()).then(|| self.records.range(first..end))
    }
}
