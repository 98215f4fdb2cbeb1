//! Keeping the jobs of one key in order.
//!
//! A new job is linked behind the last job of each of its keys, and waits until all of those have
//! passed their keys on. The links are stored with the jobs. So a key that is stuck takes no memory
//! and no room in the window, and each job costs the same however many wait.

use std::mem::take;

use bytes::Bytes;
use foldhash::HashMap;
use itertools::Itertools;

use super::job::{GroupJob, KeyLink, OrderKeys};
use super::jobs::Jobs;
use super::layout::{JobKeys, JobTable, KeyTail};
use crate::error::Result;
use crate::raw::Position;
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::StateKey;

/// The links that a change has yet to make and undo.
#[derive(Default)]
pub(super) struct Links {
    to_link: Vec<Position>,
    to_unlink: Vec<Position>,
    /// Keys whose tail is to be deleted if it is this job.
    to_leave: Vec<(u64, Position)>,
    /// For each key that has been looked up: its tail in the store, and its tail now.
    tails: HashMap<u64, (Option<KeyTail>, Option<KeyTail>)>,
}

impl Links {
    /// Notes what a job needs after an edit.
    pub fn note(&mut self, position: Position, job: &GroupJob, is_admitted: bool, epoch: u32) {
        if is_admitted && needs_link(job, epoch) {
            self.to_link.push(position);
        } else if may_unlink(job, is_admitted, epoch) {
            self.to_unlink.push(position);
        }
    }

    /// Notes that a job may no longer have these keys.
    pub fn leave(&mut self, position: Position, keys: &OrderKeys) {
        self.to_leave.extend(keys.iter().map(|key| (*key, position)));
    }

    fn tail(&mut self, key: u64) -> &mut Option<KeyTail> {
        &mut self.tails.entry(key).or_default().1
    }

    pub fn write(&mut self, keys: &JobKeys, writes: &mut Vec<(StateKey, Option<Bytes>)>) {
        for (key, (stored, tail)) in self.tails.drain() {
            if tail != stored {
                writes.push((keys.entry(JobTable::Tail, key), tail.as_ref().map(to_bytes)));
            }
        }
    }
}

fn needs_link(job: &GroupJob, epoch: u32) -> bool {
    job.holds_keys() && job.link.as_ref().is_none_or(|link| link.epoch != epoch)
}

/// A job that is done out of turn keeps its link until its turn, so that no later job overtakes the
/// earlier ones.
fn may_unlink(job: &GroupJob, is_admitted: bool, epoch: u32) -> bool {
    job.link.as_ref().is_some_and(|link| {
        let is_void = link.epoch != epoch && is_admitted;
        !job.holds_keys() && (is_void || link.blockers == 0)
    })
}

impl Jobs {
    /// Makes and undoes the links that edits have asked for.
    pub async fn update_links(&mut self) -> Result<()> {
        loop {
            let to_unlink = take(&mut self.links.to_unlink);
            let to_leave = take(&mut self.links.to_leave);
            if !to_unlink.is_empty() || !to_leave.is_empty() {
                self.unlink(to_unlink).await?;
                self.leave_tails(to_leave).await?;
            } else if !self.links.to_link.is_empty() {
                let to_link = take(&mut self.links.to_link);
                self.link(to_link).await?;
            } else {
                return Ok(());
            }
        }
    }

    async fn fetch_tails(&mut self, keys: Vec<u64>) -> Result<()> {
        let unknown = keys.into_iter().filter(|key| !self.links.tails.contains_key(key));
        let unknown = unknown.unique().collect_vec();
        if unknown.is_empty() {
            return Ok(());
        }
        let entries = unknown.iter().map(|key| self.keys.entry(JobTable::Tail, *key)).collect();
        for (key, value) in unknown.into_iter().zip(self.store.get(entries).await?) {
            let tail = value.as_deref().map(from_bytes).transpose()?;
            self.links.tails.insert(key, (tail, tail));
        }
        Ok(())
    }

    async fn link(&mut self, mut positions: Vec<Position>) -> Result<()> {
        let epoch = self.work().epoch;
        positions.sort_unstable();
        positions.dedup();
        // A new epoch may have begun since they were noted.
        positions.retain(|position| *position <= self.work().admitted);
        positions.retain(|position| self.get(*position).is_some_and(|job| needs_link(job, epoch)));
        let jobs = positions.iter().filter_map(|position| self.get(*position));
        let keys = jobs.flat_map(|job| job.keys.iter().copied()).collect_vec();
        self.fetch_tails(keys.clone()).await?;
        let tails = keys.iter().filter_map(|key| *self.links.tail(*key));
        let tails = tails.map(|tail| tail.position).collect_vec();
        self.fetch(tails).await?;

        for position in positions {
            let mut blockers = 0;
            for key in self.get(position).map(|job| job.keys.clone()).unwrap_or_default() {
                let tail = self.links.tail(key).replace(KeyTail { epoch, position });
                let Some(tail) = tail.filter(|tail| tail.epoch == epoch) else { continue };
                self.edit(tail.position, |earlier| {
                    let Some(link) = &mut earlier.link else { return };
                    if !link.successors.contains(&position) {
                        link.successors.push(position);
                        blockers += 1;
                    }
                });
            }
            let link = KeyLink { epoch, blockers, ..KeyLink::default() };
            self.edit(position, |job| job.link = Some(link));
        }
        Ok(())
    }

    async fn unlink(&mut self, positions: Vec<Position>) -> Result<()> {
        let epoch = self.work().epoch;
        let mut successors = Vec::new();
        for position in positions {
            let is_admitted = position <= self.work().admitted;
            if !self.get(position).is_some_and(|job| may_unlink(job, is_admitted, epoch)) {
                continue;
            }
            let taken = self.edit(position, |job| Some((job.link.take()?, job.keys.clone())));
            let Some((link, keys)) = taken.flatten() else { continue };
            self.links.leave(position, &keys);
            if link.epoch == epoch {
                successors.extend(link.successors);
            }
        }
        self.fetch(successors.iter().copied()).await?;
        for successor in successors {
            self.edit(successor, |job| {
                if let Some(link) = &mut job.link {
                    link.blockers = link.blockers.saturating_sub(1);
                }
            });
        }
        Ok(())
    }

    async fn leave_tails(&mut self, left: Vec<(u64, Position)>) -> Result<()> {
        self.fetch_tails(left.iter().map(|(key, _)| *key).collect()).await?;
        for (key, position) in left {
            self.links.tail(key).take_if(|tail| tail.position == position);
        }
        Ok(())
    }
}
