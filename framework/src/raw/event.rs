//! Events as bytes.

use compact_str::CompactString;

use super::{EventId, Tag, Tags};
use crate::error::{Error, Result};
use crate::limit::Limit;

/// An event without a Rust type: a name, tags and a payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub(crate) name: CompactString,
    pub(crate) version: u32,
    pub(crate) retracts: Option<EventId>,
    /// The tags are kept sorted and free of duplicates, so that equal events have equal bytes.
    pub(crate) tags: Tags,
    pub(crate) payload: Vec<u8>,
}

impl Event {
    /// The version of every event made by [`Event::new`]. Typed events start at 1.
    pub(crate) const UNTYPED: u32 = 0;

    /// An event with no tags. The name must not be that of a declared event type.
    pub fn new(name: &str, payload: impl Into<Vec<u8>>) -> Self {
        let name = name.into();
        let payload = payload.into();
        Self { name, version: Self::UNTYPED, retracts: None, tags: Tags::new(), payload }
    }

    /// Adds a tag, raw or typed.
    #[must_use]
    pub fn tagged(mut self, tag: impl Into<Tag>) -> Self {
        let tag = tag.into();
        if let Err(place) = self.tags.binary_search(&tag) {
            self.tags.insert(place, tag);
        }
        self
    }

    /// The name of the event's type.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The version of the event's type, or 0 if it was appended without a Rust type.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The tags, sorted.
    pub fn tags(&self) -> &[Tag] {
        &self.tags
    }

    /// The content. For a typed event these are postcard bytes.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// If this is a retraction, its target. The rest of the event is then a copy of that target.
    pub fn retracts(&self) -> Option<EventId> {
        self.retracts
    }

    /// The bytes of its name, tags and payload, without the record around them.
    pub(crate) fn size(&self) -> usize {
        let tag_bytes: usize = self.tags.iter().map(|tag| tag.as_bytes().len()).sum();
        self.name.len() + tag_bytes + self.payload.len()
    }

    /// Refuses an event that has no name or is past a limit.
    pub(crate) fn check(&self) -> Result<()> {
        if self.name.is_empty() {
            return Err(Error::Invalid("an event's name must not be empty".into()));
        }
        Limit::NameBytes.check(self.name.len())?;
        Limit::EventBytes.check(self.payload.len())?;
        Limit::TagsPerEvent.check(self.tags.len())?;
        for tag in &self.tags {
            Limit::TagBytes.check(tag.as_bytes().len())?;
        }
        Ok(())
    }
}
