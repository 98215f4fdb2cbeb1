//! The types that a field can have, and their JSON.

use std::collections::BTreeMap;
use std::fmt::Debug;

use bailiwick::{App, Error, Event, Position, Schema, raw};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{only, open, read_as, written};
use crate::support::bank::{A, Booked, bank};
use crate::support::log::{head, second};
use crate::support::{Place, assert_mentions, failure};

/// The event reads back after a reopen, and has this JSON for a service without its type.
async fn round_trip<E: Event + Debug + Clone + PartialEq>(name: &str, event: E, json: Value) {
    let place = written([event.clone()]).await;
    assert_eq!(read_as::<E>(&place, only::<E>()).await, [event]);
    let app = open(&place, Schema::new().ignore(name)).await;
    assert_eq!(app.json(Position(1)).await.unwrap()["data"], json);
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Email(String);

impl TryFrom<String> for Email {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.contains('@') { Ok(Self(text)) } else { Err("no address") }
    }
}

#[tokio::test]
async fn ids_times_and_validating_newtypes_need_only_serde() {
    #[derive(Event, Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Mixed {
        id: uuid::Uuid,
        boxed: Box<uuid::Uuid>,
        at: jiff::Timestamp,
        day: jiff::civil::Date,
        took: jiff::SignedDuration,
        seen: chrono::DateTime<chrono::Utc>,
        born: chrono::NaiveDate,
        email: Email,
        numbers: (i8, i64, f32, char, Option<u16>),
        counts: BTreeMap<String, bool>,
    }

    let event = Mixed {
        id: uuid::Uuid::from_u128(7),
        boxed: uuid::Uuid::max().into(),
        at: second(1),
        day: jiff::civil::date(2020, 2, 29),
        took: jiff::SignedDuration::from_mins(90),
        seen: chrono::DateTime::UNIX_EPOCH,
        born: chrono::NaiveDate::default(),
        email: Email("u1@example.com".into()),
        numbers: (-1, i64::MIN, 0.5, 'é', None),
        counts: [("a".into(), true)].into(),
    };
    round_trip("Mixed", event.clone(), json!(event)).await;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Rule {
    Always,
    Not(Box<Rule>),
    Both(Box<Rule>, Box<Rule>),
    Any { of: Vec<Rule> },
}

#[tokio::test]
async fn recursive_types_work_at_every_depth() {
    #[derive(Event, Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Ruled {
        rule: Rule,
        next: Option<Box<Ruled>>,
    }

    let any = Rule::Any { of: vec![Rule::Always, Rule::Not(Rule::Always.into())] };
    let rule = (0..5).fold(any, |rule, _| Rule::Both(Rule::Always.into(), rule.into()));
    let link = |next, _| Ruled { rule: rule.clone(), next: Some(Box::new(next)) };
    let event = (0..3).fold(Ruled { rule: Rule::Always, next: None }, link);
    round_trip("Ruled", event.clone(), json!(event)).await;
}

#[tokio::test]
async fn a_decimal_works_as_text() {
    #[derive(Event, Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Priced {
        #[serde(with = "rust_decimal::serde::str")]
        price: Decimal,
    }

    round_trip("Priced", Priced { price: Decimal::new(150, 2) }, json!({ "price": "1.50" })).await;
}

/// An event with this value in its field `value` is refused, and nothing is stored.
macro_rules! unstorable {
    ($type:ty, $value:expr, $parts:expr) => {{
        #[derive(Event, Serialize, Deserialize)]
        struct Holder {
            value: $type,
        }
        assert_unstorable(Holder { value: $value }, &$parts).await;
    }};
}

async fn assert_unstorable<E: Event>(event: E, parts: &[&str]) {
    let place = Place::new();
    let app = open(&place, only::<E>()).await;
    let error = failure(app.append([event], None).await);
    assert!(matches!(error, Error::Unstorable { .. }), "{error}");
    assert_mentions(&error, &["field `value"]);
    assert_mentions(&error, parts);
    assert_eq!(head(&app).await, 0);
    app.shutdown().await.unwrap();
    // The catalogue has not grown either.
    place.open(App::builder()).await;
}

#[tokio::test]
async fn types_that_need_a_self_describing_format_are_refused_with_a_way_out() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u8),
    }

    #[derive(Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Internal {
        Number { n: u8 },
    }

    #[derive(Serialize, Deserialize)]
    #[serde(tag = "kind", content = "data")]
    enum Adjacent {
        Number(u8),
    }

    let advice = ["self-describing", "#[serde(with"];
    unstorable!(Decimal, Decimal::ONE, advice);
    unstorable!(Value, json!({ "a": 1 }), advice);
    unstorable!(Vec<Value>, vec![json!(1), json!("a")], advice);
    unstorable!(Untagged, Untagged::Number(1), advice);
    unstorable!(Internal, Internal::Number { n: 1 }, advice);
    unstorable!(Adjacent, Adjacent::Number(1), advice);
}

#[tokio::test]
async fn values_that_would_not_read_back_are_refused() {
    #[derive(Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    }

    #[derive(Serialize, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }

    let zoned = || jiff::ZonedDateTime::new(second(0), jiff::tz::TimeZone::UTC);
    let deep = (0..200).fold(Rule::Always, |rule, _| Rule::Not(rule.into()));
    unstorable!(Sparse, Sparse { note: None }, ["value.note", "skip_serializing_if"]);
    unstorable!(Flat, Flat { rest: BTreeMap::new() }, ["flatten"]);
    unstorable!(jiff::ZonedDateTime, zoned(), ["store a `Timestamp`"]);
    unstorable!(Box<jiff::ZonedDateTime>, zoned().into(), ["store a `Timestamp`"]);
    unstorable!(Email, Email("u1".into()), ["no address"]);
    unstorable!(Rule, deep, ["levels deep"]);
}

#[tokio::test]
async fn a_later_value_that_would_not_read_back_is_refused_by_field_too() {
    #[derive(Event, Serialize, Deserialize)]
    struct Invited {
        email: Email,
    }

    let place = Place::new();
    let app = open(&place, only::<Invited>()).await;
    let invite = |email: &str| app.append([Invited { email: Email(email.into()) }], None);
    invite("u1@example.com").await.unwrap();
    assert_mentions(failure(invite("u2").await), &["field `email`", "no address"]);
}

#[tokio::test]
async fn a_skipped_variant_that_shifts_the_others_is_refused() {
    #[derive(Serialize, Deserialize)]
    enum Size {
        #[serde(skip)]
        _Unknown,
        Small,
        Large,
    }

    unstorable!(Size, Size::Small, ["Small"]);
}

#[tokio::test]
async fn json_shows_how_an_event_was_recorded() {
    let place = Place::new();
    let app = place.open(bank().clock(|| second(1))).await;
    app.append([Booked { account: A, amount: -5 }], None).user("u1").await.unwrap();
    app.append([raw::Event::new("Text", "abc"), raw::Event::new("Bytes", [255])], None)
        .await
        .unwrap();
    let expected = json!({
        "position": 1, "recorded": "1970-01-01T00:00:01Z", "type": "Booked", "version": 1,
        "tags": ["Account:0"], "retracts": null,
        "id": "1", "user": "u1", "correlation_id": null, "causation_id": null,
        "data": { "account": 0, "amount": -5 },
    });
    assert_eq!(app.json(Position(1)).await.unwrap(), expected);
    assert_eq!(app.json(Position(2)).await.unwrap()["data"], "abc");
    assert_eq!(app.json(Position(3)).await.unwrap()["data"], json!([255]));
    for absent in [0, 4] {
        assert!(matches!(app.json(Position(absent)).await, Err(Error::Invalid(_))));
    }
}
