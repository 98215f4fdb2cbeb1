//! Loading models, and keeping them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bailiwick::raw::Event;
use bailiwick::{App, Limit};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::support::bank::{A, Account, B, Book, Booked, Overdrawn, balance, bank, hooked};
use crate::support::{Gate, Place, assert_mentions, failure, refusal};

async fn deposit_ones(app: &App, account: Account, count: usize) {
    app.append(vec![Booked { account, amount: 1 }; count], None).await.unwrap();
}

#[tokio::test]
async fn each_event_is_folded_once_however_many_decisions_need_it() {
    static FOLDS: AtomicUsize = AtomicUsize::new(0);
    hooked!(Sum, Counted, |_| _ = FOLDS.fetch_add(1, SeqCst));

    let place = Place::new();
    let app = place.open(bank()).await;
    deposit_ones(&app, A, 100).await;
    deposit_ones(&app, B, 7).await;
    try_join_all((0..20).map(|_| app.execute(Counted(A, -1)).into_future())).await.unwrap();
    assert_eq!(FOLDS.load(SeqCst), 120);
    deposit_ones(&app, A, 5).await;
    assert_eq!(app.model::<Sum>(&A).await.unwrap().0, 85);
    assert_eq!(FOLDS.load(SeqCst), 125);
}

#[tokio::test]
async fn a_tiny_cache_folds_again_and_stays_right() {
    static FOLDS: AtomicUsize = AtomicUsize::new(0);
    hooked!(Sum, Counted, |_| _ = FOLDS.fetch_add(1, SeqCst));

    let place = Place::new();
    let app = place.open(bank().model_cache(1000)).await;
    for account in (0..20).map(Account) {
        app.execute(Counted(account, 3)).await.unwrap();
    }
    for account in (0..20).map(Account) {
        assert_eq!(refusal(app.execute(Counted(account, -4)).await), Overdrawn(3));
    }
    assert!(FOLDS.load(SeqCst) > 35, "most models were evicted");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_load_delays_nobody_else_and_misses_nothing() {
    static GATE: Gate = Gate::new();
    hooked!(Sum, Slow, |_| GATE.pass());

    let place = Place::new();
    let app = place.open(bank()).await;
    deposit_ones(&app, A, 1).await;
    let slow = tokio::spawn(app.execute(Slow(A, -1)).into_future());
    GATE.reached().await;
    app.execute(Book(B, 1)).await.unwrap();
    app.execute(Book(A, -1)).await.unwrap();
    GATE.open();
    assert_eq!(refusal(slow.await.unwrap()), Overdrawn(0));
    assert_eq!(balance(&app, A).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_that_falls_megabytes_behind_catches_up_from_the_log() {
    use bailiwick::{Evolve, Model, Recorded};
    static GATE: Gate = Gate::new();

    #[derive(bailiwick::Event, Serialize, Deserialize)]
    struct Scanned(#[tag] Account, String);

    #[derive(Model, Default, Clone)]
    #[model(events = Scanned, by = Account)]
    struct Scans(Vec<u64>);

    impl Evolve for Scans {
        fn evolve(&mut self, _: &Account, _: &Scanned, recorded: &Recorded) {
            GATE.pass();
            self.0.push(recorded.position().0);
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().events::<Scanned>()).await;
    let scan = || app.append([Scanned(A, "x".repeat(Limit::EventBytes.max() - 10))], None);
    scan().await.unwrap();
    let scans = tokio::spawn(app.model::<Scans>(&A).into_future());
    GATE.reached().await;
    for _ in 0..33 {
        scan().await.unwrap();
    }
    app.append([Event::new("Noted", []).tagged(&A)], None).await.unwrap();
    GATE.open();
    assert_eq!(scans.await.unwrap().unwrap().0, Vec::from_iter(1..=34));
}

#[tokio::test]
async fn a_call_that_fails_leaves_no_load_running() {
    use bailiwick::{Context, Decider, Evolve, Model, Query, Recorded};
    static FOLDS: AtomicUsize = AtomicUsize::new(0);
    hooked!(Sum, Counted, |_| _ = FOLDS.fetch_add(1, SeqCst));

    #[derive(bailiwick::Event, Serialize, Deserialize)]
    struct Undeclared;

    #[derive(Model, Default)]
    #[model(events = Undeclared)]
    struct Unloadable;

    impl Evolve for Unloadable {
        fn evolve(&mut self, (): &(), _: &Undeclared, _: &Recorded) {}
    }

    #[derive(Query)]
    #[query(_sum: Sum = A, _other: Unloadable)]
    struct Doomed;

    impl Decider for Doomed {
        type Event = Booked;
        type Error = ();

        fn decide(&self, _: Self::State<'_>, _: &Context) -> Result<Vec<Booked>, ()> {
            Err(())
        }
    }

    let place = Place::new();
    let app = place.open(bank()).await;
    deposit_ones(&app, A, 5000).await;
    for _ in 0..20 {
        assert_mentions(failure(app.execute(Doomed).await), &["is not declared"]);
    }
    app.execute(Counted(A, 0)).await.unwrap();
    assert!(FOLDS.load(SeqCst) < 10_000, "{FOLDS:?} folds are more than one load");
}
