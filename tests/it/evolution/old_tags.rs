//! A release that still writes an old version must give it the tags that older releases look for.

use bailiwick::*;

use super::{generation, only, open, refused, written};
use crate::support::bank::{A, B, Book, Booked, Overdrawn, balance};
use crate::support::log::{head, positions};
use crate::support::{Place, assert_mentions, failure, refusal};

generation!(next {
    #[derive(Event)] #[event(name = "Booked")]
    pub struct Untagged { pub account: Account, pub amount: i64 }
    #[derive(Event)] #[event(version = 2)]
    pub struct Booked { #[tag] pub account: Account, pub cents: i64 }
});

fn without_tags() -> Schema {
    Schema::new()
        .upcast(|old: next::Untagged| next::Booked { account: old.account, cents: old.amount })
}

fn with_tags() -> Schema {
    Schema::new().upcast(|old: Booked| next::Booked { account: old.account, cents: old.amount })
}

const WITHDRAWAL: next::Untagged = next::Untagged { account: A, amount: -100 };

#[tokio::test]
async fn an_old_version_without_its_tags_is_read_but_not_written() {
    let place = written([Booked { account: A, amount: 100 }]).await;
    let app = open(&place, without_tags()).await;
    assert_eq!(positions(app.read(raw::Query::tag(&A))).await, [1]);
    let advice = ["cannot be written", "`Account:0`", "#[tag] account: AccountV1"];
    assert_mentions(failure(app.append([WITHDRAWAL], None).await), &advice);
    assert_eq!(head(&app).await, 1);
    app.append([next::Booked { account: A, cents: 1 }], None).await.unwrap();
}

#[tokio::test]
async fn a_registered_decider_that_emits_it_is_refused_at_open() {
    #[derive(Query)]
    #[query()]
    struct Withdraw;

    impl Decider for Withdraw {
        type Event = next::Untagged;
        type Error = ();

        fn decide(&self, _: Self::State<'_>, _: &Context) -> Result<Vec<next::Untagged>, ()> {
            Ok(vec![WITHDRAWAL])
        }
    }

    let place = written([Booked { account: A, amount: 100 }]).await;
    let message = refused(&place, without_tags().decider::<Withdraw>()).await;
    assert_mentions(message, &["Withdraw` cannot be used", "`Account:0`"]);
}

#[tokio::test]
async fn an_old_version_with_its_tags_reaches_the_release_before() {
    let place = written([Booked { account: A, amount: 100 }]).await;
    let app = open(&place, with_tags()).await;
    app.append([Booked { account: A, amount: -100 }], None).await.unwrap();
    app.shutdown().await.unwrap();
    let app = open(&place, only::<Booked>()).await;
    assert_eq!(refusal(app.execute(Book(A, -100)).await), Overdrawn(0));
}

#[tokio::test]
async fn a_tag_counts_although_no_stored_event_has_shown_it() {
    generation!(old { #[derive(Event)] pub struct Noted { #[tag] pub on: Option<Account> } });
    generation!(new { #[derive(Event)] pub struct Noted { pub on: Option<Account> } });

    let place = written([old::Noted { on: None }]).await;
    let app = open(&place, Schema::new().discard::<new::Noted>()).await;
    let error = failure(app.append([new::Noted { on: Some(A) }], None).await);
    assert_mentions(error, &["lacks a `#[tag]` with the key `Account`"]);
}

#[tokio::test]
async fn events_from_before_the_catalogue_knew_of_the_tags_gain_them() {
    let place = Place::new();
    let app = open(&place, without_tags()).await;
    app.append([WITHDRAWAL], None).await.unwrap();
    app.shutdown().await.unwrap();

    // This release is the first to store the tag, and has an upcaster too.
    let app = open(&place, with_tags()).await;
    app.append([Booked { account: A, amount: 100 }], None).await.unwrap();
    app.shutdown().await.unwrap();

    let app = open(&place, only::<Booked>()).await;
    assert_eq!(balance(&app, A).await, 0);
    app.shutdown().await.unwrap();
    let app = open(&place, without_tags()).await;
    assert_mentions(failure(app.append([WITHDRAWAL], None).await), &["cannot be written"]);
}

#[tokio::test]
async fn a_tag_that_an_old_version_gains_covers_events_that_are_no_witnesses() {
    generation!(old { #[derive(Event)] pub struct Moved(#[tag] pub Account, pub Account); });
    generation!(new { #[derive(Event)] pub struct Moved(#[tag] pub Account, #[tag] pub Account); });

    let place = written([old::Moved(A, A), old::Moved(A, B)]).await;
    let app = open(&place, Schema::new().discard::<new::Moved>()).await;
    app.append([new::Moved(A, B)], None).await.unwrap();
    app.shutdown().await.unwrap();
    // The catalogue now has both tags, and knows from where on.
    let app = open(&place, only::<new::Moved>()).await;
    assert_eq!(positions(app.read(raw::Query::tag(&B))).await, [2, 3]);
    app.shutdown().await.unwrap();
    let app = open(&place, Schema::new().discard::<old::Moved>()).await;
    assert_mentions(failure(app.append([old::Moved(A, B)], None).await), &["`Account:1`"]);
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn an_old_version_whose_computed_tag_is_spelled_anew_does_not_stop_the_old_nodes() {
    generation!(old { #[derive(Event)] #[tag(Account = [Account(self.0)])] pub struct Opened(pub u32); });
    generation!(new { #[derive(Event)] #[tag(Account = Some(Account(self.0)))] pub struct Opened(pub u32); });

    let server = bailiwick_tests::Server::new();
    let node = async |schema| App::builder().schema(schema).open(server.url()).await.unwrap();
    let old = node(only::<old::Opened>()).await;
    old.append([old::Opened(0)], None).await.unwrap();
    let new = node(Schema::new().discard::<new::Opened>()).await;
    new.append([new::Opened(0)], None).await.unwrap();
    old.append([old::Opened(0)], None).await.unwrap();
    assert_eq!(positions(old.read(raw::Query::tag(&A))).await, [1, 2, 3]);
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn two_releases_side_by_side_never_pay_twice_whichever_writes_first() {
    let server = bailiwick_tests::Server::new();
    let node = async |store: &str, schema| {
        let url = format!("{}?store={store}", server.url());
        App::builder().schema(schema).open(url).await.unwrap()
    };

    let old = node("old_first", only::<Booked>()).await;
    let new = node("old_first", without_tags()).await;
    old.execute(Book(A, 100)).await.unwrap();
    assert_mentions(failure(new.append([WITHDRAWAL], None).await), &["cannot be written"]);
    assert_eq!(balance(&old, A).await, 100);

    let old = node("new_first", only::<Booked>()).await;
    let new = node("new_first", without_tags()).await;
    assert_eq!(balance(&old, A).await, 0);
    new.append([WITHDRAWAL], None).await.unwrap();
    assert_mentions(failure(old.execute(Book(A, 100)).await), &["with other tags"]);
}
