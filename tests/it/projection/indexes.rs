//! An index agrees with its rows, rows can be removed, and lists can be paged and watched.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bailiwick::testing::Scenario;
use bailiwick::*;
use futures_util::StreamExt;

use crate::support::child::{self, Child};
use crate::support::customers::*;
use crate::support::{PATIENCE, Place, assert_mentions, never, panic_of, soon, traces};

#[tokio::test]
async fn a_removed_row_is_told_from_an_empty_one_and_starts_afresh() {
    let place = Place::new();
    let app = place.open(customers()).await;
    let row = |id| app.view::<Customer>(&id).optional().current().timeout(PATIENCE);
    let mut changes = row(1).watch();
    assert_eq!(soon(changes.next()).await.unwrap().unwrap(), None);
    app.append([billed(1, 0), billed(2, 5)], None).await.unwrap();
    assert_eq!(soon(changes.next()).await.unwrap().unwrap(), Some(Customer::default()));

    app.append([CustomerEvent::Closed { id: 1 }, CustomerEvent::Closed { id: 2 }], None)
        .await
        .unwrap();
    assert_eq!(soon(changes.next()).await.unwrap().unwrap(), None);
    assert_eq!(row(2).map(|row| row.balance).await.unwrap(), None);
    assert_eq!(app.view::<Customer>(&2).await.unwrap(), Customer::default());
    // Storing the removal is no change.
    assert_eq!(app.views::<Customer>().count().await.unwrap(), 0);
    never(changes.next()).await;

    app.append([billed(2, 1)], None).await.unwrap();
    assert_eq!(row(2).map(|row| row.balance).await.unwrap(), Some(1));
}

#[tokio::test]
async fn a_watched_list_comes_again_only_when_its_rows_change() {
    let place = Place::new();
    let app = place.open(customers()).await;
    app.append([billed(1, 10), billed(2, 20), billed(3, 5)], None).await.unwrap();
    let richest = app.index::<ByBalance>().backwards().limit(2).current().timeout(PATIENCE).watch();
    let mut richest = richest.map(|rows| Vec::from_iter(rows.unwrap().iter().map(|(id, _)| *id)));
    assert_eq!(soon(richest.next()).await.unwrap(), [2, 1]);
    app.append([billed(3, 1)], None).await.unwrap();
    never(richest.next()).await;
    app.append([billed(3, 100)], None).await.unwrap();
    assert_eq!(soon(richest.next()).await.unwrap(), [3, 2]);
    app.append([CustomerEvent::Closed { id: 2 }], None).await.unwrap();
    assert_eq!(soon(richest.next()).await.unwrap(), [3, 1]);
}

#[tokio::test]
async fn a_cursor_outlasts_changes_and_rebuilds_and_is_refused_anywhere_else() {
    customer_index!(ByDebt, "by balance", 2, i64, |row| [-row.balance]);
    let place = Place::new();
    let app = place.open(customers()).await;
    app.append((1..=4).map(|id| billed(id, id.into())), None).await.unwrap();
    let list = || app.index::<ByBalance>().current().timeout(PATIENCE);
    let cursor = list().page(2, Some("")).await.unwrap().next.unwrap();
    assert!(cursor.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));

    app.append([CustomerEvent::Closed { id: 2 }, billed(5, 0)], None).await.unwrap();
    app.projector("customers").unwrap().rebuild().await.unwrap();
    let page = list().page(2, Some(&cursor)).await.unwrap();
    assert_eq!(Vec::from_iter(page.rows.iter().map(|(id, _)| *id)), [3, 4]);

    let refusal = |page: Result<call::Page<_, _>, Error>, cause| {
        let error = page.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert_mentions(error, &[cause, "first page"]);
    };
    let altered = (0..cursor.len()).map(|at| {
        let other = if &cursor[at..=at] == "A" { "B" } else { "A" };
        format!("{}{other}{}", &cursor[..at], &cursor[at + 1..])
    });
    for forged in altered.chain([cursor[1..].into(), "'; --".into(), "A".repeat(1 << 20)]) {
        refusal(list().page(2, Some(&forged)).await, "altered");
    }
    refusal(list().backwards().page(2, Some(&cursor)).await, "another list");
    refusal(list().from(&0).page(2, Some(&cursor)).await, "another list");
    refusal(app.views::<Customer>().page(2, Some(&cursor)).await, "another list");
    assert_mentions(list().page(0, None).await.unwrap_err(), &["at least one row"]);
    let other_place = Place::new();
    let other = other_place.open(customers()).await;
    refusal(other.index::<ByBalance>().page(2, Some(&cursor)).await, "not from this store");

    app.shutdown().await.unwrap();
    let app = place.open(App::builder().projection::<Customer>().index::<ByDebt>()).await;
    refusal(app.index::<ByDebt>().page(2, Some(&cursor)).await, "outdated");
}

#[tokio::test]
async fn a_word_of_any_length_is_indexed_and_text_is_searched_after_a_first_field() {
    customer_index!(BySignAndWord, "by sign", 1, (bool, String), |row| {
        row.words().map(|word| (row.balance < 0, word))
    });
    let place = Place::new();
    let app = place.open(customers().index::<BySignAndWord>()).await;
    let events =
        [named(1, &"A".repeat(100_000)), named(2, "Anna Anders"), named(3, "Ann"), billed(3, -1)];
    app.append(events, None).await.unwrap();
    assert_eq!(ids(app.index::<ByWord>().prefix("aaa")).await, [1]);
    assert_eq!(ids(app.index::<ByWord>().prefix(&*"a".repeat(5000))).await, [1]);
    assert_eq!(ids(app.index::<ByWord>().prefix("an")).await, [2, 3]);
    assert_eq!(ids(app.index::<BySignAndWord>().prefix(&(true, "an"))).await, [3]);
}

#[tokio::test]
async fn mistakes_in_registering_an_index_are_named() {
    let alone = App::builder().index::<ByWord>().temporary().await.unwrap_err();
    assert_mentions(alone, &["`by word` needs the projection `customers`"]);
    let twice = customers().index::<ByWord>().temporary().await.unwrap_err();
    assert_mentions(twice, &["`by word`", "registered twice"]);
    let app = App::builder().projection::<Customer>().temporary().await.unwrap();
    assert_mentions(app.index::<ByWord>().await.unwrap_err(), &["no index `by word`", ".index"]);
}

#[tokio::test]
async fn an_index_that_panics_stops_its_projection_at_that_event() {
    customer_index!(ByInverse, "by inverse", 1, i64, |row| [100 / row.balance]);
    let place = Place::new();
    let app = place.open(customers().index::<ByInverse>()).await;
    app.append([billed(1, 5)], None).await.unwrap();
    app.append([billed(2, 0)], None).await.unwrap();
    let error = app.index::<ByInverse>().current().timeout(PATIENCE).await.unwrap_err();
    assert!(matches!(error, Error::Stopped { position: Position(2), .. }), "{error}");
    app.projector("customers").unwrap().skip(Position(2)).await.unwrap();
    assert_eq!(ids(app.index::<ByInverse>()).await, [1]);
}

#[tokio::test]
async fn verifying_finds_an_index_that_is_not_deterministic() {
    static CALLS: AtomicI64 = AtomicI64::new(0);
    customer_index!(ByChance, "by chance", 1, i64, |_row| [CALLS.fetch_add(1, Ordering::SeqCst)]);
    let place = Place::new();
    let app = place.open(customers().index::<ByChance>()).await;
    for _ in 0..3 {
        app.append([billed(7, 1)], None).await.unwrap();
        // Even so, it leaves no entry behind.
        assert_eq!(ids(app.index::<ByChance>()).await, [7]);
    }
    let error = app.projector("customers").unwrap().verify().await.unwrap_err();
    assert!(matches!(&error, Error::Differs { key, .. } if key == "7"), "{error}");

    let scenario = Scenario::new().given([billed(7, 1)]).verify_index::<ByBalance>();
    assert_mentions(panic_of(|| scenario.verify_index::<ByChance>()), &["differs", "key 7"]);
}

#[test]
fn a_scenario_shows_rows_and_indexes() {
    let events =
        [named(1, "Bo Ann"), named(2, "Cy"), named(3, "Ann"), CustomerEvent::Closed { id: 2 }];
    let mut scenario = Scenario::new().given(events);
    assert_eq!(Vec::from_iter(scenario.views::<Customer>().iter().map(|(id, _)| *id)), [1, 3]);
    assert_eq!(scenario.view::<Customer>(&2), Customer::default());
    assert_eq!(
        scenario.index::<ByWord>(),
        [("ann".into(), 1), ("ann".into(), 3), ("bo".into(), 1)]
    );
}

/// Large rows are read apart from their entries, and must still be of the same moment.
#[tokio::test(flavor = "multi_thread")]
async fn a_list_is_of_one_position_while_its_rows_change() {
    const ROWS: u32 = 20;
    let place = Place::new();
    let app = place.open(customers()).await;
    let large = |id| CustomerEvent::Named { id, name: String::new(), notes: "n".repeat(2000) };
    app.append((0..ROWS).map(large), None).await.unwrap();
    let writer = app.clone();
    let transfers = tokio::spawn(async move {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let cents = rng.i64(1..100);
            let transfer = [billed(rng.u32(..ROWS), cents), billed(rng.u32(..ROWS), -cents)];
            let receipt = writer.append(transfer, None).await.unwrap();
            writer.index::<ByBalance>().limit(1).after(&receipt).timeout(PATIENCE).await.unwrap();
        }
    });
    while !transfers.is_finished() {
        let rows = app.index::<ByBalance>().after(Position(1)).timeout(PATIENCE).await.unwrap();
        let balances = Vec::from_iter(rows.iter().map(|(_, row)| row.balance));
        assert_eq!((rows.len(), balances.iter().sum()), (ROWS as usize, 0));
        assert!(balances.is_sorted());
        tokio::task::yield_now().await;
    }
    transfers.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn indexes_agree_with_their_rows_after_kills() {
    if let Some(arguments) = child::role() {
        let app = customers().open(&arguments[0]).await.unwrap();
        let mut rng = fastrand::Rng::with_seed(arguments[1].parse().unwrap());
        loop {
            app.append((0..20).map(|_| CustomerEvent::draw(&mut rng)), None).await.unwrap();
            ids(app.index::<ByWord>().limit(1)).await;
            child::say("stored");
        }
    }
    traces::start();
    let place = Place::new();
    for round in 0..2_u64 {
        let mut child = Child::spawn(&[&place.location, &round.to_string()]);
        for _ in 0..10 {
            child.next().await.unwrap();
        }
        tokio::time::sleep(Duration::from_micros(700 * round)).await;
        child.kill().await;

        let app = place.open(customers()).await;
        let mut expected = Vec::from_iter(folded_log(&app).await);
        expected.sort_by_key(|(id, row)| (row.balance, *id));
        assert_eq!(app.index::<ByBalance>().current().timeout(PATIENCE).await.unwrap(), expected);
        app.projector("customers").unwrap().verify().await.unwrap();
        app.shutdown().await.unwrap();
    }
    traces::assert_never_mended("customers");
}

#[tokio::test]
async fn a_field_in_reverse_sorts_the_other_way() {
    customer_index!(Richest, "richest", 1, (Reverse<i64>, String), |row| [(
        Reverse(row.balance),
        row.name.clone()
    )]);
    let place = Place::new();
    let app = place.open(customers().index::<Richest>()).await;
    let events =
        [billed(1, -3), billed(2, 5), named(2, "b"), billed(3, 5), named(3, "a"), billed(4, 0)];
    app.append(events, None).await.unwrap();
    assert_eq!(ids(app.index::<Richest>()).await, [3, 2, 4, 1]);
    assert_eq!(ids(app.index::<Richest>().prefix(&Reverse(5))).await, [3, 2]);
    assert_eq!(ids(app.index::<ByWord>().prefix(&"b".to_owned())).await, [2]);
}
