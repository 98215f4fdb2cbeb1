//! A key that is stuck holds back its own events, and costs the others nothing.

use bailiwick::*;

use super::{Moved, jobs, join};
use crate::support::bank::{A, Account, Booked};
use crate::support::jobs::{done, expect, next, parked};
use crate::support::sums::book;
use crate::support::{Place, never};

#[tokio::test]
async fn unrelated_events_flow_past_more_blocked_ones_than_the_window_holds() {
    let place = Place::new();
    let (app, consumer, control) =
        join(&place, jobs::<Moved>().ordered_by::<Account>().attempts(1)).await;
    app.append([Moved(vec![A])], None).await.unwrap();
    expect(&consumer, 1).await.nack("stuck");
    app.append((1..=1100).map(|other| Moved(vec![A, Account(other)])), None).await.unwrap();
    app.append([Moved(vec![Account(7)]), Moved(vec![Account(5000)])], None).await.unwrap();
    expect(&consumer, 1103).await.ack();
    never(consumer.next()).await;
    assert_eq!(control.status().await.unwrap().position, Position(1));

    control.discard(parked(&control, 1).await[0].id).await.unwrap();
    for position in 2..=8 {
        expect(&consumer, position).await.ack();
    }
    let mut released = [next(&consumer).await, next(&consumer).await];
    released.sort_by_key(|delivery| delivery.recorded().position());
    assert_eq!(released.map(|delivery| delivery.recorded().position().0), [9, 1102]);
}

/// It counts all that the process writes, to files or to the server.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_job_writes_no_more_beside_thousands_of_parked_keys() {
    if crate::support::child::has_run_alone(&[]) {
        return;
    }
    let place = Place::new();
    let (app, consumer, control) =
        join(&place, jobs::<Booked>().ordered_by::<Account>().attempts(1)).await;
    let written = || {
        let io = std::fs::read_to_string("/proc/self/io").unwrap();
        let counts = io.lines().filter_map(|line| line.strip_prefix("wchar: "));
        counts.map(|count| count.parse::<u64>().unwrap()).sum::<u64>()
    };
    let cost_of_jobs = async || {
        let mut costs = Vec::new();
        for _ in 0..21 {
            let before = written();
            book(&app, [(0, 1)]).await;
            next(&consumer).await.ack();
            done(&control).await;
            costs.push(written() - before);
        }
        costs.sort_unstable();
        costs[costs.len() / 2]
    };
    let alone = cost_of_jobs().await;
    book(&app, (1..=5000).map(|account| (account, 1))).await;
    for _ in 0..5000 {
        next(&consumer).await.nack("stuck");
    }
    parked(&control, 5000).await;
    let beside = cost_of_jobs().await;
    assert!(beside < 2 * alone + 16_384, "{beside} bytes a job, against {alone}");
}
