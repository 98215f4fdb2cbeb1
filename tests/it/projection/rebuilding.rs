//! Rebuilding and verifying.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bailiwick::testing::Scenario;
use bailiwick::*;
use serde::{Deserialize, Serialize};

use crate::support::bank::{A, Account, B, Booked, bank};
use crate::support::child::{self, Child};
use crate::support::sums::{Sum, Trail, assert_views_equal_the_log, book, current, sums};
use crate::support::{Gate, Place, assert_mentions, panic_of, soon, until};

const BRIEFLY: Duration = Duration::from_millis(100);

async fn place_with_sums() -> Place {
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    book(&app, [(0, 1), (1, 2)]).await;
    current::<Sum>(&app, &A).await;
    app.shutdown().await.unwrap();
    place
}

#[tokio::test(flavor = "multi_thread")]
async fn the_old_states_serve_until_a_new_version_has_caught_up() {
    static GATE: Gate = Gate::new();
    sums!(Doubled, "sales", 2, |event| {
        GATE.pass();
        Ok(2 * event.amount)
    });
    let place = place_with_sums().await;
    let app = place.open(bank().projection::<Doubled>()).await;
    GATE.reached().await;
    let later = book(&app, [(0, 10)]).await;

    assert_eq!(app.view::<Doubled>(&A).await.unwrap(), Doubled(1));
    let waited = app.view::<Doubled>(&A).after(later).timeout(BRIEFLY).await;
    assert!(matches!(waited, Err(Error::Rebuilding { head: Position(3), .. })), "{waited:?}");
    assert_eq!(
        app.projector("sales").unwrap().status().await.unwrap().rebuilding,
        Some(Position::ZERO)
    );

    GATE.open();
    assert_eq!(current::<Doubled>(&app, &A).await, Doubled(22));
    assert_eq!(app.projector("sales").unwrap().status().await.unwrap().rebuilding, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn states_of_another_shape_are_never_served() {
    static GATE: Gate = Gate::new();

    /// postcard would read the stored 1 as a 2.
    #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
    struct Unsigned(u64);

    impl Projection for Unsigned {
        const NAME: &str = "sales";
        type Event = Booked;
        type Key = Account;

        fn keys(event: &Booked, _: &Recorded) -> impl IntoIterator<Item = Account> {
            (event.account == A).then_some(A)
        }

        fn step(&mut self, _: &Account, event: &Booked, _: &Recorded) -> Result<(), BoxError> {
            GATE.pass();
            self.0 += u64::try_from(event.amount)?;
            Ok(())
        }
    }

    let place = place_with_sums().await;
    let app = place.open(App::builder().projection::<Unsigned>()).await;
    GATE.reached().await;
    assert!(matches!(
        app.view::<Unsigned>(&A).timeout(BRIEFLY).await,
        Err(Error::Rebuilding { .. })
    ));
    GATE.open();
    current::<Unsigned>(&app, &A).await;
    assert_eq!(app.views::<Unsigned>().await.unwrap(), [(A, Unsigned(1))]);
}

#[tokio::test]
async fn a_changed_upcaster_rebuilds_and_reaches_every_reader() {
    #[derive(Event, Serialize, Deserialize)]
    struct Paid(i64);

    let place = Place::new();
    let app = place.open(App::builder().events::<Paid>()).await;
    app.append([Paid(5)], None).await.unwrap();
    app.shutdown().await.unwrap();
    for factor in [1, 100] {
        let schema =
            Schema::new().upcast(move |old: Paid| Booked { account: B, amount: old.0 * factor });
        let app = place.open(App::builder().schema(schema).projection::<Sum>()).await;
        until(async || current::<Sum>(&app, &B).await == Sum(5 * factor)).await;

        let batch = soon(futures_util::StreamExt::next(
            &mut app.subscribe(raw::Query::tag(&B)).of::<Booked>(),
        ))
        .await;
        assert_eq!(batch.unwrap().unwrap().events[0].0, Booked { account: B, amount: 5 * factor });
        app.shutdown().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_during_a_rebuild_is_harmless_and_spares_a_projection_of_a_longer_name() {
    let builder = || bank().projection::<Sum>().projection::<Trail>();
    if let Some(role) = child::role() {
        let app = builder().open(&role[0]).await.unwrap();
        for round in 0.. {
            book(&app, (0..500).map(|account| (account, 1))).await;
            app.projector("sales").unwrap().rebuild().await.unwrap();
            child::say(round);
        }
    }
    let place = Place::new();
    let mut child = Child::spawn(&[&place.location]);
    while child.next().await.unwrap() != "20" {}
    child.kill().await;

    let app = place.open(builder()).await;
    app.projector("sales").unwrap().rebuild().await.unwrap();
    book(&app, [(0, 1)]).await;
    assert_views_equal_the_log(&app).await;
    until(async || app.projector("sales").unwrap().status().await.unwrap().rebuilding.is_none())
        .await;
    assert_views_equal_the_log(&app).await;
}

sums!(Clocked, "clocked", 1, |event| Ok(if event.account == A {
    1
} else {
    Timestamp::now().as_microsecond()
}));

#[derive(Default, Clone, Serialize, Deserialize)]
struct Hashed(HashMap<i64, HashSet<i64>>);

impl Projection for Hashed {
    const NAME: &str = "hashed";
    type Event = Booked;
    type Key = ();

    fn keys(_: &Booked, _: &Recorded) -> impl IntoIterator<Item = ()> {
        [()]
    }

    fn step(&mut self, (): &(), event: &Booked, _: &Recorded) -> Result<(), BoxError> {
        self.0.entry(event.amount % 10).or_default().insert(event.amount);
        Ok(())
    }
}

#[tokio::test]
async fn verifying_names_the_first_key_that_differs_and_ignores_hash_order() {
    let bookings = || (0..100).map(|amount| Booked { account: Account(amount as u32 % 3), amount });
    let place = Place::new();
    let app = place.open(bank().projection::<Clocked>().projection::<Hashed>()).await;
    app.append(bookings(), None).await.unwrap();
    soon(app.projector("hashed").unwrap().verify()).await.unwrap();
    let differs = soon(app.projector("clocked").unwrap().verify()).await;
    assert!(matches!(&differs, Err(Error::Differs { key, .. }) if key == "1"), "{differs:?}");

    let mut scenario = Scenario::new().given(bookings()).verify::<Hashed>();
    assert_eq!(scenario.view::<Clocked>(&A), Clocked(34));
    assert_mentions(panic_of(|| scenario.verify::<Clocked>()), &["clocked", "first at the key 1"]);
}
