//! One generation of a projection while it is being folded.
//!
//! States are written behind: readers on this node get them from memory, and they are stored with
//! their checkpoint from time to time. So a large state costs no more per event than a small one.
//!
//! The log is folded in **stretches** of whole appends, each short in time and in memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::Appetite;
use super::definition::TableNumber;
use super::feed::{Feed, FeedBuilder, FoldContext, FoldWork};
use super::generation::{Checkpoint, GenerationKeys};
use super::manifest::{Failure, GenerationId};
use super::shared_scan::{Pace, ScanCursor};
use super::table::{AnyTable, Table};
use super::view_reader::MemorySource;
use super::{IndexId, Projection, ViewReader};
use crate::actor::Offloader;
use crate::error::{Error, Result};
use crate::log::Log;
use crate::raw::Position;
use crate::store::{Document, StateBatch};

/// A generation that nobody reads is stored this often, so that a restart loses little of it.
const UNREAD_SAVE_PERIOD: Duration = Duration::from_secs(3);

/// Why a fold cannot go on.
pub(super) enum Halt {
    /// The projection's own code, or an event, is at fault.
    Failed(Failure),
    /// Another node has taken the generation over.
    Displaced,
    /// The store is at fault, for now.
    Store(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

pub(super) fn failed_at(table: TableNumber, position: Position) -> impl Fn(Error) -> Halt {
    move |error| Halt::Failed(Failure { position, table, cause: error.to_string() })
}

/// Stores a checkpoint together with a batch, unless another node has taken its generation over.
pub(super) async fn save_checkpoint(
    checkpoint: &mut Document<Checkpoint>,
    log: &Log,
    batch: StateBatch,
) -> Result<(), Halt> {
    if checkpoint.save(&*log.store, batch).await? { Ok(()) } else { Err(Halt::Displaced) }
}

pub(super) struct GenerationFold<P: Projection> {
    pub id: GenerationId,
    feed: Feed<P::Event>,
    table: Table<P>,
    cursor: ScanCursor,
    /// As it is stored, but for the count of events.
    checkpoint: Document<Checkpoint>,
    /// Those of the checkpoint.
    indexes: Arc<[IndexId]>,
    /// Its own stored rows are the fold up to here. That is past the checkpoint if none has changed.
    pub rows_stored: Position,
    saved: Instant,
    skips: Vec<Failure>,
    pub appetite: Appetite,
}

impl<P: Projection> GenerationFold<P> {
    /// Goes on from a generation's checkpoint, and shuts out whoever has folded it before. `None`
    /// if this code cannot read its rows.
    pub async fn take_up(
        view_reader: &ViewReader<P>,
        id: GenerationId,
        skips: &[Failure],
    ) -> Result<Option<Self>, Halt> {
        let log = view_reader.log();
        let definition = &view_reader.definition;
        let keys = GenerationKeys::new(&view_reader.follower.id, id);
        let mut checkpoint = Document::<Checkpoint>::load(&*log.store, keys.checkpoint()).await?;
        checkpoint.value.writer = Some(log.node.id);
        checkpoint.value.go_on_with(definition.indexes.ids());
        save_checkpoint(&mut checkpoint, log, StateBatch::default()).await?;
        let tables = definition.tables.len();
        let Some(layouts) = view_reader.layouts(id, &checkpoint.value, tables).await? else {
            return Ok(None);
        };
        let (feed, table) = FeedBuilder::build(definition, &keys, layouts, Offloader::on_probation);
        let position = checkpoint.value.position;
        Ok(Some(Self {
            id,
            feed,
            table,
            cursor: ScanCursor::new(&view_reader.context.scan, definition, position),
            indexes: checkpoint.value.indexes[..].into(),
            checkpoint,
            rows_stored: position,
            saved: Instant::now(),
            skips: skips.to_vec(),
            appetite: Appetite::FIRST,
        }))
    }

    pub fn position(&self) -> Position {
        self.cursor.position()
    }

    /// What readers on this node get.
    pub fn source(&self, awaits_check: bool) -> MemorySource<P> {
        MemorySource {
            generation: self.id,
            folded: self.table.folded.clone(),
            position: self.position(),
            rows_stored: self.rows_stored,
            indexes: self.indexes.clone(),
            awaits_check,
        }
    }

    /// Takes the count of events from a fold that is at the same position. Format 1 kept none.
    pub fn count_as(&mut self, other: &Self) {
        self.checkpoint.value.events = other.checkpoint.value.events;
    }

    pub fn is_unsaved(&self) -> bool {
        self.checkpoint.value.position < self.position()
    }

    /// Whether it should be stored now, if nobody reads it.
    pub fn is_save_overdue(&self) -> bool {
        let Appetite { is_full, is_worth_saving, .. } = self.appetite;
        is_full || (is_worth_saving && self.saved.elapsed() > UNREAD_SAVE_PERIOD)
    }

    fn tables(&mut self) -> Vec<&mut dyn AnyTable> {
        let mut tables: Vec<&mut dyn AnyTable> = vec![&mut self.table];
        self.feed.0.tables(&mut tables);
        tables
    }

    /// Folds one stretch towards `target`. After an error the fold is of no use.
    pub async fn advance(&mut self, log: &Log, target: Position, pace: Pace) -> Result<(), Halt> {
        let stretch = self.cursor.next(log, target, self.appetite, pace).await?;
        if stretch.0.is_empty() {
            return Ok(());
        }
        let mut context = FoldContext {
            types: &log.types,
            stretch: &stretch,
            skips: &self.skips,
            stored: Some((&*log.store, &self.checkpoint)),
            spent: FoldWork::default(),
        };
        self.table.fold(&mut self.feed, &mut context).await?;
        let spent = context.spent;
        self.cursor.count(stretch.len(), spent.busy + spent.loading);
        self.checkpoint.value.events += spent.events;
        if self.table.folded.read().await.rows.dirty.is_empty() {
            self.rows_stored = self.position();
        }

        let mut appetites = Vec::new();
        for table in self.tables() {
            // Loading does not count, since shorter stretches would only add to the waits for the store.
            appetites.push(table.folded(stretch.len(), stretch.bytes(), spent.busy).await);
        }
        self.appetite = appetites.into_iter().reduce(Appetite::with).unwrap_or(self.appetite);
        Ok(())
    }

    /// Stores the changed rows with the checkpoint, and returns how long that took. After an error
    /// the fold is of no use.
    pub async fn save(&mut self, log: &Log) -> Result<Duration, Halt> {
        let start = Instant::now();
        let mut batch = StateBatch::default();
        for table in self.tables() {
            table.write(&mut batch).await?;
        }
        self.checkpoint.value.witnesses = self.table.layout.witnesses.len();
        self.checkpoint.value.position = self.position();
        save_checkpoint(&mut self.checkpoint, log, batch).await?;
        let mut lookup_records = usize::MAX;
        for table in self.tables() {
            table.written().await;
            lookup_records = lookup_records.min(table.lookup_records());
        }
        self.rows_stored = self.position();
        self.appetite =
            Appetite { lookup_records, is_full: false, is_worth_saving: true, ..self.appetite };
        self.saved = Instant::now();
        self.cursor.count(0, start.elapsed());
        Ok(start.elapsed())
    }
}
