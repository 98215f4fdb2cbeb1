//! The domain of the workloads: students subscribe to courses.
#![allow(missing_docs)]

use std::convert::Infallible;

use anyhow::{Result, ensure};
use bailiwick::{
    App, Builder, Context, Decider, Event, Evolve, Model, Query, Recorded, State, Tag, raw,
};
use fastrand::Rng;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

pub const COURSES: u32 = 10_000;
pub const STUDENTS: u32 = 50_000;
/// What the model cache charges for one of the two models here.
pub const MODEL_BYTES: u64 = 272;

#[derive(Tag, Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[tag(key = "course")]
pub struct CourseId(pub u32);

#[derive(Tag, Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[tag(key = "student")]
pub struct StudentId(pub u32);

/// About 100 bytes. It records what its decision saw, so that the log can be audited.
#[derive(Event, Clone, Serialize, Deserialize)]
pub struct Subscribed {
    #[tag]
    pub course: CourseId,
    #[tag]
    pub student: StudentId,
    pub seat: u32,
    pub courses_before: u32,
    pub note: String,
}

#[derive(Model, Default, Clone)]
#[model(events = Subscribed, by = CourseId)]
pub struct Seats(pub u32);

impl Evolve for Seats {
    fn evolve(&mut self, _: &CourseId, _: &Subscribed, _: &Recorded) {
        self.0 += 1;
    }
}

#[derive(Model, Default, Clone)]
#[model(events = Subscribed, by = StudentId)]
pub struct StudyPlan(pub u32);

impl Evolve for StudyPlan {
    fn evolve(&mut self, _: &StudentId, _: &Subscribed, _: &Recorded) {
        self.0 += 1;
    }
}

#[derive(Query, Clone, Serialize)]
#[query(seats: Seats = self.course, plan: StudyPlan = self.student)]
pub struct Subscribe {
    pub course: CourseId,
    pub student: StudentId,
    pub note: String,
}

impl Subscribe {
    pub fn event(&self, seat: u32, courses_before: u32) -> Subscribed {
        Subscribed {
            course: self.course,
            student: self.student,
            seat,
            courses_before,
            note: self.note.clone(),
        }
    }
}

impl Decider for Subscribe {
    type Event = Subscribed;
    type Error = Infallible;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Subscribed>, Infallible> {
        Ok(vec![self.event(state.seats.0, state.plan.0)])
    }
}

pub fn builder() -> Builder {
    App::builder().events::<Subscribed>()
}

/// Whom the commands are about.
#[derive(Debug, Clone, Copy)]
pub struct Population {
    pub courses: u32,
    pub students: u32,
    /// The lowest hundredth of the keys then gets a tenth of the commands.
    pub is_skewed: bool,
}

impl Population {
    pub const SPREAD: Self = Self { courses: COURSES, students: STUDENTS, is_skewed: false };
    /// In two million events, each course has about 100.
    pub const LARGE: Self = Self { courses: 20_000, students: 500_000, ..Self::SPREAD };
    pub const HOT: Self = Self { courses: 1, ..Self::SPREAD };

    pub fn command(self, rng: &mut Rng) -> Subscribe {
        let mut note = vec![0; 92];
        rng.fill(&mut note);
        note.iter_mut()
            .for_each(|byte| *byte = b"abcdefghijklmnopqrstuvwxyz   ,.-"[usize::from(*byte % 32)]);
        let note = String::from_utf8(note).expect("it is ASCII");
        let mut pick = |keys: u32| {
            if self.is_skewed {
                (rng.f64().powi(2) * f64::from(keys)) as u32
            } else {
                rng.u32(..keys)
            }
        };
        Subscribe {
            course: CourseId(pick(self.courses)),
            student: StudentId(pick(self.students)),
            note,
        }
    }

    /// Brings every model into the cache.
    pub async fn load_models(self, app: &App) -> Result<()> {
        let courses = try_join_all(
            (0..self.courses).map(|key| app.model::<Seats>(&CourseId(key)).into_future()),
        );
        let students = try_join_all(
            (0..self.students).map(|key| app.model::<StudyPlan>(&StudentId(key)).into_future()),
        );
        Ok(courses.await.and(students.await).map(drop)?)
    }

    /// The events that this many decisions would leave, the same every time.
    pub fn history(self, events: usize) -> impl Iterator<Item = Subscribed> {
        let (mut rng, mut audit) = (Rng::with_seed(7), Audit::new(self));
        (0..events).map(move |_| {
            let command = self.command(&mut rng);
            let (seat, courses_before) = audit.count(command.course, command.student);
            command.event(seat, courses_before)
        })
    }
}

/// Appends events in bulk.
pub async fn fill<E: Event>(app: &App, mut events: impl Iterator<Item = E>) -> Result<()> {
    loop {
        let chunk: Vec<_> = events.by_ref().take(1000).collect();
        if chunk.is_empty() {
            return Ok(());
        }
        app.append(chunk, None).await?;
    }
}

/// Waits until the store has no background work left.
pub async fn settle(app: &App) -> Result<()> {
    while app.status().await.map(|status| status.is_compacting || !status.backfills.is_empty())? {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Checks that a log is what deciding one at a time would give.
#[derive(Debug)]
pub struct Audit {
    seats: Vec<u32>,
    plans: Vec<u32>,
    events: u64,
}

impl Audit {
    pub fn new(population: Population) -> Self {
        Self {
            seats: vec![0; population.courses as usize],
            plans: vec![0; population.students as usize],
            events: 0,
        }
    }

    fn count(&mut self, course: CourseId, student: StudentId) -> (u32, u32) {
        let (seats, plan) =
            (&mut self.seats[course.0 as usize], &mut self.plans[student.0 as usize]);
        (*seats, *plan, self.events) = (*seats + 1, *plan + 1, self.events + 1);
        (*seats - 1, *plan - 1)
    }

    pub fn event(&mut self, event: &Subscribed) -> Result<()> {
        let due = self.count(event.course, event.student);
        ensure!(
            (event.seat, event.courses_before) == due,
            "event {} was decided on stale state",
            self.events
        );
        Ok(())
    }

    pub fn finish(self, acknowledged: u64) -> Result<()> {
        ensure!(
            self.events == acknowledged,
            "{acknowledged} were acknowledged, and {} are stored",
            self.events
        );
        Ok(())
    }

    pub async fn app(mut self, app: &App, acknowledged: u64) -> Result<()> {
        let mut events = app.read(raw::Query::all()).of::<Subscribed>();
        while let Some((event, _)) = events.try_next().await? {
            self.event(&event)?;
        }
        self.finish(acknowledged)
    }
}
