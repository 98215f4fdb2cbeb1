//! One event in three versions. The model and the decider know only the last.
//!
//! Version 1 had whole hours and an optional project. Version 2 counts minutes. Version 3 requires
//! the project and tags it, so that a budget can be kept: that tag covers the old events too.

use bailiwick::{
    App, Context, Decider, Event, Evolve, Model, Position, Query, Recorded, Schema, Tag,
};
use serde::{Deserialize, Serialize};

const BUDGET_MINUTES: u32 = 600;

// Events

#[derive(Event, Serialize, Deserialize)]
#[event(name = "TimeBooked", version = 1)]
struct TimeBookedV1 {
    project: Option<u32>,
    hours: u8,
}

#[derive(Event, Serialize, Deserialize)]
#[event(name = "TimeBooked", version = 2)]
struct TimeBookedV2 {
    project: Option<u32>,
    minutes: u32,
}

#[derive(Tag, Debug, Clone, Copy, Serialize, Deserialize)]
struct ProjectId(u32);

/// Where time without a project belongs.
const OVERHEAD: ProjectId = ProjectId(0);

#[derive(Event, Debug, Serialize, Deserialize)]
#[event(version = 3)]
struct TimeBooked {
    #[tag]
    project: ProjectId,
    minutes: u32,
}

fn schema() -> Schema {
    Schema::new()
        .upcast(|old: TimeBookedV1| TimeBookedV2 {
            project: old.project,
            minutes: u32::from(old.hours) * 60,
        })
        .upcast(|old: TimeBookedV2| TimeBooked {
            project: old.project.map_or(OVERHEAD, ProjectId),
            minutes: old.minutes,
        })
}

// Model

#[derive(Model, Default)]
#[model(events = TimeBooked, by = ProjectId)]
struct Spent(u32);

impl Evolve for Spent {
    fn evolve(&mut self, _: &ProjectId, event: &TimeBooked, _: &Recorded) {
        self.0 = self.0.saturating_add(event.minutes);
    }
}

// Decider

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("only {0} minutes are left")]
struct OverBudget(u32);

#[derive(Query)]
#[query(spent: Spent = self.project)]
struct BookTime {
    project: ProjectId,
    minutes: u32,
}

impl Decider for BookTime {
    type Event = TimeBooked;
    type Error = OverBudget;

    fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<TimeBooked>, OverBudget> {
        let left = BUDGET_MINUTES.saturating_sub(state.spent.0);
        if self.minutes > left {
            return Err(OverBudget(left));
        }
        Ok(vec![TimeBooked { project: self.project, minutes: self.minutes }])
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().schema(schema()).temporary().await?;
    // What the first two releases would have left in the store.
    app.append([TimeBookedV1 { project: Some(7), hours: 8 }], None).await?;
    app.append([TimeBookedV2 { project: Some(7), minutes: 90 }], None).await?;

    let book = |minutes| app.execute(BookTime { project: ProjectId(7), minutes });
    println!("refused: {}", book(45).await.unwrap_err());
    book(30).await?;

    for (event, recorded) in app.read(bailiwick::raw::Query::all()).of::<TimeBooked>().await? {
        println!("{} is read as {event:?}", recorded.position());
    }
    println!("1 is still stored as {}", app.json(Position(1)).await?["data"]);
    Ok(app.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use bailiwick::testing::Scenario;

    use super::*;

    #[test]
    fn every_version_counts_against_the_budget() {
        Scenario::new()
            .schema(schema())
            .given([TimeBookedV1 { project: None, hours: 8 }])
            .given([TimeBookedV2 { project: None, minutes: 90 }])
            .given([TimeBooked { project: OVERHEAD, minutes: 20 }])
            .when(BookTime { project: OVERHEAD, minutes: 11 })
            .then_refused(OverBudget(10))
            .when(BookTime { project: ProjectId(7), minutes: 11 })
            .then_accepted();
    }

    #[test]
    fn main_runs() {
        main().unwrap();
    }
}
