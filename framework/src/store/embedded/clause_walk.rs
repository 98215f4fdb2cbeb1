//! Finding the positions of one clause, by a leapfrog intersection of its terms' posting lists.
//!
//! Each term in turn skips to its first posting at or beyond the candidate, which becomes the new
//! candidate, until all terms agree. If a list has a copy of the record, the copy's own tags
//! decide, and the other lists need not be read.
//!
//! The span that is left only ever shrinks, and every match outside it has been reported.

use bytes::Bytes;
use smallvec::SmallVec;

use super::cursor::{PostingCursor, PostingSource};
use crate::error::Result;
use crate::raw::{Position, Span};
use crate::store::Clause;

/// A step pauses after this many rounds without a match. Otherwise a sparse clause would search far
/// ahead, and do so again for each page that another clause fills. Fewer rounds mean more pauses.
const ROUNDS_PER_STEP: usize = 256;

/// How far a walk has come: to a match, or to a pause. It has reported every match before here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WalkStep {
    pub position: Position,
    pub is_match: bool,
}

/// The positions of one clause, in scan order.
pub(super) struct ClauseWalk<'a> {
    source: PostingSource<'a>,
    clause: &'a Clause,
    /// The part of the span that has not been searched yet.
    rest: Span,
    /// One for each term.
    cursors: SmallVec<[PostingCursor; 1]>,
    copy: Option<Bytes>,
    /// The cursor that goes first. It gave the last copy, so it is likeliest to have the next.
    lead: usize,
}

impl<'a> ClauseWalk<'a> {
    pub fn new(source: PostingSource<'a>, clause: &'a Clause) -> Self {
        let scan = source.scan;
        let cursors = clause.terms.iter().map(|term| PostingCursor::new(*term, scan)).collect();
        Self { source, clause, rest: clause.span.within(scan.span), cursors, copy: None, lead: 0 }
    }

    /// The record of the last step, if that was a match and the index has a copy.
    #[inline]
    pub fn take_copy(&mut self) -> Option<Bytes> {
        self.copy.take()
    }

    /// Goes on to the next match or pause. `None` at the end of the span.
    #[inline]
    pub fn step(&mut self) -> Result<Option<WalkStep>> {
        let terms = self.cursors.len();
        let mut candidate = Position::ZERO;
        let mut agreeing = 0;
        let round_robin = (0..terms).cycle().skip(self.lead);
        for index in round_robin.take(ROUNDS_PER_STEP * terms) {
            let cursor = &mut self.cursors[index];
            let Some(posting) = cursor.seek(&self.source, self.clause, self.rest)? else {
                return Ok(None);
            };
            agreeing = if posting.position() == candidate { agreeing + 1 } else { 1 };
            candidate = posting.position();

            if !self.clause.type_filter.admit(posting.type_hash()) {
                self.move_past(candidate);
            } else if let Some(copy) = cursor.take_copy(candidate, self.rest) {
                self.move_past(candidate);
                if terms == 1 || self.clause.lists(&copy.record()?) {
                    self.copy = Some(copy.bytes);
                    self.lead = index;
                    return Ok(Some(WalkStep { position: candidate, is_match: true }));
                }
            } else if agreeing == terms {
                self.move_past(candidate);
                return Ok(Some(WalkStep { position: candidate, is_match: true }));
            } else {
                self.move_to(candidate);
            }
        }
        Ok(Some(WalkStep { position: candidate, is_match: false }))
    }

    /// Rules out `position` and all before it in scan order.
    #[inline]
    fn move_past(&mut self, position: Position) {
        self.rest = self.rest.past(position, self.source.scan.backwards);
    }

    /// Rules out all before `position` in scan order.
    #[inline]
    fn move_to(&mut self, position: Position) {
        if self.source.scan.backwards {
            self.rest.until = position;
        } else {
            self.rest.after = position.previous();
        }
    }
}
