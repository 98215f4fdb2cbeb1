//! Deciders and models that could not run are refused at open, and in the test kit.

use bailiwick::testing::Scenario;
use bailiwick::*;
use serde::{Deserialize, Serialize};

use super::{only, refused};
use crate::reaction::{Charge, Fee};
use crate::support::bank::{A, Account, Balance, Book, Booked, bank};
use crate::support::{Place, assert_mentions, panic_of};

#[derive(Event, Debug, Serialize, Deserialize)]
struct Ordered;

/// It asks for its model only sometimes.
#[derive(Query)]
#[query(balance: Option<Balance> = self.0)]
struct Order(Option<Account>);

impl Decider for Order {
    type Event = Ordered;
    type Error = &'static str;

    fn decide(&self, _: Self::State<'_>, _: &Context) -> Result<Vec<Ordered>, &'static str> {
        Ok(vec![Ordered])
    }
}

fn with_retractions() -> Schema {
    only::<Ordered>().events::<Retracted<Booked>>()
}

const OVERLOOKS: [&str; 2] = ["Balance` cannot be used", "would overlook its retractions"];

#[tokio::test]
async fn a_registered_decider_or_model_is_checked_at_open() {
    let place = Place::new();
    assert_mentions(refused(&place, with_retractions().decider::<Order>()).await, &OVERLOOKS);
    assert_mentions(refused(&place, with_retractions().model::<Balance>()).await, &OVERLOOKS);
    let message = refused(&place, only::<Ordered>().decider::<Order>()).await;
    assert_mentions(message, &["Balance` cannot be used", "`Booked` (version 1) is not declared"]);
    let error = bank().decider::<Order>().open(&place.location).await.unwrap_err();
    assert_mentions(error, &["Order` cannot be used", "`Ordered` (version 1) is not declared"]);

    let app = place.open(bank().decider::<Order>().events::<Ordered>()).await;
    app.execute(Order(Some(A))).await.unwrap();
}

#[tokio::test]
async fn the_commands_of_reactions_and_timers_are_checked_at_open() {
    let place = Place::new();
    let billing =
        || App::builder().reaction(Group::new("billing"), |_: &Ordered, _| Some(Charge(A, 1)));
    let fees = || App::builder().timer::<Fee>();
    for builder in [billing, fees] {
        let error = builder().open(&place.location).await.unwrap_err();
        assert_mentions(error, &["Charge` cannot be used", "`Booked` (version 1) is not declared"]);
        let error = builder().schema(with_retractions()).open(&place.location).await.unwrap_err();
        assert_mentions(error, &OVERLOOKS);
    }
}

#[test]
fn a_scenario_with_the_apps_schema_fails_where_the_app_would() {
    let scenario =
        |schema| Scenario::new().schema(schema).given([Booked { account: A, amount: 1 }]);
    let undeclared = ["`Booked` (version 1) is not declared"];
    assert_mentions(panic_of(|| scenario(only::<Ordered>()).when(Book(A, 1))), &undeclared);
    assert_mentions(panic_of(|| scenario(only::<Ordered>()).model::<Balance>(&A)), &undeclared);
    assert_mentions(panic_of(|| scenario(with_retractions()).when(Order(None))), &OVERLOOKS);
    scenario(only::<Ordered>().events::<Booked>()).when(Order(Some(A))).then([Ordered]);
    // A schema of upcasters alone leaves the other types to be declared as they are met.
    scenario(Schema::new().discard::<Ordered>()).when(Book(A, -1)).then_accepted();
}
