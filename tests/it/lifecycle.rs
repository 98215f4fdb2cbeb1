//! Back-pressure, dropped calls, shutdown and tracing.

use std::num::NonZeroU32;

use bailiwick::*;
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};

use crate::support::bank::{A, Account, B, Book, Booked, Overdrawn, balance, bank, hooked};
use crate::support::log::head;
use crate::support::{Gate, Place, failure, traces};

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_past_the_bound_waits_outside_the_queue() {
    static GATE: Gate = Gate::new();
    hooked!(Sum, Slow, |_| GATE.pass());

    let place = Place::new();
    let app = place.open(bank().max_in_flight(NonZeroU32::MIN)).await;
    app.execute(Book(A, 1)).await.unwrap();
    let slow = tokio::spawn(app.execute(Slow(A, 1)).into_future());
    GATE.reached().await;
    // Had this been queued, it would run although its future is dropped.
    assert!(app.execute(Book(B, 1000)).into_future().now_or_never().is_none());
    GATE.open();
    slow.await.unwrap().unwrap();
    try_join_all((0..50).map(|_| app.execute(Book(B, 1)).into_future())).await.unwrap();
    assert_eq!(balance(&app, B).await, 50);
}

#[tokio::test]
async fn dropped_calls_take_effect_once_or_not_at_all() {
    let place = Place::new();
    let app = place.open(bank().max_in_flight(NonZeroU32::new(8).unwrap())).await;
    let send = |key: u32| app.execute(Book(A, 1)).idempotency_key(key.to_string()).into_future();
    for key in 0..40 {
        let mut call = send(key);
        for _ in 0..key % 4 {
            if (&mut call).now_or_never().is_some() {
                break;
            }
            tokio::task::yield_now().await;
        }
    }
    try_join_all((0..40).map(send)).await.unwrap();
    assert_eq!(balance(&app, A).await, 40);
}

#[tokio::test]
async fn shutdown_answers_every_queued_command_and_turns_later_ones_away() {
    let place = Place::new();
    let app = place.open(bank().max_in_flight(NonZeroU32::new(64).unwrap())).await;
    let books = (0..100).map(|number| app.execute(Book(Account(number % 7), 1)).into_future());
    let mut calls: Vec<_> = books.collect();
    let queue = async { calls.iter_mut().all(|call| call.now_or_never().is_none()) };
    assert!(tokio::task::unconstrained(queue).await);
    let (answers, first, second) = tokio::join!(join_all(calls), app.shutdown(), app.shutdown());
    assert!(answers.iter().all(Result::is_ok) && first.is_ok() && second.is_ok());

    assert!(matches!(failure(app.execute(Book(A, 1)).await), Error::Closed));
    assert!(matches!(app.head().await, Err(Error::Closed)));
    assert!(matches!(app.read(raw::Query::all()).await, Err(Error::Closed)));
    assert_eq!(head(&place.open(bank()).await).await, 100);
}

#[tokio::test]
async fn a_repeat_that_is_queued_at_shutdown_gets_its_receipt() {
    let place = Place::new();
    let app = place.open(bank()).await;
    let send = || app.execute(Book(A, 1)).idempotency_key("k").into_future();
    let first = send().await.unwrap();
    let mut repeat = send();
    assert!((&mut repeat).now_or_never().is_none());
    app.shutdown().await.unwrap();
    assert_eq!(repeat.await.unwrap(), first);
}

#[tokio::test]
async fn a_decision_runs_in_a_span_that_names_its_decider_and_outcome() {
    #[derive(Query)]
    #[query()]
    struct Traced(bool);

    impl Decider for Traced {
        type Event = Booked;
        type Error = ();

        fn decide(&self, _: State<'_, Self>, _: &Context) -> Result<Vec<Booked>, ()> {
            tracing::info!("deciding");
            self.0.then(|| vec![Booked { account: A, amount: 1 }]).ok_or(())
        }
    }

    traces::start();
    let place = Place::new();
    let app = place.open(bank()).await;
    app.execute(Traced(true)).await.unwrap();
    app.execute(Traced(false)).await.unwrap_err();
    let decider = ("decider", "::Traced");
    assert_eq!(traces::wait_for(&[decider, ("message", "deciding")]).await["span"], "decision");
    assert_eq!(traces::wait_for(&[decider, ("outcome", "accepted")]).await["position"], "1");
    assert!(!traces::wait_for(&[decider, ("outcome", "refused")]).await.contains_key("position"));
}

#[tokio::test]
async fn a_span_that_is_kept_for_a_job_closes_at_shutdown() {
    use tracing::Instrument;

    traces::start();
    let app = bank().group(Group::<Booked>::new("unserved")).temporary().await.unwrap();
    let request = tracing::info_span!("request_before_shutdown");
    app.execute(Book(A, 1)).into_future().instrument(request).await.unwrap();
    app.shutdown().await.unwrap();
    traces::wait_for(&[("span", "request_before_shutdown")]).await;
}
