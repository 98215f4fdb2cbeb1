//! The projections that a release can have.
//!
//! Each variant is a Rust type of its own, as it would be in an executable of its own. To add one,
//! add a line to `variants!`. To read it in a new way, extend [`read`] and [`Variant::fold`] alike.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bailiwick::*;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::domain::{ACCOUNTS, Deposited, Entry, Line, Lines, Selection};
use crate::support::bank::Account;

/// All the states of a projection.
type States = BTreeMap<u32, Vec<i64>>;

/// Gives the keys that a state has in an index.
type IndexKeys = fn(&[i64]) -> Vec<i64>;

/// What is read of a projection.
#[derive(Debug, PartialEq)]
pub struct Rows {
    states: States,
    /// The keys of the rows in the order of its index, if it has one.
    indexed: Vec<u32>,
}

/// What the product and the oracle both fold by.
#[derive(Debug, Clone, Copy)]
pub struct Fold {
    pub name: &'static str,
    pub former_name: Option<&'static str>,
    version: u32,
    only: Option<Account>,
    keys: fn(Line) -> Vec<u32>,
    /// The number that `step` appends to a state. A list shows an event that is repeated or late.
    step: fn(Line) -> i64,
    removes: fn(&[i64]) -> bool,
    index: Option<IndexKeys>,
    /// The variant whose row for the next account is looked up. Its sum is appended too.
    looks_up: Option<usize>,
}

const BASE: Fold = Fold {
    name: "trail",
    former_name: None,
    version: 1,
    only: None,
    keys: |line| vec![line.account.0],
    step: |line| line.amount,
    removes: |_| false,
    index: None,
    looks_up: None,
};

const BY_SUM: Fold = Fold { index: Some(|trail| vec![trail.iter().sum()]), ..BASE };

fn next_account(line: Line) -> u32 {
    (line.account.0 + 1) % ACCOUNTS
}

#[derive(Debug)]
pub struct Variant {
    pub label: &'static str,
    pub fold: Fold,
    has_withdrawals: bool,
    pub register: fn(Builder) -> Builder,
    pub read: fn(&App, Duration) -> BoxFuture<'_, Result<Rows, Error>>,
}

impl Variant {
    /// The name that it first had. A release has one variant at most for each.
    pub fn family(&self) -> &'static str {
        self.fold.former_name.unwrap_or(self.fold.name)
    }

    /// The rows that these lines must give.
    pub fn fold(&self, lines: impl Iterator<Item = Line>) -> Rows {
        let mut states = States::new();
        let mut looked_up = States::new();
        for line in lines {
            let sum = self.fold.looks_up.and_then(|other| {
                VARIANTS[other].step(&mut looked_up, line, None);
                looked_up.get(&next_account(line)).map(|trail| trail.iter().sum())
            });
            self.step(&mut states, line, sum);
        }
        let lowest_key = |(key, trail): (&u32, &Vec<i64>)| {
            Some((self.fold.index?(trail).into_iter().min()?, *key))
        };
        let indexed = BTreeSet::from_iter(states.iter().filter_map(lowest_key));
        Rows { states, indexed: indexed.into_iter().map(|(_, key)| key).collect() }
    }

    fn step(&self, states: &mut States, line: Line, looked_up: Option<i64>) {
        let selection = Selection { has_withdrawals: self.has_withdrawals, only: self.fold.only };
        for key in (self.fold.keys)(line).into_iter().filter(|_| selection.admits(&line)) {
            let trail = states.entry(key).or_default();
            trail.push((self.fold.step)(line));
            trail.extend(looked_up);
            if (self.fold.removes)(trail) {
                states.remove(&key);
            }
        }
    }
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Trail<const VARIANT: usize>(Vec<i64>);

struct TrailIndex<const VARIANT: usize>;

impl<const VARIANT: usize> Index for TrailIndex<VARIANT>
where
    Trail<VARIANT>: Projection<Key = u32>,
{
    const NAME: &str = "index";
    type Of = Trail<VARIANT>;
    type Key = i64;

    fn keys(_: &u32, trail: &Trail<VARIANT>) -> impl IntoIterator<Item = i64> {
        VARIANTS[VARIANT].fold.index.into_iter().flat_map(|keys| keys(&trail.0))
    }
}

/// What a variant is stepped with.
trait Stepped {
    type Lines: Lines;

    /// Its line, and the sum of the row that it has looked up.
    fn parts(&self) -> (Line, Option<i64>);
}

macro_rules! without_lookups {
    ($($events:ty),*) => {$(
        impl Stepped for $events {
            type Lines = Self;

            fn parts(&self) -> (Line, Option<i64>) {
                (self.line(), None)
            }
        }
    )*};
}
without_lookups!(Entry, Deposited);

impl<const OTHER: usize> Stepped for Joined<Entry, Trail<OTHER>>
where
    Trail<OTHER>: Projection,
{
    type Lines = Entry;

    fn parts(&self) -> (Line, Option<i64>) {
        (self.event().line(), self.row().map(|trail| trail.0.iter().sum()))
    }
}

impl<const OTHER: usize> Lookup<Trail<OTHER>> for Entry
where
    Trail<OTHER>: Projection<Key = u32>,
{
    fn keys(&self, _: &Recorded) -> impl IntoIterator<Item = u32> {
        [next_account(self.line())]
    }
}

fn register<const VARIANT: usize>(builder: Builder) -> Builder
where
    Trail<VARIANT>: Projection<Key = u32>,
{
    let builder = builder.projection::<Trail<VARIANT>>();
    let has_index = VARIANTS[VARIANT].fold.index.is_some();
    if has_index { builder.index::<TrailIndex<VARIANT>>() } else { builder }
}

fn read<const VARIANT: usize>(app: &App, patience: Duration) -> BoxFuture<'_, Result<Rows, Error>>
where
    Trail<VARIANT>: Projection<Key = u32>,
{
    Box::pin(async move {
        let states = app.views::<Trail<VARIANT>>().current().timeout(patience).await?;
        let mut indexed = Vec::new();
        if VARIANTS[VARIANT].fold.index.is_some() {
            indexed = app.index::<TrailIndex<VARIANT>>().current().timeout(patience).await?;
        }
        Ok(Rows {
            states: states.into_iter().map(|(key, trail)| (key, trail.0)).collect(),
            indexed: indexed.into_iter().map(|(key, _)| key).collect(),
        })
    })
}

macro_rules! variants {
    ($($number:literal $label:literal: $events:ty, $fold:expr;)*) => {
        pub static VARIANTS: &[Variant] = &[$(Variant {
            label: $label,
            fold: $fold,
            has_withdrawals: <$events as Stepped>::Lines::HAS_WITHDRAWALS,
            register: register::<$number>,
            read: read::<$number>,
        }),*];

        $(impl Projection for Trail<$number> {
            const NAME: &str = $fold.name;
            const VERSION: u32 = $fold.version;
            type Event = $events;
            type Key = u32;

            fn query() -> raw::Query {
                Selection { has_withdrawals: VARIANTS[$number].has_withdrawals, only: $fold.only }.query()
            }

            fn keys(event: &$events, _: &Recorded) -> impl IntoIterator<Item = u32> {
                ($fold.keys)(event.parts().0)
            }

            fn step(&mut self, _: &u32, event: &$events, _: &Recorded) -> Result<(), BoxError> {
                let (line, looked_up) = event.parts();
                self.0.push(($fold.step)(line));
                self.0.extend(looked_up);
                Ok(())
            }

            fn is_removed_by(&self, _: &$events) -> bool {
                ($fold.removes)(&self.0)
            }
        })*
    };
}

variants! {
    0 "as first written": Entry, BASE;
    1 "with another `step`": Entry, Fold { step: |line| 10 * line.amount, ..BASE };
    2 "with other `keys`": Entry, Fold { keys: |line| vec![line.account.0 % 2, 9], ..BASE };
    3 "in version 2": Entry, Fold { version: 2, step: |line| 100 * line.amount, ..BASE };
    4 "of deposits alone": Deposited, BASE;
    5 "with a `query`": Entry, Fold { only: Some(Account(0)), ..BASE };
    6 "under a new name": Entry, Fold { name: "new-trail", former_name: Some("trail"), ..BASE };
    7 "as first written": Entry, Fold { name: "journal", keys: |_| vec![0], ..BASE };
    8 "with an index": Entry, BY_SUM;
    9 "with other keys in its index": Entry, Fold { index: Some(<[i64]>::to_vec), ..BASE };
    10 "with removals and an index": Entry, Fold { removes: |trail| trail.len() > 1, ..BY_SUM };
    11 "with a lookup": Joined<Entry, Trail<0>>, Fold { looks_up: Some(0), ..BASE };
    12 "with a lookup whose `step` differs": Joined<Entry, Trail<1>>, Fold { looks_up: Some(1), ..BY_SUM };
    13 "with a lookup of removed rows": Joined<Entry, Trail<10>>, Fold { looks_up: Some(10), ..BASE };
}
