//! The one read path: from a stored record to the current events that it stands for.
//!
//! Every reader comes through [`Types::visit`], so upcasting applies to all of them alike. A record
//! of a current type is one part, matched by its stored tags without being decoded. A record of an
//! outdated type is decoded and passed through its upcasters, and its parts are matched by the tags
//! that today's code gives them.

use std::cell::OnceCell;
use std::fmt::Display;

use xxhash_rust::xxh3::xxh3_64;

use super::codec::Body;
use super::{Appendable, Declared, Event, EventType, Leaf, Source, Types, canonical};
use crate::error::{Error, Result, guarded};
use crate::raw::record::to_bytes;
use crate::raw::{self, EventId, Position, Query, Record, Recorded, Stored, Tag, Tags};

/// A current event: a stored one, or one of those that upcasters have made of it.
pub(crate) struct Part<'a> {
    record: &'a Record<'a>,
    id: EventId,
    source: Source<'a>,
    computed_tags: OnceCell<Tags>,
}

/// Where a part and its target, if it is a retraction, stand in their splits.
#[derive(Clone, Copy)]
struct Ids {
    own: EventId,
    retracts: Option<EventId>,
}

impl Ids {
    /// The ids of the `index`th event that the upcaster of `from` makes. They depend only on the
    /// splits passed, so they outlast later upcasters, and a retraction's parts name its target's.
    fn part(self, from: &EventType, index: u32) -> Self {
        let step = |id: EventId| match index {
            0 => id,
            _ => {
                let path = (id.part, from.label.name, from.label.version, index);
                EventId { part: xxh3_64(&to_bytes(&path)), ..id }
            }
        };
        Self { own: step(self.own), retracts: self.retracts.map(step) }
    }
}

impl Types {
    /// Calls `each` with every current event of a record. A panic in it becomes an error.
    #[inline(always)]
    pub fn visit(
        &self,
        stored: &Stored,
        mut each: impl FnMut(&mut Part<'_>) -> Result<()>,
    ) -> Result<()> {
        let record = stored.record()?;
        if record.is_placeholder {
            return Ok(());
        }
        let ids = Ids { own: stored.position.into(), retracts: record.retracts };
        let mut source = Source::new(record.name, record.version, Body::Bytes(record.payload));
        let declared = self.any_outdated.then(|| self.get(record.name, record.version)).flatten();
        guarded(|| match declared.filter(|declared| stored.position <= declared.outdated_until()) {
            None => each(&mut Part::new(&record, ids, source)),
            Some(declared) => self.convert(declared, &mut source, &record, ids, &mut each),
        })
    }

    /// Calls `each` with every event of a record that matches `query`, as a member of the set `E`.
    #[inline]
    pub fn decode<E: Event>(
        &self,
        stored: &Stored,
        query: &Query,
        mut each: impl FnMut(E, Recorded) -> Result<()>,
    ) -> Result<()> {
        self.visit(stored, |part| {
            if part.matches(query)
                && let Some(event) = part.decode()?
            {
                each(event, part.recorded()?)?;
            }
            Ok(())
        })
    }

    /// A digest of a record's value as its stored version reads it. Unlike the payload, it does not
    /// depend on the order in which a hash map was written.
    pub fn value_digest(&self, record: &Record<'_>, position: Position) -> Result<u128> {
        let mut source = Source::new(record.name, record.version, Body::Bytes(record.payload));
        let Some(declared) = self.get(record.name, record.version) else {
            return Err(unreadable(position, &source, "it is not declared"));
        };
        let mut digest = 0;
        let read = (declared.ty.read)(&mut source, &mut |leaf| {
            digest = leaf.event().digest()?;
            Ok(())
        });
        read.map_err(|cause| unreadable(position, &source, cause))??;
        Ok(digest)
    }

    /// Runs the upcaster of `from`, and then those of its results, until only current events are left.
    fn convert(
        &self,
        from: &Declared,
        source: &mut Source<'_>,
        record: &Record<'_>,
        ids: Ids,
        each: &mut dyn FnMut(&mut Part<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut index = 0;
        let mut sink = |leaf: &mut dyn Leaf| {
            let label = leaf.label();
            let ids = ids.part(&from.ty, index);
            index += 1;
            let mut source = Source::new(label.name, label.version, Body::Value(leaf));
            match self.get(label.name, label.version).filter(|next| next.upcaster.is_some()) {
                Some(next) => self.convert(next, &mut source, record, ids, each),
                None => each(&mut Part::new(record, ids, source)),
            }
        };
        let result = match &from.upcaster {
            Some(upcaster) => (upcaster.convert)(source, &|| record.recorded(ids.own), &mut sink),
            None => (from.ty.read)(source, &mut sink),
        };
        result.map_err(|cause| unreadable(ids.own.position, source, cause))?
    }
}

#[cold]
fn unreadable(position: Position, source: &Source<'_>, cause: impl Display) -> Error {
    let problem = format!("`{}` version {}: {cause}", source.name(), source.version);
    Error::Unreadable { position, problem }
}

impl<'a> Part<'a> {
    #[inline]
    fn new(record: &'a Record<'a>, ids: Ids, source: Source<'a>) -> Self {
        let source = Source { retracts: ids.retracts, ..source };
        Self { record, id: ids.own, source, computed_tags: OnceCell::new() }
    }

    /// If this is a retraction, its target.
    #[inline]
    pub fn retracts(&self) -> Option<EventId> {
        self.source.retracts
    }

    /// See [`EventType::is_in`].
    pub fn has_type_in<E: Event>(&self) -> bool {
        EventType::is_in::<E>(&self.source.name(), self.source.version)
    }

    /// The tags that the code gives the event, where the stored ones cannot be trusted.
    #[inline]
    fn computed_tags(&self) -> Option<&Tags> {
        let Body::Value(leaf) = &self.source.body else { return None };
        Some(self.computed_tags.get_or_init(|| leaf.tags()))
    }

    #[inline]
    pub fn for_each_tag(&self, each: impl FnMut(&[u8])) {
        match self.computed_tags() {
            Some(tags) => tags.iter().map(Tag::as_bytes).for_each(each),
            None => self.record.tags().for_each(each),
        }
    }

    #[inline]
    pub fn matches(&self, query: &Query) -> bool {
        query.matches(self.source.name, |tag| match self.computed_tags() {
            Some(tags) => tags.contains(tag),
            None => self.record.has(tag),
        })
    }

    pub fn id(&self) -> EventId {
        self.id
    }

    #[inline(always)]
    pub fn recorded(&self) -> Result<Recorded> {
        self.record.recorded(self.id)
    }

    /// Takes the event. `None` if the set holds only the retractions of its type.
    #[inline(always)]
    pub fn decode<E: Event>(&mut self) -> Result<Option<E>> {
        match E::read(&mut self.source) {
            Some(Ok(event)) => Ok(Some(event)),
            Some(Err(cause)) => Err(unreadable(self.id.position, &self.source, cause)),
            None => self.check_not_in::<E>().map(|()| None),
        }
    }

    #[cold]
    fn check_not_in<E: Event>(&self) -> Result<()> {
        let name = self.source.name();
        let set = std::any::type_name::<E>();
        let known = EventType::all_in::<E>().iter().any(|ty| ty.is(&name, self.source.version));
        let cause = match (known, self.source.retracts) {
            (true, None) => return Ok(()),
            (true, Some(_)) => {
                format!("it is a retraction, and `{set}` has no `Retracted<{name}>`")
            }
            (false, _) => format!("`{set}` has no such type"),
        };
        Err(unreadable(self.id.position, &self.source, cause))
    }

    /// A digest of the content, in whatever order its hash maps were written.
    pub fn digest(&self) -> Result<u128> {
        match &self.source.body {
            Body::Value(leaf) => leaf.event().digest(),
            _ => self.to_raw()?.digest(),
        }
    }

    /// A digest that equal events of one type share, whether they were stored so or upcast.
    pub fn value_digest(&self, types: &Types) -> Result<u128> {
        let value = match &self.source.body {
            Body::Value(leaf) => leaf.event().digest()?,
            _ => types.value_digest(self.record, self.id.position)?,
        };
        canonical::digest(&(self.source.name(), value))
    }

    pub fn to_raw(&self) -> Result<raw::Event> {
        let Source { version, retracts, .. } = self.source;
        if let Body::Value(leaf) = &self.source.body {
            let event = leaf.event().to_raw();
            let event = event.map_err(|cause| unreadable(self.id.position, &self.source, cause))?;
            return Ok(raw::Event { retracts, ..event });
        }
        let tags = self.record.tags().map(Tag::from_stored).collect::<Result<_>>()?;
        let payload = self.record.payload.to_vec();
        Ok(raw::Event { name: self.source.name().into(), version, retracts, tags, payload })
    }
}
