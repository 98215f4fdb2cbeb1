//! Idempotency keys that expire.

use std::time::Duration;

use bailiwick::testing::TestClock;
use bailiwick::*;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use jiff::SignedDuration;

use crate::reaction::Charge;
use crate::support::bank::{A, B, Book, Booked, balance, bank};
use crate::support::log::{head, second};
use crate::support::{Place, assert_mentions, failure, until};

const RETENTION: Duration = Duration::from_secs(100);

fn forgetful(clock: &TestClock) -> Builder {
    bank().clock(clock.reader()).key_retention(RETENTION)
}

async fn deposit(app: &App, key: impl AsRef<str>) -> Position {
    app.execute(Book(A, 1)).idempotency_key(key).await.unwrap().position
}

/// How often a text is in a backup, which has every stored key.
async fn stored(app: &App, text: &str) -> usize {
    let chunks: Vec<_> = app.inspector().backup().try_collect().await.unwrap();
    chunks.concat().windows(text.len()).filter(|bytes| *bytes == text.as_bytes()).count()
}

#[tokio::test]
async fn a_key_is_free_from_the_moment_that_it_is_older_than_the_retention() {
    let place = Place::new();
    let clock = TestClock::new(second(0));
    let app = place.open(forgetful(&clock)).await;
    assert_eq!(deposit(&app, "k").await, Position(1));
    clock.set(second(100));
    assert_eq!(deposit(&app, "k").await, Position(1));
    assert!(matches!(
        failure(app.execute(Book(A, 7)).idempotency_key("k").await),
        Error::KeyReused { .. }
    ));

    clock.advance(SignedDuration::from_nanos(1));
    let other = || app.execute(Book(A, 7)).idempotency_key("k").into_future();
    let receipts = try_join_all([other(), other(), other()]).await.unwrap();
    assert!(receipts.iter().all(|receipt| receipt.position == Position(2)));
    assert_eq!(other().await.unwrap(), receipts[0]);
    assert_eq!(balance(&app, A).await, 8);
}

#[tokio::test]
async fn a_clock_that_goes_back_does_not_bring_a_key_back() {
    let place = Place::new();
    let clock = TestClock::new(second(0));
    let app = place.open(forgetful(&clock)).await;
    deposit(&app, "k").await;
    clock.set(second(101));
    deposit(&app, "later").await;
    clock.set(second(1));
    assert_eq!(deposit(&app, "k").await, Position(3));
}

#[tokio::test]
async fn keys_stay_for_ever_by_default_and_are_swept_once_there_is_a_retention() {
    let place = Place::new();
    let clock = TestClock::new(second(0));
    let app = place.open(bank().clock(clock.reader())).await;
    let old = |number| {
        let call = app.execute(Book(A, 0)).idempotency_key(format!("old-{number}"));
        if number % 2 == 0 { call.user("u").into_future() } else { call.into_future() }
    };
    let first = try_join_all((0..1200).map(old)).await.unwrap();
    clock.set(second(1_000_000_000));
    let young = deposit(&app, "young").await;
    assert_eq!(old(0).await.unwrap(), first[0]);
    assert_eq!(stored(&app, "old-").await, 1200);
    app.shutdown().await.unwrap();

    let app = place.open(forgetful(&clock)).await;
    until(async || stored(&app, "old-").await == 0).await;
    assert_eq!(deposit(&app, "young").await, young);

    clock.advance(SignedDuration::from_secs(101));
    app.execute(Book(A, 1)).await.unwrap();
    until(async || stored(&app, "young").await == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_used_again_beside_the_sweep_holds() {
    const KEYS: usize = 300;
    let place = Place::new();
    let clock = TestClock::new(second(0));
    let one = place.open(forgetful(&clock)).await;
    let is_shared = place.location.starts_with("postgres");
    let two = if is_shared { place.open(forgetful(&clock)).await } else { one.clone() };
    deposit(&one, "canary").await;

    // All keys expire and are used again, round after round, until several sweeps have run.
    let mut rounds = 0;
    let mut sweeps = 0;
    while sweeps < 3 {
        clock.advance(SignedDuration::from_secs(101));
        let send = async |app| {
            futures_util::future::join_all((0..KEYS).map(|key| deposit(app, key.to_string()))).await
        };
        let (first, concurrent) = tokio::join!(send(&one), send(&two));
        assert_eq!(first, concurrent);
        if stored(&one, "canary").await == 0 {
            sweeps += 1;
            deposit(&one, "canary").await;
        }
        assert_eq!(first, send(&two).await);
        rounds += 1;
    }
    assert_eq!(head(&one).await as usize, 1 + sweeps + rounds * KEYS);
}

#[tokio::test]
async fn a_restored_key_expires_when_it_would_have() {
    let clock = TestClock::new(second(0));
    let original = Place::new();
    let app = original.open(forgetful(&clock)).await;
    deposit(&app, "early").await;
    clock.set(second(50));
    deposit(&app, "late").await;
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("backup");
    app.inspector().export(&file, |_, _| {}).await.unwrap();

    let restored = Place::new();
    ops::import(&restored.location, &file, |_, _| {}).await.unwrap();
    clock.set(second(101));
    let app = restored.open(forgetful(&clock)).await;
    assert_eq!(deposit(&app, "late").await, Position(2));
    assert_eq!(deposit(&app, "early").await, Position(3));
}

#[tokio::test]
async fn the_key_of_a_reaction_never_expires() {
    let clock = TestClock::new(second(0));
    let react = |event: &Booked, _: &Recorded| (event.account == A).then_some(Charge(B, -1));
    let place = Place::new();
    let app = place.open(forgetful(&clock).reaction(Group::new("mirror"), react)).await;
    deposit(&app, "canary").await;
    until(async || head(&app).await == 2).await;
    // A reaction's key holds its name behind these bytes.
    let reactions_key = "\x02\x02\x00\x06mirror";
    assert_eq!(stored(&app, reactions_key).await, 1);

    clock.set(second(1000));
    app.execute(Book(B, 1)).await.unwrap();
    until(async || stored(&app, "canary").await == 0).await;
    assert_eq!(stored(&app, reactions_key).await, 1);
}

#[tokio::test]
async fn a_retention_of_zero_is_refused_and_the_longest_is_not() {
    let refused = bank().key_retention(Duration::ZERO).temporary().await.unwrap_err();
    assert_mentions(refused, &["key_retention"]);
    let app = bank().key_retention(Duration::MAX).temporary().await.unwrap();
    assert_eq!(deposit(&app, "k").await, deposit(&app, "k").await);
}
