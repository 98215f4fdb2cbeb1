//! The table of a projection.
//!
//! It follows the projection's index of changes. When another generation goes live, all its rows are
//! written over the old ones, and what is left of those is deleted last.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use serde::Serialize;
use tokio_postgres::types::{ToSql, Type};

use super::table::{Deletion, MirroredTable, Progress, TableChange, TableRow};
use super::values::Jsonb;
use crate::actor::Offloader;
use crate::error::{Error, Result, guarded};
use crate::event::encode;
use crate::event::shape::{Mismatch, Shape};
use crate::log::Log;
use crate::projection::{
    IndexId, List, ListBounds, ListedRow, OwnedRow, Projection, ViewReader, Wait,
};
use crate::raw::Position;
use crate::real_time::sleep;

/// A change holds about this many bytes of JSON, and at most this many rows.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_ROWS: usize = 8192;
/// Nothing is known yet of the rows' size, so the first change is short.
const FIRST_CHUNK_ROWS: usize = 16;
/// Each change may have this many times as many rows as the one before.
const CHUNK_GROWTH: usize = 4;
/// Each read makes the projection store its rows, so a table that is current is left alone this long.
const PACE: Duration = Duration::from_millis(20);

static COLUMNS: [(&str, Type); 5] = [
    ("key", Type::JSONB),
    ("data", Type::JSONB),
    ("position", Type::INT8),
    // The key's stored form. Two keys can have the same JSON, where one holds a NUL.
    ("id", Type::BYTEA),
    ("generation", Type::INT8),
];

struct ProjectionRow {
    key: Jsonb,
    data: Jsonb,
    position: i64,
    id: Vec<u8>,
    generation: i64,
}

impl TableRow for ProjectionRow {
    fn values(&self) -> Vec<&(dyn ToSql + Sync)> {
        vec![&self.key, &self.data, &self.position, &self.id, &self.generation]
    }
}

pub(super) fn table<P: Projection>(
    log: Arc<Log>,
    view_reader: Arc<ViewReader<P>>,
) -> MirroredTable {
    let changes = move |progress| {
        let changes = RowChanges {
            log: log.clone(),
            view_reader: view_reader.clone(),
            progress,
            has_reported: false,
            goal: None,
            chunk_rows: FIRST_CHUNK_ROWS,
            shapes: RowShapes::default(),
            offloader: Offloader::default(),
        };
        stream::try_unfold(changes, RowChanges::next).boxed()
    };
    MirroredTable {
        name: P::NAME,
        columns: &COLUMNS,
        primary_key: "id",
        changes: Box::new(changes),
    }
}

struct RowChanges<P: Projection> {
    log: Arc<Log>,
    view_reader: Arc<ViewReader<P>>,
    progress: Progress,
    has_reported: bool,
    /// The head that it is catching up with, if it has found more rows than one change holds.
    goal: Option<Position>,
    chunk_rows: usize,
    shapes: RowShapes,
    offloader: Offloader,
}

impl<P: Projection> RowChanges<P> {
    async fn next(mut self) -> Result<Option<(TableChange, Self)>> {
        loop {
            if self.goal.is_none() {
                sleep(PACE).await;
            }
            let mut watch = self.view_reader.watch();
            let change = self.read().await?;
            // The first is given in any case, so that the table's position is reported.
            if change.progress != self.progress || !self.has_reported {
                self.has_reported = true;
                self.progress = change.progress.clone();
                return Ok(Some((change, self)));
            }
            tokio::select! {
                changed = self.view_reader.changed(&mut watch) => changed?,
                () = self.log.beyond(self.progress.position) => {}
            }
        }
    }

    async fn read(&mut self) -> Result<TableChange> {
        let goal = match self.goal.take() {
            Some(goal) => goal,
            None => self.log.head().await?,
        };
        let mut from = self.progress.clone();
        let (generation, listed) = loop {
            let bounds = ListBounds::all(Some(IndexId::CHANGES));
            let list = List { bounds, start: Some(from.place.clone()), limit: self.chunk_rows };
            let wait = Wait { position: goal, timeout: Duration::MAX };
            let listing = self.view_reader.list(list, wait).await?;
            let source = format!("{:016x}", listing.generation.0);
            if source == from.source {
                break (listing.generation.0 as i64, listing.rows);
            }
            from = Progress { source, ..Progress::default() };
        };

        let is_caught_up = listed.len() < self.chunk_rows;
        let place = listed.last().map_or(from.place, |last| last.next_start(false));
        let mut deletions = vec![Deletion::Rows(listed.iter().map(row_id).collect())];
        if is_caught_up && from.position == Position::ZERO {
            deletions.push(Deletion::OtherGenerations(generation));
        }
        let rows = self.convert(listed, generation).await?;
        self.goal = (!is_caught_up).then_some(goal);
        let position = if is_caught_up { goal } else { from.position };
        let progress = Progress::at(&self.log, from.source, position, place).await?;
        Ok(TableChange { deletions, rows, progress })
    }

    async fn convert(
        &mut self,
        listed: Vec<ListedRow<P>>,
        generation: i64,
    ) -> Result<Vec<Box<dyn TableRow>>> {
        let count = listed.len();
        let state = (std::mem::take(&mut self.shapes), Vec::with_capacity(count));
        let add = move |(shapes, rows): &mut (RowShapes, Vec<_>), listed: ListedRow<P>| {
            if let Some(row) = &listed.row {
                rows.push(guarded(|| shapes.row::<P>(row, row_id(&listed), generation))?);
            }
            Ok(())
        };
        let (shapes, rows) = self.offloader.try_fold(listed, state, add).await?;
        self.shapes = shapes;
        let bytes: usize = rows.iter().map(|row| row.data.len()).sum();
        if let Some(fitting) = (CHUNK_BYTES * rows.len()).checked_div(bytes) {
            self.chunk_rows = fitting.min(self.chunk_rows * CHUNK_GROWTH).clamp(1, CHUNK_ROWS);
        }
        Ok(rows.into_iter().map(|row| Box::new(row) as _).collect())
    }
}

/// In the index of changes, a row's key follows a position.
fn row_id<P: Projection>(listed: &ListedRow<P>) -> Vec<u8> {
    listed.place[size_of::<Position>()..].to_vec()
}

/// Rows become JSON as events do, by their shapes.
#[derive(Default)]
struct RowShapes {
    key: Shape,
    state: Shape,
}

impl RowShapes {
    fn row<P: Projection>(
        &mut self,
        row: &OwnedRow<P>,
        id: Vec<u8>,
        generation: i64,
    ) -> Result<ProjectionRow> {
        let unstorable = |cause: Mismatch| Error::Unstorable {
            name: P::NAME.into(),
            problem: cause.to_string(),
        };
        Ok(ProjectionRow {
            key: jsonb(&mut self.key, &row.key).map_err(unstorable)?,
            data: jsonb(&mut self.state, &row.state).map_err(unstorable)?,
            position: row.changed.0 as i64,
            id,
            generation,
        })
    }
}

fn jsonb(shape: &mut Shape, value: &impl Serialize) -> Result<Jsonb, Mismatch> {
    let json = shape.learn_to_json(&encode(value)?, |shape| Shape::trace(shape, value))?;
    Ok(Jsonb::of(&json))
}
