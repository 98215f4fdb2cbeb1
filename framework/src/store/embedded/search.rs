//! Answering a scan: from clauses to positions.

use std::collections::binary_heap::{BinaryHeap, PeekMut};

use bytes::Bytes;
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::directory::Disk;
use super::fetch::RecordFetcher;
use super::inline_read::Deadline;
use super::memory::Memory;
use super::postings::{Posting, PostingCollector};
use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{Clause, Page, PageBuilder, Scan, Term, TypeFilter};

/// The most postings of a term that are read at first.
const FIRST_READ: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct IndexSearch<'a> {
    pub disk: &'a Disk,
    pub memory: &'a RwLock<Memory>,
    pub scan: &'a Scan,
    pub deadline: Deadline,
}

impl<'a> IndexSearch<'a> {
    pub fn page(self) -> Result<Page> {
        let mut blocks = RecordFetcher::new(self.disk, self.memory, self.deadline);
        self.scan.fill(|page| {
            let rest = match &self.scan.clauses {
                Some(clauses) => self.walk(clauses, &mut blocks, page)?,
                None => Some(self.scan.span),
            };
            rest.map_or(Ok(()), |rest| blocks.sweep(rest, self.scan.backwards, page))
        })
    }

    /// Adds what the clauses list. If that is nearly every record, it returns the span that is left.
    fn walk(
        self,
        clauses: &'a [Clause],
        blocks: &mut RecordFetcher<'_>,
        page: &mut PageBuilder<'_>,
    ) -> Result<Option<Span>> {
        /// So many records decide, and at most so many others may lie among them.
        const SAMPLE: (usize, u64) = (128, 32);
        let Scan { span, backwards, may_sweep, .. } = *self.scan;
        let mut walks: SmallVec<[_; 1]> =
            clauses.iter().map(|clause| ClauseWalk::new(self, clause)).collect();
        // The heap pops its largest entry, which must be the next in scan order.
        let rank = |position: Position| if backwards { position.0 } else { !position.0 };
        let mut heap = BinaryHeap::new();
        for (index, walk) in walks.iter_mut().enumerate() {
            heap.extend(walk.step()?.map(|step| (rank(step.position), step, index)));
        }
        while let Some(mut first) = heap.peek_mut() {
            let (_, WalkStep { position, is_match }, index) = *first;
            let copy = walks[index].copy.take();
            if is_match && page.records.last().is_none_or(|last| last.position != position) {
                let takes_more = match copy {
                    Some(bytes) => page.add(Stored { position, bytes }),
                    None => blocks.add(position, page)?,
                };
                if !takes_more {
                    break;
                }
                let passed = page.records[0].position.0.abs_diff(position.0);
                if may_sweep
                    && page.records.len() == SAMPLE.0
                    && passed < SAMPLE.0 as u64 + SAMPLE.1
                {
                    return Ok(Some(span.past(position, backwards)));
                }
            }
            match walks[index].step()? {
                Some(next) => *first = (rank(next.position), next, index),
                None => drop(PeekMut::pop(first)),
            }
        }
        Ok(None)
    }

    /// The first postings of a term in `span`. Fewer than `wanted` only if there are no more.
    fn postings(
        self,
        term: Term,
        kinds: &'a TypeFilter,
        span: Span,
        wanted: usize,
    ) -> Result<PostingCollector<'a>> {
        let backwards = self.scan.backwards;
        let mut found = PostingCollector {
            span,
            backwards,
            wanted,
            kinds,
            postings: Vec::new(),
            copies: Vec::new(),
        };
        // One look at the memory decides where the disk's share ends, whatever is flushed later.
        let memory = self.memory.read();
        let mut runs: SmallVec<[_; 4]> = memory.runs_with(term, span).cloned().collect();
        let mut memtables: SmallVec<[_; 2]> = memory.memtables().collect();
        if backwards {
            runs.reverse();
            memtables.reverse();
        }
        memtables.into_iter().for_each(|memtable| found.add(memtable.postings.list(term, span)));
        drop(memory);
        if !runs.is_empty() {
            let newer = if backwards { Vec::new() } else { std::mem::take(&mut found.postings) };
            runs.iter().try_for_each(|run| run.read(term, &mut found, self.deadline))?;
            found.add(&newer);
        }
        Ok(found)
    }
}

/// The positions of one clause, in scan order.
struct ClauseWalk<'a> {
    search: IndexSearch<'a>,
    clause: &'a Clause,
    rest: Span,
    cursors: SmallVec<[PostingCursor; 1]>,
    /// The record of the last step, if that was a match and the index has a copy.
    copy: Option<Bytes>,
    /// The cursor that goes first, since it gave the last copy.
    lead: usize,
}

/// How far a walk has come. It has no match before here that it has not told.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WalkStep {
    position: Position,
    is_match: bool,
}

struct PostingCursor {
    postings: std::vec::IntoIter<Posting>,
    copies: std::vec::IntoIter<Stored>,
    /// How many to read next time. It grows, so that short reads stay short.
    wanted: usize,
    has_more: bool,
}

impl PostingCursor {
    /// Passes the copies before `position`, which is its next posting's, and gives the one there.
    #[inline]
    fn copy(&mut self, position: Position, rest: Span) -> Option<Stored> {
        while !rest.holds(self.copies.as_slice().first()?.position) {
            self.copies.next();
        }
        self.copies.as_slice().first().filter(|copy| copy.position == position)?;
        self.copies.next()
    }
}

impl<'a> ClauseWalk<'a> {
    fn new(search: IndexSearch<'a>, clause: &'a Clause) -> Self {
        let wanted = search.scan.limit.clamp(8, FIRST_READ);
        let cursor = |_| PostingCursor {
            postings: <_>::default(),
            copies: <_>::default(),
            wanted,
            has_more: true,
        };
        let cursors = clause.terms.iter().map(cursor).collect();
        Self {
            search,
            clause,
            rest: clause.span.within(search.scan.span),
            cursors,
            copy: None,
            lead: 0,
        }
    }

    /// Each term in turn skips to its next posting, until they all stand at the same one. A copy of
    /// the record saves asking the others.
    ///
    /// It pauses in a long stretch without a match. Otherwise each page that another clause fills
    /// would cross the whole stretch again.
    #[inline]
    fn step(&mut self) -> Result<Option<WalkStep>> {
        const ROUNDS: usize = 256;
        let backwards = self.search.scan.backwards;
        let mut candidate = Position::ZERO;
        let mut agreeing = 0;
        for index in
            (0..self.cursors.len()).cycle().skip(self.lead).take(ROUNDS * self.cursors.len())
        {
            let Some(posting) = self.seek(index)? else { return Ok(None) };
            agreeing = if posting.position() == candidate { agreeing + 1 } else { 1 };
            candidate = posting.position();
            if !self.clause.kinds.admit(posting.kind()) {
                self.rest = self.rest.past(candidate, backwards);
            } else if let Some(copy) = self.cursors[index].copy(candidate, self.rest) {
                self.rest = self.rest.past(candidate, backwards);
                if self.cursors.len() == 1 || self.clause.lists(&copy.record()?) {
                    self.copy = Some(copy.bytes);
                    self.lead = index;
                    return Ok(Some(WalkStep { position: candidate, is_match: true }));
                }
            } else if agreeing == self.cursors.len() {
                self.rest = self.rest.past(candidate, backwards);
                return Ok(Some(WalkStep { position: candidate, is_match: true }));
            } else if backwards {
                self.rest.until = candidate;
            } else {
                self.rest.after = candidate.previous();
            }
        }
        Ok(Some(WalkStep { position: candidate, is_match: false }))
    }

    #[inline]
    fn seek(&mut self, index: usize) -> Result<Option<Posting>> {
        let cursor = &mut self.cursors[index];
        loop {
            match cursor.postings.as_slice().first() {
                Some(posting) if self.rest.holds(posting.position()) => return Ok(Some(*posting)),
                Some(_) => drop(cursor.postings.next()),
                None if !cursor.has_more || self.rest.is_empty() => return Ok(None),
                None => {
                    let Clause { terms, kinds, .. } = self.clause;
                    let mut found =
                        self.search.postings(terms[index], kinds, self.rest, cursor.wanted)?;
                    cursor.has_more = found.is_enough();
                    // Among several terms, most of what is read is skipped.
                    let most = if terms.len() == 1 { Scan::PAGE_RECORDS } else { FIRST_READ };
                    cursor.wanted = (cursor.wanted * 4).min(most);
                    // The last stays, to tell how far the read has come.
                    let last = found.postings.pop();
                    found.postings.retain(|posting| kinds.admit(posting.kind()));
                    found.postings.extend(last);
                    cursor.postings = found.postings.into_iter();
                    cursor.copies = found.copies.into_iter();
                }
            }
        }
    }
}
