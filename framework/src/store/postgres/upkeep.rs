//! Work on whole tables: a snapshot of the state, and checking or rebuilding the index.

use deadpool_postgres::{ClientWrapper, Object};
use futures_util::stream;

use super::Postgres;
use super::connections::{Connections, in_time, query};
use super::fault::TryResult;
use super::keyed::{PostingRows, RANGE, entries};
use crate::error::{Error, Result};
use crate::raw::{Position, Span};
use crate::store::{DUMP_ENTRIES, Dump, EventLog, Range, Scan, Store};

/// A backup or a reindex takes far longer than the time-outs that suit a turn.
const LONG_TIMEOUTS: &str =
    "SET idle_in_transaction_session_timeout = '10min'; SET statement_timeout = 0";

const DIGEST: &str = "
    SELECT coalesce(sum(term # (position << 24 | kind)), 0)::text FROM postings
    WHERE term BETWEEN $1 AND $2 AND position <= $3";

/// A connection of its own in a transaction, which ends when it is dropped.
async fn begin(connections: &Connections, statements: &str) -> TryResult<ClientWrapper> {
    let client = Object::take(connections.connect().await?);
    client.batch_execute(LONG_TIMEOUTS).await?;
    client.batch_execute(statements).await?;
    Ok(client)
}

pub(super) async fn dump(connections: &Connections, range: Range) -> Result<Dump> {
    // The first query fixes the snapshot.
    let client = in_time(begin(
        connections,
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT FROM meta",
    ))
    .await?;
    let next = async |(client, range): (ClientWrapper, Range)| {
        let chunk = entries(
            &in_time(query(&client, RANGE, &[&range.from.0, &range.to.0, &(DUMP_ENTRIES as i64)]))
                .await?,
        );
        let from = chunk.last().map(|(last, _)| last.clone().bytes([0]));
        Ok(from.map(|from| (chunk, (client, Range { from, ..range }))))
    };
    Ok(Box::pin(stream::try_unfold((client, range), next)))
}

pub(super) async fn index_digest(connections: &Connections, until: Position) -> Result<i128> {
    // In slices, so that no statement is long. Backfilled terms are the negative ones.
    let slices = (until.0 >> 16).max(1).next_power_of_two();
    let mut sum = 0;
    let width = (1 << 63) / slices;
    for slice in 0..slices {
        let bounds =
            [slice * width, slice * width + (width - 1), until.0].map(|bound| bound as i64);
        for row in connections.query(DIGEST, &[&bounds[0], &bounds[1], &bounds[2]]).await? {
            sum += row.get::<_, &str>(0).parse::<i128>().map_err(Error::store)?;
        }
    }
    Ok(sum)
}

/// Rebuilds the postings in one transaction that holds the turn.
pub(super) async fn reindex(store: &Postgres) -> TryResult<()> {
    let client = begin(&store.0.connections, &store.0.lock).await?;
    (store as &dyn Store).refuse_if_nodes_run().await?;
    client.batch_execute("TRUNCATE postings; UPDATE meta SET epoch = epoch + 1").await?;
    let mut span = Span::up_to(store.head().await?.position);
    while !span.is_empty() {
        let page = store.read(Scan::everything(span)).await?;
        let PostingRows { terms, positions, kinds } = &PostingRows::of(&page.records)?;
        let insert =
            "INSERT INTO postings SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::integer[])";
        query(&client, insert, &[terms, positions, kinds]).await?;
        span = page.rest;
    }
    Ok(client.batch_execute("COMMIT").await?)
}
