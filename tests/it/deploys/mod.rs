//! Promise 13, case by case: a deploy loses no work, and changes no answer in silence.
//! The tests in `releases` draw such cases at random.

mod format_1;
mod groups;
mod indexes;
mod names;
mod projections;
#[cfg(feature = "postgres")]
mod side_by_side;
mod timers;

use bailiwick::*;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::support::Place;
use crate::support::bank::{Account, Booked, bank};

/// Stops one release, and starts the next.
async fn deploy(place: &Place, running: App, next: Builder) -> App {
    running.shutdown().await.unwrap();
    place.open(next).await
}

/// A new store with a backup of this app.
async fn restored(app: &App) -> Place {
    let place = Place::new();
    let file = NamedTempFile::new().unwrap();
    app.inspector().export(file.path(), |_, _| {}).await.unwrap();
    ops::verify_backup(file.path(), |_, _| {}).await.unwrap();
    ops::import(&place.location, file.path(), |_, _| {}).await.unwrap();
    place
}

#[derive(Event, Debug, Serialize, Deserialize)]
pub struct Returned {
    #[tag]
    account: Account,
    amount: i64,
}

#[derive(Query)]
#[query()]
pub struct Refund(Account, i64);

impl Decider for Refund {
    type Event = Booked;
    type Error = &'static str;

    fn decide(&self, _: State<'_, Self>, _: &Context) -> Result<Vec<Booked>, &'static str> {
        let refund = Booked { account: self.0, amount: self.1 };
        if self.1 > 0 { Ok(vec![refund]) } else { Err("nothing to refund") }
    }
}

fn refunding(group: Group<Returned>) -> Builder {
    bank().reaction(group, |event, _| Some(Refund(event.account, event.amount)))
}

/// A later release splits it into a `Returned` for each amount.
#[derive(Event, Debug, Serialize, Deserialize)]
struct ReturnedTwo(#[tag] Account, [i64; 2]);

fn splitting() -> Schema {
    Schema::new()
        .split(|ReturnedTwo(account, amounts)| amounts.map(|amount| Returned { account, amount }))
}
