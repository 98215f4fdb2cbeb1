//! Commands that are sent again.

use std::collections::{HashMap, HashSet};

use bailiwick::raw::{self, Condition};
use bailiwick::{App, Context, Decider, Error, Event, Position, Query};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::support::bank::{A, Book, Booked, Overdrawn, balance, bank};
use crate::support::log::{event, head};
use crate::support::{Place, assert_mentions, failure, refusal};

#[tokio::test]
async fn a_repeat_gets_the_first_receipt_at_once_concurrently_and_after_a_reopen() {
    let place = Place::new();
    let send = |app: &App, amount| app.execute(Book(A, amount)).idempotency_key("k").into_future();
    let app = place.open(bank()).await;
    let mut receipts = try_join_all([send(&app, 5), send(&app, 5)]).await.unwrap();
    receipts.push(send(&app, 5).await.unwrap());
    app.execute(Book(A, 1)).await.unwrap();
    app.shutdown().await.unwrap();

    let app = place.open(bank()).await;
    receipts.push(send(&app, 5).await.unwrap());
    assert!(receipts.iter().all(|receipt| *receipt == receipts[0]), "{receipts:?}");
    assert!(matches!(failure(send(&app, 6).await), Error::KeyReused { .. }));
    assert_eq!(balance(&app, A).await, 6);
}

#[tokio::test]
async fn a_key_belongs_to_its_user() {
    let place = Place::new();
    let app = place.open(bank()).await;
    for _ in 0..2 {
        app.execute(Book(A, 1)).idempotency_key("1k").await.unwrap();
        for (user, key) in [("", "1k"), ("u", "1k"), ("u1", "k"), ("u2", "k")] {
            app.execute(Book(A, 1)).idempotency_key(key).user(user).await.unwrap();
        }
        assert_eq!(balance(&app, A).await, 5);
    }
    assert!(matches!(
        failure(app.execute(Book(A, 1)).idempotency_key("").await),
        Error::Invalid(_)
    ));
}

#[tokio::test]
async fn a_refusal_leaves_the_key_free_and_a_success_without_events_does_not() {
    let place = Place::new();
    let app = place.open(bank()).await;
    let withdraw = || app.execute(Book(A, -5)).idempotency_key("withdraw");
    let nothing = || app.execute(Book(A, 0)).idempotency_key("nothing");
    assert_eq!(refusal(withdraw().await), Overdrawn(0));
    let first = nothing().await.unwrap();
    app.execute(Book(A, 5)).await.unwrap();
    assert_eq!(withdraw().await.unwrap(), withdraw().await.unwrap());
    assert_eq!(nothing().await.unwrap(), first);
    assert_eq!(balance(&app, A).await, 0);
}

#[tokio::test]
async fn a_repeated_append_does_not_conflict_with_itself() {
    let place = Place::new();
    let app = place.open(bank()).await;
    let send = |name| {
        let empty = Condition::none_match(raw::Query::all());
        app.append([event(name, &[])], Some(empty)).idempotency_key("k")
    };
    assert_eq!(send("X").await.unwrap(), send("X").await.unwrap());
    assert!(matches!(failure(send("Y").await), Error::KeyReused { .. }));
}

#[tokio::test]
async fn the_order_of_hash_maps_and_sets_does_not_make_another_command() {
    #[derive(Event, Serialize, Deserialize)]
    struct Counted(HashMap<u32, u32>, HashSet<u32>);

    let place = Place::new();
    let app = place.open(App::builder().events::<Counted>()).await;
    for _ in 0..3 {
        let counted = Counted((0..50).zip(1..).collect(), (0..50).collect());
        app.append([counted], None).idempotency_key("k").await.unwrap();
    }
    assert_eq!(head(&app).await, 1);
}

/// Declares a command that deposits 1, whatever its fields.
macro_rules! deposit {
    ($name:ident, $($definition:tt)*) => {
        #[derive(Query, Serialize)]
        #[query()]
        $($definition)*

        impl Decider for $name {
            type Event = Booked;
            type Error = &'static str;

            fn decide(&self, _: Self::State<'_>, _: &Context) -> Result<Vec<Booked>, &'static str> {
                Ok(vec![Booked { account: A, amount: 1 }])
            }
        }
    };
}

/// Whether the second command is taken for a repeat of the first.
async fn is_repeat<First, Second>(app: &App, first: First, second: Second) -> bool
where
    First: Decider<Error = &'static str> + Serialize,
    Second: Decider<Error = &'static str> + Serialize,
{
    let key = head(app).await.to_string();
    let first = app.execute(first).idempotency_key(&key).await.unwrap().position;
    match app.execute(second).idempotency_key(&key).await {
        Ok(receipt) => {
            assert_eq!(receipt.position, first);
            true
        }
        other => {
            let error = failure(other);
            assert!(matches!(error, Error::KeyReused { position, .. } if position == first));
            false
        }
    }
}

#[tokio::test]
async fn a_new_field_that_is_none_makes_no_other_command() {
    deposit!(
        Pay,
        struct Pay {
            sum: u8,
            tip: Option<u8>,
        }
    );
    deposit!(
        Wider,
        #[serde(rename = "Pay")]
        struct Wider {
            fee: Option<u8>,
            cents: u8,
            tip: Option<u8>,
            #[serde(skip_serializing_if = "Option::is_none")]
            note: Option<u8>,
        }
    );
    deposit!(Close, struct Close(u8););
    deposit!(
        WiderClose,
        #[serde(rename = "Close")]
        struct WiderClose(u8, Option<u8>);
    );
    deposit!(Ping, struct Ping;);
    deposit!(
        WiderPing,
        #[serde(rename = "Ping")]
        struct WiderPing {
            note: Option<u8>,
        }
    );

    let place = Place::new();
    let app = &place.open(bank()).await;
    let pay = |tip| Pay { sum: 5, tip };
    let wider = |fee, tip| Wider { fee, cents: 5, tip, note: None };
    assert!(is_repeat(app, pay(None), wider(None, None)).await);
    assert!(is_repeat(app, pay(Some(1)), wider(None, Some(1))).await);
    assert!(is_repeat(app, wider(None, Some(1)), pay(Some(1))).await);
    assert!(is_repeat(app, Close(1), WiderClose(1, None)).await);
    assert!(is_repeat(app, Ping, WiderPing { note: None }).await);

    assert!(!is_repeat(app, pay(None), pay(Some(0))).await);
    assert!(!is_repeat(app, pay(Some(1)), wider(Some(1), None)).await);
    assert!(!is_repeat(app, pay(None), Wider { note: Some(0), ..wider(None, None) }).await);
    assert!(!is_repeat(app, Close(1), WiderClose(1, Some(0))).await);
}

#[tokio::test]
async fn a_renamed_command_is_told_where_the_first_use_is_stored() {
    deposit!(Deposit, struct Deposit(u8););
    deposit!(Withdraw, struct Withdraw(u8););

    let place = Place::new();
    let app = place.open(bank()).await;
    app.execute(Book(A, 1)).await.unwrap();
    app.execute(Deposit(1)).idempotency_key("k").await.unwrap();
    let error = app.execute(Withdraw(1)).idempotency_key("k").await.unwrap_err();
    assert_mentions(&error, &["stored the event at position 2"]);
    assert!(!error.to_string().contains("nothing was written"), "{error}");
    let error = failure::<(), _>(Err(error));
    assert!(matches!(error, Error::KeyReused { position: Position(2), events: 1, .. }));

    let failed = app.execute(Deposit(1)).idempotency_key("").await.unwrap_err();
    assert_mentions(failed, &["nothing was written"]);
}

#[tokio::test]
async fn a_repeated_append_may_have_a_new_field_that_is_none() {
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "Booked", version = 2)]
    #[serde(rename = "Booked")]
    struct Noted {
        account: crate::support::bank::Account,
        amount: i64,
        note: Option<String>,
    }

    let place = Place::new();
    let noted = |Booked { account, amount }| Noted { account, amount, note: None };
    let app = place.open(App::builder().schema(bailiwick::Schema::new().upcast(noted))).await;
    let booked = || Booked { account: A, amount: 1 };
    app.append([booked()], None).idempotency_key("k").await.unwrap();
    app.append([noted(booked())], None).idempotency_key("k").await.unwrap();
    assert_eq!(head(&app).await, 1);
}

#[tokio::test]
async fn a_set_that_serde_shows_as_a_plain_sequence_has_no_order_either() {
    /// It is serialized as the set of the crate `dashmap` is.
    struct DashSet([u8; 2]);

    impl Serialize for DashSet {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            use serde::ser::SerializeSeq;
            let mut sequence = serializer.serialize_seq(Some(2))?;
            self.0.iter().try_for_each(|item| sequence.serialize_element(item))?;
            sequence.end()
        }
    }

    deposit!(Pay, struct Pay(Box<DashSet>, Vec<u8>););
    let place = Place::new();
    let app = &place.open(bank()).await;
    let pay = |set, list: [u8; 2]| Pay(Box::new(DashSet(set)), list.into());
    assert!(is_repeat(app, pay([1, 2], [1, 2]), pay([2, 1], [1, 2])).await);
    assert!(!is_repeat(app, pay([1, 2], [1, 2]), pay([1, 2], [2, 1])).await);
}
