//! A handler can be waited for, and reset if it says how.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bailiwick::ops::Inspector;
use bailiwick::*;
use tokio::sync::Semaphore;

use crate::support::bank::{Booked, bank};
use crate::support::sums::book;
use crate::support::{PATIENCE, Place, assert_mentions, until};

/// A table outside the store.
#[derive(Clone)]
pub struct Amounts {
    rows: Arc<Mutex<Vec<i64>>>,
    /// Each batch takes a permit.
    permits: Arc<Semaphore>,
    failing_resets: Arc<AtomicU32>,
    pub resets: Arc<AtomicU32>,
}

impl Amounts {
    pub fn new(batches: usize) -> Self {
        Self {
            rows: Arc::default(),
            permits: Arc::new(Semaphore::new(batches)),
            failing_resets: Arc::default(),
            resets: Arc::default(),
        }
    }

    fn rows(&self) -> Vec<i64> {
        self.rows.lock().unwrap().clone()
    }
}

#[async_trait]
impl Handler for Amounts {
    type Event = Booked;

    async fn handle(&mut self, batch: &Batch<Booked>) -> Result<(), BoxError> {
        self.permits.acquire().await?.forget();
        self.rows.lock().unwrap().extend(batch.events.iter().map(|(event, _)| event.amount));
        Ok(())
    }
}

#[async_trait]
impl Resettable for Amounts {
    async fn reset(&mut self) -> Result<(), BoxError> {
        if self.resets.fetch_add(1, Ordering::SeqCst) < self.failing_resets.load(Ordering::SeqCst) {
            return Err("the table is locked".into());
        }
        self.rows.lock().unwrap().clear();
        Ok(())
    }
}

#[tokio::test]
async fn a_wait_ends_when_the_handler_has_done_its_events_up_to_a_receipt() {
    let place = Place::new();
    let table = Amounts::new(0);
    let app = place.open(bank().handler("amounts", table.clone())).await;
    let handler = app.handler("amounts").unwrap();
    let booked = book(&app, [(0, 5)]).await;
    let early = handler.wait_for(booked, Duration::from_millis(50)).await;
    assert!(matches!(early, Err(Error::TimedOut { wanted: Position(1), .. })), "{early:?}");

    table.permits.add_permits(1);
    handler.wait_for(booked, PATIENCE).await.unwrap();
    assert_eq!(table.rows(), [5]);
    // An event of another type needs no wait at all.
    let other = app.append([raw::Event::new("Other", "")], None).await.unwrap();
    handler.wait_for(&other, Duration::ZERO).await.unwrap();
    assert!(handler.wait_for(Position(3), Duration::ZERO).await.is_err());

    assert_mentions(handler.reset().await.unwrap_err(), &["cannot be reset", "Resettable"]);
    assert_mentions(app.handler("none").unwrap_err(), &["no handler `none`"]);
    assert_mentions(app.inspector().reset("none").await.unwrap_err(), &["no handler `none`"]);
}

#[tokio::test]
async fn a_reset_rebuilds_also_in_mid_batch_and_after_a_failure() {
    let place = Place::new();
    let table = Amounts::new(1);
    table.failing_resets.store(1, Ordering::SeqCst);
    let app = place.open(bank().resettable_handler("amounts", table.clone())).await;
    let handler = app.handler("amounts").unwrap();
    handler.wait_for(book(&app, [(0, 1)]).await, PATIENCE).await.unwrap();
    let held_up = book(&app, [(0, 2)]).await;

    handler.reset().await.unwrap();
    assert_eq!(handler.status().await.unwrap().position, Position::ZERO);
    assert!(handler.wait_for(Position(1), Duration::ZERO).await.is_err());
    table.permits.add_permits(100);
    handler.wait_for(held_up, PATIENCE).await.unwrap();
    assert_eq!((table.rows(), table.resets.load(Ordering::SeqCst)), (vec![1, 2], 2));
    assert_eq!(handler.status().await.unwrap().error, None);
}

#[tokio::test]
async fn a_reset_that_is_asked_for_waits_for_a_release_that_can_do_it() {
    let place = Place::new();
    let table = Amounts::new(100);
    let resettable = || bank().resettable_handler("amounts", table.clone());
    let app = place.open(resettable()).await;
    let booked = book(&app, [(0, 1)]).await;
    app.handler("amounts").unwrap().wait_for(booked, PATIENCE).await.unwrap();
    app.shutdown().await.unwrap();
    Inspector::open(&place.location).await.unwrap().reset("amounts").await.unwrap();

    let rolled_back = place.open(bank().handler("amounts", table.clone())).await;
    let handler = rolled_back.handler("amounts").unwrap();
    until(async || {
        handler.status().await.unwrap().error.is_some_and(|it| it.contains("cannot do it"))
    })
    .await;
    assert_mentions(
        handler.wait_for(booked, Duration::ZERO).await.unwrap_err(),
        &["held up", "cannot do it"],
    );
    rolled_back.shutdown().await.unwrap();

    let app = place.open(resettable()).await;
    app.handler("amounts").unwrap().wait_for(booked, PATIENCE).await.unwrap();
    assert_eq!((table.rows(), table.resets.load(Ordering::SeqCst)), (vec![1], 1));
}

#[tokio::test]
async fn a_paused_app_takes_a_reset_and_says_why_a_wait_is_in_vain() {
    let place = Place::new();
    let app = place.open(bank().paused(true).resettable_handler("amounts", Amounts::new(1))).await;
    let handler = app.handler("amounts").unwrap();
    handler.reset().await.unwrap();
    assert!(handler.status().await.unwrap().is_reset_due);
    assert_mentions(
        handler.wait_for(Position::ZERO, Duration::ZERO).await.unwrap_err(),
        &["paused"],
    );
}
