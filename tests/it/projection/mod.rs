//! Promise 11: a read model equals the fold of the log up to its checkpoint, or says why not.

mod failing;
mod indexes;
mod list_options;
mod listing;
mod lookups;
mod rebuilding;
mod shared_scan;

use std::time::Duration;

use bailiwick::*;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use crate::support::bank::{A, Account, B, Book, Booked, bank};
use crate::support::sums::{Sum, Trail, assert_views_equal_the_log, book, current, sums};
use crate::support::{PATIENCE, Place, assert_mentions, never, soon, traces};

#[tokio::test]
async fn a_view_waits_for_a_receipt() {
    let place = Place::new();
    let app = place.open(App::builder().projection::<Sum>()).await;
    assert_eq!(app.view::<Sum>(&A).timeout(PATIENCE).await.unwrap(), Sum(0));
    for total in 1..=50 {
        let receipt = app.execute(Book(A, 1)).await.unwrap();
        assert_eq!(app.view::<Sum>(&A).after(&receipt).await.unwrap(), Sum(total));
    }
    let rate = 3;
    assert_eq!(app.view::<Sum>(&A).map(|sum| sum.0 * rate).await.unwrap(), 150);

    let early = app.view::<Sum>(&A).after(Position(51)).timeout(Duration::from_millis(20)).await;
    assert!(
        matches!(early, Err(Error::TimedOut { position: Position(50), wanted: Position(51), .. })),
        "{early:?}"
    );
    assert_mentions(app.view::<Trail>(&A).await.unwrap_err(), &["sales2", ".projection("]);
}

#[tokio::test]
async fn a_restart_resumes_and_applies_nothing_twice() {
    sums!(Counted, "counted", 1, |event| Ok(event.amount));
    traces::start();
    let place = Place::new();
    for round in 1..=3 {
        let app = place.open(bank().projection::<Counted>()).await;
        book(&app, [(0, 5), (1, 7)]).await;
        assert_eq!(current::<Counted>(&app, &A).await, Counted(5 * round));
        app.shutdown().await.unwrap();
        assert!(matches!(app.view::<Counted>(&A).await, Err(Error::Closed)));
    }
    traces::assert_never_mended("counted");
}

#[tokio::test]
async fn random_appends_reopens_and_rebuilds_leave_a_fresh_fold() {
    traces::start();
    let (place, mut rng) = (Place::new(), fastrand::Rng::with_seed(4));
    for _ in 0..6 {
        let app = place.open(bank().projection::<Sum>().projection::<Trail>()).await;
        for _ in 0..30 {
            match rng.u8(..10) {
                0 => app.projector("sales").unwrap().rebuild().await.unwrap(),
                1 => assert_views_equal_the_log(&app).await,
                2 => soon(app.projector("sales2").unwrap().verify()).await.unwrap(),
                _ => {
                    _ = book(
                        &app,
                        (0..rng.u8(1..20))
                            .map(|_| (rng.u32(..30), rng.i64(-9..9)))
                            .collect::<Vec<_>>(),
                    )
                    .await;
                }
            }
        }
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn one_state_joins_several_tags_in_log_order() {
    #[derive(Default, Clone, Serialize, Deserialize)]
    struct Joined(Vec<i64>);

    impl Projection for Joined {
        const NAME: &str = "joined";
        type Event = Booked;
        type Key = ();

        fn query() -> raw::Query {
            raw::Query::tag(&B).or(raw::Query::tag(&A))
        }

        fn keys(_: &Booked, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [(), ()]
        }

        fn step(&mut self, (): &(), event: &Booked, _: &Recorded) -> Result<(), BoxError> {
            self.0.push(event.amount);
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().projection::<Joined>()).await;
    book(&app, [(0, 1), (2, 2), (1, 3), (0, 4)]).await;
    assert_eq!(current::<Joined>(&app, &()).await.0, [1, 3, 4]);
}

#[tokio::test]
async fn a_wait_passes_events_of_other_types() {
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    book(&app, [(0, 1)]).await;
    let others = app.append(vec![raw::Event::new("Other", []); 10_000], None).await.unwrap();
    assert_eq!(app.view::<Sum>(&A).after(&others).timeout(PATIENCE).await.unwrap(), Sum(1));
    let status = &app.status().await.unwrap().projections[0];
    assert_eq!((status.position, status.lag, &status.error), (Position(10_001), 0, &None));
}

#[tokio::test]
async fn a_watch_sees_changes_of_its_key_only() {
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    let mut changes = app.view::<Sum>(&A).timeout(PATIENCE).watch();
    assert_eq!(changes.next().await.unwrap().unwrap(), Sum(0));
    book(&app, [(1, 9)]).await;
    never(changes.next()).await;
    book(&app, [(0, 2), (0, 3)]).await;
    assert_eq!(soon(changes.next()).await.unwrap().unwrap(), Sum(5));
    app.shutdown().await.unwrap();
    assert!(matches!(soon(changes.next()).await, Some(Err(Error::Closed))));
    assert!(changes.next().await.is_none());
}

#[tokio::test]
async fn states_outgrow_memory() {
    #[derive(Default, Clone, Serialize, Deserialize)]
    struct Padded(i64, String);

    impl Projection for Padded {
        const NAME: &str = "padded";
        type Event = Booked;
        type Key = Account;

        fn keys(event: &Booked, _: &Recorded) -> impl IntoIterator<Item = Account> {
            [event.account]
        }

        fn step(&mut self, _: &Account, event: &Booked, _: &Recorded) -> Result<(), BoxError> {
            *self = Self(self.0 + event.amount, " ".repeat(100_000));
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().projection::<Padded>()).await;
    for _ in 0..2 {
        book(&app, (0..250).map(|account| (account, account.into()))).await;
        // A verification stores the states, and with that they leave memory.
        soon(app.projector("padded").unwrap().verify()).await.unwrap();
    }
    book(&app, [(7, 1)]).await;
    assert_eq!(
        (
            current::<Padded>(&app, &Account(7)).await.0,
            current::<Padded>(&app, &Account(249)).await.0
        ),
        (15, 498)
    );
    let page = app.views::<Padded>().from(&Account(6)).limit(3).await.unwrap();
    assert_eq!(
        page.iter().map(|(key, state)| (key.0, state.0)).collect::<Vec<_>>(),
        [(6, 12), (7, 15), (8, 16)]
    );
}

#[tokio::test]
async fn a_name_is_registered_once() {
    sums!(Twin, "sales", 1, |_| Ok(1));
    let opened = bank().projection::<Sum>().projection::<Twin>().temporary().await;
    assert_mentions(opened.unwrap_err(), &["projection `sales`", "twice"]);
}
