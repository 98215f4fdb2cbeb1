//! Workloads on one throw-away PostgreSQL server with default settings, which commits synchronously.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bailiwick_benches::clients::{Load, Run};
use bailiwick_benches::school::{self, Audit, Population};
use bailiwick_tests::{Proxy, Server};
use sqlx::{Connection, Executor, PgConnection};

use crate::disintegrate_peer::{Disintegrate, Style};
use crate::measure::{Bench, Row, Sample};

/// Who runs: we, or the peer in one of its styles.
type Contender = Option<Style>;

/// Gives each run a new database.
pub struct Databases(Server, Cell<u32>);

impl Databases {
    pub fn new() -> Result<Self> {
        let server = Server::new();
        let version: u32 = server.sql("SHOW server_version_num").parse()?;
        ensure!(
            version >= 160_000,
            "disintegrate needs PostgreSQL 16 or later; set PG_BIN to the directory of its programs"
        );
        Ok(Self(server, Cell::new(0)))
    }

    pub fn next(&self) -> String {
        let number = self.1.replace(self.1.get() + 1);
        self.0.sql(&format!("CREATE DATABASE run_{number}"));
        self.0.sql("CHECKPOINT");
        format!("{}/run_{number}", self.0.url().trim_end_matches("/postgres"))
    }
}

/// Connects, calls `ready`, and runs the clients.
async fn run(
    url: &str,
    contender: Contender,
    load: Load,
    ready: impl FnOnce() -> Result<()>,
) -> Result<Run> {
    if let Some(style) = contender {
        let peer = Disintegrate::open(url).await?;
        ready()?;
        return peer.run(load, style).await;
    }
    let app = school::builder().open(url).await?;
    ready()?;
    let run = load.execute(&app).await?;
    Ok(app.shutdown().await.map(|()| run)?)
}

async fn audit(url: &str, contender: Contender, acknowledged: u64) -> Result<()> {
    match contender {
        Some(_) => Disintegrate::open(url).await?.audit(Population::SPREAD, acknowledged).await,
        None => {
            Audit::new(Population::SPREAD)
                .app(&school::builder().open(url).await?, acknowledged)
                .await
        }
    }
}

pub fn compare(bench: &Bench, clients: usize) -> Result<Row> {
    let databases = Databases::new()?;
    let side = |contender| {
        let url = databases.next();
        let run =
            bench.block_on(run(&url, contender, Load::new(clients, Population::SPREAD), || {
                Ok(())
            }))?;
        bench.block_on(audit(&url, contender, run.decisions)).map(|()| run.into())
    };
    bench.alternate_with_each("decisions/s", &|| side(None), &Style::ALL, |style| side(Some(style)))
}

/// A node that has loaded its models, on a million events against a tenth of that.
pub fn tenfold(bench: &Bench) -> Result<Row> {
    let databases = Databases::new()?;
    let side = |history: usize| {
        let url = databases.next();
        bench.block_on(async {
            let app = school::builder().open(&url).await?;
            Population::SPREAD.load_models(&app).await?;
            school::fill(&app, Population::SPREAD.history(history)).await?;
            let run = Load::new(64, Population::SPREAD).execute(&app).await?;
            Audit::new(Population::SPREAD)
                .app(&app, history as u64 + run.decisions)
                .await
                .map(|()| run.into())
        })
    };
    bench.alternate(
        "decisions/s",
        &|| side(1_000_000),
        &[("ours at 100,000 events", &|| side(100_000))],
    )
}

/// Runs a process for each entry of `clients`, all at once, and returns their runs.
fn run_nodes(url: &str, contender: Contender, clients: &[usize]) -> Result<Vec<Run>> {
    let has_snapshots = contender.map(|style| style.has_snapshots);
    let mut nodes = Vec::new();
    for (number, clients) in clients.iter().enumerate() {
        let order = serde_json::to_string(&(url, has_snapshots, number, clients))?;
        let mut node = Command::new(std::env::current_exe()?)
            .args(["--node", &order])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(node.stdout.take().context("no output")?).lines();
        lines.next().context("a node did not start")??;
        nodes.push((node, lines));
    }
    for (node, _) in &mut nodes {
        writeln!(node.stdin.take().context("no input")?)?;
    }
    let mut runs = Vec::new();
    for (mut node, mut lines) in nodes {
        let (decisions, elapsed, p99) =
            serde_json::from_str(&lines.next().context("a node failed")??)?;
        runs.push(Run { decisions, elapsed, p99 });
        node.wait()?;
    }
    Ok(runs)
}

/// What the runs of several nodes come to.
fn together(runs: &[Run]) -> Run {
    runs.iter().fold(Run::default(), |all, run| Run {
        decisions: all.decisions + run.decisions,
        elapsed: all.elapsed.max(run.elapsed),
        p99: all.p99.max(run.p99),
    })
}

/// Three processes, with 64 clients in all.
pub fn nodes(bench: &Bench) -> Result<Row> {
    let databases = Databases::new()?;
    let least_share = Cell::new(1.0_f64);
    let side = |contender: Contender| {
        let url = databases.next();
        let runs = run_nodes(&url, contender, &[22, 21, 21])?;
        let all = together(&runs);
        if contender.is_none() {
            for run in &runs {
                least_share.set(least_share.get().min(run.decisions as f64 / all.decisions as f64));
            }
        }
        bench.block_on(audit(&url, contender, all.decisions)).map(|()| all.into())
    };
    let mut row =
        bench.alternate_with_each("decisions/s", &|| side(None), &Style::ALL, |style| {
            side(Some(style))
        })?;
    row.extra.push(("ours_least_share", least_share.get()));
    Ok(row)
}

/// A server behind a proxy that adds 1 ms to each round trip.
struct FarServer {
    databases: Databases,
    proxy: Proxy,
}

impl FarServer {
    const CLIENTS: usize = 64;

    pub fn new() -> Result<Self> {
        let databases = Databases::new()?;
        let proxy = Proxy::delaying(&databases.0, Duration::from_millis(1));
        Ok(Self { databases, proxy })
    }

    fn next_database(&self) -> String {
        let server = self.databases.0.url();
        let proxy = self.proxy.url();
        self.databases
            .next()
            .replace(server.trim_end_matches("/postgres"), proxy.trim_end_matches("/postgres"))
    }

    fn run(&self, bench: &Bench, nodes: usize) -> Result<Sample> {
        let url = self.next_database();
        let all = together(&run_nodes(&url, None, &vec![Self::CLIENTS; nodes])?);
        bench.block_on(audit(&url, None, all.decisions)).map(|()| all.into())
    }

    /// The rate if all clients were answered by each round trip that commits one small row.
    async fn bound(&self) -> Result<Sample> {
        const COMMITS: usize = 1000;
        let mut connection = PgConnection::connect(&self.next_database()).await?;
        connection.execute("CREATE TABLE bound (number integer)").await?;
        let start = Instant::now();
        for _ in 0..COMMITS {
            connection.execute("INSERT INTO bound VALUES (1)").await?;
        }
        Ok(Sample::since(start, COMMITS * Self::CLIENTS))
    }
}

/// 64 clients on one node that is far from its server, against what the distance allows.
pub fn far(bench: &Bench) -> Result<Row> {
    let server = FarServer::new()?;
    let bound = || bench.block_on(server.bound());
    bench.alternate("decisions/s", &|| server.run(bench, 1), &[("the bound", &bound)])
}

/// Three such nodes with 64 clients each, against one.
pub fn far_nodes(bench: &Bench) -> Result<Row> {
    let server = FarServer::new()?;
    let one_node = || server.run(bench, 1);
    bench.alternate("decisions/s", &|| server.run(bench, 3), &[("ours on one node", &one_node)])
}

/// One of the processes of [`run_nodes`].
pub fn node(bench: &Bench, order: &str) -> Result<()> {
    let (url, snapshots, seed, clients): (String, Option<bool>, u64, usize) =
        serde_json::from_str(order)?;
    let load = Load { seed, decisions: 100_000, ..Load::new(clients, Population::SPREAD) };
    let wait_for_start = || {
        println!("ready");
        Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?)
    };
    let run = bench.block_on(run(
        &url,
        snapshots.map(|has_snapshots| Style { has_snapshots }),
        load,
        wait_for_start,
    ))?;
    println!("{}", serde_json::to_string(&(run.decisions, run.elapsed, run.p99))?);
    Ok(())
}
