//! A projection with many rows, and its indexes.
#![allow(missing_docs)]

use bailiwick::{App, BoxError, Builder, Event, Index, Projection, Recorded};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// Balances lie below this.
pub const RICHEST: i64 = 1_000_000_000;

#[derive(Event, Serialize, Deserialize)]
pub struct Billed {
    pub customer: u32,
    pub name: String,
    pub balance: i64,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Customer {
    pub name: String,
    pub balance: i64,
    pub bills: u32,
}

impl Projection for Customer {
    const NAME: &str = "customers";
    type Event = Billed;
    type Key = u32;

    fn keys(billed: &Billed, _: &Recorded) -> impl IntoIterator<Item = u32> {
        [billed.customer]
    }

    fn step(&mut self, _: &u32, billed: &Billed, _: &Recorded) -> Result<(), BoxError> {
        self.name.clone_from(&billed.name);
        self.balance = billed.balance;
        self.bills += 1;
        Ok(())
    }
}

pub struct ByBalance;

impl Index for ByBalance {
    const NAME: &str = "by balance";
    type Of = Customer;
    type Key = i64;

    fn keys(_: &u32, customer: &Customer) -> impl IntoIterator<Item = i64> {
        [customer.balance]
    }
}

pub struct ByName;

impl Index for ByName {
    const NAME: &str = "by name";
    type Of = Customer;
    type Key = String;

    fn keys(_: &u32, customer: &Customer) -> impl IntoIterator<Item = String> {
        [customer.name.to_lowercase()]
    }
}

pub fn unindexed() -> Builder {
    App::builder().projection::<Customer>()
}

pub fn indexed() -> Builder {
    unindexed().index::<ByBalance>().index::<ByName>()
}

/// A bill for each customer, and then for customers at random. It is the same every time.
pub fn bills(customers: u32, events: u32) -> impl Iterator<Item = Billed> {
    let mut rng = Rng::with_seed(5);
    (0..events).map(move |number| {
        let customer = if number < customers { number } else { rng.u32(..customers) };
        let mut letters = Rng::with_seed(customer.into());
        let name = (0..24).map(|_| letters.alphabetic()).collect();
        Billed { customer, name, balance: rng.i64(0..RICHEST) }
    })
}
