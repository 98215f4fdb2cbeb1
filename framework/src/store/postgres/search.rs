//! Reading the log. Scans that arrive together share their two statements, because a statement
//! costs far more than a row: one finds positions, and one fetches the records.

use std::sync::Arc;

use bytes::Bytes;
use itertools::{Itertools, izip};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::connections::Connections;
use crate::error::{Error, Result};
use crate::raw::{Position, Stored};
use crate::store::{Page, Scan, missing};

/// Finds the positions for many clauses. Each walks the postings of its rarest term, judged by
/// counting up to 256 of each, and probes its other terms.
macro_rules! find {
    ($order:literal) => {
        concat!(
            "SELECT scan, position
            FROM unnest($1::integer[], $2::text[], $3::text[], $4::integer[], $5::bigint[], $6::bigint[], $7::bigint[])
                AS given(scan, term_list, kind_list, mask, after, until, most),
            LATERAL (SELECT term_list::bigint[] AS terms, kind_list::integer[] AS kinds OFFSET 0) lists,
            LATERAL (
                SELECT CASE WHEN cardinality(terms) = 1 THEN terms[1] ELSE (
                    SELECT one FROM unnest(terms) one ORDER BY (SELECT count(*) FROM (
                        SELECT FROM postings WHERE term = one AND position > after AND position <= until LIMIT 256
                    ) sample) LIMIT 1
                ) END AS rarest OFFSET 0
            ) choice,
            LATERAL (
                SELECT position FROM postings p
                WHERE term = rarest AND position > after AND position <= until
                    AND (cardinality(kinds) = 0 OR kind & mask = ANY(kinds))
                    AND (cardinality(terms) = 1 OR NOT EXISTS (
                        SELECT FROM unnest(terms) other
                        WHERE NOT EXISTS (SELECT FROM postings WHERE term = other AND position = p.position)
                    ))
                ORDER BY position ", $order, " LIMIT most
            ) found"
        )
    };
}

/// Fetches the records for many scans. Each has a slice of the positions in `$3`, and stops once it
/// has `$4` bytes.
macro_rules! fetch {
    ($order:literal) => {
        concat!(
            "SELECT scan, position, record, checksum
            FROM unnest($1::integer[], $2::integer[]) WITH ORDINALITY AS wanted(first, last, scan),
            LATERAL (
                SELECT position, record, checksum,
                    sum(octet_length(record)) OVER (ORDER BY position ", $order, " ROWS UNBOUNDED PRECEDING) AS bytes
                FROM events WHERE position = ANY(($3::bigint[])[first:last])
            ) found
            WHERE bytes - octet_length(record) < $4::bigint"
        )
    };
}

pub(super) fn checksum(stored: &Stored) -> i64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&stored.bytes, stored.position.0) as i64
}

/// Enough for the 64 clients of the benchmark `pg-64`, each with two models to load.
const SCANS_PER_STATEMENT: usize = 128;

pub(super) type ScanRequest = (Scan, oneshot::Sender<Result<Page>>);

/// Answers scans for ever. A few of these run side by side, so that one long scan holds up few others.
pub(super) async fn serve(
    connections: Arc<Connections>,
    requests: Arc<Mutex<mpsc::UnboundedReceiver<ScanRequest>>>,
) {
    loop {
        let mut batch = Vec::new();
        if requests.lock().await.recv_many(&mut batch, SCANS_PER_STATEMENT).await == 0 {
            return;
        }
        batch.retain(|(_, reply)| !reply.is_closed());
        for (backwards, batch) in batch.into_iter().into_group_map_by(|(scan, _)| scan.backwards) {
            let (scans, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let pages = search(&connections, &scans, backwards).await;
            let pages =
                pages.unwrap_or_else(|error| scans.iter().map(|_| Err(error.clone())).collect());
            for (reply, page) in replies.into_iter().zip(pages) {
                // A reader that has given up is no error.
                let _ = reply.send(page);
            }
        }
    }
}

/// Answers scans that all have one direction.
async fn search(
    connections: &Connections,
    scans: &[Scan],
    backwards: bool,
) -> Result<Vec<Result<Page>>> {
    let mut found = find(connections, scans, backwards).await?;
    let rank = |position: i64| if backwards { -position } else { position };
    let mut firsts = Vec::new();
    let mut lasts = Vec::new();
    let mut wanted = Vec::<i64>::new();
    for (scan, positions) in scans.iter().zip(&mut found) {
        if scan.clauses.is_none() {
            positions.extend(
                scan.span
                    .positions(scan.backwards)
                    .take(scan.limit)
                    .map(|position| position.0 as i64),
            );
        }
        positions.sort_unstable_by_key(|position| rank(*position));
        positions.dedup();
        positions.truncate(scan.limit);
        firsts.push(wanted.len() as i32 + 1);
        wanted.extend(&*positions);
        lasts.push(wanted.len() as i32);
    }
    let mut fetched: Vec<_> = scans.iter().map(|_| Vec::new()).collect();
    if !wanted.is_empty() {
        let sql = if backwards { fetch!("DESC") } else { fetch!("ASC") };
        for row in
            connections.query(sql, &[&firsts, &lasts, &wanted, &(Scan::PAGE_BYTES as i64)]).await?
        {
            let stored = Stored {
                position: Position(row.get::<_, i64>(1) as u64),
                bytes: Bytes::copy_from_slice(row.get(2)),
            };
            fetched[row.get::<_, i64>(0) as usize - 1].push((stored, row.get::<_, i64>(3)));
        }
    }
    let page = |(scan, positions, mut rows): (&Scan, Vec<i64>, Vec<(Stored, i64)>)| {
        rows.sort_unstable_by_key(|(stored, _)| rank(stored.position.0 as i64));
        let mut rows = rows.into_iter();
        let records = positions.into_iter().map(|position| {
            let position = Position(position as u64);
            let row = rows.next().filter(|(stored, _)| stored.position == position);
            let (stored, expected) = row.ok_or_else(|| missing(position))?;
            let altered =
                || Error::Damaged(format!("the event at position {position} fails its checksum"));
            (checksum(&stored) == expected).then_some(stored).ok_or_else(altered)
        });
        Scan { whole_appends: false, ..scan.clone() }.take(records)
    };
    Ok(izip!(scans, found, fetched).map(page).collect())
}

/// The parameters of `find!`, with an element per clause.
type Columns = (Vec<i32>, Vec<String>, Vec<String>, Vec<i32>, Vec<i64>, Vec<i64>, Vec<i64>);

/// The positions that each scan's clauses list.
async fn find(connections: &Connections, scans: &[Scan], backwards: bool) -> Result<Vec<Vec<i64>>> {
    let list = |numbers: &mut dyn Iterator<Item = i64>| {
        format!("{{{}}}", numbers.map(|n| n.to_string()).collect::<Vec<_>>().join(","))
    };
    let mut columns = Columns::default();
    for (scan, number) in scans.iter().zip(0..) {
        for clause in scan.clauses.as_deref().unwrap_or_default() {
            let span = clause.span.within(scan.span);
            let terms = list(&mut clause.terms.iter().map(|term| term.0 as i64));
            let kinds = list(&mut clause.type_filter.wanted.iter().map(|kind| kind.0.into()));
            let row = (
                number,
                terms,
                kinds,
                clause.type_filter.mask as i32,
                span.after.0 as i64,
                span.until.0 as i64,
                scan.limit as i64,
            );
            columns.extend((!span.is_empty()).then_some(row));
        }
    }
    let (numbers, terms, kinds, masks, afters, untils, limits) = &columns;
    let mut found = vec![Vec::new(); scans.len()];
    if !numbers.is_empty() {
        let sql = if backwards { find!("DESC") } else { find!("ASC") };
        for row in
            connections.query(sql, &[numbers, terms, kinds, masks, afters, untils, limits]).await?
        {
            found[row.get::<_, i32>(0) as usize].push(row.get(1));
        }
    }
    Ok(found)
}
