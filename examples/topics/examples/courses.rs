//! Course subscriptions: one decision keeps a rule of the course and a rule of the student.

use bailiwick::{App, Context, Decider, Event, Evolve, Model, Query, Recorded, Tag};
use serde::{Deserialize, Serialize};

const MOST_COURSES: usize = 2;

// Events

#[derive(Tag, Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct CourseId(u32);

#[derive(Tag, Debug, Clone, Copy, Serialize, Deserialize)]
struct StudentId(u32);

#[derive(Event, Debug, Serialize, Deserialize)]
struct CourseDefined {
    #[tag]
    course: CourseId,
    capacity: u32,
}

#[derive(Event, Debug, Serialize, Deserialize)]
struct StudentSubscribed {
    #[tag]
    course: CourseId,
    #[tag]
    student: StudentId,
}

#[derive(Event)]
enum CourseEvent {
    Defined(CourseDefined),
    Subscribed(StudentSubscribed),
}

// Models

#[derive(Model, Default)]
#[model(events = CourseEvent, by = CourseId)]
struct Seats {
    capacity: Option<u32>,
    taken: u32,
}

impl Evolve for Seats {
    fn evolve(&mut self, _: &CourseId, event: &CourseEvent, _: &Recorded) {
        match event {
            CourseEvent::Defined(defined) => self.capacity = Some(defined.capacity),
            CourseEvent::Subscribed(_) => self.taken += 1,
        }
    }
}

#[derive(Model, Default)]
#[model(events = StudentSubscribed, by = StudentId)]
struct StudyPlan {
    courses: Vec<CourseId>,
}

impl Evolve for StudyPlan {
    fn evolve(&mut self, _: &StudentId, event: &StudentSubscribed, _: &Recorded) {
        self.courses.push(event.course);
    }
}

// Decider

#[derive(Debug, PartialEq, thiserror::Error)]
enum Refusal {
    #[error("there is no such course")]
    NoSuchCourse,
    #[error("the student has this course already")]
    AlreadySubscribed,
    #[error("the course is full")]
    CourseFull,
    #[error("the student has {MOST_COURSES} courses already")]
    PlanFull,
}

#[derive(Query)]
#[query(seats: Seats = self.course, plan: StudyPlan = self.student)]
struct Subscribe {
    course: CourseId,
    student: StudentId,
}

impl Decider for Subscribe {
    type Event = StudentSubscribed;
    type Error = Refusal;

    fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<Self::Event>, Refusal> {
        let capacity = state.seats.capacity.ok_or(Refusal::NoSuchCourse)?;
        if state.plan.courses.contains(&self.course) {
            return Err(Refusal::AlreadySubscribed);
        }
        if state.seats.taken >= capacity {
            return Err(Refusal::CourseFull);
        }
        if state.plan.courses.len() >= MOST_COURSES {
            return Err(Refusal::PlanFull);
        }
        Ok(vec![StudentSubscribed { course: self.course, student: self.student }])
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().events::<CourseEvent>().temporary().await?;
    let course = CourseId(1);
    app.append([CourseDefined { course, capacity: 1 }], None).await?;

    // Two students race for one seat.
    let subscribe = |student| app.execute(Subscribe { course, student });
    let (first, second) = tokio::join!(subscribe(StudentId(1)), subscribe(StudentId(2)));
    println!("{first:?}\n{second:?}");
    assert_ne!(first.is_ok(), second.is_ok());
    Ok(app.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use bailiwick::testing::Scenario;

    use super::*;

    fn three_courses_of_one_seat() -> Scenario {
        Scenario::new().given((1..=3).map(|id| CourseDefined { course: CourseId(id), capacity: 1 }))
    }

    fn subscribe(course: u32, student: u32) -> Subscribe {
        Subscribe { course: CourseId(course), student: StudentId(student) }
    }

    #[test]
    fn a_seat_is_taken_once() {
        three_courses_of_one_seat()
            .when(subscribe(1, 7))
            .then([StudentSubscribed { course: CourseId(1), student: StudentId(7) }])
            .when(subscribe(1, 7))
            .then_refused(Refusal::AlreadySubscribed)
            .when(subscribe(1, 8))
            .then_refused(Refusal::CourseFull);
    }

    #[test]
    fn a_student_has_at_most_two_courses() {
        three_courses_of_one_seat()
            .given(
                [1, 2].map(|id| StudentSubscribed { course: CourseId(id), student: StudentId(7) }),
            )
            .when(subscribe(3, 7))
            .then_refused(Refusal::PlanFull);
    }

    #[test]
    fn the_course_must_exist() {
        Scenario::new().when(subscribe(1, 7)).then_refused(Refusal::NoSuchCourse);
    }

    #[test]
    fn main_runs() {
        main().unwrap();
    }
}
