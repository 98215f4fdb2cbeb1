//! Queries, conditions and the one matcher.
//!
//! `Query::matches` alone decides whether an event matches. Indexes and routes only narrow down the
//! events that it is asked about, so every reader and every store gives the same answer.

use std::collections::BTreeSet;
use std::sync::Arc;

use compact_str::CompactString;
use serde::Serialize;
use smallvec::{SmallVec, smallvec};

use super::{Position, Tag, Tags};
use crate::error::Result;
use crate::limit::Limit;

pub(crate) type TypeNames = Arc<[CompactString]>;

/// Matches an event that has one of `types` and all of `tags`. Empty `types` admit any type.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Item {
    pub types: TypeNames,
    pub tags: Tags,
}

impl Item {
    #[inline]
    pub fn admits(&self, name: impl AsRef<[u8]>) -> bool {
        self.types.is_empty() || self.types.iter().any(|wanted| wanted.as_bytes() == name.as_ref())
    }
}

/// Selects events by type and tag: one or more items, of which any may match.
///
/// ```
/// use bailiwick::raw::{Query, Tag};
///
/// let course = Tag::new("course", "c1")?;
/// let student = Tag::new("student", "s1")?;
/// let query = Query::types(["Defined", "Subscribed"]).tagged(course).or(Query::tag(student));
/// # Ok::<(), bailiwick::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Query {
    pub(crate) items: SmallVec<[Item; 1]>,
}

impl Query {
    /// Every event.
    pub fn all() -> Self {
        Item::default().into()
    }

    /// Events that have one of these types. As the DCB specification has it, no types means any.
    pub fn types(names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let types = names.into_iter().map(|name| name.as_ref().into()).collect();
        Item { types, tags: Tags::new() }.into()
    }

    /// Events of any type that have this tag, raw or typed.
    pub fn tag(tag: impl Into<Tag>) -> Self {
        Self::all().tagged(tag)
    }

    /// Narrows every item to events that also have this tag.
    #[must_use]
    pub fn tagged(mut self, tag: impl Into<Tag>) -> Self {
        let tag = tag.into();
        for item in &mut self.items {
            item.tags.push(tag.clone());
        }
        self
    }

    /// Events that match either query.
    #[must_use]
    pub fn or(mut self, other: Self) -> Self {
        self.items.extend(other.items);
        self
    }

    /// Keeps only events of `types`. An item that shares no type with them is dropped.
    pub(crate) fn narrowed(mut self, types: &TypeNames) -> Self {
        for item in &mut self.items {
            item.types = types.iter().filter(|name| item.admits(name)).cloned().collect();
        }
        // An item that was left with no types would match every type.
        self.items.retain(|item| !item.types.is_empty());
        self
    }

    /// One query for the events of all, with as few items as is easy.
    pub(crate) fn union<'a>(queries: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut union = Self { items: SmallVec::new() };
        let mut untagged = BTreeSet::new();
        for item in queries.into_iter().flat_map(|query| &query.items) {
            if item.tags.is_empty() && !item.types.is_empty() {
                untagged.extend(item.types.iter());
            } else if !union.items.contains(item) {
                union.items.push(item.clone());
            }
        }
        if untagged.is_empty() { union } else { union.or(Self::types(untagged)) }
    }

    /// The matcher. Reads, conditions, caches and the test kit all ask here.
    #[inline]
    pub(crate) fn matches(&self, name: &[u8], has_tag: impl Fn(&Tag) -> bool) -> bool {
        self.items.iter().any(|item| item.admits(name) && item.tags.iter().all(&has_tag))
    }

    pub(crate) fn check(&self) -> Result<()> {
        Limit::ModelsPerDecision.check(self.items.len())?;
        for item in &self.items {
            Limit::TagsPerEvent.check(item.tags.len())?;
            for name in item.types.iter() {
                Limit::NameBytes.check(name.len())?;
            }
            for tag in &item.tags {
                Limit::TagBytes.check(tag.as_bytes().len())?;
            }
        }
        Ok(())
    }

    /// The query in a form that can be digested.
    pub(crate) fn content(&self) -> impl Serialize {
        self.items.iter().map(|item| (&*item.types, &item.tags)).collect::<Vec<_>>()
    }
}

impl From<Item> for Query {
    fn from(item: Item) -> Self {
        Self { items: smallvec![item] }
    }
}

/// Makes an append fail if an event matches a query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    pub(crate) query: Query,
    pub(crate) after: Position,
}

impl Condition {
    /// Fails if a matching event lies anywhere in the log.
    pub fn none_match(query: Query) -> Self {
        Self { query, after: Position::ZERO }
    }

    /// Fails only if a matching event lies after this position: the head that you read up to.
    #[must_use]
    pub fn after(self, position: impl Into<Position>) -> Self {
        Self { after: position.into(), ..self }
    }
}

/// An append's condition failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the event at position {position} matches the append's condition")]
#[non_exhaustive]
pub struct Conflict {
    /// The last event that matches.
    pub position: Position,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tag(text: &str) -> Tag {
        text.parse().unwrap()
    }

    fn matches(query: &Query, name: &str, tags: &[&str]) -> bool {
        query.matches(name.as_bytes(), |wanted| tags.iter().any(|text| tag(text) == *wanted))
    }

    #[test]
    fn an_item_needs_one_of_its_types_and_all_of_its_tags() {
        let query = Query::types(["A", "B"]).tagged(tag("x:1")).tagged(tag("y:2"));
        assert!(matches(&query, "A", &["x:1", "y:2"]));
        assert!(matches(&query, "B", &["z:3", "y:2", "x:1"]));
        assert!(!matches(&query, "AB", &["x:1", "y:2"]));
        assert!(!matches(&query, "A", &["x:1"]));
        assert!(!matches(&query, "A", &["x:1", "y:22"]));
    }

    #[test]
    fn no_types_means_any_type() {
        assert!(matches(&Query::all(), "A", &[]));
        assert!(matches(&Query::types([""; 0]), "A", &["x:1"]));
    }

    #[test]
    fn one_item_is_enough_and_a_later_tag_narrows_them_all() {
        let either = Query::types(["A"]).or(Query::tag(tag("x:1")));
        assert!(matches(&either, "A", &[]));
        assert!(matches(&either, "B", &["x:1"]));
        assert!(!matches(&either, "B", &[]));

        let narrower = either.tagged(tag("y:2"));
        assert!(matches(&narrower, "A", &["y:2"]));
        assert!(!matches(&narrower, "A", &[]));
        assert!(!matches(&narrower, "B", &["x:1"]));
    }

    #[test]
    fn narrowing_to_other_types_leaves_a_query_that_matches_nothing() {
        let only_b: TypeNames = ["B".into()].into();
        assert_eq!(Query::all().narrowed(&only_b), Query::types(["B"]));
        assert_eq!(Query::types(["A", "B"]).narrowed(&only_b), Query::types(["B"]));
        let nothing = Query::types(["A"]).narrowed(&only_b);
        assert!(!matches(&nothing, "A", &[]));
        assert!(!matches(&nothing, "B", &[]));
    }
}
