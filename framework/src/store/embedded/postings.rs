//! Posting lists in memory: for each term, the positions of its events in ascending order.
//!
//! Adding postings returns a *weight*, in bytes. It estimates both the memory that they take and
//! the work to rebuild them from the journal, and so decides when a memtable is flushed.

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{Term, TypeHash};

/// The weight of one look-up in the map, with the entry that it may add. A higher weight flushes
/// events with many tags sooner.
const TERM_WEIGHT: usize = 64;
/// The weight of a backfilled posting: its 8 bytes, and as much again for its list's spare
/// capacity.
const BACKFILLED_WEIGHT: usize = 16;

/// A position in the upper bits, and the hash of its event's type in the lower. Runs store this.
#[derive(Debug, Clone, Copy)]
pub(super) struct Posting(pub u64);

impl Posting {
    #[inline]
    pub fn new(position: Position, type_hash: TypeHash) -> Self {
        Self(position.0 << TypeHash::BITS | u64::from(type_hash.0))
    }

    #[inline]
    pub fn position(self) -> Position {
        Position(self.0 >> TypeHash::BITS)
    }

    #[inline]
    pub fn type_hash(self) -> TypeHash {
        TypeHash(self.0 as u32 & ((1 << TypeHash::BITS) - 1))
    }
}

/// The posting lists of a stretch of the log.
#[derive(Default)]
pub(super) struct Postings(HashMap<Term, SmallVec<[Posting; 2]>>);

impl Postings {
    /// An empty map with room for as many terms as this one has, so that it need not grow again.
    pub fn successor(&self) -> Self {
        Self(HashMap::with_capacity(self.0.len()))
    }

    /// Lists a record under each of its terms, and returns the weight of the record and its
    /// postings.
    #[inline]
    pub fn add(&mut self, stored: &Stored) -> Result<usize> {
        let record = stored.record()?;
        let posting = Posting::new(stored.position, TypeHash::of(record.name, record.version));
        let mut weight = stored.bytes.len();
        for term in Term::all_of(&record) {
            self.0.entry(term).or_default().push(posting);
            weight += TERM_WEIGHT;
        }
        Ok(weight)
    }

    /// Adds the postings of a backfill, and returns their weight.
    pub fn add_backfilled(&mut self, term: Term, positions: &[Position]) -> usize {
        let list = self.0.entry(term).or_default();
        list.extend(positions.iter().map(|position| Posting::new(*position, TypeHash::default())));
        TERM_WEIGHT + BACKFILLED_WEIGHT * positions.len()
    }

    /// See [`Upkeep::index_digest`](crate::store::Upkeep::index_digest).
    pub fn digest(&self, span: Span) -> i128 {
        self.0.iter().map(|(term, list)| list_digest(*term, list.iter().copied(), span)).sum()
    }

    /// The term's postings in `span`.
    pub fn list(&self, term: Term, span: Span) -> &[Posting] {
        self.0.get(&term).map_or(&[], |list| clip(list, span))
    }

    /// All lists, in the order of their terms.
    pub fn sorted(&self) -> Vec<(Term, &[Posting])> {
        let mut lists: Vec<_> = self.0.iter().map(|(term, list)| (*term, &list[..])).collect();
        lists.sort_unstable_by_key(|(term, _)| *term);
        lists
    }
}

/// The part of a list that lies in `span`.
fn clip(list: &[Posting], span: Span) -> &[Posting] {
    let start = list.partition_point(|posting| posting.position() <= span.after);
    let rest = &list[start..];
    let length = rest.partition_point(|posting| posting.position() <= span.until);
    &rest[..length]
}

/// The sum of [`Term::digest`] over a list's postings in `span`.
pub(super) fn list_digest(term: Term, list: impl Iterator<Item = Posting>, span: Span) -> i128 {
    let counted = list.filter(|posting| span.holds(posting.position()));
    counted.map(|posting| term.digest(posting.position(), posting.type_hash())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_posting_packs_a_position_and_a_type() {
        let posting = Posting::new(Position(0x12), TypeHash(0xab_cdef));
        assert_eq!(posting.0, 0x12ab_cdef);
        assert_eq!(posting.position(), Position(0x12));
        assert_eq!(posting.type_hash(), TypeHash(0xab_cdef));
    }

    #[test]
    fn a_list_is_clipped_to_the_span() {
        let mut postings = Postings::default();
        assert_eq!(postings.add_backfilled(Term(1), &[2, 4, 6, 8].map(Position)), 128);
        let listed = |term, after, until| -> Vec<u64> {
            let span = Span { after: Position(after), until: Position(until) };
            postings.list(Term(term), span).iter().map(|posting| posting.position().0).collect()
        };
        assert_eq!(listed(1, 2, 6), [4, 6]);
        assert_eq!(listed(1, 0, 99), [2, 4, 6, 8]);
        assert!(listed(1, 4, 5).is_empty());
        assert!(listed(1, 6, 2).is_empty());
        assert!(listed(2, 0, 99).is_empty());
    }
}
