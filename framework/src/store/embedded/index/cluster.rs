//! Copying records into their tags' lists, so that a tag's events are read together.

use std::cmp::Reverse;

use bytes::Bytes;
use fjall::Keyspace;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::super::block::Block;
use super::run::{Run, RunBuilder, entries};
use crate::error::Result;
use crate::raw::Stored;
use crate::store::Term;

/// A larger record fills much of a block of the log, so reading it there wastes little.
const LARGEST: usize = 2 << 10;
/// A tag on more than one in this many events is read faster in the log.
const DENSE: usize = 8;

/// A record's copies take at most twice its size, and this.
const ALLOWANCE: usize = 256;

/// The terms that get a copy of a record. `length` gives that of a term's list, unless it is dense.
///
/// A tag that is alone with its key is likeliest to key a model, and a longer list gains more.
/// The type's name gets what is left over.
fn choose(stored: &Stored, length: impl Fn(Term) -> Option<usize>) -> Result<SmallVec<[Term; 2]>> {
    if stored.bytes.len() > LARGEST {
        return Ok(SmallVec::new());
    }
    let record = stored.record()?;
    let tags: SmallVec<[_; 8]> = record.tags().collect();
    let key = |tag| <[u8]>::split(tag, |byte| *byte == b':').next();
    let by_key = tags.chunk_by(|a, b| key(a) == key(b));
    let terms = by_key.flat_map(|tags| tags.iter().map(|tag| (tags.len(), Term::tag(tag))));
    let mut ranked: SmallVec<[_; 8]> = terms
        .chain([(usize::MAX, Term::name(record.name))])
        .filter_map(|(crowd, term)| Some((crowd, Reverse(length(term)?), term)))
        .collect();
    ranked.sort_unstable();
    Ok(ranked.iter().take(2 + ALLOWANCE / stored.bytes.len()).map(|(.., term)| *term).collect())
}

/// Gives `out` the lists of `run`, with copies.
pub(super) fn fill(
    run: &Run,
    log: &Keyspace,
    out: &mut RunBuilder<'_>,
    proceed: impl Fn() -> Result<()>,
) -> Result<()> {
    let span = run.coverage().span();
    let lists = run.lists().collect::<Result<Vec<_>>>()?;
    let mut lengths = HashMap::<Term, usize>::with_capacity_and_hasher(run.terms(), <_>::default());
    for (term, list) in &lists {
        *lengths.entry(*term).or_default() += entries(list).count();
    }
    let dense = span.len() as usize / DENSE;
    let mut records = Vec::<(Bytes, SmallVec<[Term; 2]>)>::new();
    for block in Block::all(log, span) {
        proceed()?;
        for stored in block?.records() {
            let terms = choose(&stored, |term| {
                lengths.get(&term).copied().filter(|length| *length <= dense)
            })?;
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
