//! Customers who come and go, with two indexes.

use std::collections::BTreeMap;

use bailiwick::*;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::PATIENCE;

#[derive(Event, Debug, Clone)]
pub enum CustomerEvent {
    Named { id: u32, name: String, notes: String },
    Billed { id: u32, cents: i64 },
    Closed { id: u32 },
}

impl CustomerEvent {
    pub fn id(&self) -> u32 {
        let (Self::Named { id, .. } | Self::Billed { id, .. } | Self::Closed { id }) = self;
        *id
    }

    /// Few ids, words and amounts, so that keys are often equal. Some rows are too large to be
    /// copied into an index.
    pub fn draw(rng: &mut Rng) -> Self {
        let id = match rng.u32(..42) {
            40 => 255,
            41 => u32::MAX,
            id => id,
        };
        match rng.u8(..6) {
            0 => Self::Closed { id },
            1 | 2 => {
                let name = (0..rng.u8(..4)).map(|_| draw_word(rng) + " ").collect();
                Self::Named { id, name, notes: "n".repeat(rng.choice([0, 0, 400, 2000]).unwrap()) }
            }
            _ => Self::Billed { id, cents: rng.i64(-3..4) },
        }
    }
}

pub fn draw_word(rng: &mut Rng) -> String {
    (0..rng.u8(..4)).map(|_| rng.choice(['\0', 'a', 'b', 'é']).unwrap()).collect()
}

pub fn named(id: u32, name: &str) -> CustomerEvent {
    CustomerEvent::Named { id, name: name.into(), notes: String::new() }
}

pub fn billed(id: u32, cents: i64) -> CustomerEvent {
    CustomerEvent::Billed { id, cents }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Customer {
    pub name: String,
    pub notes: String,
    pub balance: i64,
}

impl Customer {
    pub fn apply(&mut self, event: &CustomerEvent) {
        match event {
            CustomerEvent::Named { name, notes, .. } => {
                self.name.clone_from(name);
                self.notes.clone_from(notes);
            }
            CustomerEvent::Billed { cents, .. } => self.balance += cents,
            CustomerEvent::Closed { .. } => {}
        }
    }

    pub fn words(&self) -> impl Iterator<Item = String> {
        self.name.split_whitespace().map(str::to_lowercase)
    }
}

impl Projection for Customer {
    const NAME: &str = "customers";
    type Event = CustomerEvent;
    type Key = u32;

    fn keys(event: &CustomerEvent, _: &Recorded) -> impl IntoIterator<Item = u32> {
        [event.id()]
    }

    fn step(&mut self, _: &u32, event: &CustomerEvent, _: &Recorded) -> Result<(), BoxError> {
        self.apply(event);
        Ok(())
    }

    fn is_removed_by(&self, event: &CustomerEvent) -> bool {
        matches!(event, CustomerEvent::Closed { .. })
    }
}

/// Declares an index of [`Customer`].
macro_rules! customer_index {
    ($type:ident, $name:literal, $version:literal, $key:ty, |$row:ident| $keys:expr) => {
        pub struct $type;

        impl bailiwick::Index for $type {
            const NAME: &str = $name;
            const VERSION: u32 = $version;
            type Of = Customer;
            type Key = $key;

            fn keys(_: &u32, $row: &Customer) -> impl IntoIterator<Item = $key> {
                $keys
            }
        }
    };
}
pub(crate) use customer_index;

customer_index!(ByBalance, "by balance", 1, i64, |row| [row.balance]);
customer_index!(ByWord, "by word", 1, String, |row| row.words());

pub fn customers() -> Builder {
    App::builder().projection::<Customer>().index::<ByBalance>().index::<ByWord>()
}

/// The simple model of the projection.
pub type CustomerMap = BTreeMap<u32, Customer>;

pub fn fold(map: &mut CustomerMap, event: &CustomerEvent) {
    match event {
        CustomerEvent::Closed { id } => drop(map.remove(id)),
        event => map.entry(event.id()).or_default().apply(event),
    }
}

pub async fn folded_log(app: &App) -> CustomerMap {
    let mut map = CustomerMap::new();
    let events = app.read(raw::Query::all()).of::<CustomerEvent>().await.unwrap();
    events.iter().for_each(|(event, _)| fold(&mut map, event));
    map
}

/// The keys of the rows of a list, once it is current.
pub async fn ids<P: Projection, K: Serialize + 'static>(list: call::Views<P, K>) -> Vec<P::Key> {
    list.current().timeout(PATIENCE).await.unwrap().into_iter().map(|(id, _)| id).collect()
}
