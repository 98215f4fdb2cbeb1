//! A table of the mirror, and the changes that keep it current.

use futures_util::stream::BoxStream;
use tokio_postgres::types::{ToSql, Type};

use crate::error::Result;
use crate::log::Log;
use crate::raw::Position;

pub(super) const EVENTS_TABLE: &str = "events";

pub(super) struct MirroredTable {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Type)],
    pub primary_key: &'static str,
    /// All changes from some progress on. The stream never ends.
    pub changes: Box<dyn Fn(Progress) -> BoxStream<'static, Result<TableChange>> + Send + Sync>,
}

/// How far a table has come.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Progress {
    /// Names what it is a copy of: the results of some upcasters, or a generation of a projection.
    pub source: String,
    /// It shows the log up to here.
    pub position: Position,
    /// For a projection, where to go on in its index of changes.
    pub place: Vec<u8>,
    /// The highest position that it has shown, from any source.
    pub highest: Position,
    /// When the event at that position was recorded. A restored store may have another there.
    pub recorded: String,
}

impl Progress {
    /// With another source, it starts again.
    pub fn of_source(self, source: String) -> Self {
        if source == self.source {
            return self;
        }
        Self { source, position: Position::ZERO, place: Vec::new(), ..self }
    }

    pub async fn move_to(&mut self, position: Position, log: &Log) -> Result<()> {
        self.position = position;
        if position > self.highest {
            self.highest = position;
            self.recorded = recorded_at(log, position).await?;
        }
        Ok(())
    }

    /// Whether the log still has the events that the table shows.
    pub async fn is_of(&self, log: &Log) -> Result<bool> {
        Ok(self.highest <= log.head().await?
            && self.recorded == recorded_at(log, self.highest).await?)
    }
}

async fn recorded_at(log: &Log, position: Position) -> Result<String> {
    if position == Position::ZERO {
        return Ok(String::new());
    }
    Ok(log.store.record(position).await?.head()?.time.to_string())
}

/// One transaction: the deletions, and then the new rows.
pub(super) struct TableChange {
    pub deletions: Vec<Deletion>,
    pub rows: Vec<Box<dyn TableRow>>,
    pub progress: Progress,
}

pub(super) enum Deletion {
    /// The events above the one position, up to the other.
    Events(Position, Position),
    /// The rows with these ids.
    Rows(Vec<Vec<u8>>),
    /// All rows but those of this generation.
    OtherGenerations(i64),
}

pub(super) trait TableRow: Send + Sync {
    /// In the order of the table's columns.
    fn values(&self) -> Vec<&(dyn ToSql + Sync)>;
}
