//! Followers that are new, renamed, retired or paused.

use std::sync::{Arc, Mutex};

use bailiwick::ops::FollowerKind;
use bailiwick::testing::{SchemaFile, TestClock};
use bailiwick::*;

use super::timers::{delayed, timers};
use super::{Refund, Returned, ReturnedTwo, deploy, refunding, restored, splitting};
use crate::support::bank::{A, Account, Booked, balance, bank};
use crate::support::jobs::{done, expect, parked};
use crate::support::log::second;
use crate::support::sums::{Sum, book, current, sums};
use crate::support::{Place, assert_mentions, never, panic_of, until};

/// Notes the positions that it handles.
#[derive(Clone, Default)]
pub struct Noting(pub Arc<Mutex<Vec<u64>>>, pub Option<raw::Query>);

impl Noting {
    pub async fn has_noted(&self, positions: &[u64]) {
        until(async || self.0.lock().unwrap().len() >= positions.len()).await;
        assert_eq!(*self.0.lock().unwrap(), positions);
    }
}

#[async_trait]
impl Handler for Noting {
    type Event = Booked;

    fn query(&self) -> raw::Query {
        self.1.clone().unwrap_or_else(raw::Query::all)
    }

    async fn handle(&mut self, batch: &Batch<Booked>) -> Result<(), BoxError> {
        let positions = batch.events.iter().map(|(_, recorded)| recorded.position().0);
        self.0.lock().unwrap().extend(positions);
        Ok(())
    }
}

async fn refund(app: &App, reaction: &str, amount: i64) -> i64 {
    app.append([Returned { account: A, amount }], None).await.unwrap();
    done(&app.group(reaction).unwrap()).await;
    balance(app, A).await
}

#[tokio::test]
async fn a_new_follower_over_stored_events_must_say_where_it_starts() {
    let place = Place::new();
    let clock = TestClock::new(second(0));
    let app = place.open(bank().events::<Returned>()).await;
    app.append([Returned { account: A, amount: 50 }], None).await.unwrap();
    book(&app, [(1, 1)]).await;
    app.shutdown().await.unwrap();

    let noting = Noting::default();
    let known = || bank().events::<Returned>();
    for (name, builder) in [
        ("refunds", refunding(Group::new("refunds"))),
        ("refunds", refunding(Group::new("refunds")).start("refunds", Start::Formerly("typo"))),
        ("jobs", known().group(Group::<Booked>::new("jobs"))),
        ("notes", known().handler("notes", noting.clone())),
        ("delayed", delayed::<1>(&clock)),
    ] {
        let refused = builder.open(&place.location).await.unwrap_err();
        assert_mentions(refused, &["no cursor", &format!(".start({name:?}, Start::Now)")]);
    }

    let of_a = Group::<Booked>::new("unmatched").query(raw::Query::tag(&A));
    let builder = refunding(Group::new("refunds")).start("refunds", Start::Beginning).group(of_a);
    let app = place.open(builder.handler("notes", noting.clone()).start("notes", Start::Now)).await;
    assert_eq!(app.status().await.unwrap().groups.len(), 2);
    noting.has_noted(&[3]).await;
    assert_eq!(balance(&app, A).await, 50);
}

#[tokio::test]
async fn starts_that_contradict_the_builder_are_refused() {
    let jobs = |name| Group::<Booked>::new(name);
    for (builder, words) in [
        (bank().start("jobs", Start::Now), "names no projection"),
        (bank().group(jobs("a").from_now()).start("a", Start::Beginning), "cannot also start now"),
        (bank().projection::<Sum>().start("sales", Start::Now), "cannot also start now"),
        (bank().group(jobs("a")).group(jobs("b")).start("b", Start::Formerly("a")), "twice"),
    ] {
        assert_mentions(builder.temporary().await.unwrap_err(), &[words]);
    }
}

#[tokio::test]
async fn a_group_that_starts_now_says_nothing_for_followers_of_its_name() {
    let place = Place::new();
    let app = place.open(bank()).await;
    book(&app, [(0, 1)]).await;
    let release = || bank().projection::<Sum>().group(Group::<Booked>::new("sales").from_now());
    let app = deploy(&place, app, release()).await;
    assert_eq!(current::<Sum>(&app, &A).await, Sum(1));
    app.shutdown().await.unwrap();
    let refused = release().handler("sales", Noting::default()).open(&place.location).await;
    assert_mentions(refused.unwrap_err(), &["no cursor for the handler `sales`"]);
}

#[tokio::test]
async fn a_reaction_that_is_removed_and_comes_back_does_not_act_again_even_on_split_events() {
    let place = Place::new();
    let react = |event: &ReturnedTwo, _: &Recorded| Some(Refund(A, event.1.iter().sum()));
    let app = place.open(bank().reaction(Group::new("refunds"), react)).await;
    app.append([ReturnedTwo(A, [1, 2])], None).await.unwrap();
    done(&app.group("refunds").unwrap()).await;
    let app = deploy(&place, app, bank().events::<ReturnedTwo>()).await;
    app.inspector().remove(FollowerKind::Group, "refunds").await.unwrap();

    let again = refunding(Group::new("refunds")).start("refunds", Start::Beginning);
    let app = deploy(&place, app, again.schema(splitting())).await;
    assert_eq!(refund(&app, "refunds", 10).await, 13);
}

#[tokio::test]
async fn a_renamed_reaction_keeps_its_place_through_a_rollback_and_a_restore() {
    let old = || refunding(Group::new("refunds")).start("refunds", Start::Beginning);
    let new = || refunding(Group::new("repayments"));
    let place = Place::new();
    let app = place.open(old()).await;
    assert_eq!(refund(&app, "refunds", 50).await, 50);
    assert_eq!(refund(&app, "refunds", 0).await, 50);

    let app = deploy(&place, app, new().start("repayments", Start::Formerly("refunds"))).await;
    assert_eq!(refund(&app, "repayments", 1).await, 51);
    let groups = app.status().await.unwrap().groups;
    assert_eq!((groups.len(), &*groups[0].name, groups[0].parked), (1, "repayments", 1));
    let app = deploy(&place, app, old()).await;
    assert_eq!(refund(&app, "refunds", 1).await, 52);

    let place = restored(&app).await;
    let app = place.open(new()).await;
    assert_eq!(refund(&app, "repayments", 1).await, 53);
    app.shutdown().await.unwrap();
    let both = new().group(Group::<Returned>::new("refunds")).open(&place.location).await;
    assert_mentions(both.unwrap_err(), &["has also been called `refunds`"]);
}

#[tokio::test]
async fn a_refusal_names_the_unclaimed_cursor_and_two_cursors_are_not_merged() {
    let place = Place::new();
    let app = place.open(refunding(Group::new("refunds"))).await;
    refund(&app, "refunds", 50).await;
    app.shutdown().await.unwrap();
    let renamed = || refunding(Group::new("repayments"));
    let two = renamed().group(Group::<Returned>::new("mails")).open(&place.location).await;
    assert_mentions(
        two.unwrap_err(),
        &["`repayments`", "`mails`", "cursor of the group `refunds`"],
    );

    place.open(renamed().start("repayments", Start::Now)).await.shutdown().await.unwrap();
    let late =
        renamed().start("repayments", Start::Formerly("refunds")).open(&place.location).await;
    assert_mentions(late.unwrap_err(), &["each run with a cursor of their own"]);
}

#[tokio::test]
async fn a_rollback_to_a_name_that_the_store_never_had_does_not_act_again() {
    let place = Place::new();
    let new = refunding(Group::new("repayments")).start("repayments", Start::Formerly("refunds"));
    let app = place.open(new).await;
    assert_eq!(refund(&app, "repayments", 50).await, 50);
    let old = refunding(Group::new("refunds")).start("refunds", Start::Beginning);
    let app = deploy(&place, app, old).await;
    assert_eq!(refund(&app, "refunds", 1).await, 51);
}

#[tokio::test]
async fn a_renamed_projection_and_handler_keep_their_places() {
    sums!(Takings, "takings", 1, |event| Ok(event.amount));
    let (place, noting) = (Place::new(), Noting::default());
    let app = place.open(bank().projection::<Sum>().handler("notes", noting.clone())).await;
    book(&app, [(0, 1)]).await;
    noting.has_noted(&[1]).await;
    let renamed = bank()
        .projection::<Takings>()
        .handler("minutes", noting.clone())
        .start("takings", Start::Formerly("sales"))
        .start("minutes", Start::Formerly("notes"));
    let app = deploy(&place, app, renamed).await;
    book(&app, [(0, 2)]).await;
    noting.has_noted(&[1, 2]).await;
    assert_eq!(current::<Takings>(&app, &A).await.0, 3);
    let status = app.status().await.unwrap();
    assert_eq!((status.projections.len(), status.handlers.len()), (1, 1));
}

#[tokio::test]
async fn a_follower_that_is_no_longer_registered_is_retired_and_can_be_removed() {
    let jobs = || Group::<Booked>::new("jobs").attempts(1);
    let all = || bank().projection::<Sum>().handler("notes", Noting::default()).group(jobs());
    let place = Place::new();
    let app = place.open(all()).await;
    book(&app, [(0, 1)]).await;
    expect(&app.consumer::<Booked>("jobs").unwrap(), 1).await.nack("no");
    parked(&app.group("jobs").unwrap(), 1).await;
    let in_use = app.inspector().remove(FollowerKind::Group, "jobs").await;
    assert_mentions(in_use.unwrap_err(), &["is not retired"]);

    let standing = async |app: &App| {
        let ops::Status { projections, handlers, groups, .. } = app.status().await.unwrap();
        let projections = projections.iter().map(|it| it.is_retired && it.lag == 0);
        let handlers = handlers.iter().map(|it| it.is_retired && it.lag == 0);
        let groups = groups.iter().map(|it| it.is_retired && it.lag == 0);
        Vec::from_iter(projections.chain(handlers).chain(groups))
    };
    let app = deploy(&place, app, bank()).await;
    book(&app, [(0, 1)]).await;
    assert_eq!(standing(&app).await, [true; 3]);
    let app = deploy(&place, app, all()).await;
    assert_eq!(standing(&app).await, [false; 3]);
    expect(&app.consumer::<Booked>("jobs").unwrap(), 2).await.ack();

    let app = deploy(&place, app, bank()).await;
    use FollowerKind::{Group as Jobs, Handler, Projection};
    for (kind, name) in [(Projection, "sales"), (Handler, "notes"), (Jobs, "jobs")] {
        app.inspector().remove(kind, name).await.unwrap();
        assert_mentions(app.inspector().remove(kind, name).await.unwrap_err(), &["has no"]);
    }
    assert!(standing(&app).await.is_empty());
    let app = deploy(&place, app, bank().group(jobs().from_now())).await;
    assert_eq!(app.group("jobs").unwrap().parked(None, 9).await.unwrap(), []);
}

#[tokio::test]
async fn a_paused_copy_acts_on_nothing_and_loses_nothing() {
    let (clock, noting) = (TestClock::new(second(0)), Noting::default());
    let release = |is_paused| {
        delayed::<1>(&clock)
            .reaction(Group::<Returned>::new("refunds"), |_, _| Some(Refund(A, 1)))
            .group(Group::<Returned>::new("jobs"))
            .handler("notes", noting.clone())
            .projection::<Sum>()
            .paused(is_paused)
    };
    let place = Place::new();
    let app = place.open(release(true)).await;
    app.append([Returned { account: A, amount: 10 }], None).await.unwrap();
    book(&app, [(0, 100)]).await;
    clock.set(second(7200));

    let place = restored(&app).await;
    let copy = place.open(release(true)).await;
    assert_eq!(current::<Sum>(&copy, &A).await, Sum(100));
    never(copy.consumer::<Returned>("jobs").unwrap().next()).await;
    let status = copy.status().await.unwrap();
    assert_eq!((status.is_paused, status.head), (true, Position(2)));
    assert!(status.groups.iter().all(|group| !group.is_retired));
    noting.has_noted(&[]).await;

    let copy = deploy(&place, copy, release(false)).await;
    expect(&copy.consumer::<Returned>("jobs").unwrap(), 1).await.ack();
    noting.has_noted(&[2, 3, 4]).await;
    timers(&copy, 0).await;
    assert_eq!(balance(&copy, A).await, 111);
}

#[test]
fn the_schema_file_refuses_a_new_follower_that_a_store_would_refuse() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let check = |app: Builder| {
        let file = SchemaFile::for_app(file.path(), app);
        let file = file.samples([Returned { account: A, amount: 1 }]);
        file.samples([Booked { account: A, amount: 1 }]).check();
    };
    let named = |name| refunding(Group::new(name));
    assert_mentions(panic_of(|| check(named("refunds"))), &["commit it", "group \"refunds\""]);
    check(named("refunds"));

    assert_mentions(panic_of(|| check(named("repayments"))), &["no cursor", "`repayments`"]);
    let renamed = |former| named("repayments").start("repayments", Start::Formerly(former));
    assert_mentions(panic_of(|| check(renamed("typo"))), &["nor for `typo`"]);
    assert_mentions(panic_of(|| check(renamed("refunds"))), &["commit it"]);
    check(named("repayments"));
}
