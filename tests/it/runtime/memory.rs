//! What follows the log holds a bounded number of bytes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bailiwick::*;
use serde::{Deserialize, Serialize};

use crate::support::bank::{Account, Booked, bank};
use crate::support::sums::book;
use crate::support::{PATIENCE, Place, soon, until};

/// What has happened to the values of one test.
struct Census {
    alive: AtomicUsize,
    most_alive: AtomicUsize,
    decoded: AtomicUsize,
}

static CENSUS: [Census; 3] = [const {
    Census {
        alive: AtomicUsize::new(0),
        most_alive: AtomicUsize::new(0),
        decoded: AtomicUsize::new(0),
    }
}; 3];

/// A field that counts its owner in `CENSUS[TEST]`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
struct Counted<const TEST: usize>(());

impl<const TEST: usize> Default for Counted<TEST> {
    fn default() -> Self {
        let alive = CENSUS[TEST].alive.fetch_add(1, Relaxed) + 1;
        CENSUS[TEST].most_alive.fetch_max(alive, Relaxed);
        Self(())
    }
}

impl<const TEST: usize> Clone for Counted<TEST> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<const TEST: usize> From<u8> for Counted<TEST> {
    fn from(_: u8) -> Self {
        CENSUS[TEST].decoded.fetch_add(1, Relaxed);
        Self::default()
    }
}

impl<const TEST: usize> From<Counted<TEST>> for u8 {
    fn from(_: Counted<TEST>) -> Self {
        0
    }
}

impl<const TEST: usize> Drop for Counted<TEST> {
    fn drop(&mut self) {
        CENSUS[TEST].alive.fetch_sub(1, Relaxed);
    }
}

/// A text that grows by each event's amount.
#[derive(Default, Clone, Serialize, Deserialize)]
struct Ledger(String, Counted<0>);

impl Projection for Ledger {
    const NAME: &str = "ledgers";
    type Event = Booked;
    type Key = Account;

    fn keys(event: &Booked, _: &Recorded) -> impl IntoIterator<Item = Account> {
        [event.account]
    }

    fn step(&mut self, _: &Account, event: &Booked, _: &Recorded) -> Result<(), BoxError> {
        self.0.push_str(&"x".repeat(event.amount as usize));
        Ok(())
    }
}

#[tokio::test]
async fn large_states_that_small_events_make_stay_within_the_budget() {
    const STATE_BYTES: usize = 11 << 10;
    let states = if std::env::var_os("BAILIWICK_LONG").is_some() { 60_000 } else { 8_000 };
    let place = Place::new();
    let app = place.open(bank()).await;
    // The first pass makes the states, and the second has to load them.
    for amount in [STATE_BYTES as i64, 1] {
        for first in (0..states).step_by(200) {
            book(&app, (first..first + 200).map(|account| (account, amount))).await;
        }
    }
    app.shutdown().await.unwrap();

    let app = place.open(bank().projection::<Ledger>()).await;
    let last = app.view::<Ledger>(&Account(states - 1)).current().timeout(10 * PATIENCE);
    assert_eq!(last.await.unwrap().0.len(), STATE_BYTES + 1);
    let most = CENSUS[0].most_alive.load(Relaxed) * STATE_BYTES;
    assert!(most < 48 << 20, "{} MiB of states were in memory", most >> 20);
}

#[derive(Event, Serialize, Deserialize)]
struct Noted {
    list: u32,
    note: String,
}

static BYTES_ENCODED: AtomicUsize = AtomicUsize::new(0);

fn measured<S: serde::Serializer>(notes: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    BYTES_ENCODED.fetch_add(notes.iter().map(String::len).sum(), Relaxed);
    notes.serialize(serializer)
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Notes(#[serde(serialize_with = "measured")] Vec<String>, Counted<1>);

impl Projection for Notes {
    const NAME: &str = "notes";
    type Event = Noted;
    type Key = u32;

    fn keys(event: &Noted, _: &Recorded) -> impl IntoIterator<Item = u32> {
        [event.list]
    }

    fn step(&mut self, _: &u32, event: &Noted, _: &Recorded) -> Result<(), BoxError> {
        self.0.push(event.note.clone());
        Ok(())
    }
}

#[tokio::test]
async fn lists_that_outgrow_the_budget_are_not_written_and_read_again_and_again() {
    const EVENTS: u32 = 8_000;
    const NOTE_BYTES: usize = 4_000;
    let place = Place::new();
    let app = place.open(App::builder().projection::<Notes>()).await;
    for _ in 0..EVENTS / 200 {
        let notes = (0..200).map(|index| Noted { list: index % 100, note: "x".repeat(NOTE_BYTES) });
        let receipt = app.append(notes, None).await.unwrap();
        app.view::<Notes>(&0).after(&receipt).timeout(PATIENCE).map(|_| ()).await.unwrap();
    }
    app.shutdown().await.unwrap();

    // Only the check of the states' shape decodes any.
    assert!(CENSUS[1].decoded.load(Relaxed) < 10);
    // PostgreSQL must store each change soon, since other nodes read the states from there.
    let is_shared = place.location.starts_with("postgres");
    // A state is serialized twice for each write: once to check its shape.
    let written = BYTES_ENCODED.load(Relaxed) / 2;
    let most_writes = if is_shared { EVENTS as usize / 200 } else { 10 };
    assert!(written < most_writes * EVENTS as usize * NOTE_BYTES, "{} MiB", written >> 20);
}

#[derive(Event, Serialize, Deserialize)]
struct Scanned {
    #[tag]
    account: Account,
    image: String,
    counted: Counted<2>,
}

#[tokio::test]
async fn a_group_holds_few_large_events_and_still_hands_out_all() {
    const EVENTS: u32 = 80;
    let place = Place::new();
    let app = place.open(App::builder().events::<Scanned>()).await;
    for index in 0..EVENTS {
        let image = "x".repeat(1_000_000);
        let scan = Scanned { account: Account(index / 2), image, counted: Counted::default() };
        app.append([scan], None).await.unwrap();
    }
    app.shutdown().await.unwrap();

    CENSUS[2].decoded.store(0, Relaxed);
    let group = Group::<Scanned>::new("scans").ordered_by::<Account>();
    let app = place.open(App::builder().group(group).start("scans", Start::Beginning)).await;
    // With no consumer, the group decodes each event once as it fills its window.
    until(async || CENSUS[2].decoded.load(Relaxed) >= EVENTS as usize).await;
    let consumer = app.consumer::<Scanned>("scans").unwrap();
    let mut positions = Vec::new();
    for _ in 0..EVENTS {
        let delivery = soon(consumer.next()).await.unwrap().unwrap();
        positions.push(delivery.recorded().position().0);
        delivery.ack();
    }
    positions.sort();
    assert_eq!(positions, Vec::from_iter(1..=EVENTS.into()));
    let most = CENSUS[2].most_alive.load(Relaxed);
    assert!(most < 40, "{most} events of 1 MB were in memory");
}
