//! Each release reads what its own code makes of the log.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};

use bailiwick::*;
use serde::{Deserialize, Serialize};

use super::{deploy, restored};
use crate::support::bank::{A, Account, B, Booked, bank};
use crate::support::sums::{Sum, book, current, sums};
use crate::support::{Gate, Place, assert_mentions, eventually, traces, until};

/// One more than is folded again at every open.
const LARGE: i64 = 100_001;

async fn status(app: &App) -> ops::ProjectionStatus {
    app.status().await.unwrap().projections.remove(0)
}

async fn book_large(app: &App) {
    book(app, [(1, 7)]).await;
    for _ in 0..20 {
        book(app, vec![(0, 1); (LARGE / 20) as usize]).await;
    }
}

#[tokio::test]
async fn a_rollback_reads_its_own_states() {
    sums!(Hundredfold, "sales", 2, |event| Ok(100 * event.amount));
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    book(&app, [(0, 2)]).await;
    let app = deploy(&place, app, bank().projection::<Hundredfold>()).await;
    book(&app, [(0, 3)]).await;
    assert_eq!(current::<Hundredfold>(&app, &A).await.0, 500);
    let app = deploy(&place, app, bank().projection::<Sum>()).await;
    assert_eq!(current::<Sum>(&app, &A).await.0, 5);
}

#[tokio::test]
async fn a_step_that_changes_without_a_version_is_noticed_before_a_read_is_answered() {
    static FACTOR: AtomicI64 = AtomicI64::new(1);
    sums!(Scaled, "scaled", 1, |event| Ok(FACTOR.load(Ordering::SeqCst) * event.amount));
    traces::start();
    let place = Place::new();
    for (factor, total) in [(1, 1), (10, 20), (1, 3)] {
        FACTOR.store(factor, Ordering::SeqCst);
        let app = place.open(bank().projection::<Scaled>()).await;
        book(&app, [(0, 1)]).await;
        assert_eq!(current::<Scaled>(&app, &A).await.0, total);
        until(async || status(&app).await.rebuilding.is_none()).await;
        assert_eq!((status(&app).await.is_unverified, status(&app).await.error), (false, None));
        app.shutdown().await.unwrap();
    }
    traces::wait_for(&[("projection", "scaled"), ("message", "and it is rebuilt")]).await;
}

#[tokio::test]
async fn keys_that_change_without_a_version_leave_no_old_rows() {
    #[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Pooled(i64);

    impl Projection for Pooled {
        const NAME: &str = "sales";
        type Event = Booked;
        type Key = Account;

        fn keys(_: &Booked, _: &Recorded) -> impl IntoIterator<Item = Account> {
            [A]
        }

        fn step(&mut self, _: &Account, event: &Booked, _: &Recorded) -> Result<(), BoxError> {
            self.0 += event.amount;
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    book(&app, [(0, 1), (1, 2)]).await;
    current::<Sum>(&app, &B).await;
    let app = deploy(&place, app, bank().projection::<Pooled>()).await;
    assert_eq!(current::<Pooled>(&app, &B).await, Pooled(0));
    assert_eq!(app.views::<Pooled>().current().await.unwrap(), [(A, Pooled(3))]);
}

#[tokio::test]
async fn new_code_that_fails_on_an_old_event_stops_there() {
    sums!(Strict, "sales", 1, |event| Ok(u8::try_from(event.amount)?.into()));
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    book(&app, [(0, -1)]).await;
    book(&app, [(0, 5)]).await;
    current::<Sum>(&app, &A).await;
    let app = deploy(&place, app, bank().projection::<Strict>()).await;
    let read = app.view::<Strict>(&A).current().timeout(crate::support::PATIENCE).await;
    assert!(matches!(read, Err(Error::Stopped { position: Position(1), .. })), "{read:?}");
    let app = deploy(&place, app, bank().projection::<Sum>()).await;
    assert_eq!(current::<Sum>(&app, &A).await, Sum(4));
}

#[tokio::test]
async fn a_fold_that_differs_again_is_reported_as_not_deterministic() {
    static STEPS: AtomicI64 = AtomicI64::new(0);
    sums!(Drifting, "drifting", 1, |_| Ok(STEPS.fetch_add(1, Ordering::SeqCst)));
    let place = Place::new();
    let app = place.open(bank().projection::<Drifting>()).await;
    book(&app, [(1, 1)]).await;
    current::<Drifting>(&app, &B).await;
    let app = deploy(&place, app, bank().projection::<Drifting>()).await;
    let error = eventually(async || status(&app).await.error).await;
    assert_mentions(error, &["not deterministic", "first at the key 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_states_serve_while_they_are_checked_and_a_rollback_only_catches_up() {
    static GATE: Gate = Gate::new();
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    sums!(First, "sales", 1, |event| {
        STEPS.fetch_add(1, Ordering::Relaxed);
        Ok(event.amount)
    });
    sums!(Second, "sales", 2, |event| Ok(-event.amount));
    sums!(Mended, "sales", 1, |event| {
        if event.account == B {
            GATE.pass();
            return Ok(0);
        }
        Ok(event.amount)
    });
    let place = Place::new();
    let app = place.open(bank().projection::<First>()).await;
    book_large(&app).await;
    assert_eq!(current::<First>(&app, &B).await.0, 7);
    let app = deploy(&place, app, bank().projection::<Second>()).await;
    book(&app, [(0, 1)]).await;
    assert_eq!(current::<Second>(&app, &A).await.0, -LARGE);

    STEPS.store(0, Ordering::Relaxed);
    let app = deploy(&place, app, bank().projection::<First>()).await;
    assert_eq!(current::<First>(&app, &A).await.0, LARGE);
    assert_eq!((STEPS.load(Ordering::Relaxed), status(&app).await.rebuilding), (1, None));

    let app = deploy(&place, app, bank().projection::<Mended>()).await;
    GATE.reached().await;
    assert_eq!(current::<Mended>(&app, &B).await.0, 7);
    assert!(status(&app).await.is_unverified);
    GATE.open();
    until(async || !status(&app).await.is_unverified).await;
    assert_eq!(current::<Mended>(&app, &B).await.0, 0);
    assert_eq!(current::<Mended>(&app, &A).await.0, LARGE);
}

#[tokio::test]
async fn a_skip_outlasts_a_restore_after_an_upcaster_has_changed() {
    #[derive(Event, Serialize, Deserialize)]
    struct Paid(i64);

    sums!(Picky, "picky", 1, |event| Ok(u8::try_from(event.amount)?.into()));
    // The witness comes out the same under both upcasters, so only the audit tells them apart.
    let release = |factor: i64| {
        let upcast = move |Paid(amount)| Booked { account: A, amount: amount * factor };
        App::builder().schema(Schema::new().upcast(upcast)).projection::<Picky>()
    };
    let place = Place::new();
    let app = place.open(App::builder().events::<Paid>()).await;
    for amount in [0, 200, 3] {
        app.append([Paid(amount)], None).await.unwrap();
    }
    let app = deploy(&place, app, release(1)).await;
    let app = deploy(&place, app, release(2)).await;
    until(async || app.projector("picky").unwrap().skip(Position(2)).await.is_ok()).await;
    assert_eq!(current::<Picky>(&app, &A).await.0, 6);

    let place = restored(&app).await;
    let copy = place.open(release(2)).await;
    assert_eq!(current::<Picky>(&copy, &A).await.0, 6);
    assert_eq!(status(&copy).await.skipped[0].position, Position(2));
}
