//! Tags that old events gain.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use bailiwick::raw::Query;
use bailiwick::{App, Schema};

use super::{generation, only, open, refused, written};
use crate::support::bank::{A, Account, B, Book, Booked, Overdrawn, balance};
use crate::support::log::{outgrow_memory, positions};
use crate::support::sums::Sum;
use crate::support::{Place, assert_mentions, eventually, refusal, traces, until};

#[tokio::test]
async fn marking_a_field_tags_the_old_events_for_good() {
    generation!(old { #[derive(Event)] pub struct Booked { pub account: Account, pub amount: i64 } });

    let place = written([A, B, A].map(|account| old::Booked { account, amount: 5 })).await;
    for deposits in 0..3 {
        let app = open(&place, only::<Booked>()).await;
        assert_eq!(refusal(app.execute(Book(A, -99)).await), Overdrawn(10 + deposits));
        app.execute(Book(A, 1)).await.unwrap();
        assert_eq!(balance(&app, A).await, 11 + deposits);
        assert_eq!(positions(app.read(Query::tag(&B))).await, [2]);
        app.shutdown().await.unwrap();
    }
    assert_mentions(refused(&place, only::<old::Booked>()).await, &["`Account:0`"]);
}

/// Waits until the backfill of a type has come this far.
async fn backfilled(event: &str, done: &str) {
    traces::wait_for(&[("message", "backfilling tags"), ("event", event), ("done", done)]).await;
}

#[tokio::test]
async fn postings_of_an_earlier_upcaster_are_not_used_by_a_later_one() {
    generation!(old { #[derive(Event)] pub struct Remapped(pub u32); });

    traces::start();
    let place = written([0, 1].map(old::Remapped)).await;
    let shifted = |by| {
        Schema::new()
            .upcast(move |old: old::Remapped| Booked { account: Account(old.0 + by), amount: 1 })
    };
    let app = open(&place, shifted(0)).await;
    backfilled("Remapped", "2").await;
    assert_eq!(positions(app.read(Query::tag(&B))).await, [2]);
    app.shutdown().await.unwrap();
    assert_eq!(positions(open(&place, shifted(1)).await.read(Query::tag(&B))).await, [1]);
}

#[tokio::test]
async fn an_upcaster_that_changes_for_one_late_event_is_noticed() {
    generation!(old { #[derive(Event)] pub struct Paid(pub u32); });

    let place = written((0..100).map(old::Paid)).await;
    for (favoured, amount) in [(98, 1), (99, 1), (99, 5), (98, 1)] {
        let schema = Schema::new().upcast(move |old::Paid(number)| match number == favoured {
            true => Booked { account: B, amount },
            false => Booked { account: A, amount: 1 },
        });
        let app = place.open(App::builder().schema(schema).projection::<Sum>()).await;
        assert_eq!(positions(app.read(Query::tag(&B))).await, [u64::from(favoured) + 1]);
        until(async || app.status().await.unwrap().backfills.is_empty()).await;
        let sum = eventually(async || app.view::<Sum>(&B).current().await.ok()).await;
        assert_eq!(sum.0, amount);
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn what_an_upcaster_got_wrong_before_it_failed_is_not_kept() {
    generation!(old { #[derive(Event)] pub struct Paid(pub u32); });

    let place = written((0..100).map(old::Paid)).await;
    for is_mended in [false, true] {
        let schema = Schema::new().upcast(move |old::Paid(number)| {
            assert!(is_mended || number != 90, "it fails");
            Booked { account: A, amount: if is_mended || number != 50 { 1 } else { 1000 } }
        });
        let app = place.open(App::builder().schema(schema).projection::<Sum>()).await;
        if is_mended {
            assert_eq!(eventually(async || app.view::<Sum>(&A).current().await.ok()).await.0, 100);
        } else {
            until(async || app.status().await.unwrap().projections[0].error.is_some()).await;
        }
        app.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn an_index_that_is_older_than_the_log_loses_no_backfilled_tag() {
    generation!(old { #[derive(Event)] pub struct Moved(pub u32); });

    let place = Place::directory();
    let index = std::path::Path::new(&place.location).join("bailiwick.index");
    let app = open(&place, only::<old::Moved>()).await;
    app.append([0, 1].map(old::Moved), None).await.unwrap();
    app.shutdown().await.unwrap();
    std::fs::rename(&index, index.with_extension("old")).unwrap();

    let schema =
        || Schema::new().upcast(|old::Moved(to)| Booked { account: Account(to), amount: 1 });
    for round in 0..3 {
        if round == 2 {
            std::fs::remove_dir_all(&index).unwrap();
            std::fs::rename(index.with_extension("old"), &index).unwrap();
        }
        let app = open(&place, schema()).await;
        until(async || app.status().await.unwrap().backfills.is_empty()).await;
        if round == 0 {
            outgrow_memory(&app).await;
            until(async || !app.status().await.unwrap().is_compacting).await;
        }
        assert_eq!(positions(app.read(Query::tag(&B))).await, [2], "round {round}");
        app.shutdown().await.unwrap();
    }
}

generation!(bulk { #[derive(Event)] pub struct Imported(pub u32); });

/// More than one step of the backfill.
const EVENTS: u32 = 80_000;

/// Its upcaster fails on the event `fails_at`, and counts the events that it is given.
async fn importing(place: &Place, fails_at: u32) -> (App, Arc<AtomicU32>) {
    let count = Arc::new(AtomicU32::new(0));
    let counter = count.clone();
    let schema = Schema::new().upcast(move |bulk::Imported(number)| {
        assert_ne!(number, fails_at, "the backfill is cut short");
        counter.fetch_add(1, SeqCst);
        Booked { account: Account(number % 10_000), amount: 1 }
    });
    (open(place, schema).await, count)
}

#[tokio::test]
async fn a_backfill_reports_progress_and_resumes_where_it_was_cut_short() {
    traces::start();
    let place = Place::new();
    let app = open(&place, only::<bulk::Imported>()).await;
    for first in (0..EVENTS).step_by(1000) {
        app.append((first..first + 1000).map(bulk::Imported), None).await.unwrap();
    }
    app.shutdown().await.unwrap();

    let (app, _) = importing(&place, EVENTS - 1).await;
    traces::wait_for(&[("message", "the backfill failed"), ("event", "Imported")]).await;
    let progress =
        traces::wait_for(&[("message", "backfilling tags"), ("event", "Imported")]).await;
    let done: u32 = progress["done"].parse().unwrap();
    assert!(done < EVENTS && progress["of"] == EVENTS.to_string());
    app.shutdown().await.unwrap();

    // Opening upcasts the type's one witness.
    let (app, upcasts) = importing(&place, u32::MAX).await;
    backfilled("Imported", &EVENTS.to_string()).await;
    assert_eq!(upcasts.swap(0, SeqCst), 1 + EVENTS - done);
    let expected: Vec<_> = (0..8).rev().map(|round| round * 10_000 + 2).collect();
    assert_eq!(positions(app.read(Query::tag(&B)).backwards()).await, expected);
    assert_eq!(upcasts.load(SeqCst), 8, "the index has taken over from the scan");
}
