//! Appending and reading without Rust types.

use bailiwick::raw::{Condition, Event, Query, Tag};
use bailiwick::{App, Error, Position};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};

use crate::support::bank::{A, B, Book, Booked, bank};
use crate::support::log::{event, events, head, positions, tag};
use crate::support::{Place, assert_mentions, failure, refusal};

async fn five_events(place: &Place) -> App {
    let app = place.open(App::builder()).await;
    let events = [
        event("X", &["a"]),
        event("Y", &["a", "b"]),
        event("X", &["b"]),
        event("Z", &[]),
        event("X", &["a", "b"]),
    ];
    app.append(events, None).await.unwrap();
    app
}

#[tokio::test]
async fn an_item_needs_one_of_its_types_and_all_of_its_tags() {
    let place = Place::new();
    let app = five_events(&place).await;
    let cases: [(Query, &[u64]); 9] = [
        (Query::all(), &[1, 2, 3, 4, 5]),
        (Query::types([""; 0]), &[1, 2, 3, 4, 5]),
        (Query::types(["X"]), &[1, 3, 5]),
        (Query::types(["Z", "Y", "Z"]), &[2, 4]),
        (Query::types(["W"]), &[]),
        (Query::tag(tag("a")).tagged(tag("a")), &[1, 2, 5]),
        (Query::tag(tag("a")).tagged(tag("b")), &[2, 5]),
        (Query::types(["X"]).tagged(tag("b")), &[3, 5]),
        (Query::tag(tag("a")).or(Query::types(["Y", "Z"])), &[1, 2, 4, 5]),
    ];
    for (query, expected) in cases {
        assert_eq!(positions(app.read(query.clone())).await, expected, "{query:?}");
    }
}

#[tokio::test]
async fn reads_keep_to_their_bounds_in_both_directions() {
    let place = Place::new();
    let app = five_events(&place).await;
    let all = || app.read(Query::all());
    assert_eq!(positions(all().from(Position(2)).to(Position(4))).await, [2, 3, 4]);
    assert_eq!(positions(all().from(Position(2)).to(Position(4)).backwards()).await, [4, 3, 2]);
    assert_eq!(positions(all().from(Position::ZERO).to(Position(99)).limit(2)).await, [1, 2]);
    assert_eq!(positions(app.read(Query::types(["X"])).backwards().limit(2)).await, [5, 3]);
    for empty in [all().limit(0), all().from(Position(u64::MAX)), all().to(Position::ZERO)] {
        assert!(positions(empty).await.is_empty());
    }
}

#[tokio::test]
async fn a_stream_ends_at_the_head_that_it_found() {
    let place = Place::new();
    let app = five_events(&place).await;
    let mut stream = app.read(Query::all());
    assert_eq!(stream.try_next().await.unwrap().unwrap().0, event("X", &["a"]));
    app.append([event("X", &[])], None).await.unwrap();
    assert_eq!(stream.count().await, 4);
}

#[tokio::test]
async fn a_condition_fails_only_on_a_match_after_its_position() {
    let place = Place::new();
    let app = five_events(&place).await;
    let append = |condition| app.append([event("W", &[]), event("W", &[])], Some(condition));
    let no_y = || Condition::none_match(Query::types(["Y"]));
    assert_eq!(refusal(append(no_y()).await).position, Position(2));
    assert_eq!(refusal(append(no_y().after(Position(1))).await).position, Position(2));
    assert_eq!(head(&app).await, 5);
    assert_eq!(append(no_y().after(Position(2))).await.unwrap().position, Position(7));
    let nothing = Condition::none_match(Query::all());
    assert_eq!(refusal(append(nothing.clone().after(Position(5))).await).position, Position(7));
    append(nothing.after(Position(7))).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn one_of_sixteen_racing_writers_gets_the_seat() {
    let place = Place::new();
    let app = place.open(App::builder()).await;
    let take = |seat| {
        let free = Condition::none_match(Query::tag(tag(seat)));
        app.append([event("Taken", &[seat])], Some(free)).into_future()
    };
    let in_one_batch = join_all((0..16).map(|_| take("1"))).await;
    assert_eq!(in_one_batch.iter().flatten().count(), 1);

    let barrier = std::sync::Arc::new(tokio::sync::Barrier::new(16));
    let racers = (0..16).map(|_| (barrier.clone(), take("2"))).map(|(barrier, take)| {
        tokio::spawn(async move {
            barrier.wait().await;
            take.await
        })
    });
    assert_eq!(join_all(racers).await.iter().flatten().flatten().count(), 1);
    assert_eq!(head(&app).await, 2);
}

#[tokio::test]
async fn a_write_counts_whatever_its_writer_had_read() {
    for own_condition in [Some(Condition::none_match(Query::tag(tag("teacher")))), None] {
        let place = Place::new();
        let app = place.open(App::builder()).await;
        let read = app.append([event("Opened", &["course"])], None).await.unwrap().position;
        app.append([event("Closed", &["course", "teacher"])], own_condition).await.unwrap();
        let unchanged = Condition::none_match(Query::tag(tag("course"))).after(read);
        let joined = app.append([event("Joined", &["course"])], Some(unchanged)).await;
        assert_eq!(refusal(joined).position, Position(2));
    }
}

#[tokio::test]
async fn each_tag_matches_only_itself() {
    let place = Place::new();
    let app = place.open(App::builder()).await;
    let values = ["7", "70", "7:a", "", "7 ", "7\0", "%", "é", "e\u{301}", "\"7\""];
    let pairs =
        values.map(|value| ("room", value)).into_iter().chain([("Room", "7"), ("a", "b:c")]);
    let tags: Vec<_> = pairs.map(|(key, value)| Tag::new(key, value).unwrap()).collect();
    for tag in &tags {
        let unused = Condition::none_match(Query::tag(tag.clone()));
        app.append([Event::new("X", []).tagged(tag.clone())], Some(unused)).await.unwrap();
    }
    for (tag, position) in tags.into_iter().zip(1..) {
        assert_eq!(positions(app.read(Query::tag(tag))).await, [position]);
    }
    for key in ["a:b", ""] {
        assert!(matches!(Tag::new(key, "c"), Err(Error::Invalid(_))));
    }
}

#[tokio::test]
async fn typed_and_raw_events_share_one_log() {
    let place = Place::new();
    let app = place.open(bank()).await;
    app.execute(Book(A, 1)).await.unwrap();
    app.append([Event::new("Noted", "text").tagged(&A)], None).await.unwrap();
    app.append([Booked { account: B, amount: 2 }], None).await.unwrap();
    assert_eq!(positions(app.read(Query::tag(&A))).await, [1, 2]);
    let typed = events(app.read(Query::tag(&A)).of::<Booked>()).await;
    assert_eq!(typed, [Booked { account: A, amount: 1 }]);

    let copied = events(app.read(Query::tag(&B))).await.remove(0);
    for forged in [Event::new("Booked", []), copied] {
        assert_mentions(failure(app.append([forged], None).await), &["append the typed value"]);
    }
    assert!(matches!(failure(app.append([event("", &[])], None).await), Error::Invalid(_)));
}

#[tokio::test]
async fn rare_matches_in_long_stretches_come_in_order_beside_frequent_ones() {
    let place = Place::new();
    let app = five_events(&place).await;
    let at = |position: u64| match (position % 1000, position % 3) {
        (0, _) => event("Rare", &["c", "d"]),
        (_, 0) => event("Frequent", &[]),
        (_, 1) => event("Other", &["c"]),
        _ => event("Other", &["d"]),
    };
    app.append((6..=3500).map(at), None).await.unwrap();
    let expected: Vec<_> = (6..=3500).filter(|at| at % 1000 == 0 || at % 3 == 0).collect();
    for rare in [Query::types(["Rare"]).tagged(tag("c")), Query::tag(tag("c")).tagged(tag("d"))] {
        let read = || app.read(rare.clone().or(Query::types(["Frequent"])));
        assert_eq!(positions(read()).await, expected);
        assert!(positions(read().backwards()).await.iter().rev().eq(&expected));
    }
}

#[tokio::test]
async fn an_append_needs_an_event_but_a_decision_does_not() {
    let place = Place::new();
    let app = place.open(bank()).await;
    for condition in [None, Some(Condition::none_match(Query::all()))] {
        let error = failure(app.append(Vec::<Event>::new(), condition).await);
        assert!(matches!(error, Error::Invalid(_)));
        assert_mentions(error, &["at least one event"]);
    }
    assert!(app.execute(Book(A, 0)).await.unwrap().events.is_empty());
    app.health().await.unwrap();
}

#[tokio::test]
async fn a_raw_tag_needs_no_colon() {
    let place = Place::new();
    let app = place.open(App::builder()).await;
    let tags = ["tag1", "tag1:", ":tag1", "tag"].map(|text| text.parse::<Tag>().unwrap());
    let claim = |app: &App, tag: &Tag| {
        let unused = Condition::none_match(Query::tag(tag.clone()));
        app.append([Event::new("X", []).tagged(tag.clone())], Some(unused))
    };
    for tag in &tags {
        claim(&app, tag).await.unwrap();
    }
    app.shutdown().await.unwrap();

    let app = place.open(App::builder()).await;
    for (tag, position) in tags.iter().zip(1..) {
        assert_eq!(refusal(claim(&app, tag).await).position, Position(position));
    }
    assert_eq!(app.json(Position(1)).await.unwrap()["tags"][0], "tag1");
    assert!(matches!("".parse::<Tag>(), Err(Error::Invalid(_))));
}
