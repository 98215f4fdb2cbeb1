//! The SQL mirror catching up, against PostgreSQL's own `COPY` of the same rows.

use std::time::Instant;

use anyhow::{Result, ensure};
use bailiwick::Mirror;
use bailiwick_benches::followers::PATIENCE;
use bailiwick_benches::school::{self, Population};
use futures_util::TryStreamExt;
use sqlx::{Connection, Executor, PgConnection};

use crate::measure::{Bench, Row, Sample};
use crate::places::Places;
use crate::postgres::Databases;

const EVENTS: usize = 500_000;

pub fn catch_up(bench: &Bench, places: &Places) -> Result<Row> {
    let databases = Databases::new()?;
    let url = &databases.next();
    let place = places.next(bench)?;
    let app = bench.block_on(async {
        let app = school::builder().mirror(Mirror::new(url)).open(&place.location).await?;
        school::fill(&app, Population::SPREAD.history(EVENTS)).await?;
        app.handler("mirror")?.wait_for(app.head().await?, PATIENCE).await?;
        school::settle(&app).await.map(|()| app)
    })?;
    let ours = || {
        bench.block_on(async {
            let mut sql = PgConnection::connect(url).await?;
            sql.execute("CHECKPOINT").await?;
            let mirror = app.handler("mirror")?;
            let start = Instant::now();
            mirror.reset().await?;
            mirror.wait_for(app.head().await?, PATIENCE).await?;
            let sample = Sample::since(start, EVENTS);
            let rows: i64 = sqlx::query_scalar("SELECT count(*) FROM mirror.events")
                .fetch_one(&mut sql)
                .await?;
            ensure!(rows == EVENTS as i64);
            Ok(sample)
        })
    };
    // The rows are encoded beforehand, and go in one statement into a table with the same key.
    let peer = || {
        bench.block_on(async {
            let mut sql = PgConnection::connect(url).await?;
            let chunks: Vec<_> =
                sql.copy_out_raw("COPY mirror.events TO STDOUT (FORMAT binary)").await?.try_collect().await?;
            let rows = chunks.concat();
            sql.execute("DROP TABLE IF EXISTS copied; CREATE TABLE copied (LIKE mirror.events INCLUDING ALL)").await?;
            sql.execute("CHECKPOINT").await?;
            let start = Instant::now();
            let mut copy = sql.copy_in_raw("COPY copied FROM STDIN (FORMAT binary)").await?;
            for chunk in rows.chunks(1 << 16) {
                copy.send(chunk).await?;
            }
            ensure!(copy.finish().await? == EVENTS as u64);
            Ok(Sample::since(start, EVENTS))
        })
    };
    bench.alternate("events/s", &ours, &[("COPY", &peer)])
}
