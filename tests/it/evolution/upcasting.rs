//! Old events, seen as current ones by reads, models and conditions.

use bailiwick::raw::{Condition, Query};
use bailiwick::testing::Scenario;
use bailiwick::{Context, Decider, Error, Position, Schema, State};

use super::{generation, only, open, read_as, written};
use crate::support::bank::{A, Account, B, Balance, Book, Booked, Overdrawn, balance};
use crate::support::log::{events, head, positions, second};
use crate::support::{Place, assert_mentions, failure, refusal, until};

// None of them has a tag. All become `Booked`, or nothing.
generation!(past {
    #[derive(Event)] #[event(name = "Paid", version = 1)]
    pub struct PaidV1 { pub to: u32, pub sum: Option<i64> }
    #[derive(Event)] #[event(name = "Paid", version = 2)]
    pub struct PaidV2 { pub to: u32, pub amount: Option<i64> }
    #[derive(Event)] #[event(name = "Paid", version = 3)]
    pub struct PaidV3 { pub to: u32, pub amount: i64 }
    #[derive(Event)] pub struct Moved { pub from: Account, pub to: Account, pub amount: i64 }
    #[derive(Event)] pub struct Pinged;
    #[derive(Event)] pub enum First { Paid(PaidV1), Moved(Moved), Pinged(Pinged) }
});
use past::*;

fn schema() -> Schema {
    Schema::new()
        .upcast(|old: PaidV1| PaidV2 { to: old.to, amount: old.sum })
        .upcast(|old: PaidV2| PaidV3 { to: old.to, amount: old.amount.unwrap_or(1) })
        .upcast(|old: PaidV3| booked(Account(old.to), old.amount))
        .split(|old: Moved| [booked(old.from, -old.amount), booked(old.to, old.amount)])
        .discard::<Pinged>()
}

fn booked(account: Account, amount: i64) -> Booked {
    Booked { account, amount }
}

fn history() -> [First; 4] {
    [
        First::Paid(PaidV1 { to: A.0, sum: Some(10) }),
        First::Paid(PaidV1 { to: B.0, sum: None }),
        First::Moved(Moved { from: A, to: B, amount: 3 }),
        First::Pinged(Pinged),
    ]
}

#[tokio::test]
async fn a_query_for_the_new_type_or_its_new_tag_finds_old_events() {
    let place = written(history()).await;
    let app = open(&place, schema()).await;
    let all = [booked(A, 10), booked(B, 1), booked(A, -3), booked(B, 3)];
    assert_eq!(events(app.read(Query::all()).of::<Booked>()).await, all);
    assert_eq!(positions(app.read(Query::all())).await, [1, 2, 3, 3]);
    assert_eq!(positions(app.read(Query::types(["Booked"]))).await, [1, 2, 3, 3]);
    assert_eq!(positions(app.read(Query::tag(&B))).await, [2, 3]);
    assert!(positions(app.read(Query::tag(&A).tagged(&B))).await.is_empty());
    assert_mentions(app.read(Query::all()).of::<PaidV3>().await.unwrap_err(), &["is upcast"]);
}

#[tokio::test]
async fn the_parts_of_a_split_event_share_a_position_and_are_never_cut_apart() {
    let place = written(history()).await;
    let app = open(&place, schema()).await;
    let last = app.read(Query::all()).of::<Booked>().backwards().limit(1).await.unwrap();
    let [(second, its), (first, and_its)] = &last[..] else { panic!("{last:?}") };
    assert_eq!([first, second], [&booked(A, -3), &booked(B, 3)]);
    assert_eq!((its.position(), and_its.id()), (Position(3), Position(3).into()));
    assert_ne!(its.id(), and_its.id());
}

#[tokio::test]
async fn the_first_decision_and_the_first_condition_see_old_events() {
    let place = written(history()).await;
    let app = open(&place, schema()).await;
    assert_eq!(refusal(app.execute(Book(A, -8)).await), Overdrawn(7));
    let append = |after| {
        let unchanged = Condition::none_match(Query::types(["Booked"]).tagged(&B));
        app.append([booked(B, 1)], Some(unchanged.after(Position(after))))
    };
    assert_eq!(refusal(append(2).await).position, Position(3));
    append(3).await.unwrap();
    assert_eq!(balance(&app, B).await, 5);
}

#[tokio::test]
async fn an_old_version_that_is_written_now_reaches_cached_models() {
    let place = written(history()).await;
    let app = open(&place, schema()).await;
    assert_eq!(balance(&app, A).await, 7);
    app.append([PaidV2 { to: A.0, amount: None }], None).await.unwrap();
    app.append([Moved { from: A, to: A, amount: 5 }], None).await.unwrap();
    assert_eq!(balance(&app, A).await, 8);
}

#[tokio::test]
async fn a_release_that_wrote_nothing_new_can_be_rolled_back() {
    let place = written(history()).await;
    assert_eq!(read_as::<Booked>(&place, schema()).await.len(), 4);
    assert_eq!(read_as::<First>(&place, only::<First>()).await, history());
}

#[tokio::test]
async fn a_repeat_after_an_upgrade_gets_its_first_events_upcast() {
    /// The command `Book` of the first release.
    #[derive(bailiwick::Query, serde::Serialize)]
    #[query()]
    #[serde(rename = "Book")]
    struct Pay(Account, i64);

    impl Decider for Pay {
        type Event = PaidV1;
        type Error = ();

        fn decide(&self, _: State<'_, Self>, _: &Context) -> Result<Vec<PaidV1>, ()> {
            Ok(vec![PaidV1 { to: self.0.0, sum: Some(self.1) }])
        }
    }

    let place = Place::new();
    let app = open(&place, only::<PaidV1>()).await;
    let first = app.execute(Pay(A, 5)).idempotency_key("k").await.unwrap();
    app.shutdown().await.unwrap();
    let app = open(&place, schema()).await;
    let repeat = app.execute(Book(A, 5)).idempotency_key("k").await.unwrap();
    assert_eq!((repeat.events, repeat.time), (vec![booked(A, 5)], first.time));
}

#[test]
fn the_test_kit_upcasts_too() {
    Scenario::new().schema(schema()).given(history()).when(Book(A, -8)).then_refused(Overdrawn(7));
}

#[tokio::test]
async fn an_event_that_cannot_be_decoded_fails_its_readers_with_its_position() {
    generation!(old { #[derive(Event)] pub struct Paid { pub amount: u8 } });
    generation!(new { #[derive(Event)] pub struct Paid { pub amount: std::num::NonZeroU8 } });

    let place = written([1, 0, 1].map(|amount| old::Paid { amount })).await;
    let schema = Schema::new().upcast(|old: new::Paid| booked(A, old.amount.get().into()));
    let app = open(&place, schema).await;
    let errors = [
        failure(app.execute(Book(A, 1)).await),
        app.model::<Balance>(&A).await.unwrap_err(),
        app.read(Query::all()).await.unwrap_err(),
        failure(app.append([booked(B, 1)], Some(Condition::none_match(Query::tag(&B)))).await),
    ];
    for error in errors {
        assert!(matches!(error, Error::Unreadable { position: Position(2), .. }), "{error}");
    }
    assert_eq!(head(&app).await, 3);
    assert_eq!(positions(app.read(Query::all()).from(Position(3))).await, [3]);
}

#[tokio::test]
async fn an_upcaster_can_see_when_and_by_whom_its_event_was_recorded() {
    #[derive(bailiwick::Event, serde::Serialize, serde::Deserialize)]
    struct Paid;

    let place = Place::new();
    let app = place.open(bailiwick::App::builder().events::<Paid>().clock(|| second(40))).await;
    app.append([Paid], None).user("7").await.unwrap();
    app.shutdown().await.unwrap();

    // The tag comes from `Recorded`, so the backfill must see the same as the fold.
    let schema = Schema::new().split_with(|Paid, recorded| {
        let account = Account(recorded.user().unwrap().parse().unwrap());
        [1, recorded.time().as_second()].map(|amount| Booked { account, amount })
    });
    let app = place.open(bailiwick::App::builder().schema(schema).clock(|| second(90))).await;
    assert_eq!(balance(&app, Account(7)).await, 41);
    until(async || app.status().await.unwrap().backfills.is_empty()).await;
    app.append([Paid], None).user("7").await.unwrap();
    assert_eq!(balance(&app, Account(7)).await, 132);
}

generation!(notes {
    #[derive(Event)] pub struct Jotted(pub u32);
    #[derive(Event)] pub struct Noted(pub u32);
});

#[tokio::test]
async fn an_upcaster_that_panics_on_one_event_spares_deciders_over_other_types() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    static IS_BROKEN: AtomicBool = AtomicBool::new(false);

    let place = Place::new();
    let schema = only::<Booked>().upcast(|old: notes::Jotted| {
        assert!(!IS_BROKEN.load(SeqCst), "in the upcaster");
        notes::Noted(old.0)
    });
    let app = open(&place, schema).await;
    app.append([booked(A, 5)], None).await.unwrap();
    app.append([notes::Jotted(1)], None).await.unwrap();
    app.append([booked(A, 2)], None).await.unwrap();
    IS_BROKEN.store(true, SeqCst);
    assert_eq!(refusal(app.execute(Book(A, -8)).await), Overdrawn(7));
    assert_eq!(balance(&app, A).await, 7);
    assert_mentions(app.read(Query::types(["Noted"])).await.unwrap_err(), &["in the upcaster"]);
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn a_cached_model_catches_up_past_another_nodes_event_that_its_upcaster_panics_on() {
    let server = bailiwick_tests::Server::new();
    let node =
        |schema| bailiwick::App::builder().events::<Booked>().schema(schema).open(server.url());
    let old = node(only::<notes::Jotted>()).await.unwrap();
    old.append([notes::Jotted(1)], None).await.unwrap();
    let unlucky = Schema::new().upcast(|old: notes::Jotted| {
        assert_ne!(old.0, 13, "in the upcaster");
        notes::Noted(old.0)
    });
    let new = node(unlucky).await.unwrap();
    new.execute(Book(A, 5)).await.unwrap();

    old.execute(Book(A, 1)).await.unwrap();
    old.append([notes::Jotted(13)], None).await.unwrap();
    old.execute(Book(A, 1)).await.unwrap();
    assert_eq!(refusal(new.execute(Book(A, -8)).await), Overdrawn(7));
    assert_eq!(balance(&new, A).await, 7);
    assert_mentions(new.read(Query::types(["Noted"])).await.unwrap_err(), &["in the upcaster"]);
}
