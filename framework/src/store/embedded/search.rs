//! Answering a scan: from clauses to positions, and from positions to records.

use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::Range;

use bytes::Bytes;
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::block::Block;
use super::directory::Disk;
use super::haste::Deadline;
use super::memory::Memory;
use super::postings::{Found, Posting};
use crate::error::Result;
use crate::raw::{Position, Span, Stored};
use crate::store::{Clause, Kinds, Page, Scan, Term, missing};

#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub disk: &'a Disk,
    pub memory: &'a RwLock<Memory>,
    pub scan: &'a Scan,
    pub deadline: Deadline,
}

impl<'a> Search<'a> {
    pub fn page(self) -> Result<Page> {
        let backwards = self.scan.backwards;
        let mut blocks =
            Blocks { search: self, current: None, places: Vec::new(), following: None, streak: 0 };
        let Some(clauses) = &self.scan.clauses else {
            let mut all = self.scan.positions();
            return self
                .scan
                .fill(|| all.next().map(|position| blocks.record(position)).transpose());
        };
        let mut walks: SmallVec<[_; 1]> =
            clauses.iter().map(|clause| Walk::new(self, clause)).collect();
        // The heap pops its largest entry, which must be the next in scan order.
        let rank = |position: Position| if backwards { position.0 } else { !position.0 };
        let mut heap = BinaryHeap::new();
        for (index, walk) in walks.iter_mut().enumerate() {
            heap.extend(walk.step()?.map(|step| (rank(step.position), step, index)));
        }
        let mut last = None;
        self.scan.fill(|| {
            while let Some(mut first) = heap.peek_mut() {
                let (_, Step { position, is_match }, index) = *first;
                let copy = walks[index].copy.take();
                match walks[index].step()? {
                    Some(next) => *first = (rank(next.position), next, index),
                    None => drop(PeekMut::pop(first)),
                }
                if is_match && last.replace(position) != Some(position) {
                    let copy = copy.map(|bytes| Ok(Stored { position, bytes }));
                    return copy.unwrap_or_else(|| blocks.record(position)).map(Some);
                }
            }
            Ok(None)
        })
    }

    /// The first postings of a term in `span`. Fewer than `wanted` only if there are no more.
    fn postings(
        self,
        term: Term,
        kinds: &'a Kinds,
        span: Span,
        wanted: usize,
    ) -> Result<Found<'a>> {
        let backwards = self.scan.backwards;
        let mut found =
            Found { span, backwards, wanted, kinds, postings: Vec::new(), copies: Vec::new() };
        // One look at the memory decides where the disk's share ends, whatever is flushed later.
        let memory = self.memory.read();
        let mut runs: SmallVec<[_; 4]> = memory.runs_with(term, span).cloned().collect();
        let mut generations: SmallVec<[_; 2]> = memory.generations().collect();
        if backwards {
            runs.reverse();
            generations.reverse();
        }
        generations
            .into_iter()
            .for_each(|generation| found.add(generation.postings.list(term, span)));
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
struct Walk<'a> {
    search: Search<'a>,
    clause: &'a Clause,
    rest: Span,
    cursors: SmallVec<[Cursor; 1]>,
    /// The record of the last step, if that was a match and the index has a copy.
    copy: Option<Bytes>,
}

/// How far a walk has come. It has no match before here that it has not told.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    position: Position,
    is_match: bool,
}

struct Cursor {
    postings: std::vec::IntoIter<Posting>,
    copies: std::vec::IntoIter<Stored>,
    /// How many to read next time. It grows, so that short reads stay short.
    wanted: usize,
    has_more: bool,
}

impl Cursor {
    /// Passes the copies before `rest`, of which the last may be the one at `position`.
    #[inline]
    fn copy(&mut self, position: Position, rest: Span) -> Option<Bytes> {
        while !rest.holds(self.copies.as_slice().first()?.position) {
            if let Some(copy) = self.copies.next().filter(|copy| copy.position == position) {
                return Some(copy.bytes);
            }
        }
        None
    }
}

impl<'a> Walk<'a> {
    fn new(search: Search<'a>, clause: &'a Clause) -> Self {
        let wanted = search.scan.limit.clamp(8, 256);
        let cursor =
            |_| Cursor { postings: <_>::default(), copies: <_>::default(), wanted, has_more: true };
        let cursors = clause.terms.iter().map(cursor).collect();
        Self { search, clause, rest: clause.span.within(search.scan.span), cursors, copy: None }
    }

    /// Each term in turn skips to its next posting, until they all stand at the same one.
    ///
    /// It pauses in a long stretch without a match. Otherwise each page that another clause fills
    /// would cross the whole stretch again.
    #[inline]
    fn step(&mut self) -> Result<Option<Step>> {
        const ROUNDS: usize = 256;
        let backwards = self.search.scan.backwards;
        let (mut candidate, mut agreeing) = (Position::ZERO, 0);
        for index in (0..self.cursors.len()).cycle().take(ROUNDS * self.cursors.len()) {
            let Some(posting) = self.seek(index)? else { return Ok(None) };
            agreeing = if posting.position() == candidate { agreeing + 1 } else { 1 };
            candidate = posting.position();
            if !self.clause.kinds.admit(posting.kind()) {
                self.rest = self.rest.past(candidate, backwards);
            } else if agreeing == self.cursors.len() {
                self.rest = self.rest.past(candidate, backwards);
                self.copy =
                    self.cursors.iter_mut().find_map(|cursor| cursor.copy(candidate, self.rest));
                return Ok(Some(Step { position: candidate, is_match: true }));
            } else if backwards {
                self.rest.until = candidate;
            } else {
                self.rest.after = candidate.previous();
            }
        }
        Ok(Some(Step { position: candidate, is_match: false }))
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
                    let found =
                        self.search.postings(terms[index], kinds, self.rest, cursor.wanted)?;
                    cursor.has_more = found.is_enough();
                    cursor.wanted = (cursor.wanted * 4).min(Scan::PAGE_RECORDS);
                    (cursor.postings, cursor.copies) =
                        (found.postings.into_iter(), found.copies.into_iter());
                }
            }
        }
    }
}

/// Finds records by position, and keeps its place for those that lie close together.
struct Blocks<'a> {
    search: Search<'a>,
    current: Option<Block>,
    places: Vec<Range<usize>>,
    /// The blocks on disk after the current one.
    following: Option<fjall::Iter>,
    streak: u32,
}

impl Blocks<'_> {
    #[inline]
    fn record(&mut self, position: Position) -> Result<Stored> {
        let block = match &self.current {
            Some(block) if block.span.holds(position) => block,
            _ => {
                if let Some(stored) = self.search.memory.read().record(position) {
                    return Ok(stored);
                }
                self.search.deadline.check()?;
                let block = self.find(position)?.filter(|block| block.span.holds(position));
                let block = block.ok_or_else(|| missing(position))?;
                block.locate(&mut self.places)?;
                self.current.insert(block)
            }
        };
        let place = self.places[(position.0 - block.span.after.0 - 1) as usize].clone();
        Ok(Stored { position, bytes: block.bytes.slice(place) })
    }

    fn find(&mut self, position: Position) -> Result<Option<Block>> {
        /// After this many blocks in a row, stepping is cheaper than finding each.
        const STREAK: u32 = 4;
        let (log, following) = (&self.search.disk.data.log, self.following.take());
        let next = self.current.as_ref().map(|block| block.span.until.next());
        let next = next.filter(|next| position.0.checked_sub(next.0).is_some_and(|gap| gap < 16));
        self.streak = if next.is_some() { self.streak + 1 } else { 0 };
        let Some(next) = next.filter(|_| self.streak >= STREAK) else {
            return Block::find(log, position);
        };
        let blocks =
            self.following.insert(following.unwrap_or_else(|| log.range(Block::key(next)..)));
        blocks
            .map(Block::from_entry)
            .find(|block| block.as_ref().map_or(true, |block| block.span.until >= position))
            .transpose()
    }
}
