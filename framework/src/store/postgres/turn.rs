//! A turn is a transaction that holds the store's lock. Positions are given out under that lock, so
//! their order is the order of commits. Taking it and committing are one round trip each.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use deadpool_postgres::{ClientWrapper, Object};
use futures_util::FutureExt;
use futures_util::future::join;
use tokio_postgres::types::ToSql;
use xxhash_rust::xxh3::xxh3_64;

use super::PostgresState;
use super::connections::{RetryClock, in_time};
use super::fault::{Fault, TryResult};
use super::head_tracker::ADVANCE;
use super::keyed::PostingRows;
use super::search::checksum;
use crate::error::Result;
use crate::raw::{Head, Position};
use crate::store::{Commit, CommitError, Durable, Space, StateKey, Turn};

const APPEND: &str = "
    WITH new_events AS (
        INSERT INTO events SELECT $1 + n, $2, checksum, record
        FROM unnest($3::bytea[], $10::bigint[]) WITH ORDINALITY AS r(record, checksum, n)
    ), new_postings AS (
        INSERT INTO postings SELECT * FROM unnest($4::bigint[], $5::bigint[], $6::integer[])
    ), new_state AS (
        INSERT INTO state SELECT * FROM unnest($7::bytea[], $8::bytea[])
        ON CONFLICT (key) DO UPDATE SET value = excluded.value
    )
    UPDATE meta SET catalogue = catalogue + 1 WHERE $9";

/// Finds the commit that stored a position. It is an `UPDATE` because only a transaction that writes
/// waits for a synchronous standby, and the commit in doubt may not have reached that yet.
const FIND_COMMIT: &str =
    "UPDATE meta SET format = format RETURNING (SELECT commit FROM events WHERE position = $1)";

/// Begins a transaction that has the store to itself. Waiters are served in order.
pub(super) fn lock(schema: &str) -> String {
    format!("BEGIN; SELECT pg_advisory_xact_lock({})", xxh3_64(schema.as_bytes()) >> 1)
}

/// Dropping it closes its connection, which ends the transaction.
pub(super) struct PostgresTurn {
    store: Arc<PostgresState>,
    client: ClientWrapper,
    head: Head,
}

impl PostgresTurn {
    pub async fn take(store: &Arc<PostgresState>) -> Result<Self> {
        let mut retry_clock = RetryClock::default();
        loop {
            match in_time(Self::try_take(store)).await {
                Ok(turn) => return Ok(turn),
                Err(fault) => store.connections.retry(fault, &mut retry_clock).await?,
            }
        }
    }

    async fn try_take(store: &Arc<PostgresState>) -> TryResult<Self> {
        store.connections.heads.check()?;
        let spare = store.writer.lock().take();
        let client = match spare {
            Some(client) => client,
            None => Object::take(store.connections.connect().await?),
        };
        // The head is read by a statement of its own, so that it sees the last holder's commit.
        let advance = client.prepare_cached(ADVANCE).await?;
        let known = store.connections.heads.position();
        let (locked, rows) =
            join(client.batch_execute(&store.lock), client.query(&advance, &[&(known.0 as i64)]))
                .await;
        let head = store.connections.heads.advance(known, &locked.and(rows)?)?;
        Ok(Self { store: store.clone(), client, head })
    }

    /// Runs a statement, and commits behind it without waiting for its answer.
    async fn end_with(
        self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> TryResult<Vec<tokio_postgres::Row>> {
        let statement = self.client.prepare_cached(sql).await?;
        let (rows, committed) =
            join(self.client.query(&statement, values), self.client.batch_execute("COMMIT")).await;
        let rows = rows?;
        // Whatever a COMMIT fails with, it may have taken effect.
        committed.map_err(|error| Fault::Lost(Fault::from(error).into()))?;
        *self.store.writer.lock() = Some(self.client);
        Ok(rows)
    }

    async fn append(self, commit: Commit) -> Result<(), CommitError> {
        let store = self.store.clone();
        let after = self.head;
        let head = commit
            .records
            .last()
            .map_or(Ok(after), |last| last.head())
            .map_err(CommitError::NotWritten)?;
        let postings = PostingRows::of(&commit.records).map_err(CommitError::NotWritten)?;
        let checksums: Vec<i64> = commit.records.iter().map(checksum).collect();
        let records: Vec<&[u8]> = commit.records.iter().map(|stored| &*stored.bytes).collect();
        // One statement cannot write a key twice.
        let state: foldhash::HashMap<&StateKey, &[u8]> =
            commit.state.iter().map(|(key, value)| (key, &**value)).collect();
        let (keys, values): (Vec<&[u8]>, Vec<&[u8]>) =
            state.into_iter().map(|(key, value)| (&*key.0, value)).unzip();
        let extends_catalogue = keys.iter().any(|key| key[0] == Space::Catalogue as u8);
        let catalogue = store.connections.heads.catalogue.load(Ordering::Acquire)
            + u64::from(extends_catalogue);
        let id = crate::random::unique_id() as i64;

        let PostingRows { terms, positions, kinds } = &postings;
        let values: [&(dyn ToSql + Sync); 10] = [
            &(after.position.0 as i64),
            &id,
            &records,
            terms,
            positions,
            kinds,
            &keys,
            &values,
            &extends_catalogue,
            &checksums,
        ];
        match in_time(self.end_with(APPEND, &values)).await {
            Ok(_) => {}
            Err(Fault::Final(error)) => return Err(CommitError::NotWritten(error)),
            Err(Fault::Lost(error)) if records.is_empty() => {
                return Err(CommitError::Unknown(error));
            }
            Err(Fault::Lost(error)) => match Self::find_commit(&store, head.position).await {
                Ok(found) if found == Some(id) => {}
                Ok(_) => return Err(CommitError::NotWritten(error)),
                Err(error) => return Err(CommitError::Unknown(error)),
            },
        }
        store.connections.heads.publish(head, catalogue, commit.records.into_iter());
        store.committed.notify_one();
        Ok(())
    }

    /// Which commit stored a position. This takes the lock, which the commit in doubt held until it
    /// either took effect or was rolled back.
    async fn find_commit(store: &Arc<PostgresState>, position: Position) -> Result<Option<i64>> {
        let rows = in_time(Self::take(store).await?.end_with(FIND_COMMIT, &[&(position.0 as i64)]))
            .await?;
        Ok(rows.first().and_then(|row| row.get(0)))
    }
}

#[async_trait]
impl Turn for PostgresTurn {
    fn head(&self) -> Head {
        self.head
    }

    async fn commit(self: Box<Self>, commit: Commit) -> Durable {
        if !commit.is_empty() {
            return std::future::ready(self.append(commit).await).boxed();
        }
        // All that the turn saw was committed, whether or not the lock is given back cleanly.
        if in_time(async { Ok(self.client.batch_execute("COMMIT").await?) }).await.is_ok() {
            *self.store.writer.lock() = Some(self.client);
        }
        std::future::ready(Ok(())).boxed()
    }
}
