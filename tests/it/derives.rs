//! The derives: unusual input that must work without warnings, and mistakes that must not compile.

use std::collections::BTreeSet;

use bailiwick::testing::Scenario;
use bailiwick::*;
use serde::{Deserialize, Serialize};

use crate::support::bank::{A, Account, B, Booked, bank};
use crate::support::log::{events, positions};
use crate::support::{Place, refusal};

#[test]
fn compile_fail() {
    trybuild::TestCases::new().compile_fail("compile-fail/*.rs");
}

#[test]
fn a_tag_is_spelled_as_text_or_as_json() {
    #[derive(Tag, Clone, Serialize)]
    #[tag(key = "name")]
    struct Name(&'static str);

    #[derive(Tag, Clone)]
    struct Shift {
        team: &'static str,
        day: u8,
    }

    #[derive(Tag, Clone, Serialize)]
    enum Scope {
        All,
        One(u8),
    }

    let tags: [raw::Tag; 4] = [
        (&Name("a\"b\n")).into(),
        (&Shift { team: "x", day: 1 }).into(),
        (&Scope::All).into(),
        (&Scope::One(1)).into(),
    ];
    let expected = ["name:a\"b\n", r#"Shift:["x",1]"#, "Scope:All", r#"Scope:{"One":1}"#];
    assert_eq!(tags.map(|tag| tag.to_string()), expected);
}

#[test]
fn a_model_may_be_named_after_its_decider() {
    #[derive(Model, Default)]
    #[model(events = Booked)]
    struct CloseState(bool);

    impl Evolve for CloseState {
        fn evolve(&mut self, (): &(), _: &Booked, _: &Recorded) {
            self.0 = true;
        }
    }

    #[derive(Query)]
    #[query(r#type: CloseState)]
    struct Close;

    impl Decider for Close {
        type Event = Booked;
        type Error = bool;

        fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Booked>, bool> {
            Err(state.r#type.0)
        }
    }

    Scenario::new().given([Booked { account: A, amount: 1 }]).when(Close).then_refused(true);
}

#[tokio::test]
async fn sets_nest_and_inline_variants_take_raw_names_and_serde_options() {
    #[derive(Event, Debug, Clone, PartialEq)]
    #[allow(non_camel_case_types)]
    enum Inner {
        Booked(Booked),
        r#loop,
        #[event(name = "group.formed", version = 3)]
        Formed {
            #[tag]
            r#type: [Account; 1],
            #[tag]
            others: Option<BTreeSet<Account>>,
            #[serde(with = "jiff::fmt::serde::timestamp::second::required")]
            at: Timestamp,
            #[serde(skip)]
            cached: u8,
        },
    }

    #[derive(Event, Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Closed;

    #[derive(Event, Debug, Clone, PartialEq)]
    enum Outer {
        Inner(Inner),
        Closed(Closed),
    }

    let place = Place::new();
    let app = place.open(bank().events::<Outer>()).await;
    let at = Timestamp::UNIX_EPOCH;
    let formed = Inner::Formed { r#type: [A], others: Some([B].into()), at, cached: 0 };
    let inner = [Inner::Booked(Booked { account: B, amount: 1 }), Inner::r#loop, formed];
    let all: Vec<_> = inner.into_iter().map(Outer::Inner).chain([Outer::Closed(Closed)]).collect();
    app.append(all.clone(), None).await.unwrap();
    assert_eq!(events(app.read(raw::Query::all()).of::<Outer>()).await, all);
    assert_eq!(positions(app.read(raw::Query::tag(&B))).await, [1, 3]);
    assert_eq!(positions(app.read(raw::Query::types(["loop", "group.formed"]))).await, [2, 3]);
}

/// Names, types and some expressions come from the caller, and the rest from the macro's body.
macro_rules! declare {
    (
        $tag:ident { $id:ident }, $event:ident { $field:ident: $tags:ty } = $computed:expr,
        $set:ident::$variant:ident = $name:literal, $model:ident, $command:ident = $key:expr, $keys:expr
    ) => {
        #[derive(Tag, Debug, Clone, Serialize, Deserialize)]
        #[tag(key = $name)]
        struct $tag {
            $id: String,
        }

        #[derive(Event, Debug, Serialize, Deserialize)]
        #[tag($tag = $computed)]
        #[tag(Account = Account(self.own))]
        struct $event {
            #[tag]
            $field: $tags,
            own: u32,
        }

        #[derive(Event, Debug)]
        enum $set {
            Wrapped($event),
            #[event(name = $name)]
            #[tag($tag = $tag { $id: $field.0.to_string() })]
            $variant {
                #[tag]
                $field: Account,
            },
        }

        #[derive(Model, Default, Clone)]
        #[model(events = $set, by = ($tag, Account))]
        struct $model(usize);

        #[derive(Query)]
        #[query(given: $model = $key, each: Each<$model> = $keys, own: $model = (self.0, B))]
        struct $command($tag, Vec<($tag, Account)>);

        impl Decider for $command {
            type Event = $set;
            type Error = [usize; 3];

            fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<$set>, [usize; 3]> {
                Err([state.given.0, state.each.values().len(), state.own.0])
            }
        }
    };
}

#[tokio::test]
async fn every_derive_works_inside_macro_rules() {
    declare!(
        Shelf { code },
        Stocked { owners: [Account; 1] } = Shelf { code: self.own.to_string() },
        Stock::Counted = "counted",
        Moves,
        Count = (self.0, A),
        self.1
    );

    impl Evolve for Moves {
        fn evolve(&mut self, _: &(Shelf, Account), _: &Stock, _: &Recorded) {
            self.0 += 1;
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().events::<Stock>().decider::<Count>()).await;
    let stocked = Stock::Wrapped(Stocked { owners: [A], own: B.0 });
    app.append([stocked, Stock::Counted { owners: B }], None).await.unwrap();
    let shelf = || Shelf { code: "1".into() };
    assert_eq!(refusal(app.execute(Count(shelf(), vec![(shelf(), A)])).await), [1, 1, 2]);
}
