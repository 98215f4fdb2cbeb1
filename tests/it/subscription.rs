//! Promise 12 for catch-up subscriptions and handlers.

use std::sync::{Arc, Mutex};

use bailiwick::call::Subscription;
use bailiwick::raw::Query;
use bailiwick::*;
use futures_util::StreamExt;
use tokio::sync::{Semaphore, mpsc};

use crate::support::bank::{A, Account, B, Book, Booked, bank};
use crate::support::sums::{book, sums};
use crate::support::{Place, assert_mentions, eventually, never, soon, until};

/// The positions of the events that come until the cursor has reached `last`.
async fn positions_until<E: Send + 'static>(
    subscription: &mut Subscription<E>,
    last: u64,
) -> Vec<u64> {
    let mut positions = Vec::new();
    loop {
        let batch = soon(subscription.next()).await.unwrap().unwrap();
        positions.extend(batch.events.iter().map(|(_, recorded)| recorded.position().0));
        if batch.position.0 >= last {
            return positions;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn history_passes_into_the_present_with_no_gap_and_no_repeat() {
    let place = Place::new();
    let app = place.open(bank()).await;
    book(&app, vec![(0, 1); 9000]).await;
    let writer = app.clone();
    tokio::spawn(async move {
        for _ in 0..300 {
            book(&writer, [(0, 1)]).await;
        }
    });
    let mut all = app.subscribe(Query::all()).of::<Booked>();
    assert_eq!(positions_until(&mut all, 9300).await, Vec::from_iter(1..=9300));
}

#[tokio::test]
async fn it_starts_anywhere_and_says_when_it_has_caught_up() {
    let place = Place::new();
    let app = place.open(bank()).await;
    let empty = soon(app.subscribe(Query::all()).of::<Booked>().next()).await.unwrap().unwrap();
    assert_eq!((empty.events.len(), empty.position, empty.is_caught_up), (0, Position::ZERO, true));

    book(&app, [(0, 1), (0, 2), (1, 3)]).await;
    let mut from_now = app.subscribe(Query::all()).of::<Booked>().after(app.head().await.unwrap());
    let mut after_one = app.subscribe(Query::tag(&A)).after(Position(1));
    book(&app, [(0, 4)]).await;
    assert_eq!(positions_until(&mut from_now, 4).await, [4]);
    assert_eq!(positions_until(&mut after_one, 4).await, [2, 4]);
    never(from_now.next()).await;

    book(&app, [(1, 5)]).await;
    assert_eq!(
        positions_until(&mut after_one, 5).await,
        [0; 0],
        "the cursor moves although nothing matches"
    );
    let beyond = soon(app.subscribe(Query::all()).after(Position(6)).next()).await.unwrap();
    assert_mentions(beyond.unwrap_err(), &["past the head"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_only_event_of_a_new_tag_arrives_while_it_is_being_subscribed_to() {
    let place = Place::new();
    let app = place.open(bank()).await;
    for account in 0..1000 {
        let mut subscription = app.subscribe(Query::tag(&Account(account))).of::<Booked>();
        let append = tokio::spawn(app.execute(Book(Account(account), 1)).into_future());
        assert_eq!(
            positions_until(&mut subscription, u64::from(account) + 1).await,
            [u64::from(account) + 1]
        );
        append.await.unwrap().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_subscriber_holds_up_nobody_and_later_gets_everything() {
    const EVENTS: u64 = 30_000;
    let place = Place::new();
    let app = place.open(App::builder()).await;
    let (mut stalled, mut brisk) = (app.subscribe(Query::all()), app.subscribe(Query::all()));
    soon(stalled.next()).await.unwrap().unwrap();
    let brisk = tokio::spawn(async move { positions_until(&mut brisk, EVENTS).await });
    for _ in 0..EVENTS / 100 {
        app.append(vec![raw::Event::new("Filler", [7; 1024]); 100], None).await.unwrap();
    }
    assert_eq!(brisk.await.unwrap(), Vec::from_iter(1..=EVENTS));
    let first = soon(stalled.next()).await.unwrap().unwrap();
    assert!(
        first.events.len() <= 1200 && !first.is_caught_up,
        "a batch is bounded: {}",
        first.events.len()
    );
    assert_eq!(
        positions_until(&mut stalled, EVENTS).await,
        Vec::from_iter(first.position.0 + 1..=EVENTS)
    );
}

/// Reports each batch, and finishes it only with a permit.
struct Slow {
    batches: mpsc::UnboundedSender<Vec<u64>>,
    permits: Arc<Semaphore>,
}

fn slow(permits: usize) -> (Slow, mpsc::UnboundedReceiver<Vec<u64>>, Arc<Semaphore>) {
    let ((batches, received), permits) =
        (mpsc::unbounded_channel(), Arc::new(Semaphore::new(permits)));
    (Slow { batches, permits: permits.clone() }, received, permits)
}

#[async_trait]
impl Handler for Slow {
    type Event = Booked;

    async fn handle(&mut self, batch: &Batch<Booked>) -> Result<(), BoxError> {
        self.batches
            .send(batch.events.iter().map(|(_, recorded)| recorded.position().0).collect())?;
        self.permits.acquire().await?.forget();
        Ok(())
    }
}

#[tokio::test]
async fn a_stuck_handler_is_named_at_shutdown_and_its_cursor_is_not_ahead_of_its_work() {
    sums!(Failing, "failing", 1, |_| Err("no".into()));
    let (place, (handler, mut batches, _permits)) = (Place::new(), slow(1));
    let app = place.open(bank().handler("mirror", handler).projection::<Failing>()).await;
    book(&app, [(0, 1); 10]).await;
    assert_eq!(soon(batches.recv()).await.unwrap().len(), 10);
    book(&app, vec![(0, 1); 990]).await;
    assert_eq!(soon(batches.recv()).await.unwrap()[0], 11);
    book(&app, [(0, 1)]).await;
    let status = &app.status().await.unwrap().handlers[0];
    assert_eq!((&*status.name, status.position, status.lag), ("mirror", Position(10), 991));

    let mut idle = app.subscribe(Query::tag(&B)).of::<Booked>();
    soon(idle.next()).await.unwrap().unwrap();
    let stopped = soon(app.shutdown()).await;
    assert!(
        matches!(&stopped, Err(Error::Stuck(names)) if names == &["handler `mirror`"]),
        "{stopped:?}"
    );
    assert!(matches!(soon(idle.next()).await, Some(Err(Error::Closed))));

    let (handler, mut batches, _permits) = slow(1);
    let app = place.open(bank().handler("mirror", handler)).await;
    assert_eq!(soon(batches.recv()).await.unwrap(), Vec::from_iter(11..=1001));
    app.shutdown().await.unwrap();
}

/// A sum and its position, changed together. It fails before and after that, by turns.
#[derive(Default, Clone)]
struct Outside(Arc<Mutex<(i64, Position, u32)>>);

#[async_trait]
impl Handler for Outside {
    type Event = Booked;

    fn query(&self) -> Query {
        Query::tag(&A)
    }

    async fn handle(&mut self, batch: &Batch<Booked>) -> Result<(), BoxError> {
        let tries = {
            let (sum, position, tries) = &mut *self.0.lock().unwrap();
            *tries += 1;
            if *tries % 3 != 1 {
                (*sum, *position) = (
                    *sum + batch.events.iter().map(|(event, _)| event.amount).sum::<i64>(),
                    batch.position,
                );
            }
            *tries
        };
        assert!(tries % 3 != 1, "before the commit");
        if tries % 3 == 2 { Err("after the commit".into()) } else { Ok(()) }
    }

    async fn position(&mut self) -> Result<Option<Position>, BoxError> {
        Ok(Some(self.0.lock().unwrap().1))
    }
}

#[tokio::test]
async fn a_handler_with_its_own_cursor_takes_effect_once_despite_failures() {
    let (place, outside) = (Place::new(), Outside::default());
    let app = place.open(bank().handler("outside", outside.clone())).await;
    for round in 1..=5 {
        let position = book(&app, [(1, 100), (0, round)]).await;
        until(async || outside.0.lock().unwrap().1 >= position).await;
    }
    assert_eq!(outside.0.lock().unwrap().0, 15);
}

#[tokio::test]
async fn a_failing_handler_shows_its_error_and_misses_nothing() {
    let (place, (handler, mut batches, permits)) = (Place::new(), slow(0));
    permits.close();
    let app = place.open(bank().handler("mirror", handler)).await;
    book(&app, [(0, 1)]).await;
    assert_eq!(
        (soon(batches.recv()).await, soon(batches.recv()).await),
        (Some(vec![1]), Some(vec![1]))
    );
    let error = eventually(async || app.status().await.unwrap().handlers.pop()?.error).await;
    assert_mentions(error, &["closed"]);
    app.shutdown().await.unwrap();
}
