//! The catalogue: every stored name and version, with its shape and witnesses of it.

use std::borrow::Cow;

use bytes::Bytes;
use compact_str::CompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::event::shape::{Mismatch, Probe, Shape};
use crate::event::{Appendable, Body, Declared, EventType, Source, Types};
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{self, Position, Tags};
use crate::store::{Range, Space, StateKey, Store};

/// What is known of one stored version of an event type.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct CatalogueEntry {
    pub name: CompactString,
    pub version: u32,
    pub shape: Shape,
    /// Where its tags have come from since the event at `tagged_since`.
    pub tag_sources: Vec<String>,
    pub tagged_since: Position,
    /// The first events to show each path of the shape, and each tag key.
    pub witnesses: Vec<Witness>,
    /// Whether a retraction of such an event is stored.
    pub has_retractions: bool,
    /// Whether the running code gives tags that stored events lack.
    #[serde(skip)]
    pub gains_tags: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Witness {
    pub position: Position,
    pub tags: Tags,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    entries: HashMap<(CompactString, u32), CatalogueEntry>,
}

impl CatalogueEntry {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let entry: Self = from_bytes(bytes)?;
        let malformed = || Error::Damaged("a shape in the catalogue is malformed".into());
        entry.shape.is_sound().then_some(entry).ok_or_else(malformed)
    }

    pub fn to_state(&self) -> (StateKey, Bytes) {
        (Space::Catalogue.key().part(&self.name).number(self.version.into()), to_bytes(self))
    }

    fn has_seen_keys(&self, tags: &Tags) -> bool {
        let seen = || self.witnesses.iter().flat_map(|witness| &witness.tags);
        tags.iter().all(|tag| seen().any(|other| other.has_key_of(tag)))
    }
}

/// Reads `payload` as `ty`, and requires the value to have exactly the shape that it was written
/// with. Returns the tags that the code gives it.
pub(super) fn read_back(ty: &EventType, shape: &Shape, payload: &[u8]) -> Result<Tags, Mismatch> {
    let source = |body| Source::new(ty.label.name, ty.label.version, body);
    let mut outcome = Ok(Tags::new());
    let decoded = (ty.read)(&mut source(Body::Bytes(payload)), &mut |leaf| {
        outcome = shape.holds(|shape| leaf.event().trace(shape)).map(|()| leaf.tags());
        Ok(())
    });
    decoded.and(outcome).map_err(|cause| {
        let probe = Probe::new(shape, payload);
        (ty.read)(
            &mut Source::new(ty.label.name, ty.label.version, Body::Probed(&probe)),
            &mut |_| Ok(()),
        )
        .err()
        .unwrap_or(cause)
    })
}

impl Catalogue {
    pub async fn load(store: &dyn Store) -> Result<Self> {
        let entries = store.range(Range::prefix(Space::Catalogue.key())).await?;
        let mut catalogue = Self::default();
        catalogue.extend(
            entries
                .iter()
                .map(|(_, bytes)| CatalogueEntry::from_bytes(bytes))
                .collect::<Result<_>>()?,
        );
        Ok(catalogue)
    }

    pub fn extend(&mut self, entries: Vec<CatalogueEntry>) {
        self.entries
            .extend(entries.into_iter().map(|entry| ((entry.name.clone(), entry.version), entry)));
    }

    pub fn get(&self, name: &str, version: u32) -> Option<&CatalogueEntry> {
        self.entries.get(&(name.into(), version))
    }

    /// By name, then by version.
    pub fn entries(&mut self) -> Vec<&mut CatalogueEntry> {
        let mut entries: Vec<_> = self.entries.values_mut().collect();
        entries.sort_by(|a, b| (&a.name, a.version).cmp(&(&b.name, b.version)));
        entries
    }

    /// Encodes an event that is to be stored at `position`, provided that it can be read back.
    ///
    /// What it adds to the catalogue goes to `grown`, and counts only if the append does.
    pub fn admit(
        &self,
        types: &Types,
        event: &dyn Appendable,
        position: Position,
        grown: &mut Vec<CatalogueEntry>,
    ) -> Result<raw::Event> {
        let Some(label) = event.typed() else { return self.admit_raw(types, event, grown) };
        let Declared { ty, .. } = types.require(label)?;
        let unstorable = |cause: Mismatch| Error::Unstorable {
            name: label.name.into(),
            problem: cause.to_string(),
        };
        let staged = grown.iter().position(|entry| ty.is(&entry.name, entry.version));
        let known =
            staged.map(|index| &grown[index]).or_else(|| self.get(label.name, label.version));

        let mut shape =
            known.map_or_else(|| Cow::Owned(Shape::default()), |entry| Cow::Borrowed(&entry.shape));
        event.trace(&mut shape).map_err(unstorable)?;
        let encoded = event.to_raw().map_err(unstorable)?;
        encoded.check()?;
        let is_news = |entry: &CatalogueEntry| {
            entry.gains_tags
                || !entry.has_seen_keys(&encoded.tags)
                || (label.retracts.is_some() && !entry.has_retractions)
        };
        if matches!(shape, Cow::Borrowed(_)) && !known.is_some_and(is_news) {
            let mut source = Source::new(label.name, label.version, Body::Bytes(&encoded.payload));
            let explain = |cause| read_back(ty, &shape, &encoded.payload).err().unwrap_or(cause);
            (ty.read)(&mut source, &mut |_| Ok(())).map_err(explain).map_err(unstorable)??;
            return Ok(encoded);
        }

        if read_back(ty, &shape, &encoded.payload).map_err(unstorable)? != encoded.tags {
            return Err(unstorable(Mismatch::new(
                "its tags change when it is read back; a tagged field must not be skipped or altered by serde",
            )));
        }
        let shape = shape.into_owned();
        let new = || CatalogueEntry {
            name: encoded.name.clone(),
            version: label.version,
            ..CatalogueEntry::default()
        };
        let mut entry = CatalogueEntry {
            shape,
            tag_sources: ty.tag_sources(),
            ..known.map_or_else(new, CatalogueEntry::clone)
        };
        if std::mem::take(&mut entry.gains_tags) {
            entry.tagged_since = position;
        }
        entry.has_retractions |= label.retracts.is_some();
        entry.witnesses.push(Witness {
            position,
            tags: encoded.tags.clone(),
            payload: encoded.payload.clone(),
        });
        match staged {
            Some(index) => grown[index] = entry,
            None => grown.push(entry),
        }
        Ok(encoded)
    }

    fn admit_raw(
        &self,
        types: &Types,
        event: &dyn Appendable,
        grown: &mut Vec<CatalogueEntry>,
    ) -> Result<raw::Event> {
        let event = event.to_raw().map_err(|cause| Error::Invalid(cause.to_string()))?;
        let raw::Event { name, version, .. } = &event;
        event.check()?;
        let is_typed = || {
            self.entries
                .keys()
                .any(|(stored, version)| stored == name && *version != raw::Event::UNTYPED)
        };
        let is_new =
            self.get(name, *version).is_none() && !grown.iter().any(|entry| entry.name == *name);
        if *version != raw::Event::UNTYPED
            || (is_new && (!types.versions(name).is_empty() || is_typed()))
        {
            return Err(Error::Invalid(format!(
                "`{name}` is a typed event, and its readers rely on its shape and tags; append the typed value"
            )));
        }
        if is_new {
            grown.push(CatalogueEntry {
                name: name.clone(),
                version: *version,
                ..CatalogueEntry::default()
            });
        }
        Ok(event)
    }
}
