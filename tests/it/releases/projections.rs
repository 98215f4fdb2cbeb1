//! The projections that a release can have.
//!
//! Each variant is a Rust type of its own, as it would be in an executable of its own. To add one,
//! add a line to `variants!`. To read it in a new way, extend [`read`] and [`Variant::fold`] alike.

use std::collections::BTreeMap;
use std::time::Duration;

use bailiwick::*;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::domain::{Deposited, Entry, Line, Lines, Selection};
use crate::support::bank::Account;

/// All the states of a projection.
pub type Rows = BTreeMap<u32, Vec<i64>>;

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
}

const BASE: Fold = Fold {
    name: "trail",
    former_name: None,
    version: 1,
    only: None,
    keys: |line| vec![line.account.0],
    step: |line| line.amount,
};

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

    /// The states that these lines must give.
    pub fn fold(&self, lines: impl Iterator<Item = Line>) -> Rows {
        let selection = Selection { has_withdrawals: self.has_withdrawals, only: self.fold.only };
        let mut rows = Rows::new();
        for line in lines.filter(|line| selection.admits(line)) {
            for key in (self.fold.keys)(line) {
                rows.entry(key).or_default().push((self.fold.step)(line));
            }
        }
        rows
    }
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Trail<const VARIANT: usize>(Vec<i64>);

fn read<const VARIANT: usize>(app: &App, patience: Duration) -> BoxFuture<'_, Result<Rows, Error>>
where
    Trail<VARIANT>: Projection<Key = u32>,
{
    Box::pin(async move {
        let states = app.views::<Trail<VARIANT>>().current().timeout(patience).await?;
        Ok(states.into_iter().map(|(key, trail)| (key, trail.0)).collect())
    })
}

macro_rules! variants {
    ($($number:literal $label:literal: $events:ty, $fold:expr;)*) => {
        pub const VARIANTS: &[Variant] = &[$(Variant {
            label: $label,
            fold: $fold,
            has_withdrawals: <$events>::HAS_WITHDRAWALS,
            register: Builder::projection::<Trail<$number>>,
            read: read::<$number>,
        }),*];

        $(impl Projection for Trail<$number> {
            const NAME: &str = $fold.name;
            const VERSION: u32 = $fold.version;
            type Event = $events;
            type Key = u32;

            fn query() -> raw::Query {
                Selection { has_withdrawals: <$events>::HAS_WITHDRAWALS, only: $fold.only }.query()
            }

            fn keys(event: &$events, _: &Recorded) -> impl IntoIterator<Item = u32> {
                ($fold.keys)(event.line())
            }

            fn step(&mut self, _: &u32, event: &$events, _: &Recorded) -> Result<(), BoxError> {
                self.0.push(($fold.step)(event.line()));
                Ok(())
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
}
