//! An hourly rate over effective time: checked in a decision, and read as known now and earlier.

use bailiwick::timeline::{Action, Change, Keyed, Timeline};
use bailiwick::{App, Context, Decider, Event, Query, Tag};
use jiff::civil::{Date, date};
use serde::{Deserialize, Serialize};

#[derive(Tag, Debug, Clone, Copy, Serialize, Deserialize)]
struct Employee(u32);

#[derive(Event, Debug, Clone, Serialize, Deserialize)]
enum Employment {
    Hired {
        #[tag]
        employee: Employee,
        from: Date,
        rate: u32,
    },
    Raised {
        #[tag]
        employee: Employee,
        from: Date,
        by: u32,
    },
}

impl Change for Employment {
    type Time = Date;
    type Value = u32;

    fn action(&self) -> Action<'_, Date, u32> {
        match self {
            Self::Hired { from, rate, .. } => Action::create(*from, *rate),
            Self::Raised { from, by, .. } => Action::update(*from, move |rate| *rate += by),
        }
    }
}

impl Keyed for Employment {
    type Key = Employee;
    const NAME: &str = "rates";
}

#[derive(Query)]
#[query(rates: Timeline<Employment> = self.employee)]
struct Raise {
    employee: Employee,
    from: Date,
    by: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not employed on that day")]
struct NotEmployed;

impl Decider for Raise {
    type Event = Employment;
    type Error = NotEmployed;

    fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<Employment>, NotEmployed> {
        let Self { employee, from, by } = *self;
        state.rates.value_at(from).ok_or(NotEmployed)?;
        Ok(vec![Employment::Raised { employee, from, by }])
    }
}

const EMPLOYEE: Employee = Employee(1);
const HIRED: Employment =
    Employment::Hired { employee: EMPLOYEE, from: date(2026, 1, 1), rate: 60 };

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().projection::<Timeline<Employment>>().temporary().await?;
    let payday = app.append([HIRED], None).await?;
    let raise = app.execute(Raise { employee: EMPLOYEE, from: date(2026, 2, 15), by: 5 }).await?;

    let rates = app.view::<Timeline<Employment>>(&EMPLOYEE).after(&raise).await?;
    let day = date(2026, 2, 20);
    let (then, now) = (rates.as_known(&payday).value_at(day), rates.value_at(day));
    println!("the rate on {day}: {then:?} as known on payday, and {now:?} as known now");
    println!("what has changed since: {:?}", rates.diff(&payday, &raise));
    anyhow::ensure!((then, now) == (Some(60), Some(65)));
    Ok(app.shutdown().await?)
}

#[test]
fn a_raise_cannot_precede_the_hire() {
    let early = Raise { employee: EMPLOYEE, from: date(2025, 12, 31), by: 5 };
    bailiwick::testing::Scenario::new().given([HIRED]).when(early).then_refused(NotEmployed);
}

#[test]
fn it_runs() -> anyhow::Result<()> {
    main()
}
