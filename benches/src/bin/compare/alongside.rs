//! What one feature costs another. Here the peer is Bailiwick without that feature.

use std::cell::Cell;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use bailiwick::timeline::Timeline;
use bailiwick::{App, Group, raw};
use bailiwick_benches::clients::{self, Load, p99};
use bailiwick_benches::followers::{self, PATIENCE, RateSet, Roster, check, rates};
use bailiwick_benches::school::{self, CourseId, Population, Seats, Subscribed};
use futures_util::StreamExt;
use tokio::task::JoinSet;

use crate::decisions;
use crate::measure::{Bench, Row, Sample};

const SPREAD_64: Load = Load::new(64, Population::SPREAD);

fn against_spread_64(
    bench: &Bench,
    unit: &'static str,
    ours: &dyn Fn() -> Result<Sample>,
) -> Result<Row> {
    bench.alternate(unit, ours, &[("our spread-64 alone", &|| decisions::ours(bench, SPREAD_64))])
}

pub fn projected(bench: &Bench) -> Result<Row> {
    against_spread_64(bench, "decisions/s", &|| {
        bench.with_app(
            App::builder()
                .projection::<Roster<0>>()
                .projection::<Roster<1>>()
                .projection::<Roster<2>>(),
            async |app| {
                let run = decisions::audited(&app, SPREAD_64).await?;
                futures_util::future::try_join3(
                    check::<Roster<0>>(&app),
                    check::<Roster<1>>(&app),
                    check::<Roster<2>>(&app),
                )
                .await
                .map(|_| run)
            },
        )
    })
}

pub fn idle_subscribers(bench: &Bench) -> Result<Row> {
    against_spread_64(bench, "decisions/s", &|| {
        bench.with_app(school::builder(), async |app| {
            let follow = |course| {
                app.subscribe(raw::Query::tag(&CourseId(course)))
                    .of::<Subscribed>()
                    .for_each(async |_| ())
            };
            let _subscribers: JoinSet<_> =
                (school::COURSES..school::COURSES + 1000).map(follow).collect();
            decisions::audited(&app, SPREAD_64).await
        })
    })
}

pub fn group(bench: &Bench) -> Result<Row> {
    const EVENTS: usize = 300_000;
    against_spread_64(bench, "acks or decisions/s", &|| {
        bench.with_app(App::builder().group(Group::<Subscribed>::new("jobs")), async |app| {
            school::fill(&app, Population::SPREAD.history(EVENTS)).await?;
            let start = Instant::now();
            clients::consume(&app, "jobs", 8).await.map(|()| Sample::since(start, EVENTS))
        })
    })
}

/// Jobs of an ordered group beside 5,000 parked keys, and beside none.
pub fn group_parked(bench: &Bench) -> Result<Row> {
    const EVENTS: usize = 100_000;
    let side = |parked: u32| {
        let group = Group::<Subscribed>::new("jobs").ordered_by::<CourseId>().attempts(1);
        bench.with_app(App::builder().group(group), async move |app| {
            let stuck = Population::SPREAD.history(parked as usize).zip(school::COURSES..);
            let stuck = stuck.map(|(event, id)| Subscribed { course: CourseId(id), ..event });
            school::fill(&app, stuck).await?;
            let consumer = app.consumer::<Subscribed>("jobs")?;
            for _ in 0..parked {
                consumer.next().await?.context("the app has closed")?.nack("stuck");
            }
            school::fill(&app, Population::SPREAD.history(EVENTS)).await?;
            let start = Instant::now();
            clients::consume(&app, "jobs", 8).await.map(|()| Sample::since(start, EVENTS))
        })
    };
    bench.alternate("acks/s", &|| side(5000), &[("ours with none parked", &|| side(0))])
}

/// From sending a command on an idle system to its receipt, or on to a view that shows it.
pub fn view_latency(bench: &Bench) -> Result<Row> {
    let side = |waits_for_view: bool| {
        bench.with_app(App::builder().projection::<Roster<0>>(), async move |app| {
            let (mut rng, mut latencies) = (fastrand::Rng::with_seed(1), Vec::new());
            for _ in 0..1500 {
                tokio::time::sleep(Duration::from_millis(1)).await;
                let (command, start) = (Population::SPREAD.command(&mut rng), Instant::now());
                let receipt = app.execute(command).await?;
                if waits_for_view {
                    let event = &receipt.events[0];
                    ensure!(
                        app.view::<Roster<0>>(&event.course).after(&receipt).await?.0
                            == u64::from(event.seat) + 1
                    );
                }
                latencies.push(start.elapsed());
            }
            Ok(Sample::of_p99(p99(latencies)))
        })
    };
    bench.alternate("per second of p99", &|| side(true), &[("our append alone", &|| side(false))])
}

/// The p99 of eight clients' small decisions, beside a model over a million events being loaded again and again.
pub fn overload(bench: &Bench) -> Result<Row> {
    const GIANT: CourseId = CourseId(u32::MAX);
    let side = |has_giant: bool| {
        bench.with_app(school::builder(), async move |app| {
            let giant =
                |event| Subscribed { course: GIANT, student: school::StudentId(u32::MAX), ..event };
            school::fill(&app, Population::SPREAD.history(1_000_000).map(giant)).await?;
            let (reader, head, mut loads) =
                (app.clone(), app.head().await?, JoinSet::<Result<()>>::new());
            if has_giant {
                loads.spawn(async move {
                    loop {
                        ensure!(reader.model::<Seats>(&GIANT).as_known(head).await?.0 == 1_000_000);
                    }
                });
            }
            let run = Load { duration: Duration::from_secs(2), ..Load::new(8, Population::SPREAD) }
                .execute(&app)
                .await?;
            loads.try_join_next().transpose()?.transpose()?;
            Ok(Sample::of_p99(run.p99))
        })
    };
    bench.alternate(
        "per second of p99",
        &|| side(true),
        &[("our small decisions alone", &|| side(false))],
    )
}

pub fn timeline_at(bench: &Bench) -> Result<Row> {
    const CHANGES: u32 = 10_000;
    let mut changes: Vec<_> = rates(0..CHANGES).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut changes);
    let mut timeline = Timeline::default();
    followers::record(&mut timeline, changes.iter().cloned());
    let side = |queries: u32, value_at: &dyn Fn(u32) -> Option<u32>| {
        let start = Instant::now();
        ensure!((0..queries).map(|query| query % CHANGES * 7919 % CHANGES).all(|day| value_at(
            black_box(day)
        ) == Some(
            day % 977
        )));
        Ok(Sample::since(start, queries as usize))
    };
    let naive = |day| {
        let mut due: Vec<_> = changes.iter().filter(|change| change.from <= day).collect();
        due.sort_by_key(|change| change.from);
        due.iter().fold(None, |_, change| Some(change.cents))
    };
    bench.alternate(
        "queries/s",
        &|| side(1_000_000, &|day| timeline.value_at(day)),
        &[("sort and fold", &|| side(2000, &naive))],
    )
}

/// A latest change, appended and then seen in a projection, after 100,000 changes and after 100.
pub fn timeline_latest(bench: &Bench) -> Result<Row> {
    let side = |changes: u32, added: u32| {
        let elapsed = Cell::new(Duration::ZERO);
        for _ in 0..5000 / added {
            elapsed.set(
                elapsed.get()
                    + bench.with_app(
                        App::builder().projection::<Timeline<RateSet>>(),
                        async move |app| {
                            let seen = async |day| {
                                app.view::<Timeline<RateSet>>(&())
                                    .current()
                                    .timeout(PATIENCE)
                                    .map(|rates| rates.value_at(day))
                                    .await
                            };
                            school::fill(&app, rates(0..changes)).await?;
                            seen(0).await?;
                            let start = Instant::now();
                            for change in rates(changes..changes + added) {
                                app.append([change.clone()], None).await?;
                                ensure!(seen(change.from).await? == Some(change.cents));
                            }
                            Ok(start.elapsed())
                        },
                    )?,
            );
        }
        Ok(Sample { per_second: 5000.0 / elapsed.get().as_secs_f64(), p99: None })
    };
    // The long one runs long enough to pay for storing its state.
    bench.alternate(
        "changes/s",
        &|| side(100_000, 5000),
        &[("our timeline of 100", &|| side(100, 250))],
    )
}
