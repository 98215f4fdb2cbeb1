//! Promise 12 for persistent groups.

mod keys;
mod tries;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bailiwick::ops::GroupControl;
use bailiwick::*;
use serde::{Deserialize, Serialize};

use crate::support::bank::{Account, Booked, bank};
use crate::support::child::{self, Child};
use crate::support::jobs::{done, expect, next, parked};
use crate::support::sums::book;
use crate::support::{Place, assert_mentions, never, until};

const AT_ONCE: Duration = Duration::from_millis(1);

fn jobs<E: Event>() -> Group<E> {
    Group::new("jobs").backoff(AT_ONCE, AT_ONCE)
}

async fn join<E: Event>(place: &Place, group: Group<E>) -> (App, Consumer<E>, GroupControl) {
    let app = place.open(App::builder().group(group)).await;
    (app.clone(), app.consumer("jobs").unwrap(), app.group("jobs").unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_share_the_events_and_each_gets_its_own() {
    let place = Place::new();
    let (app, consumer, control) = join(&place, jobs::<Booked>().window(100)).await;
    let consume = |consumer: Consumer<Booked>| async move {
        let mut seen = Vec::new();
        while let Some(delivery) = consumer.next().await.unwrap() {
            seen.push(delivery.recorded().position().0);
            tokio::task::yield_now().await;
            delivery.ack();
        }
        seen
    };
    let consumers: tokio::task::JoinSet<_> = (0..4).map(|_| consume(consumer.clone())).collect();
    book(&app, vec![(0, 1); 2000]).await;
    done(&control).await;
    app.shutdown().await.unwrap();

    let shares = consumers.join_all().await;
    assert!(shares.iter().filter(|share| !share.is_empty()).count() > 1);
    let mut all = shares.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(1..=2000));
    never(join(&place, jobs::<Booked>()).await.1.next()).await;
}

#[tokio::test]
async fn the_window_bounds_what_is_unacknowledged() {
    let place = Place::new();
    let (app, consumer, _) = join(&place, jobs::<Booked>().window(2)).await;
    book(&app, [(0, 1); 3]).await;
    let (first, _second) = (expect(&consumer, 1).await, expect(&consumer, 2).await);
    never(consumer.next()).await;
    first.ack();
    expect(&consumer, 3).await.ack();
    assert_mentions(app.consumer::<Moved>("jobs").unwrap_err(), &["jobs", "Moved"]);
}

#[tokio::test]
async fn a_nack_a_drop_and_a_time_out_each_count_as_a_try() {
    let place = Place::new();
    let (app, consumer, control) =
        join(&place, jobs::<Booked>().attempts(4).ack_timeout(Duration::from_secs(1))).await;
    book(&app, [(0, 1)]).await;
    expect(&consumer, 1).await.nack("first");
    drop(expect(&consumer, 1).await);
    let (late, last) = (expect(&consumer, 1).await, expect(&consumer, 1).await);
    assert_eq!((late.attempt(), last.attempt()), (3, 4));
    late.nack("too late to count");
    last.nack("the printer is on fire");

    let parked = parked(&control, 1).await.remove(0);
    assert_eq!(
        (parked.attempts, &*parked.reason, parked.is_refusal),
        (4, "the printer is on fire", false)
    );
    control.discard(parked.id).await.unwrap();
    assert_mentions(control.replay(parked.id).await.unwrap_err(), &["has not parked"]);
    assert_eq!(control.status().await.unwrap().parked, 0);
    never(consumer.next()).await;
}

#[tokio::test]
async fn a_retry_waits_for_its_pause_and_a_new_group_can_start_now() {
    let (place, hour) = (Place::new(), Duration::from_secs(3600));
    let app = place.open(bank()).await;
    book(&app, [(0, 1)]).await;
    app.shutdown().await.unwrap();
    let (app, consumer, _) = join(&place, jobs::<Booked>().from_now().backoff(hour, hour)).await;
    book(&app, [(0, 1), (0, 1)]).await;
    expect(&consumer, 2).await.nack("later");
    expect(&consumer, 3).await.ack();
    never(consumer.next()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_not_acknowledged_comes_again_after_a_kill() {
    if let Some(role) = child::role() {
        let app = bank().group(jobs::<Booked>()).open(&role[0]).await.unwrap();
        book(&app, [(0, 1); 5]).await;
        let (consumer, mut held) = (app.consumer::<Booked>("jobs").unwrap(), Vec::new());
        for position in 1..=5 {
            held.push(expect(&consumer, position).await);
        }
        held.extract_if(.., |delivery| ![3, 4].contains(&delivery.recorded().position().0))
            .for_each(Delivery::ack);
        until(async || app.group("jobs").unwrap().status().await.unwrap().pending == 2).await;
        child::say("ready");
        return std::future::pending().await;
    }
    let place = Place::new();
    let mut child = Child::spawn(&[&place.location]);
    child.next().await.unwrap();
    child.kill().await;
    let (_app, consumer, _) = join(&place, jobs::<Booked>()).await;
    expect(&consumer, 3).await.ack();
    expect(&consumer, 4).await.ack();
    never(consumer.next()).await;
}

#[tokio::test]
async fn an_event_that_is_replayed_again_and_again_is_parked_once() {
    let place = Place::new();
    let (app, consumer, control) = join(&place, jobs::<Booked>().attempts(1)).await;
    control.replay_all().await.unwrap();
    book(&app, [(0, 1)]).await;
    for round in 0..10 {
        expect(&consumer, 1).await.nack(round);
        until(async || {
            control
                .parked(None, 9)
                .await
                .unwrap()
                .iter()
                .any(|parked| parked.reason == round.to_string())
        })
        .await;
        control.replay_all().await.unwrap();
    }
    let _unfinished = expect(&consumer, 1).await;
    app.shutdown().await.unwrap();

    let (app, consumer, control) = join(&place, jobs::<Booked>().attempts(1)).await;
    expect(&consumer, 1).await.nack("again");
    book(&app, [(0, 1)]).await;
    expect(&consumer, 2).await.ack();
    let id = parked(&control, 1).await[0].id;
    assert_eq!(
        (control.status().await.unwrap().parked, control.parked(Some(id), 9).await.unwrap()),
        (1, vec![])
    );
}

#[tokio::test]
async fn each_part_of_a_split_event_is_acknowledged_by_itself() {
    #[derive(Event, Serialize, Deserialize)]
    struct Both;

    let place = Place::new();
    let open = async || {
        let split = |_: Both| [1, 2].map(|amount| Booked { account: Account(0), amount });
        let builder = App::builder().schema(Schema::new().split(split)).group(jobs::<Booked>());
        let app = place.open(builder.start("jobs", Start::Beginning)).await;
        (app.consumer::<Booked>("jobs").unwrap(), app)
    };
    let app = place.open(App::builder().events::<Both>()).await;
    app.append([Both], None).await.unwrap();
    app.shutdown().await.unwrap();
    let (consumer, app) = open().await;
    let (x, y) = (next(&consumer).await, next(&consumer).await);
    assert_eq!((x.event().amount, y.event().amount), (1, 2));
    x.ack();
    app.shutdown().await.unwrap();

    let (consumer, _app) = open().await;
    let again = next(&consumer).await;
    assert_eq!((again.event().amount, again.recorded().id()), (2, y.recorded().id()));
    never(consumer.next()).await;
}

#[tokio::test]
async fn a_parked_event_holds_back_its_own_key_and_no_other() {
    let place = Place::new();
    let (app, consumer, control) =
        join(&place, jobs::<Booked>().ordered_by::<Account>().attempts(1).window(2)).await;
    book(&app, [(0, 1); 100].into_iter().chain([(1, 1), (2, 1)])).await;
    expect(&consumer, 1).await.nack("stuck");
    expect(&consumer, 101).await.ack();
    expect(&consumer, 102).await.ack();
    never(consumer.next()).await;

    control.replay(parked(&control, 1).await[0].id).await.unwrap();
    expect(&consumer, 1).await.ack();
    expect(&consumer, 2).await.nack("stuck");
    control.discard(parked(&control, 1).await[0].id).await.unwrap();
    for position in 3..=100 {
        expect(&consumer, position).await.ack();
    }
    done(&control).await;
}

#[derive(Event, Debug, Serialize, Deserialize)]
struct Moved(#[tag] Vec<Account>);

#[tokio::test(flavor = "multi_thread")]
async fn events_that_share_a_key_are_handled_one_at_a_time_in_order() {
    let (place, mut rng) = (Place::new(), fastrand::Rng::with_seed(2));
    let (app, consumer, control) =
        join(&place, jobs::<Moved>().ordered_by::<Account>().attempts(100).window(5)).await;
    let events: Vec<BTreeSet<_>> = (0..500)
        .map(|_| (0..rng.u8(..3)).map(|_| Account(rng.u32(..4) * rng.u32(..3))).collect())
        .collect();
    let mut due = BTreeMap::<Account, Vec<u64>>::new();
    for (index, keys) in events.iter().enumerate().rev() {
        keys.iter().for_each(|key| due.entry(*key).or_default().push(index as u64 + 1));
    }
    let due = Arc::new(Mutex::new(due));
    type Due = Arc<Mutex<BTreeMap<Account, Vec<u64>>>>;
    let consume = |(consumer, due, mut rng): (Consumer<Moved>, Due, fastrand::Rng)| async move {
        let mut handled = 0;
        while let Some(delivery) = consumer.next().await.unwrap() {
            let (keys, position) = (&delivery.event().0, delivery.recorded().position().0);
            assert!(
                keys.iter().all(|key| due.lock().unwrap()[key].last() == Some(&position)),
                "{position} is out of turn"
            );
            tokio::task::yield_now().await;
            if rng.u8(..10) > 0 {
                keys.iter().for_each(|key| _ = due.lock().unwrap().get_mut(key).unwrap().pop());
                handled += 1;
                delivery.ack();
            }
        }
        handled
    };
    let consumers: tokio::task::JoinSet<_> =
        (0..4).map(|_| consume((consumer.clone(), due.clone(), rng.fork()))).collect();
    for chunk in events.chunks(100) {
        app.append(chunk.iter().map(|keys| Moved(keys.iter().copied().collect())), None)
            .await
            .unwrap();
    }
    done(&control).await;
    app.shutdown().await.unwrap();
    assert_eq!(consumers.join_all().await.into_iter().sum::<usize>(), 500);
}
