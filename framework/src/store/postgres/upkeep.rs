//! Work on whole tables: a snapshot of the state, checking or rebuilding the index, and the probe.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use tokio_postgres::types::Type;

use super::client::{StoreClient, Via};
use super::connection::{Argument, Connection};
use super::fault::{TryResult, in_time};
use super::rows::{PostingRows, entries};
use super::search;
use super::tables::Tables;
use crate::error::{Error, Result};
use crate::raw::{Head, Position, Span};
use crate::store::{DUMP_BYTES, DUMP_ENTRIES, Dump, Range, StateKey};

/// A statement of [`index_digest`] covers the postings of about this many events.
const EVENTS_PER_DIGEST: u64 = 1 << 16;

/// Begins a long transaction on a connection of its own, outside the pools. It ends when that is
/// dropped.
async fn begin(client: &StoreClient, mode: &str, first_statement: &str) -> TryResult<Connection> {
    let connection = client.server()?.hosts.connect(None).await?;
    let statements = format!(
        "BEGIN ISOLATION LEVEL {mode};
        SET LOCAL idle_in_transaction_session_timeout = '10min';
        SET LOCAL statement_timeout = 0;
        {first_statement}"
    );
    connection.execute(&statements).await?;
    Ok(connection)
}

/// A snapshot of the state that is being read.
struct OpenDump {
    client: Arc<StoreClient>,
    connection: Connection,
    /// The head as of the snapshot. A later one is not in it.
    known: Head,
    rest: Range,
}

pub(super) async fn dump(client: &Arc<StoreClient>, range: Range) -> Result<Dump> {
    let known = client.heads.head();
    // The first query fixes the snapshot.
    let connection = in_time(begin(client, "REPEATABLE READ READ ONLY", "SELECT")).await?;
    let dump = OpenDump { client: client.clone(), connection, known, rest: range };
    Ok(Box::pin(stream::try_unfold(dump, OpenDump::next_chunk)))
}

impl OpenDump {
    async fn next_chunk(mut self) -> Result<Option<(Vec<(StateKey, Bytes)>, Self)>> {
        let via = Via::Transaction(&self.connection, self.known);
        let arguments: [Argument<'_>; _] = [
            (&self.rest.from.0, Type::BYTEA),
            (&self.rest.to.0, Type::BYTEA),
            (&(DUMP_ENTRIES as i64), Type::INT8),
            (&(DUMP_BYTES as i64), Type::INT8),
        ];
        let chunk = entries(&self.client.call(via, "dump_state", &arguments).await?);
        let Some((last, _)) = chunk.last() else { return Ok(None) };
        self.rest.from = last.clone().bytes([0]);
        Ok(Some((chunk, self)))
    }
}

/// It goes through the terms in slices, so that no statement is long. Backfilled terms count for
/// nothing, and are the negative ones.
pub(super) async fn index_digest(client: &StoreClient, until: Position) -> Result<i128> {
    let slices = (until.0 / EVENTS_PER_DIGEST).next_power_of_two();
    let width = (1 << 63) / slices;
    let until = until.0 as i64;
    let mut sum = 0;
    for slice in 0..slices {
        let first = (slice * width) as i64;
        let last = first + (width - 1) as i64;
        let arguments: [Argument<'_>; _] =
            [(&first, Type::INT8), (&last, Type::INT8), (&until, Type::INT8)];
        for row in client.call(Via::Pool, "index_digest", &arguments).await? {
            sum += row.get::<_, &str>(0).parse::<i128>().map_err(Error::store)?;
        }
    }
    Ok(sum)
}

/// Rebuilds the postings in one transaction that holds the turn.
pub(super) async fn reindex(client: &StoreClient) -> TryResult<()> {
    let Tables { schema, store, lock } = &client.tables;
    let clear = format!(
        "SELECT pg_advisory_xact_lock({lock});
        DELETE FROM {schema}.postings WHERE store = {store};
        UPDATE {schema}.stores SET epoch = epoch + 1 WHERE id = {store}"
    );
    let insert = format!(
        "INSERT INTO {schema}.postings (store, term, position, kind)
        SELECT {store}, * FROM unnest($1, $2, $3)"
    );
    let connection = begin(client, "READ COMMITTED", &clear).await?;
    let head = client.advance().await?;
    let mut rest = Span::up_to(head.position);
    while !rest.is_empty() {
        let page = search::read_span(client, Via::Transaction(&connection, head), rest).await?;
        connection.query(&insert, &PostingRows::of(&page.records)?.arguments()).await?;
        rest = page.rest;
    }
    connection.execute("COMMIT").await
}

/// Writes a row that needs a new page, and takes it back. A server with a full disk still takes turns
/// and answers reads, so nothing else would show that.
pub(super) async fn probe(client: &StoreClient) -> TryResult<()> {
    let connection = client.server()?.turn_connection().await?;
    let schema = &client.tables.schema;
    connection
        .execute(&format!(
            "BEGIN; INSERT INTO {schema}.probe VALUES (repeat('x', 8000)::bytea); ROLLBACK"
        ))
        .await?;
    connection.give_back();
    Ok(())
}
