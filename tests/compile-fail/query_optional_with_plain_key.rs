use bailiwick::*;
use serde::{Deserialize, Serialize};

#[derive(Tag, Clone, Serialize, Deserialize)]
struct CourseId(u32);

#[derive(Event, Serialize, Deserialize)]
struct Defined {
    #[tag]
    course: CourseId,
}

#[derive(Model, Default)]
#[model(events = Defined, by = CourseId)]
struct Seats;

impl Evolve for Seats {
    fn evolve(&mut self, _: &CourseId, _: &Defined, _: &Recorded) {}
}

#[derive(Query)]
#[query(seats: Option<Seats> = self.course)]
struct Subscribe {
    course: CourseId,
}

fn main() {}
