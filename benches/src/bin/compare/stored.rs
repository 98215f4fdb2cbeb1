//! Workloads on stores that hold two million events, and the one that fills them.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use bailiwick::{App, Builder, Event, raw};
use bailiwick_benches::clients::Load;
use bailiwick_benches::followers::{self, Counting, Enrolled, Rosters};
use bailiwick_benches::school::{self, Audit, CourseId, Population, Seats, Subscribed};
use futures_util::TryStreamExt;
use tempfile::TempDir;
use tephra::{Position, Query, QueryItem, Tags};

use crate::measure::{Bench, Row, Sample};
use crate::tephra_peer::{self, Style, Tephra};

const EVENTS: usize = 2_000_000;

fn history() -> impl Iterator<Item = Subscribed> {
    Population::LARGE.history(EVENTS)
}

/// A store that has been filled, left to finish its background work, closed and opened again.
fn ours<E: Event>(
    bench: &Bench,
    events: impl Iterator<Item = E>,
    builder: Builder,
) -> Result<(App, TempDir)> {
    let directory = bench.directory()?;
    bench.block_on(async {
        let app = App::builder().events::<E>().open(directory.path()).await?;
        school::fill(&app, events).await?;
        school::settle(&app).await?;
        app.shutdown().await?;
        Ok((builder.open(directory.path()).await?, directory))
    })
}

fn peer(bench: &Bench) -> Result<(Tephra, TempDir)> {
    let directory = bench.directory()?;
    Tephra::open(directory.path())?.fill(history())?;
    Ok((Tephra::open(directory.path())?, directory))
}

fn timed_replay<P: Counting>(bench: &Bench, app: &App) -> Result<Sample> {
    bench.block_on(async {
        followers::check::<P>(app).await?;
        let start = Instant::now();
        followers::replay::<P>(app).await?;
        let sample = Sample::since(start, EVENTS);
        followers::check::<P>(app).await.map(|()| sample)
    })
}

/// The peer always folds into a plain list, as `Rosters` does.
pub fn replay<P: Counting>(bench: &Bench) -> Result<Row> {
    let ((app, _ours), (tephra, _theirs)) =
        (ours(bench, history(), App::builder().projection::<P>())?, peer(bench)?);
    let fold = || {
        let (start, mut rosters) = (Instant::now(), Rosters::default());
        tephra.read(&Query::all(), |event| {
            rosters.count(&event);
            Ok(())
        })?;
        ensure!(rosters.total() == EVENTS as u64);
        Ok(Sample::since(start, EVENTS))
    };
    bench.alternate("events/s", &|| timed_replay::<P>(bench, &app), &[("tephra", &fold)])
}

pub fn replay_upcast(bench: &Bench) -> Result<Row> {
    let builder = || App::builder().projection::<Rosters>();
    let (upcast, _one) =
        ours(bench, history().map(Enrolled::from), builder().schema(followers::two_upcasts()))?;
    let (plain, _other) = ours(bench, history(), builder())?;
    bench.block_on(school::settle(&upcast))?;
    bench.alternate(
        "events/s",
        &|| timed_replay::<Rosters>(bench, &upcast),
        &[("our plain replay", &|| timed_replay::<Rosters>(bench, &plain))],
    )
}

pub fn catch_up(bench: &Bench) -> Result<Row> {
    let ((app, _ours), (tephra, _theirs)) =
        (ours(bench, history(), school::builder())?, peer(bench)?);
    let ours = async || {
        let (start, mut audit, mut batches) = (
            Instant::now(),
            Audit::new(Population::LARGE),
            app.subscribe(raw::Query::all()).of::<Subscribed>(),
        );
        while let Some(batch) = batches.try_next().await? {
            batch.events.iter().try_for_each(|(event, _)| audit.event(event))?;
            if batch.is_caught_up {
                break;
            }
        }
        audit.finish(EVENTS as u64).map(|()| Sample::since(start, EVENTS))
    };
    let theirs = || {
        let (start, mut audit) = (Instant::now(), Audit::new(Population::LARGE));
        let mut subscription = tephra.handle.subscribe(Query::all(), Position::ZERO);
        while subscription.position() < tephra.handle.head() {
            subscription
                .poll_batch()?
                .iter()
                .try_for_each(|(_, event)| audit.event(&postcard::from_bytes(event.data())?))?;
        }
        audit.finish(EVENTS as u64).map(|()| Sample::since(start, EVENTS))
    };
    bench.alternate("events/s", &|| bench.block_on(ours()), &[("tephra", &theirs)])
}

/// One load after another, each of a course that has not been asked for before.
pub fn cold(bench: &Bench) -> Result<Row> {
    const LOADS: u32 = 1000;
    let ((app, _ours), (tephra, _theirs)) =
        (ours(bench, history(), school::builder())?, peer(bench)?);
    let mut seats = vec![0; Population::LARGE.courses as usize];
    history().for_each(|event| seats[event.course.0 as usize] += 1);
    let courses = |next: &Cell<u32>| {
        (next.replace(next.get() + LOADS)..next.get())
            .map(|index| index * 7919 % Population::LARGE.courses)
    };
    let (our_next, their_next) = (Cell::new(0), Cell::new(0));
    let ours = || {
        let (app, courses, start) = (app.clone(), courses(&our_next), Instant::now());
        let counts = bench.spawn(async move {
            let mut counts = Vec::new();
            for course in courses {
                counts.push((course, app.model::<Seats>(&CourseId(course)).await?.0));
            }
            Ok(counts)
        })?;
        ensure!(counts.iter().all(|(course, count)| seats[*course as usize] == *count));
        Ok(Sample::since(start, LOADS as usize))
    };
    let theirs = || {
        let start = Instant::now();
        for course in courses(&their_next) {
            let (query, mut count) = (
                Query::item(QueryItem::with_tags(Tags::new([tephra_peer::course_tag(course)?])?)),
                0,
            );
            tephra.read(&query, |_| {
                count += 1;
                Ok(())
            })?;
            ensure!(seats[course as usize] == count);
        }
        Ok(Sample::since(start, LOADS as usize))
    };
    bench.alternate("loads/s", &ours, &[("tephra", &theirs)])
}

/// Both caches hold a tenth of the models.
pub fn aged(bench: &Bench) -> Result<Row> {
    let models = (Population::LARGE.courses + Population::LARGE.students) as usize / 10;
    let builder = school::builder().model_cache(models as u64 * school::MODEL_BYTES);
    let ((app, _ours), (tephra, _theirs)) = (ours(bench, history(), builder)?, peer(bench)?);
    let (our_events, their_events) = (Cell::new(EVENTS as u64), Cell::new(EVENTS as u64));
    let load = |events: &Cell<u64>| Load {
        seed: events.get(),
        ..Load::new(64, Population { is_skewed: true, ..Population::LARGE })
    };
    let count = |events: &Cell<u64>, run: bailiwick_benches::clients::Run| {
        events.set(events.get() + run.decisions);
        run.into()
    };
    let theirs = |style: Style| {
        Ok(count(
            &their_events,
            bench.block_on(tephra.run(load(&their_events), style.with_room_for(models)))?,
        ))
    };
    let row = bench.alternate_with_each(
        "decisions/s",
        &|| Ok(count(&our_events, bench.block_on(load(&our_events).execute(&app))?)),
        &Style::ALL,
        theirs,
    )?;
    bench.block_on(Audit::new(Population::LARGE).app(&app, our_events.get()))?;
    tephra.audit(Population::LARGE, their_events.get()).map(|()| row)
}

/// The space that the files below a path take on the disk.
fn disk_bytes(path: &Path) -> Result<u64> {
    let own = std::os::unix::fs::MetadataExt::blocks(&path.metadata()?) * 512;
    if path.is_file() {
        Ok(own)
    } else {
        path.read_dir()?.map(|entry| disk_bytes(&entry?.path())).sum()
    }
}

/// Appends of 1,000 events, one after another, with over 500,000 distinct tags.
pub fn bulk(bench: &Bench) -> Result<Row> {
    let (events, bytes): (Vec<_>, _) = (history().collect(), RefCell::new([0.0; 2]));
    let settled = Cell::new(0.0);
    let ours = || {
        let (directory, events) = (bench.directory()?, events.clone());
        let app = bench.block_on(school::builder().open(directory.path()))?;
        let (start, filled) = (Instant::now(), app.clone());
        bench.spawn(async move { school::fill(&filled, events.into_iter()).await })?;
        let sample = Sample::since(start, EVENTS);
        bench.block_on(school::settle(&app))?;
        settled.set(start.elapsed().as_secs_f64());
        bench.block_on(Audit::new(Population::LARGE).app(&app, EVENTS as u64))?;
        bench.block_on(app.shutdown())?;
        bytes.borrow_mut()[0] = disk_bytes(directory.path())? as f64 / EVENTS as f64;
        Ok(sample)
    };
    let theirs = || {
        let (directory, events) = (bench.directory()?, events.clone());
        let (tephra, start) = (Tephra::open(directory.path())?, Instant::now());
        tephra.fill(events.into_iter())?;
        let sample = Sample::since(start, EVENTS);
        tephra.audit(Population::LARGE, EVENTS as u64)?;
        drop(tephra);
        bytes.borrow_mut()[1] = disk_bytes(directory.path())? as f64 / EVENTS as f64;
        Ok(sample)
    };
    let mut row = bench.alternate("events/s", &ours, &[("tephra", &theirs)])?;
    row.extra.extend(
        ["ours_bytes_per_event", "peer_bytes_per_event"].into_iter().zip(bytes.into_inner()),
    );
    row.extra.push(("ours_seconds_until_compacted", settled.get()));
    Ok(row)
}
