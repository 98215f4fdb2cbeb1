//! The table of events.
//!
//! When the upcasters give other results, it is written again from the start, in place. So users'
//! views, indexes and grants stay, and no event is ever missing from it.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use tokio_postgres::types::{ToSql, Type};

use super::table::{Deletion, EVENTS_TABLE, MirroredTable, Progress, TableChange, TableRow};
use super::values::{Jsonb, text};
use crate::error::{Error, Result};
use crate::event::EventSet;
use crate::follow::Hub;
use crate::log::{JsonConverter, JsonEvent, Log};
use crate::raw::Query;
use crate::subscription::Subscription;

static COLUMNS: [(&str, Type); 12] = [
    ("position", Type::INT8),
    ("part", Type::INT4),
    ("id", Type::TEXT),
    ("recorded", Type::TIMESTAMPTZ),
    ("type", Type::TEXT),
    ("version", Type::INT8),
    ("tags", Type::TEXT_ARRAY),
    ("retracts", Type::TEXT),
    // A column named `user` would need quotes, without which SQL gives the role's name instead.
    ("user_id", Type::TEXT),
    ("correlation_id", Type::TEXT),
    ("causation_id", Type::TEXT),
    ("data", Type::JSONB),
];

struct MirroredEvent {
    position: i64,
    part: i32,
    id: String,
    recorded: SystemTime,
    name: String,
    version: i64,
    tags: Vec<String>,
    retracts: Option<String>,
    user: Option<String>,
    correlation_id: Option<String>,
    causation_id: Option<String>,
    data: Jsonb,
}

impl MirroredEvent {
    fn first_part(event: JsonEvent) -> Result<Box<Self>> {
        Ok(Box::new(Self {
            position: event.position.0 as i64,
            part: 0,
            id: event.id,
            recorded: event.recorded.try_into().map_err(Error::store)?,
            name: text(event.name),
            version: event.version.into(),
            tags: event.tags.iter().map(|tag| text(tag.to_string())).collect(),
            retracts: event.retracts,
            user: event.user.map(text),
            correlation_id: event.correlation_id.map(text),
            causation_id: event.causation_id.map(text),
            data: Jsonb::of(&event.data),
        }))
    }
}

impl TableRow for MirroredEvent {
    fn values(&self) -> Vec<&(dyn ToSql + Sync)> {
        vec![
            &self.position,
            &self.part,
            &self.id,
            &self.recorded,
            &self.name,
            &self.version,
            &self.tags,
            &self.retracts,
            &self.user,
            &self.correlation_id,
            &self.causation_id,
            &self.data,
        ]
    }
}

pub(super) fn table(hub: Arc<Hub>) -> Result<MirroredTable> {
    // New types change no stored event, so only the upcasters count.
    let no_types = EventSet { rust_name: "", types: Vec::new() };
    let source = format!("{:032x}", hub.log.fingerprint(&Query::all(), &no_types)?);
    let changes = move |progress: Progress| {
        let progress = progress.of_source(source.clone());
        let changes = EventChanges {
            log: hub.log.clone(),
            batches: Subscription::new(hub.clone(), Query::all()).after(progress.position),
            progress,
            converter: JsonConverter::new(hub.log.clone()),
        };
        stream::try_unfold(changes, EventChanges::next).boxed()
    };
    let changes = Box::new(changes);
    Ok(MirroredTable {
        name: EVENTS_TABLE,
        columns: &COLUMNS,
        primary_key: "position, part",
        changes,
    })
}

struct EventChanges {
    log: Arc<Log>,
    progress: Progress,
    batches: Subscription,
    converter: JsonConverter,
}

impl EventChanges {
    async fn next(mut self) -> Result<Option<(TableChange, Self)>> {
        let batch = self.batches.try_next().await?.ok_or(Error::Closed)?;
        let mut rows = self.converter.convert(batch.events, MirroredEvent::first_part).await?;
        for parts in rows.chunk_by_mut(|a, b| a.position == b.position) {
            parts.iter_mut().zip(0..).for_each(|(row, part)| row.part = part);
        }
        let deletions = vec![Deletion::Events(self.progress.position, batch.position)];
        self.progress.move_to(batch.position, &self.log).await?;
        let rows = rows.into_iter().map(|row| row as _).collect();
        let change = TableChange { deletions, rows, progress: self.progress.clone() };
        Ok(Some((change, self)))
    }
}
