//! Jobs are stored by position, and all else about them comes from the running code.

use bailiwick::*;
use serde::{Deserialize, Serialize};

use super::{Refund, Returned, ReturnedTwo, deploy, refunding, restored, splitting};
use crate::support::bank::{A, Account, B, Booked, balance, bank};
use crate::support::jobs::{done, expect, next, parked};
use crate::support::sums::book;
use crate::support::{Place, assert_mentions, never, until};

fn whole() -> Builder {
    App::builder().group(Group::<ReturnedTwo>::new("jobs").attempts(1))
}

fn split() -> Builder {
    App::builder().schema(splitting()).group(Group::<Returned>::new("jobs"))
}

#[tokio::test]
async fn a_parked_event_that_has_been_split_is_replayed_in_all_its_parts() {
    let place = Place::new();
    let app = place.open(whole()).await;
    app.append([ReturnedTwo(A, [1, 2])], None).await.unwrap();
    next(&app.consumer::<ReturnedTwo>("jobs").unwrap()).await.nack("no");
    let id = parked(&app.group("jobs").unwrap(), 1).await[0].id;

    let app = deploy(&place, app, split()).await;
    let control = app.group("jobs").unwrap();
    control.replay(id).await.unwrap();
    let consumer = app.consumer::<Returned>("jobs").unwrap();
    for amount in [1, 2] {
        let delivery = next(&consumer).await;
        assert_eq!(delivery.event().amount, amount);
        delivery.ack();
    }
    done(&control).await;
    assert_eq!(control.status().await.unwrap().parked, 0);
}

#[tokio::test]
async fn the_rest_of_a_half_done_event_is_parked_by_a_release_that_does_not_split_it() {
    let place = Place::new();
    let app = place.open(whole()).await;
    app.append([ReturnedTwo(A, [1, 2])], None).await.unwrap();
    let app = deploy(&place, app, split()).await;
    next(&app.consumer::<Returned>("jobs").unwrap()).await.ack();

    let app = deploy(&place, app, whole()).await;
    let rest = parked(&app.group("jobs").unwrap(), 1).await.remove(0);
    assert_mentions(&rest.reason, &["no running release"]);
    never(app.consumer::<ReturnedTwo>("jobs").unwrap().next()).await;

    let app = deploy(&place, app, split()).await;
    app.group("jobs").unwrap().replay(rest.id).await.unwrap();
    assert_eq!(next(&app.consumer::<Returned>("jobs").unwrap()).await.event().amount, 2);
}

#[tokio::test]
async fn a_pending_job_that_the_next_release_leaves_out_is_parked() {
    let jobs = || Group::<Booked>::new("jobs").ordered_by::<Account>();
    let place = Place::new();
    let app = place.open(bank().group(jobs())).await;
    book(&app, [(1, 1), (0, 2)]).await;
    let _held = expect(&app.consumer::<Booked>("jobs").unwrap(), 1).await;

    let app = deploy(&place, app, bank().group(jobs().query(raw::Query::tag(&A)))).await;
    expect(&app.consumer::<Booked>("jobs").unwrap(), 2).await.ack();
    assert_eq!(parked(&app.group("jobs").unwrap(), 1).await[0].id.position(), Position(1));
}

#[tokio::test]
async fn pending_jobs_are_ordered_by_the_keys_of_the_running_release() {
    #[derive(Tag, Debug, Clone, Serialize, Deserialize)]
    struct Branch(u8);

    #[derive(Event, Debug, Serialize, Deserialize)]
    struct Visited(#[tag] Account, #[tag] Branch);

    let jobs = || Group::<Visited>::new("jobs");
    let place = Place::new();
    let app = place.open(App::builder().group(jobs().ordered_by::<Account>())).await;
    let visits = [(A, 0), (A, 1), (B, 0), (B, 1)];
    app.append(visits.map(|(account, branch)| Visited(account, Branch(branch))), None)
        .await
        .unwrap();
    let _held = expect(&app.consumer::<Visited>("jobs").unwrap(), 1).await;

    let app = deploy(&place, app, App::builder().group(jobs().ordered_by::<Branch>())).await;
    let consumer = app.consumer::<Visited>("jobs").unwrap();
    let _first = expect(&consumer, 1).await;
    expect(&consumer, 2).await.ack();
    let _fourth = expect(&consumer, 4).await;
    never(consumer.next()).await;

    let app = deploy(&place, app, App::builder().group(jobs())).await;
    let consumer = app.consumer::<Visited>("jobs").unwrap();
    let held = [expect(&consumer, 1).await, expect(&consumer, 3).await, expect(&consumer, 4).await];
    held.into_iter().for_each(Delivery::ack);
    done(&app.group("jobs").unwrap()).await;
}

/// A backup reads the jobs before the events, so that of a busy reaction has commands whose
/// acknowledgements it lacks, as a kill would leave them.
#[tokio::test(flavor = "multi_thread")]
async fn a_reaction_that_is_cut_short_does_not_act_again_on_events_that_are_then_split() {
    const EVENTS: i64 = 400;
    let react = |event: &ReturnedTwo, _: &Recorded| Some(Refund(A, event.1.iter().sum()));
    let place = Place::new();
    let app = place.open(bank().reaction(Group::new("refunds"), react)).await;
    let returns = (0..EVENTS).map(|_| ReturnedTwo(A, [1, 2]));
    let last = app.append(returns, None).await.unwrap().position;
    until(async || app.head().await.unwrap() > last).await;
    let copy = restored(&app).await;
    drop(app);

    let app = copy.open(refunding(Group::new("refunds")).schema(splitting())).await;
    let control = app.group("refunds").unwrap();
    done(&control).await;
    assert_eq!((balance(&app, A).await, control.status().await.unwrap().parked), (3 * EVENTS, 0));
}
