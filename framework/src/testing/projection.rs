//! Projections in a scenario.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Scenario, or_fail};
use crate::error::{Error, Result};
use crate::event::{EventSet, Schema, Selection, canonical};
use crate::projection::{Projection, Rows, describe, ordered};

/// The pause between two folds: long enough for a clock that counts milliseconds to move.
const CLOCK_TICK: Duration = Duration::from_millis(2);

impl Scenario {
    /// A projection's state for a key, folded from all events so far.
    #[track_caller]
    pub fn view<P: Projection>(&mut self, key: &P::Key) -> P {
        let mut bytes = Vec::new();
        or_fail(ordered(key, &mut bytes));
        let mut folded = or_fail(self.project::<P>());
        match folded.rows.swap_remove(&*bytes) {
            Some(row) => row.state,
            None => P::default(),
        }
    }

    /// Folds a projection twice, and requires the same states. That catches a fold which reads the
    /// clock or a random value; the order of a hash map makes no difference.
    #[track_caller]
    pub fn verify<P: Projection>(mut self) -> Self {
        or_fail(self.compare_two_folds::<P>());
        self
    }

    fn compare_two_folds<P: Projection>(&mut self) -> Result<()> {
        // For each encoded key: its description, and its state's digest in each fold that had it.
        let mut by_key = BTreeMap::<_, (String, Vec<u128>)>::new();
        for _ in 0..2 {
            for (bytes, row) in self.project::<P>()?.rows {
                let (_, digests) =
                    by_key.entry(bytes).or_insert_with(|| (describe(&row.key), Vec::new()));
                digests.push(canonical::digest(&row.state)?);
            }
            std::thread::sleep(CLOCK_TICK);
        }
        for (key, digests) in by_key.into_values() {
            let folds_agree = matches!(digests[..], [first, second] if first == second);
            if !folds_agree {
                return Err(Error::Differs { name: P::NAME.into(), key });
            }
        }
        Ok(())
    }

    fn project<P: Projection>(&mut self) -> Result<Rows<P>> {
        let types = self.types_with(Schema::reading(EventSet::of::<P::Event>()))?;
        let query = Selection::<P::Event>::typed(P::query()).checked(&types)?.query;
        let mut rows = Rows::new(true);
        for stored in &self.records {
            let stopped = |cause: Error| Error::Stopped {
                name: P::NAME.into(),
                position: stored.position,
                cause: cause.to_string(),
            };
            rows.step(&types, &query, stored, &mut Vec::new()).map_err(stopped)?;
        }
        Ok(rows)
    }
}
