//! A retraction reaches every reader that its target reaches.

use bailiwick::raw::Query;
use bailiwick::*;

use super::{generation, only, open, refused, written};
use crate::support::bank::{A, Account, B, Book, Booked};
use crate::support::{Place, assert_mentions, failure};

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
