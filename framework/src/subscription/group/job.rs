//! A job: one stored event that a group owes work for. This is pure.
//!
//! A job is stored by its position. Its **parts** are the current events that upcasters make of that
//! record, and each is delivered by itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::cluster::NodeId;
use crate::follow::Release;
use crate::raw::Position;

/// A longer reason for a failure is cut to this many bytes.
const MAX_REASON: usize = 2000;

/// After this many deaths of its node, a part is tried alone. One death is most likely a kill that
/// had nothing to do with it.
const DEATHS_BEFORE_ALONE: u32 = 2;

/// The hashes of the tags that order a job. A collision only orders two more jobs.
pub(super) type OrderKeys = SmallVec<[u64; 2]>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct GroupJob {
    /// All parts of the record in order, as one release splits it.
    pub parts: SmallVec<[JobPart; 1]>,
    pub keys: OrderKeys,
    /// Its place among the jobs that share a key with it.
    pub link: Option<KeyLink>,
    pub stage: Stage,
    /// It comes from format 1, which listed only some parts.
    pub lacks_parts: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyLink {
    /// Links are made anew, in a new epoch, when a release gives jobs other keys.
    pub epoch: u32,
    /// How many earlier jobs it waits for directly.
    pub blockers: u32,
    /// The jobs that wait for it directly.
    pub successors: SmallVec<[Position; 2]>,
}

/// What a job waits for. That decides where it is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// For the cursor, until every live release has looked at it.
    #[default]
    Listed,
    /// For an earlier job with one of its keys, or for an earlier part of its own.
    Blocked,
    /// For its due time.
    Scheduled(Timestamp),
    /// For room in the window.
    Queued,
    /// For consumers. These jobs are the window, which every node keeps in memory.
    Active,
    /// For an operator, or only for its turn to pass its keys on.
    Resting,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct JobPart {
    /// The `part` of its event's id.
    pub id: u64,
    pub state: PartState,
    /// A timer's due time, while that lies ahead.
    pub due: Option<Timestamp>,
    pub failures: u32,
    /// How often a node has died while it had the part.
    pub deaths: u32,
    /// Why its last try failed.
    pub reason: String,
    /// The releases that have looked at it, and cannot deliver it.
    pub declined_by: Vec<Release>,
    /// It comes of a new split, and is owed only if one of the other live releases selects it.
    pub is_tentative: bool,
    /// Whether a try has timed out, and so may still be running.
    pub has_timed_out: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum PartState {
    /// No release has selected it.
    #[default]
    Unwanted,
    Open,
    Claimed(Claim),
    /// Until then, by the system's clock.
    Pausing(Timestamp),
    Parked(ParkedFor),
    Done,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub node: NodeId,
    /// Whether its node runs nothing else of the group meanwhile.
    pub is_alone: bool,
    /// Whether its consumer has kept it past the time-out.
    pub is_overdue: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum ParkedFor {
    /// Only these go on holding their keys.
    Failures,
    Refusal,
    NoRelease,
}

impl JobPart {
    pub fn new(id: u64, state: PartState) -> Self {
        Self { id, state, ..Self::default() }
    }

    /// No live release would deliver it.
    pub fn give_up(&mut self) {
        if self.is_tentative {
            *self = Self::new(self.id, PartState::Unwanted);
        } else {
            self.state = PartState::Parked(ParkedFor::NoRelease);
            self.set_reason("no running release delivers this event");
        }
    }

    pub fn tries(&self) -> u32 {
        self.failures.saturating_add(self.deaths)
    }

    /// Whether it is still to be delivered, without an operator's help.
    pub fn is_pending(&self) -> bool {
        matches!(self.state, PartState::Open | PartState::Claimed(_) | PartState::Pausing(_))
    }

    pub fn is_unfinished(&self) -> bool {
        !matches!(self.state, PartState::Unwanted | PartState::Done)
    }

    fn holds_keys(&self) -> bool {
        self.is_pending() || self.state == PartState::Parked(ParkedFor::Failures)
    }

    pub fn claim(&self) -> Option<Claim> {
        if let PartState::Claimed(claim) = self.state { Some(claim) } else { None }
    }

    /// Only a death during a try that ran alone is known to be the part's fault. So the last try
    /// after any death runs alone.
    pub fn must_run_alone(&self, attempts: u32) -> bool {
        self.deaths >= DEATHS_BEFORE_ALONE || (self.deaths > 0 && self.tries() + 1 >= attempts)
    }

    pub fn set_reason(&mut self, reason: &str) {
        reason[..reason.floor_char_boundary(MAX_REASON)].clone_into(&mut self.reason);
    }

    /// Counts the death of the node that had claimed it.
    pub fn count_death(&mut self, attempts: u32) {
        self.deaths += 1;
        self.set_reason("the process ended during the try");
        let is_spent = self.claim().is_some_and(|claim| claim.is_alone) && self.tries() >= attempts;
        self.state =
            if is_spent { PartState::Parked(ParkedFor::Failures) } else { PartState::Open };
    }
}

impl GroupJob {
    pub fn part_mut(&mut self, id: u64) -> Option<&mut JobPart> {
        self.parts.iter_mut().find(|part| part.id == id)
    }

    /// Whether it is held up by other jobs: by their keys, or by a full window.
    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Blocked | Stage::Queued)
    }

    pub fn is_finished(&self) -> bool {
        self.link.is_none() && !self.parts.iter().any(JobPart::is_unfinished)
    }

    /// Whether later jobs with one of its keys must wait for it.
    pub fn holds_keys(&self) -> bool {
        !self.keys.is_empty() && self.parts.iter().any(JobPart::holds_keys)
    }

    /// The parts that no earlier part holds back. In an ordered job that is only the first.
    pub fn leading_parts(&self) -> impl Iterator<Item = &JobPart> {
        let count = if self.keys.is_empty() { usize::MAX } else { 1 };
        self.parts.iter().filter(|part| part.holds_keys()).take(count)
    }

    /// Whether every earlier job with one of its keys is out of the way.
    pub fn has_turn(&self, epoch: u32) -> bool {
        match &self.link {
            Some(link) => link.epoch == epoch && link.blockers == 0,
            None => self.keys.is_empty(),
        }
    }

    pub fn add_keys(&mut self, keys: &OrderKeys) {
        self.keys.extend_from_slice(keys);
        self.keys.sort_unstable();
        self.keys.dedup();
    }

    /// What it waits for, once the cursor has passed it.
    pub fn next_stage(&self, has_room: bool) -> Stage {
        let is_blocked = self.link.as_ref().map_or(!self.keys.is_empty(), |link| link.blockers > 0);
        let earliest = self.leading_parts().filter(|part| part.is_pending()).map(|part| part.due);
        match earliest.min() {
            _ if self.parts.iter().any(|part| part.claim().is_some()) => Stage::Active,
            None if !self.parts.iter().any(JobPart::is_pending) => Stage::Resting,
            None => Stage::Blocked,
            Some(_) if is_blocked => Stage::Blocked,
            Some(Some(due)) => Stage::Scheduled(due),
            Some(None) if has_room || self.stage == Stage::Active => Stage::Active,
            Some(None) => Stage::Queued,
        }
    }
}
