//! A system clock that leaps. libfaketime moves that of a child process, and leaves its monotonic
//! clock alone.

use std::fs;

use bailiwick::*;
use jiff::SignedDuration;
use tempfile::NamedTempFile;

use crate::support::bank::{A, Book, bank};
use crate::support::child::{self, Child};
use crate::support::{Place, assert_mentions};

const TEN_YEARS_AHEAD: &str = "+3650d";

/// Runs the current test in a child, whose role is the store and a file with its clock's offset.
async fn run_child(location: &str, offset: &str) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, offset).unwrap();
    let file = file.path().to_str().unwrap();
    let from_file = format!("FAKETIME_TIMESTAMP_FILE={file}");
    // The command `faketime` finds its library. Without its variable, that reads the file.
    let settings = ["env", "-u", "FAKETIME", &from_file, "FAKETIME_NO_CACHE=1"];
    let wrapper = [&["faketime", "-m", "--exclude-monotonic", "-f", "+0"][..], &settings].concat();
    assert_eq!(Child::spawn_under(&wrapper, &[location, file]).rest().await, ["done"]);
}

#[tokio::test]
async fn a_leap_is_not_recorded_and_fails_health_while_it_lasts() {
    let Some(role) = child::role() else { return run_child(&Place::new().location, "+0").await };
    let app = bank().open(&role[0]).await.unwrap();
    let injected = bank().clock(Timestamp::now).temporary().await.unwrap();
    let deposit = async |app: &App| app.execute(Book(A, 1)).await.unwrap().time;
    let before = deposit(&app).await;

    fs::write(&role[1], TEN_YEARS_AHEAD).unwrap();
    let during = deposit(&app).await;
    assert!(during > before && during < before + SignedDuration::from_mins(5), "{during}");
    assert_mentions(app.health().await.unwrap_err(), &["clock", "has leapt"]);
    assert!(deposit(&injected).await > before + SignedDuration::from_hours(3000 * 24));

    fs::write(&role[1], "+0").unwrap();
    let corrected = Timestamp::now();
    assert!((corrected..=corrected + SignedDuration::from_mins(5)).contains(&deposit(&app).await));
    app.health().await.unwrap();
    child::say("done");
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn a_clock_that_is_a_day_ahead_of_the_databases_is_refused_at_open() {
    let Some(role) = child::role() else {
        let server = bailiwick_tests::Server::new();
        return run_child(&server.url(), "+1d").await;
    };
    assert!(matches!(bank().open(&role[0]).await, Err(Error::Clock(_))));
    child::say("done");
}

#[tokio::test]
async fn a_gap_of_years_needs_confirming_and_a_log_that_is_ahead_has_a_way_back() {
    if let Some(role) = child::role() {
        let refused = bank().open(&role[0]).await.unwrap_err();
        assert_mentions(&refused, &["long after", "bailiwick confirm-clock"]);
        ops::confirm_clock(&role[0]).await.unwrap();
        let app = bank().open(&role[0]).await.unwrap();
        app.execute(Book(A, 2)).idempotency_key("k").await.unwrap();
        app.execute(Book(A, 4)).await.unwrap();
        app.shutdown().await.unwrap();
        return child::say("done");
    }
    let place = Place::new();
    let app = place.open(bank()).await;
    app.execute(Book(A, 1)).await.unwrap();
    app.shutdown().await.unwrap();
    run_child(&place.location, TEN_YEARS_AHEAD).await;

    let app = place.open(bank()).await;
    assert_mentions(app.health().await.unwrap_err(), &["stands still", "bailiwick retime"]);

    // The runbook's way back.
    let backup = NamedTempFile::new().unwrap();
    app.inspector().export(backup.path(), |_, _| {}).await.unwrap();
    assert_eq!(ops::retime(backup.path(), backup.path()).await.unwrap(), 2);
    let restored = Place::new();
    ops::import(&restored.location, backup.path(), |_, _| {}).await.unwrap();
    let app = restored.open(bank()).await;
    app.health().await.unwrap();
    app.inspector().verify(|_, _| {}).await.unwrap();
    let repeat = app.execute(Book(A, 2)).idempotency_key("k").await.unwrap();
    let log = app.read(raw::Query::all()).await.unwrap();
    assert_eq!((repeat.position, repeat.time), (Position(2), log[1].1.time()));
    assert!(app.execute(Book(A, -7)).await.unwrap().time <= Timestamp::now());
}
