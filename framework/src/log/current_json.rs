//! Events as JSON, in their current types.

use std::borrow::Cow;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::Log;
use crate::actor::Offloader;
use crate::error::{Error, Result, guarded};
use crate::event::shape::{Mismatch, Shape};
use crate::event::{Body, Declared, Source, Types};
use crate::evolution::Catalogue;
use crate::raw::{self, Position, Recorded, Tags};

/// A line of JSON Lines, and a row of the mirror.
#[derive(Serialize)]
pub(crate) struct JsonEvent {
    pub position: Position,
    pub id: String,
    pub recorded: Timestamp,
    /// A retraction has a type of its own here, or a sum over its target's type would count it too.
    #[serde(rename = "type")]
    pub name: String,
    pub version: u32,
    pub tags: Tags,
    pub retracts: Option<String>,
    pub user: Option<CompactString>,
    pub correlation_id: Option<CompactString>,
    pub causation_id: Option<CompactString>,
    pub data: Value,
}

pub(crate) struct JsonConverter {
    log: Arc<Log>,
    shapes: KnownShapes,
    offloader: Offloader,
}

/// An upcaster can make values that are not stored, and that the catalogue has no shape for. So the
/// shapes of declared types are learned from the events.
#[derive(Default)]
struct KnownShapes {
    declared: HashMap<(&'static str, u32), Shape>,
    /// For the types that are ignored.
    catalogue: Catalogue,
}

impl JsonConverter {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log, shapes: KnownShapes::default(), offloader: Offloader::default() }
    }

    /// Gives what `finish` makes of each event. They must have been read through the log's types.
    pub async fn convert<T: Send + 'static>(
        &mut self,
        events: Vec<(raw::Event, Recorded)>,
        finish: fn(JsonEvent) -> Result<T>,
    ) -> Result<Vec<T>> {
        let types = self.log.types.clone();
        if events.iter().any(|(event, _)| types.is_ignored(event.name())) {
            self.shapes.catalogue = Catalogue::load(&*self.log.store).await?;
        }
        let state = (std::mem::take(&mut self.shapes), Vec::with_capacity(events.len()));
        let add = move |(shapes, converted): &mut (KnownShapes, Vec<T>), (event, recorded)| {
            converted.push(finish(shapes.event(&types, event, recorded)?)?);
            Ok(())
        };
        let (shapes, converted) = self.offloader.try_fold(events, state, add).await?;
        self.shapes = shapes;
        Ok(converted)
    }
}

impl KnownShapes {
    fn event(&mut self, types: &Types, event: raw::Event, recorded: Recorded) -> Result<JsonEvent> {
        let position = recorded.position();
        let raw::Event { name, version, retracts, tags, payload } = event;
        let data = match types.get(&name, version) {
            Some(declared) => {
                let shape = self.declared.entry((declared.ty.label.name, version)).or_default();
                let trace = |shape: &mut Cow<'_, Shape>| trace(declared, &payload, shape);
                let unreadable =
                    |cause| Error::Unreadable { position, problem: format!("`{name}`: {cause}") };
                guarded(|| shape.learn_to_json(&payload, trace).map_err(unreadable))?
            }
            None => self.catalogue.payload_json(&name, version, &payload, position)?,
        };
        let origin = recorded.origin.map(|origin| *origin).unwrap_or_default();
        Ok(JsonEvent {
            position,
            id: recorded.id.to_string(),
            recorded: recorded.time,
            name: if retracts.is_some() { format!("Retracted<{name}>") } else { name.into() },
            version,
            tags,
            retracts: retracts.map(|target| target.to_string()),
            user: origin.user,
            correlation_id: origin.correlation,
            causation_id: origin.causation,
            data,
        })
    }
}

fn trace(declared: &Declared, payload: &[u8], shape: &mut Cow<'_, Shape>) -> Result<(), Mismatch> {
    let label = declared.ty.label;
    let mut source = Source::new(label.name, label.version, Body::Bytes(payload));
    let mut traced = Ok(());
    let read = (declared.ty.read)(&mut source, &mut |leaf| {
        traced = leaf.event().trace(shape);
        Ok(())
    });
    read?.map_err(Mismatch::new).and(traced)
}
