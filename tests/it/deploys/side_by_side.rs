//! Two releases that run at once, on PostgreSQL.

use std::sync::atomic::{AtomicUsize, Ordering};

use bailiwick::testing::TestClock;
use bailiwick::*;
use bailiwick_tests::Server;

use super::names::Noting;
use super::timers::{delayed, timers};
use super::{Refund, Returned, ReturnedTwo, refunding, splitting};
use crate::support::bank::{A, Account, B, Booked, balance, bank};
use crate::support::jobs::{done, expect, parked};
use crate::support::log::second;
use crate::support::sums::{Sum, book, current, sums};
use crate::support::{assert_mentions, eventually, never, until};

async fn node(server: &Server, release: Builder) -> App {
    release.open(server.url()).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_release_keeps_its_own_states_also_through_a_restart() {
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    sums!(Doubled, "sales", 2, |event| {
        STEPS.fetch_add(1, Ordering::Relaxed);
        Ok(2 * event.amount)
    });
    sums!(Undeclared, "sales", 1, |event| Ok(event.amount.min(5)));
    let server = Server::new();
    let old = node(&server, bank().projection::<Sum>()).await;
    let new = node(&server, bank().projection::<Doubled>()).await;
    book(&old, [(0, 5)]).await;
    assert_eq!(current::<Doubled>(&new, &A).await.0, 10);
    let restarted = node(&server, bank().projection::<Doubled>()).await;
    new.shutdown().await.unwrap();
    old.shutdown().await.unwrap();
    let old = node(&server, bank().projection::<Sum>()).await;

    // This one agrees with the old release on all that is stored when it starts.
    let undeclared = node(&server, bank().projection::<Undeclared>()).await;
    assert_eq!(current::<Undeclared>(&undeclared, &A).await.0, 5);
    book(&old, [(0, 100)]).await;
    assert_eq!(current::<Sum>(&old, &A).await.0, 105);
    assert_eq!(current::<Doubled>(&restarted, &A).await.0, 210);
    assert_eq!(current::<Undeclared>(&undeclared, &A).await.0, 10);
    assert_eq!(STEPS.load(Ordering::Relaxed), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_node_that_restarts_in_mid_deploy_passes_no_job_of_the_new_release() {
    let jobs = || Group::<Booked>::new("jobs");
    let narrow = || bank().group(jobs().query(raw::Query::tag(&A)));
    let server = Server::new();
    let new = node(&server, bank().group(jobs())).await;
    let old = node(&server, narrow()).await;
    book(&old, [(0, 1), (1, 2), (0, 3)]).await;
    let consumer = old.consumer::<Booked>("jobs").unwrap();
    expect(&consumer, 1).await.ack();
    expect(&consumer, 3).await.ack();
    never(consumer.next()).await;
    expect(&new.consumer::<Booked>("jobs").unwrap(), 2).await.ack();
    done(&old.group("jobs").unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_wider_release_is_rolled_back_the_old_one_goes_on_and_parks_what_it_cannot_do() {
    let of_a = raw::Query::tag(&A);
    let wide = refunding(Group::new("refunds")).group(Group::<Returned>::new("jobs"));
    let narrow = refunding(Group::new("refunds").query(of_a.clone()))
        .group(Group::<Returned>::new("jobs").query(of_a));
    let server = Server::new();
    let old = node(&server, narrow).await;
    let new = node(&server, wide).await;
    let returned = |account| [Returned { account, amount: 5 }];
    old.append(returned(B), None).await.unwrap();
    until(async || old.group("jobs").unwrap().status().await.unwrap().pending == 1).await;
    done(&old.group("refunds").unwrap()).await;
    new.shutdown().await.unwrap();

    old.append(returned(A), None).await.unwrap();
    done(&old.group("refunds").unwrap()).await;
    assert_eq!([balance(&old, A).await, balance(&old, B).await], [5, 5]);
    assert_eq!(parked(&old.group("jobs").unwrap(), 1).await[0].id.position(), Position(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_only_one_release_splits_is_refunded_once() {
    let react = |event: &ReturnedTwo, _: &Recorded| Some(Refund(A, event.1.iter().sum()));
    let server = Server::new();
    let old = node(&server, bank().reaction(Group::new("refunds"), react)).await;
    let _new = node(&server, refunding(Group::new("refunds")).schema(splitting())).await;
    for _ in 0..10 {
        old.append((0..20).map(|_| ReturnedTwo(A, [1, 2])), None).await.unwrap();
    }
    done(&old.group("refunds").unwrap()).await;
    assert_eq!(balance(&old, A).await, 600);
}

#[tokio::test(flavor = "multi_thread")]
async fn handlers_take_turns_so_that_each_gets_the_events_that_only_it_selects() {
    let noting = Noting::default();
    let handler = |own: &Account| {
        let query = raw::Query::tag(own).or(raw::Query::tag(&Account(2)));
        bank().handler("notes", Noting(noting.0.clone(), Some(query)))
    };
    let server = Server::new();
    let one = node(&server, handler(&A)).await;
    let other = node(&server, handler(&B)).await;
    book(&one, [0, 1, 2, 1, 9, 0].map(|account| (account, 1))).await;
    noting.has_noted(&[1, 2, 3, 4, 6]).await;
    other.shutdown().await.unwrap();
    book(&one, [(1, 1), (0, 1)]).await;
    noting.has_noted(&[1, 2, 3, 4, 6, 8]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn handlers_that_want_different_parts_of_one_event_get_one_each() {
    let noting = Noting::default();
    let split = |old: Returned| [A, B].map(|account| Booked { account, amount: old.amount });
    let handler = |own: &Account| {
        let handler = Noting(noting.0.clone(), Some(raw::Query::tag(own)));
        bank().schema(Schema::new().split(split)).handler("notes", handler)
    };
    let server = Server::new();
    let one = node(&server, handler(&A)).await;
    let _other = node(&server, handler(&B)).await;
    one.append([1, 2].map(|amount| Returned { account: A, amount }), None).await.unwrap();
    noting.has_noted(&[1, 1, 2, 2]).await;
    until(async || one.status().await.unwrap().handlers[0].lag == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_waits_for_a_release_which_cannot_read_an_event_says_so() {
    let broken = Schema::new().upcast(|old: Returned| {
        assert_ne!(old.amount, 13, "unlucky");
        Booked { account: old.account, amount: old.amount }
    });
    let server = Server::new();
    let old = node(&server, bank().events::<Returned>().handler("notes", Noting::default())).await;
    let _new = node(&server, bank().schema(broken).handler("notes", Noting::default())).await;
    for amount in [1, 13] {
        old.append([Returned { account: A, amount }], None).await.unwrap();
    }
    let error = eventually(async || old.status().await.unwrap().handlers.remove(0).error).await;
    assert_mentions(error, &["unlucky"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_waits_for_a_consumer_that_holds_a_key() {
    let server = Server::new();
    let release = || bank().group(Group::<Booked>::new("jobs").ordered_by::<Account>());
    let leaving = node(&server, release()).await;
    let staying = node(&server, release()).await;
    book(&leaving, [(0, 1); 2]).await;
    let held = expect(&leaving.consumer::<Booked>("jobs").unwrap(), 1).await;
    let shutdown = tokio::spawn(async move { leaving.shutdown().await });
    let consumer = staying.consumer::<Booked>("jobs").unwrap();
    never(consumer.next()).await;
    held.ack();
    shutdown.await.unwrap().unwrap();
    expect(&consumer, 2).await.ack();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_has_only_just_been_stored_tells_two_upcasters_apart() {
    let release = |factor: i64| {
        let upcast = move |old: Returned| Booked { account: A, amount: factor * old.amount };
        bank().schema(Schema::new().upcast(upcast)).projection::<Sum>()
    };
    let server = Server::new();
    let first = node(&server, release(1)).await;
    first.append([Returned { account: A, amount: 0 }], None).await.unwrap();
    first.shutdown().await.unwrap();
    let old = node(&server, release(1)).await;
    old.append([Returned { account: A, amount: 5 }], None).await.unwrap();
    let new = node(&server, release(100)).await;
    assert_eq!(
        [current::<Sum>(&old, &A).await, current::<Sum>(&new, &A).await],
        [Sum(5), Sum(500)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn timers_return_to_the_old_due_time_when_a_release_is_rolled_back() {
    let (server, clock) = (Server::new(), TestClock::new(second(0)));
    let new = node(&server, delayed::<100>(&clock)).await;
    new.append([Returned { account: A, amount: 50 }], None).await.unwrap();
    timers(&new, 1).await;
    let old = node(&server, delayed::<1>(&clock)).await;
    new.shutdown().await.unwrap();
    clock.set(second(7200));
    timers(&old, 0).await;
    assert_eq!(balance(&old, A).await, 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_is_retired_only_once_its_last_node_has_gone() {
    let server = Server::new();
    let old = node(&server, bank().projection::<Sum>()).await;
    let new = node(&server, bank()).await;
    assert!(!new.status().await.unwrap().projections[0].is_retired);
    old.shutdown().await.unwrap();
    assert!(new.status().await.unwrap().projections[0].is_retired);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_nodes_that_discard_at_once_both_succeed() {
    let server = Server::new();
    let release = || bank().group(Group::<Booked>::new("jobs").attempts(1));
    let apps = [node(&server, release()).await, node(&server, release()).await];
    book(&apps[0], [(0, 1); 2]).await;
    for position in [1, 2] {
        expect(&apps[0].consumer::<Booked>("jobs").unwrap(), position).await.nack("no");
    }
    let [one, other] = apps.each_ref().map(|app| app.group("jobs").unwrap());
    let events = parked(&one, 2).await;
    tokio::try_join!(one.discard(events[0].id), other.discard(events[1].id)).unwrap();
    assert_eq!(
        (one.parked(None, 9).await.unwrap(), one.status().await.unwrap().parked),
        (vec![], 0)
    );
}
