//! Stored events as JSON, from the catalogue alone.

use serde_json::{Value, json};

use super::Catalogue;
use crate::error::{Error, Result};
use crate::raw::{self, Stored, Tag};

impl Catalogue {
    pub fn json(&self, stored: &Stored) -> Result<Value> {
        let position = stored.position;
        let record = stored.record()?;
        let unreadable = |problem: String| Error::Unreadable { position, problem };
        let data = match self.get(&record.name(), record.version) {
            // Nothing is known of a raw payload. Text is shown as text, and all else as bytes.
            _ if record.version == raw::Event::UNTYPED => {
                str::from_utf8(record.payload).map_or_else(|_| record.payload.into(), Value::from)
            }
            Some(entry) => entry
                .shape
                .to_json(record.payload)
                .map_err(|cause| unreadable(cause.to_string()))?,
            None => return Err(unreadable(format!("`{}` is not in the catalogue", record.name()))),
        };
        let recorded = record.recorded(position.into())?;
        Ok(json!({
            "position": position,
            "recorded": recorded.time(),
            "type": record.name(),
            "version": record.version,
            "tags": record.tags().map(Tag::from_stored).collect::<Result<Vec<_>>>()?,
            "retracts": record.retracts.map(|target| target.position()),
            "user": recorded.user(),
            "correlation_id": recorded.correlation_id(),
            "causation_id": recorded.causation_id(),
            "data": data,
        }))
    }
}
