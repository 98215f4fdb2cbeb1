//! Bringing a job into line with what a release makes of its record. This is pure.
//!
//! | The release splits the record | Then |
//! |---|---|
//! | As the job has it | The parts that it selects are owed, and it declines the others |
//! | Otherwise, and the job has been begun, or it selects nothing | It declines all parts |
//! | Otherwise, beside other releases, and is not about to deliver | Nothing changes |
//! | Otherwise | The job takes its split |

use jiff::Timestamp;
use smallvec::SmallVec;

use super::SplitMark;
use super::job::{GroupJob, JobPart, OrderKeys, PartState};
use crate::follow::Release;

/// What the running code makes of a record, without the events themselves.
#[derive(Debug, Default)]
pub(super) struct Outline {
    pub parts: SmallVec<[PartOutline; 1]>,
    /// The keys of the selected parts.
    pub keys: OrderKeys,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PartOutline {
    pub id: u64,
    pub is_selected: bool,
    pub due: Option<Timestamp>,
}

impl Outline {
    pub fn selects_any(&self) -> bool {
        self.parts.iter().any(|part| part.is_selected)
    }

    /// A digest of how the record is split. The id of the first part is zero, and all others are
    /// hashes already.
    pub fn split_digest(&self) -> u64 {
        self.parts.iter().fold(SplitMark::WHOLE, |digest, part| digest ^ part.id)
    }
}

/// Who reads a job again, and why.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rereading {
    pub release: Release,
    /// Whether other releases are live.
    pub is_mixed: bool,
    /// Whether it is about to deliver the job.
    pub is_claiming: bool,
}

impl Rereading {
    fn has_last_word(self) -> bool {
        self.is_claiming || !self.is_mixed
    }
}

impl GroupJob {
    pub fn reread(&mut self, outline: &Outline, by: Rereading) {
        if self.parts.is_empty() {
            let unwanted = |seen: &PartOutline| JobPart::new(seen.id, PartState::Unwanted);
            self.parts.extend(outline.parts.iter().map(unwanted));
        } else if !self.parts.iter().any(JobPart::is_pending) {
            // A parked event stays as the operator has seen it, until it is replayed.
            return;
        }
        if !self.is_split_as(outline) && outline.selects_any() {
            if !by.has_last_word() {
                return;
            }
            if !self.must_keep_split(by) {
                self.take_split(outline, by);
            }
        }

        let is_same_split = self.is_split_as(outline);
        for (index, part) in self.parts.iter_mut().enumerate() {
            part.declined_by.retain(|declined| *declined != by.release);
            match outline.parts.get(index).filter(|seen| is_same_split && seen.is_selected) {
                Some(seen) => part.select(seen.due, by),
                None if part.is_unfinished() => part.declined_by.push(by.release),
                None => {}
            }
        }
    }

    pub fn is_split_as(&self, outline: &Outline) -> bool {
        self.parts.iter().map(|part| part.id).eq(outline.parts.iter().map(|part| part.id))
    }

    fn must_keep_split(&self, by: Rereading) -> bool {
        self.parts.iter().any(|part| {
            // New parts would repeat some of its work.
            let is_begun = part.claim().is_some()
                || part.state == PartState::Done
                || (by.is_mixed && part.has_timed_out);
            // Two releases could otherwise change the split back and forth, each waiting for the other.
            let is_awaited = by.is_mixed && part.is_tentative;
            is_begun || is_awaited
        })
    }

    fn take_split(&mut self, outline: &Outline, by: Rereading) {
        // The new parts carry on the tries of the old.
        let model = self.parts.iter().find(|part| part.is_pending()).cloned().unwrap_or_default();
        let carry_on = |seen: &PartOutline| {
            if seen.is_selected {
                JobPart { id: seen.id, declined_by: Vec::new(), ..model.clone() }
            } else if by.is_mixed {
                JobPart { is_tentative: true, ..JobPart::new(seen.id, PartState::Open) }
            } else {
                JobPart::new(seen.id, PartState::Unwanted)
            }
        };
        self.parts = outline.parts.iter().map(carry_on).collect();
        self.lacks_parts = false;
    }
}

impl JobPart {
    /// A release would deliver it, at this time if it is a timer's. Among several releases the
    /// earliest time stands, until one is about to deliver.
    fn select(&mut self, due: Option<Timestamp>, by: Rereading) {
        let was_selected = self.state != PartState::Unwanted && !self.is_tentative;
        self.is_tentative = false;
        if self.state == PartState::Unwanted {
            self.state = PartState::Open;
        }
        if matches!(self.state, PartState::Open | PartState::Pausing(_)) {
            self.due = if was_selected && !by.has_last_word() { self.due.min(due) } else { due };
        }
    }
}
