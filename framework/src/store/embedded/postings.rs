//! Lists of positions by term, in memory.

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{Term, TypeFilter, TypeHash};

/// A position and its event's kind.
#[derive(Debug, Clone, Copy)]
pub(super) struct Posting(pub u64);

impl Posting {
    #[inline]
    pub fn new(position: Position, kind: TypeHash) -> Self {
        Self(position.0 << TypeHash::BITS | u64::from(kind.0))
    }

    #[inline]
    pub fn position(self) -> Position {
        Position(self.0 >> TypeHash::BITS)
    }

    #[inline]
    pub fn kind(self) -> TypeHash {
        TypeHash(self.0 as u32 & ((1 << TypeHash::BITS) - 1))
    }
}

/// The postings of a stretch of the log.
#[derive(Default)]
pub(super) struct Postings(HashMap<Term, SmallVec<[Posting; 2]>>);

impl Postings {
    /// Empty, with room for as many terms.
    pub fn successor(&self) -> Self {
        Self(HashMap::with_capacity_and_hasher(self.0.len(), <_>::default()))
    }

    /// Returns a weight that stands for the memory and the work that the record and its postings take.
    #[inline]
    pub fn add(&mut self, stored: &Stored) -> Result<usize> {
        let record = stored.record()?;
        let mut weight = stored.bytes.len();
        let posting = Posting::new(stored.position, TypeHash::of(record.name, record.version));
        for term in Term::all_of(&record) {
            self.0.entry(term).or_default().push(posting);
            weight += 64;
        }
        Ok(weight)
    }

    /// Adds backfilled postings, and returns their weight.
    pub fn add_list(&mut self, term: Term, positions: &[Position]) -> usize {
        self.0
            .entry(term)
            .or_default()
            .extend(positions.iter().map(|position| Posting::new(*position, TypeHash::default())));
        64 + 16 * positions.len()
    }

    /// See [`Store::index_digest`](crate::store::Store::index_digest).
    pub fn digest(&self, span: Span) -> i128 {
        self.0.iter().map(|(term, list)| digest(*term, list.iter().copied(), span)).sum()
    }

    pub fn list(&self, term: Term, span: Span) -> &[Posting] {
        self.0.get(&term).map_or(&[], |list| clip(list, span))
    }

    /// In the order of their terms.
    pub fn sorted(&self) -> Vec<(Term, &[Posting])> {
        let mut lists: Vec<_> = self.0.iter().map(|(term, list)| (*term, &list[..])).collect();
        lists.sort_unstable_by_key(|(term, _)| *term);
        lists
    }
}

fn clip(list: &[Posting], span: Span) -> &[Posting] {
    let list = &list[list.partition_point(|posting| posting.position() <= span.after)..];
    &list[..list.partition_point(|posting| posting.position() <= span.until)]
}

pub(super) fn digest(term: Term, list: impl Iterator<Item = Posting>, span: Span) -> i128 {
    let counted = list.filter(|posting| span.holds(posting.position()));
    counted.map(|posting| term.digest(posting.position(), posting.kind())).sum()
}

/// Gathers the first postings of one term in a span, in scan order.
pub(super) struct PostingCollector<'a> {
    pub span: Span,
    pub backwards: bool,
    pub wanted: usize,
    pub kinds: &'a TypeFilter,
    pub postings: Vec<Posting>,
    /// Those records of the wanted kinds that the index has copies of.
    pub copies: Vec<Stored>,
}

impl PostingCollector<'_> {
    pub fn is_enough(&self) -> bool {
        self.postings.len() >= self.wanted
    }

    /// `list` lies in the span, and is in log order.
    pub fn add(&mut self, list: &[Posting]) {
        let room = self.wanted.saturating_sub(self.postings.len());
        if self.backwards {
            self.postings.extend(list.iter().rev().take(room));
        } else {
            self.postings.extend(list.iter().take(room));
        }
    }

    /// `entries` are in log order, and their copies are parts of `page`.
    pub fn add_page<'a>(
        &mut self,
        page: &Bytes,
        entries: impl Iterator<Item = (Posting, &'a [u8])>,
    ) {
        let postings = self.postings.len();
        let copies = self.copies.len();
        for (posting, copy) in entries.filter(|(posting, _)| self.span.holds(posting.position())) {
            self.postings.push(posting);
            if !copy.is_empty() && self.kinds.admit(posting.kind()) {
                self.copies
                    .push(Stored { position: posting.position(), bytes: page.slice_ref(copy) });
            }
        }
        if self.backwards {
            self.postings[postings..].reverse();
            self.copies[copies..].reverse();
        }
    }
}
