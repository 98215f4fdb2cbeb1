//! The keyed state. Each call is one statement, so a frozen node holds no lock in it.

use bytes::Bytes;
use itertools::Itertools;
use tokio_postgres::Row;

use super::connections::Connections;
use crate::error::Result;
use crate::raw::{Position, Stored};
use crate::store::{Range, StateBatch, StateKey, Swap, Term, TypeHash};

const GET: &str = "
    SELECT (SELECT value FROM state WHERE key = wanted) FROM unnest($1::bytea[]) WITH ORDINALITY AS w(wanted, n)
    ORDER BY n";

pub(super) const RANGE: &str =
    "SELECT key, value FROM state WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";

/// `$1` to `$3` are the swap's key, old value and new value. All else depends on its success.
const WRITE: &str = "
    WITH updated AS (
        UPDATE state SET value = $3 WHERE key = $1 AND value = $2 AND $3::bytea IS NOT NULL RETURNING 1
    ), deleted AS (
        DELETE FROM state WHERE key = $1 AND value = $2 AND $3 IS NULL RETURNING 1
    ), inserted AS (
        INSERT INTO state SELECT $1, $3 WHERE $2 IS NULL AND $3 IS NOT NULL ON CONFLICT DO NOTHING RETURNING 1
    ), swap AS (
        SELECT $1 IS NULL OR EXISTS (TABLE updated UNION ALL TABLE deleted UNION ALL TABLE inserted) AS done
    ), puts AS (
        INSERT INTO state SELECT * FROM unnest($4::bytea[], $5::bytea[]) WHERE (TABLE swap)
        ON CONFLICT (key) DO UPDATE SET value = excluded.value
    ), removals AS (
        DELETE FROM state WHERE key = ANY($6::bytea[]) AND (TABLE swap)
    ), new_postings AS (
        INSERT INTO postings SELECT * FROM unnest($7::bigint[], $8::bigint[], $9::integer[]) WHERE (TABLE swap)
        ON CONFLICT DO NOTHING
    )
    TABLE swap";

/// Rows for the table `postings`, by column.
#[derive(Default)]
pub(super) struct PostingRows {
    pub terms: Vec<i64>,
    pub positions: Vec<i64>,
    pub kinds: Vec<i32>,
}

impl PostingRows {
    pub fn of(records: &[Stored]) -> Result<Self> {
        let mut rows = Self::default();
        for stored in records {
            let record = stored.record()?;
            let kind = TypeHash::of(record.name, record.version);
            // Two terms of one record can collide.
            Term::all_of(&record)
                .sorted_unstable()
                .dedup()
                .for_each(|term| rows.push(term, stored.position, kind));
        }
        Ok(rows)
    }

    pub fn push(&mut self, term: Term, position: Position, kind: TypeHash) {
        self.terms.push(term.0 as i64);
        self.positions.push(position.0 as i64);
        self.kinds.push(kind.0 as i32);
    }
}

pub(super) async fn get(
    connections: &Connections,
    keys: &[StateKey],
) -> Result<Vec<Option<Bytes>>> {
    let keys: Vec<&[u8]> = keys.iter().map(|key| &*key.0).collect();
    let rows = connections.query(GET, &[&keys]).await?;
    Ok(rows.iter().map(|row| row.get::<_, Option<&[u8]>>(0).map(Bytes::copy_from_slice)).collect())
}

pub(super) async fn range(
    connections: &Connections,
    Range { from, to, limit }: &Range,
) -> Result<Vec<(StateKey, Bytes)>> {
    let rows = connections.query(RANGE, &[&from.0, &to.0, &i64::try_from(*limit).ok()]).await?;
    Ok(entries(&rows))
}

pub(super) fn entries(rows: &[Row]) -> Vec<(StateKey, Bytes)> {
    rows.iter().map(|row| (StateKey(row.get(0)), Bytes::copy_from_slice(row.get(1)))).collect()
}

pub(super) async fn write(connections: &Connections, batch: &StateBatch) -> Result<bool> {
    let (key, old, new) = match &batch.swap {
        Some(Swap { key, old, new }) => (Some(&*key.0), old.as_deref(), new.as_deref()),
        None => (None, None, None),
    };
    let puts = batch.writes.iter().filter_map(|(key, value)| Some((&*key.0, value.as_deref()?)));
    let (keys, values): (Vec<&[u8]>, Vec<&[u8]>) = puts.unzip();
    let removals: Vec<&[u8]> =
        batch.writes.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| &*key.0).collect();
    let mut postings = PostingRows::default();
    for (term, positions) in &batch.postings {
        positions.iter().for_each(|position| postings.push(*term, *position, TypeHash::default()));
    }
    let PostingRows { terms, positions, kinds } = &postings;
    let rows = connections
        .query(WRITE, &[&key, &old, &new, &keys, &values, &removals, terms, positions, kinds])
        .await?;
    match batch.swap.as_ref().filter(|_| !rows.first().is_some_and(|row| row.get(0))) {
        None => Ok(true),
        // If a reply was lost, the statement has run again and found its own result.
        Some(swap) => {
            Ok(get(connections, std::slice::from_ref(&swap.key)).await? == [swap.new.clone()])
        }
    }
}
