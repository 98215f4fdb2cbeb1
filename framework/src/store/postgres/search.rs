//! Reading the log. Scans that arrive together share a statement, because a statement costs far more
//! than a row.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_postgres::types::Type;

use super::client::{StoreClient, Via};
use super::connection::Argument;
use super::rows::checksum;
use crate::error::{Error, Result};
use crate::raw::{Position, Span, Stored};
use crate::store::{LogPage, Scan, Term, TypeFilter, missing};

/// Enough for the 64 clients of the benchmark `pg-64`, each with two models to load.
const SCANS_PER_STATEMENT: usize = 128;

/// A scan that goes on from a full page will fill another, so only this many share a statement. That
/// bounds the statement's memory, and the time that short scans wait behind it.
const LONG_SCANS_PER_STATEMENT: usize = 8;

pub(super) type ScanRequest = (Scan, oneshot::Sender<Result<LogPage>>);

/// Answers scans for ever. A few of these run side by side, so that one long scan holds up few others.
pub(super) async fn serve(
    client: Arc<StoreClient>,
    requests: Arc<Mutex<mpsc::UnboundedReceiver<ScanRequest>>>,
) {
    while let Some(batch) = next_batch(&requests).await {
        for (backwards, batch) in batch.into_iter().into_group_map_by(|(scan, _)| scan.backwards) {
            let (scans, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let pages = match search(&client, Via::Pool, &scans, backwards).await {
                Ok(pages) => pages,
                Err(error) => scans.iter().map(|_| Err(error.clone())).collect(),
            };
            for (reply, page) in replies.into_iter().zip(pages) {
                // A reader that has given up is no error.
                let _ = reply.send(page);
            }
        }
    }
}

/// Waits for a scan, and takes those that are queued behind it.
async fn next_batch(
    requests: &Mutex<mpsc::UnboundedReceiver<ScanRequest>>,
) -> Option<Vec<ScanRequest>> {
    let mut requests = requests.lock().await;
    let mut batch = vec![requests.recv().await?];
    let mut long_scans = 0;
    while batch.len() < SCANS_PER_STATEMENT
        && long_scans < LONG_SCANS_PER_STATEMENT
        && let Ok((scan, reply)) = requests.try_recv()
    {
        long_scans += usize::from(scan.is_long || scan.clauses.is_none());
        batch.push((scan, reply));
    }
    batch.retain(|(_, reply)| !reply.is_closed());
    Some(batch)
}

/// Answers scans that all have one direction. Damage fails only the scan that meets it.
pub(super) async fn search(
    client: &StoreClient,
    via: Via<'_>,
    scans: &[Scan],
    backwards: bool,
) -> Result<Vec<Result<LogPage>>> {
    let function = if backwards { "search_desc" } else { "search_asc" };
    let clauses = ClauseColumns::of(scans);
    let mut answers: Vec<_> = scans.iter().map(|_| ScanAnswer::default()).collect();
    for row in client.call(via, function, &clauses.arguments()).await? {
        let answer = &mut answers[row.get::<_, i32>(0) as usize];
        match row.get(1) {
            Some(listed) => answer.listed = listed,
            None => {
                let position = Position(row.get::<_, i64>(2) as u64);
                let bytes = Bytes::copy_from_slice(row.get(4));
                answer.records.push((Stored { position, bytes }, row.get(3)));
            }
        }
    }
    Ok(scans.iter().zip(answers).map(|(scan, answer)| answer.into_page(scan)).collect())
}

/// The rows for one scan.
#[derive(Default)]
struct ScanAnswer {
    /// The positions that the index lists, in scan order.
    listed: Vec<i64>,
    /// The first of those records, each with its stored checksum.
    records: Vec<(Stored, i64)>,
}

impl ScanAnswer {
    fn into_page(mut self, scan: &Scan) -> Result<LogPage> {
        self.records.sort_unstable_by_key(|(stored, _)| stored.position);
        if scan.backwards {
            self.records.reverse();
        }
        let mut records = self.records.into_iter();
        let checked = self.listed.into_iter().map(|position| {
            let position = Position(position as u64);
            match records.next().filter(|(stored, _)| stored.position == position) {
                Some((stored, expected)) if checksum(&stored) == expected => Ok(stored),
                Some(_) => Err(Error::Damaged(format!(
                    "the event at position {position} fails its checksum"
                ))),
                None => Err(missing(position)),
            }
        });
        // The server has stopped at the page's limits, even inside an append.
        Scan { whole_appends: false, ..scan.clone() }.take(checked)
    }
}

/// The arguments of the search functions, with an element for each clause.
#[derive(Default)]
struct ClauseColumns {
    scans: Vec<i32>,
    /// These two are array literals, because PostgreSQL has no ragged arrays.
    terms: Vec<String>,
    type_hashes: Vec<String>,
    masks: Vec<i32>,
    afters: Vec<i64>,
    untils: Vec<i64>,
    limits: Vec<i32>,
}

impl ClauseColumns {
    fn of(scans: &[Scan]) -> Self {
        let mut columns = Self::default();
        for (index, scan) in scans.iter().enumerate() {
            let Some(clauses) = &scan.clauses else {
                let span = scan.span.first(scan.limit as u64, scan.backwards);
                columns.push(index, &[], &TypeFilter::default(), span, scan.limit);
                continue;
            };
            for clause in clauses.iter() {
                let span = clause.span.within(scan.span);
                columns.push(index, &clause.terms, &clause.type_filter, span, scan.limit);
            }
        }
        columns
    }

    fn push(&mut self, scan: usize, terms: &[Term], types: &TypeFilter, span: Span, limit: usize) {
        if span.is_empty() {
            return;
        }
        self.scans.push(scan as i32);
        self.terms.push(format!("{{{}}}", terms.iter().map(|term| term.0 as i64).format(",")));
        self.type_hashes
            .push(format!("{{{}}}", types.wanted.iter().map(|hash| hash.0).format(",")));
        self.masks.push(types.mask as i32);
        self.afters.push(span.after.0 as i64);
        self.untils.push(span.until.0 as i64);
        self.limits.push(limit as i32);
    }

    fn arguments(&self) -> [Argument<'_>; 8] {
        const PAGE_BYTES: i32 = Scan::PAGE_BYTES as i32;
        [
            (&self.scans, Type::INT4_ARRAY),
            (&self.terms, Type::TEXT_ARRAY),
            (&self.type_hashes, Type::TEXT_ARRAY),
            (&self.masks, Type::INT4_ARRAY),
            (&self.afters, Type::INT8_ARRAY),
            (&self.untils, Type::INT8_ARRAY),
            (&self.limits, Type::INT4_ARRAY),
            (&PAGE_BYTES, Type::INT4),
        ]
    }
}

/// Reads the first page of a span by itself.
pub(super) async fn read_span(client: &StoreClient, via: Via<'_>, span: Span) -> Result<LogPage> {
    let scan = Scan::everything(span);
    match client.heads.page(&scan) {
        Some(page) => Ok(page),
        None => search(client, via, &[scan], false).await?.remove(0),
    }
}
