//! A step that fails stops its projection, and nothing else.

use std::sync::atomic::{AtomicBool, Ordering};

use bailiwick::*;
use serde::{Deserialize, Deserializer, Serialize};

use crate::support::bank::{A, Account, B, Booked, bank};
use crate::support::sums::{Sum, book, current, sums};
use crate::support::{PATIENCE, Place, assert_mentions, soon};

/// The position and the cause that a waiting view reports.
async fn stopped<P: Projection>(app: &App, key: &P::Key) -> (u64, String) {
    match app.view::<P>(key).current().timeout(PATIENCE).await.err() {
        Some(Error::Stopped { position, cause, .. }) => (position.0, cause),
        other => panic!("it has not stopped: {other:?}"),
    }
}

#[tokio::test]
async fn a_skipped_event_leaves_no_trace_but_its_report() {
    #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
    struct Picky(i64);

    impl Projection for Picky {
        const NAME: &str = "picky";
        type Event = Booked;
        type Key = Account;

        fn keys(event: &Booked, _: &Recorded) -> impl IntoIterator<Item = Account> {
            [event.account]
        }

        fn step(&mut self, _: &Account, event: &Booked, _: &Recorded) -> Result<(), BoxError> {
            self.0 += event.amount;
            if event.amount == 13 { Err("unlucky".into()) } else { Ok(()) }
        }
    }

    let place = Place::new();
    let builder = || bank().projection::<Picky>().projection::<Sum>();
    let app = place.open(builder()).await;
    book(&app, [(1, 4)]).await;
    book(&app, [(0, 10), (1, 13), (0, 1)]).await;

    assert_eq!(stopped::<Picky>(&app, &A).await, (3, "unlucky".into()));
    assert!(matches!(app.view::<Picky>(&B).await, Err(Error::Stopped { .. })));
    assert!(matches!(app.views::<Picky>().await, Err(Error::Stopped { .. })));
    assert_eq!(current::<Sum>(&app, &B).await, Sum(17));
    let projector = app.projector("picky").unwrap();
    let status = projector.status().await.unwrap();
    assert_eq!((status.failed_at, status.error.as_deref()), (Some(Position(3)), Some("unlucky")));
    assert!(status.lag >= 3, "{status:?}");

    assert_mentions(projector.skip(Position(2)).await.unwrap_err(), &["not stopped at position 2"]);
    projector.skip(Position(3)).await.unwrap();
    assert_eq!(
        (current::<Picky>(&app, &A).await, current::<Picky>(&app, &B).await),
        (Picky(11), Picky(4))
    );
    app.shutdown().await.unwrap();

    let app = place.open(builder()).await;
    let projector = app.projector("picky").unwrap();
    projector.rebuild().await.unwrap();
    soon(projector.verify()).await.unwrap();
    let skipped = projector.status().await.unwrap().skipped;
    assert_eq!(
        skipped.iter().map(|skip| (skip.position.0, &*skip.cause)).collect::<Vec<_>>(),
        [(3, "unlucky")]
    );
}

#[tokio::test]
async fn a_panic_stops_the_projection_until_it_is_retried() {
    static IS_BROKEN: AtomicBool = AtomicBool::new(true);
    sums!(Fragile, "fragile", 1, |event| {
        assert!(event.amount != 2 || !IS_BROKEN.load(Ordering::Relaxed), "broken");
        Ok(event.amount)
    });
    let place = Place::new();
    let app = place.open(bank().projection::<Fragile>()).await;
    current::<Fragile>(&app, &A).await;
    for amount in 1..=3 {
        book(&app, [(0, amount)]).await;
    }
    let projector = app.projector("fragile").unwrap();
    for _ in 0..2 {
        assert_eq!(stopped::<Fragile>(&app, &A).await, (2, "panicked: broken".into()));
        assert_eq!(projector.status().await.unwrap().position, Position(1));
        projector.retry().await.unwrap();
    }
    stopped::<Fragile>(&app, &A).await;
    IS_BROKEN.store(false, Ordering::Relaxed);
    projector.retry().await.unwrap();
    assert_eq!(current::<Fragile>(&app, &A).await, Fragile(6));
}

#[tokio::test]
async fn an_event_that_cannot_be_decoded_is_named_by_every_reader() {
    static IS_STRICT: AtomicBool = AtomicBool::new(false);

    #[derive(Event, Debug, Serialize, Deserialize)]
    struct Counted(#[serde(deserialize_with = "odd")] u8);

    fn odd<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
        let number = u8::deserialize(deserializer)?;
        if number == 2 && IS_STRICT.load(Ordering::Relaxed) {
            Err(serde::de::Error::custom("even"))
        } else {
            Ok(number)
        }
    }

    #[derive(Default, Clone, Serialize, Deserialize)]
    struct Total(u8);

    impl Projection for Total {
        const NAME: &str = "total";
        type Event = Counted;
        type Key = ();

        fn keys(_: &Counted, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }

        fn step(&mut self, (): &(), event: &Counted, _: &Recorded) -> Result<(), BoxError> {
            self.0 += event.0;
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().events::<Counted>()).await;
    for number in 1..=3 {
        app.append([Counted(number)], None).await.unwrap();
    }
    app.shutdown().await.unwrap();
    IS_STRICT.store(true, Ordering::Relaxed);

    let builder = App::builder().projection::<Total>().group(Group::<Counted>::new("jobs"));
    let app = place.open(builder.start("jobs", Start::Beginning)).await;
    assert_eq!(stopped::<Total>(&app, &()).await.0, 2);

    let batches: Vec<_> =
        soon(futures_util::StreamExt::collect(app.subscribe(raw::Query::all()).of::<Counted>()))
            .await;
    assert!(
        matches!(
            &batches[..],
            [
                Ok(Batch { position: Position(1), .. }),
                Err(Error::Unreadable { position: Position(2), .. })
            ]
        ),
        "{batches:?}"
    );

    let consumer = app.consumer::<Counted>("jobs").unwrap();
    let (mut first, mut error) = (None, None);
    while first.is_none() || error.is_none() {
        match soon(consumer.next()).await {
            Ok(delivery) => first = delivery,
            Err(failure) => error = Some(failure),
        }
    }
    assert!(matches!(
        (first.unwrap().event().0, error),
        (1, Some(Error::Unreadable { position: Position(2), .. }))
    ));
}

#[tokio::test]
async fn a_state_that_cannot_be_read_back_is_not_stored() {
    #[derive(Default, Clone, Serialize, Deserialize)]
    struct Loose {
        extra: serde_json::Value,
    }

    impl Projection for Loose {
        const NAME: &str = "loose";
        type Event = Booked;
        type Key = ();

        fn keys(_: &Booked, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }

        fn step(&mut self, (): &(), event: &Booked, _: &Recorded) -> Result<(), BoxError> {
            self.extra = event.amount.into();
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().projection::<Loose>()).await;
    book(&app, [(0, 1)]).await;
    assert_mentions(
        soon(app.projector("loose").unwrap().verify()).await.unwrap_err(),
        &["state.extra", "self-describing"],
    );
}

#[tokio::test]
async fn a_rebuild_cures_a_state_that_has_gone_bad_and_a_failed_verification_stops_nothing() {
    static IS_SOURED: AtomicBool = AtomicBool::new(true);

    #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
    struct Sour(i64, bool);

    impl Projection for Sour {
        const NAME: &str = "sour";
        type Event = Booked;
        type Key = ();

        fn keys(_: &Booked, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }

        fn step(&mut self, (): &(), event: &Booked, _: &Recorded) -> Result<(), BoxError> {
            assert!(!self.1, "soured");
            *self = Self(self.0 + event.amount, IS_SOURED.load(Ordering::Relaxed));
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().projection::<Sour>()).await;
    let projector = app.projector("sour").unwrap();
    book(&app, [(0, 1)]).await;
    current::<Sour>(&app, &()).await;
    book(&app, [(0, 2)]).await;
    assert_eq!(stopped::<Sour>(&app, &()).await.0, 2);
    IS_SOURED.store(false, Ordering::Relaxed);
    projector.rebuild().await.unwrap();
    assert_eq!(current::<Sour>(&app, &()).await, Sour(3, false));

    IS_SOURED.store(true, Ordering::Relaxed);
    assert!(matches!(
        soon(projector.verify()).await,
        Err(Error::Stopped { position: Position(2), .. })
    ));
    assert_eq!(app.view::<Sour>(&()).await.unwrap(), Sour(3, false));
}
