//! Taking turns, taking medians, and showing the result.

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bailiwick::{App, Builder};
use bailiwick_benches::clients::{Load, Run};
use bailiwick_benches::school::Population;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub struct Bench {
    runtime: Runtime,
    directory: PathBuf,
    runs: usize,
    /// Whether the other side of each row is left out.
    pub is_alone: bool,
}

/// One run of one side.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub per_second: f64,
    pub p99: Option<Duration>,
}

/// A name, and one run.
pub type Side<'a> = (&'a str, &'a dyn Fn() -> Result<Sample>);

pub struct Row {
    unit: &'static str,
    ours: Sample,
    peer: Sample,
    peer_name: String,
    /// Further figures, by name.
    pub extra: Vec<(&'static str, f64)>,
}

impl Sample {
    /// For a workload where a shorter p99 is what counts.
    pub fn of_p99(p99: Duration) -> Self {
        Self { per_second: p99.as_secs_f64().recip(), p99: Some(p99) }
    }

    pub fn since(start: Instant, count: usize) -> Self {
        Self { per_second: count as f64 / start.elapsed().as_secs_f64(), p99: None }
    }
}

impl From<Run> for Sample {
    fn from(run: Run) -> Self {
        Self { per_second: run.decisions as f64 / run.elapsed.as_secs_f64(), p99: Some(run.p99) }
    }
}

impl Bench {
    pub fn new(directory: PathBuf, runs: usize) -> Result<Self> {
        std::fs::create_dir_all(&directory)?;
        Ok(Self { runtime: Runtime::new()?, directory, runs, is_alone: false })
    }

    pub fn directory(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("compare-", &self.directory)?)
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Runs work as a task, as a service would.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.block_on(self.runtime.spawn(work))?
    }

    /// Runs work on an app with a new store.
    pub fn with_app<T: Send + 'static, F>(
        &self,
        builder: Builder,
        work: impl FnOnce(App) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let directory = self.directory()?;
        let app = self.block_on(builder.open(directory.path()))?;
        let result = self.spawn(work(app.clone()))?;
        Ok(self.block_on(app.shutdown()).map(|()| result)?)
    }

    /// As [`Bench::alternate`], for a peer that is run in several styles.
    pub fn alternate_with_each<S: Copy>(
        &self,
        unit: &'static str,
        ours: &dyn Fn() -> Result<Sample>,
        styles: &[(&str, S)],
        peer: impl Fn(S) -> Result<Sample>,
    ) -> Result<Row> {
        let runs: Vec<_> = styles.iter().map(|(name, style)| (*name, || peer(*style))).collect();
        self.alternate(
            unit,
            ours,
            &runs.iter().map(|(name, run)| (*name, run as _)).collect::<Vec<_>>(),
        )
    }

    /// Runs us and each form of the peer in turn. The peer's fastest median counts.
    pub fn alternate(
        &self,
        unit: &'static str,
        ours: &dyn Fn() -> Result<Sample>,
        peers: &[Side<'_>],
    ) -> Result<Row> {
        let left_out = || Ok(Sample { per_second: f64::NAN, p99: None });
        let peers = if self.is_alone { &[("not run", &left_out as _)] } else { peers };
        let sides: Vec<_> = [("ours", ours)].into_iter().chain(peers.iter().copied()).collect();
        let mut samples = vec![Vec::new(); sides.len()];
        for _ in 0..self.runs {
            for ((name, run), samples) in sides.iter().zip(&mut samples) {
                let sample = run().with_context(|| name.to_string())?;
                eprintln!("  {name}: {:.0} {unit}", sample.per_second);
                samples.push(sample);
            }
        }
        let mut medians =
            sides.iter().zip(samples).map(|((name, _), samples)| (name, median(&samples)));
        let (_, ours) = medians.next().context("no side")?;
        let (peer_name, peer) =
            medians.max_by(|a, b| a.1.per_second.total_cmp(&b.1.per_second)).context("no peer")?;
        Ok(Row { unit, ours, peer, peer_name: peer_name.to_string(), extra: Vec::new() })
    }
}

fn median(samples: &[Sample]) -> Sample {
    let mut rates: Vec<_> = samples.iter().map(|sample| sample.per_second).collect();
    let mut p99s: Vec<_> = samples.iter().map(|sample| sample.p99).collect();
    rates.sort_by(f64::total_cmp);
    p99s.sort();
    Sample { per_second: rates[rates.len() / 2], p99: p99s[p99s.len() / 2] }
}

impl Row {
    fn ratio(&self) -> f64 {
        self.ours.per_second / self.peer.per_second
    }

    fn figures(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let p99s = [("ours_p99_ms", self.ours.p99), ("peer_p99_ms", self.peer.p99)];
        let p99s =
            p99s.into_iter().filter_map(|(name, p99)| Some((name, p99?.as_secs_f64() * 1e3)));
        p99s.chain(self.extra.iter().copied())
    }

    pub fn json(&self, workload: &str) -> Value {
        let mut row = json!({
            "workload": workload,
            "ours": self.ours.per_second,
            "peer": self.peer.per_second,
            "peer_name": self.peer_name,
            "ratio": self.ratio(),
            "unit": self.unit,
        });
        self.figures().for_each(|(name, figure)| row[name] = figure.into());
        row
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, ours, peer, peer_name, .. } = self;
        write!(
            f,
            "{:>7.2} x  {:.0} against {:.0} {unit} ({peer_name})",
            self.ratio(),
            ours.per_second,
            peer.per_second
        )?;
        self.figures().try_for_each(|(name, figure)| write!(f, ", {name} {figure:.2}"))
    }
}

/// One client against the disk's own limit.
pub fn disk(bench: &Bench) -> Result<Row> {
    const SYNCS: usize = 10_000;
    let bare = || {
        let directory = bench.directory()?;
        let mut file = std::fs::File::create(directory.path().join("log"))?;
        file.set_len(64 << 20)?;
        let start = Instant::now();
        for _ in 0..SYNCS {
            file.write_all(&[1; 200])?;
            file.sync_data()?;
        }
        Ok(Sample::since(start, SYNCS))
    };
    let load = Load { decisions: SYNCS as u64, ..Load::new(1, Population::SPREAD) };
    bench.alternate(
        "syncs/s",
        &|| crate::decisions::ours(bench, load),
        &[("a bare write-and-sync loop", &bare)],
    )
}
