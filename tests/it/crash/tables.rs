//! The tables and the index runs: what a read costs, and what damage in them leads to.

use std::path::{Path, PathBuf};

use bailiwick::*;

use crate::support::bank::{A, Balance, Book, balance, bank};
use crate::support::child::has_run_alone;
use crate::support::files::{SMALL_FLUSHES, files, flip, flush, io_count, journals, small_filler};
use crate::support::log::tag;
use crate::support::{Place, assert_mentions, eventually, until};

fn largest_file(place: &Place, folder: &str) -> PathBuf {
    let files = files(Path::new(&place.location).join(folder));
    files.into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_compaction_of_the_tables_is_noticed_at_a_flush() {
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let place = Place::directory();
    let app = place.open(bank()).await;
    for key in 0..300 {
        app.execute(Book(A, 1)).idempotency_key(key.to_string()).await.unwrap();
    }
    flush(&app, &place).await;
    // Only a compaction reads this part of the table, which holds idempotency keys.
    let table = largest_file(&place, "bailiwick.db/keyspaces/2/tables");
    let middle = table.metadata().unwrap().len() / 2;
    flip(&table, middle);

    let error = eventually(async || {
        assert!(journals(&place).iter().all(|number| *number < 200), "it is never noticed");
        app.append(small_filler(), None).await.err()
    });
    assert_mentions(error.await, &["compaction", "bailiwick verify"]);
    assert_mentions(app.health().await.unwrap_err(), &["compaction"]);
    let head = app.head().await.unwrap();
    app.shutdown().await.unwrap();

    flip(&table, middle);
    let app = place.open(bank()).await;
    flush(&app, &place).await;
    assert!(app.inspector().verify(|_, _| {}).await.unwrap() > head);
    assert_eq!(balance(&app, A).await, 300);
}

/// A table of these events has an index that outgrows a shard of fjall's cache on any machine.
#[tokio::test(flavor = "multi_thread")]
async fn a_read_of_newly_flushed_events_takes_few_bytes() {
    if has_run_alone(&[]) {
        return;
    }
    let place = Place::directory();
    let app = place.open(bank()).await;
    let event = |number: u64| raw::Event::new("Scan", [7; 4100]).tagged(tag(&number.to_string()));
    for batch in 0..20 {
        app.append((0..1000).map(|number| event(1000 * batch + number)), None).await.unwrap();
    }
    until(async || journals(&place) == [2] && !app.status().await.unwrap().is_compacting).await;

    let before = io_count("self", "rchar");
    for number in (0..15_000).step_by(150) {
        let query = raw::Query::tag(tag(&number.to_string()));
        assert_eq!(app.read(query).await.unwrap().len(), 1);
    }
    let each = (io_count("self", "rchar") - before) / 100;
    assert!(each < 32 << 10, "a read takes {each} bytes");
    println!("a read of a newly flushed event takes {each} bytes");
}

/// A store whose first event is in the tables.
async fn flushed_store() -> Place {
    let place = Place::directory();
    let app = place.open(bank()).await;
    app.execute(Book(A, 5)).await.unwrap();
    flush(&app, &place).await;
    flush(&app, &place).await;
    until(async || !app.status().await.unwrap().is_compacting).await;
    app.shutdown().await.unwrap();
    place
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_in_an_unknown_encoding_is_damage() {
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let place = flushed_store().await;
    {
        let path = Path::new(&place.location).join("bailiwick.db");
        let database = fjall::Database::builder(path).open().unwrap();
        let log = database.keyspace("log", Default::default).unwrap();
        let key = 1_u64.to_be_bytes();
        let mut block = log.get(key).unwrap().unwrap().to_vec();
        *block.last_mut().unwrap() |= 3 << 6;
        let mut ingestion = log.start_ingestion().unwrap();
        ingestion.write(key, block).unwrap();
        ingestion.finish().unwrap();
    }
    let inspector = ops::Inspector::open(&place.location).await.unwrap();
    let error = inspector.verify(|_, _| {}).await.unwrap_err();
    assert!(matches!(error, Error::Damaged(_)), "{error}");
    assert_mentions(error, &["position 1", "unknown encoding 3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_page_of_the_index_fails_the_read_until_a_reindex() {
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let place = flushed_store().await;
    flip(&largest_file(&place, "bailiwick.index"), 8);
    let app = place.open(bank()).await;
    assert_mentions(app.model::<Balance>(&A).await.unwrap_err(), &["bailiwick reindex"]);
    assert_mentions(app.inspector().verify(|_, _| {}).await.unwrap_err(), &["bailiwick reindex"]);
    app.shutdown().await.unwrap();

    ops::reindex(&place.location).await.unwrap();
    assert_eq!(balance(&place.open(bank()).await, A).await, 5);
}

/// The fixture has two deposits of 1, each followed by a filler and a flush. Its index is a fjall
/// database.
#[tokio::test]
async fn the_tables_of_format_1_are_read_and_its_index_is_replaced() {
    let directory = tempfile::TempDir::new().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1.tables.tar.gz");
    let mut tar = std::process::Command::new("tar");
    assert!(tar.args(["xzf", fixture, "-C"]).arg(directory.path()).status().unwrap().success());
    let store = directory.path().join("store");

    let app = bank().open(&store).await.unwrap();
    assert_eq!(balance(&app, A).await, 2);
    assert_eq!(app.inspector().verify(|_, _| {}).await.unwrap(), Position(4));
    let index = files(store.join("bailiwick.index"));
    assert!(index.iter().all(|file| file.extension().unwrap() == "run"), "{index:?}");
}
