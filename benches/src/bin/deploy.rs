//! Times a deploy over ten large projections: `deploy EVENTS`.
//!
//! This program builds ten projections. A copy of it, with another hash, then opens the store. It
//! builds ten more, which it trusts, and measures decisions in turn beside those and beside the
//! first ten, which it checks.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use bailiwick::{App, BoxError, Builder, Projection, Recorded};
use bailiwick_benches::clients::Load;
use bailiwick_benches::school::{self, Population, Subscribed};
use serde::{Deserialize, Serialize};

const ROUNDS: u64 = 5;

/// Subscriptions in 10,000 states, which fit in memory at any size of the log.
#[derive(Default, Clone, Serialize, Deserialize)]
struct Roster<const N: usize>(u64);

impl<const N: usize> Projection for Roster<N> {
    const NAME: &str = "abcdefghijklmnopqrst".split_at(N + 1).0;
    type Event = Subscribed;
    type Key = u32;

    fn keys(event: &Subscribed, _: &Recorded) -> impl IntoIterator<Item = u32> {
        [event.course.0 % school::COURSES]
    }

    fn step(&mut self, _: &u32, _: &Subscribed, _: &Recorded) -> Result<(), BoxError> {
        self.0 += 1;
        Ok(())
    }
}

macro_rules! rosters {
    ($($number:literal)*) => { school::builder()$(.projection::<Roster<$number>>())* };
}

fn inherited() -> Builder {
    rosters!(0 1 2 3 4 5 6 7 8 9)
}

fn own() -> Builder {
    rosters!(10 11 12 13 14 15 16 17 18 19)
}

/// Waits until every running projection has caught up and, with `is_checked`, has been checked.
async fn caught_up(app: &App, is_checked: bool) -> Result<()> {
    loop {
        let projections = app.status().await?.projections;
        if projections.iter().all(|it| it.lag == 0 && !(is_checked && it.rebuilding.is_some())) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn build(release: Builder, store: &Path) -> Result<()> {
    let start = Instant::now();
    let app = release.open(store).await?;
    caught_up(&app, true).await?;
    school::settle(&app).await?;
    println!("building ten projections: {:.1?}", start.elapsed());
    Ok(app.shutdown().await?)
}

async fn decisions_per_second(release: Builder, store: &Path, seed: u64) -> Result<f64> {
    let app = release.open(store).await?;
    caught_up(&app, false).await?;
    let is_checking = async || -> Result<_> {
        Ok(app.status().await?.projections.iter().any(|it| it.is_unverified && !it.is_retired))
    };
    let was_checking = is_checking().await?;
    let load = Load { seed, ..Load::new(64, Population::SPREAD) };
    // The first run fills the model cache.
    load.execute(&app).await?;
    let run = Load { seed: seed + 1000, decisions: 600_000, ..load }.execute(&app).await?;
    ensure!(is_checking().await? == was_checking, "the check ended too soon; give more events");
    app.shutdown().await?;
    Ok(run.decisions as f64 / run.elapsed.as_secs_f64())
}

async fn next_release(store: &Path) -> Result<()> {
    let start = Instant::now();
    let app = inherited().open(store).await?;
    println!("first open of a new executable: {:.0?}", start.elapsed());
    app.view::<Roster<9>>(&1).current().await?;
    println!("until a current view: {:.0?}", start.elapsed());
    app.shutdown().await?;

    build(own(), store).await?;
    let mut ratios = Vec::new();
    for round in 0..ROUNDS {
        let trusting = decisions_per_second(own(), store, 2 * round).await?;
        let checking = decisions_per_second(inherited(), store, 2 * round + 1).await?;
        println!("decisions a second: {trusting:.0}, and {checking:.0} during the check");
        ratios.push(checking / trusting);
    }
    ratios.sort_by(f64::total_cmp);
    println!("median ratio: {:.2}", ratios[ratios.len() / 2]);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, _, store] = &arguments[..] {
        return next_release(Path::new(store)).await;
    }
    let events = arguments.get(1).and_then(|events| events.parse::<u32>().ok());
    let events = events.context("usage: deploy EVENTS")?;
    let target = concat!(env!("CARGO_MANIFEST_DIR"), "/../target");
    let directory = tempfile::TempDir::with_prefix_in("deploy-", target)?;
    let store = directory.path().join("store");

    let app = school::builder().open(&store).await?;
    let population = Population { courses: events / 100, students: events / 4, is_skewed: false };
    school::fill(&app, population.history(events as usize)).await?;
    school::settle(&app).await?;
    app.shutdown().await?;
    println!("filled");
    build(inherited(), &store).await?;

    let copy = directory.path().join("next-release");
    std::fs::copy(std::env::current_exe()?, &copy)?;
    std::fs::File::options().append(true).open(&copy)?.write_all(b"another hash")?;
    ensure!(Command::new(copy).arg(&arguments[1]).arg(store).status()?.success());
    Ok(())
}
