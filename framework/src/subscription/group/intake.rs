//! How jobs come about: listing them from the log, reading stored ones again, and admitting them.
//!
//! A job is listed by each release that selects it, and admitted when the cursor has passed it. So
//! nothing is handed out that a live release has not looked at, and no job is listed again once it is
//! done.

use std::sync::Arc;

use super::Group;
use super::format_1::BacklogFilter;
use super::jobs::Jobs;
use super::reading::{JobReader, MEMORY_BYTES};
use super::rereading::{Outline, Rereading};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::follow::{Cursor, Release};
use crate::log::Log;
use crate::raw::{Position, Span};

/// How many jobs one round reviews or admits from the store, or lists although they will not fit the
/// window. More take fewer commits, but delay the round's deliveries.
const JOBS_PER_ROUND: usize = 1024;

/// The end of a review.
const REVIEWED: Position = Position::MAX;

pub(super) struct Intake<E> {
    log: Arc<Log>,
    group: Arc<Group<E>>,
    release: Release,
    cursor: Cursor,
    pub reader: JobReader<E>,
}

impl<E: Event> Intake<E> {
    pub fn new(log: Arc<Log>, group: Arc<Group<E>>, release: Release) -> Self {
        let reader = JobReader::new(log.clone(), group.clone());
        Self { log, group, release, cursor: Cursor::at(Position::ZERO), reader }
    }

    fn rereading(&self, is_mixed: bool) -> Rereading {
        Rereading { release: self.release, is_mixed, is_claiming: false }
    }

    pub fn has_reviewed(&self, jobs: &Jobs) -> bool {
        jobs.work().reviews.get(&self.release) == Some(&REVIEWED)
    }

    /// Reads the next stored jobs again, so that their keys and due times are this release's. Each
    /// release does that once whenever one has come or gone.
    pub async fn review(&mut self, jobs: &mut Jobs, head: Position) -> Result<()> {
        let state = &mut jobs.document.value;
        let is_mixed = state.roster.is_mixed();
        if !state.roster.releases().eq(state.work.reviews.keys().copied()) {
            state.work.mixed_until = state.work.mixed_until.max(head);
            state.work.reviews = state.roster.releases().map(|it| (it, Position::ZERO)).collect();
        }
        if self.has_reviewed(jobs) {
            return Ok(());
        }
        let after = jobs.work().reviews.get(&self.release).copied().unwrap_or_default();
        let last = if jobs.work().counts.jobs == 0 { after } else { jobs.work().last_listed };
        let span = Span { after, until: last };
        let (positions, mut reached) = jobs.fetch_span(span, last, JOBS_PER_ROUND).await?;
        let readings = self.reader.read_at(&positions, MEMORY_BYTES).await?;
        if readings.len() < positions.len() {
            reached = positions[readings.len()].previous();
        }
        let backlog = BacklogFilter::new(jobs.work(), self.group.order);
        for (position, reading) in readings {
            // A job that cannot be read fails when it is to be delivered.
            let Ok(reading) = reading else { continue };
            jobs.edit(position, |job| backlog.complete(job, position, &reading.outline));
            self.review_job(jobs, position, &reading.outline, is_mixed);
        }
        let reviewed = if reached >= last { REVIEWED } else { reached };
        jobs.work_mut().reviews.insert(self.release, reviewed);
        Ok(())
    }

    fn review_job(&self, jobs: &mut Jobs, position: Position, outline: &Outline, is_mixed: bool) {
        let former_keys = jobs.edit(position, |job| {
            job.reread(outline, self.rereading(is_mixed));
            let former = job.keys.clone();
            if outline.selects_any() && !is_mixed {
                job.keys.clear();
            }
            job.add_keys(&outline.keys);
            (former != job.keys).then_some(former)
        });
        let Some(former) = former_keys.flatten() else { return };
        jobs.links.leave(position, &former);
        let work = jobs.work_mut();
        if work.admitted > Position::ZERO {
            // Admitting all jobs again links them in log order, by their new keys.
            work.epoch += 1;
            work.admitted = Position::ZERO;
        }
    }

    /// Whether this release should list more jobs, if the log has any.
    pub fn wants_more(&self, jobs: &Jobs, is_starving: bool) -> bool {
        let roster = &jobs.document.value.roster;
        let scanned = roster.scanned(self.release);
        // Jobs that only wait behind their keys are left in the log, unless others may lie beyond.
        let has_enough = jobs.work().counts.waiting_jobs >= self.group.window as u64;
        let has_use = jobs.room() > 0 && (is_starving || !has_enough);
        scanned < roster.furthest_scanned() || (has_use && scanned == roster.cursor())
    }

    /// Lists the next jobs from the log. At a record that cannot be read it stops, and returns why.
    pub async fn read_on(&mut self, jobs: &mut Jobs, head: Position) -> Result<Option<Error>> {
        let roster = &jobs.document.value.roster;
        let is_mixed = roster.is_mixed();
        self.cursor.seek(roster.scanned(self.release));
        if self.cursor.position() >= head {
            return Ok(None);
        }
        let fills_window = self.group.order.is_none() && self.group.schedule.is_none() && !is_mixed;
        let count = if fills_window { jobs.room().max(1) } else { JOBS_PER_ROUND };
        let stretch = self.cursor.next_records(&self.log, &self.group.query, head, count).await?;
        jobs.fetch(stretch.records().iter().map(|stored| stored.position)).await?;

        let backlog = BacklogFilter::new(jobs.work(), self.group.order);
        let mut scanned = stretch.end;
        let mut failure = None;
        for (position, reading) in self.reader.read(stretch.records().to_vec()).await? {
            let reading = match reading {
                Ok(reading) => reading,
                Err(error) => {
                    scanned = position.previous();
                    failure = Some(error);
                    break;
                }
            };
            let outline = &reading.outline;
            if outline.selects_any() && !backlog.is_done(position, outline) {
                jobs.list(position, |job| {
                    backlog.complete(job, position, outline);
                    job.reread(outline, self.rereading(is_mixed));
                    job.add_keys(&outline.keys);
                });
                self.reader.keep_if_room(position, reading);
            }
        }
        let state = &mut jobs.document.value;
        state.roster.set_scanned(self.release, scanned);
        state.work.backlog.take_if(|backlog| backlog.until <= state.roster.cursor());
        if is_mixed {
            state.work.mixed_until = state.work.mixed_until.max(head);
        }
        Ok(failure)
    }
}

/// Admits the next jobs that the cursor has passed. `shelved_until` is the last listed position as
/// of the last commit.
pub(super) async fn admit(jobs: &mut Jobs, shelved_until: Position) -> Result<()> {
    let span = Span { after: jobs.work().admitted, until: jobs.document.value.roster.cursor() };
    let (positions, reached) = jobs.fetch_span(span, shelved_until, JOBS_PER_ROUND).await?;
    jobs.work_mut().admitted = reached;
    for position in positions {
        jobs.restage(position);
    }
    jobs.update_links().await
}
