//! The catalogue: every stored name and version, with its shape and witnesses of it.
//!
//! A witness is a copy of the first event to show some path of a shape, or some tag key. To check
//! new code, it is enough to decode the witnesses instead of the whole log.
//!
//! An entry grows in the same commit as the event that extends it, and never when a store is opened.
//! So a release that has written nothing new can be rolled back.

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
    /// Why the running code must not write this version: it is an old one there, and lacks a tag.
    #[serde(skip)]
    pub unwritable: Option<String>,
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
    revision: u64,
}

impl CatalogueEntry {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let entry: Self = from_bytes(bytes)?;
        let malformed = || Error::Damaged("a shape in the catalogue is malformed".into());
        if entry.shape.is_sound() { Ok(entry) } else { Err(malformed()) }
    }

    pub fn to_state(&self) -> (StateKey, Bytes) {
        (Space::Catalogue.key().part(&self.name).number(self.version.into()), to_bytes(self))
    }

    fn empty_for(event: &raw::Event) -> Self {
        Self { name: event.name.clone(), version: event.version, ..Self::default() }
    }

    /// Whether the entry says all that there is to say about an event, apart from its shape.
    fn covers(&self, event: &raw::Event) -> bool {
        let seen_tags = || self.witnesses.iter().flat_map(|witness| &witness.tags);
        let has_seen_keys =
            event.tags.iter().all(|tag| seen_tags().any(|seen| seen.has_key_of(tag)));
        has_seen_keys && !self.gains_tags && (event.retracts.is_none() || self.has_retractions)
    }

    fn add_witness(&mut self, ty: &EventType, event: &raw::Event, position: Position) {
        if self.gains_tags || self.witnesses.is_empty() {
            self.tag_sources = ty.tag_sources();
        }
        if self.gains_tags {
            // From this event on, stored events have the new tags.
            self.gains_tags = false;
            self.tagged_since = position;
        }
        self.has_retractions |= event.retracts.is_some();
        let payload = event.payload.clone();
        self.witnesses.push(Witness { position, tags: event.tags.clone(), payload });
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
        // Decoding in step with the stored shape is slower, but can say which field differs.
        let probe = Probe::new(shape, payload);
        let mut probed = Source::new(ty.label.name, ty.label.version, Body::Probed(&probe));
        (ty.read)(&mut probed, &mut |_| Ok(())).err().unwrap_or(cause)
    })
}

impl Catalogue {
    pub async fn load(store: &dyn Store) -> Result<Self> {
        // Read first, so that the entries are at least as new as the revision says.
        let revision = store.catalogue_revision();
        Self::from_entries(revision, &store.range(Self::range()).await?)
    }

    /// Where the entries are in the keyed state.
    pub fn range() -> Range {
        Range::prefix(Space::Catalogue.key())
    }

    pub fn from_entries(revision: u64, stored: &[(StateKey, Bytes)]) -> Result<Self> {
        let entries = stored.iter().map(|(_, bytes)| CatalogueEntry::from_bytes(bytes));
        let mut catalogue = Self { revision, ..Self::default() };
        catalogue.extend(entries.collect::<Result<_>>()?);
        Ok(catalogue)
    }

    /// The store's revision of the catalogue when this was loaded.
    pub fn revision(&self) -> u64 {
        self.revision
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
    /// Entries that it adds or extends go to `grown`. They count only if the append does.
    pub fn admit(
        &self,
        types: &Types,
        event: &dyn Appendable,
        position: Position,
        grown: &mut Vec<CatalogueEntry>,
    ) -> Result<raw::Event> {
        let Some(label) = event.typed() else { return self.admit_raw(types, event, grown) };
        let Declared { ty, .. } = types.require(label)?;
        let unstorable = |cause| unstorable(ty, cause);
        // An earlier event of the same append may have extended the entry already.
        let staged = grown.iter().position(|entry| ty.is(&entry.name, entry.version));
        let known = match staged {
            Some(index) => Some(&grown[index]),
            None => self.get(label.name, label.version),
        };

        if let Some(problem) = known.and_then(|entry| entry.unwritable.as_ref()) {
            return Err(Error::Schema(problem.clone()));
        }

        // Tracing copies the shape only if the value shows a path that is new.
        let mut shape = match known {
            Some(entry) => Cow::Borrowed(&entry.shape),
            None => Cow::Owned(Shape::default()),
        };
        event.trace(&mut shape).map_err(unstorable)?;
        let encoded = event.to_raw().map_err(unstorable)?;
        encoded.check()?;
        if matches!(shape, Cow::Borrowed(_)) && known.is_some_and(|entry| entry.covers(&encoded)) {
            check_decodes(ty, &shape, &encoded.payload)?;
            return Ok(encoded);
        }

        // The event shows something new, and becomes a witness.
        if read_back(ty, &shape, &encoded.payload).map_err(unstorable)? != encoded.tags {
            return Err(unstorable(Mismatch::new(
                "its tags change when it is read back; a tagged field must not be skipped or altered by serde",
            )));
        }
        let mut entry = known.cloned().unwrap_or_else(|| CatalogueEntry::empty_for(&encoded));
        entry.shape = shape.into_owned();
        entry.add_witness(ty, &encoded, position);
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
            grown.push(CatalogueEntry::empty_for(&event));
        }
        Ok(event)
    }
}

fn unstorable(ty: &EventType, cause: Mismatch) -> Error {
    Error::Unstorable { name: ty.label.name.into(), problem: cause.to_string() }
}

/// The cheap check, for an event whose shape is known: its payload must decode.
fn check_decodes(ty: &EventType, shape: &Shape, payload: &[u8]) -> Result<()> {
    let mut source = Source::new(ty.label.name, ty.label.version, Body::Bytes(payload));
    (ty.read)(&mut source, &mut |_| Ok(())).unwrap_or_else(|cause| {
        // The thorough check can name the field.
        let cause = read_back(ty, shape, payload).err().unwrap_or(cause);
        Err(unstorable(ty, cause))
    })
}
