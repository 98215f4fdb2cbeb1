//! Slow deciders, slow models and callers who give up must not stop everybody else.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use bailiwick::*;
use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use crate::support::bank::{A, Account, B, Book, Booked, Overdrawn, balance, bank, hooked};
use crate::support::{Gate, PATIENCE, Place, assert_mentions, refusal, soon, until};

const MS: Duration = Duration::from_millis(1);

async fn deposit_ones(app: &App, account: Account, count: usize) {
    app.append(vec![Booked { account, amount: 1 }; count], None).await.unwrap();
}

/// Runs a function, and deposits 1.
#[derive(Query)]
#[query()]
struct Dawdle(fn());

impl Decider for Dawdle {
    type Event = Booked;
    type Error = ();

    fn decide(&self, _: State<'_, Self>, _: &Context) -> Result<Vec<Booked>, ()> {
        self.0();
        Ok(vec![Booked { account: A, amount: 1 }])
    }
}

#[tokio::test]
async fn hundreds_of_slow_decisions_all_succeed_and_let_other_tasks_run() {
    static IN_A_ROW: AtomicUsize = AtomicUsize::new(0);
    static MOST_IN_A_ROW: AtomicUsize = AtomicUsize::new(0);

    let place = Place::new();
    let app = place.open(bank()).await;
    tokio::spawn(async {
        loop {
            IN_A_ROW.store(0, SeqCst);
            tokio::time::sleep(MS).await;
        }
    });
    let decide = || {
        MOST_IN_A_ROW.fetch_max(IN_A_ROW.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(25 * MS);
    };
    // In one batch, even the smaller number would outlast PostgreSQL's limit of 5 seconds.
    let clients = if std::env::var_os("BAILIWICK_LONG").is_some() { 600 } else { 240 };
    let calls = (0..clients).map(|_| tokio::spawn(app.execute(Dawdle(decide)).into_future()));
    assert!(try_join_all(calls).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(balance(&app, A).await, clients);
    assert!(MOST_IN_A_ROW.load(SeqCst) <= 4, "{MOST_IN_A_ROW:?} decisions kept the thread");
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_that_time_out_on_a_slow_model_hold_up_nobody_and_its_load_goes_on() {
    static GATE: Gate = Gate::new();
    static FOLDS: AtomicUsize = AtomicUsize::new(0);
    hooked!(Sum, Slow, |_| {
        FOLDS.fetch_add(1, SeqCst);
        GATE.pass();
    });

    let place = Place::new();
    let app = place.open(bank()).await;
    deposit_ones(&app, A, 10).await;
    let first = tokio::spawn(app.execute(Slow(A, -11)).into_future());
    GATE.reached().await;
    first.abort();
    let calls = (0..5000).map(|_| tokio::spawn(timeout(500 * MS, app.execute(Slow(A, -11)))));
    assert!(try_join_all(calls).await.unwrap().iter().all(Result::is_err));

    soon(app.execute(Book(B, 1))).await.unwrap();
    GATE.open();
    until(async || FOLDS.load(SeqCst) == 10).await;
    assert_eq!(refusal(app.execute(Slow(A, -11)).await), Overdrawn(10));
    assert_eq!(FOLDS.load(SeqCst), 10);
}

#[tokio::test]
async fn loads_whose_callers_have_gone_make_way_for_one_that_is_wanted() {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    hooked!(Sum, Slow, |event| match event.amount {
        1 => sleep(100 * MS),
        2 => _ = STARTED.fetch_add(1, SeqCst),
        _ => _ = ENDED.fetch_add(1, SeqCst),
    });

    let place = Place::new();
    let app = place.open(bank()).await;
    // Each of these takes a minute to load, and they are more than can load at once.
    let accounts = || (2..22).map(Account);
    for account in accounts() {
        let amounts = [2].into_iter().chain([1; 600]).chain([3]);
        app.append(amounts.map(|amount| Booked { account, amount }), None).await.unwrap();
    }
    deposit_ones(&app, B, 3000).await;
    let call = |account| tokio::spawn(app.execute(Slow(account, 0)).into_future());
    let calls: Vec<_> = accounts().map(call).collect();
    until(async || STARTED.load(SeqCst) >= calls.len()).await;
    calls.iter().for_each(|call| call.abort());

    assert_eq!(soon(balance(&app, B)).await, 3000);
    assert_eq!(ENDED.load(SeqCst), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_that_has_fallen_behind_keeps_its_history_while_it_waits_for_other_loads() {
    static FIRST: Gate = Gate::new();
    static OTHERS: Gate = Gate::new();
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static MISSED_FOLDS: AtomicUsize = AtomicUsize::new(0);
    hooked!(Sum, Slow, |event| match event.amount {
        // This makes a load a long one.
        100 => {
            sleep(3 * MS);
            STARTED.fetch_add(1, SeqCst);
        }
        20 => FIRST.pass(),
        30 => OTHERS.pass(),
        _ => {
            sleep(25 * MS);
            MISSED_FOLDS.fetch_add(1, SeqCst);
        }
    });

    let place = Place::new();
    let app = place.open(bank()).await;
    let accounts = || (2..22).map(Account);
    for (account, second_amount) in accounts().map(|account| (account, 30)).chain([(A, 20)]) {
        let events = [100, second_amount].map(|amount| Booked { account, amount });
        app.append(events, None).await.unwrap();
    }
    let load = |account| tokio::spawn(app.execute(Slow(account, -1000)).into_future());
    let first = load(A);
    FIRST.reached().await;
    let others: Vec<_> = accounts().map(load).collect();
    until(async || STARTED.load(SeqCst) > others.len()).await;
    deposit_ones(&app, A, 5).await;
    FIRST.open();
    until(async || MISSED_FOLDS.load(SeqCst) >= 2).await;
    OTHERS.open();
    assert_eq!(refusal(soon(first).await.unwrap()), Overdrawn(125));
}

#[tokio::test]
async fn more_long_loads_than_run_at_once_all_come_out_right() {
    hooked!(Sum, Slow, |_| sleep(2 * MS));

    let place = Place::new();
    let app = place.open(bank()).await;
    let accounts = || (0..60).map(Account);
    try_join_all(
        accounts()
            .map(|account| app.append(vec![Booked { account, amount: 1 }; 30], None).into_future()),
    )
    .await
    .unwrap();
    let calls = accounts().map(|account| app.execute(Slow(account, -31)).into_future());
    for outcome in soon(join_all(calls)).await {
        assert_eq!(refusal(outcome), Overdrawn(30));
    }
}

#[tokio::test]
async fn a_slow_fold_leaves_the_runtimes_only_thread_to_other_commands() {
    thread_local!(static FOLDS_ON_THIS_THREAD: Cell<usize> = const { Cell::new(0) });
    static FOLDS: AtomicUsize = AtomicUsize::new(0);
    hooked!(Sum, Slow, |_| {
        FOLDS_ON_THIS_THREAD.set(FOLDS_ON_THIS_THREAD.get() + 1);
        FOLDS.fetch_add(1, SeqCst);
        sleep(MS);
    });

    let place = Place::new();
    let app = place.open(bank()).await;
    deposit_ones(&app, A, 1000).await;
    deposit_ones(&app, A, 1000).await;
    let earlier = app.model::<Sum>(&A).as_known(Position(1000)).await.unwrap();
    assert_eq!(earlier.0, 1000);

    let slow = tokio::spawn(app.execute(Slow(A, -9000)).into_future());
    until(async || FOLDS.load(SeqCst) > 1000).await;
    // The load misses these, and has to make up for them.
    deposit_ones(&app, A, 1000).await;
    app.execute(Book(B, 1)).await.unwrap();
    assert_eq!(refusal(slow.await.unwrap()), Overdrawn(3000));
    assert_eq!(FOLDS.load(SeqCst), 4000);
    assert!(FOLDS_ON_THIS_THREAD.get() < 200, "{} folds", FOLDS_ON_THIS_THREAD.get());
}

/// Blocks its thread, without telling tokio, until the flag is set.
fn hang_until(is_released: &AtomicBool) {
    let start = Instant::now();
    while !is_released.load(SeqCst) && start.elapsed() < PATIENCE {
        sleep(5 * MS);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn health_names_a_decider_that_blocks_the_only_worker() {
    static IS_RELEASED: AtomicBool = AtomicBool::new(false);

    let place = Place::new();
    let app = place.open(bank()).await;
    let mut stuck = app.execute(Dawdle(|| hang_until(&IS_RELEASED))).into_future();
    assert!(futures_util::FutureExt::now_or_never(&mut stuck).is_none());
    let error = app.health().await.unwrap_err();
    assert_mentions(error, &["overload::Dawdle", "has not returned"]);

    IS_RELEASED.store(true, SeqCst);
    stuck.await.unwrap();
    app.health().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn timers_and_health_go_on_beside_a_decider_that_never_returns() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static IS_RELEASED: AtomicBool = AtomicBool::new(false);

    let place = Place::new();
    let app = place.open(bank()).await;
    let hang = || {
        HAS_BEGUN.store(true, SeqCst);
        hang_until(&IS_RELEASED);
    };
    let stuck = tokio::spawn(app.execute(Dawdle(hang)).into_future());
    let probed = app.clone();
    let probe = tokio::spawn(async move {
        while !HAS_BEGUN.load(SeqCst) {
            tokio::time::sleep(50 * MS).await;
        }
        probed.health().await
    });
    assert_mentions(probe.await.unwrap().unwrap_err(), &["overload::Dawdle", "has not returned"]);
    IS_RELEASED.store(true, SeqCst);
    stuck.await.unwrap().unwrap();
}
