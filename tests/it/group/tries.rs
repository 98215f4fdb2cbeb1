//! Tries that die, run late or fail, and what an operator can do about them.

use std::time::Duration;

use bailiwick::*;

use super::{jobs, join};
use crate::reaction::{Charge, Fee};
use crate::support::bank::{A, Account, Booked, bank};
use crate::support::child::{self, Child};
use crate::support::jobs::{done, expect, next, parked};
use crate::support::sums::book;
use crate::support::{Place, assert_mentions, eventually, never};

const HOUR: Duration = Duration::from_secs(3600);
const BRIEFLY: Duration = Duration::from_millis(100);

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_kills_its_process_is_parked_and_those_beside_it_are_not() {
    const POISON: i64 = 13;
    let group = || jobs::<Booked>().attempts(3);
    if let Some(role) = child::role() {
        let app = bank().group(group()).open(&role[0]).await.unwrap();
        let consumer = app.consumer::<Booked>("jobs").unwrap();
        loop {
            let delivery = next(&consumer).await;
            if delivery.event().amount == POISON {
                child::say(delivery.attempt());
                std::process::exit(1);
            }
            // The others take so long that they are still running when the poison comes.
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(300)).await;
                delivery.ack();
            });
        }
    }
    let place = Place::new();
    let (app, ..) = join(&place, group()).await;
    book(&app, [(0, 1), (0, POISON), (0, 1)]).await;
    app.shutdown().await.unwrap();

    // On PostgreSQL a dead node's job comes again only once its heartbeat has stood still.
    for attempt in ["1", "2", "3"] {
        assert_eq!(Child::spawn(&[&place.location]).rest().await, [attempt]);
    }
    let (_app, consumer, control) = join(&place, group()).await;
    tokio::spawn(async move {
        while let Some(delivery) = consumer.next().await.unwrap() {
            assert_ne!(delivery.event().amount, POISON);
            delivery.ack();
        }
    });
    done(&control).await;
    let poison = parked(&control, 1).await.remove(0);
    assert_eq!((poison.id.position(), poison.attempts), (Position(2), 3));
    assert_mentions(poison.reason, &["process ended"]);
}

#[tokio::test]
async fn a_shutdown_costs_no_try() {
    let place = Place::new();
    for round in 0..3 {
        let (app, consumer, _) = join(&place, jobs::<Booked>().attempts(1)).await;
        if round == 0 {
            book(&app, [(0, 1)]).await;
        }
        let held = expect(&consumer, 1).await;
        assert_eq!(held.attempt(), 1);
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn an_overdue_consumer_keeps_its_key_and_its_ack_counts() {
    let place = Place::new();
    let group = jobs::<Booked>().ordered_by::<Account>().attempts(1).ack_timeout(BRIEFLY);
    let (app, consumer, control) = join(&place, group).await;
    book(&app, [(0, 1), (0, 2)]).await;
    let slow = expect(&consumer, 1).await;
    let error = eventually(async || control.status().await.unwrap().error).await;
    assert_mentions(error, &["event 1 still holds its keys", "no acknowledgement"]);
    never(consumer.next()).await;

    slow.ack();
    expect(&consumer, 2).await.ack();
    done(&control).await;
    let status = control.status().await.unwrap();
    assert_eq!((status.parked, status.error), (0, None));
}

#[tokio::test]
async fn a_late_ack_takes_an_event_out_of_the_parked_ones() {
    let place = Place::new();
    let (app, consumer, control) =
        join(&place, jobs::<Booked>().attempts(1).ack_timeout(BRIEFLY)).await;
    book(&app, [(0, 1)]).await;
    let late = expect(&consumer, 1).await;
    parked(&control, 1).await;
    late.ack();
    parked(&control, 0).await;
    assert_eq!(control.status().await.unwrap().parked, 0);
    never(consumer.next()).await;
}

#[tokio::test]
async fn a_failed_try_shows_at_once_and_can_be_retried_now() {
    let place = Place::new();
    let (app, consumer, control) = join(&place, jobs::<Booked>().backoff(HOUR, HOUR)).await;
    book(&app, [(0, 1)]).await;
    let failed = Timestamp::now();
    expect(&consumer, 1).await.nack("no paper");
    let retry = eventually(async || control.status().await.unwrap().retry).await;
    assert_eq!((retry.id.position(), retry.attempts, &*retry.reason), (Position(1), 1, "no paper"));
    assert!(retry.next_try.unwrap() > failed + HOUR / 2);
    assert_mentions(app.status().await.unwrap().groups[0].error.clone().unwrap(), &["no paper"]);
    assert_eq!(control.retries().await.unwrap(), [retry]);

    control.retry_now().await.unwrap();
    let again = expect(&consumer, 1).await;
    assert_eq!(again.attempt(), 2);
    again.ack();
    done(&control).await;
    assert_eq!(control.status().await.unwrap().error, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn parked_events_that_are_discarded_at_once_are_all_gone() {
    let place = Place::new();
    let (app, consumer, control) = join(&place, jobs::<Booked>().attempts(1)).await;
    book(&app, [(0, 1); 8]).await;
    for _ in 0..8 {
        next(&consumer).await.nack("no");
    }
    let ids = parked(&control, 8).await.into_iter().map(|parked| parked.id);
    futures_util::future::try_join_all(ids.map(|id| control.discard(id))).await.unwrap();
    assert_eq!(control.parked(None, 9).await.unwrap(), []);
    assert_eq!(control.status().await.unwrap().parked, 0);
}

#[tokio::test]
async fn a_reaction_or_a_timer_has_no_consumers() {
    let place = Place::new();
    let react = |_: &Booked, _: &Recorded| Some(Charge(A, 0));
    let app = place.open(bank().reaction(Group::new("fees"), react).timer::<Fee>()).await;
    assert_mentions(app.consumer::<Booked>("fees").unwrap_err(), &["`fees` is a reaction"]);
    assert_mentions(app.consumer::<crate::reaction::Loan>("fee").unwrap_err(), &["or a timer"]);
}
