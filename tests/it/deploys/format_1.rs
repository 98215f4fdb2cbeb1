//! Release 0.1 has written the fixtures `followers-1.*` by [`fill`]. They must never be remade.

use std::path::Path;
use std::time::Duration;

use bailiwick::testing::TestClock;
use bailiwick::*;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::names::Noting;
use super::timers::{Delayed, timers};
use super::{Returned, ReturnedTwo, refunding, splitting};
use crate::support::bank::{A, Account, B, Booked, balance};
use crate::support::jobs::{done, expect, next, parked};
use crate::support::log::second;
use crate::support::sums::{Sum, current};
use crate::support::{Place, never, until};

const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Event, Debug, Serialize, Deserialize)]
struct Moved(#[tag] Vec<Account>);

fn release(clock: &TestClock, noting: &Noting) -> Builder {
    refunding(Group::new("refunds"))
        .schema(splitting())
        .group(Group::<Moved>::new("ordered").ordered_by::<Account>().attempts(1))
        .group(Group::<Returned>::new("parts").attempts(1))
        .group(Group::<Booked>::new("patient").query(raw::Query::tag(&A)).backoff(CENTURY, CENTURY))
        .handler("notes", noting.clone())
        .timer::<Delayed<1>>()
        .projection::<Sum>()
        .clock(clock.reader())
}

/// Leaves a parked key with 20 events behind it, of which format 1 lists only 7, and done events of
/// another key among those. Also a split event whose second part is parked, two timers, a refusal,
/// and a job that waits for its retry.
async fn fill(app: &App, noting: &Noting) {
    let moves = (0..41).map(|index| Moved(vec![Account(index % 2)]));
    app.append(moves, None).await.unwrap();
    app.append([Moved(vec![A, B]), Moved(vec![B])], None).await.unwrap();
    let ordered = app.consumer::<Moved>("ordered").unwrap();
    for _ in 0..21 {
        let delivery = next(&ordered).await;
        if delivery.event().0 == [A] { delivery.nack("stuck") } else { delivery.ack() }
    }

    app.append([ReturnedTwo(A, [5, 0])], None).await.unwrap();
    let parts = app.consumer::<Returned>("parts").unwrap();
    next(&parts).await.ack();
    next(&parts).await.nack("second");
    expect(&app.consumer::<Booked>("patient").unwrap(), 45).await.nack("later");
    noting.has_noted(&[45]).await;
    timers(app, 2).await;
    parked(&app.group("refunds").unwrap(), 1).await;
    current::<Sum>(app, &A).await;
    app.shutdown().await.unwrap();
}

async fn assert_whole(location: impl AsRef<Path>) {
    let (clock, noting) = (TestClock::new(second(0)), Noting::default());
    let app = release(&clock, &noting).open(location).await.unwrap();
    app.inspector().verify(|_, _| {}).await.unwrap();
    assert_eq!(current::<Sum>(&app, &A).await, Sum(5));

    let control = app.group("ordered").unwrap();
    let ordered = app.consumer::<Moved>("ordered").unwrap();
    never(ordered.next()).await;
    control.replay(parked(&control, 1).await[0].id).await.unwrap();
    for position in (1..=41).step_by(2).chain([42, 43]) {
        expect(&ordered, position).await.ack();
    }
    done(&control).await;

    let control = app.group("parts").unwrap();
    let parts = app.consumer::<Returned>("parts").unwrap();
    assert_eq!(parked(&control, 1).await[0].reason, "second");
    control.replay_all().await.unwrap();
    assert_eq!(next(&parts).await.event().amount, 0);

    let control = app.group("patient").unwrap();
    until(async || control.retries().await.unwrap().len() == 1).await;
    control.retry_now().await.unwrap();
    assert_eq!(expect(&app.consumer::<Booked>("patient").unwrap(), 45).await.attempt(), 2);

    assert!(parked(&app.group("refunds").unwrap(), 1).await[0].is_refusal);
    // The second part has moved the timer of the first, and its own command is refused.
    timers(&app, 2).await;
    clock.set(second(7200));
    timers(&app, 0).await;
    assert!(parked(&app.group("delayed").unwrap(), 1).await[0].is_refusal);
    assert_eq!(balance(&app, A).await, 5);
    noting.has_noted(&[]).await;
}

fn fixture(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

#[tokio::test]
async fn this_release_keeps_what_the_fixtures_hold() {
    let (place, clock, noting) = (Place::new(), TestClock::new(second(0)), Noting::default());
    fill(&place.open(release(&clock, &noting)).await, &noting).await;
    assert_whole(&place.location).await;
}

#[tokio::test]
async fn a_directory_and_a_backup_keep_their_jobs_parked_events_and_timers() {
    let unpacked = TempDir::new().unwrap();
    let mut tar = std::process::Command::new("tar");
    tar.arg("xzf").arg(fixture("followers-1.store.tar.gz")).current_dir(&unpacked);
    assert!(tar.status().unwrap().success());
    assert_whole(unpacked.path().join("store")).await;

    let place = Place::new();
    ops::verify_backup(fixture("followers-1.backup"), |_, _| {}).await.unwrap();
    ops::import(&place.location, fixture("followers-1.backup"), |_, _| {}).await.unwrap();
    assert_whole(&place.location).await;
}

#[cfg(feature = "postgres")]
#[tokio::test(flavor = "multi_thread")]
async fn a_database_keeps_them_when_several_nodes_upgrade_it_at_once() {
    let server = bailiwick_tests::Server::new();
    server.sql(include_str!("../../fixtures/followers-1.sql"));
    let url = format!("{}?store=old", server.url());
    let opens = (0..4).map(|_| ops::Inspector::open(&url));
    futures_util::future::try_join_all(opens).await.unwrap();
    assert_whole(&url).await;
}
