//! Pending timers follow the running code.

use std::time::Duration;

use bailiwick::testing::TestClock;
use bailiwick::*;
use serde::{Deserialize, Serialize};

use super::{Refund, Returned, deploy};
use crate::support::bank::{A, Account, balance, bank};
use crate::support::jobs::{done, parked};
use crate::support::log::second;
use crate::support::{Place, never, until};

const HOUR: i64 = 3600;

/// Refunds a return after this many hours. With none, it never does.
pub struct Delayed<const HOURS: u32>;

impl<const HOURS: u32> Timer for Delayed<HOURS> {
    const NAME: &str = "delayed";
    type Event = Returned;
    type Key = Account;
    type Command = Refund;

    fn due(_: &Returned, recorded: &Recorded) -> Option<Timestamp> {
        (HOURS > 0).then(|| recorded.time() + HOURS * Duration::from_secs(3600))
    }

    fn command(account: &Account, event: &Returned) -> Refund {
        Refund(*account, event.amount)
    }
}

pub fn delayed<const HOURS: u32>(clock: &TestClock) -> Builder {
    bank().timer::<Delayed<HOURS>>().clock(clock.reader())
}

pub async fn timers(app: &App, count: u64) {
    let control = app.group("delayed").unwrap();
    until(async || control.status().await.unwrap().timers == count).await;
    done(&control).await;
}

async fn with_pending_timer<const HOURS: u32>(place: &Place, clock: &TestClock) -> App {
    let app = place.open(delayed::<HOURS>(clock)).await;
    app.append([Returned { account: A, amount: 50 }], None).await.unwrap();
    timers(&app, 1).await;
    app
}

#[tokio::test]
async fn a_later_due_time_holds_pending_timers_back() {
    let (place, clock) = (Place::new(), TestClock::new(second(0)));
    let app = with_pending_timer::<1>(&place, &clock).await;
    app.shutdown().await.unwrap();
    clock.set(second(99 * HOUR));
    let app = place.open(delayed::<100>(&clock)).await;
    never(until(async || app.head().await.unwrap() > Position(1))).await;
    clock.set(second(101 * HOUR));
    timers(&app, 0).await;
    assert_eq!(balance(&app, A).await, 50);
}

#[tokio::test]
async fn an_earlier_due_time_brings_pending_timers_forward() {
    let (place, clock) = (Place::new(), TestClock::new(second(0)));
    let app = with_pending_timer::<100>(&place, &clock).await;
    let app = deploy(&place, app, delayed::<1>(&clock)).await;
    clock.set(second(2 * HOUR));
    timers(&app, 0).await;
    assert_eq!(balance(&app, A).await, 50);
}

#[tokio::test]
async fn a_timer_that_the_running_code_would_not_set_is_parked_and_can_be_replayed() {
    let (place, clock) = (Place::new(), TestClock::new(second(0)));
    let app = with_pending_timer::<1>(&place, &clock).await;
    let app = deploy(&place, app, delayed::<0>(&clock)).await;
    clock.set(second(2 * HOUR));
    parked(&app.group("delayed").unwrap(), 1).await;
    let app = deploy(&place, app, delayed::<1>(&clock)).await;
    app.group("delayed").unwrap().replay_all().await.unwrap();
    timers(&app, 0).await;
    assert_eq!(balance(&app, A).await, 50);
}

#[tokio::test]
async fn only_the_retraction_of_the_event_that_rules_cancels_a_timer() {
    use bailiwick::timeline::OrRetracted;

    struct Revocable;

    impl Timer for Revocable {
        const NAME: &str = "delayed";
        type Event = OrRetracted<Returned>;
        type Key = Account;
        type Command = Refund;

        fn due(event: &Self::Event, _: &Recorded) -> Option<Timestamp> {
            matches!(event, OrRetracted::Event(_)).then(|| second(HOUR))
        }

        fn command(account: &Account, event: &Self::Event) -> Refund {
            Refund(*account, if let OrRetracted::Event(event) = event { event.amount } else { 0 })
        }
    }

    for (retracted, refund) in [(1, 20), (2, 0)] {
        let (place, clock) = (Place::new(), TestClock::new(second(0)));
        let app = place
            .open(bank().events::<Retracted<Returned>>().timer::<Revocable>().clock(clock.reader()))
            .await;
        app.append([10, 20].map(|amount| Returned { account: A, amount }), None).await.unwrap();
        app.retract::<Returned>(Position(retracted).into()).await.unwrap();
        timers(&app, 2).await;
        clock.set(second(HOUR));
        timers(&app, 0).await;
        assert_eq!(balance(&app, A).await, refund);
    }
}

#[tokio::test]
async fn a_timer_whose_event_becomes_the_second_part_of_a_split_fires_once() {
    #[derive(Event, Serialize, Deserialize)]
    struct Noted;

    #[derive(Event, Serialize, Deserialize)]
    struct Promised(#[tag] Account, i64);

    #[derive(Event)]
    enum Parts {
        Noted(Noted),
        Promised(Promised),
    }

    struct Later;

    impl Timer for Later {
        const NAME: &str = "delayed";
        type Event = Promised;
        type Key = Account;
        type Command = Refund;

        fn due(_: &Promised, _: &Recorded) -> Option<Timestamp> {
            Some(second(HOUR))
        }

        fn command(account: &Account, event: &Promised) -> Refund {
            Refund(*account, event.1)
        }
    }

    let (place, clock) = (Place::new(), TestClock::new(second(0)));
    let app = with_pending_timer::<1>(&place, &clock).await;
    let split =
        |old: Returned| [Parts::Noted(Noted), Parts::Promised(Promised(old.account, old.amount))];
    let next = bank().schema(Schema::new().split(split)).timer::<Later>().clock(clock.reader());
    let app = deploy(&place, app, next).await;
    clock.set(second(2 * HOUR));
    timers(&app, 0).await;
    let app = deploy(&place, app, delayed::<1>(&clock)).await;
    timers(&app, 0).await;
    assert_eq!(balance(&app, A).await, 50);
}
