//! Projections of the bank.

use bailiwick::*;
use serde::{Deserialize, Serialize};

use super::bank::{Account, Booked};
use super::{PATIENCE, traces};

/// Declares a projection `$type(i64)` of each account's sum. `$add` gives what an event adds.
macro_rules! sums {
    ($type:ident, $name:literal, $version:literal, $add:expr) => {
        #[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $type(pub i64);

        impl bailiwick::Projection for $type {
            const NAME: &str = $name;
            const VERSION: u32 = $version;
            type Event = Booked;
            type Key = Account;

            fn keys(event: &Booked, _: &bailiwick::Recorded) -> impl IntoIterator<Item = Account> {
                [event.account]
            }

            fn step(
                &mut self,
                _: &Account,
                event: &Booked,
                _: &bailiwick::Recorded,
            ) -> Result<(), bailiwick::BoxError> {
                let add: fn(&Booked) -> Result<i64, bailiwick::BoxError> = $add;
                self.0 += add(event)?;
                Ok(())
            }
        }
    };
}
pub(crate) use sums;

sums!(Sum, "sales", 1, |event| Ok(event.amount));

/// Every position that it has been stepped with, so that a gap or a repeat shows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trail(pub Vec<u64>);

impl Projection for Trail {
    const NAME: &str = "sales2";
    type Event = Booked;
    type Key = Account;

    fn keys(event: &Booked, _: &Recorded) -> impl IntoIterator<Item = Account> {
        [event.account]
    }

    fn step(&mut self, _: &Account, _: &Booked, recorded: &Recorded) -> Result<(), BoxError> {
        self.0.push(recorded.position().0);
        Ok(())
    }
}

/// Appends these amounts together.
pub async fn book(app: &App, bookings: impl IntoIterator<Item = (u32, i64)>) -> Position {
    let events =
        bookings.into_iter().map(|(account, amount)| Booked { account: Account(account), amount });
    app.append(events, None).await.unwrap().position
}

pub async fn current<P: Projection>(app: &App, key: &P::Key) -> P {
    app.view(key).current().timeout(PATIENCE).await.unwrap()
}

/// Requires `Sum` and `Trail` to equal a fold of the log, which nobody may be appending to.
pub async fn assert_views_equal_the_log(app: &App) {
    let mut folded = std::collections::BTreeMap::<Account, (Sum, Trail)>::new();
    for (event, recorded) in app.read(raw::Query::all()).of::<Booked>().await.unwrap() {
        let (sum, trail) = folded.entry(event.account).or_default();
        sum.0 += event.amount;
        trail.0.push(recorded.position().0);
    }
    let (sums, trails): (Vec<_>, Vec<_>) =
        folded.into_iter().map(|(key, (sum, trail))| ((key, sum), (key, trail))).unzip();
    assert_eq!(app.views::<Sum>().current().timeout(PATIENCE).await.unwrap(), sums);
    assert_eq!(app.views::<Trail>().current().timeout(PATIENCE).await.unwrap(), trails);
    traces::assert_never_mended(Trail::NAME);
}
