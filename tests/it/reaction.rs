//! Reactions and timers take effect once.

use std::time::Duration;

use bailiwick::testing::TestClock;
use bailiwick::*;
use serde::{Deserialize, Serialize};

use crate::support::bank::{A, Account, B, Balance, Book, Booked, balance, bank};
use crate::support::child::{self, Child};
use crate::support::jobs::done;
use crate::support::log::second;
use crate::support::{Place, eventually, traces, until};

/// As `Book`, with a refusal that can be shown.
#[derive(Query)]
#[query(balance: Balance = self.0)]
pub struct Charge(pub Account, pub i64);

impl Decider for Charge {
    type Event = Booked;
    type Error = &'static str;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Booked>, &'static str> {
        if state.balance.amount < self.1 {
            Err("no cover")
        } else {
            Ok(vec![Booked { account: self.0, amount: -self.1 }])
        }
    }
}

#[derive(Event, Serialize, Deserialize)]
struct Ordered(i64);

fn shop() -> Builder {
    bank().reaction(Group::new("billing"), |order: &Ordered, _| {
        (order.0 > 0).then_some(Charge(A, order.0))
    })
}

async fn settled(app: &App, group: &str) {
    done(&app.group(group).unwrap()).await;
}

#[tokio::test]
async fn a_job_is_traced_back_to_the_decision_that_caused_it() {
    #[derive(Query)]
    #[query()]
    struct PlaceTracedOrder;

    impl Decider for PlaceTracedOrder {
        type Event = Ordered;
        type Error = ();

        fn decide(&self, _: Self::State<'_>, _: &Context) -> Result<Vec<Ordered>, ()> {
            Ok(vec![Ordered(3)])
        }
    }

    traces::start();
    let place = Place::new();
    let app = place.open(shop().group(Group::<Ordered>::new("packing"))).await;
    app.execute(PlaceTracedOrder).await.unwrap();
    app.consumer::<Ordered>("packing").unwrap().next().await.unwrap().unwrap().ack();
    for group in ["billing", "packing"] {
        let job = traces::wait_for(&[("group", group), ("follows", "::PlaceTracedOrder")]).await;
        assert_eq!([&job["span"], &job["position"], &job["attempt"]], ["job", "1", "1"]);
    }
    traces::wait_for(&[("decider", "::Charge"), ("parent", "job")]).await;
    // The decision's own span has closed, now that both jobs have begun.
    traces::wait_for(&[("decider", "::PlaceTracedOrder"), ("outcome", "accepted")]).await;
}

#[tokio::test]
async fn a_reaction_carries_its_cause_along_and_parks_a_refusal() {
    let place = Place::new();
    let app = place.open(shop()).await;
    app.execute(Book(A, 10)).await.unwrap();
    app.append([Ordered(0), Ordered(3)], None).user("u1").correlation_id("c1").await.unwrap();
    settled(&app, "billing").await;
    let charge = app.model::<Balance>(&A).await.unwrap().seen.pop().unwrap();
    assert_eq!(
        (charge.user(), charge.correlation_id(), charge.causation_id()),
        (Some("u1"), Some("c1"), Some("3"))
    );

    app.append([Ordered(20)], None).await.unwrap();
    let control = app.group("billing").unwrap();
    let parked = eventually(async || control.parked(None, 9).await.unwrap().pop()).await;
    assert_eq!((&*parked.reason, parked.attempts, parked.is_refusal), ("no cover", 1, true));
    app.execute(Book(A, 20)).await.unwrap();
    control.replay(parked.id).await.unwrap();
    settled(&app, "billing").await;
    let model = app.model::<Balance>(&A).await.unwrap();
    assert_eq!((model.amount, model.seen.last().unwrap().correlation_id()), (7, Some("5")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_among_reactions_doubles_and_loses_none() {
    if let Some(role) = child::role() {
        let app = shop().open(&role[0]).await.unwrap();
        app.execute(Book(A, 5000)).await.unwrap();
        app.append((0..3000).map(|_| Ordered(1)), None).await.unwrap();
        until(async || app.head().await.unwrap() > Position(3500)).await;
        child::say("under way");
        return std::future::pending().await;
    }
    let place = Place::new();
    let mut child = Child::spawn(&[&place.location]);
    child.next().await.unwrap();
    child.kill().await;
    let app = place.open(shop()).await;
    settled(&app, "billing").await;
    assert_eq!(balance(&app, A).await, 2000);
}

#[derive(Event)]
pub enum Loan {
    Due {
        #[tag]
        accounts: Vec<Account>,
        at: Timestamp,
    },
    Waived {
        #[tag]
        account: Account,
    },
}

pub struct Fee;

impl Timer for Fee {
    const NAME: &str = "fee";
    type Event = Loan;
    type Key = Account;
    type Command = Charge;

    fn due(event: &Loan, _: &Recorded) -> Option<Timestamp> {
        if let Loan::Due { at, .. } = event { Some(*at) } else { None }
    }

    fn command(account: &Account, _: &Loan) -> Charge {
        Charge(*account, 1)
    }
}

async fn timers_left(app: &App, count: u64) {
    settled(app, "fee").await;
    until(async || app.group("fee").unwrap().status().await.unwrap().timers == count).await;
    settled(app, "fee").await;
}

#[tokio::test]
async fn a_timer_follows_the_clock_survives_restarts_and_can_be_moved_or_cancelled() {
    let (place, clock, c) = (Place::new(), TestClock::new(second(0)), Account(2));
    let open = async || place.open(bank().timer::<Fee>().clock(clock.reader())).await;
    let balances =
        async |app: &App| [balance(app, A).await, balance(app, B).await, balance(app, c).await];
    let app = open().await;
    for account in [A, B, c] {
        app.execute(Book(account, 10)).await.unwrap();
    }
    app.append([Loan::Due { accounts: vec![A, B, c], at: second(100) }], None).await.unwrap();
    app.append(
        [Loan::Waived { account: B }, Loan::Due { accounts: vec![c], at: second(200) }],
        None,
    )
    .await
    .unwrap();
    clock.set(second(99));
    timers_left(&app, 2).await;
    assert_eq!(balances(&app).await, [10, 10, 10]);
    app.shutdown().await.unwrap();

    let app = open().await;
    clock.set(second(100));
    timers_left(&app, 1).await;
    assert_eq!(balances(&app).await, [9, 10, 10]);
    app.shutdown().await.unwrap();

    clock.set(second(500));
    let app = open().await;
    timers_left(&app, 0).await;
    assert_eq!(balances(&app).await, [9, 10, 9]);

    app.append([Loan::Due { accounts: vec![B], at: second(-5) }], None).await.unwrap();
    timers_left(&app, 0).await;
    assert_eq!(
        (balances(&app).await, app.group("fee").unwrap().status().await.unwrap().parked),
        ([9, 9, 9], 0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn more_timers_than_the_window_holds_go_off_by_the_real_clock() {
    let place = Place::new();
    let app = place.open(bank().timer::<Fee>()).await;
    let (accounts, at) = ((0..1500).map(Account), Timestamp::now() + Duration::from_millis(500));
    app.append(accounts.clone().map(|account| Booked { account, amount: 1 }), None).await.unwrap();
    app.append(accounts.map(|account| Loan::Due { accounts: vec![account], at }), None)
        .await
        .unwrap();
    timers_left(&app, 0).await;
    let charges = app.read(raw::Query::all()).from(Position(3001)).of::<Booked>().await.unwrap();
    assert_eq!(charges.len(), 1500);
    assert!(charges.iter().all(|(_, recorded)| recorded.time() >= at));
}

#[tokio::test]
async fn a_retraction_can_set_a_timer() {
    struct ReversalFee;

    impl Timer for ReversalFee {
        const NAME: &str = "reversal fee";
        type Event = timeline::OrRetracted<Ordered>;
        type Key = ();
        type Command = Charge;

        fn due(event: &Self::Event, recorded: &Recorded) -> Option<Timestamp> {
            matches!(event, timeline::OrRetracted::Retracted(_)).then(|| recorded.time())
        }

        fn command((): &(), _: &Self::Event) -> Charge {
            Charge(A, 1)
        }
    }

    let place = Place::new();
    let app = place.open(bank().events::<Retracted<Ordered>>().timer::<ReversalFee>()).await;
    app.execute(Book(A, 10)).await.unwrap();
    let order = app.append([Ordered(1)], None).await.unwrap().position;
    app.retract::<Ordered>(order.into()).await.unwrap();
    until(async || app.model::<Balance>(&A).await.unwrap().amount == 9).await;
}
