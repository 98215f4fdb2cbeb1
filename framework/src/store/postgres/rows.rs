//! Between our values and the rows of the tables.

use bytes::Bytes;
use itertools::Itertools;
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::connection::Argument;
use crate::error::Result;
use crate::random::unique_id;
use crate::raw::{Position, Stored};
use crate::store::{Commit, Space, StateKey, Term, TypeHash};

/// It covers the position too, so a record in the wrong row fails it.
pub(super) fn checksum(stored: &Stored) -> i64 {
    xxh3_64_with_seed(&stored.bytes, stored.position.0) as i64
}

/// Reads rows of a key and a value.
pub(super) fn entries(rows: &[Row]) -> Vec<(StateKey, Bytes)> {
    rows.iter().map(|row| (StateKey(row.get(0)), Bytes::copy_from_slice(row.get(1)))).collect()
}

/// Rows for the table `postings`, by column.
#[derive(Default)]
pub(super) struct PostingRows {
    terms: Vec<i64>,
    positions: Vec<i64>,
    type_hashes: Vec<i32>,
}

impl PostingRows {
    pub fn of(records: &[Stored]) -> Result<Self> {
        let mut rows = Self::default();
        for stored in records {
            let record = stored.record()?;
            let type_hash = TypeHash::of(record.name, record.version);
            // Two terms of one record can collide.
            for term in Term::all_of(&record).sorted_unstable().dedup() {
                rows.push(term, stored.position, type_hash);
            }
        }
        Ok(rows)
    }

    pub fn push(&mut self, term: Term, position: Position, type_hash: TypeHash) {
        self.terms.push(term.0 as i64);
        self.positions.push(position.0 as i64);
        self.type_hashes.push(type_hash.0 as i32);
    }

    pub fn arguments(&self) -> [Argument<'_>; 3] {
        [
            (&self.terms, Type::INT8_ARRAY),
            (&self.positions, Type::INT8_ARRAY),
            (&self.type_hashes, Type::INT4_ARRAY),
        ]
    }
}

/// A commit as the arguments of the function `append`.
pub(super) struct AppendRows<'a> {
    pub commit_id: i64,
    records: Vec<&'a [u8]>,
    checksums: Vec<i64>,
    postings: PostingRows,
    keys: Vec<&'a [u8]>,
    values: Vec<&'a [u8]>,
    pub extends_catalogue: bool,
}

impl<'a> AppendRows<'a> {
    pub fn of(commit: &'a Commit) -> Result<Self> {
        // One statement cannot write a key twice, so the last value wins here.
        let state: foldhash::HashMap<&[u8], &[u8]> =
            commit.state.iter().map(|(key, value)| (&*key.0, &**value)).collect();
        let extends_catalogue = state.keys().any(|key| key[0] == Space::Catalogue as u8);
        let (keys, values) = state.into_iter().unzip();
        Ok(Self {
            commit_id: unique_id() as i64,
            records: commit.records.iter().map(|stored| &*stored.bytes).collect(),
            checksums: commit.records.iter().map(checksum).collect(),
            postings: PostingRows::of(&commit.records)?,
            keys,
            values,
            extends_catalogue,
        })
    }

    pub fn arguments(&self) -> [Argument<'_>; 9] {
        let [terms, positions, type_hashes] = self.postings.arguments();
        [
            (&self.commit_id, Type::INT8),
            (&self.records, Type::BYTEA_ARRAY),
            (&self.checksums, Type::INT8_ARRAY),
            terms,
            positions,
            type_hashes,
            (&self.keys, Type::BYTEA_ARRAY),
            (&self.values, Type::BYTEA_ARRAY),
            (&self.extends_catalogue, Type::BOOL),
        ]
    }
}
