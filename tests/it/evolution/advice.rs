//! The code that a refusal tells the user to write compiles, and reads what is stored.

use std::collections::BTreeMap;

use bailiwick::raw::Query;
use bailiwick::{Event, Schema, Tag};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{generation, only, open, read_as, refused, written};
use crate::support::assert_mentions;
use crate::support::bank::{A, Account, B};
use crate::support::log::events;

generation!(old {
    #[derive(Event)]
    #[event(name = "order.placed")]
    pub struct Placed {
        #[tag]
        pub account: Account,
        pub r#type: Box<str>,
        #[serde(rename = "placed-at")]
        pub at: chrono::DateTime<chrono::Utc>,
        pub digest: [u8; 32],
        pub single: (u8,),
        pub prices: std::collections::HashMap<String, Price>,
    }

    #[serde(rename_all = "kebab-case")]
    pub enum Price {
        Free,
        AtMost { cents: u32 },
        Twice(Box<Price>),
    }
});

generation!(new {
    #[derive(Event)]
    #[event(name = "order.placed")]
    pub struct Changed;

    #[derive(Event)]
    #[event(name = "order.placed", version = 2)]
    pub struct Placed(pub String);
});

/// Declares the items, and keeps their text.
macro_rules! advised {
    ($($code:tt)*) => {
        $($code)*
        const ADVISED: &str = stringify!($($code)*);
    };
}

/// Requires that a message holds this code, whatever its spaces and comments.
#[track_caller]
fn assert_advises(message: &str, code: &str) {
    let dense = |text: &str| -> String {
        let code = text.lines().map(|line| line.split("//").next().unwrap());
        code.flat_map(str::split_whitespace).collect()
    };
    assert!(dense(message).contains(&dense(code)), "{message}");
}

advised! {
    #[derive(Event, Serialize, Deserialize)]
    #[event(name = "order.placed", version = 1)]
    struct OrderPlacedV1 {
        #[tag] account: AccountV1,
        #[serde(rename = "type")] type_: String,
        #[serde(rename = "placed-at")] placed_at: DateTime<Utc>,
        digest: [u8; 32],
        single: (u8,),
        prices: BTreeMap<String, PriceV1>
    }
    #[derive(Tag, Clone, Serialize, Deserialize)]
    #[tag(key = "Account")]
    #[serde(rename = "Account")]
    struct AccountV1(u32);
    #[derive(Serialize, Deserialize)]
    enum PriceV1 {
        NeverStored0,
        NeverStored1,
        #[serde(rename = "twice")] Twice(PriceV1_)
    }
    #[derive(Serialize, Deserialize)]
    enum PriceV1_ {
        NeverStored0,
        #[serde(rename = "at-most")] AtMost { cents: u32 }
    }
}

#[tokio::test]
async fn the_advised_types_read_the_stored_events() {
    let price = old::Price::Twice(old::Price::AtMost { cents: 1 }.into());
    let place = written([old::Placed {
        account: A,
        r#type: "gift".into(),
        at: DateTime::UNIX_EPOCH,
        digest: [7; 32],
        single: (1,),
        prices: [("p1".into(), price)].into(),
    }])
    .await;

    let message = refused(&place, only::<new::Changed>()).await;
    assert_advises(&message, ADVISED);
    assert_mentions(message, &[".upcast(|old: OrderPlacedV1| -> Changed { … })"]);
    let message = refused(&place, only::<new::Placed>()).await;
    assert_mentions(message, &[".upcast(|old: OrderPlacedV1| -> Placed { … })"]);

    let schema = Schema::new().upcast(|old: OrderPlacedV1| new::Placed(old.type_));
    assert_eq!(read_as::<new::Placed>(&place, schema).await, [new::Placed("gift".into())]);
}

/// Stores an event, and requires that `Advised` is the type that a refusal prints for it. Then
/// writes it again as that type, and requires that the first release finds the two alike.
async fn assert_written_alike<Stored: Event, Advised: Event>(event: Stored, advised: &str) {
    let place = written([event]).await;
    assert_advises(&refused(&place, Schema::new()).await, advised);
    let copies = read_as::<Advised>(&place, only::<Advised>()).await;
    let app = open(&place, Schema::new().upcast(|_: Advised| new::Changed)).await;
    app.append(copies, None).await.unwrap();
    app.shutdown().await.unwrap();

    let app = open(&place, only::<Stored>()).await;
    let stored = events(app.read(Query::all())).await;
    assert_eq!(stored[0], stored[1]);
    assert_eq!(
        app.json(bailiwick::Position(2)).await.unwrap()["tags"],
        app.json(bailiwick::Position(1)).await.unwrap()["tags"]
    );
}

#[tokio::test]
async fn the_advised_type_has_every_kind_of_tag_and_declares_each_type_once() {
    generation!(old {
        #[derive(Event)]
        #[serde(rename_all = "camelCase")]
        #[tag(Item = self.lines.iter().map(|line| &line.item))]
        pub struct Moved {
            #[tag] pub paid_from: Account,
            #[tag] #[serde(rename = "payee")] pub to: Vec<Account>,
            #[tag] pub via: Option<Account>,
            #[tag] pub r#type: Scope,
            #[tag] pub other: Scope,
            #[tag] pub till: Till,
            pub lines: Vec<Line>,
            pub fees: std::collections::BTreeMap<Account, u8>,
        }
        #[derive(Tag)] #[tag(key = "scope")] pub enum Scope { All, One(u8) }
        #[derive(Tag)] #[serde(transparent)] pub struct Till(pub u8);
        #[derive(Tag)] pub struct Item(pub String);
        pub struct Line { pub item: Item }
    });
    advised! {
        #[derive(Event, Serialize, Deserialize)]
        #[event(name = "Moved", version = 1)]
        #[tag(ItemV1 = self.lines.iter().map(|line| &line.item))]
        struct MovedV1 {
            #[tag] #[serde(rename = "paidFrom")] paid_from: AccountV1,
            #[tag] #[serde(rename = "payee")] to: Vec<AccountV1>,
            #[tag] via: Option<AccountV1>,
            #[tag] #[serde(rename = "type")] r#type: ScopeV1,
            #[tag] other: ScopeV1,
            #[tag] till: TillV1,
            lines: Vec<LineV1>,
            fees: BTreeMap<AccountV1, u8>
        }
        #[derive(Tag, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[tag(key = "Account")]
        #[serde(rename = "Account")]
        struct AccountV1(u32);
        #[derive(Tag, Clone, Serialize, Deserialize)]
        #[tag(key = "scope")]
        enum ScopeV1 { All, One(u8) }
        #[derive(Tag, Clone, Serialize, Deserialize)]
        #[tag(key = "Till")]
        #[serde(rename = "Till")]
        struct TillV1(u8);
        #[derive(Serialize, Deserialize)]
        struct LineV1 { item: ItemV1 }
        #[derive(Tag, Clone, Serialize, Deserialize)]
        #[tag(key = "Item")]
        #[serde(rename = "Item")]
        struct ItemV1(String);
    }

    let moved = old::Moved {
        paid_from: A,
        to: vec![B],
        via: None,
        r#type: old::Scope::All,
        other: old::Scope::One(1),
        till: old::Till(3),
        lines: vec![old::Line { item: old::Item("i1".into()) }],
        fees: [(A, 1)].into(),
    };
    assert_written_alike::<_, MovedV1>(moved, ADVISED).await;
}

#[tokio::test]
async fn the_advised_type_tags_an_only_field_that_has_no_name() {
    generation!(old { #[derive(Event)] pub struct Opened(#[tag] pub Account); });
    advised! {
        #[derive(Event, Serialize, Deserialize)]
        #[event(name = "Opened", version = 1)]
        #[serde(rename = "Opened")]
        struct OpenedV1(#[tag] AccountV1);
        #[derive(Tag, Clone, Serialize, Deserialize)]
        #[tag(key = "Account")]
        #[serde(rename = "Account")]
        struct AccountV1(u32);
    }
    assert_written_alike::<_, OpenedV1>(old::Opened(B), ADVISED).await;
}

#[tokio::test]
async fn the_advised_type_names_the_users_own_tag_where_none_was_ever_stored() {
    generation!(old { #[derive(Event)] pub struct Noted(pub u8, #[tag] pub Option<Account>); });
    advised! {
        #[derive(Event, Serialize, Deserialize)]
        #[event(name = "Noted", version = 1)]
        struct NotedV1(u8, #[tag] Option<Account>);
    }
    assert_written_alike::<_, NotedV1>(old::Noted(1, None), ADVISED).await;
}
