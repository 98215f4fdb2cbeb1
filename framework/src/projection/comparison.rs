//! Comparing the stored rows of two generations, a chunk at a time.
//!
//! Both go on folding in between. Each chunk is compared as of one position, at which both have just
//! been stored.

use std::ops::ControlFlow;

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};

use super::Projection;
use super::rows::{self, describe};
use crate::actor::Offloader;
use crate::error::{Result, guarded};
use crate::event::canonical;
use crate::store::{Range, StateKey, Store};

/// A chunk holds about this many bytes of each generation, and at most this many rows.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_ROWS: usize = 4096;
/// Nothing is known yet of the rows' size, so the first chunk is short.
const FIRST_CHUNK_ROWS: usize = 64;

pub(super) struct Comparison {
    /// The next chunk begins at this row key.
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
    pub fn new() -> Self {
        Self { from: Vec::new(), rows: FIRST_CHUNK_ROWS, offloader: Offloader::on_probation() }
    }

    /// Compares the next rows under two prefixes of equal length.
    pub async fn next<P: Projection>(
        &mut self,
        store: &dyn Store,
        prefixes: [StateKey; 2],
    ) -> Result<Compared> {
        let start = prefixes[0].0.len();
        let [one, other] = prefixes.map(|prefix| Range {
            from: prefix.clone().bytes(&self.from),
            limit: self.rows,
            ..Range::prefix(prefix)
        });
        let ones = store.range(one).await?;
        let others = store.range(other).await?;
        let is_last = ones.len() < self.rows;
        if let Some((last, _)) = ones.last() {
            self.from = [&last.0[start..], &[0]].concat();
            let bytes: usize = ones.iter().map(|(_, row)| row.len()).sum();
            self.rows = (CHUNK_BYTES * ones.len() / bytes.max(1)).clamp(1, CHUNK_ROWS);
        }

        let compare = move |(): &mut (), pair: EitherOrBoth<_>| {
            let (one, other) = pair.left_and_right();
            let pair = one.into_iter().chain(other).collect_vec();
            difference::<P>(&pair, start)
                .transpose()
                .map_or(ControlFlow::Continue(()), ControlFlow::Break)
        };
        let pairs = ones.into_iter().zip_longest(others);
        Ok(match self.offloader.fold(pairs, (), compare).await? {
            ((), Some(key)) => Compared::Differs(key?),
            ((), None) if is_last => Compared::Equal,
            ((), None) => Compared::Partly,
        })
    }
}

/// Describes the lower key of two stored rows that differ, or that of a row without a counterpart.
/// A row's own key begins at the index `start`.
fn difference<P: Projection>(pair: &[(StateKey, Bytes)], start: usize) -> Result<Option<String>> {
    let pair = pair.iter().map(|(key, row)| (&key.0[start..], row)).sorted().collect_vec();
    let digest = |row: &[u8]| guarded(|| canonical::digest(&rows::read::<P>(row)?.state));
    // Equal states can have other bytes, where a hash map was written in another order.
    if matches!(pair[..], [a, b] if a.0 == b.0 && (a.1 == b.1 || digest(a.1)? == digest(b.1)?)) {
        return Ok(None);
    }
    Ok(Some(describe(&rows::read::<P>(pair[0].1)?.key)))
}
