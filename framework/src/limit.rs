//! The stated limits.

use std::fmt;

use crate::error::{Error, Result};

/// A bound on input. Past it a call fails at once with [`Error::Limit`], and writes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Bytes in one event's payload: 1 MiB.
    EventBytes,
    /// Bytes in a tag, key and value together, or in a projection's key: 1,024.
    TagBytes,
    /// Tags on one event, or in one item of a query: 1,024.
    TagsPerEvent,
    /// Events in one append: 10,000.
    EventsPerAppend,
    /// Bytes in one append, with names and tags: 64 MiB.
    AppendBytes,
    /// Models in one decision, or items in one query: 10,000.
    ModelsPerDecision,
    /// Bytes in a name, an id or an idempotency key: 512.
    NameBytes,
}

impl Limit {
    /// The largest size that is accepted.
    pub const fn max(self) -> usize {
        match self {
            Self::EventBytes => 1 << 20,
            Self::TagBytes | Self::TagsPerEvent => 1024,
            Self::EventsPerAppend | Self::ModelsPerDecision => 10_000,
            Self::AppendBytes => 64 << 20,
            Self::NameBytes => 512,
        }
    }

    #[inline]
    pub(crate) fn check(self, actual: usize) -> Result<()> {
        if actual > self.max() { Err(Error::Limit { limit: self, actual }) } else { Ok(()) }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EventBytes => "bytes in an event",
            Self::TagBytes => "bytes in a tag or a projection's key",
            Self::TagsPerEvent => "tags on an event or a query's item",
            Self::EventsPerAppend => "events in an append",
            Self::AppendBytes => "bytes in an append",
            Self::ModelsPerDecision => "models in a decision or items in a query",
            Self::NameBytes => "bytes in a name, id or key",
        })
    }
}
