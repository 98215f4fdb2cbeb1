//! One process goes through many flushes and merges, with keys, a projection and a group.
//!
//! Three things grow by design. The keys are kept for ever, and so their tables grow. The manifest
//! lists each table of the log. And a byte is merged once more whenever the store has tripled.

use std::time::{Duration, Instant};

use bailiwick::*;
use futures_util::future::join_all;
use serde::Serialize;

use super::rounds;
use crate::support::bank::{Account, Booked, bank};
use crate::support::child::has_run_alone;
use crate::support::files::{SMALL_FLUSHES, files, io_count, journals, open_files, proc_number};
use crate::support::log::{head, tag};
use crate::support::sums::{Sum, current};
use crate::support::{Place, soon, until};

const ACCOUNTS: u64 = 200;
const COMMANDS_A_ROUND: u64 = 16;
const NOTES_A_ROUND: u64 = 32;
const SAMPLED_READS: u64 = 200;
/// The store keeps at most 256 tables and 128 runs open, besides a few other files.
const MAX_DESCRIPTORS: usize = 400;

#[derive(Model, Debug, Clone, Default)]
#[model(events = Booked, by = Account)]
struct Total(i64);

impl Evolve for Total {
    fn evolve(&mut self, _: &Account, event: &Booked, _: &Recorded) {
        self.0 += event.amount;
    }
}

#[derive(Query, Serialize)]
#[query(total: Total = self.0)]
struct Deposit(Account);

impl Decider for Deposit {
    type Event = Booked;
    type Error = ();

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Booked>, ()> {
        state.total.0.checked_add(1).ok_or(())?;
        Ok(vec![Booked { account: self.0, amount: 1 }])
    }
}

/// The deposit with this number. The keys are scattered, as those of clients are.
async fn deposit(app: &App, number: u64) {
    let key = format!("{:x}", xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes()));
    let account = Account((number % ACCOUNTS) as u32);
    app.execute(Deposit(account)).idempotency_key(key).await.unwrap();
}

async fn work(app: &App, consumer: &Consumer<Booked>, round: u64) {
    let numbers = round * COMMANDS_A_ROUND..(round + 1) * COMMANDS_A_ROUND;
    join_all(numbers.map(|number| deposit(app, number))).await;
    let note = |number: u64| {
        let topic = (round * NOTES_A_ROUND + number) % ACCOUNTS;
        raw::Event::new("Note", [7; 1500]).tagged(tag(&topic.to_string()))
    };
    app.append((0..NOTES_A_ROUND).map(note), None).await.unwrap();
    for _ in 0..COMMANDS_A_ROUND {
        soon(consumer.next()).await.unwrap().unwrap().ack();
    }
}

/// Reads a tag's newest event and an event of any age, and repeats a command of any age.
async fn read(app: &App, number: u64, deposits: u64) {
    let query = raw::Query::tag(tag(&number.to_string()));
    assert_eq!(app.read(query).backwards().limit(1).await.unwrap().len(), 1);
    let position = Position(fastrand::u64(1..head(app).await));
    assert_eq!(app.read(raw::Query::all()).from(position).limit(1).await.unwrap().len(), 1);
    deposit(app, fastrand::u64(..deposits)).await;
}

/// What one stage of the soak ends with.
#[derive(Debug)]
struct Figures {
    flushes: u64,
    memory_kib: u64,
    descriptors: usize,
    index_runs: usize,
    metadata_bytes: u64,
    written_an_event: u64,
    bytes_a_read: u64,
    /// This is only shown, since it depends on the machine's load. `bytes_a_read` stands for it.
    median_read: Duration,
}

fn flushes(place: &Place) -> u64 {
    journals(place).into_iter().max().unwrap_or(1) - 1
}

/// The size of all files in the store's folders that are neither tables nor runs.
fn metadata_bytes(place: &Place) -> u64 {
    let mut files = files(format!("{}/bailiwick.db", place.location));
    files.extend(self::files(format!("{}/bailiwick.index", place.location)));
    files.retain(|file| !file.parent().unwrap().ends_with("tables"));
    files.retain(|file| file.extension().is_none_or(|extension| extension != "run"));
    files.iter().flat_map(|file| file.metadata()).map(|metadata| metadata.len()).sum()
}

async fn measure(app: &App, place: &Place, deposits: u64, written_an_event: u64) -> Figures {
    let read_before = io_count("self", "rchar");
    let mut times = Vec::new();
    for number in 0..SAMPLED_READS {
        let start = Instant::now();
        read(app, number, deposits).await;
        times.push(start.elapsed());
    }
    times.sort();
    Figures {
        flushes: flushes(place),
        bytes_a_read: (io_count("self", "rchar") - read_before) / SAMPLED_READS,
        memory_kib: proc_number("/proc/self/status", "RssAnon"),
        descriptors: open_files(&place.location).len(),
        index_runs: files(format!("{}/bailiwick.index", place.location)).len(),
        metadata_bytes: metadata_bytes(place),
        written_an_event,
        median_read: times[times.len() / 2],
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_costs_of_a_process_stay_flat_as_it_ages() {
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let place = Place::directory();
    let app = place.open(bank().projection::<Sum>().group(Group::<Booked>::new("jobs"))).await;
    let consumer = app.consumer::<Booked>("jobs").unwrap();
    let mut round = 0;
    let mut stages = Vec::new();
    for stage in 1..=rounds(3, 10) {
        let written_before = io_count("self", "wchar");
        let head_before = head(&app).await;
        while flushes(&place) < stage * rounds(25, 200) {
            work(&app, &consumer, round).await;
            round += 1;
        }
        until(async || !app.status().await.unwrap().is_compacting).await;
        let written = io_count("self", "wchar") - written_before;
        let events = head(&app).await - head_before;
        let figures = measure(&app, &place, round * COMMANDS_A_ROUND, written / events).await;
        println!("{figures:?}");
        stages.push(figures);
    }

    // The caches fill during the first stage.
    let young = &stages[1];
    for old in &stages[2..] {
        assert!(old.memory_kib < young.memory_kib * 3 / 2 + (8 << 10), "{old:?}");
        assert!(old.descriptors <= MAX_DESCRIPTORS && old.index_runs <= 16, "{old:?}");
        assert!(old.metadata_bytes < (16 << 10) + 256 * old.flushes, "{old:?}");
        assert!(old.written_an_event < 3 * young.written_an_event, "{old:?}");
        assert!(old.bytes_a_read < 2 * young.bytes_a_read, "{old:?}");
    }
    let oldest = stages.last().unwrap();
    println!("{} flushes, and then a read takes {:?}", oldest.flushes, oldest.median_read);
    let deposits = (round * COMMANDS_A_ROUND).div_ceil(ACCOUNTS);
    assert_eq!(current::<Sum>(&app, &Account(0)).await, Sum(deposits as i64));
    app.inspector().verify(|_, _| {}).await.unwrap();
    app.shutdown().await.unwrap();
}
