//! What is stored of a group: its document, and the entries that stand for each job. This is pure.
//!
//! | Table | Key | Holds |
//! |---|---|---|
//! | Window | A page's first position | The active jobs among 16 positions |
//! | Shelf | Position | All other jobs |
//! | Agenda | Due time and position | An entry for each scheduled job and, before those, each queued one |
//! | Waiting | Position | An entry for each blocked or queued job |
//! | Parked | Event id | What an operator sees of each parked part |
//! | Tail | Key | The last job that holds the key |

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::job::{GroupJob, ParkedFor, PartState, Stage};
use super::{Parked, Retry};
use crate::error::{Error, Result};
use crate::follow::{FollowerId, FollowerKind, FollowerState, Release, Work};
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{EventId, Position, Span, Tag};
use crate::store::{Range, StateKey};

/// A group's part of its document. Its size does not depend on the number of jobs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct GroupWork {
    /// Rises with each change of a job, so that the swap of the document guards them all.
    pub(super) revision: u64,
    pub(super) counts: JobCounts,
    /// No job lies above this.
    pub(super) last_listed: Position,
    /// The jobs up to here have left the stage `Listed`, and have their links of this epoch.
    pub(super) admitted: Position,
    pub(super) epoch: u32,
    /// How far each live release has come in reading the stored jobs again.
    pub(super) reviews: BTreeMap<Release, Position>,
    /// Jobs up to here may have been worked on by a release that splits them differently.
    pub(super) mixed_until: Position,
    /// No entry of the window, the waiting list or the agenda lies below these. Starting there
    /// saves stepping over all that has been deleted.
    pub(super) first_active: Option<Position>,
    pub(super) first_waiting: Option<Position>,
    pub(super) first_on_agenda: Option<(Timestamp, Position)>,
    /// The first job of the window that has failed, or is overdue.
    pub(super) first_retry: Option<Retry>,
    pub(super) backlog: Option<InheritedBacklog>,
}

impl GroupWork {
    /// What a backup keeps. Its times may be mended, so the jobs are read again after a restore.
    pub(crate) fn for_backup(mut self) -> Self {
        self.reviews.values_mut().for_each(|review| *review = Position::ZERO);
        self
    }
}

impl Work for GroupWork {
    const KIND: FollowerKind = FollowerKind::Group;
}

/// Format 1 left a key's later events in the log. So the cursor goes back, and only those are listed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct InheritedBacklog {
    /// Each key, with the position of its first such event.
    pub keys: Vec<(Tag, Position)>,
    /// Where the cursor was.
    pub until: Position,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct JobCounts {
    pub jobs: u64,
    pub active_jobs: u64,
    pub waiting_jobs: u64,
    /// These three count parts.
    pub pending: u64,
    pub timers: u64,
    pub parked: u64,
}

impl JobCounts {
    /// Adds a job or, with a sign of -1, takes it away.
    pub fn count(&mut self, job: &GroupJob, sign: i64) {
        let add = |count: &mut u64, is_counted: bool| {
            *count = count.saturating_add_signed(sign * i64::from(is_counted));
        };
        add(&mut self.jobs, true);
        add(&mut self.active_jobs, job.stage == Stage::Active);
        add(&mut self.waiting_jobs, job.is_waiting());
        for part in &job.parts {
            add(&mut self.pending, part.is_pending() && part.due.is_none());
            add(&mut self.timers, part.is_pending() && part.due.is_some());
            add(&mut self.parked, matches!(part.state, PartState::Parked(_)));
        }
    }
}

impl FollowerState<GroupWork> {
    /// All up to here is done, parked or waiting for its time.
    pub(super) fn done_up_to(&self) -> Position {
        let work = &self.work;
        let admitted = (work.admitted < work.last_listed).then_some(work.admitted);
        let open = work.first_active.into_iter().chain(work.first_waiting).map(Position::previous);
        open.chain(admitted).fold(self.roster.cursor(), Position::min)
    }
}

/// The last job that holds a key.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyTail {
    pub epoch: u32,
    pub position: Position,
}

/// These numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum JobTable {
    Window = 0,
    Shelf = 1,
    Agenda = 2,
    Waiting = 3,
    Parked = 4,
    Tail = 5,
}

/// Makes the keys of one group's tables.
pub(super) struct JobKeys(StateKey);

impl JobKeys {
    pub fn new(id: &FollowerId) -> Self {
        Self(id.data_prefix())
    }

    pub fn table(&self, table: JobTable) -> Range {
        Range::prefix(self.0.clone().bytes([table as u8]))
    }

    /// The key of an entry that is found by a position or a hash.
    pub fn entry(&self, table: JobTable, number: u64) -> StateKey {
        StateKey([&self.0.0[..], &[table as u8], &number.to_be_bytes()].concat())
    }

    /// A table that is keyed by position, from this one on.
    pub fn from(&self, table: JobTable, first: Position) -> Range {
        Range { from: self.entry(table, first.0), ..self.table(table) }
    }

    pub fn parked(&self, id: EventId) -> StateKey {
        self.entry(JobTable::Parked, id.position.0).number(id.part)
    }

    pub fn agenda(&self, (due, position): (Timestamp, Position)) -> StateKey {
        let time = (due.as_nanosecond() ^ i128::MIN).to_be_bytes();
        self.table(JobTable::Agenda).from.bytes(time).number(position.0)
    }

    /// The entries that list a job in the agenda, as waiting, and as parked.
    pub fn index(&self, position: Position, job: &GroupJob) -> SmallVec<[(StateKey, Bytes); 2]> {
        let mut entries = SmallVec::new();
        if let Some(due) = agenda_time(job) {
            entries.push((self.agenda((due, position)), to_bytes(&(due, position))));
        }
        if job.is_waiting() {
            entries.push((self.entry(JobTable::Waiting, position.0), Bytes::new()));
        }
        for part in &job.parts {
            let PartState::Parked(cause) = part.state else { continue };
            let parked = Parked {
                id: EventId { position, part: part.id },
                attempts: part.tries(),
                reason: part.reason.clone(),
                is_refusal: cause == ParkedFor::Refusal,
            };
            entries.push((self.parked(parked.id), to_bytes(&parked)));
        }
        entries
    }
}

/// The positions whose active jobs share an entry with this one. Neighbours mostly change in the same
/// commit, and an entry for each would halve the rate of jobs.
pub(super) fn window_page(position: Position) -> Span {
    const POSITIONS: u64 = 16;
    let after = position.previous().0 / POSITIONS * POSITIONS;
    Span { after: Position(after), until: Position(after.saturating_add(POSITIONS)) }
}

pub(super) fn agenda_time(job: &GroupJob) -> Option<Timestamp> {
    match job.stage {
        Stage::Scheduled(due) => Some(due),
        Stage::Queued => Some(Timestamp::MIN),
        _ => None,
    }
}

/// The position that a key of the shelf or the waiting list ends with.
pub(super) fn position_of(key: &StateKey) -> Result<Position> {
    let last = key.0.last_chunk().ok_or_else(malformed_key)?;
    Ok(Position(u64::from_be_bytes(*last)))
}

fn malformed_key() -> Error {
    Error::Damaged("the key of a job is malformed".into())
}

/// Requires that an entry of any group's tables can be read.
pub(crate) fn check_job_entry(key: &StateKey, value: &[u8]) -> Result<()> {
    let [_space, _kind, high, low, rest @ ..] = &key.0[..] else { return Err(malformed_key()) };
    let name_length = usize::from(u16::from_be_bytes([*high, *low]));
    let is_in = |table: JobTable| rest.get(name_length) == Some(&(table as u8));
    if is_in(JobTable::Window) {
        from_bytes::<Vec<(Position, GroupJob)>>(value).map(drop)
    } else if is_in(JobTable::Shelf) {
        from_bytes::<GroupJob>(value).map(drop)
    } else if is_in(JobTable::Agenda) {
        from_bytes::<(Timestamp, Position)>(value).map(drop)
    } else if is_in(JobTable::Parked) {
        from_bytes::<Parked>(value).map(drop)
    } else if is_in(JobTable::Tail) {
        from_bytes::<KeyTail>(value).map(drop)
    } else if is_in(JobTable::Waiting) {
        Ok(())
    } else {
        Err(malformed_key())
    }
}
