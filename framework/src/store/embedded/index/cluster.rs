//! Clustering: copying records into their tags' posting lists, so that a model loads from a few
//! pages instead of a block of the log for each event. It buys the speed of `cold` with the disk
//! space that `bulk` reports.
//!
//! A copy is the stored record, byte for byte, and every posting is kept. So the choice of copies
//! changes no answer.

use std::cmp::Reverse;

use bytes::Bytes;
use fjall::Keyspace;
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;
use smallvec::SmallVec;

use super::super::log_tables::blocks_in;
use super::builder::RunBuilder;
use super::page::entries;
use super::run::Run;
use crate::error::Result;
use crate::raw::{Position, Stored};
use crate::store::Term;

/// Larger records get no copies. Each fills much of a block of the log, so reading it there wastes
/// little, and its copies would take much space.
const MAX_COPIED_BYTES: usize = 2 << 10;
/// A term on more than one in this many events gets no copies. Most blocks of the log hold several
/// of its events, so it is read faster there.
const DENSE_ONE_IN: usize = 8;
/// Any record may be copied this many times. Each copy speeds up one more of its tags, and takes
/// the record's size on disk again.
const BASE_COPIES: usize = 2;
/// A small record gets as many further copies as fit in this size, since they cost little.
const EXTRA_COPY_BYTES: usize = 256;

/// A record, and the terms whose lists get a copy of it.
struct PlannedCopies {
    /// Empty if no term does, so that the record's block can be freed.
    bytes: Bytes,
    terms: SmallVec<[Term; 2]>,
}

/// Gives `builder` the lists of `run`, with copies. An error from `check_running` stops it.
pub fn cluster(
    run: &Run,
    log: &Keyspace,
    builder: &mut RunBuilder<'_>,
    check_running: impl Fn() -> Result<()>,
) -> Result<()> {
    let span = run.coverage().span();
    let lists = run.lists().collect::<Result<Vec<_>>>()?;
    let lengths = list_lengths(&lists, run.terms())?;
    let max_length = span.len() as usize / DENSE_ONE_IN;
    let sparse_length = |term| lengths.get(&term).copied().filter(|length| *length <= max_length);

    let mut planned = Vec::new();
    for block in blocks_in(log, span) {
        check_running()?;
        for stored in block?.records() {
            let terms = choose_terms(&stored, sparse_length)?;
            let bytes = if terms.is_empty() { Bytes::new() } else { stored.bytes };
            planned.push(PlannedCopies { bytes, terms });
        }
    }

    for (term, list) in lists {
        check_running()?;
        for entry in entries(&list) {
            let (posting, _) = entry?;
            let copy = copy_for(&planned, span.after.next(), term, posting.position());
            builder.add(term, posting, copy.unwrap_or_default())?;
        }
    }
    Ok(())
}

/// How many postings each term has, over all parts of its list.
fn list_lengths(lists: &[(Term, Bytes)], terms: usize) -> Result<HashMap<Term, usize>> {
    let mut lengths = HashMap::with_capacity(terms);
    for (term, list) in lists {
        *lengths.entry(*term).or_default() += entries(list).process_results(|all| all.count())?;
    }
    Ok(lengths)
}

/// The copy that a term's list gets at `position`. `planned` starts at the position `first`.
fn copy_for(
    planned: &[PlannedCopies],
    first: Position,
    term: Term,
    position: Position,
) -> Option<&[u8]> {
    // A backfilled posting can be of an event before the run.
    let index = position.0.checked_sub(first.0)?;
    let record = planned.get(index as usize)?;
    record.terms.contains(&term).then_some(&record.bytes)
}

/// A term that could get a copy of a record. The best candidate sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CopyCandidate {
    /// How many of the record's tags have the same key. A tag that is alone with its key is
    /// likeliest to identify a model.
    tags_with_key: usize,
    /// A longer list saves more reads of the log.
    length: Reverse<usize>,
    term: Term,
}

/// The terms that get a copy of a record. `sparse_length` gives the length of a term's list, or
/// `None` if the term is dense.
fn choose_terms(
    stored: &Stored,
    sparse_length: impl Fn(Term) -> Option<usize>,
) -> Result<SmallVec<[Term; 2]>> {
    if stored.bytes.len() > MAX_COPIED_BYTES {
        return Ok(SmallVec::new());
    }
    let candidate = |term, tags_with_key| {
        let length = Reverse(sparse_length(term)?);
        Some(CopyCandidate { tags_with_key, length, term })
    };
    let record = stored.record()?;
    let tags: SmallVec<[_; 8]> = record.tags().collect();
    let mut candidates = SmallVec::<[CopyCandidate; 8]>::new();
    for same_key in tags.chunk_by(|a, b| tag_key(a) == tag_key(b)) {
        for tag in same_key {
            if let Some(candidate) = candidate(Term::tag(tag), same_key.len()) {
                candidates.push(candidate);
            }
        }
    }
    // The type's name ranks last, so it gets a copy only if the tags leave one over.
    if let Some(candidate) = candidate(Term::name(record.name), usize::MAX) {
        candidates.push(candidate);
    }
    candidates.sort_unstable();
    let copies = BASE_COPIES + EXTRA_COPY_BYTES / stored.bytes.len();
    Ok(candidates.iter().take(copies).map(|candidate| candidate.term).collect())
}

/// The part of a tag before its first colon.
fn tag_key(tag: &[u8]) -> &[u8] {
    tag.split(|byte| *byte == b':').next().unwrap_or(tag)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::record::put_frame;

    const TAGS: [&str; 4] = ["course:1", "label:a", "label:b", "student:1"];

    fn term(tag: &str) -> Term {
        Term::tag(tag.as_bytes())
    }

    /// A record of the type `Sold` with [`TAGS`], in which all other fields are zero or empty.
    fn record(payload_bytes: usize) -> Stored {
        let mut tags = Vec::new();
        for tag in TAGS {
            put_frame(&mut tags, tag.as_bytes());
        }
        let mut bytes = vec![0; 14];
        put_frame(&mut bytes, b"Sold");
        bytes.extend([0; 3]);
        put_frame(&mut bytes, &tags);
        put_frame(&mut bytes, &vec![0; payload_bytes]);
        Stored { position: Position(1), bytes: bytes.into() }
    }

    fn length(of: Term) -> Option<usize> {
        let lengths = TAGS.into_iter().zip([5, 90, 80, 7]);
        let found = lengths.into_iter().find(|(tag, _)| term(tag) == of);
        Some(found.map_or(100, |(_, length)| length))
    }

    #[test]
    fn tags_that_are_alone_with_their_key_come_first_and_then_longer_lists() {
        let chosen = choose_terms(&record(500), length).unwrap();
        assert_eq!(chosen[..], ["student:1", "course:1"].map(term));
    }

    #[test]
    fn a_small_record_gets_more_copies_and_its_type_the_last() {
        let chosen = choose_terms(&record(0), length).unwrap();
        assert_eq!(chosen[..4], ["student:1", "course:1", "label:a", "label:b"].map(term));
        assert_eq!(chosen[4..], [Term::name("Sold")]);
    }

    #[test]
    fn large_records_and_dense_terms_get_none() {
        assert!(choose_terms(&record(MAX_COPIED_BYTES), length).unwrap().is_empty());
        assert!(choose_terms(&record(0), |_| None).unwrap().is_empty());
    }
}
