//! Finding, among many queries, the few that an event may match.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::raw::{Item, Query, Tag};

/// Stands for a tag. Tags that share one cost only a look by the matcher.
pub(crate) type Route = u32;

/// The route of items with no tag. Every event takes it.
pub(crate) const UNTAGGED: Route = 0;

/// Lists each query item under one of its tags. An event can match only if it has that one.
#[derive(Default)]
pub(crate) struct Routes {
    table: HashTable<(Route, u32)>,
    hasher: RandomState,
}

/// The table takes its bucket from the low bits, and its first check from the high ones.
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
        tags.iter().map(|tag| self.of(tag.as_bytes())).chain(tags.is_empty().then_some(UNTAGGED))
    }

    /// Of a tenant and a user, say, the user has the shorter list.
    pub fn rarest(&self, item: &Item) -> Route {
        let crowd =
            |route: &Route| if item.tags.len() > 1 { self.slots(*route).count() } else { 0 };
        self.of_all(&item.tags).min_by_key(crowd).unwrap_or(UNTAGGED)
    }

    #[inline]
    pub fn slots(&self, route: Route) -> impl Iterator<Item = u32> {
        self.table
            .iter_hash(spread(route))
            .filter(move |entry| entry.0 == route)
            .map(|entry| entry.1)
    }

    pub fn add(&mut self, slot: u32, query: &Query) {
        for item in &query.items {
            let route = self.rarest(item);
            self.table.insert_unique(spread(route), (route, slot), |entry| spread(entry.0));
        }
    }

    pub fn remove(&mut self, slot: u32, query: &Query) {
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
