//! A read that its caller stops polling holds up nobody else.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::support::bank::{A, Account, B, Booked, bank};
use crate::support::sums::{Sum, book, current, sums};
use crate::support::{Gate, PATIENCE, Place};

/// Polls a read this often, with time in between for what it waits for. `None` if it has ended.
async fn stall<T>(mut read: BoxFuture<'static, T>, polls: u32) -> Option<BoxFuture<'static, T>> {
    for _ in 0..polls {
        if (&mut read).now_or_never().is_some() {
            return None;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Some(read)
}

#[tokio::test]
async fn reads_that_are_polled_part_of_the_way_do_not_stop_the_projection() {
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    book(&app, [(0, 1), (1, 7)]).await;
    current::<Sum>(&app, &A).await;
    app.shutdown().await.unwrap();

    // After a restart, the state of `B` has to be read from the store.
    let app = place.open(bank().projection::<Sum>()).await;
    for polls in 1..4 {
        assert_eq!(current::<Sum>(&app, &A).await, Sum(polls.into()));
        let list = stall(app.views::<Sum>().timeout(PATIENCE).into_future(), polls).await;
        let one = stall(app.view::<Sum>(&B).timeout(PATIENCE).into_future(), polls).await;
        let position = book(&app, [(0, 1)]).await;
        app.view::<Sum>(&A).after(position).timeout(PATIENCE).await.unwrap();
        if let Some(list) = list {
            assert_eq!(list.await.unwrap()[1], (B, Sum(7)));
        }
        if let Some(one) = one {
            assert_eq!(one.await.unwrap(), Sum(7));
        }
    }
}

#[tokio::test]
async fn more_stalled_views_than_connections_do_not_stop_the_projection() {
    let place = Place::new();
    let app = place.open(bank().projection::<Sum>()).await;
    let mut stalled = Vec::new();
    for _ in 0..50 {
        stalled
            .extend(stall(app.view::<Sum>(&B).current().timeout(PATIENCE).into_future(), 1).await);
    }
    book(&app, [(0, 1)]).await;
    assert_eq!(current::<Sum>(&app, &A).await, Sum(1));
    for view in stalled {
        assert_eq!(view.await.unwrap(), Sum(0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_that_is_left_waiting_for_a_step_does_not_stop_the_next_one() {
    static GATE: Gate = Gate::new();
    sums!(Gated, "gated", 1, |event| {
        GATE.pass();
        Ok(event.amount)
    });

    let place = Place::new();
    let app = place.open(bank().projection::<Gated>()).await;
    current::<Gated>(&app, &A).await;
    book(&app, [(0, 1)]).await;
    GATE.reached().await;
    let stalled = stall(app.view::<Gated>(&A).timeout(PATIENCE).into_future(), 1).await.unwrap();
    GATE.open();
    assert_eq!(current::<Gated>(&app, &A).await, Gated(1));
    book(&app, [(0, 1)]).await;
    assert_eq!(current::<Gated>(&app, &A).await, Gated(2));
    assert_eq!(stalled.await.unwrap(), Gated(2));
}
