//! The time and the peak memory of a projection with many rows: `rows [ROWS] [POSTGRES_URL]`. Linux only.

use anyhow::{Result, ensure};
use bailiwick::App;
use bailiwick_benches::customers::{self, Billed, ByBalance, ByName, Customer, bills};
use bailiwick_benches::school::{fill, settle};
use bailiwick_benches::stages::timed;

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3600);

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let rows: u32 = arguments.next().map_or(Ok(10_000_000), |rows| rows.parse())?;
    let all = u64::from(rows);
    let directory = tempfile::TempDir::with_prefix_in(
        "rows-",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../target"),
    )?;
    let location = arguments.next().unwrap_or_else(|| directory.path().display().to_string());

    let app = App::builder().events::<Billed>().open(&location).await?;
    timed("append", all, fill(&app, bills(rows, rows))).await?;
    settle(&app).await?;
    app.shutdown().await?;

    let app = customers::unindexed().open(&location).await?;
    let last = rows - 1;
    timed("build", all, async {
        Ok(app.view::<Customer>(&last).current().timeout(PATIENCE).await?)
    })
    .await?;
    app.shutdown().await?;

    let app = customers::indexed().open(&location).await?;
    let richest = || app.index::<ByBalance>().backwards().current().timeout(PATIENCE);
    timed("add two indexes", all, async { Ok(richest().limit(1).await?) }).await?;
    ensure!(timed("count", all, async { Ok(richest().count().await?) }).await? == all);
    let page_through = async {
        let mut page = app.index::<ByName>().page(50, None).await?;
        let mut seen = page.rows.len() as u64;
        while let Some(cursor) = page.next.filter(|_| seen < all / 10) {
            page = app.index::<ByName>().page(50, Some(&cursor)).await?;
            seen += page.rows.len() as u64;
        }
        Ok(())
    };
    timed("page through a tenth", all / 10, page_through).await?;
    let change = async {
        fill(&app, bills(rows, rows + rows / 10).skip(rows as usize)).await?;
        Ok(richest().limit(1).await?)
    };
    timed("change a tenth, at random", all / 10, change).await?;
    Ok(app.shutdown().await?)
}
