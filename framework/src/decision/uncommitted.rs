//! The end of the log that is still on its way to the disk.

use std::collections::VecDeque;

use crate::log::{Route, Routes};
use crate::raw::{Position, Query, Stored};

/// The records that the cache has seen and that are not durable yet. A load cannot read them from
/// the store, so it gets them from here.
#[derive(Default)]
pub(super) struct Uncommitted {
    records: VecDeque<Stored>,
    /// The routes of all those records. They stand apart from their positions, because most
    /// searches find nothing, and a plain list of numbers is the fastest to search.
    routes: VecDeque<Route>,
    /// For each of `routes`, the position of its record.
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
        let (records, routes) = self.counts_up_to(durable);
        self.records.drain(..records);
        self.routes.drain(..routes);
        self.positions.drain(..routes);
    }

    pub fn forget_after(&mut self, last: Position) {
        let (records, routes) = self.counts_up_to(last);
        self.records.truncate(records);
        self.routes.truncate(routes);
        self.positions.truncate(routes);
    }

    /// How many records lie at or before a position, and how many routes they have.
    fn counts_up_to(&self, last: Position) -> (usize, usize) {
        let records = self.records.partition_point(|stored| stored.position <= last);
        let routes = self.positions.partition_point(|position| *position <= last);
        (records, routes)
    }

    /// The records that may match a query, in log order.
    pub fn candidates(&self, routes: &Routes, query: &Query) -> Vec<Stored> {
        let mut positions = Vec::new();
        for item in &query.items {
            let wanted = routes.rarest(item);
            if self.routes.contains(&wanted) {
                let all = self.routes.iter().zip(&self.positions);
                positions.extend(all.filter(|(route, _)| **route == wanted).map(|(_, at)| *at));
            }
        }
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|position| self.record(position).clone()).collect()
    }

    fn record(&self, position: Position) -> &Stored {
        &self.records[self.records.partition_point(|stored| stored.position < position)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::UNTAGGED;
    use crate::raw::Tag;

    /// Records at positions 1 to 6, of which the odd ones have the tag `n:1`.
    fn six(routes: &Routes) -> Uncommitted {
        let mut uncommitted = Uncommitted::default();
        for position in 1..=6 {
            let stored = Stored { position: Position(position), bytes: Vec::new().into() };
            let tag = format!("n:{}", position % 2);
            uncommitted.push(&stored, &[UNTAGGED, routes.of(tag.as_bytes())]);
        }
        uncommitted
    }

    fn found(uncommitted: &Uncommitted, routes: &Routes, query: &Query) -> Vec<u64> {
        uncommitted.candidates(routes, query).iter().map(|stored| stored.position.0).collect()
    }

    #[test]
    fn a_record_that_two_items_match_comes_once_and_in_order() {
        let routes = Routes::default();
        let odd = Query::tag(Tag::join("n", "1"));
        assert_eq!(found(&six(&routes), &routes, &odd), [1, 3, 5]);
        assert_eq!(found(&six(&routes), &routes, &odd.or(Query::all())), [1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn both_ends_can_be_forgotten() {
        let routes = Routes::default();
        let mut uncommitted = six(&routes);
        uncommitted.forget_up_to(Position(2));
        uncommitted.forget_after(Position(4));
        assert_eq!(found(&uncommitted, &routes, &Query::all()), [3, 4]);
    }
}
