//! What this node has seen of the log: the head, and the newest records.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::{Client, Row};

use super::fault::TryResult;

use super::search::checksum;
use crate::error::{Error, Result};
use crate::raw::{Head, Position, Stored};
use crate::store::{Page, Scan};

/// The memory for the newest records, from which followers near the head read.
const RECENT_BYTES: usize = 16 << 20;

/// The head and, unless they are many or large, the records after `$1`, each behind its checksum.
pub(super) const ADVANCE: &str = "
    SELECT catalogue, last.position, substring(last.record FOR 16), ARRAY(
        SELECT CASE WHEN octet_length(record) <= 4096 THEN int8send(checksum) || record END
        FROM events WHERE position > $1 AND last.position - $1 <= 2048 ORDER BY position
    ), epoch
    FROM meta LEFT JOIN (SELECT * FROM events ORDER BY position DESC LIMIT 1) last ON true";

pub(super) struct HeadTracker {
    pub head: watch::Sender<Head>,
    /// The revision of the catalogue.
    pub catalogue: AtomicU64,
    /// The epoch that the index had when the store was opened.
    pub epoch: OnceLock<u64>,
    /// The newest records, without gaps, and their size in bytes.
    recent: Mutex<(VecDeque<Stored>, usize)>,
    /// Why this node may not use the store any more.
    stopped: OnceLock<Error>,
}

impl Default for HeadTracker {
    fn default() -> Self {
        Self {
            head: watch::Sender::new(Head::EMPTY),
            catalogue: 0.into(),
            epoch: OnceLock::new(),
            recent: Mutex::default(),
            stopped: OnceLock::new(),
        }
    }
}

impl HeadTracker {
    pub fn position(&self) -> Position {
        self.head.borrow().position
    }

    pub fn check(&self) -> Result<()> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    fn stop_for_lost_head(&self, known: Position) -> Error {
        let error = || {
            Error::Damaged(format!(
                "the database no longer has the event at position {known}, which this node has \
                 seen: it has been restored, or has failed over to a standby that was behind. This \
                 node has stopped, and will go on from what is left when it is started again"
            ))
        };
        self.stopped.get_or_init(error).clone()
    }

    /// Checks that a new connection's server has this node's head: the same position and time.
    pub async fn confirm(&self, client: &Client) -> TryResult<()> {
        let known = *self.head.borrow();
        if known.position > Position::ZERO {
            let sql = "SELECT substring(record FOR 16) FROM events WHERE position = $1";
            let row = client.query_opt(sql, &[&(known.position.0 as i64)]).await?;
            if row.map(|row| Head::of(known.position, row.get(0))).transpose()? != Some(known) {
                return Err(self.stop_for_lost_head(known.position).into());
            }
        }
        Ok(())
    }

    /// Takes in the answer to [`ADVANCE`], which was asked with `known`.
    pub fn advance(&self, known: Position, rows: &[Row]) -> Result<Head> {
        let row = rows.first().ok_or_else(|| Error::Damaged("the table `meta` is empty".into()))?;
        let last = row
            .get::<_, Option<i64>>(1)
            .map(|position| Head::of(Position(position as u64), row.get(2)));
        let head = last.transpose()?.unwrap_or(Head::EMPTY);
        if head.position < known {
            return Err(self.stop_for_lost_head(known));
        }
        let epoch = row.get::<_, i64>(4) as u64;
        if *self.epoch.get_or_init(|| epoch) != epoch {
            let rebuilt =
                || Error::store("its index has been rebuilt meanwhile; start this node again");
            return Err(self.stopped.get_or_init(rebuilt).clone());
        }
        let records = row.get::<_, Vec<Option<&[u8]>>>(3);
        // Stop at a record that is left out or damaged. A later read fetches it, and reports damage.
        let records = records.into_iter().zip(known.0 + 1..).map_while(|(bytes, position)| {
            let (sum, bytes) = bytes?.split_first_chunk()?;
            let stored =
                Stored { position: Position(position), bytes: Bytes::copy_from_slice(bytes) };
            (checksum(&stored).to_be_bytes() == *sum).then_some(stored)
        });
        self.publish(head, row.get::<_, i64>(0) as u64, records);
        Ok(head)
    }

    pub fn publish(&self, head: Head, catalogue: u64, records: impl Iterator<Item = Stored>) {
        let weight = |stored: &Stored| stored.bytes.len() + size_of::<Stored>();
        let (recent, bytes) = &mut *self.recent.lock();
        for stored in records {
            match recent.back().map(|last| stored.position.cmp(&last.position.next())) {
                Some(std::cmp::Ordering::Less) => continue,
                Some(std::cmp::Ordering::Greater) => (*recent, *bytes) = Default::default(),
                _ => {}
            }
            *bytes += weight(&stored);
            recent.push_back(stored);
        }
        while let Some(oldest) = recent.pop_front_if(|_| *bytes > RECENT_BYTES) {
            *bytes -= weight(&oldest);
        }
        // Whoever sees the head must also see that the catalogue has grown.
        self.catalogue.fetch_max(catalogue, Ordering::Release);
        self.head.send_if_modified(|known| {
            let is_newer = head.position > known.position;
            if is_newer {
                *known = head;
            }
            is_newer
        });
    }

    /// Answers a short scan near the head with every record in it: the matcher sorts them out.
    pub fn page(&self, scan: &Scan) -> Option<Page> {
        const SHORT: u64 = 2048;
        let (recent, _) = &*self.recent.lock();
        let span = scan.span;
        let first = span.after.next().0.checked_sub(recent.front()?.position.0)?;
        let count = span.until.0.checked_sub(span.after.0)?;
        if recent.back()?.position < span.until || (scan.clauses.is_some() && count > SHORT) {
            return None;
        }
        let records = recent.range(first as usize..(first + count) as usize).cloned().map(Ok);
        if scan.backwards { scan.take(records.rev()) } else { scan.take(records) }.ok()
    }
}
