//! A cart with changing prices: a decision on as many models as the cart has lines.
//!
//! An order is accepted at the prices that the customer saw, if each was valid a short while ago.

use bailiwick::{
    App, Context, Decider, Each, Event, Evolve, Model, Query, Recorded, Tag, Timestamp,
};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

const GRACE: SignedDuration = SignedDuration::from_mins(10);

// Events

#[derive(Tag, Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct ProductId(u32);

#[derive(Event, Debug, Serialize, Deserialize)]
struct PriceSet {
    #[tag]
    product: ProductId,
    cents: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Line {
    product: ProductId,
    cents: u32,
}

#[derive(Event, Debug, Serialize, Deserialize)]
#[tag(ProductId = self.lines.iter().map(|line| line.product))]
struct Ordered {
    lines: Vec<Line>,
}

// Model

#[derive(Model, Default)]
#[model(events = PriceSet, by = ProductId)]
struct Price {
    current: Option<u32>,
    /// Recent prices, each with the time at which it stops being honoured.
    replaced: Vec<(u32, Timestamp)>,
}

impl Evolve for Price {
    fn evolve(&mut self, _: &ProductId, event: &PriceSet, recorded: &Recorded) {
        self.replaced.retain(|(_, until)| *until > recorded.time());
        if let Some(old) = self.current.replace(event.cents) {
            self.replaced.push((old, recorded.time() + GRACE));
        }
    }
}

impl Price {
    fn honours(&self, cents: u32, now: Timestamp) -> bool {
        self.current == Some(cents)
            || self.replaced.iter().any(|(old, until)| *old == cents && now < *until)
    }
}

// Decider

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not for sale at that price")]
struct WrongPrice(ProductId);

#[derive(Query)]
#[query(prices: Each<Price> = self.lines.iter().map(|line| line.product))]
struct Order {
    lines: Vec<Line>,
}

impl Decider for Order {
    type Event = Ordered;
    type Error = WrongPrice;

    fn decide(
        &self,
        state: Self::State<'_>,
        context: &Context,
    ) -> Result<Vec<Ordered>, WrongPrice> {
        for (line, price) in self.lines.iter().zip(state.prices.values()) {
            if !price.honours(line.cents, context.now()) {
                return Err(WrongPrice(line.product));
            }
        }
        Ok(vec![Ordered { lines: self.lines.clone() }])
    }
}

const TEA: ProductId = ProductId(1);
const CUP: ProductId = ProductId(2);

fn price(product: ProductId, cents: u32) -> PriceSet {
    PriceSet { product, cents }
}

fn order(lines: &[(ProductId, u32)]) -> Order {
    Order { lines: lines.iter().map(|&(product, cents)| Line { product, cents }).collect() }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().events::<PriceSet>().events::<Ordered>().temporary().await?;
    app.append([price(TEA, 300), price(CUP, 900)], None).await?;
    let cart = order(&[(TEA, 300), (CUP, 900)]);
    app.append([price(TEA, 350)], None).await?;
    println!("at the old price: {:?}", app.execute(cart).await?.events);
    println!("at a made-up price: {}", app.execute(order(&[(CUP, 1)])).await.unwrap_err());
    Ok(app.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use bailiwick::testing::Scenario;

    use super::*;

    #[test]
    fn every_line_needs_its_price() {
        Scenario::new()
            .given([price(TEA, 300)])
            .when(order(&[(TEA, 300), (CUP, 900)]))
            .then_refused(WrongPrice(CUP));
    }

    #[test]
    fn an_old_price_holds_for_ten_minutes() {
        Scenario::new()
            .given([price(TEA, 300), price(TEA, 350)])
            .advance(SignedDuration::from_mins(9))
            .when(order(&[(TEA, 300)]))
            .then([Ordered { lines: vec![Line { product: TEA, cents: 300 }] }])
            .advance(SignedDuration::from_mins(1))
            .when(order(&[(TEA, 300)]))
            .then_refused(WrongPrice(TEA))
            .when(order(&[(TEA, 350)]))
            .then_accepted();
    }

    #[test]
    fn main_runs() {
        main().unwrap();
    }
}
