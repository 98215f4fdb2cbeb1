//! Comparing what two generations have stored, a chunk at a time: each table, and then each index.
//!
//! Both go on folding in between. Each chunk is compared as of one position, at which both have just
//! been stored.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};

use super::definition::{Definition, TableNumber};
use super::generation::GenerationKeys;
use super::index_entry::IndexEntry;
use super::rows::{self, describe};
use super::{IndexId, Projection};
use crate::actor::Offloader;
use crate::error::{Result, guarded};
use crate::event::canonical;
use crate::store::{Range, StateKey, Store};

/// A chunk holds about this many bytes of each generation, and at most this many rows.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_ROWS: usize = 4096;
/// Nothing is known yet of the rows' size, so the first chunk is short.
const FIRST_CHUNK_ROWS: usize = 64;

/// How to compare stored values, with their Rust type hidden.
#[derive(Clone, Copy)]
pub(super) struct RowFormat {
    /// Equal states can have other bytes, where a hash map was written in another order.
    digest: fn(&[u8]) -> Result<u128>,
    describe_key: fn(&[u8]) -> Result<String>,
}

impl RowFormat {
    pub fn of<P: Projection>() -> Self {
        Self {
            digest: |stored| {
                let (row, index_keys) = rows::split::<P>(stored)?;
                guarded(|| canonical::digest(&(&row.state, index_keys)))
            },
            describe_key: |stored| Ok(describe(&rows::read::<P>(stored)?.key)),
        }
    }

    fn of_entries<P: Projection>() -> Self {
        Self {
            digest: |value| match IndexEntry::decode(value)? {
                IndexEntry::Copy(row) => (Self::of::<P>().digest)(row),
                IndexEntry::Pointer { row_key, .. } => canonical::digest(&row_key),
                IndexEntry::Removal => Ok(0),
            },
            describe_key: |value| match IndexEntry::decode(value)? {
                IndexEntry::Copy(row) => Ok((Self::of::<P>().describe_key)(row)? + " in an index"),
                _ => Ok("of a large row in an index".into()),
            },
        }
    }

    /// Describes the lower key of two stored rows that differ, or that of a row without a
    /// counterpart. A row's own key begins at the index `start`.
    fn difference(self, pair: &[(StateKey, Bytes)], start: usize) -> Result<Option<String>> {
        let Self { digest, describe_key } = self;
        let pair = pair.iter().map(|(key, row)| (&key.0[start..], row)).sorted().collect_vec();
        if matches!(pair[..], [a, b] if a.0 == b.0 && (a.1 == b.1 || digest(a.1)? == digest(b.1)?))
        {
            return Ok(None);
        }
        describe_key(pair[0].1).map(Some)
    }
}

#[derive(Clone, Copy)]
enum Section {
    Table(TableNumber),
    Index(IndexId),
}

pub(super) struct Comparison {
    /// What is left to compare.
    sections: VecDeque<(Section, RowFormat)>,
    /// The next chunk begins at this key of the first section.
    from: Vec<u8>,
    rows: usize,
    offloader: Offloader,
}

pub(super) enum Compared {
    Partly,
    Equal,
    /// With the first key that differs.
    Differs(String),
}

impl Comparison {
    pub fn new<P: Projection>(definition: &Definition<P>) -> Self {
        let tables = definition.tables.iter().zip(0..=TableNumber::MAX);
        let tables = tables.map(|((table, _), number)| (Section::Table(number), table.format));
        // Which removals are in the index of changes depends on when the rows were stored.
        let indexes = definition.indexes.ids().into_iter().filter(|id| *id != IndexId::CHANGES);
        let indexes = indexes.map(|id| (Section::Index(id), RowFormat::of_entries::<P>()));
        Self {
            sections: tables.chain(indexes).collect(),
            from: Vec::new(),
            rows: FIRST_CHUNK_ROWS,
            offloader: Offloader::on_probation(),
        }
    }

    /// Compares the next chunk of two generations of one projection.
    pub async fn next(
        &mut self,
        store: &dyn Store,
        generations: [GenerationKeys; 2],
    ) -> Result<Compared> {
        let Some(&(section, format)) = self.sections.front() else { return Ok(Compared::Equal) };
        let prefixes = generations.map(|keys| match section {
            Section::Table(number) => keys.rows(number),
            Section::Index(id) => keys.index(id),
        });
        let start = prefixes[0].0.len();
        let [one, other] = prefixes.map(|prefix| Range {
            from: prefix.clone().bytes(&self.from),
            limit: self.rows,
            ..Range::prefix(prefix)
        });
        let ones = store.range(one).await?;
        let others = store.range(other).await?;
        if let Some((last, _)) = ones.get(self.rows - 1) {
            self.from = [&last.0[start..], &[0]].concat();
            let bytes: usize = ones.iter().map(|(_, row)| row.len()).sum();
            self.rows = (CHUNK_BYTES * ones.len() / bytes.max(1)).clamp(1, CHUNK_ROWS);
        } else {
            self.sections.pop_front();
            self.from.clear();
            self.rows = FIRST_CHUNK_ROWS;
        }

        let compare = move |(): &mut (), pair: EitherOrBoth<_>| {
            let (one, other) = pair.left_and_right();
            let pair = one.into_iter().chain(other).collect_vec();
            let difference = format.difference(&pair, start).transpose();
            difference.map_or(ControlFlow::Continue(()), ControlFlow::Break)
        };
        let pairs = ones.into_iter().zip_longest(others);
        Ok(match self.offloader.fold(pairs, (), compare).await? {
            ((), Some(key)) => Compared::Differs(key?),
            ((), None) if self.sections.is_empty() => Compared::Equal,
            ((), None) => Compared::Partly,
        })
    }
}
