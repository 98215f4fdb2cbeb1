//! A query, with the form in which its events are handed to the user.

use super::codec::Body;
use super::{Event, EventSet, Part, Source, Types};
use crate::error::{Error, Result};
use crate::raw::{self, Query, Recorded, Stored, TypeNames};

pub(crate) struct Selection<E> {
    pub query: Query,
    set: Option<fn() -> EventSet>,
    /// Whether the set picks among the query's types, and so need not have them all.
    is_filter: bool,
    take: fn(&mut Part<'_>) -> Result<Option<E>>,
}

impl<E> Clone for Selection<E> {
    fn clone(&self) -> Self {
        Self { query: self.query.clone(), ..*self }
    }
}

impl Selection<raw::Event> {
    pub fn raw(query: Query) -> Self {
        Self { query, set: None, is_filter: false, take: |part| part.to_raw().map(Some) }
    }
}

impl<E: Event> Selection<E> {
    /// For a follower, whose query may name only types of its set.
    pub fn typed(query: Query) -> Self {
        Self { query, set: Some(EventSet::of::<E>), is_filter: false, take: |part| part.decode() }
    }

    /// For a read or a subscription, which keeps those of the query's events that are in the set.
    pub fn filtered(query: Query) -> Self {
        Self { is_filter: true, ..Self::typed(query) }
    }
}

impl<E> Selection<E> {
    /// Checks the query and the set, and narrows the one to the other.
    pub fn checked(mut self, types: &Types) -> Result<Self> {
        types.check_query(&self.query)?;
        let Some(set) = self.set.map(|set| set()) else { return Ok(self) };
        let names = types.names_of(&set)?;
        let narrowed = self.query.clone().narrowed(&names);
        let must_have_all = !self.is_filter || narrowed.items.is_empty();
        if must_have_all && let Some(name) = self.name_outside(&names, types) {
            return Err(Error::Schema(format!(
                "the query names `{name}`, but `{}` has only `{}`; correct the name, or add its \
                 type to the set",
                set.rust_name,
                names.join("`, `")
            )));
        }
        self.query = narrowed;
        Ok(self)
    }

    /// A name in the query that is none of `names`. An old name comes with its new ones, which count.
    fn name_outside(&self, names: &TypeNames, types: &Types) -> Option<&str> {
        let mut named = self.query.items.iter().flat_map(|item| item.types.iter());
        let outside = named.find(|name| !names.contains(name) && !types.is_upcast_away(name))?;
        Some(outside)
    }

    /// Adds the events of a record that match to `out`.
    #[inline]
    pub fn select(
        &self,
        types: &Types,
        stored: &Stored,
        out: &mut Vec<(E, Recorded)>,
    ) -> Result<()> {
        types.visit(stored, |part| {
            if part.matches(&self.query)
                && let Some(event) = (self.take)(part)?
            {
                out.push((event, part.recorded()?));
            }
            Ok(())
        })
    }
}

/// Reads records back as the set that emitted them: as stored where that fits, otherwise upcast.
pub(crate) fn as_emitted<E: Event>(types: &Types, records: &[Stored]) -> Result<Vec<E>> {
    let mut events = Vec::new();
    for stored in records {
        let record = stored.record()?;
        let source = Source::new(record.name, record.version, Body::Bytes(record.payload));
        match E::read(&mut Source { retracts: record.retracts, ..source }) {
            Some(Ok(event)) => events.push(event),
            _ => types.decode(stored, &Query::all(), |event, _| {
                events.push(event);
                Ok(())
            })?,
        }
    }
    Ok(events)
}
