//! Claiming parts for this node's consumers, and recording how their tries have ended.
//!
//! A claim is stored before its event is handed out. So a try also counts if the process dies of it.

use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use jiff::Timestamp;

use super::Group;
use super::deliveries::{Claimed, Demand, Settlement, SplitMark};
use super::job::{Claim, GroupJob, JobPart, ParkedFor, PartState};
use super::jobs::Jobs;
use super::reading::{JobReader, MEMORY_BYTES, Reading};
use super::rereading::Rereading;
use crate::cluster::NodeId;
use crate::error::Result;
use crate::event::Event;
use crate::follow::Release;
use crate::raw::{EventId, Position};

/// One node's claims on the jobs of one group.
pub(super) struct Claims<E> {
    pub group: Arc<Group<E>>,
    pub node: NodeId,
    pub release: Release,
    /// The system's clock, by which pauses end.
    pub now: Timestamp,
}

/// The jobs to claim next.
pub(super) enum Choice {
    Together(Vec<Position>),
    /// A job that may be what has killed its node.
    Alone(Position),
}

impl<E: Event> Claims<E> {
    /// Reopens the parts that dead nodes have claimed, and those of this node that it does not hold.
    /// Parks those that no live release can deliver.
    pub fn tidy(&self, jobs: &mut Jobs, is_held: impl Fn(EventId) -> bool) {
        let roster = &jobs.document.value.roster;
        let mut changes = Vec::new();
        for (position, job) in jobs.window() {
            for part in &job.parts {
                let id = EventId { position, part: part.id };
                let is_declined = |release| part.declined_by.contains(&release);
                let change: fn(&mut JobPart, u32) = match part.claim() {
                    Some(claim) if !roster.has_node(claim.node) => JobPart::count_death,
                    Some(claim) if claim.node == self.node && !is_held(id) => {
                        |part, _| part.state = PartState::Open
                    }
                    None if self.is_due(part) && roster.releases().all(is_declined) => {
                        |part, _| part.give_up()
                    }
                    _ => continue,
                };
                changes.push((id, change));
            }
        }
        for (id, change) in changes {
            self.edit_part(jobs, id, |part, _| change(part, self.group.attempts));
        }
    }

    /// `change` also hears whether the job is ordered.
    fn edit_part(&self, jobs: &mut Jobs, id: EventId, change: impl FnOnce(&mut JobPart, bool)) {
        jobs.edit(id.position, |job| {
            let is_ordered = !job.keys.is_empty();
            let Some(part) = job.part_mut(id.part) else { return };
            let was_pending = part.is_pending();
            change(part, is_ordered);
            if was_pending && matches!(part.state, PartState::Parked(_)) {
                tracing::warn!(group = self.group.name, event = %id, reason = part.reason, "an event has been parked");
            }
        });
    }

    /// Records how a try has ended. Its job must have been fetched.
    pub fn settle(&self, jobs: &mut Jobs, id: EventId, settlement: &Settlement) {
        self.edit_part(jobs, id, |part, is_ordered| {
            let own = part.claim().filter(|claim| claim.node == self.node);
            // The key stays with whoever works on it now.
            let is_taken_over = is_ordered && part.claim().is_some() && own.is_none();
            match (settlement, own) {
                (Settlement::Done, _) if part.is_unfinished() && !is_taken_over => {
                    *part = JobPart::new(part.id, PartState::Done);
                }
                (Settlement::Returned, Some(_)) => part.state = PartState::Open,
                (Settlement::Failed(reason), Some(_)) => self.fail(part, reason),
                (Settlement::TimedOut(reason), Some(_)) => {
                    self.fail(part, reason);
                    part.has_timed_out = true;
                }
                (Settlement::Refused(reason), Some(_)) => {
                    part.failures += 1;
                    part.set_reason(reason);
                    part.state = PartState::Parked(ParkedFor::Refusal);
                }
                (Settlement::Overdue(reason), Some(claim)) => {
                    part.set_reason(reason);
                    part.state = PartState::Claimed(Claim { is_overdue: true, ..claim });
                }
                _ => {}
            }
        });
    }

    fn fail(&self, part: &mut JobPart, reason: &str) {
        part.failures += 1;
        part.set_reason(reason);
        part.state = if part.failures < self.group.attempts {
            let until = self.now.saturating_add(self.group.backoff.after(part.failures));
            PartState::Pausing(until.unwrap_or(Timestamp::MAX))
        } else {
            PartState::Parked(ParkedFor::Failures)
        };
    }

    fn is_due(&self, part: &JobPart) -> bool {
        match part.state {
            PartState::Open => part.due.is_none(),
            PartState::Pausing(until) => until <= self.now && part.due.is_none(),
            _ => false,
        }
    }

    fn claimable<'a>(&self, job: &'a GroupJob) -> impl Iterator<Item = &'a JobPart> {
        let parts = job.leading_parts();
        parts.filter(|part| self.is_due(part) && !part.declined_by.contains(&self.release))
    }

    /// Whether this node is running a part alone.
    pub fn has_lone_try(&self, jobs: &Jobs) -> bool {
        let mut claims = jobs.window().flat_map(|(_, job)| &job.parts).filter_map(JobPart::claim);
        claims.any(|claim| claim.node == self.node && claim.is_alone && !claim.is_overdue)
    }

    /// The first jobs that this node can deliver. They end before one that must run alone.
    pub fn choose(&self, jobs: &Jobs, count: usize) -> Choice {
        let epoch = jobs.work().epoch;
        let mut chosen = Vec::new();
        for (position, job) in jobs.window().filter(|(_, job)| job.has_turn(epoch)) {
            let Some(part) = self.claimable(job).max_by_key(|part| part.deaths) else { continue };
            let is_alone = part.must_run_alone(self.group.attempts);
            if is_alone && chosen.is_empty() {
                return Choice::Alone(position);
            }
            if is_alone || chosen.len() == count {
                break;
            }
            chosen.push(position);
        }
        Choice::Together(chosen)
    }

    pub async fn claim(
        &self,
        jobs: &mut Jobs,
        reader: &mut JobReader<E>,
        choice: &Choice,
        demand: Demand,
    ) -> Result<Vec<Claimed<E>>> {
        let (positions, is_alone) = match choice {
            Choice::Together(positions) => (&positions[..], false),
            Choice::Alone(position) => (std::slice::from_ref(position), true),
        };
        let budget = MEMORY_BYTES.saturating_sub(demand.ready_bytes);
        let claim = Claim { node: self.node, is_alone, is_overdue: false };
        let mut claimed = Vec::with_capacity(positions.len());
        for (position, reading) in reader.read_at(positions, budget).await? {
            match reading {
                Ok(reading) => self.claim_parts(jobs, position, reading, claim, &mut claimed),
                Err(error) => {
                    let parts = jobs.get(position).into_iter().flat_map(|job| self.claimable(job));
                    for id in parts.map(|part| EventId { position, part: part.id }).collect_vec() {
                        self.edit_part(jobs, id, |part, _| self.fail(part, &error.to_string()));
                    }
                }
            }
        }
        Ok(claimed)
    }

    fn claim_parts(
        &self,
        jobs: &mut Jobs,
        position: Position,
        reading: Reading<E>,
        claim: Claim,
        claimed: &mut Vec<Claimed<E>>,
    ) {
        let Reading { outline, events, bytes } = reading;
        // The running code has the last word on what the job is, and on when it is due.
        let is_mixed = jobs.document.value.roster.is_mixed();
        let by = Rereading { release: self.release, is_mixed, is_claiming: true };
        jobs.edit(position, |job| job.reread(&outline, by));
        let may_have_differed = position <= jobs.work().mixed_until;
        let split = SplitMark { digest: outline.split_digest(), may_have_differed };
        let since = Instant::now();
        jobs.edit(position, |job| {
            for (event, recorded) in events {
                let id = recorded.id().part;
                let is_claimable = self.claimable(job).any(|part| part.id == id);
                let is_ordered = !job.keys.is_empty();
                let Some(part) = job.part_mut(id).filter(|_| is_claimable) else { continue };
                part.state = PartState::Claimed(claim);
                let attempt = part.tries() + 1;
                claimed.push(Claimed { event, recorded, bytes, attempt, is_ordered, split, since });
                if claim.is_alone {
                    break;
                }
            }
        });
    }
}
