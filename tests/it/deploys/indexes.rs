//! Indexes come, change and go from one release to the next.

use std::sync::atomic::{AtomicBool, Ordering};

use bailiwick::*;

use super::{deploy, restored};
use crate::support::bank::{Account, Booked, bank};
use crate::support::customers::*;
use crate::support::sums::{book, sums};
use crate::support::{PATIENCE, Place, assert_mentions, child, until};

/// While this is set, old events fold so slowly that no fold of the whole log would end in time.
static IS_HISTORY_SLOW: AtomicBool = AtomicBool::new(false);
const LATER_AMOUNT: i64 = 1_000_000;

sums!(Balances, "balances", 1, |event| {
    if event.amount < LATER_AMOUNT && IS_HISTORY_SLOW.load(Ordering::SeqCst) {
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    Ok(event.amount)
});

struct ByAmount;

impl Index for ByAmount {
    const NAME: &str = "by amount";
    type Of = Balances;
    type Key = i64;

    fn keys(_: &Account, balance: &Balances) -> impl IntoIterator<Item = i64> {
        [balance.0]
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_is_added_to_a_large_projection_from_its_rows() {
    let place = Place::new();
    let unindexed = || bank().projection::<Balances>();
    let old = place.open(unindexed()).await;
    for round in 0..21 {
        book(&old, (0..5000).map(|number| (number % 2500, i64::from(number % 2500) + round))).await;
    }
    assert_eq!(old.views::<Balances>().current().timeout(PATIENCE).count().await.unwrap(), 2500);

    IS_HISTORY_SLOW.store(true, Ordering::SeqCst);
    // On PostgreSQL the old release goes on beside the new one.
    if !place.is_shared() {
        old.shutdown().await.unwrap();
    }
    let new = place.open(unindexed().index::<ByAmount>()).await;
    book(&new, [(3, LATER_AMOUNT)]).await;
    let richest = new.index::<ByAmount>().backwards().limit(2).current().timeout(PATIENCE);
    let expected = [(3, LATER_AMOUNT + 42 * 3 + 420), (2499, 42 * 2499 + 420)];
    assert_eq!(richest.await.unwrap(), expected.map(|(id, sum)| (Account(id), Balances(sum))));
    assert_eq!(new.index::<ByAmount>().count().await.unwrap(), 2500);
}

#[tokio::test]
async fn a_new_index_that_fails_leaves_the_rows_for_a_rollback() {
    customer_index!(ByShare, "by share", 1, f64, |row| [row.balance as f64]);
    let place = Place::new();
    let app = place.open(customers()).await;
    app.append([billed(1, 1), billed(2, 2)], None).await.unwrap();
    ids(app.index::<ByBalance>()).await;
    let app = deploy(&place, app, customers().index::<ByShare>()).await;
    let error = app.index::<ByShare>().current().timeout(PATIENCE).await.unwrap_err();
    assert_mentions(error, &["stopped at position 1", "index `by share`", "row 1", "a float"]);
    assert_eq!(app.projector("customers").unwrap().status().await.unwrap().position, Position(2));

    let app = deploy(&place, app, customers()).await;
    assert_eq!(ids(app.index::<ByBalance>()).await, [1, 2]);
}

#[tokio::test]
async fn large_rows_are_copied_a_few_at_a_time() {
    let place = Place::new();
    let app = place.open(App::builder().projection::<Customer>()).await;
    for id in 0..12 {
        let notes = "n".repeat(700_000);
        app.append([CustomerEvent::Named { id, name: format!("{}", 99 - id), notes }], None)
            .await
            .unwrap();
    }
    ids(app.views::<Customer>().limit(1)).await;
    let app = deploy(&place, app, customers()).await;
    assert_eq!(ids(app.index::<ByWord>()).await, Vec::from_iter((0..12).rev()));
}

#[tokio::test]
async fn each_release_lists_by_its_own_indexes_also_after_a_rollback_and_a_restore() {
    // Other tests require that this projection is never mended in their process.
    if child::has_run_alone(&[]) {
        return;
    }
    customer_index!(ByDebt, "by balance", 1, i64, |row| [-row.balance]);
    let unindexed = || App::builder().projection::<Customer>();
    let place = Place::new();
    let app = place.open(customers()).await;
    app.append([billed(1, 1), billed(2, 2), named(2, "Ann")], None).await.unwrap();
    assert_eq!(ids(app.index::<ByBalance>()).await, [1, 2]);

    let app = deploy(&place, app, unindexed()).await;
    app.append([billed(1, 5), billed(3, 3), CustomerEvent::Closed { id: 2 }], None).await.unwrap();
    assert_eq!(ids(app.views::<Customer>()).await, [1, 3]);

    let app = deploy(&place, app, customers()).await;
    assert_eq!(ids(app.index::<ByBalance>()).await, [3, 1]);
    assert_eq!(ids(app.index::<ByWord>()).await, [0; 0]);
    let projector = app.projector("customers").unwrap();
    until(async || projector.status().await.unwrap().rebuilding.is_none()).await;
    projector.verify().await.unwrap();
    let cursor = app.index::<ByBalance>().page(1, None).await.unwrap().next;

    let copy_place = restored(&app).await;
    let copy = copy_place.open(customers()).await;
    let page = copy.index::<ByBalance>().current().timeout(PATIENCE).page(1, cursor.as_deref());
    assert_eq!(page.await.unwrap().rows[0].0, 1);

    // Its `keys` has changed without a word.
    let app = deploy(&place, app, unindexed().index::<ByDebt>().index::<ByWord>()).await;
    assert_eq!(ids(app.index::<ByDebt>()).await, [1, 3]);
}
