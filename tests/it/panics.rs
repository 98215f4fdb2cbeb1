//! A panic in users' code fails one call.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bailiwick::*;

use crate::support::bank::{
    A, Account, B, Balance, Book, Booked, Overdrawn, balance, bank, hooked,
};
use crate::support::{Place, assert_mentions, failure, soon};

#[derive(Query, Clone, Copy, PartialEq)]
#[query(_balance: Balance = self.account())]
enum Faulty {
    Key,
    Decide,
}

impl Faulty {
    fn account(self) -> Account {
        assert!(self != Self::Key, "in the key");
        A
    }
}

impl Decider for Faulty {
    type Event = Booked;
    type Error = ();

    fn decide(&self, _: State<'_, Self>, _: &Context) -> Result<Vec<Booked>, ()> {
        panic!("in decide")
    }
}

#[tokio::test]
async fn a_panic_in_a_key_or_a_decision_spares_the_rest_of_its_batch() {
    let place = Place::new();
    let app = place.open(bank()).await;
    for (faulty, message) in [(Faulty::Key, "in the key"), (Faulty::Decide, "in decide")] {
        let (before, panicked, after) =
            tokio::join!(app.execute(Book(A, 1)), app.execute(faulty), app.execute(Book(A, 1)));
        assert!(matches!(failure(panicked), Error::Panicked(text) if text == message));
        assert!(before.is_ok() && after.is_ok());
    }
    assert_eq!(balance(&app, A).await, 4);
}

hooked!(Fragile, BookFragile, |event| assert_ne!(event.amount, -80, "in evolve"));

#[tokio::test]
async fn an_event_whose_fold_panics_leaves_no_trace_in_any_model() {
    let place = Place::new();
    let app = place.open(bank()).await;
    app.execute(Book(A, 100)).await.unwrap();
    let failed = app.execute(BookFragile(A, -80)).await;
    assert_mentions(failure(failed), &["in evolve"]);
    assert_eq!(balance(&app, A).await, 100);
    assert_eq!(app.execute(BookFragile(A, -90)).await.unwrap().position, Position(2));
}

#[tokio::test]
async fn a_panic_while_loading_fails_only_the_calls_that_need_the_model() {
    let place = Place::new();
    let app = place.open(bank()).await;
    app.append([Booked { account: A, amount: -80 }], None).await.unwrap();
    assert_mentions(failure(app.execute(BookFragile(A, 100)).await), &["in evolve"]);
    assert_mentions(app.model::<Fragile>(&A).await.unwrap_err(), &["in evolve"]);
    let earlier = app.model::<Fragile>(&A).as_known(Position(1)).await;
    assert_mentions(earlier.unwrap_err(), &["in evolve"]);
    app.execute(BookFragile(B, 1)).await.unwrap();
    app.execute(Book(A, 100)).await.unwrap();
}

#[tokio::test]
async fn a_panic_in_the_clock_fails_one_call() {
    let (place, has_failed) = (Place::new(), AtomicBool::new(false));
    let clock = move || {
        assert!(has_failed.swap(true, SeqCst), "in the clock");
        Timestamp::now()
    };
    let app = place.open(bank().clock(clock)).await;
    assert_mentions(failure(app.execute(Book(A, 1)).await), &["in the clock"]);
    app.execute(Book(A, 1)).await.unwrap();
}

#[tokio::test]
async fn a_model_that_panics_again_when_it_is_dropped_fails_its_call() {
    hooked!(Broken, BookBroken, |_| panic!("in evolve"));

    impl Drop for Broken {
        fn drop(&mut self) {
            assert_eq!(self.0, 0, "in drop");
        }
    }

    let place = Place::new();
    let app = place.open(bank()).await;
    app.append([Booked { account: A, amount: 1 }], None).await.unwrap();
    assert_mentions(failure(soon(app.execute(BookBroken(A, 1))).await), &["in evolve"]);
}
