//! A retraction is true and comes once, and reaches every reader that its target reaches.

use std::collections::HashMap;

use bailiwick::raw::{Condition, Query};
use bailiwick::testing::Scenario;
use bailiwick::*;
use futures_util::future::join_all;

use super::{generation, only, open, refused, written};
use crate::support::bank::{A, Account, B, Book, Booked};
use crate::support::log::head;
use crate::support::{Place, assert_mentions, failure, panic_of};

generation!(past {
    #[derive(Event)] pub struct Moved { pub from: Account, pub to: Account }
    #[derive(Event)] pub struct Booked { pub account: Account, pub amount: i64 }
});

#[derive(Event)]
enum Entry {
    Booked(Booked),
    Retracted(Retracted<Booked>),
}

/// The bookings that stand.
#[derive(Model, Default, Clone)]
#[model(events = Entry, by = Account)]
struct Standing(Vec<(EventId, i64)>);

impl Evolve for Standing {
    fn evolve(&mut self, _: &Account, event: &Entry, recorded: &Recorded) {
        match event {
            Entry::Booked(booked) => self.0.push((recorded.id(), booked.amount)),
            Entry::Retracted(retracted) => self.0.retain(|(id, _)| *id != retracted.target),
        }
    }
}

async fn standing(app: &App, account: Account) -> Vec<(u64, i64)> {
    let Standing(entries) = app.model(&account).await.unwrap();
    entries.into_iter().map(|(id, amount)| (id.position().0, amount)).collect()
}

/// A closed store with the event twice, and a retraction of the first.
async fn first_retracted<E: Event + Clone>(event: E) -> Place {
    let place = written([event.clone(), event.clone()]).await;
    let app = open(&place, only::<Retracted<E>>()).await;
    app.append([Retracted { target: Position(1).into(), event }], None).await.unwrap();
    app.shutdown().await.unwrap();
    place
}

fn split() -> Schema {
    Schema::new().split(|old: past::Moved| {
        [Booked { account: old.from, amount: -1 }, Booked { account: old.to, amount: 1 }]
    })
}

#[tokio::test]
async fn an_old_retraction_takes_back_every_part_of_a_split_event() {
    let place = first_retracted(past::Moved { from: A, to: B }).await;
    let app = open(&place, split().events::<Entry>()).await;
    assert_eq!(standing(&app, A).await, [(2, -1)]);
    assert_eq!(standing(&app, B).await, [(2, 1)]);
}

#[tokio::test]
async fn a_new_retraction_takes_back_one_part() {
    let place = written([past::Moved { from: A, to: A }]).await;
    let app = open(&place, split().events::<Entry>()).await;
    let (target, amount) = app.model::<Standing>(&A).await.unwrap().0[1];
    app.append([Retracted { target, event: Booked { account: A, amount } }], None).await.unwrap();
    assert_eq!(standing(&app, A).await, [(1, -1)]);
    assert_eq!(app.json(Position(2)).await.unwrap()["retracts"], 1);
}

#[tokio::test]
async fn a_retraction_gains_the_tags_that_its_target_gains() {
    let place = first_retracted(past::Booked { account: A, amount: 5 }).await;
    assert_eq!(standing(&open(&place, only::<Entry>()).await, A).await, [(2, 5)]);
}

#[tokio::test]
async fn a_reader_that_would_overlook_retractions_is_refused() {
    let place = Place::new();
    let app = open(&place, only::<Entry>()).await;
    let advice = ["would overlook its retractions", "`Retracted<Booked>`"];
    assert_mentions(failure(app.execute(Book(A, 1)).await), &advice);
    assert_mentions(app.read(Query::all()).of::<Booked>().await.unwrap_err(), &advice);
}

#[tokio::test]
async fn a_release_that_has_forgotten_stored_retractions_is_refused() {
    let advice = [".events::<Retracted<Booked>>()"];
    let place = first_retracted(Booked { account: A, amount: 5 }).await;
    assert_mentions(refused(&place, only::<Booked>()).await, &advice);
    let place = first_retracted(past::Moved { from: A, to: B }).await;
    assert_mentions(refused(&place, split()).await, &advice);
}

#[tokio::test]
async fn a_retraction_must_be_declared_and_follow_its_target() {
    let event = Booked { account: A, amount: 5 };
    let place = written([event.clone()]).await;
    let cases = [(only::<Booked>(), 1, "are not declared"), (only::<Entry>(), 2, "no event 2")];
    for (schema, target, problem) in cases {
        let app = open(&place, schema).await;
        let retracted = Retracted { target: Position(target).into(), event: event.clone() };
        assert_mentions(failure(app.append([retracted], None).await), &[problem]);
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn an_upcaster_that_sees_recorded_never_meets_a_retraction() {
    let by_position = || {
        Schema::new().events::<Entry>().upcast_with(|old: past::Moved, recorded| Booked {
            account: old.to,
            amount: recorded.position().0 as i64,
        })
    };
    let event = past::Moved { from: A, to: B };
    let place = first_retracted(event.clone()).await;
    assert_mentions(refused(&place, by_position()).await, &["`Moved`", "sees `Recorded`"]);

    let place = written([event.clone(), event.clone()]).await;
    let app = open(&place, by_position().events::<Retracted<past::Moved>>()).await;
    let target = Position(1).into();
    let of_old_type = app.append([Retracted { target, event }], None).await;
    assert_mentions(failure(of_old_type), &["retract the current type"]);
    let event = Booked { account: B, amount: 1 };
    app.append([Retracted { target, event }], None).await.unwrap();
    assert_eq!(standing(&app, B).await, [(2, 2)]);
}

fn booked(account: Account, amount: i64) -> Booked {
    Booked { account, amount }
}

fn id(position: u64) -> EventId {
    Position(position).into()
}

fn retraction<E>(position: u64, event: E) -> Retracted<E> {
    Retracted { target: id(position), event }
}

/// Why the append of one retraction fails.
async fn rejection<E: Event>(app: &App, position: u64, event: E) -> Error {
    let error = failure(app.append([retraction(position, event)], None).await);
    assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    error
}

#[tokio::test]
async fn a_false_copy_is_refused() {
    let place = written([booked(A, 5)]).await;
    let app = open(&place, only::<Entry>().events::<Retracted<past::Moved>>()).await;
    assert_mentions(rejection(&app, 1, booked(A, 6)).await, &["event 1 differs from the copy"]);
    assert_mentions(rejection(&app, 1, booked(B, 5)).await, &["no event 1"]);
    assert_mentions(rejection(&app, 1, past::Moved { from: A, to: B }).await, &["no event 1"]);
    assert_eq!(head(&app).await, 1);

    let unchanged = Condition::none_match(Query::tag(&A)).after(Position(1));
    let receipt = app.append([retraction(1, booked(A, 5))], Some(unchanged)).await.unwrap();
    assert_eq!(receipt.events, [retraction(1, booked(A, 5))]);
    assert_mentions(rejection(&app, 2, booked(A, 5)).await, &["no event 2"]);
}

#[tokio::test]
async fn a_true_copy_may_hold_a_hash_map_in_another_order() {
    generation!(types {
        #[derive(Event)] pub struct Counted(pub std::collections::HashMap<u8, u8>);
    });
    let counted = || types::Counted((0..50).zip(1..).collect::<HashMap<_, _>>());
    let place = written([counted()]).await;
    let app = open(&place, only::<Retracted<types::Counted>>()).await;
    app.append([retraction(1, counted())], None).await.unwrap();
    assert_eq!(head(&app).await, 2);
}

#[tokio::test]
async fn an_event_is_retracted_only_once() {
    let place = first_retracted(booked(A, 5)).await;
    let app = open(&place, only::<Entry>()).await;
    assert_mentions(rejection(&app, 1, booked(A, 5)).await, &["already retracted, at position 3"]);

    let retracted = |position| Entry::Retracted(retraction(position, booked(A, 5)));
    let twice = app.append([retracted(2), retracted(2)], None).await;
    assert_mentions(failure(twice), &["event 2 is already retracted"]);
    let own = |amount| [Entry::Booked(booked(A, amount)), retracted(4), retracted(2)];
    assert_mentions(failure(app.append(own(6), None).await), &["event 4 differs"]);
    app.append(own(5), None).await.unwrap();
    assert_eq!(standing(&app, A).await, []);
}

/// Has the nodes race to retract each of twenty bookings, and requires one winner for each.
async fn race(nodes: &[App]) {
    nodes[0].append((1..=20).map(|amount| booked(A, amount)), None).await.unwrap();
    let racers = (0..120).map(|racer| {
        let node = &nodes[racer % nodes.len()];
        tokio::spawn(node.retract::<Booked>(id(1 + racer as u64 / 6)).into_future())
    });
    for outcome in join_all(racers).await.into_iter().map(Result::unwrap).filter(Result::is_err) {
        assert_mentions(failure(outcome), &["already retracted"]);
    }
    assert_eq!(head(&nodes[0]).await, 40);
    assert_eq!(standing(&nodes[0], A).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_of_several_racing_retractions_is_stored() {
    let place = Place::new();
    race(&[place.open(App::builder().events::<Entry>().model_cache(0)).await]).await;
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
async fn one_of_the_retractions_of_several_nodes_is_stored() {
    let server = bailiwick_tests::Server::new();
    let node = async || App::builder().events::<Entry>().open(server.url()).await.unwrap();
    race(&[node().await, node().await]).await;
}

#[tokio::test]
async fn the_retractions_of_a_whole_event_and_of_its_parts_exclude_each_other() {
    let moved = || past::Moved { from: A, to: B };
    let place = first_retracted(moved()).await;
    let app = open(&place, split().events::<Entry>().events::<Retracted<past::Moved>>()).await;
    let parts = app.read(Query::all()).of::<Entry>().to(Position(2)).await.unwrap();
    let [_, of_first, _, of_second] = [0, 1, 2, 3].map(|part| parts[part].1.id());

    assert_mentions(failure(app.retract::<Booked>(of_first).await), &["already retracted"]);
    assert_mentions(rejection(&app, 2, booked(B, 1)).await, &["no event 2"]);
    app.retract::<Booked>(of_second).await.unwrap();
    assert_mentions(rejection(&app, 2, moved()).await, &["already retracted, at position 4"]);
    assert_mentions(failure(app.retract::<Booked>(id(2)).await), &["is split into 2 parts"]);
    app.append([retraction(2, booked(A, -1))], None).await.unwrap();
    assert_eq!([standing(&app, A).await, standing(&app, B).await], [[], []]);
}

#[tokio::test]
async fn a_copy_in_an_old_version_must_be_true_in_that_version() {
    let moved = |from| past::Moved { from, to: B };
    let place = written([moved(A)]).await;
    let schema = Schema::new().upcast(|old: past::Moved| booked(old.to, 1));
    let app = open(&place, schema.events::<Entry>().events::<Retracted<past::Moved>>()).await;
    assert_mentions(rejection(&app, 1, moved(B)).await, &["differs"]);
    app.append([retraction(1, moved(A))], None).await.unwrap();
    assert_eq!(standing(&app, B).await, []);
}

#[tokio::test]
async fn one_call_retracts_by_id_and_can_be_repeated_under_a_key() {
    let place = written([booked(A, 5), booked(A, 6)]).await;
    let app = open(&place, only::<Entry>()).await;
    let retract = |position| app.retract::<Booked>(id(position)).user("u1").idempotency_key("k");
    let receipt = retract(1).await.unwrap();
    assert_eq!(receipt.events, [retraction(1, booked(A, 5))]);
    assert_eq!(retract(1).await.unwrap(), receipt);
    assert!(matches!(failure(retract(2).await), Error::KeyReused { .. }));
    assert_eq!(app.json(receipt.position).await.unwrap()["user"], "u1");
    for (position, problem) in [(0, "no event 0"), (3, "is a retraction"), (4, "no event 4")] {
        assert_mentions(failure(app.retract::<Booked>(id(position)).await), &[problem]);
        assert_mentions(failure(app.retract::<Entry>(id(position)).await), &[problem]);
    }
    assert_eq!(standing(&app, A).await, [(2, 6)]);
}

/// The amount of the last booking.
#[derive(Model, Default, Clone)]
#[model(events = Entry, by = Account, last)]
struct Number(i64);

impl Evolve for Number {
    fn evolve(&mut self, _: &Account, event: &Entry, _: &Recorded) {
        if let Entry::Booked(booked) = event {
            self.0 = booked.amount;
        }
    }
}

/// The current number, provided that the cached model equals a fresh fold.
async fn number(app: &App) -> i64 {
    let Number(cached) = app.model(&A).await.unwrap();
    let Number(fresh) = app.model(&A).as_known(app.head().await.unwrap()).await.unwrap();
    assert_eq!(cached, fresh);
    cached
}

#[tokio::test]
async fn a_last_model_folds_the_newest_event_that_stands() {
    let place = written([1, 2, 3, 4].map(|number| booked(A, number))).await;
    let app = open(&place, only::<Entry>()).await;
    assert_eq!(number(&app).await, 4);
    for (retracted, left) in [(1, 4), (3, 4), (4, 2), (2, 0)] {
        app.retract::<Booked>(id(retracted)).await.unwrap();
        assert_eq!(number(&app).await, left);
    }
    app.append([booked(A, 9)], None).await.unwrap();
    assert_eq!(number(&app).await, 9);
}

#[tokio::test]
async fn a_last_model_falls_back_to_another_part_of_a_split_event() {
    let place = written([past::Moved { from: A, to: A }]).await;
    let app = open(&place, split().events::<Entry>()).await;
    assert_eq!(number(&app).await, 1);
    let (second_part, _) = app.model::<Standing>(&A).await.unwrap().0[1];
    app.retract::<Booked>(second_part).await.unwrap();
    assert_eq!(number(&app).await, -1);
}

#[tokio::test]
async fn a_last_model_whose_event_is_retracted_while_it_loads_starts_again() {
    /// Retracts the last booking, whose amount is its position.
    #[derive(bailiwick::Query)]
    #[query(number: Number = A)]
    struct Undo;

    impl Decider for Undo {
        type Event = Retracted<Booked>;
        type Error = ();

        fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<Self::Event>, ()> {
            Ok(vec![retraction(state.number.0 as u64, booked(A, state.number.0))])
        }
    }

    let place = written((1..=12).map(|number| booked(A, number))).await;
    let app = open(&place, only::<Entry>()).await;
    // Each load after the first begins before the retraction that caused it is durable.
    for outcome in join_all((0..10).map(|_| app.execute(Undo).into_future())).await {
        outcome.unwrap();
    }
    assert_eq!(number(&app).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decider_retracts_all_that_stands_on_a_busy_key_in_any_order() {
    #[derive(bailiwick::Query)]
    #[query(standing: Standing = A)]
    struct Clear;

    impl Decider for Clear {
        type Event = Retracted<Booked>;
        type Error = ();

        fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<Self::Event>, ()> {
            let shuffled: HashMap<_, _> = state.standing.0.iter().copied().collect();
            let retract = |(target, amount)| Retracted { target, event: booked(A, amount) };
            Ok(shuffled.into_iter().map(retract).collect())
        }
    }

    let place = written((1..=20).map(|amount| booked(A, amount))).await;
    let app = open(&place, only::<Entry>()).await;
    let write = async |app: App| while app.append([booked(A, 1)], None).await.is_ok() {};
    let _writers: tokio::task::JoinSet<_> = (0..4).map(|_| write(app.clone())).collect();
    let receipt = crate::support::soon(app.execute(Clear)).await.unwrap();
    assert!(standing(&app, A).await.iter().all(|(position, _)| *position > receipt.position.0));
}

#[test]
fn the_test_kit_checks_and_follows_retractions_too() {
    let scenario = || Scenario::new().given([booked(A, 1), booked(A, 2)]);
    let after = |target| scenario().given([retraction(target, booked(A, target as i64))]);
    assert_eq!([1, 2].map(|target| after(target).model::<Number>(&A).0), [2, 1]);
    assert_mentions(panic_of(|| scenario().given([retraction(1, booked(A, 2))])), &["differs"]);
    assert_mentions(panic_of(|| after(1).given([retraction(1, booked(A, 1))])), &["already"]);
}
