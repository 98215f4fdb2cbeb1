//! An app stays within half as much again as the formula in `docs/operations.md`. Each test runs in
//! a child process, whose resident size is its own.

use bailiwick::*;
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::support::bank::Account;
use crate::support::child::{self, Child};
use crate::support::{PATIENCE, Place, refusal};

const MIB: usize = 1 << 20;
const MODEL_CACHE: usize = 32 * MIB;
const WINDOW: usize = 16;

/// The formula for the app of [`work`], in two parts: what stays, and what only a burst takes.
fn stated_bytes(event: usize, place: &Place) -> [usize; 2] {
    let is_postgres = place.location.starts_with("postgres");
    let page = MIB + event;
    let store = if is_postgres { 16 * MIB } else { 192 * MIB };
    let projection = 32 * MIB + 3 * page;
    let group = WINDOW * event + 3 * page;
    let subscription = 3 * page;
    let commands = 4096 * 1024 + 64 * MIB;
    let load = page.min(512 * event) * if is_postgres { 2 } else { 1 };
    let loads = 32 * MIB + 144 * load;
    [MODEL_CACHE + store + projection + group + subscription, commands + loads]
}

#[derive(Event, Serialize, Deserialize)]
struct Filed(#[tag] Account, String);

/// It keeps all that it is fed.
#[derive(Model, Default)]
#[model(events = Filed, by = Account)]
struct Folder(Vec<String>);

impl Evolve for Folder {
    fn evolve(&mut self, _: &Account, event: &Filed, _: &Recorded) {
        self.0.push(event.1.clone());
    }
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Count(usize);

impl Projection for Count {
    const NAME: &str = "count";
    type Event = Filed;
    type Key = Account;

    fn keys(event: &Filed, _: &Recorded) -> impl IntoIterator<Item = Account> {
        [event.0]
    }

    fn step(&mut self, _: &Account, _: &Filed, _: &Recorded) -> Result<(), BoxError> {
        self.0 += 1;
        Ok(())
    }
}

/// Emits events that are far larger than itself.
#[derive(Query)]
#[query()]
struct File(Account, Load);

impl Decider for File {
    type Event = Filed;
    type Error = ();

    fn decide(&self, _: State<'_, Self>, _: &Context) -> Result<Vec<Filed>, ()> {
        let Self(account, load) = *self;
        Ok((0..load.events_each).map(|_| Filed(account, "x".repeat(load.event_bytes))).collect())
    }
}

/// Is refused with the number of an account's events.
#[derive(Query)]
#[query(folder: Folder = self.0)]
struct Inspect(Account);

impl Decider for Inspect {
    type Event = Filed;
    type Error = usize;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Filed>, usize> {
        Err(state.folder.0.len())
    }
}

#[derive(Clone, Copy)]
struct Load {
    commands: u32,
    events_each: usize,
    event_bytes: usize,
    /// Whether the callers make the events, and so hold them all at once.
    is_appended: bool,
}

/// Sends all commands at once, then loads all models at once, and then reads the log.
async fn work(location: &str, load: Load) -> App {
    let builder = App::builder()
        .model_cache(MODEL_CACHE as u64)
        .projection::<Count>()
        .group(Group::<Filed>::new("unserved").window(WINDOW));
    let app = builder.open(location).await.unwrap();
    let accounts = || (0..load.commands).map(Account);
    // All commands are made before the first is sent.
    let write = |account| {
        if load.is_appended {
            let append = app.append([Filed(account, "x".repeat(load.event_bytes))], None);
            async { drop(append.await.unwrap()) }.boxed()
        } else {
            let command = app.execute(File(account, load));
            async { drop(command.await.unwrap()) }.boxed()
        }
    };
    let writes: Vec<_> = accounts().map(write).collect();
    let send = |write: BoxFuture<'static, ()>| tokio::spawn(write.map(|()| child::say("working")));
    try_join_all(writes.into_iter().map(send)).await.unwrap();

    let inspections = accounts().map(|account| {
        let inspection = app.execute(Inspect(account));
        tokio::spawn(async move {
            assert_eq!(refusal(inspection.await), load.events_each);
            child::say("working");
        })
    });
    try_join_all(inspections).await.unwrap();

    let head = app.head().await.unwrap();
    let mut subscription = app.subscribe(raw::Query::all());
    while subscription.try_next().await.unwrap().unwrap().position < head {
        child::say("working");
    }
    let last = Account(load.commands - 1);
    let count = app.view::<Count>(&last).after(head).timeout(PATIENCE).await.unwrap();
    assert_eq!(count.0, load.events_each);
    app
}

/// A size in `/proc/self/status`, in bytes.
fn own_size(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
}

/// Sizes in MiB.
#[derive(Debug)]
struct Sizes {
    stated: usize,
    stated_when_idle: usize,
    peak: usize,
    idle: usize,
}

/// Runs the load in a child with these environment variables. In that child, it gives `None`.
async fn measure(load: Load, environment: &[&str]) -> Option<Sizes> {
    if let Some(arguments) = child::role() {
        let [at_start, heap_at_start] = ["VmRSS:", "RssAnon:"].map(own_size);
        let _app = work(&arguments[0], load).await;
        let peak = own_size("VmHWM:") - at_start;
        // The pages of the test's own code vary by tens of MiB, and are nothing that it could give back.
        let idle = own_size("RssAnon:") - heap_at_start;
        child::say(format_args!("{peak} {idle}"));
        return None;
    }
    let place = Place::new();
    let said = Child::spawn_under(environment, &[&place.location]).rest().await;
    let (peak, idle) = said.last().unwrap().split_once(' ').expect("the child has failed");
    let [peak, idle] = [peak, idle].map(|bytes| bytes.parse::<usize>().unwrap() / MIB);
    let [lasting, burst] = stated_bytes(load.event_bytes, &place).map(|bytes| bytes / MIB);
    let sizes = Sizes { stated: lasting + burst, stated_when_idle: lasting, peak, idle };
    println!("{sizes:?}");
    Some(sizes)
}

fn is_long() -> bool {
    std::env::var_os("BAILIWICK_LONG").is_some()
}

const MEGABYTES: Load =
    Load { commands: 1000, events_each: 1, event_bytes: 1_000_000, is_appended: false };

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn small_events_take_the_stated_memory() {
    let events_each = if is_long() { 250 } else { 25 };
    let load = Load { commands: 4000, events_each, event_bytes: 100, is_appended: false };
    let Some(sizes) = measure(load, &[]).await else { return };
    assert!(sizes.peak <= sizes.stated * 3 / 2, "{sizes:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn events_of_a_megabyte_take_the_stated_memory() {
    let Some(sizes) = measure(MEGABYTES, &[]).await else { return };
    assert!(sizes.peak <= sizes.stated * 3 / 2, "{sizes:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_burst_of_commands_of_a_megabyte_is_not_multiplied_and_is_given_back() {
    let load = Load { is_appended: true, ..MEGABYTES };
    // By default glibc keeps freed blocks of this size, which would hide what the app has freed.
    let Some(sizes) = measure(load, &["MALLOC_MMAP_THRESHOLD_=131072"]).await else { return };
    let held_by_callers = load.commands as usize * load.event_bytes / MIB;
    assert!(sizes.peak <= sizes.stated * 3 / 2 + held_by_callers, "{sizes:?}");
    assert!(sizes.idle <= sizes.stated_when_idle * 3 / 2, "{sizes:?}");
}
