//! Stored events as JSON, from the catalogue alone.

use serde_json::{Value, json};

use super::Catalogue;
use crate::error::{Error, Result};
use crate::raw::{self, Position, Stored, Tag};

impl Catalogue {
    /// An event as it is stored, with its metadata and without upcasting.
    pub fn json(&self, stored: &Stored) -> Result<Value> {
        let position = stored.position;
        let record = stored.record()?;
        let data = self.payload_json(&record.name(), record.version, record.payload, position)?;
        let recorded = record.recorded(position.into())?;
        let tags = record.tags().map(Tag::from_stored).collect::<Result<Vec<_>>>()?;
        Ok(json!({
            "position": position,
            "id": recorded.id().to_string(),
            "recorded": recorded.time(),
            "type": record.name(),
            "version": record.version,
            "tags": tags,
            "retracts": record.retracts.map(|target| target.position()),
            "user": recorded.user(),
            "correlation_id": recorded.correlation_id(),
            "causation_id": recorded.causation_id(),
            "data": data,
        }))
    }

    /// The payload of an event of a stored type.
    pub fn payload_json(
        &self,
        name: &str,
        version: u32,
        payload: &[u8],
        position: Position,
    ) -> Result<Value> {
        if version == raw::Event::UNTYPED {
            // Nothing is known of a raw payload. Text is shown as text, and all else as bytes.
            return Ok(match str::from_utf8(payload) {
                Ok(text) => text.into(),
                Err(_) => payload.into(),
            });
        }
        let unreadable = |problem: String| Error::Unreadable { position, problem };
        let Some(entry) = self.get(name, version) else {
            return Err(unreadable(format!("`{name}` is not in the catalogue")));
        };
        entry.shape.to_json(payload).map_err(|cause| unreadable(cause.to_string()))
    }
}
