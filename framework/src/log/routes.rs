//! Finding, among many queries, the few that an event may match.
//!
//! An item of a query matches only events that have all of its tags, so it is enough to list the
//! item under one of them. Looking up each tag of an event, and [`UNTAGGED`], then finds every
//! query that can match. It may find others too, or one query twice, so the caller asks the
//! matcher.
//!
//! A **slot** is the caller's own number for a query.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::raw::{Item, Query, Tag};

/// The hash of a tag. A collision only gives the matcher one more query to reject.
pub(crate) type Route = u32;

/// The route of items that have no tag. It must be looked up for every event.
pub(crate) const UNTAGGED: Route = 0;

/// A multimap from routes to slots. Each pair is an entry of its own, so no route needs a list.
#[derive(Default)]
pub(crate) struct Routes {
    table: HashTable<(Route, u32)>,
    hasher: RandomState,
}

/// Widens a route to the table's 64-bit hash. Both halves are filled, because the table picks a
/// bucket by the low bits and filters its entries by the high bits.
#[inline]
fn spread(route: Route) -> u64 {
    u64::from(route) << 32 | u64::from(route)
}

impl Routes {
    #[inline]
    pub fn of(&self, tag: &[u8]) -> Route {
        self.hasher.hash_one(tag) as Route
    }

    /// The routes under which an item with these tags may be listed.
    #[inline]
    pub fn of_all(&self, tags: &[Tag]) -> impl Iterator<Item = Route> {
        let untagged = if tags.is_empty() { Some(UNTAGGED) } else { None };
        tags.iter().map(|tag| self.of(tag.as_bytes())).chain(untagged)
    }

    /// The item's route with the fewest slots. An item with a tenant's and a user's tag is thus
    /// listed under the user's, and is not looked at for each event of the tenant.
    pub fn rarest(&self, item: &Item) -> Route {
        match &item.tags[..] {
            [] => UNTAGGED,
            [only] => self.of(only.as_bytes()),
            tags => {
                self.of_all(tags).min_by_key(|route| self.slots(*route).count()).unwrap_or(UNTAGGED)
            }
        }
    }

    /// The slots that are listed under a route.
    #[inline]
    pub fn slots(&self, route: Route) -> impl Iterator<Item = u32> {
        let candidates = self.table.iter_hash(spread(route));
        candidates.filter(move |(listed, _)| *listed == route).map(|(_, slot)| *slot)
    }

    pub fn add(&mut self, slot: u32, query: &Query) {
        for item in &query.items {
            let route = self.rarest(item);
            self.table.insert_unique(spread(route), (route, slot), |entry| spread(entry.0));
        }
    }

    pub fn remove(&mut self, slot: u32, query: &Query) {
        // The rarest tag may have changed since the query was added, so all of them are tried.
        let routes: Vec<_> = query.items.iter().flat_map(|item| self.of_all(&item.tags)).collect();
        for route in routes {
            if let Ok(entry) = self.table.find_entry(spread(route), |entry| *entry == (route, slot))
            {
                entry.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(tags: &[&str]) -> Query {
        tags.iter().map(|tag| tag.parse::<Tag>().unwrap()).fold(Query::all(), Query::tagged)
    }

    fn slots(routes: &Routes, tag: &str) -> Vec<u32> {
        let mut slots: Vec<_> = routes.slots(routes.of(tag.as_bytes())).collect();
        slots.sort_unstable();
        slots
    }

    #[test]
    fn each_item_of_a_query_is_listed() {
        let mut routes = Routes::default();
        routes.add(1, &query(&["a:1"]).or(query(&["b:1"])));
        routes.add(2, &query(&["a:1"]));
        routes.add(3, &Query::types(["Sold"]));
        assert_eq!(slots(&routes, "a:1"), [1, 2]);
        assert_eq!(slots(&routes, "b:1"), [1]);
        assert!(slots(&routes, "c:1").is_empty());
        assert!(routes.slots(UNTAGGED).eq([3]));
    }

    #[test]
    fn an_item_is_listed_under_its_rarest_tag() {
        let mut routes = Routes::default();
        routes.add(1, &query(&["tenant:1"]));
        routes.add(2, &query(&["tenant:1", "user:2"]));
        assert_eq!(slots(&routes, "tenant:1"), [1]);
        assert_eq!(slots(&routes, "user:2"), [2]);
    }

    #[test]
    fn a_query_is_removed_even_if_another_tag_has_become_the_rarest() {
        let mut routes = Routes::default();
        let both = query(&["a:1", "b:1"]).or(query(&["a:1", "b:1"]));
        routes.add(1, &both);
        routes.add(2, &query(&["a:1"]));
        routes.remove(1, &both);
        assert_eq!(slots(&routes, "a:1"), [2]);
        assert_eq!(routes.table.len(), 1);
    }
}
