//! A query that names a type which can never reach it is refused, and does not just find nothing.

use bailiwick::raw::{Condition, Query};
use bailiwick::*;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{generation, open, written};
use crate::support::bank::{A, Booked, bank};
use crate::support::log::{head, positions};
use crate::support::{Place, assert_mentions, failure, refusal};

generation!(past {
    #[derive(Event)] pub struct Transferred(pub i64);
    #[derive(Event)] pub struct Sent(pub i64);
    #[derive(Event)] pub struct Pinged;
});

fn schema() -> Schema {
    Schema::new()
        .upcast(|old: past::Transferred| past::Sent(old.0))
        .upcast(|old: past::Sent| Booked { account: A, amount: old.0 })
        .discard::<past::Pinged>()
}

const NAMES: [&str; 3] = ["Transferred", "Pinged", "Boked"];

/// A projection and a handler whose query names `Booked` and one of [`NAMES`].
#[derive(Default, Clone, Serialize, Deserialize)]
struct Naming<const NAME: usize>;

impl<const NAME: usize> Projection for Naming<NAME> {
    const NAME: &str = "naming";
    type Event = Booked;
    type Key = ();

    fn query() -> Query {
        Query::types(["Booked"]).or(Query::types([NAMES[NAME]]))
    }

    fn keys(_: &Booked, _: &Recorded) -> impl IntoIterator<Item = ()> {
        [()]
    }

    fn step(&mut self, (): &(), _: &Booked, _: &Recorded) -> Result<(), BoxError> {
        Ok(())
    }
}

#[async_trait]
impl<const NAME: usize> Handler for Naming<NAME> {
    type Event = Booked;

    fn query(&self) -> Query {
        <Self as Projection>::query()
    }

    async fn handle(&mut self, _: &Batch<Booked>) -> Result<(), BoxError> {
        Ok(())
    }
}

async fn assert_followers_are_refused<const NAME: usize>(advice: &[&str]) {
    let place = Place::new();
    let group = Group::<Booked>::new("naming").query(<Naming<NAME> as Projection>::query());
    for builder in [
        bank().projection::<Naming<NAME>>(),
        bank().handler("naming", Naming::<NAME>),
        bank().group(group),
    ] {
        assert_mentions(builder.schema(schema()).open(&place.location).await.unwrap_err(), advice);
    }
}

#[tokio::test]
async fn a_condition_a_read_and_a_subscription_are_told_the_new_name() {
    let place = written([past::Transferred(5)]).await;
    let app = open(&place, schema()).await;
    for (name, advice) in [("Transferred", "name `Booked` instead"), ("Pinged", "is discarded")] {
        let query = || Query::types([name]);
        let condition = Condition::none_match(query());
        let errors = [
            failure(app.append([Booked { account: A, amount: 5 }], Some(condition)).await),
            app.read(query()).await.unwrap_err(),
            app.read(query()).of::<Booked>().await.unwrap_err(),
            app.subscribe(query()).try_next().await.unwrap_err(),
        ];
        errors.into_iter().for_each(|error| assert_mentions(error, &[name, advice]));
    }
    assert_eq!(head(&app).await, 1);
}

#[tokio::test]
async fn an_old_name_may_stand_beside_its_new_one() {
    let place = written([past::Transferred(5)]).await;
    let both = || Query::types(["Transferred", "Booked"]);
    let group = Group::<Booked>::new("both").query(both());
    let app = place.open(bank().schema(schema()).group(group.from_now())).await;
    assert_eq!(positions(app.read(both())).await, [1]);
    let append =
        app.append([Booked { account: A, amount: 5 }], Some(Condition::none_match(both())));
    assert_eq!(refusal(append.await).position, Position(1));
}

#[tokio::test]
async fn a_follower_that_names_an_old_type_is_refused_at_open() {
    assert_followers_are_refused::<0>(&["`Transferred`", "name `Booked` instead"]).await;
    assert_followers_are_refused::<1>(&["`Pinged`", "is discarded"]).await;
}

#[tokio::test]
async fn a_follower_that_names_a_type_outside_its_set_is_refused_at_open() {
    assert_followers_are_refused::<2>(&["names `Boked`", "has only `Booked`"]).await;
}

#[tokio::test]
async fn a_typed_read_or_subscription_must_name_some_type_of_its_set() {
    let place = written([Booked { account: A, amount: 5 }]).await;
    let app = place.open(bank()).await;
    let other = || Query::types(["Boked"]);
    assert_mentions(app.read(other()).of::<Booked>().await.unwrap_err(), &["names `Boked`"]);
    let error = app.subscribe(other()).of::<Booked>().try_next().await.unwrap_err();
    assert_mentions(error, &["names `Boked`"]);

    let wider = || Query::types(["Booked", "Noted"]);
    assert_eq!(positions(app.read(wider()).of::<Booked>()).await, [1]);
    let batch = app.subscribe(wider()).of::<Booked>().try_next().await.unwrap().unwrap();
    assert_eq!(batch.position, Position(1));
}
