//! Clients that each send one command after another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use bailiwick::App;
use fastrand::Rng;
use tokio::task::JoinSet;

use crate::school::{Population, Subscribe, Subscribed};

/// Who sends what, and for how long.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    /// How many clients there are.
    pub clients: usize,
    /// Whom their commands are about.
    pub population: Population,
    /// The run ends after this many decisions, or after `duration`.
    pub decisions: u64,
    /// See `decisions`.
    pub duration: Duration,
    /// Runs with different seeds send different commands.
    pub seed: u64,
}

/// How a run went.
#[derive(Debug, Clone, Copy, Default)]
pub struct Run {
    /// The decisions that were acknowledged.
    pub decisions: u64,
    /// From the first command to the last answer.
    pub elapsed: Duration,
    /// The 99th percentile of the time from a command to its answer.
    pub p99: Duration,
}

/// The commands that are left to send.
#[derive(Debug)]
pub struct Quota {
    load: Load,
    start: Instant,
    taken: AtomicU64,
}

impl Load {
    /// 300,000 decisions or 8 seconds.
    pub const fn new(clients: usize, population: Population) -> Self {
        Self { clients, population, decisions: 300_000, duration: Duration::from_secs(8), seed: 0 }
    }

    /// Starts the clock.
    pub fn begin(self) -> Quota {
        Quota { load: self, start: Instant::now(), taken: AtomicU64::new(0) }
    }

    /// Runs each client as a task.
    pub async fn run<F>(
        self,
        decide: impl Fn(Subscribe) -> F + Clone + Send + 'static,
    ) -> Result<Run>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let (quota, mut clients) = (Arc::new(self.begin()), JoinSet::new());
        for client in 0..self.clients {
            let (quota, decide) = (quota.clone(), decide.clone());
            clients.spawn(async move {
                let mut latencies = Vec::new();
                for (command, sent) in quota.commands(client) {
                    decide(command).await?;
                    latencies.push(sent.elapsed());
                }
                Ok(latencies)
            });
        }
        quota.finish(clients.join_all().await)
    }

    /// Runs the clients against `App::execute`.
    pub async fn execute(self, app: &App) -> Result<Run> {
        let app = app.clone();
        self.run(move |command| {
            let call = app.execute(command);
            async { Ok(call.await.map(drop)?) }
        })
        .await
    }
}

impl Quota {
    /// One client's commands, each with the time at which it was made.
    pub fn commands(&self, client: usize) -> impl Iterator<Item = (Subscribe, Instant)> {
        let mut rng = Rng::with_seed(Rng::with_seed(self.load.seed << 32 | client as u64).u64(..));
        std::iter::from_fn(move || {
            let (command, now) = (self.load.population.command(&mut rng), Instant::now());
            let is_due = now - self.start < self.load.duration
                && self.taken.fetch_add(1, Ordering::Relaxed) < self.load.decisions;
            is_due.then_some((command, now))
        })
    }

    /// Stops the clock, given each client's latencies.
    pub fn finish(&self, clients: Vec<Result<Vec<Duration>>>) -> Result<Run> {
        let elapsed = self.start.elapsed();
        let latencies = clients.into_iter().collect::<Result<Vec<_>>>()?.concat();
        Ok(Run { decisions: latencies.len() as u64, elapsed, p99: p99(latencies) })
    }
}

/// The 99th percentile.
pub fn p99(mut latencies: Vec<Duration>) -> Duration {
    latencies.sort_unstable();
    latencies.get(latencies.len() * 99 / 100).copied().unwrap_or_default()
}

/// Has this many consumers acknowledge a group's events, until that is stored for every one.
pub async fn consume(app: &App, group: &str, consumers: usize) -> Result<()> {
    let (consumer, head) = (app.consumer::<Subscribed>(group)?, app.head().await?);
    let (acknowledged, mut tasks) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
    for (consumer, acknowledged) in std::iter::repeat_n((consumer, acknowledged.clone()), consumers)
    {
        tasks.spawn(async move {
            while let Ok(Some(delivery)) = consumer.next().await {
                acknowledged.fetch_add(1, Ordering::Relaxed);
                delivery.ack();
            }
        });
    }
    let parked = loop {
        let status = app.group(group)?.status().await?;
        if status.position >= head {
            break status.parked;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    };
    anyhow::ensure!(
        acknowledged.load(Ordering::Relaxed) + parked == head.0,
        "an event was delivered twice or never"
    );
    Ok(())
}
