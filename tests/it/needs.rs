//! The shapes that real rules need of models and queries.

use bailiwick::testing::TestClock;
use bailiwick::*;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::support::bank::{A, Account, B, Balance, Book, Booked, bank};
use crate::support::log::{positions, second};
use crate::support::{Place, assert_mentions, failure, refusal};

/// Makes a query a decider that refuses with what it saw.
macro_rules! shows {
    ($query:ident, $seen:ty, |$state:pat_param, $context:pat_param| $body:expr) => {
        impl Decider for $query {
            type Event = Booked;
            type Error = $seen;

            fn decide(
                &self,
                $state: State<'_, Self>,
                $context: &Context,
            ) -> Result<Vec<Booked>, $seen> {
                Err($body)
            }
        }
    };
}

#[derive(Event, Serialize, Deserialize)]
struct Placed {
    #[tag]
    account: Account,
    parent: Option<Account>,
}

#[derive(Model, Default, Clone)]
#[model(events = Placed, by = Account, last)]
struct Parent(Option<Account>);

impl Evolve for Parent {
    fn evolve(&mut self, _: &Account, event: &Placed, _: &Recorded) {
        self.0 = event.parent;
    }
}

#[tokio::test]
async fn the_number_of_models_can_be_known_only_at_run_time() {
    #[derive(Query)]
    #[query(balances: Each<Balance> = self.0)]
    struct Statement(Vec<Account>);
    shows!(Statement, (Vec<i64>, bool), |state, _| {
        (state.balances.values().map(|b| b.amount).collect(), state.balances.get(&A).is_some())
    });

    let place = Place::new();
    let app = place.open(bank()).await;
    app.append([Booked { account: A, amount: 1 }, Booked { account: B, amount: 2 }], None)
        .await
        .unwrap();
    let seen = refusal(app.execute(Statement(vec![B, A, Account(9), B])).await);
    assert_eq!(seen, (vec![2, 1, 0, 2], true));
    assert_eq!(refusal(app.execute(Statement(Vec::new())).await), (Vec::new(), false));
}

#[tokio::test]
async fn a_model_can_be_optional() {
    #[derive(Query)]
    #[query(
        own: Option<Parent> = self.0,
        parents: Option<Balance> = own.and_then(|parent| parent.0.as_ref()),
    )]
    struct Guarantee(Option<Account>);
    shows!(Guarantee, (bool, Option<i64>), |state, _| {
        (state.own.is_some(), state.parents.map(|balance| balance.amount))
    });

    let place = Place::new();
    let app = place.open(bank().events::<Placed>()).await;
    app.append([Placed { account: A, parent: Some(B) }], None).await.unwrap();
    app.append([Booked { account: B, amount: 7 }], None).await.unwrap();
    assert_eq!(refusal(app.execute(Guarantee(Some(A))).await), (true, Some(7)));
    assert_eq!(refusal(app.execute(Guarantee(Some(B))).await), (true, None));
    assert_eq!(refusal(app.execute(Guarantee(None)).await), (false, None));
}

#[tokio::test]
async fn a_key_can_depend_on_an_earlier_model() {
    #[derive(Query)]
    #[query(parent: Parent = self.0, funds: Balance = parent.0.unwrap_or(self.0))]
    struct Funds(Account);
    shows!(Funds, i64, |state, _| state.funds.amount);

    let place = Place::new();
    let app = place.open(bank().events::<Placed>().model_cache(0)).await;
    app.execute(Book(B, 5)).await.unwrap();
    assert_eq!(refusal(app.execute(Funds(A)).await), 0);
    app.append([Placed { account: A, parent: Some(B) }], None).await.unwrap();
    assert_eq!(refusal(app.execute(Funds(A)).await), 5);
}

#[tokio::test]
async fn a_query_written_by_hand_walks_a_tree_and_a_cycle_meets_the_limit() {
    struct Root(Account);

    impl Query for Root {
        type State<'a> = Account;

        fn state(&self, models: &Models<'_>) -> Result<Account, Missing> {
            let mut account = self.0;
            while let Some(parent) = models.get::<Parent>(&account)?.0 {
                account = parent;
            }
            Ok(account)
        }
    }
    shows!(Root, Account, |root, _| root);

    let place = Place::new();
    let app = place.open(bank().events::<Placed>().model_cache(0)).await;
    let under = |child, parent| Placed { account: Account(child), parent: Some(Account(parent)) };
    app.append((0..20).map(|number| under(number, number + 1)), None).await.unwrap();
    assert_eq!(refusal(app.execute(Root(A)).await), Account(20));
    app.append([under(20, 0)], None).await.unwrap();
    let error = failure(app.execute(Root(A)).await);
    assert!(matches!(error, Error::Limit { limit: Limit::ModelsPerDecision, .. }));
}

#[tokio::test]
async fn tags_can_be_composite_repeated_optional_and_computed() {
    #[derive(Tag, Clone, Copy, Serialize, Deserialize)]
    struct Day(u8);

    #[derive(Event)]
    enum Calendar {
        #[tag(Day = (*first..=*last).map(Day))]
        Met {
            #[tag]
            guests: Vec<Account>,
            #[tag]
            host: Option<Account>,
            first: u8,
            last: u8,
        },
    }

    #[derive(Model, Default)]
    #[model(events = Calendar, by = (Account, Day))]
    struct Meetings(u32);

    impl Evolve for Meetings {
        fn evolve(&mut self, _: &(Account, Day), _: &Calendar, _: &Recorded) {
            self.0 += 1;
        }
    }

    #[derive(Query)]
    #[query(meetings: Meetings = (self.0, self.1))]
    struct Busy(Account, Day);
    shows!(Busy, u32, |state, _| state.meetings.0);

    let place = Place::new();
    let app = place.open(bank().events::<Calendar>()).await;
    for round in 1..=2 {
        let meetings = [
            Calendar::Met { guests: vec![A, A], host: Some(A), first: 1, last: 3 },
            Calendar::Met { guests: vec![A], host: Some(B), first: 3, last: 3 },
            Calendar::Met { guests: vec![], host: None, first: 1, last: 9 },
        ];
        app.append(meetings, None).await.unwrap();
        for (account, day, count) in [(A, 2, 1), (A, 3, 2), (A, 4, 0), (B, 2, 0), (B, 3, 1)] {
            assert_eq!(refusal(app.execute(Busy(account, Day(day))).await), count * round);
        }
    }
    assert_eq!(positions(app.read(raw::Query::tag(&Day(9)))).await, [3, 6]);
}

#[tokio::test]
async fn a_model_can_have_no_key_and_fold_only_the_last_event() {
    #[derive(Model, Default, Clone)]
    #[model(events = Booked, last)]
    struct Latest(Vec<i64>);

    impl Evolve for Latest {
        fn evolve(&mut self, (): &(), event: &Booked, _: &Recorded) {
            assert_ne!(event.amount, 1, "a load reads no further back than it must");
            self.0.push(event.amount);
        }
    }

    let place = Place::new();
    let app = place.open(bank()).await;
    app.append([1, 2].map(|amount| Booked { account: A, amount }), None).await.unwrap();
    assert_eq!(app.model::<Latest>(&()).await.unwrap().0, [2]);
    app.execute(Book(B, 3)).await.unwrap();
    assert_eq!(app.model::<Latest>(&()).await.unwrap().0, [3]);
}

#[tokio::test]
async fn a_decision_and_its_events_show_who_why_and_when() {
    #[derive(Query)]
    #[query()]
    struct Sign;

    #[derive(Event, Serialize, Deserialize)]
    struct Signed([Option<String>; 3], Timestamp);

    impl Decider for Sign {
        type Event = Signed;
        type Error = ();

        fn decide(&self, _: State<'_, Self>, context: &Context) -> Result<Vec<Signed>, ()> {
            let ids = [context.user(), context.correlation_id(), context.causation_id()];
            Ok(vec![Signed(ids.map(|id| id.map(str::to_owned)), context.now())])
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().events::<Signed>().clock(|| second(1))).await;
    app.execute(Sign).user("u1").correlation_id("order").causation_id("click").await.unwrap();
    app.execute(Sign).await.unwrap();
    let log = app.read(raw::Query::all()).of::<Signed>().await.unwrap();
    assert_eq!(log.len(), 2);
    let expected = [[Some("u1"), Some("order"), Some("click")], [None; 3]];
    for ((Signed(ids, now), recorded), expected) in log.iter().zip(expected) {
        assert_eq!(ids.each_ref().map(Option::as_deref), expected);
        assert_eq!([recorded.user(), recorded.correlation_id(), recorded.causation_id()], expected);
        assert_eq!(*now, recorded.time());
    }
}

#[tokio::test]
async fn a_rule_expires_although_its_model_is_cached() {
    #[derive(Query)]
    #[query(balance: Balance = A)]
    struct IsRecent;
    shows!(IsRecent, bool, |state, context| {
        context.now() < state.balance.seen[0].time() + SignedDuration::from_secs(60)
    });

    let (place, clock) = (Place::new(), TestClock::new(second(0)));
    let app = place.open(bank().clock(clock.reader())).await;
    app.execute(Book(A, 1)).await.unwrap();
    assert!(refusal(app.execute(IsRecent).await));
    clock.set(second(60));
    assert!(!refusal(app.execute(IsRecent).await));
}

#[tokio::test]
async fn an_undeclared_event_is_neither_read_nor_written() {
    let place = Place::new();
    let app = place.open(App::builder()).await;
    let advice = ["`Booked`", "is not declared", ".events::<"];
    assert_mentions(failure(app.execute(Book(A, 1)).await), &advice);
    assert_mentions(failure(app.append([Booked { account: A, amount: 1 }], None).await), &advice);
    assert_mentions(app.read(raw::Query::all()).of::<Booked>().await.unwrap_err(), &advice);
}
