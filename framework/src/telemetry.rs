//! Every metric that Bailiwick reports. docs/operations.md lists them for operators.
//!
//! To add one, write a function here and call it where the thing happens. A level that has to be
//! asked for, such as a lag, is sampled by `app/monitor.rs`.

use std::time::Duration;

use metrics::{counter, gauge, histogram};

use crate::raw::Position;

/// A command or a read of a model has been answered.
pub(crate) fn call_answered(decider: &'static str, outcome: &'static str, elapsed: Duration) {
    counter!("bailiwick_decisions_total", "decider" => decider, "outcome" => outcome).increment(1);
    histogram!("bailiwick_decision_seconds", "decider" => decider).record(elapsed);
}

/// A batch has been decided, and `waiting` jobs are left for later ones.
pub(crate) fn batch_decided(decisions: usize, waiting: usize) {
    histogram!("bailiwick_batch_decisions").record(decisions as f64);
    gauge!("bailiwick_queue_depth").set(waiting as f64);
}

/// Decisions have used this many models, of which `misses` had to be put in the cache first.
pub(crate) fn models_used(models: usize, misses: usize) {
    counter!("bailiwick_cache_misses_total").increment(misses as u64);
    counter!("bailiwick_cache_hits_total").increment(models.saturating_sub(misses) as u64);
}

pub(crate) fn head_sampled(head: Position) {
    gauge!("bailiwick_head").set(head.0 as f64);
}

/// `kind` is `projection`, `handler` or `group`.
pub(crate) fn follower_sampled(kind: &'static str, name: &str, lag: u64, is_failing: bool) {
    let labels = [("kind", kind.to_owned()), ("name", name.to_owned())];
    gauge!("bailiwick_lag", &labels).set(lag as f64);
    gauge!("bailiwick_failing", &labels).set(u8::from(is_failing));
}

pub(crate) fn parked_sampled(group: &str, parked: u64) {
    gauge!("bailiwick_parked", "name" => group.to_owned()).set(parked as f64);
}
