//! A user's test may pause tokio's clock. No time-out of the app follows that clock.

use std::time::Duration;

use bailiwick::*;

use crate::support::Place;
use crate::support::bank::{A, Book, Booked, bank};
use crate::support::sums::Sum;

#[tokio::test(start_paused = true)]
async fn an_app_works_while_time_is_paused() {
    let place = Place::new();
    for round in 1..=10 {
        let app = place.open(bank().projection::<Sum>().group(Group::<Booked>::new("jobs"))).await;
        let command = tokio::spawn(app.execute(Book(A, 1)).into_future());
        app.health().await.unwrap();
        assert_eq!(app.view::<Sum>(&A).after(Position(round)).await.unwrap(), Sum(round as i64));
        command.await.unwrap().unwrap();
        app.consumer::<Booked>("jobs").unwrap().next().await.unwrap().unwrap().ack();
        // Background work does not run once for each of its periods in this time.
        tokio::time::sleep(Duration::from_secs(30 * 24 * 3600)).await;
        app.shutdown().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_view_still_times_out_while_time_is_paused() {
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    app.view::<Sum>(&A).current().await.unwrap();
    let late = app.view::<Sum>(&A).after(Position(1)).timeout(Duration::from_millis(20));
    assert!(matches!(late.await, Err(Error::TimedOut { .. })));
}
