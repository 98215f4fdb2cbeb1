//! A deploy never loses work, and never changes an answer in silence.
//!
//! A seed draws a history of steps. The world takes them on a real store, and tells the oracle all
//! that it sees. A history that the oracle rejects is shrunk, and printed as a story.
//!
//! | File | Holds |
//! |---|---|
//! | `domain` | The events, their upcasters and the deciders |
//! | `projections`, `followers` | The variants of each thing that follows the log |
//! | `releases` | A choice among those variants, and the app that it builds |
//! | `steps` | What can happen, and how a history is drawn |
//! | `world`, `work` | Taking the steps: on nodes and the store, and on followers |
//! | `oracle`, `ledger` | What must hold: of decisions and views, and of jobs and timers |
//! | `shrinking` | Making a failed history short |
//!
//! `BAILIWICK_SEED` gives the first seed, and `BAILIWICK_HISTORIES` how many follow it. A seed fixes
//! the steps but not the timing, so a race may need several runs to show again.

mod domain;
mod followers;
mod ledger;
mod oracle;
mod projections;
#[expect(clippy::module_inception)]
mod releases;
mod shrinking;
mod steps;
mod work;
mod world;

use std::collections::BTreeMap;
use std::env;

use futures_util::{StreamExt, stream};

use self::oracle::Fault;
use self::steps::Step;
use crate::support::PATIENCE;

/// The short form should take under 25 seconds on each store, on 2 cores.
const SHORT_HISTORIES_EMBEDDED: u64 = 120;
const SHORT_HISTORIES_SHARED: u64 = 32;

const LONG_HISTORIES: u64 = 10_000;

/// How many histories run at once. They mostly wait, but too many would starve the heartbeats.
const CONCURRENCY: usize = 8;

/// After this many failed histories, more would only repeat the same faults.
const MAX_FAILURES: usize = 8;

fn number_in(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

/// Whether two nodes can use the store at once.
fn is_store_shared() -> bool {
    env::var_os("BAILIWICK_TEST_POSTGRES").is_some()
}

fn usual_count() -> u64 {
    if env::var_os("BAILIWICK_LONG").is_some() {
        LONG_HISTORIES
    } else if is_store_shared() {
        SHORT_HISTORIES_SHARED
    } else {
        SHORT_HISTORIES_EMBEDDED
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_history_of_releases_loses_work_or_changes_an_answer() {
    let count = number_in("BAILIWICK_HISTORIES").unwrap_or_else(usual_count);
    let first = number_in("BAILIWICK_SEED").unwrap_or(0);

    let runs = stream::iter(first..first + count).map(async |seed| {
        let history = steps::draw(seed, is_store_shared());
        let fault = world::run(history.clone(), PATIENCE).await.err()?;
        eprintln!("Seed {seed}: {fault}");
        Some((seed, history, fault))
    });
    let failures = runs.buffer_unordered(CONCURRENCY).filter_map(std::future::ready);
    let failures: Vec<_> = failures.take(MAX_FAILURES).collect().await;

    let mut by_rule = BTreeMap::new();
    for (seed, history, fault) in failures {
        by_rule.entry(fault.rule.clone()).or_insert((seed, history, fault));
    }
    let broken_rules: Vec<_> = by_rule.keys().cloned().collect();
    for (seed, history, fault) in by_rule.into_values() {
        let (history, fault) = shrinking::shrink(history, fault).await;
        eprintln!("{}", story(seed, &history, &fault));
    }
    assert!(broken_rules.is_empty(), "the stories above end in: {broken_rules:#?}");
}

fn story(seed: u64, history: &[Step], fault: &Fault) -> String {
    let mut story = format!("\nBAILIWICK_SEED={seed} BAILIWICK_HISTORIES=1 shrinks to:\n");
    for (number, step) in (1..).zip(history) {
        story += &format!("{number:3}. {step}\n");
    }
    story + &format!("  => {fault}\n")
}
