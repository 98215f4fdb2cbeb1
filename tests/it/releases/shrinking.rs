//! Making a failed history short, by leaving things out for as long as the same rule is broken.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use super::oracle::Fault;
use super::steps::{Ending, Handover, Step};
use super::{CONCURRENCY, is_store_shared, world};

/// After this long the story is told as it stands.
const BUDGET: Duration = Duration::from_secs(180);

/// A lost job shows only when patience runs out, so shrinking has less of it than the first run.
/// On a shared store it must still outlast the time that it takes to notice a dead node.
fn patience() -> Duration {
    Duration::from_secs(if is_store_shared() { 9 } else { 2 })
}

pub async fn shrink(mut history: Vec<Step>, mut fault: Fault) -> (Vec<Step>, Fault) {
    let deadline = Instant::now() + BUDGET;
    loop {
        if let Some(step) = fault.step {
            history.truncate(step + 1);
        }
        let runs = stream::iter(simpler_histories(&history)).map(async |candidate| {
            let found = world::run(candidate.clone(), patience()).await.err()?;
            (found.rule == fault.rule).then_some((candidate, found))
        });
        let failures = runs.buffer_unordered(CONCURRENCY).filter_map(std::future::ready);
        let first = async { std::pin::pin!(failures).next().await };
        match tokio::time::timeout_at(deadline.into(), first).await {
            Ok(Some(simpler)) => (history, fault) = simpler,
            Ok(None) | Err(_) => return (history, fault),
        }
    }
}

/// The boldest come first. All keep the first deploy.
fn simpler_histories(history: &[Step]) -> Vec<Vec<Step>> {
    let mut candidates = Vec::new();
    let mut length = history.len() / 2;
    while length > 0 {
        for start in (1..history.len()).step_by(length) {
            let end = history.len().min(start + length);
            candidates.push([&history[..start], &history[end..]].concat());
        }
        length /= 2;
    }
    for (index, step) in history.iter().enumerate() {
        for simpler in simpler_steps(step) {
            let mut candidate = history.to_vec();
            candidate[index] = simpler;
            candidates.push(candidate);
        }
    }
    if let [Step::Deploy(first, handover), Step::Deploy(second, _), rest @ ..] = history {
        let merged = Step::Deploy([&first[..], second].concat(), *handover);
        candidates.push([&[merged], rest].concat());
    }
    candidates
}

fn simpler_steps(step: &Step) -> Vec<Step> {
    const PLAIN: Handover = Handover::After(Ending::Shutdown);
    match *step {
        Step::Append(node, ref events) if events.len() > 1 => {
            without_one(events).map(|events| Step::Append(node, events)).collect()
        }
        Step::Deploy(ref changes, handover) => {
            let plainer = (handover != PLAIN).then(|| Step::Deploy(changes.clone(), PLAIN));
            without_one(changes).map(|fewer| Step::Deploy(fewer, handover)).chain(plainer).collect()
        }
        Step::Rollback(handover) if handover != PLAIN => vec![Step::Rollback(PLAIN)],
        Step::Restart(node, Ending::Kill) => vec![Step::Restart(node, Ending::Shutdown)],
        Step::Remove(node, Ending::Kill) => vec![Step::Remove(node, Ending::Shutdown)],
        Step::Consume { node, role, count, reply } if count > 1 => {
            vec![Step::Consume { node, role, count: count - 1, reply }]
        }
        Step::Replay(role) => vec![Step::Settle(role)],
        _ => Vec::new(),
    }
}

fn without_one<T: Clone>(items: &[T]) -> impl Iterator<Item = Vec<T>> {
    (0..items.len()).map(|index| [&items[..index], &items[index + 1..]].concat())
}
