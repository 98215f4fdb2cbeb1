//! The end of the log that is still on its way to the disk.

use std::collections::VecDeque;

use crate::log::{Route, Routes};
use crate::raw::{Position, Query, Stored};

/// The events that the cache has seen and that are not durable yet, so no load can read them.
#[derive(Default)]
pub(super) struct Uncommitted {
    records: VecDeque<Stored>,
    /// Each route that one of them took, and beside it that record's position.
    routes: VecDeque<Route>,
    positions: VecDeque<Position>,
}

impl Uncommitted {
    #[inline]
    pub fn push(&mut self, stored: &Stored, routes: &[Route]) {
        self.records.push_back(stored.clone());
        self.routes.extend(routes);
        self.positions.extend(routes.iter().map(|_| stored.position));
    }

    pub fn forget_up_to(&mut self, durable: Position) {
        self.records.drain(..self.records.partition_point(|stored| stored.position <= durable));
        let count = self.positions.partition_point(|position| *position <= durable);
        self.routes.drain(..count);
        self.positions.drain(..count);
    }

    pub fn forget_after(&mut self, last: Position) {
        self.records.truncate(self.records.partition_point(|stored| stored.position <= last));
        self.positions.truncate(self.positions.partition_point(|position| *position <= last));
        self.routes.truncate(self.positions.len());
    }

    /// The records that may match a query, in order.
    pub fn candidates(&self, routes: &Routes, query: &Query) -> Vec<Stored> {
        let mut positions = Vec::new();
        for route in query.items.iter().map(|item| routes.rarest(item)) {
            let (front, back) = self.routes.as_slices();
            if front.contains(&route) || back.contains(&route) {
                let taken =
                    self.routes.iter().zip(&self.positions).filter(|(taken, _)| **taken == route);
                positions.extend(taken.map(|(_, position)| *position));
            }
        }
        positions.sort_unstable();
        positions.dedup();
        let record = |position| {
            &self.records[self.records.partition_point(|stored| stored.position < position)]
        };
        positions.into_iter().map(record).cloned().collect()
    }
}
