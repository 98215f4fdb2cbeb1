//! Orders of several widths, and what is folded from them.

use std::collections::BTreeSet;
use std::convert::Infallible;

use bailiwick::{
    App, BoxError, Builder, Context, Decider, Event, Evolve, Model, Projection, Query, Recorded,
    State, Tag,
};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// About 50 orders each.
#[derive(Tag, Clone, Copy, Serialize, Deserialize)]
pub struct Customer(pub u32);

/// There are four.
#[derive(Tag, Clone, Copy, Serialize, Deserialize)]
pub struct Region(pub u32);

/// There are a thousand.
#[derive(Tag, Clone, Copy, Serialize, Deserialize)]
pub struct Product(pub u32);

#[derive(Event, Query, Clone, Serialize, Deserialize)]
#[query(orders: Orders = self.customer)]
pub struct Ordered {
    #[tag]
    pub customer: Customer,
    #[tag]
    pub region: Region,
    #[tag]
    pub products: Vec<Product>,
    pub number: u64,
    pub note: String,
}

/// One event in a thousand.
#[derive(Event, Serialize, Deserialize)]
pub struct Audited(#[tag] pub Region);

#[derive(Event)]
pub enum Shop {
    Ordered(Ordered),
    Audited(Audited),
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub events: u32,
    pub note_bytes: usize,
    pub products: usize,
}

impl Shape {
    pub fn customer(self, rng: &mut Rng) -> Customer {
        Customer(rng.u32(..self.events / 50))
    }

    pub fn order(self, rng: &mut Rng) -> Ordered {
        let customer = self.customer(rng);
        Ordered {
            customer,
            region: Region(customer.0 % 4),
            products: (0..self.products).map(|_| Product(rng.u32(..1000))).collect(),
            number: rng.u64(..),
            note: "n".repeat(self.note_bytes),
        }
    }

    pub fn history(self) -> impl Iterator<Item = Shop> {
        let mut rng = Rng::with_seed(3);
        (0..self.events).map(move |index| match index % 1000 {
            0 => Shop::Audited(Audited(Region(index / 1000 % 4))),
            _ => Shop::Ordered(self.order(&mut rng)),
        })
    }
}

macro_rules! order_numbers {
    ($name:ident, $key:ty) => {
        #[derive(Model, Default, Clone)]
        #[model(events = Ordered, by = $key)]
        pub struct $name(pub BTreeSet<u64>);

        impl Evolve for $name {
            fn evolve(&mut self, _: &$key, order: &Ordered, _: &Recorded) {
                self.0.insert(order.number);
            }
        }
    };
}

order_numbers!(Orders, Customer);
order_numbers!(RegionOrders, Region);
order_numbers!(CustomerOrders, (Region, Customer));

/// The order is its own command.
impl Decider for Ordered {
    type Event = Self;
    type Error = Infallible;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Self>, Infallible> {
        Ok(Vec::from_iter((!state.orders.0.contains(&self.number)).then(|| self.clone())))
    }
}

/// The same, on a model that holds a quarter of all orders.
#[derive(Query)]
#[query(orders: RegionOrders = self.0.region)]
pub struct OrderInRegion(pub Ordered);

impl Decider for OrderInRegion {
    type Event = Ordered;
    type Error = Infallible;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Ordered>, Infallible> {
        Ok(Vec::from_iter((!state.orders.0.contains(&self.0.number)).then(|| self.0.clone())))
    }
}

/// Orders per customer. The number only makes many projections of it.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Count<const N: usize>(pub u64);

impl<const N: usize> Projection for Count<N> {
    const NAME: &str =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwx".split_at(N).1.split_at(1).0;
    type Event = Ordered;
    type Key = Customer;

    fn keys(order: &Ordered, _: &Recorded) -> impl IntoIterator<Item = Customer> {
        [order.customer]
    }

    fn step(&mut self, _: &Customer, _: &Ordered, _: &Recorded) -> Result<(), BoxError> {
        self.0 += 1;
        Ok(())
    }
}

pub fn builder() -> Builder {
    App::builder().events::<Shop>()
}

pub fn with_50_projections() -> Builder {
    macro_rules! with {
        ($($n:literal)*) => { builder()$(.projection::<Count<$n>>().projection::<Count<{ $n + 25 }>>())* };
    }
    with!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24)
}
