//! Reading one term's posting list in batches, across the runs and the memtables.
//!
//! A cursor only moves in the direction of its scan. Its batches start small and grow, so that a
//! short read stays short and a long one seldom goes back to the index.

use std::vec;

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::collector::PostingCollector;
use super::inline_read::Deadline;
use super::memory::Memory;
use super::postings::Posting;
use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{Clause, Scan, Term, TypeFilter};

/// The smallest first batch. Even a scan for one record may have to skip some postings, and a few
/// spare ones cost less than a second look-up.
const MIN_FIRST_BATCH: usize = 8;
/// The largest first batch. A larger one saves look-ups in a long list, and is wasted if the page
/// fills early.
const MAX_FIRST_BATCH: usize = 256;
/// The largest batch in a clause of several terms. It stays small, because an intersection skips
/// most of what it reads.
const MAX_INTERSECTION_BATCH: usize = 256;
/// Each batch is this many times the one before. Faster growth needs fewer batches, and reads
/// further beyond the last posting that is used.
const BATCH_GROWTH: usize = 4;

/// Where the cursors of one scan get their postings.
#[derive(Clone, Copy)]
pub(super) struct PostingSource<'a> {
    pub memory: &'a RwLock<Memory>,
    pub scan: &'a Scan,
    pub deadline: Deadline,
}

impl PostingSource<'_> {
    /// The first postings of a term in `span`. There are fewer than `wanted` only if the list ends.
    fn read<'k>(
        self,
        term: Term,
        type_filter: &'k TypeFilter,
        span: Span,
        wanted: usize,
    ) -> Result<PostingCollector<'k>> {
        let backwards = self.scan.backwards;
        let mut found = PostingCollector::new(span, backwards, wanted, type_filter);

        // The runs are chosen and the memtables are read under one lock. Otherwise a flush in
        // between could hide postings, or show them twice.
        let memory = self.memory.read();
        let mut runs: SmallVec<[_; 4]> = memory.runs_with(term, span).cloned().collect();
        let mut memtables: SmallVec<[_; 2]> = memory.memtables().collect();
        if backwards {
            runs.reverse();
            memtables.reverse();
        }
        for memtable in memtables {
            found.add(memtable.postings.list(term, span));
        }
        drop(memory);

        if runs.is_empty() {
            return Ok(found);
        }
        // Going forwards, the memtables' postings belong after those of the runs.
        let after_runs = if backwards { Vec::new() } else { std::mem::take(&mut found.postings) };
        for run in &runs {
            run.read(term, &mut found, self.deadline)?;
        }
        found.add(&after_runs);
        Ok(found)
    }
}

/// A place in the posting list of one of a clause's terms.
pub(super) struct PostingCursor {
    term: Term,
    /// What is left of the current batch.
    postings: vec::IntoIter<Posting>,
    copies: vec::IntoIter<Stored>,
    next_batch: usize,
    has_more: bool,
}

impl PostingCursor {
    pub fn new(term: Term, scan: &Scan) -> Self {
        Self {
            term,
            postings: vec::IntoIter::default(),
            copies: vec::IntoIter::default(),
            next_batch: scan.limit.clamp(MIN_FIRST_BATCH, MAX_FIRST_BATCH),
            has_more: true,
        }
    }

    /// Moves to the first posting in `rest`, and returns it without passing it.
    #[inline]
    pub fn seek(
        &mut self,
        source: &PostingSource<'_>,
        clause: &Clause,
        rest: Span,
    ) -> Result<Option<Posting>> {
        loop {
            while let Some(posting) = self.postings.as_slice().first() {
                if rest.holds(posting.position()) {
                    return Ok(Some(*posting));
                }
                self.postings.next();
            }
            if !self.has_more || rest.is_empty() {
                return Ok(None);
            }
            self.read_batch(source, clause, rest)?;
        }
    }

    fn read_batch(
        &mut self,
        source: &PostingSource<'_>,
        clause: &Clause,
        rest: Span,
    ) -> Result<()> {
        let mut found = source.read(self.term, &clause.type_filter, rest, self.next_batch)?;
        self.has_more = found.has_enough();
        let max_batch =
            if clause.terms.len() == 1 { Scan::PAGE_RECORDS } else { MAX_INTERSECTION_BATCH };
        self.next_batch = (self.next_batch * BATCH_GROWTH).min(max_batch);
        // The last posting stays whatever its type. The walk must pass it, or the next batch would
        // start at the same place as this one.
        if let Some(last) = found.postings.pop() {
            found.postings.retain(|posting| clause.type_filter.admit(posting.type_hash()));
            found.postings.push(last);
        }
        self.postings = found.postings.into_iter();
        self.copies = found.copies.into_iter();
        Ok(())
    }

    /// The index's copy of the record at `position`, which is where [`Self::seek`] has stopped.
    #[inline]
    pub fn take_copy(&mut self, position: Position, rest: Span) -> Option<Stored> {
        loop {
            let next = self.copies.as_slice().first()?.position;
            if rest.holds(next) {
                return if next == position { self.copies.next() } else { None };
            }
            self.copies.next();
        }
    }
}
