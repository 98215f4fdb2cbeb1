//! Projections in a scenario.

use std::collections::BTreeMap;

use super::{Scenario, or_fail};
use crate::error::{Error, Result};
use crate::event::{EventSet, Schema, Selection, canonical};
use crate::projection::{Projection, Rows, describe, ordered};

impl Scenario {
    /// A projection's state for a key, folded from all events so far.
    #[track_caller]
    pub fn view<P: Projection>(&mut self, key: &P::Key) -> P {
        let mut bytes = Vec::new();
        or_fail(ordered(key, &mut bytes));
        or_fail(self.project::<P>())
            .rows
            .swap_remove(&*bytes)
            .map(|row| row.state)
            .unwrap_or_default()
    }

    /// Folds a projection twice, and requires the same states. That catches a fold which reads the
    /// clock or a random value; the order of a hash map makes no difference.
    #[track_caller]
    pub fn verify<P: Projection>(mut self) -> Self {
        let mut digests = BTreeMap::<_, (String, Vec<u128>)>::new();
        for _ in 0..2 {
            for (bytes, row) in or_fail(self.project::<P>()).rows {
                digests
                    .entry(bytes)
                    .or_insert_with(|| (describe(&row.key), Vec::new()))
                    .1
                    .push(or_fail(canonical::digest(&row.state)));
            }
            // Long enough for a clock that counts milliseconds to move.
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let differing =
            digests.into_values().find(|(_, digests)| !matches!(digests[..], [a, b] if a == b));
        or_fail(
            differing
                .map_or(Ok(self), |(key, _)| Err(Error::Differs { name: P::NAME.into(), key })),
        )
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
