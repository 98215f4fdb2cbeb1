//! Events as JSON: in their current types from an app, and followed as they are stored.

use std::collections::BTreeMap;

use bailiwick::ops::Filter;
use bailiwick::*;
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::bank::{A, Account, Booked, bank};
use crate::support::sums::book;
use crate::support::{Place, assert_mentions, never, soon};

#[derive(Event, Serialize, Deserialize)]
struct PaidTwice(#[tag] Account, [Option<u8>; 2]);

#[derive(Event, Serialize, Deserialize)]
struct Paid {
    #[tag]
    account: Account,
    by_day: Option<BTreeMap<(u8, u8), u8>>,
}

#[tokio::test]
async fn json_lines_show_current_types_retractions_and_what_has_no_type() {
    let place = Place::new();
    let app = place.open(bank().events::<PaidTwice>()).await;
    app.append([PaidTwice(A, [None, Some(7)])], None).user("a\nb").await.unwrap();
    book(&app, [(0, 5)]).await;
    app.shutdown().await.unwrap();

    let paid = |account, cents: Option<u8>| Paid {
        account,
        by_day: cents.map(|it| [((1, 2), it)].into()),
    };
    let split = move |PaidTwice(account, both)| both.map(|cents| paid(account, cents));
    let schema = Schema::new().split(split).events::<Retracted<Paid>>().ignore("Booked");
    let app = place.open(App::builder().schema(schema)).await;
    let second = app.read(raw::Query::all()).await.unwrap()[1].1.id();
    app.retract::<Paid>(second).await.unwrap();
    app.append([raw::Event::new("Note", "text")], None).await.unwrap();

    let lines: Vec<String> = app.read(raw::Query::all()).json_lines().try_collect().await.unwrap();
    assert!(lines.iter().all(|line| line.find('\n') == Some(line.len() - 1)));
    let events =
        Vec::from_iter(lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let column = |name: &str| Value::from_iter(events.iter().map(|event| event[name].clone()));
    assert_eq!(column("position"), json!([1, 1, 2, 3, 4]));
    assert_eq!(column("type"), json!(["Paid", "Paid", "Booked", "Retracted<Paid>", "Note"]));
    assert_eq!(events[3]["retracts"], events[1]["id"]);
    assert_eq!((&events[0]["user"], &events[0]["tags"]), (&json!("a\nb"), &json!(["Account:0"])));
    let seven = json!({ "account": 0, "by_day": { "[1,2]": 7 } });
    let booked = json!({ "account": 0, "amount": 5 });
    assert_eq!(
        column("data"),
        json!([{ "account": 0, "by_day": null }, seven, booked, seven, "text"])
    );
}

#[tokio::test]
async fn following_gives_each_matching_event_once_until_the_limit() {
    let place = Place::new();
    let app = place.open(bank()).await;
    book(&app, [(0, 1), (0, 2), (1, 3)]).await;
    let filter = Filter {
        tags: vec![(&A).into()],
        from: Some(Position(2)),
        limit: Some(3),
        ..Filter::default()
    };
    let mut amounts =
        app.inspector().follow(filter).map(|event| event.unwrap()["data"]["amount"].clone());
    assert_eq!(soon(amounts.next()).await.unwrap(), 2);
    book(&app, [(1, 4)]).await;
    never(amounts.next()).await;
    app.append([5, 6, 7].map(|amount| Booked { account: A, amount }), None).await.unwrap();
    assert_eq!(soon(amounts.collect::<Vec<_>>()).await, [5, 6]);

    let backwards = Filter { backwards: true, ..Filter::default() };
    assert_mentions(
        app.inspector().follow(backwards).try_next().await.unwrap_err(),
        &["backwards"],
    );
    let mut idle = app.inspector().follow(Filter { from: Some(Position(99)), ..Filter::default() });
    never(idle.next()).await;
    app.shutdown().await.unwrap();
    assert!(matches!(soon(idle.try_next()).await, Err(Error::Closed)));
}
