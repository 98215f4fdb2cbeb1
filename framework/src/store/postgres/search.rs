//! Reading the log. Scans that arrive together share their two statements, because a statement
//! costs far more than a row: one finds positions, and one fetches the records.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::link::Link;
use crate::error::{Error, Result};
use crate::raw::{Position, Stored};
use crate::store::{Page, Scan, missing};

/// Each clause is driven by its rarest term, as far as a short look can tell.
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

/// Stops fetching for a scan once it has `$3` bytes.
const FETCH: &str = "
    SELECT CASE WHEN sum(octet_length(record)) OVER (PARTITION BY scan ORDER BY n) - octet_length(record) < $3::bigint
        THEN record END, checksum
    FROM unnest($1::integer[], $2::bigint[]) WITH ORDINALITY AS wanted(scan, at, n)
    LEFT JOIN events ON position = at ORDER BY n";

pub(super) fn checksum(stored: &Stored) -> i64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&stored.bytes, stored.position.0) as i64
}

pub(super) type Request = (Scan, oneshot::Sender<Result<Page>>);

/// Answers scans for ever. A few of these run side by side, so that one long scan holds up few others.
pub(super) async fn serve(link: Arc<Link>, requests: Arc<Mutex<mpsc::UnboundedReceiver<Request>>>) {
    loop {
        let mut batch = Vec::new();
        if requests.lock().await.recv_many(&mut batch, 128).await == 0 {
            return;
        }
        let (scans, replies): (Vec<_>, Vec<_>) =
            batch.into_iter().filter(|(_, reply)| !reply.is_closed()).unzip();
        match search(&link, &scans).await {
            Ok(pages) => {
                replies.into_iter().zip(pages).for_each(|(reply, page)| _ = reply.send(page));
            }
            Err(error) => replies.into_iter().for_each(|reply| _ = reply.send(Err(error.clone()))),
        }
    }
}

async fn search(link: &Link, scans: &[Scan]) -> Result<Vec<Result<Page>>> {
    let mut found = vec![Vec::<i64>::new(); scans.len()];
    find(link, scans, false, &mut found).await?;
    find(link, scans, true, &mut found).await?;
    for (scan, positions) in scans.iter().zip(&mut found) {
        if scan.clauses.is_none() {
            positions.extend(
                scan.span
                    .positions(scan.backwards)
                    .take(scan.limit)
                    .map(|position| position.0 as i64),
            );
        }
        positions
            .sort_unstable_by_key(|position| if scan.backwards { -position } else { *position });
        positions.dedup();
        positions.truncate(scan.limit);
    }
    let wanted = found
        .iter()
        .zip(0..)
        .flat_map(|(positions, scan)| positions.iter().map(move |position| (scan, *position)));
    let (numbers, positions): (Vec<i32>, Vec<i64>) = wanted.unzip();
    let rows = match positions.is_empty() {
        true => Vec::new(),
        false => link.query(FETCH, &[&numbers, &positions, &(Scan::PAGE_BYTES as i64)]).await?,
    };
    let mut rows = &rows[..];
    let page = |(scan, positions): (&Scan, Vec<i64>)| {
        let own = rows.split_off(..positions.len()).unwrap_or_default();
        let records = positions.iter().zip(own).map(|(position, row)| {
            let position = Position(*position as u64);
            let bytes = row.get::<_, Option<&[u8]>>(0).ok_or_else(|| missing(position))?;
            let stored = Stored { position, bytes: Bytes::copy_from_slice(bytes) };
            let altered =
                || Error::Damaged(format!("the event at position {position} fails its checksum"));
            (checksum(&stored) == row.get::<_, i64>(1)).then_some(stored).ok_or_else(altered)
        });
        Scan { whole_appends: false, ..scan.clone() }.take(records)
    };
    Ok(scans.iter().zip(found).map(page).collect())
}

/// The parameters of `find!`, with an element per clause.
type Columns = (Vec<i32>, Vec<String>, Vec<String>, Vec<i32>, Vec<i64>, Vec<i64>, Vec<i64>);

/// Adds the positions for the scans of one direction to `found`.
async fn find(link: &Link, scans: &[Scan], backwards: bool, found: &mut [Vec<i64>]) -> Result<()> {
    let list = |numbers: &mut dyn Iterator<Item = i64>| {
        format!("{{{}}}", numbers.map(|n| n.to_string()).collect::<Vec<_>>().join(","))
    };
    let mut columns = Columns::default();
    for (scan, number) in scans.iter().zip(0..).filter(|(scan, _)| scan.backwards == backwards) {
        for clause in scan.clauses.as_deref().unwrap_or_default() {
            let span = clause.span.within(scan.span);
            let terms = list(&mut clause.terms.iter().map(|term| term.0 as i64));
            let kinds = list(&mut clause.kinds.wanted.iter().map(|kind| kind.0.into()));
            let row = (
                number,
                terms,
                kinds,
                clause.kinds.mask as i32,
                span.after.0 as i64,
                span.until.0 as i64,
                scan.limit as i64,
            );
            columns.extend((!span.is_empty()).then_some(row));
        }
    }
    let (numbers, terms, kinds, masks, afters, untils, limits) = &columns;
    if !numbers.is_empty() {
        let sql = if backwards { find!("DESC") } else { find!("ASC") };
        for row in link.query(sql, &[numbers, terms, kinds, masks, afters, untils, limits]).await? {
            found[row.get::<_, i32>(0) as usize].push(row.get(1));
        }
    }
    Ok(())
}
