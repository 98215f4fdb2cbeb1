//! What the store knows about an event besides its content.

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{EventId, Position};
use crate::error::Result;
use crate::limit::Limit;

/// Who asked for an append, and why.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub user: Option<CompactString>,
    pub correlation: Option<CompactString>,
    pub causation: Option<CompactString>,
}

impl Origin {
    pub fn check(&self) -> Result<()> {
        let ids = [&self.user, &self.correlation, &self.causation];
        for id in ids.into_iter().flatten() {
            Limit::NameBytes.check(id.len())?;
        }
        Ok(())
    }
}

/// Where and when an event was stored, by whom and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recorded {
    pub(crate) id: EventId,
    pub(crate) append: Position,
    pub(crate) time: Timestamp,
    /// Boxed, so that batches of events are small.
    pub(crate) origin: Option<Box<Origin>>,
}

impl Recorded {
    /// An event that was appended alone, for trying folds and timelines without a store.
    pub fn new(position: Position, time: Timestamp) -> Self {
        Self { id: position.into(), append: position, time, origin: None }
    }

    /// The event's place in the log. The parts of a split event share one position.
    pub fn position(&self) -> Position {
        self.id.position
    }

    /// The event's identity, which a retraction names.
    pub fn id(&self) -> EventId {
        self.id
    }

    /// The position of the first event of the same append.
    pub fn append(&self) -> Position {
        self.append
    }

    /// The recorded time. It is the same within an append, and rises strictly between appends.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// The user given with the command.
    pub fn user(&self) -> Option<&str> {
        self.origin.as_ref()?.user.as_deref()
    }

    /// The id of the whole conversation that the command was part of.
    pub fn correlation_id(&self) -> Option<&str> {
        self.origin.as_ref()?.correlation.as_deref()
    }

    /// The id of what directly caused the command.
    pub fn causation_id(&self) -> Option<&str> {
        self.origin.as_ref()?.causation.as_deref()
    }
}
