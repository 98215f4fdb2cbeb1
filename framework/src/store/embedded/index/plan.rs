//! Which runs to compact next, and when.
//!
//! Runs are clustered one at a time, oldest first. Clustered runs are merged in tiers, so that
//! about two of each size are left. A plan of one run means clustering it, and a longer one means a
//! merge.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::run::Run;

/// Compaction waits until no run has been added for this long, so that a burst of appends, as in
/// `bulk`, has the machine to itself. Until then, first loads are slower.
const IDLE_TIME: Duration = Duration::from_secs(2);
/// With this many runs unclustered it waits no longer, or endless appends would keep reads slow.
const MAX_UNCLUSTERED: usize = 16;
/// Clustering goes before merging, so that one merge takes many runs and each copy is rewritten
/// less often. A merge of this many runs goes first all the same, since a look-up may have to read
/// each.
const URGENT_MERGE_RUNS: usize = 32;
/// A run is merged once the later ones together have this many times its size. A higher ratio
/// rewrites less often, and leaves more runs.
const MERGE_RATIO: u64 = 2;
/// The fewest runs in a merge. Merging just two would rewrite both to save only one.
const MIN_MERGE_RUNS: usize = 3;
/// No merge is larger. That bounds the disk space that it borrows, and leaves a large store more
/// runs.
const MAX_MERGE_BYTES: u64 = 16 << 30;

/// The runs to replace next, if there is work to do.
pub fn next_compaction(runs: &[Arc<Run>]) -> Option<Range<usize>> {
    let clustered = runs.iter().take_while(|run| run.coverage().is_clustered);
    let sizes: Vec<_> = clustered.map(|run| run.disk_space()).collect();
    plan(&sizes, runs.len())
}

/// How long compaction should still leave the machine to the appends.
pub fn delay(runs: &[Arc<Run>]) -> Duration {
    let mut unclustered = runs.iter().filter(|run| !run.coverage().is_clustered);
    let count = unclustered.clone().count();
    match unclustered.next_back() {
        Some(newest) => delay_for(count, newest.age()),
        None => Duration::ZERO,
    }
}

/// `clustered_sizes` are those of the runs before the first unclustered one, out of `total_runs`.
fn plan(clustered_sizes: &[u64], total_runs: usize) -> Option<Range<usize>> {
    let merge = plan_merge(clustered_sizes);
    let is_urgent = merge.as_ref().is_some_and(|merge| merge.len() >= URGENT_MERGE_RUNS);
    let first_unclustered = clustered_sizes.len();
    if first_unclustered < total_runs && !is_urgent {
        return Some(first_unclustered..first_unclustered + 1);
    }
    merge
}

/// The oldest run that the later ones have outgrown, together with all of those.
fn plan_merge(sizes: &[u64]) -> Option<Range<usize>> {
    let last_start = sizes.len().checked_sub(MIN_MERGE_RUNS)?;
    for start in 0..=last_start {
        let own = sizes[start];
        let later: u64 = sizes[start + 1..].iter().sum();
        if later >= MERGE_RATIO * own && own + later <= MAX_MERGE_BYTES {
            return Some(start..sizes.len());
        }
    }
    None
}

fn delay_for(unclustered: usize, newest_age: Duration) -> Duration {
    if unclustered >= MAX_UNCLUSTERED {
        return Duration::ZERO;
    }
    IDLE_TIME.saturating_sub(newest_age)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_merged_once_the_later_ones_have_twice_its_size() {
        assert_eq!(plan(&[10, 10, 9], 3), None);
        assert_eq!(plan(&[10, 10, 10], 3), Some(0..3));
        assert_eq!(plan(&[90, 10, 10, 10], 4), Some(1..4));
        assert_eq!(plan(&[30, 30, 10, 10, 10], 5), Some(0..5));
    }

    #[test]
    fn fewer_than_three_runs_are_never_merged() {
        assert_eq!(plan(&[], 0), None);
        assert_eq!(plan(&[1, 100], 2), None);
    }

    #[test]
    fn a_merge_leaves_out_the_runs_that_would_make_it_too_large() {
        assert_eq!(plan(&[4 << 30; 5], 5), Some(1..5));
        assert_eq!(plan(&[6 << 30; 3], 3), None);
    }

    #[test]
    fn clustering_goes_first_unless_the_merge_is_wide() {
        assert_eq!(plan(&[], 2), Some(0..1));
        assert_eq!(plan(&[10; 31], 40), Some(31..32));
        assert_eq!(plan(&[10; 32], 40), Some(0..32));
    }

    #[test]
    fn work_waits_for_a_pause_in_the_appends_or_for_a_backlog() {
        assert_eq!(delay_for(15, Duration::from_millis(500)), Duration::from_millis(1500));
        assert_eq!(delay_for(15, Duration::from_secs(3)), Duration::ZERO);
        assert_eq!(delay_for(16, Duration::ZERO), Duration::ZERO);
    }
}
