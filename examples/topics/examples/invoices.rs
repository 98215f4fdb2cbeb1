//! Gapless invoice numbers: a model with no key that folds only the newest event.

use bailiwick::{App, Context, Decider, Event, Evolve, Model, Query, Recorded};
use serde::{Deserialize, Serialize};

// Event

#[derive(Event, Debug, Serialize, Deserialize)]
struct InvoiceIssued {
    number: u64,
    cents: u64,
}

// Model

#[derive(Model, Default)]
#[model(events = InvoiceIssued, last)]
struct LastNumber(u64);

impl Evolve for LastNumber {
    fn evolve(&mut self, (): &(), event: &InvoiceIssued, _: &Recorded) {
        self.0 = event.number;
    }
}

// Decider

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("an invoice needs an amount")]
struct NoAmount;

/// `Serialize` lets it take an idempotency key.
#[derive(Query, Serialize)]
#[query(last: LastNumber)]
struct Issue {
    cents: u64,
}

impl Decider for Issue {
    type Event = InvoiceIssued;
    type Error = NoAmount;

    fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<Self::Event>, NoAmount> {
        if self.cents == 0 {
            return Err(NoAmount);
        }
        Ok(vec![InvoiceIssued { number: state.last.0 + 1, cents: self.cents }])
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let app = App::builder().events::<InvoiceIssued>().temporary().await?;
    // The first request is sent twice, and gets its number twice.
    for (request, expected) in [("r1", 1), ("r2", 2), ("r1", 1), ("r3", 3)] {
        let receipt = app.execute(Issue { cents: 1200 }).idempotency_key(request).await?;
        let number = receipt.events[0].number;
        println!("{request}: invoice {number}");
        assert_eq!(number, expected);
    }
    Ok(app.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use bailiwick::testing::Scenario;

    use super::*;

    #[test]
    fn numbers_start_at_one() {
        Scenario::new().when(Issue { cents: 5 }).then([InvoiceIssued { number: 1, cents: 5 }]);
    }

    #[test]
    fn a_refusal_leaves_no_gap() {
        Scenario::new()
            .given([InvoiceIssued { number: 41, cents: 5 }])
            .when(Issue { cents: 0 })
            .then_refused(NoAmount)
            .when(Issue { cents: 5 })
            .then([InvoiceIssued { number: 42, cents: 5 }]);
    }

    #[test]
    fn main_runs() {
        main().unwrap();
    }
}
