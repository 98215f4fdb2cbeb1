//! Random appends, reads and reopens, against a plain list.

use bailiwick::raw::{Condition, Event, Query};
use bailiwick::{App, Position};
use fastrand::Rng;

use crate::support::bank::{A, Book, balance, bank};
use crate::support::log::{head, outgrow_memory, tag};
use crate::support::{Place, assert_mentions, refusal, until};

const NAMES: [&str; 4] = ["W", "X", "Y", "Z"];

/// The items of a query: names, and tags by number.
#[derive(Debug)]
struct Items(Vec<(Vec<&'static str>, Vec<u32>)>);

/// Low numbers are common and high ones rare, so that lists of postings differ in length.
fn some_tags(rng: &mut Rng) -> Vec<u32> {
    (0..rng.usize(..4)).map(|_| rng.u32(..64) >> rng.u32(..7)).collect()
}

impl Items {
    fn random(rng: &mut Rng) -> Self {
        let count = rng.usize(1..4);
        let item = |_| (NAMES.into_iter().filter(|_| rng.u8(..3) == 0).collect(), some_tags(rng));
        Self((0..count).map(item).collect())
    }

    fn query(&self) -> Query {
        let item = |(names, tags): &(Vec<&str>, Vec<u32>)| {
            tags.iter().map(|n| tag(&n.to_string())).fold(Query::types(names), Query::tagged)
        };
        self.0.iter().map(item).reduce(Query::or).unwrap()
    }

    fn matches(&self, (event, own): &(Event, Vec<u32>)) -> bool {
        self.0.iter().any(|(names, tags)| {
            (names.is_empty() || names.contains(&event.name()))
                && tags.iter().all(|tag| own.contains(tag))
        })
    }
}

struct Run {
    seed: u64,
    rng: Rng,
    place: Place,
    app: App,
    list: Vec<(Event, Vec<u32>)>,
    /// The appends that have a key, each with the position of its last event, which is that key.
    appends: Vec<(Vec<Event>, u64)>,
}

impl Run {
    async fn new(seed: u64) -> Self {
        let place = Place::new();
        let app = place.open(bank()).await;
        Self { seed, rng: Rng::with_seed(seed), place, app, list: vec![], appends: vec![] }
    }

    fn matching(&self, items: &Items, from: u64, to: u64) -> Vec<(u64, &Event)> {
        let within = (1..).zip(&self.list).filter(|(position, _)| (from..=to).contains(position));
        within.filter(|(_, entry)| items.matches(entry)).map(|(at, entry)| (at, &entry.0)).collect()
    }

    fn position(&mut self) -> u64 {
        self.rng.u64(..self.list.len() as u64 + 3)
    }

    async fn append(&mut self, count: usize, size: usize, is_conditional: bool) {
        let rng = &mut self.rng;
        let entry = |_| {
            let (event, tags) =
                (Event::new(NAMES[rng.usize(..4)], vec![rng.u8(..); size]), some_tags(rng));
            (tags.iter().map(|n| tag(&n.to_string())).fold(event, Event::tagged), tags)
        };
        let entries: Vec<_> = (0..count).map(entry).collect();
        let events: Vec<_> = entries.iter().map(|(event, _)| event.clone()).collect();
        let (items, after) = (Items::random(&mut self.rng), self.position());
        let condition = Condition::none_match(items.query()).after(Position(after));
        let conflict = self.matching(&items, after + 1, u64::MAX).last().map(|(at, _)| *at);
        let end = (self.list.len() + count) as u64;
        let append = self.app.append(events.clone(), is_conditional.then_some(condition));
        // Digesting megabytes takes long in a debug build.
        let is_keyed = size < 1000;
        let result = if is_keyed { append.idempotency_key(end.to_string()) } else { append }.await;
        match conflict.filter(|_| is_conditional) {
            Some(last) => assert_eq!(refusal(result).position.0, last, "seed {}", self.seed),
            None => {
                assert_eq!(result.unwrap().position.0, end, "seed {}", self.seed);
                self.list.extend(entries);
                self.appends.extend(is_keyed.then_some((events, end)));
            }
        }
    }

    async fn repeat(&mut self) {
        if let Some((events, end)) = self.rng.choice(&self.appends) {
            let repeat = self.app.append(events.clone(), None).idempotency_key(end.to_string());
            assert_eq!(repeat.await.unwrap().position.0, *end, "seed {}", self.seed);
        }
    }

    async fn read(&mut self) {
        let (items, backwards) = (Items::random(&mut self.rng), self.rng.bool());
        let from = if self.rng.bool() { 0 } else { self.position() };
        let to = if self.rng.bool() { u64::MAX } else { self.position() };
        let limit = if self.rng.bool() { usize::MAX } else { self.rng.usize(..20) };
        let read = self.app.read(items.query()).from(Position(from)).to(Position(to)).limit(limit);
        let found = if backwards { read.backwards() } else { read }.await.unwrap();
        let mut expected = self.matching(&items, from, to);
        if backwards {
            expected.reverse();
        }
        expected.truncate(limit);
        let found = found.iter().map(|(event, recorded)| (recorded.position().0, event));
        let seed = self.seed;
        assert!(found.eq(expected), "seed {seed}: {items:?} {from}..={to} {backwards} {limit}");
    }

    async fn reopen(&mut self) {
        self.app.shutdown().await.unwrap();
        self.app = self.place.open(bank()).await;
    }

    async fn steps(&mut self, count: usize) {
        for _ in 0..count {
            let (events, size) = (self.rng.usize(1..6), self.rng.usize(..200));
            match self.rng.u8(..10) {
                0..2 => self.append(events, size, false).await,
                2..5 => self.append(events, size, true).await,
                5 => self.repeat().await,
                _ => self.read().await,
            }
            assert_eq!(head(&self.app).await, self.list.len() as u64);
        }
    }
}

#[tokio::test]
async fn the_log_acts_as_a_list_across_reopens() {
    for seed in 0..4 {
        let mut run = Run::new(seed).await;
        for _ in 0..4 {
            run.steps(100).await;
            run.reopen().await;
        }
    }
}

/// The embedded store moves each 80 MiB from memory to its tables, and then copies records into the
/// index and merges that.
#[tokio::test]
async fn the_log_acts_as_a_list_once_it_has_outgrown_memory() {
    let mut run = Run::new(4).await;
    run.app.execute(Book(A, 7)).await.unwrap();
    let typed = run.app.read(Query::all()).await.unwrap().remove(0).0;
    run.list.push((typed, Vec::new()));
    for events in [2000, 4000, 9000] {
        run.append(events, 150, false).await;
        outgrow_memory(&run.app).await.into_iter().for_each(|event| run.list.push((event, vec![])));
        run.steps(40).await;
        run.reopen().await;
        run.steps(20).await;
    }
    until(async || !run.app.status().await.unwrap().is_compacting).await;
    for _ in 0..2 {
        run.steps(100).await;
        run.reopen().await;
    }
    assert_eq!(run.app.inspector().verify(|_, _| {}).await.unwrap().0, run.list.len() as u64);
    assert_eq!(balance(&run.app, A).await, 7);
    run.app.shutdown().await.unwrap();
    let forgotten = App::builder().open(&run.place.location).await.unwrap_err();
    assert_mentions(forgotten, &["`Booked` version 1 is stored"]);
}
