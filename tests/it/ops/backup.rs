//! A backup holds all that cannot be derived, and a bad one is refused.

use std::path::Path;
use std::{fs, io};

use bailiwick::ops::{self, Filter, Inspector};
use bailiwick::testing::TestClock;
use bailiwick::*;
use futures_util::TryStreamExt;
use tempfile::TempDir;

use crate::reaction::{Fee, Loan};
use crate::support::bank::{A, Account, B, Book, Booked, balance, bank};
use crate::support::log::second;
use crate::support::sums::{book, current, sums};
use crate::support::{Place, assert_mentions, eventually, never, soon, until};

sums!(Picky, "picky", 1, |event| if event.amount == 13 {
    Err("unlucky".into())
} else {
    Ok(event.amount)
});

pub fn everything(clock: &TestClock) -> Builder {
    bank()
        .projection::<Picky>()
        .group(Group::<Booked>::new("jobs").attempts(1))
        .timer::<Fee>()
        .clock(clock.reader())
}

/// Leaves a key, a skip, a parked event, an unacknowledged one and a timer.
pub async fn fill(app: &App) {
    app.execute(Book(A, 100))
        .user("u1")
        .correlation_id("c1")
        .idempotency_key("first")
        .await
        .unwrap();
    book(app, [(0, 13), (1, 5)]).await;
    app.append([Loan::Due { accounts: vec![B], at: second(1000) }], None).await.unwrap();
    app.append([raw::Event::new("Note", [0, 255]).tagged(&A)], None).await.unwrap();
    until(async || app.projector("picky").unwrap().skip(Position(2)).await.is_ok()).await;
    let consumer = app.consumer::<Booked>("jobs").unwrap();
    soon(consumer.next()).await.unwrap().unwrap().ack();
    soon(consumer.next()).await.unwrap().unwrap().nack("no paper");
    until(async || {
        app.status().await.unwrap().groups.iter().all(|group| group.parked + group.timers == 1)
    })
    .await;
}

/// Requires all that [`fill`] left.
pub async fn assert_whole(location: impl AsRef<Path>) {
    let clock = TestClock::new(second(0));
    let app = everything(&clock).open(location).await.unwrap();
    assert_eq!(app.inspector().verify(|_, _| {}).await.unwrap(), Position(5));
    assert_eq!(
        app.execute(Book(A, 100)).user("u1").idempotency_key("first").await.unwrap().position,
        Position(1)
    );
    assert_eq!((balance(&app, A).await, current::<Picky>(&app, &A).await), (113, Picky(100)));
    assert_eq!(app.read(raw::Query::tag(&A)).await.unwrap()[2].0.payload(), [0, 255]);
    assert_eq!(app.group("jobs").unwrap().parked(None, 9).await.unwrap()[0].reason, "no paper");
    let consumer = app.consumer::<Booked>("jobs").unwrap();
    let unacknowledged = soon(consumer.next()).await.unwrap().unwrap();
    assert_eq!(unacknowledged.recorded().position(), Position(3));
    never(consumer.next()).await;
    clock.set(second(1000));
    until(async || app.head().await.unwrap() == Position(6)).await;
    assert_eq!(balance(&app, B).await, 4);
    app.shutdown().await.unwrap();
}

async fn as_json(inspector: &Inspector) -> Vec<serde_json::Value> {
    inspector.events(Filter::default()).try_collect().await.unwrap()
}

/// With PostgreSQL, this goes there from a directory and back.
#[tokio::test]
async fn a_backup_moves_everything_to_another_store_and_back() {
    let (first, second_place, third, files) =
        (Place::directory(), Place::new(), Place::directory(), TempDir::new().unwrap());
    let app = first.open(everything(&TestClock::new(second(0)))).await;
    fill(&app).await;
    let (file, mut progress) = (files.path().join("backup"), Vec::new());
    assert_eq!(app.inspector().export(&file, |_, _| {}).await.unwrap(), Position(5));
    ops::import(&second_place.location, &file, |done, all| progress.push((done.0, all.0)))
        .await
        .unwrap();
    assert_eq!(progress, [(5, 5)]);
    assert_mentions(
        ops::import(&second_place.location, &file, |_, _| {}).await.unwrap_err(),
        &["already has 5 events"],
    );

    let copy = Inspector::open(&second_place.location).await.unwrap();
    assert_eq!(as_json(&copy).await, as_json(&app.inspector()).await);
    fs::write(&file, copy.backup().try_collect::<Vec<_>>().await.unwrap().concat()).unwrap();
    drop(copy);
    ops::import(&third.location, &file, |_, _| {}).await.unwrap();
    assert_eq!(ops::reindex(&second_place.location).await.unwrap(), Position(5));
    assert_whole(&second_place.location).await;
    assert_whole(&third.location).await;
}

#[tokio::test]
async fn a_cut_or_damaged_backup_is_refused_and_leaves_no_store() {
    let (app, files) = (
        everything(&TestClock::new(second(0))).temporary().await.unwrap(),
        TempDir::new().unwrap(),
    );
    fill(&app).await;
    let whole = app.inspector().backup().try_collect::<Vec<_>>().await.unwrap().concat();
    let (file, target) = (files.path().join("backup"), files.path().join("store"));
    let flipped =
        (0..whole.len()).map(|at| [&whole[..at], &[whole[at] ^ 4], &whole[at + 1..]].concat());
    fs::write(&file, &whole).unwrap();
    let mut progress = Vec::new();
    let verified = ops::verify_backup(&file, |done, all| progress.push((done.0, all.0))).await;
    assert_eq!((verified.unwrap(), progress.last()), (Position(5), Some(&(5, 5))));
    for bad in
        (0..whole.len())
            .map(|end| whole[..end].to_vec())
            .chain(flipped)
            .chain([[&whole[..], b"x"].concat()])
    {
        fs::write(&file, bad).unwrap();
        let refused = ops::import(&target, &file, |_, _| {}).await;
        assert!(
            matches!(refused, Err(Error::Invalid(_) | Error::Format { .. })) && !target.exists(),
            "{refused:?}"
        );
        let unverified = ops::verify_backup(&file, |_, _| {}).await;
        assert!(matches!(unverified, Err(Error::Invalid(_) | Error::Format { .. })));
    }
}

#[track_caller]
fn assert_file_error(error: &Error, file: &Path, cause: io::ErrorKind) {
    assert!(matches!(error, Error::File { path, .. } if path == file), "{error}");
    assert_eq!(error.kind(), ErrorKind::Input);
    let source = std::error::Error::source(error).unwrap();
    assert_eq!(source.downcast_ref::<io::Error>().unwrap().kind(), cause);
}

#[tokio::test]
async fn a_file_that_cannot_be_read_gives_its_io_error_and_leaves_no_store() {
    let files = TempDir::new().unwrap();
    let target = files.path().join("store");
    let missing = files.path().join("missing");
    let error = ops::import(&target, &missing, |_, _| {}).await.unwrap_err();
    assert_file_error(&error, &missing, io::ErrorKind::NotFound);
    if cfg!(unix) {
        // A directory can be opened, and fails only when it is read.
        let error = ops::import(&target, files.path(), |_, _| {}).await.unwrap_err();
        assert_file_error(&error, files.path(), io::ErrorKind::IsADirectory);
    }
    assert!(!target.exists());
}

#[tokio::test]
async fn a_file_that_cannot_be_written_gives_its_io_error_and_leaves_nothing_behind() {
    let app = bank().temporary().await.unwrap();
    let files = TempDir::new().unwrap();
    let orphan = files.path().join("missing").join("backup");
    let error = app.inspector().export(&orphan, |_, _| {}).await.unwrap_err();
    assert_file_error(&error, &orphan, io::ErrorKind::NotFound);
    if cfg!(unix) {
        let directory = files.path().join("directory");
        fs::create_dir(&directory).unwrap();
        let error = app.inspector().export(&directory, |_, _| {}).await.unwrap_err();
        assert_file_error(&error, &directory, io::ErrorKind::IsADirectory);
        fs::remove_dir(&directory).unwrap();
    }
    assert_eq!(fs::read_dir(&files).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_import_that_is_cut_short_opens_only_once_it_has_been_finished() {
    let (app, place, files) =
        (App::builder().temporary().await.unwrap(), Place::new(), TempDir::new().unwrap());
    for _ in 0..4 {
        app.append([raw::Event::new("Filler", vec![1; 1 << 20])], None).await.unwrap();
    }
    let (file, location) = (files.path().join("backup"), place.location.clone());
    app.inspector().export(&file, |_, _| {}).await.unwrap();
    let cut = tokio::spawn(ops::import(location, file.clone(), |done, _| {
        assert!(done.0 < 2, "cut short on purpose");
    }));
    assert!(cut.await.is_err());
    assert_mentions(App::builder().open(&place.location).await.unwrap_err(), &["has not finished"]);
    ops::import(&place.location, &file, |_, _| {}).await.unwrap();
    assert_eq!(
        as_json(&place.open(App::builder()).await.inspector()).await,
        as_json(&app.inspector()).await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_of_a_busy_app_is_consistent_at_one_position() {
    let builder = || bank().group(Group::<Booked>::new("jobs"));
    let (place, files) = (Place::new(), TempDir::new().unwrap());
    let app = place.open(builder()).await;
    let (writer, consumer) = (app.clone(), app.consumer::<Booked>("jobs").unwrap());
    tokio::spawn(async move {
        for key in 1.. {
            writer.execute(Book(A, 1)).idempotency_key(key.to_string()).await.ok()?;
        }
        Some(())
    });
    tokio::spawn(async move {
        while let Ok(Some(delivery)) = consumer.next().await {
            delivery.ack();
        }
    });
    for round in 1..=3 {
        eventually(async || app.head().await.ok().filter(|head| head.0 > 20 * round)).await;
        let (file, copy) = (files.path().join("backup"), Place::directory());
        let head = app.inspector().export(&file, |_, _| {}).await.unwrap().0;
        assert_eq!(ops::verify_backup(&file, |_, _| {}).await.unwrap().0, head);
        ops::import(&copy.location, &file, |_, _| {}).await.unwrap();
        let copy = copy.open(builder()).await;
        copy.inspector().verify(|_, _| {}).await.unwrap();
        assert_eq!(
            copy.execute(Book(A, 1)).idempotency_key(head.to_string()).await.unwrap().position.0,
            head
        );
        copy.execute(Book(A, 1)).idempotency_key((head + 1).to_string()).await.unwrap();
        assert_eq!(balance(&copy, A).await, head as i64 + 1);
    }
    app.shutdown().await.unwrap();
}

/// These were written by the first release of format 1, from [`fill`]. They must never be remade.
#[tokio::test]
async fn a_store_and_a_backup_of_format_1_open_whole() {
    let (fixtures, unpacked, place) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures"),
        TempDir::new().unwrap(),
        Place::new(),
    );
    let tar = std::process::Command::new("tar")
        .arg("xzf")
        .arg(fixtures.join("format-1.store.tar.gz"))
        .current_dir(&unpacked)
        .status();
    assert!(tar.unwrap().success());
    assert_whole(unpacked.path().join("store")).await;
    ops::verify_backup(fixtures.join("format-1.backup"), |_, _| {}).await.unwrap();
    ops::import(&place.location, fixtures.join("format-1.backup"), |_, _| {}).await.unwrap();
    assert_whole(&place.location).await;
}
