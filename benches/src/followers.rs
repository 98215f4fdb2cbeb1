//! What follows the log in the workloads: projections, old versions and timelines.
#![allow(missing_docs)]

use std::time::Duration;

use anyhow::{Result, ensure};
use bailiwick::timeline::{Action, Change, Keyed, Timeline};
use bailiwick::{App, BoxError, Event, Index, Position, Projection, Recorded, Schema, Timestamp};
use serde::{Deserialize, Serialize};

use crate::school::{CourseId, StudentId, Subscribed};

pub const PATIENCE: Duration = Duration::from_secs(600);

/// Subscriptions per course. The number only makes several projections of it.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Roster<const N: usize>(pub u64);

impl<const N: usize> Projection for Roster<N> {
    const NAME: &str = "abcdefghijklmnopqrst".split_at(N).1.split_at(1).0;
    type Event = Subscribed;
    type Key = CourseId;

    fn keys(event: &Subscribed, _: &Recorded) -> impl IntoIterator<Item = CourseId> {
        [event.course]
    }

    fn step(&mut self, _: &CourseId, _: &Subscribed, _: &Recorded) -> Result<(), BoxError> {
        self.0 += 1;
        Ok(())
    }
}

/// Courses by how many have subscribed, so each event moves an entry.
pub struct BySize<const N: usize>;

impl<const N: usize> Index for BySize<N> {
    const NAME: &str = "by size";
    type Of = Roster<N>;
    type Key = u64;

    fn keys(_: &CourseId, roster: &Roster<N>) -> impl IntoIterator<Item = u64> {
        [roster.0]
    }
}

/// The same counts in one state, as a list by course.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Rosters(pub Vec<u64>);

impl Rosters {
    pub fn count(&mut self, event: &Subscribed) {
        let course = event.course.0 as usize;
        self.0.resize(self.0.len().max(course + 1), 0);
        self.0[course] += 1;
    }
}

impl Projection for Rosters {
    const NAME: &str = "rosters";
    type Event = Subscribed;
    type Key = ();

    fn keys(_: &Subscribed, _: &Recorded) -> impl IntoIterator<Item = ()> {
        [()]
    }

    fn step(&mut self, (): &(), event: &Subscribed, _: &Recorded) -> Result<(), BoxError> {
        self.count(event);
        Ok(())
    }
}

/// A projection that counts each event once.
pub trait Counting: Projection {
    fn total(&self) -> u64;
}

impl<const N: usize> Counting for Roster<N> {
    fn total(&self) -> u64 {
        self.0
    }
}

impl Counting for Rosters {
    fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

/// Waits for a projection, and requires it to have counted every event.
pub async fn check<P: Counting>(app: &App) -> Result<()> {
    let counted: u64 = app
        .views::<P>()
        .current()
        .timeout(PATIENCE)
        .await?
        .iter()
        .map(|(_, state)| state.total())
        .sum();
    ensure!(counted == app.head().await?.0, "the projection has counted {counted}");
    Ok(())
}

/// Folds the whole log into a projection again.
pub async fn replay<P: Projection>(app: &App) -> Result<()> {
    let projector = app.projector(P::NAME)?;
    projector.rebuild().await?;
    while projector.status().await?.rebuilding.is_some() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

#[derive(Event, Serialize, Deserialize)]
pub struct Enrolled {
    #[tag]
    course: CourseId,
    #[tag]
    student: StudentId,
    seats: (u32, u32),
    remark: String,
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "Enrolled", version = 2)]
struct EnrolledV2 {
    course: CourseId,
    student: StudentId,
    seat: u32,
    courses_before: u32,
    remark: String,
}

impl From<Subscribed> for Enrolled {
    fn from(Subscribed { course, student, seat, courses_before, note }: Subscribed) -> Self {
        Self { course, student, seats: (seat, courses_before), remark: note }
    }
}

/// From `Enrolled` to `Subscribed`, in two steps.
pub fn two_upcasts() -> Schema {
    Schema::new()
        .upcast(|Enrolled { course, student, seats: (seat, courses_before), remark }| EnrolledV2 {
            course,
            student,
            seat,
            courses_before,
            remark,
        })
        .upcast(|EnrolledV2 { course, student, seat, courses_before, remark }| Subscribed {
            course,
            student,
            seat,
            courses_before,
            note: remark,
        })
}

#[derive(Event, Clone, Serialize, Deserialize)]
pub struct RateSet {
    pub from: u32,
    pub cents: u32,
}

impl Change for RateSet {
    type Time = u32;
    type Value = u32;

    fn action(&self) -> Action<'_, u32, u32> {
        Action::set(self.from, self.cents)
    }
}

impl Keyed for RateSet {
    type Key = ();
    const NAME: &str = "rates";
}

/// A change on each of these days, in order.
pub fn rates(days: std::ops::Range<u32>) -> impl Iterator<Item = RateSet> {
    days.map(|from| RateSet { from, cents: from % 977 })
}

pub fn record(timeline: &mut Timeline<RateSet>, changes: impl Iterator<Item = RateSet>) {
    let last = timeline.changes().next_back().map_or(0, |(id, _)| id.position().0);
    for (change, position) in changes.zip((last + 1..).map(Position)) {
        timeline.record(change, &Recorded::new(position, Timestamp::UNIX_EPOCH));
    }
}

pub fn timeline(changes: u32) -> Timeline<RateSet> {
    let mut timeline = Timeline::default();
    record(&mut timeline, rates(0..changes));
    timeline
}
