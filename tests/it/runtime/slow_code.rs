//! Users' slow code leaves the runtime free. Each runtime here has one thread: the test's own.

use std::cell::Cell;
use std::time::Duration;

use bailiwick::raw::Query;
use bailiwick::*;
use futures_util::StreamExt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::support::bank::{A, Account, B, Book, Booked, bank};
use crate::support::sums::{book, current, sums};
use crate::support::{PATIENCE, Place, soon, until};

const EVENTS: u32 = 300;

thread_local! {
    static SLOW_CALLS: Cell<u32> = const { Cell::new(0) };
}

fn be_slow() {
    SLOW_CALLS.set(SLOW_CALLS.get() + 1);
    std::thread::sleep(Duration::from_millis(1));
}

/// It takes a few calls to find out that code is slow.
#[track_caller]
fn assert_runtime_was_spared() {
    let calls = SLOW_CALLS.take();
    assert!(calls < EVENTS / 10, "{calls} slow calls ran on the runtime's thread");
}

sums!(SlowSum, "slow", 1, |event| {
    be_slow();
    Ok(event.amount)
});

#[tokio::test]
async fn commands_and_views_are_served_while_a_slow_projection_catches_up() {
    let place = Place::new();
    let app = place.open(bank()).await;
    for _ in 0..200 {
        book(&app, [(0, 1); 100]).await;
    }
    app.shutdown().await.unwrap();

    let app = place.open(bank().projection::<SlowSum>()).await;
    for _ in 0..20 {
        app.execute(Book(B, 1)).await.unwrap();
    }
    assert_runtime_was_spared();
    let status = app.projector("slow").unwrap().status().await.unwrap();
    assert!(status.lag > 0);
    // The projector does not finish its page of thousands of events first.
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_view_shows_whole_appends_while_a_slow_projection_follows() {
    let place = Place::new();
    let app = place.open(bank().projection::<SlowSum>()).await;
    current::<SlowSum>(&app, &A).await;
    for _ in 0..10 {
        book(&app, [(0, 1); 70]).await;
    }
    let mut sums = app.view::<SlowSum>(&A).timeout(PATIENCE).watch();
    loop {
        let SlowSum(sum) = soon(sums.next()).await.unwrap().unwrap();
        assert_eq!(sum % 70, 0);
        if sum == 700 {
            break;
        }
    }
    assert_runtime_was_spared();
}

/// Slow in all but its step. Equal hash sets are written in different orders, so a verification has
/// to decode the rows.
#[derive(Debug, Default, PartialEq)]
struct Sluggish(std::collections::HashSet<i64>);

impl Clone for Sluggish {
    fn clone(&self) -> Self {
        be_slow();
        Self(self.0.clone())
    }
}

impl Serialize for Sluggish {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        be_slow();
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Sluggish {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        be_slow();
        Deserialize::deserialize(deserializer).map(Self)
    }
}

impl Projection for Sluggish {
    const NAME: &str = "sluggish";
    type Event = Booked;
    type Key = Account;

    fn keys(event: &Booked, _: &Recorded) -> impl IntoIterator<Item = Account> {
        be_slow();
        [event.account]
    }

    fn step(&mut self, _: &Account, event: &Booked, _: &Recorded) -> Result<(), BoxError> {
        self.0.extend(0..event.amount);
        Ok(())
    }
}

#[tokio::test]
async fn slow_keys_and_states_are_stored_loaded_listed_and_compared_off_the_runtime() {
    let place = Place::new();
    for amount in [5, 6] {
        let app = place.open(bank().projection::<Sluggish>()).await;
        book(&app, (0..EVENTS).map(|account| (account, amount))).await;
        let listed = app.views::<Sluggish>().current().timeout(PATIENCE).await.unwrap();
        assert_eq!(listed.len(), EVENTS as usize);
        assert!(listed.iter().all(|(_, state)| state.0.len() == amount as usize));
        app.projector("sluggish").unwrap().verify().await.unwrap();
        app.shutdown().await.unwrap();
        assert_runtime_was_spared();
    }
}

#[derive(Event, Serialize, Deserialize)]
struct Paid(u32);

fn slow_upcaster() -> Builder {
    App::builder().schema(Schema::new().upcast(|Paid(account)| {
        be_slow();
        Booked { account: Account(account), amount: 1 }
    }))
}

async fn with_old_events() -> Place {
    let place = Place::new();
    let app = place.open(App::builder().events::<Paid>()).await;
    app.append((0..EVENTS).map(Paid), None).await.unwrap();
    app.shutdown().await.unwrap();
    place
}

#[tokio::test]
async fn a_slow_upcaster_is_audited_backfilled_read_and_followed_off_the_runtime() {
    let place = with_old_events().await;
    let app = place.open(slow_upcaster()).await;
    until(async || app.status().await.unwrap().backfills.is_empty()).await;
    assert_runtime_was_spared();

    assert_eq!(app.read(Query::all()).await.unwrap().len(), EVENTS as usize);
    assert_runtime_was_spared();

    let batch = app.subscribe(Query::all()).next().await.unwrap().unwrap();
    assert_eq!(batch.events.len(), EVENTS as usize);
    assert_runtime_was_spared();
}

#[tokio::test]
async fn a_group_runs_a_slow_upcaster_off_the_runtime() {
    let place = with_old_events().await;
    let app = place
        .open(slow_upcaster().group(Group::<Booked>::new("jobs")).start("jobs", Start::Beginning))
        .await;
    let consumer = app.consumer::<Booked>("jobs").unwrap();
    for _ in 0..EVENTS {
        soon(consumer.next()).await.unwrap().unwrap().ack();
    }
    assert_runtime_was_spared();
}

#[cfg(feature = "postgres")]
#[test]
fn two_nodes_with_one_thread_each_finish_a_slow_projection() {
    // Folding these takes longer than a lease lasts.
    let appends = if std::env::var_os("BAILIWICK_LONG").is_some() { 200 } else { 60 };
    let server = bailiwick_tests::Server::new();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let url = server.url();
    runtime().block_on(async {
        let app = bank().open(&url).await.unwrap();
        for _ in 0..appends {
            book(&app, [(0, 1); 100]).await;
        }
        app.shutdown().await.unwrap();
    });
    let node = || {
        runtime().block_on(async {
            let app = bank().projection::<SlowSum>().open(&url).await.unwrap();
            assert_eq!(current::<SlowSum>(&app, &A).await, SlowSum(100 * appends));
            assert_runtime_was_spared();
            app.shutdown().await.unwrap();
        });
    };
    std::thread::scope(|scope| {
        scope.spawn(node);
        scope.spawn(node);
    });
}
