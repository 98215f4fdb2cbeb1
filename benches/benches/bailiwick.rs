//! Bailiwick alone, under criterion. `compare` has the peers.

use std::hint::black_box;
use std::time::{Duration, Instant};

use bailiwick::{App, Builder, Group, raw};
use bailiwick_benches::clients::{self, Load};
use bailiwick_benches::followers::{self, Enrolled, Roster, rates, record};
use bailiwick_benches::school::{self, CourseId, Population, Seats, Subscribed};
use criterion::{Criterion, Throughput};
use futures_util::StreamExt;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const HISTORY: usize = 200_000;

fn open(runtime: &Runtime, builder: Builder) -> (App, TempDir) {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    (runtime.block_on(builder.open(directory.path())).unwrap(), directory)
}

fn decisions(criterion: &mut Criterion, runtime: &Runtime) {
    let mut group = criterion.benchmark_group("decide");
    group.throughput(Throughput::Elements(1));
    let projected = || {
        school::builder()
            .projection::<Roster<0>>()
            .projection::<Roster<1>>()
            .projection::<Roster<2>>()
    };
    for (name, load, builder) in [
        ("single", Load::new(1, Population::SPREAD), school::builder()),
        ("spread-64", Load::new(64, Population::SPREAD), school::builder()),
        ("spread-1024", Load::new(1024, Population::SPREAD), school::builder()),
        ("hot", Load::new(64, Population::HOT), school::builder()),
        ("spread-64 with three projections", Load::new(64, Population::SPREAD), projected()),
    ] {
        let ((app, _directory), mut seed) = (open(runtime, builder), 0);
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|decisions| {
                seed += 1;
                runtime
                    .block_on(
                        Load { decisions, seed, duration: Duration::MAX, ..load }.execute(&app),
                    )
                    .unwrap()
                    .elapsed
            });
        });
    }
}

fn reads(criterion: &mut Criterion, runtime: &Runtime) {
    let history = || Population::SPREAD.history(HISTORY);
    let (plain, _directory) = open(runtime, App::builder().projection::<Roster<0>>());
    let (upcast, _directory) =
        open(runtime, App::builder().schema(followers::two_upcasts()).projection::<Roster<0>>());
    runtime.block_on(school::fill(&plain, history())).unwrap();
    runtime.block_on(school::fill(&upcast, history().map(Enrolled::from))).unwrap();
    let head = runtime.block_on(plain.head()).unwrap();
    criterion.bench_function("fold one course", |bencher| {
        bencher.iter(|| {
            runtime.block_on(
                plain
                    .model::<Seats>(&CourseId(fastrand::u32(..school::COURSES)))
                    .as_known(head)
                    .into_future(),
            )
        });
    });
    let mut group = criterion.benchmark_group("follow");
    group.throughput(Throughput::Elements(HISTORY as u64)).sample_size(10);
    for (name, app) in [("replay", &plain), ("replay through two upcasts", &upcast)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| runtime.block_on(followers::replay::<Roster<0>>(app)).unwrap());
        });
    }
    group.bench_function("catch-up", |bencher| {
        let batches = || plain.subscribe(raw::Query::all()).of::<Subscribed>();
        bencher.iter(|| runtime.block_on(batches().any(async |batch| batch.unwrap().is_caught_up)));
    });
    group.bench_function("group of 8", |bencher| {
        bencher.iter_custom(|runs| {
            let run = |_| {
                let (app, _directory) =
                    open(runtime, App::builder().group(Group::<Subscribed>::new("jobs")));
                runtime.block_on(school::fill(&app, history())).unwrap();
                let start = Instant::now();
                runtime.block_on(clients::consume(&app, "jobs", 8)).unwrap();
                start.elapsed()
            };
            (0..runs).map(run).sum()
        });
    });
}

fn timelines(criterion: &mut Criterion) {
    for changes in [100, 10_000, 100_000] {
        let timeline = followers::timeline(changes);
        criterion.bench_function(&format!("timeline/value at, of {changes}"), |bencher| {
            bencher.iter(|| timeline.value_at(black_box(fastrand::u32(..changes))));
        });
        criterion.bench_function(
            &format!("timeline/100 latest changes, after {changes}"),
            |bencher| {
                let add = |timeline: &mut _| record(timeline, rates(changes..changes + 100));
                bencher.iter_batched_ref(
                    || followers::timeline(changes),
                    add,
                    criterion::BatchSize::PerIteration,
                );
            },
        );
    }
}

fn main() {
    let (mut criterion, runtime) =
        (Criterion::default().sample_size(20).configure_from_args(), Runtime::new().unwrap());
    decisions(&mut criterion, &runtime);
    reads(&mut criterion, &runtime);
    timelines(&mut criterion);
    criterion.final_summary();
}
