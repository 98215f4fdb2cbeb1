//! Times everything on one large store: `scale EVENTS`. Filling it, using it, importing its
//! backup and setting timers are a process each, so that none counts the memory of another.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use axum::body::{Body, to_bytes};
use bailiwick::console::{self, Access};
use bailiwick::{App, Recorded, Timer, Timestamp, ops, raw};
use bailiwick_benches::clients::Load;
use bailiwick_benches::school::{self, CourseId, Population, Seats, Subscribe, Subscribed};
use bailiwick_benches::stages::timed;
use futures_util::StreamExt;
use tower::ServiceExt;

/// 100 events a course and 4 a student, at every size.
fn population(events: u64) -> Population {
    Population { courses: (events / 100) as u32, students: (events / 4) as u32, is_skewed: false }
}

/// A timer per event, none of which is ever due.
struct Reminder;

impl Timer for Reminder {
    const NAME: &str = "reminder";
    type Event = Subscribed;
    type Key = CourseId;
    type Command = Subscribe;

    fn due(event: &Subscribed, _: &Recorded) -> Option<Timestamp> {
        Timestamp::from_second((1 << 34) + i64::from(event.student.0)).ok()
    }

    fn command(course: &CourseId, event: &Subscribed) -> Subscribe {
        Subscribe { course: *course, student: event.student, note: String::new() }
    }
}

async fn pages(app: &App, middle: u64) -> Result<()> {
    let router = console::router(app, Access::guarded_by_host());
    let time = app.json(bailiwick::Position(middle)).await?["recorded"]
        .as_str()
        .context("no time")?
        .to_owned();
    let filters = [
        "/",
        "/?tag=course:77",
        "/?type=Subscribed",
        "/?correlation=none",
        &format!("/?to={middle}"),
        &format!("/?before={time}"),
    ];
    for path in filters.into_iter().chain(["/types", "/projections", "/groups"]) {
        timed(&format!("console {path}"), 1, async {
            let response =
                router.clone().oneshot(axum::http::Request::get(path).body(Body::empty())?).await?;
            ensure!(response.status().is_success());
            Ok(to_bytes(response.into_body(), usize::MAX).await?)
        })
        .await?;
    }
    Ok(())
}

/// Brings files into the page cache, as far as they fit.
fn read_through(path: &Path) -> Result<()> {
    if path.is_dir() {
        return path.read_dir()?.try_for_each(|entry| read_through(&entry?.path()));
    }
    std::io::copy(&mut std::fs::File::open(path)?, &mut std::io::sink())?;
    Ok(())
}

async fn fill(store: &Path, events: u64) -> Result<()> {
    let app = school::builder().open(store).await?;
    timed("fill", events, school::fill(&app, population(events).history(events as usize))).await?;
    timed("compaction after that", events, school::settle(&app)).await?;
    Ok(app.shutdown().await?)
}

async fn cold_loads(what: &str, store: &Path, events: u64, first: u32) -> Result<()> {
    const LOADS: u32 = 5000;
    let app = timed("open", 1, async { Ok(school::builder().open(store).await?) }).await?;
    let courses = (first..).step_by(2).map(|index| index * 7919 % population(events).courses);
    let (courses, loading) = (Vec::from_iter(courses.take(LOADS as usize)), app.clone());
    let loads = async move {
        for course in courses {
            ensure!(loading.model::<Seats>(&CourseId(course)).await?.0 > 0);
        }
        Ok(())
    };
    timed(what, LOADS.into(), async { tokio::spawn(loads).await? }).await?;
    Ok(app.shutdown().await?)
}

async fn serve(store: &Path, backup: &Path, events: u64) -> Result<()> {
    cold_loads("cold loads, files as the fill left them", store, events, 0).await?;
    read_through(store)?;
    cold_loads("cold loads, files in the page cache", store, events, 1).await?;
    let app = school::builder().open(store).await?;
    // The keys in use are as many at every size, as in a service whose history grows.
    let load = Load { duration: std::time::Duration::MAX, ..Load::new(64, Population::SPREAD) };
    let mut stalled = app.subscribe(raw::Query::all()).of::<Subscribed>();
    stalled.next().await.transpose()?;
    timed("spread-64 from a cold cache", load.decisions, load.execute(&app)).await?;
    timed(
        "spread-64, with a stalled subscriber",
        load.decisions,
        Load { seed: 1, ..load }.execute(&app),
    )
    .await?;
    pages(&app, events / 2).await?;
    let (inspector, head) = (app.inspector(), app.head().await?.0);
    timed("verify", head, async { Ok(inspector.verify(|_, _| {}).await?) }).await?;
    timed("export", head, async { Ok(inspector.export(backup, |_, _| {}).await?) }).await?;
    Ok(app.shutdown().await?)
}

async fn timers(store: &Path) -> Result<()> {
    let app = school::builder().timer::<Reminder>().open(store).await?;
    for million in 1..=2 {
        timed(&format!("setting timers, up to {million} million"), 1_000_000, async {
            school::fill(&app, Population::SPREAD.history(1_000_000)).await?;
            while app.group(Reminder::NAME)?.status().await?.timers < million * 1_000_000 {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            Ok(())
        })
        .await?;
    }
    Ok(app.shutdown().await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let events: u64 = arguments
        .get(1)
        .and_then(|events| events.parse().ok())
        .filter(|events| *events >= 1_000_000)
        .context("usage: scale EVENTS, of which at least 1000000")?;
    if let [_, _, part, directory] = &arguments[..] {
        let path = |name| Path::new(directory).join(name);
        let import = async { Ok(ops::import(path("copy"), path("backup"), |_, _| {}).await?) };
        return match &**part {
            "fill" => fill(&path("store"), events).await,
            "serve" => serve(&path("store"), &path("backup"), events).await,
            "import" => timed("import", events, import).await.map(drop),
            _ => timers(&path("timers")).await,
        };
    }
    let directory = tempfile::TempDir::with_prefix_in(
        "scale-",
        concat!(env!("CARGO_MANIFEST_DIR"), "/../target"),
    )?;
    for part in ["fill", "serve", "import", "timers"] {
        let mut child = Command::new(std::env::current_exe()?);
        ensure!(child.args([&arguments[1], part]).arg(directory.path()).status()?.success());
    }
    Ok(())
}
