//! Several nodes on PostgreSQL. These tests start their own servers.

mod certificates;
mod chaos;
mod connections;
mod mirror;
mod standby;
mod surroundings;
mod upgrade;
mod urls;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bailiwick::*;
use bailiwick_tests::Server;
use futures_util::StreamExt;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::reaction::{Fee, Loan};
use crate::support::bank::{A, Account, B, Book, Booked, Overdrawn, balance, bank};
use crate::support::log::second;
use crate::support::sums::{Sum, Trail, assert_views_equal_the_log, book, current};
use crate::support::{assert_mentions, failure, refusal, soon, until};

/// Nodes that start together.
async fn nodes<const N: usize>(url: &str, builder: impl Fn(usize) -> Builder) -> [App; N] {
    let opened = join_all((0..N).map(|node| builder(node).open(url))).await;
    opened.into_iter().map(Result::unwrap).collect::<Vec<_>>().try_into().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_node_decides_on_a_stale_cache_and_time_rises_although_clocks_differ() {
    let server = Server::new();
    let [one, two, three] =
        nodes(&server.url(), |node| bank().clock(move || second(1000 - 400 * node as i64))).await;
    assert_eq!(refusal(two.execute(Book(A, -1)).await), Overdrawn(0));
    one.execute(Book(A, 100)).await.unwrap();
    two.execute(Book(A, -1)).await.unwrap();

    let withdrawals =
        (0..150).map(|index| [&one, &two, &three][index % 3].execute(Book(A, -1)).into_future());
    assert_eq!(join_all(withdrawals).await.iter().filter(|outcome| outcome.is_ok()).count(), 99);
    assert_eq!([balance(&one, A).await, balance(&two, A).await, balance(&three, A).await], [0; 3]);
    let log = three.read(raw::Query::all()).await.unwrap();
    assert!(log.len() == 101 && log.is_sorted_by(|a, b| a.1.time() < b.1.time()));

    let repeats = join_all(
        [&one, &two, &three]
            .map(|node| node.execute(Book(B, 5)).idempotency_key("k").into_future()),
    )
    .await;
    assert!(repeats.iter().all(|receipt| receipt.as_ref().unwrap().position == Position(102)));

    let [tenant] = nodes(&format!("{}?store=other", server.url()), |_| bank()).await;
    assert_eq!(tenant.execute(Book(A, 1)).await.unwrap().position, Position(1));
    assert_eq!(one.head().await.unwrap(), Position(102));
}

/// Notes which node handled which position.
struct Noting(usize, Arc<Mutex<Vec<(usize, u64)>>>);

#[async_trait]
impl Handler for Noting {
    type Event = Booked;

    async fn handle(&mut self, batch: &Batch<Booked>) -> Result<(), BoxError> {
        self.1
            .lock()
            .unwrap()
            .extend(batch.events.iter().map(|(_, recorded)| (self.0, recorded.position().0)));
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn background_work_runs_on_one_node_is_read_on_all_and_moves() {
    let (server, noted) = (Server::new(), Arc::new(Mutex::new(Vec::new())));
    let builder = |node| {
        bank()
            .projection::<Sum>()
            .projection::<Trail>()
            .handler("noting", Noting(node, noted.clone()))
    };
    let [one] = nodes(&server.url(), |_| builder(0)).await;
    book(&one, [(0, 1)]).await;
    until(async || noted.lock().unwrap().len() == 1).await;
    assert_views_equal_the_log(&one).await;

    let [two] = nodes(&server.url(), |_| builder(1)).await;
    let mut subscription = two.subscribe(raw::Query::tag(&B)).of::<Booked>();
    soon(subscription.next()).await.unwrap().unwrap();
    book(&one, [(1, 2)]).await;
    assert_eq!(soon(subscription.next()).await.unwrap().unwrap().events[0].0.amount, 2);
    assert_eq!(current::<Sum>(&two, &B).await, Sum(2));
    soon(two.projector("sales").unwrap().verify()).await.unwrap();
    until(async || two.status().await.unwrap().handlers[0].lag == 0).await;

    // Without a shutdown, as if it had died.
    drop(one);
    book(&two, [(0, 4)]).await;
    assert_views_equal_the_log(&two).await;
    until(async || noted.lock().unwrap().len() == 3).await;
    assert_eq!(*noted.lock().unwrap(), [(0, 1), (0, 2), (1, 3)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_share_work_across_nodes_and_a_timer_goes_off_once() {
    let (server, seen) = (Server::new(), Arc::new(Mutex::new(Vec::new())));
    let all: [_; 3] =
        nodes(&server.url(), |_| bank().group(Group::<Booked>::new("jobs")).timer::<Fee>()).await;
    for (node, app) in all.iter().enumerate() {
        let (consumer, seen) = (app.consumer::<Booked>("jobs").unwrap(), seen.clone());
        tokio::spawn(async move {
            while let Ok(Some(delivery)) = consumer.next().await {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                seen.lock().unwrap().push((delivery.recorded().position().0, node));
                delivery.ack();
            }
        });
    }
    book(&all[0], (0..100).map(|account| (account, 5))).await;
    let loans = (0..100)
        .map(|account| Loan::Due { accounts: vec![Account(account)], at: Timestamp::now() });
    all[1].append(loans, None).await.unwrap();
    until(async || {
        all[2].status().await.is_ok_and(|status| {
            status.head.0 >= 300 && status.groups.iter().all(|group| group.lag == 0)
        })
    })
    .await;

    let mut seen = seen.lock().unwrap().clone();
    seen.sort_unstable();
    assert!(seen.iter().map(|(position, _)| *position).eq((1..=100).chain(201..=300)), "{seen:?}");
    assert!((0..3).all(|node| seen.iter().any(|(_, by)| *by == node)));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_node_stops_at_events_that_it_would_overlook() {
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "Booked", version = 2)]
    struct Newer(#[tag] Account, i64);

    static HAS_SUBSCRIBER_STOPPED: AtomicBool = AtomicBool::new(false);
    let server = Server::new();
    let [old] = nodes(&server.url(), |_| bank()).await;
    old.execute(Book(A, 100)).await.unwrap();
    let mut subscription = old.subscribe(raw::Query::all()).of::<Booked>();
    tokio::spawn(async move {
        while let Some(batch) = subscription.next().await {
            HAS_SUBSCRIBER_STOPPED.store(matches!(batch, Err(Error::Schema(_))), Ordering::Relaxed);
        }
    });

    // A release that only reads the new version changes nothing for the old one.
    let schema = Schema::new().upcast(|old: Booked| Newer(old.account, old.amount));
    let [new] = nodes(&server.url(), |_| App::builder().schema(schema.clone())).await;
    old.execute(Book(A, 1)).await.unwrap();
    assert_eq!(new.read(raw::Query::tag(&A)).of::<Newer>().await.unwrap().len(), 2);

    new.append([Newer(A, -101)], None).await.unwrap();
    assert_mentions(failure(old.execute(Book(A, -100)).await), &["`Booked` version 2 is stored"]);
    assert!(matches!(old.read(raw::Query::all()).await, Err(Error::Schema(_))));
    until(async || HAS_SUBSCRIBER_STOPPED.load(Ordering::Relaxed)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_whose_consumers_have_stopped_gives_its_events_back() {
    let server = Server::new();
    let [one, two] = nodes(&server.url(), |_| bank().group(Group::<Booked>::new("jobs"))).await;
    book(&one, [(0, 1); 5]).await;
    let mut positions = Vec::new();
    for node in [&one, &two, &two, &two, &two] {
        let delivery =
            soon(node.consumer::<Booked>("jobs").unwrap().next()).await.unwrap().unwrap();
        positions.push(delivery.recorded().position().0);
        delivery.ack();
    }
    positions.sort_unstable();
    assert_eq!(positions, [1, 2, 3, 4, 5]);
}

#[tokio::test(flavor = "multi_thread")]
async fn altered_rows_are_found_and_upkeep_waits_for_nodes_to_stop() {
    let server = Server::new();
    let [app] = nodes(&server.url(), |_| bank()).await;
    book(&app, [(0, 1), (0, 2)]).await;
    assert_mentions(ops::reindex(server.url()).await.unwrap_err(), &["nodes are running"]);
    app.shutdown().await.unwrap();
    let verify = async || ops::Inspector::open(server.url()).await?.verify(|_, _| {}).await;

    server.sql("DELETE FROM bailiwick.postings WHERE position = 2");
    assert_mentions(verify().await.unwrap_err(), &["reindex"]);
    ops::reindex(server.url()).await.unwrap();
    verify().await.unwrap();

    server.sql("UPDATE bailiwick.events SET record = set_byte(record, length(record) - 1, 8) WHERE position = 2");
    assert_mentions(verify().await.unwrap_err(), &["position 2 fails its checksum"]);
    let [app] = nodes(&server.url(), |_| bank()).await;
    assert!(matches!(failure(app.execute(Book(A, -5)).await), Error::Damaged(_)));
}
