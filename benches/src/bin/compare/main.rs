//! Runs Bailiwick and its peers on the same workloads, alternately, and prints the ratios.

mod alongside;
mod decisions;
mod disintegrate_peer;
mod measure;
mod mirror;
mod places;
mod postgres;
mod read_models;
mod stored;
mod tephra_peer;

use anyhow::{Context, Result};
use bailiwick_benches::clients::Load;
use bailiwick_benches::followers::{Roster, Rosters};
use bailiwick_benches::school::Population;
use clap::Parser;

use self::measure::{Bench, Row};
use self::places::Places;

type Workload = (&'static str, fn(&Bench) -> Result<Row>);

const WORKLOADS: &[Workload] = &[
    ("disk", measure::disk),
    ("spread-64", |bench| decisions::compare(bench, Load::new(64, Population::SPREAD))),
    ("spread-1024", |bench| decisions::compare(bench, Load::new(1024, Population::SPREAD))),
    ("hot", |bench| decisions::compare(bench, Load::new(64, Population::HOT))),
    ("single", |bench| decisions::compare(bench, Load::new(1, Population::SPREAD))),
    ("aged", stored::aged),
    ("cold", stored::cold),
    ("replay", stored::replay::<Rosters>),
    ("replay-keyed", stored::replay::<Roster<0>>),
    ("catch-up", stored::catch_up),
    ("bulk", stored::bulk),
    ("timeline-at", alongside::timeline_at),
    ("timeline-latest", alongside::timeline_latest),
    ("replay-upcast", stored::replay_upcast),
    ("view-latency", alongside::view_latency),
    ("projected", alongside::projected),
    ("idle-subscribers", alongside::idle_subscribers),
    ("group", alongside::group),
    ("group-parked", alongside::group_parked),
    ("overload", alongside::overload),
    ("page", |bench| read_models::page(bench, &Places::Embedded)),
    ("page-sqlite", read_models::page_sqlite),
    ("build-20", |bench| read_models::build_20(bench, &Places::Embedded)),
    ("rebuild", |bench| read_models::rebuild_indexed(bench, &Places::Embedded, 10_000)),
    ("rebuild-wide", |bench| read_models::rebuild_indexed(bench, &Places::Embedded, 250_000)),
    ("indexed", |bench| read_models::indexed(bench, &Places::Embedded)),
    ("mirror", |bench| mirror::catch_up(bench, &Places::Embedded)),
    ("pg-64", |bench| postgres::compare(bench, 64)),
    ("pg-single", |bench| postgres::compare(bench, 1)),
    ("pg-nodes", postgres::nodes),
    ("pg-far", postgres::far),
    ("pg-far-nodes", postgres::far_nodes),
    ("pg-tenfold", postgres::tenfold),
    ("pg-page", |bench| read_models::page(bench, &Places::postgres()?)),
    ("pg-build-20", |bench| read_models::build_20(bench, &Places::postgres()?)),
    ("pg-rebuild", |bench| read_models::rebuild_indexed(bench, &Places::postgres()?, 10_000)),
    ("pg-rebuild-wide", |bench| read_models::rebuild_indexed(bench, &Places::postgres()?, 250_000)),
    ("pg-indexed", |bench| read_models::indexed(bench, &Places::postgres()?)),
    ("pg-mirror", |bench| mirror::catch_up(bench, &Places::postgres()?)),
];

/// Compares Bailiwick with its peers. Both sides are fully durable, and both results are checked.
#[derive(Parser)]
struct Arguments {
    /// What to run; by default everything
    #[arg(value_parser = WORKLOADS.iter().map(|(name, _)| *name).collect::<Vec<_>>())]
    workloads: Vec<String>,
    /// Print a line of JSON per workload
    #[arg(long)]
    json: bool,
    /// Run only Bailiwick, to compare two builds of it
    #[arg(long)]
    alone: bool,
    /// Runs per side, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..))]
    runs: u8,
    /// Where the stores go. It must be on a real disk
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../target"))]
    directory: std::path::PathBuf,
    /// Run as one of the processes of `pg-nodes`
    #[arg(long, hide = true)]
    node: Option<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut bench = Bench::new(arguments.directory, arguments.runs.into())?;
    bench.is_alone = arguments.alone;
    if let Some(order) = arguments.node {
        return postgres::node(&bench, &order);
    }
    let is_chosen = |name: &str| {
        arguments.workloads.is_empty() || arguments.workloads.iter().any(|chosen| chosen == name)
    };
    for (name, run) in WORKLOADS.iter().filter(|(name, _)| is_chosen(name)) {
        let row = run(&bench).with_context(|| format!("workload {name}"))?;
        if arguments.json {
            println!("{}", row.json(name));
        } else {
            println!("{name:<18}{row}");
        }
    }
    Ok(())
}
