//! Indexes, lists and many projections, on either store.

use std::time::Instant;

use anyhow::{Result, ensure};
use bailiwick::{App, Builder};
use bailiwick_benches::clients::Load;
use bailiwick_benches::customers::{self, ByBalance, Customer, RICHEST, bills};
use bailiwick_benches::followers::{self, BySize, PATIENCE, Roster, check};
use bailiwick_benches::school::{self, Population};
use fastrand::Rng;

use crate::decisions;
use crate::measure::{Bench, Row, Sample};
use crate::places::{Place, Places};

const PAGE_ROWS: usize = 50;
const PAGES: usize = 5000;
const MANY_ROWS: u32 = 1_000_000;

/// Where each page starts. Above each there are enough rows to fill it.
fn page_starts() -> impl Iterator<Item = i64> {
    let mut rng = Rng::with_seed(9);
    (0..PAGES).map(move |_| rng.i64(0..RICHEST * 9 / 10))
}

/// An app with these customers in its projection and its indexes.
fn with_customers(
    bench: &Bench,
    place: &Place,
    builder: Builder,
    rows: u32,
    events: u32,
) -> Result<App> {
    bench.block_on(async {
        let app = builder.open(&place.location).await?;
        school::fill(&app, bills(rows, events)).await?;
        ensure!(
            app.views::<Customer>().current().timeout(PATIENCE).count().await? == u64::from(rows)
        );
        school::settle(&app).await?;
        Ok(app)
    })
}

fn pages(bench: &Bench, app: &App) -> Result<Sample> {
    let app = app.clone();
    bench.spawn(async move {
        let start = Instant::now();
        for from in page_starts() {
            let page = app.index::<ByBalance>().from(&from).page(PAGE_ROWS, None).await?;
            ensure!(page.rows.len() == PAGE_ROWS && page.rows[0].1.balance >= from);
        }
        Ok(Sample::since(start, PAGES))
    })
}

/// Pages at random places of an index, among a million rows and among a thousand.
pub fn page(bench: &Bench, places: &Places) -> Result<Row> {
    let [large, small] = [places.next(bench)?, places.next(bench)?];
    let many = with_customers(bench, &large, customers::indexed(), MANY_ROWS, MANY_ROWS)?;
    let few = with_customers(bench, &small, customers::indexed(), 1000, 1000)?;
    bench.alternate(
        "pages/s",
        &|| pages(bench, &many),
        &[("ours among 1,000 rows", &|| pages(bench, &few))],
    )
}

/// The same pages from SQLite, which has the whole file mapped into memory.
pub fn page_sqlite(bench: &Bench) -> Result<Row> {
    let place = Places::Embedded.next(bench)?;
    let app = with_customers(bench, &place, customers::indexed(), MANY_ROWS, MANY_ROWS)?;
    let directory = bench.directory()?;
    let mut sqlite = rusqlite::Connection::open(directory.path().join("customers.sqlite"))?;
    sqlite.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA mmap_size = 1000000000; PRAGMA cache_size = -500000;
        CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, balance INTEGER, bills INTEGER)",
    )?;
    let filling = sqlite.transaction()?;
    for bill in bills(MANY_ROWS, MANY_ROWS) {
        let mut insert = filling.prepare_cached("INSERT INTO customers VALUES (?, ?, ?, 1)")?;
        insert.execute((bill.customer, bill.name, bill.balance))?;
    }
    filling.execute_batch("CREATE INDEX by_balance ON customers (balance)")?;
    filling.commit()?;
    sqlite.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    let peer = || {
        let mut select = sqlite
            .prepare("SELECT * FROM customers WHERE balance >= ? ORDER BY balance LIMIT ?")?;
        let start = Instant::now();
        for from in page_starts() {
            let rows = select.query_map((from, PAGE_ROWS), |row| {
                let customer =
                    Customer { name: row.get(1)?, balance: row.get(2)?, bills: row.get(3)? };
                Ok((row.get::<_, u32>(0)?, customer))
            })?;
            let rows = rows.collect::<Result<Vec<_>, _>>()?;
            ensure!(rows.len() == PAGE_ROWS && rows[0].1.balance >= from);
        }
        Ok(Sample::since(start, PAGES))
    };
    let mut row =
        bench.alternate("pages/s", &|| pages(bench, &app), &[("SQLite with an index", &peer)])?;
    sqlite.execute_batch(
        "DROP INDEX by_balance; CREATE INDEX covering ON customers (balance, name, bills)",
    )?;
    peer()?;
    row.extra.push(("sqlite_with_a_covering_index", peer()?.per_second));
    Ok(row)
}

/// Building 20 new projections of a stored log, and building one.
pub fn build_20(bench: &Bench, places: &Places) -> Result<Row> {
    const EVENTS: usize = 1_000_000;
    macro_rules! side {
        ($($n:literal)*) => { || {
            let place = places.next(bench)?;
            let location = place.location.clone();
            bench.spawn(async move {
                let app = school::builder().open(&location).await?;
                school::fill(&app, Population::SPREAD.history(EVENTS)).await?;
                school::settle(&app).await?;
                app.shutdown().await?;
                let app = App::builder()$(.projection::<Roster<$n>>())*.open(&location).await?;
                let start = Instant::now();
                $(app.view::<Roster<$n>>(&school::CourseId(0)).current().timeout(PATIENCE).await?;)*
                let sample = Sample::since(start, EVENTS);
                $(check::<Roster<$n>>(&app).await?;)*
                Ok(app.shutdown().await.map(|()| sample)?)
            })
        } };
    }
    let twenty = side!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
    bench.alternate("events/s", &twenty, &[("our building one", &side!(0))])
}

/// Rebuilding this many rows from a million events, with two indexes and without.
pub fn rebuild_indexed(bench: &Bench, places: &Places, rows: u32) -> Result<Row> {
    const EVENTS: u32 = 1_000_000;
    let [one, other] = [places.next(bench)?, places.next(bench)?];
    let indexed = with_customers(bench, &one, customers::indexed(), rows, EVENTS)?;
    let unindexed = with_customers(bench, &other, customers::unindexed(), rows, EVENTS)?;
    let side = |app: &App| {
        let app = app.clone();
        bench.spawn(async move {
            let start = Instant::now();
            followers::replay::<Customer>(&app).await?;
            let sample = Sample::since(start, EVENTS as usize);
            // The old generation is deleted in the background, which must not slow the other side.
            tokio::time::sleep(start.elapsed()).await;
            school::settle(&app).await.map(|()| sample)
        })
    };
    bench.alternate(
        "events/s",
        &|| side(&indexed),
        &[("ours without indexes", &|| side(&unindexed))],
    )
}

/// `spread-64` with three projections and two indexes, and with none of those.
pub fn indexed(bench: &Bench, places: &Places) -> Result<Row> {
    let side = |builder: Builder, has_indexes: bool| {
        let place = places.next(bench)?;
        let location = place.location.clone();
        bench.spawn(async move {
            let app = builder.open(location).await?;
            let run = decisions::audited(&app, Load::new(64, Population::SPREAD)).await?;
            if has_indexes {
                let listed = app.index::<BySize<1>>().current().timeout(PATIENCE).await?;
                ensure!(
                    listed.iter().map(|(_, roster)| roster.0).sum::<u64>() == app.head().await?.0
                );
            }
            Ok(app.shutdown().await.map(|()| run)?)
        })
    };
    let with_indexes = || {
        let builder = App::builder().projection::<Roster<0>>().projection::<Roster<1>>();
        side(builder.projection::<Roster<2>>().index::<BySize<0>>().index::<BySize<1>>(), true)
    };
    bench.alternate(
        "decisions/s",
        &with_indexes,
        &[("our spread-64 alone", &|| side(school::builder(), false))],
    )
}
