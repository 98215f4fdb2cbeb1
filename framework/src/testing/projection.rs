//! Projections and their indexes in a scenario.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::{Scenario, or_fail};
use crate::error::{Error, Result};
use crate::event::{Schema, canonical};
use crate::projection::{
    Index, Projection, ScratchRow, events_of, fold_in_memory, ordered, ordered_for_index,
};

/// The pause between two folds: long enough for a clock that counts milliseconds to move.
const CLOCK_TICK: Duration = Duration::from_millis(2);

fn index_order(key: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ordered_for_index(key, &mut bytes).map(|()| bytes)
}

impl Scenario {
    /// A projection's state for a key, folded from all events so far. `Default` if it has no row.
    #[track_caller]
    pub fn view<P: Projection>(&mut self, key: &P::Key) -> P {
        let mut place = Vec::new();
        or_fail(ordered(key, &mut place));
        let mut rows = or_fail(self.project::<P>()).into_iter();
        rows.find(|row| *row.place == place).map(|row| row.state).unwrap_or_default()
    }

    /// All rows of a projection, in key order. Those that have been removed are not among them.
    #[track_caller]
    pub fn views<P: Projection>(&mut self) -> Vec<(P::Key, P)> {
        or_fail(self.project::<P>()).into_iter().map(|row| (row.key, row.state)).collect()
    }

    /// All keys of an index in their order, each with the key of its row.
    #[track_caller]
    pub fn index<I: Index>(&mut self) -> Vec<(I::Key, <I::Of as Projection>::Key)> {
        let mut entries = BTreeMap::new();
        for row in or_fail(self.project::<I::Of>()) {
            for key in I::keys(&row.key, &row.state) {
                let place = (or_fail(index_order(&key)), row.place.clone());
                entries.insert(place, (key, row.key.clone()));
            }
        }
        entries.into_values().collect()
    }

    /// Folds a projection twice with its lookups, and requires the same rows. That catches a fold which
    /// reads the clock or a random value; the order of a hash map makes no difference.
    #[track_caller]
    pub fn verify<P: Projection>(mut self) -> Self {
        or_fail(self.compare_two_folds(|row: &ScratchRow<P>| Ok(row.state.clone())));
        self
    }

    /// As [`verify`](Self::verify), for the keys of an index.
    #[track_caller]
    pub fn verify_index<I: Index>(mut self) -> Self {
        or_fail(self.compare_two_folds(|row: &ScratchRow<I::Of>| {
            let keys = I::keys(&row.key, &row.state).into_iter().map(|key| index_order(&key));
            keys.collect::<Result<BTreeSet<_>>>()
        }));
        self
    }

    fn compare_two_folds<P: Projection, T: Serialize>(
        &mut self,
        compared: impl Fn(&ScratchRow<P>) -> Result<T>,
    ) -> Result<()> {
        // For each encoded key: its description, and a digest from each fold that had it.
        let mut by_key = BTreeMap::<_, (String, Vec<u128>)>::new();
        for _ in 0..2 {
            for row in self.project::<P>()? {
                let (_, digests) = by_key
                    .entry(row.place.clone())
                    .or_insert_with(|| (row.describe_key(), Vec::new()));
                digests.push(canonical::digest(&compared(&row)?)?);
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

    fn project<P: Projection>(&mut self) -> Result<Vec<ScratchRow<P>>> {
        let mut schema = Schema::new();
        events_of::<P>().into_iter().for_each(|events| schema.merge(Schema::reading(events)));
        fold_in_memory(self.types_with(schema)?, &self.records)
    }
}
