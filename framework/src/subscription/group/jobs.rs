//! A group's jobs as one node sees them: the window, and a change that is being made to any jobs.
//!
//! All changes go through [`Jobs::edit`], which keeps a job's stage, its links and the counts true.
//! [`Jobs::commit`] then writes the jobs that have changed, under one swap of the group's document.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

use super::Retry;
use super::job::{GroupJob, PartState, Stage};
use super::layout::{GroupWork, JobKeys, JobTable, agenda_time, position_of, window_page};
use super::links::Links;
use crate::error::Result;
use crate::follow::{FollowerId, FollowerState};
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{EventId, Position, Span};
use crate::store::{Document, Range, StateBatch, StateKey, Store};

pub(super) struct Jobs {
    pub store: Arc<dyn Store>,
    pub keys: JobKeys,
    pub document: Document<FollowerState<GroupWork>>,
    /// How many jobs may be active.
    window_size: usize,
    /// The app's clock, by which timers are due.
    pub now: Timestamp,
    /// The active jobs, and the others that this change has read.
    loaded: BTreeMap<Position, Box<GroupJob>>,
    /// What the store has of each job that this change has edited.
    stored: HashMap<Position, StoredAs>,
    pub links: Links,
}

enum StoredAs {
    Nothing,
    /// In the window, and in no other table. Nearly all jobs are, so these are not copied.
    ActiveOnly,
    Other(Box<GroupJob>),
}

impl StoredAs {
    fn of(job: &GroupJob) -> Self {
        let has_parked = job.parts.iter().any(|part| matches!(part.state, PartState::Parked(_)));
        if job.stage == Stage::Active && !has_parked {
            Self::ActiveOnly
        } else {
            Self::Other(Box::new(job.clone()))
        }
    }
}

impl Jobs {
    /// Reads the window that goes with a document. If the two do not fit, no commit succeeds.
    pub async fn load(
        store: &Arc<dyn Store>,
        id: &FollowerId,
        document: Document<FollowerState<GroupWork>>,
        window_size: usize,
    ) -> Result<Self> {
        let keys = JobKeys::new(id);
        let mut loaded = BTreeMap::new();
        if let Some(first) = document.value.work.first_active {
            let pages = keys.from(JobTable::Window, window_page(first).after.next());
            for (_, page) in store.range(pages).await? {
                loaded.extend(from_bytes::<Vec<(Position, Box<GroupJob>)>>(&page)?);
            }
        }
        Ok(Self {
            store: store.clone(),
            keys,
            document,
            window_size,
            now: Timestamp::MIN,
            loaded,
            stored: HashMap::default(),
            links: Links::default(),
        })
    }

    pub fn work(&self) -> &GroupWork {
        &self.document.value.work
    }

    pub fn work_mut(&mut self) -> &mut GroupWork {
        &mut self.document.value.work
    }

    /// How many more jobs may become active.
    pub fn room(&self) -> usize {
        self.window_size.saturating_sub(self.work().counts.active_jobs as usize)
    }

    pub fn has_changes(&self) -> bool {
        !self.stored.is_empty()
    }

    /// A job of the window, or one that has been fetched.
    pub fn get(&self, position: Position) -> Option<&GroupJob> {
        self.loaded.get(&position).map(Box::as_ref)
    }

    /// The active jobs, in log order.
    pub fn window(&self) -> impl Iterator<Item = (Position, &GroupJob)> {
        let jobs = self.loaded.iter().map(|(position, job)| (*position, &**job));
        jobs.filter(|(_, job)| job.stage == Stage::Active)
    }

    /// The parts in the window that have failed and wait for another try, or are overdue.
    pub fn retries(&self) -> impl Iterator<Item = Retry> {
        self.window().flat_map(|(position, job)| {
            job.parts.iter().filter_map(move |part| {
                let next_try = match part.state {
                    PartState::Pausing(until) => Some(until),
                    PartState::Claimed(claim) if claim.is_overdue => None,
                    _ => return None,
                };
                let id = EventId { position, part: part.id };
                Some(Retry { id, attempts: part.tries(), reason: part.reason.clone(), next_try })
            })
        })
    }

    fn is_known(&self, position: Position) -> bool {
        position > self.work().last_listed
            || self.loaded.contains_key(&position)
            || self.stored.contains_key(&position)
    }

    /// Reads those of these jobs that are not in memory. A position may have no job.
    pub async fn fetch(&mut self, positions: impl IntoIterator<Item = Position>) -> Result<()> {
        let unknown = positions.into_iter().filter(|position| !self.is_known(*position));
        let unknown = unknown.unique().collect_vec();
        if unknown.is_empty() {
            return Ok(());
        }
        let keys = unknown.iter().map(|position| self.keys.entry(JobTable::Shelf, position.0));
        let values = self.store.get(keys.collect()).await?;
        for (position, value) in unknown.into_iter().zip(values) {
            if let Some(value) = value {
                self.loaded.insert(position, from_bytes(&value)?);
            }
        }
        Ok(())
    }

    /// Fetches the first jobs of a span, of which at most `limit` come from the shelf. Returns their
    /// positions, and how far the span has been searched. Only a part of it up to `shelved_until`
    /// can have jobs on the shelf.
    pub async fn fetch_span(
        &mut self,
        span: Span,
        shelved_until: Position,
        limit: usize,
    ) -> Result<(Vec<Position>, Position)> {
        let mut until = span.until;
        if span.after < shelved_until.min(until) {
            let to = self.keys.entry(JobTable::Shelf, until.next().0);
            let range = Range { to, limit, ..self.keys.from(JobTable::Shelf, span.after.next()) };
            let entries = self.store.range(range).await?;
            for (index, (key, value)) in entries.iter().enumerate() {
                let position = position_of(key)?;
                if !self.is_known(position) {
                    self.loaded.insert(position, from_bytes(value)?);
                }
                if index + 1 == limit {
                    until = position;
                }
            }
        }
        let positions = self.loaded.range(span.after.next()..).map(|(position, _)| *position);
        Ok((positions.take_while(|position| *position <= until).collect(), until))
    }

    /// Changes a job, and makes it if there is none. It must have been fetched.
    pub fn list(&mut self, position: Position, change: impl FnOnce(&mut GroupJob)) {
        let work = &mut self.document.value.work;
        work.last_listed = work.last_listed.max(position);
        self.loaded.entry(position).or_insert_with(|| {
            self.stored.entry(position).or_insert(StoredAs::Nothing);
            let job = Box::<GroupJob>::default();
            work.counts.count(&job, 1);
            job
        });
        self.edit(position, change);
    }

    /// Changes a job that has been fetched. `None` if there is no such job.
    pub fn edit<R>(
        &mut self,
        position: Position,
        change: impl FnOnce(&mut GroupJob) -> R,
    ) -> Option<R> {
        let job = self.loaded.get_mut(&position)?;
        let work = &mut self.document.value.work;
        self.stored.entry(position).or_insert_with(|| StoredAs::of(job));
        work.counts.count(job, -1);
        let result = change(job);
        for part in &mut job.parts {
            part.due.take_if(|due| *due <= self.now);
        }
        let is_admitted = position <= work.admitted;
        if is_admitted || job.stage != Stage::Listed {
            job.stage = job.next_stage((work.counts.active_jobs as usize) < self.window_size);
        }
        self.links.note(position, job, is_admitted, work.epoch);
        if job.is_finished() {
            self.loaded.remove(&position);
        } else {
            work.counts.count(job, 1);
        }
        Some(result)
    }

    /// Has a job's stage worked out again.
    pub fn restage(&mut self, position: Position) {
        self.edit(position, |_| ());
    }

    /// Brings queued jobs and timers that are due into the window, as far as it has room.
    pub async fn take_from_agenda(&mut self) -> Result<()> {
        let room = self.room();
        let is_due = |(due, _): &(Timestamp, Position)| *due <= self.now && room > 0;
        let Some(first) = self.work().first_on_agenda.filter(is_due) else { return Ok(()) };
        let agenda = self.keys.table(JobTable::Agenda);
        let range =
            Range { from: self.keys.agenda(first), limit: room.saturating_add(1), ..agenda };
        let mut entries: Vec<(Timestamp, Position)> = Vec::new();
        for (_, value) in self.store.range(range).await? {
            entries.push(from_bytes(&value)?);
        }
        let due = entries.iter().take(room).take_while(|entry| is_due(entry));
        let positions = due.map(|(_, position)| *position).collect_vec();
        self.work_mut().first_on_agenda = entries.get(positions.len()).copied();
        self.fetch(positions.iter().copied()).await?;
        for position in positions {
            self.restage(position);
        }
        Ok(())
    }

    /// Looks up the first waiting job. A commit can only tell that none lies below a position.
    pub async fn find_first_waiting(&mut self) -> Result<()> {
        let Some(bound) = self.work().first_waiting else { return Ok(()) };
        let range = Range { limit: 1, ..self.keys.from(JobTable::Waiting, bound) };
        let first = self.store.range(range).await?.pop();
        self.work_mut().first_waiting = first.map(|(key, _)| position_of(&key)).transpose()?;
        Ok(())
    }

    /// Stores the change. After `false`, someone else has changed the group, and this is of no use.
    pub async fn commit(&mut self) -> Result<bool> {
        self.commit_with(Vec::new()).await
    }

    pub async fn commit_with(
        &mut self,
        mut writes: Vec<(StateKey, Option<Bytes>)>,
    ) -> Result<bool> {
        self.update_links().await?;
        self.links.write(&self.keys, &mut writes);
        let mut edited = std::mem::take(&mut self.stored);
        let mut pages = Vec::new();
        for (position, stored) in edited.drain() {
            let was_active = match stored {
                StoredAs::Other(stored) => {
                    self.write_job(position, Some(&stored), &mut writes);
                    stored.stage == Stage::Active
                }
                stored => {
                    self.write_job(position, None, &mut writes);
                    matches!(stored, StoredAs::ActiveOnly)
                }
            };
            if was_active || self.get(position).is_some_and(|job| job.stage == Stage::Active) {
                pages.push(window_page(position).until);
            }
        }
        self.stored = edited;
        self.loaded.retain(|_, job| job.stage == Stage::Active);
        pages.sort_unstable();
        writes.extend(pages.into_iter().dedup().map(|last| self.page_entry(window_page(last))));

        let first_retry = self.retries().next();
        let work = &mut self.document.value.work;
        work.first_retry = first_retry;
        work.first_active = self.loaded.keys().next().copied();
        work.first_waiting.take_if(|_| work.counts.waiting_jobs == 0);
        work.revision += u64::from(!writes.is_empty());
        self.document.save(&*self.store, StateBatch::of(writes)).await
    }

    fn page_entry(&self, page: Span) -> (StateKey, Option<Bytes>) {
        let first = page.after.next();
        let jobs = self.loaded.range(first..=page.until).collect_vec();
        (self.keys.entry(JobTable::Window, first.0), (!jobs.is_empty()).then(|| to_bytes(&jobs)))
    }

    /// Adds the writes that turn what is stored of a job outside the window into what it is now.
    fn write_job(
        &mut self,
        position: Position,
        stored: Option<&GroupJob>,
        writes: &mut Vec<(StateKey, Option<Bytes>)>,
    ) {
        let job = self.loaded.get(&position).map(Box::as_ref);
        let work = &mut self.document.value.work;
        if let Some(job) = job {
            let on_agenda = agenda_time(job).map(|due| (due, position));
            work.first_on_agenda = work.first_on_agenda.into_iter().chain(on_agenda).min();
            let waiting = job.is_waiting().then_some(position);
            work.first_waiting = work.first_waiting.into_iter().chain(waiting).min();
        }
        if job == stored {
            return;
        }
        let [was_shelved, shelved] =
            [stored, job].map(|job| job.filter(|job| job.stage != Stage::Active));
        if was_shelved.is_some() || shelved.is_some() {
            writes.push((self.keys.entry(JobTable::Shelf, position.0), shelved.map(to_bytes)));
        }

        let [old, new] = [stored, job]
            .map(|job| job.map(|job| self.keys.index(position, job)).unwrap_or_default());
        let gone = old.iter().filter(|(key, _)| new.iter().all(|(kept, _)| kept != key));
        writes.extend(gone.map(|(key, _)| (key.clone(), None)));
        let changed = new.into_iter().filter(|entry| !old.contains(entry));
        writes.extend(changed.map(|(key, value)| (key, Some(value))));
    }
}
