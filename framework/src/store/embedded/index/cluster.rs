//! Copying records into their tags' lists, so that a tag's events are read together.

use std::cmp::Reverse;

use bytes::Bytes;
use fjall::Keyspace;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::super::block::Block;
use super::run::{Builder, Run, entries};
use crate::error::Result;
use crate::store::Term;

/// A larger record fills much of a block of the log, so reading it there wastes little.
const LARGEST: usize = 2 << 10;
/// A tag on more than one in this many events is read faster in the log.
const DENSE: usize = 8;

/// A record's copies take at most twice its size, and this.
const ALLOWANCE: usize = 256;

/// Gives `out` the lists of `run`, with copies. Where a record has too many tags for a copy under
/// each, the longest lists get them.
pub(super) fn fill(
    run: &Run,
    log: &Keyspace,
    out: &mut Builder<'_>,
    proceed: impl Fn() -> Result<()>,
) -> Result<()> {
    let (span, lists) = (run.cover().span(), run.lists().collect::<Result<Vec<_>>>()?);
    let mut lengths = HashMap::<Term, usize>::with_capacity_and_hasher(run.terms(), <_>::default());
    for (term, list) in &lists {
        *lengths.entry(*term).or_default() += entries(list).count();
    }
    let dense = (span.until.0 - span.after.0) as usize / DENSE;
    let mut records = Vec::<(Bytes, SmallVec<[Term; 2]>)>::new();
    for block in Block::all(log, span) {
        proceed()?;
        for stored in block?.records() {
            let mut terms = SmallVec::<[Term; 2]>::new();
            if stored.bytes.len() <= LARGEST {
                let length = |term: &Term| lengths.get(term).copied().unwrap_or_default();
                terms.extend(
                    stored.record()?.tags().map(Term::tag).filter(|term| length(term) <= dense),
                );
                let most = 2 + ALLOWANCE / stored.bytes.len();
                if terms.len() > most {
                    terms.sort_by_cached_key(|term| Reverse(length(term)));
                    terms = terms[..most].into();
                }
            }
            records.push((if terms.is_empty() { Bytes::new() } else { stored.bytes }, terms));
        }
    }
    for (term, list) in lists {
        proceed()?;
        for (posting, _) in entries(&list) {
            // A backfilled posting can be of an earlier event.
            let index = posting.position().0.checked_sub(span.after.next().0);
            let record = index.and_then(|index| records.get(index as usize));
            let copy = record.filter(|(_, terms)| terms.contains(&term));
            out.add(term, posting, copy.map_or(&[], |(bytes, _)| bytes))?;
        }
    }
    Ok(())
}
