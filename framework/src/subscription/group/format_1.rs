//! Moving the groups of format 1 to where they are kept now.
//!
//! Format 1 had a group's open events in its document, and its parked events and timers in spaces of
//! their own. Each commit moves some of those, and the last one the document. So the move resumes
//! after a kill, and several nodes can make it at once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use jiff::Timestamp;
use serde::Deserialize;

use super::Parked;
use super::job::{GroupJob, JobPart, ParkedFor, PartState};
use super::jobs::Jobs;
use super::layout::{GroupWork, InheritedBacklog};
use super::reading::order_key;
use super::rereading::{Outline, PartOutline};
use crate::cluster::NodeId;
use crate::error::Result;
use crate::follow::{FollowerId, FollowerKind, Roster};
use crate::raw::record::from_bytes;
use crate::raw::{EventId, Position, Tag, Tags};
use crate::store::{Document, Range, Space, StateKey, Store, document_name};

const ENTRIES_PER_COMMIT: usize = 4096;

/// The fields that follow these are not needed.
#[derive(Deserialize)]
struct OldWindow {
    cursor: Position,
    items: BTreeMap<EventId, OldItem>,
    lanes: BTreeMap<Tag, OldLane>,
}

#[derive(Deserialize)]
struct OldItem {
    keys: Tags,
    failures: u32,
    state: OldState,
}

#[derive(Deserialize)]
enum OldState {
    Ready,
    Claimed {
        _node: NodeId,
    },
    Pausing(Timestamp),
    /// It is also among the parked events, and is listed here because it holds its keys.
    Parked,
}

#[derive(Deserialize)]
struct OldLane {
    _queue: VecDeque<EventId>,
    /// The key's events from here up to the cursor are open, and are not among the items.
    rest: Option<Position>,
}

/// Requires that an entry of a group of format 1 can be read, and returns the position that it has.
pub(crate) fn old_group_position(key: &StateKey, stored: &[u8]) -> Result<Position> {
    if Space::OldGroup.holds(key) {
        return Ok(from_bytes::<OldWindow>(stored)?.cursor);
    }
    Ok(part_of_entry(key, stored)?.0)
}

/// The part that a parked event or a timer stands for.
fn part_of_entry(key: &StateKey, stored: &[u8]) -> Result<(Position, JobPart)> {
    if Space::OldDeferred.holds(key) {
        let (due, id): (Timestamp, EventId) = from_bytes(stored)?;
        return Ok((
            id.position,
            JobPart { due: Some(due), ..JobPart::new(id.part, PartState::Open) },
        ));
    }
    let Parked { id, attempts, reason, is_refusal } = from_bytes(stored)?;
    let cause = if is_refusal { ParkedFor::Refusal } else { ParkedFor::Failures };
    let part = JobPart::new(id.part, PartState::Parked(cause));
    Ok((id.position, JobPart { failures: attempts, reason, ..part }))
}

pub(crate) async fn upgrade_groups(store: &Arc<dyn Store>) -> Result<()> {
    for (key, _) in store.range(Range::prefix(Space::OldGroup.key())).await? {
        let name = document_name(&key)?;
        for space in [Space::OldParked, Space::OldDeferred] {
            move_entries(store, &name, Range::prefix(space.key().part(&name))).await?;
        }
        move_window(store, &name, key).await?;
    }
    Ok(())
}

/// Whatever is to be moved must be read after this, so that the commit fails if it has been moved.
async fn new_jobs(store: &Arc<dyn Store>, name: &str) -> Result<Jobs> {
    let id = FollowerId::new(FollowerKind::Group, name);
    Jobs::load(store, &id, Document::load(&**store, id.key()).await?, 0).await
}

async fn move_entries(store: &Arc<dyn Store>, name: &str, mut range: Range) -> Result<()> {
    range.limit = ENTRIES_PER_COMMIT;
    loop {
        let mut jobs = new_jobs(store, name).await?;
        let entries = store.range(range.clone()).await?;
        let Some((last, _)) = entries.last().cloned() else { return Ok(()) };
        let parts = entries.iter().map(|(key, stored)| part_of_entry(key, stored));
        add_parts(&mut jobs, parts.collect::<Result<_>>()?).await?;
        if jobs.commit_with(entries.into_iter().map(|(key, _)| (key, None)).collect()).await? {
            range = range.above(last);
        }
    }
}

async fn add_parts(jobs: &mut Jobs, parts: Vec<(Position, JobPart)>) -> Result<()> {
    jobs.fetch(parts.iter().map(|(position, _)| *position).collect::<Vec<_>>()).await?;
    for (position, part) in parts {
        jobs.list(position, |job| {
            job.lacks_parts = true;
            job.parts.push(part);
        });
    }
    Ok(())
}

async fn move_window(store: &Arc<dyn Store>, name: &str, key: StateKey) -> Result<()> {
    loop {
        let mut jobs = new_jobs(store, name).await?;
        let Some(stored): Option<Bytes> = store.get_one(key.clone()).await? else { return Ok(()) };
        let OldWindow { cursor, items, lanes } = from_bytes(&stored)?;

        let open = items.iter().filter_map(|(id, item)| {
            let state = match item.state {
                OldState::Ready | OldState::Claimed { .. } => PartState::Open,
                OldState::Pausing(until) => PartState::Pausing(until),
                OldState::Parked => return None,
            };
            Some((id.position, JobPart { failures: item.failures, ..JobPart::new(id.part, state) }))
        });
        jobs.fetch(items.keys().map(|id| id.position).collect::<Vec<_>>()).await?;
        add_parts(&mut jobs, open.collect()).await?;
        for (id, item) in &items {
            let keys = item.keys.iter().map(|tag| order_key(tag.as_bytes())).collect();
            jobs.edit(id.position, |job| job.add_keys(&keys));
        }

        let rests = lanes.into_iter().filter_map(|(tag, lane)| Some((tag, lane.rest?)));
        let keys: Vec<_> = rests.collect();
        let start = keys.iter().map(|(_, first)| first.previous()).fold(cursor, Position::min);
        jobs.document.value.roster = Roster::new(name, start);
        jobs.work_mut().backlog =
            (start < cursor).then_some(InheritedBacklog { keys, until: cursor });
        if jobs.commit_with(vec![(key.clone(), None)]).await? {
            return Ok(());
        }
    }
}

/// Tells the events of an [`InheritedBacklog`] from those between them that format 1 had done.
pub(super) struct BacklogFilter {
    until: Position,
    /// The first such event of each key. `None` if the group is now ordered by another tag, so that
    /// all count as open.
    firsts: Option<HashMap<u64, Position>>,
}

impl BacklogFilter {
    pub fn new(work: &GroupWork, order: Option<&str>) -> Self {
        let Some(InheritedBacklog { keys, until }) = &work.backlog else {
            return Self { until: Position::ZERO, firsts: None };
        };
        let firsts = keys.iter().map(|(tag, first)| (order_key(tag.as_bytes()), *first));
        let is_same_order = keys.iter().all(|(tag, _)| Some(tag.key()) == order);
        Self { until: *until, firsts: is_same_order.then(|| firsts.collect()) }
    }

    fn has(&self, position: Position, outline: &Outline) -> bool {
        let has_key = |firsts: &HashMap<u64, Position>| {
            outline.keys.iter().any(|key| firsts.get(key).is_some_and(|first| *first <= position))
        };
        position <= self.until && self.firsts.as_ref().is_none_or(has_key)
    }

    pub fn is_done(&self, position: Position, outline: &Outline) -> bool {
        position <= self.until && !self.has(position, outline)
    }

    /// Adds the parts that format 1 did not list, if it split the record as this release does. They
    /// are done, unless they may have been left in the log.
    pub fn complete(&self, job: &mut GroupJob, position: Position, outline: &Outline) {
        if !job.lacks_parts {
            return;
        }
        let is_in_backlog = self.has(position, outline);
        let is_in_outline = |part: &JobPart| outline.parts.iter().any(|seen| seen.id == part.id);
        let was_split = job.parts.iter().any(|part| part.id != 0);
        if (was_split || is_in_backlog) && job.parts.iter().all(is_in_outline) {
            let complete = |seen: &PartOutline| {
                let listed = job.parts.iter().find(|part| part.id == seen.id).cloned();
                let is_open = is_in_backlog && seen.is_selected;
                let state = if is_open { PartState::Open } else { PartState::Done };
                listed.unwrap_or(JobPart::new(seen.id, state))
            };
            job.parts = outline.parts.iter().map(complete).collect();
        }
        job.lacks_parts = !job.is_split_as(outline);
    }
}
