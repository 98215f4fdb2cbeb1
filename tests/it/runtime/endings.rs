//! Every wait ends with the app, however that comes about.

use std::sync::{Arc, OnceLock};

use bailiwick::raw::Query;
use bailiwick::*;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::support::bank::{A, Account, Book, Booked, Overdrawn, balance, bank, hooked};
use crate::support::sums::{Sum, book, current};
use crate::support::{Gate, PATIENCE, Place, failure, soon};

/// Shuts its app down, and reports how that went.
struct Quitter {
    app: Arc<OnceLock<App>>,
    outcomes: mpsc::UnboundedSender<Result<(), Error>>,
}

#[async_trait]
impl Handler for Quitter {
    type Event = Booked;

    async fn handle(&mut self, _: &Batch<Booked>) -> Result<(), BoxError> {
        let outcome = self.app.get().unwrap().shutdown().await;
        Ok(self.outcomes.send(outcome)?)
    }
}

#[tokio::test]
async fn a_handler_can_shut_its_own_app_down() {
    let place = Place::new();
    let own_app = Arc::new(OnceLock::new());
    let (sender, mut outcomes) = mpsc::unbounded_channel();
    let quitter = Quitter { app: own_app.clone(), outcomes: sender };
    let app = place
        .open(
            bank()
                .handler("quitter", quitter)
                .group(Group::<Booked>::new("jobs").query(Query::tag(&A))),
        )
        .await;
    own_app.set(app.clone()).unwrap();
    let position = book(&app, [(1, 1)]).await;

    soon(outcomes.recv()).await.unwrap().unwrap();
    assert!(matches!(failure(app.execute(Book(A, 1)).await), Error::Closed));
    assert!(soon(app.consumer::<Booked>("jobs").unwrap().next()).await.unwrap().is_none());
    app.shutdown().await.unwrap();
    let status = place.open(bank()).await.status().await.unwrap();
    assert_eq!(status.handlers[0].position, position);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shutdown_whose_future_is_dropped_still_closes_the_app() {
    static GATE: Gate = Gate::new();
    hooked!(Gated, Slow, |_| GATE.pass());

    let place = Place::new();
    let app =
        place.open(bank().group(Group::<Booked>::new("jobs").query(Query::tag(&Account(9))))).await;
    book(&app, [(0, 1)]).await;
    let slow = tokio::spawn(app.execute(Slow(A, 1)).into_future());
    GATE.reached().await;
    assert!(app.shutdown().now_or_never().is_none());
    GATE.open();
    slow.await.unwrap().unwrap();
    assert!(soon(app.consumer::<Booked>("jobs").unwrap().next()).await.unwrap().is_none());
}

#[test]
fn every_wait_ends_when_the_runtime_of_the_app_is_dropped() {
    let place = Place::new();
    let own = Runtime::new().unwrap();
    let jobs = Group::<Booked>::new("jobs").from_now();
    let app = own.block_on(async {
        book(&place.open(bank()).await, [(0, 1)]).await;
        place.open(bank().projection::<Sum>().group(jobs)).await
    });
    let consumer = app.consumer::<Booked>("jobs").unwrap();
    let mut job = Box::pin(consumer.next());
    let mut batches = app.subscribe(Query::all());
    let mut sums = app.view::<Sum>(&A).current().watch();
    let mut view = app.view::<Sum>(&A).after(Position(9)).timeout(PATIENCE).into_future();
    own.block_on(async {
        current::<Sum>(&app, &A).await;
        batches.next().await.unwrap().unwrap();
        sums.next().await.unwrap().unwrap();
        assert!((&mut job).now_or_never().is_none());
        assert!(batches.next().now_or_never().is_none());
        assert!(sums.next().now_or_never().is_none());
        assert!((&mut view).now_or_never().is_none());
    });
    drop(own);

    Runtime::new().unwrap().block_on(soon(async {
        assert!(job.await.unwrap().is_none());
        assert!(consumer.next().await.unwrap().is_none());
        assert!(matches!(batches.next().await, Some(Err(Error::Closed))));
        assert!(matches!(sums.next().await, Some(Err(Error::Closed))));
        assert!(matches!(view.await, Err(Error::Closed)));
        assert!(matches!(app.views::<Sum>().await, Err(Error::Closed)));
        assert!(matches!(app.projector("sales").unwrap().verify().await, Err(Error::Closed)));
        assert!(matches!(failure(app.execute(Book(A, 1)).await), Error::Closed));
        assert!(matches!(app.health().await, Err(Error::Closed)));
        app.shutdown().await.unwrap();
        assert_eq!(balance(&place.open(bank()).await, A).await, 1);
    }));
}
