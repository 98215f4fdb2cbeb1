//! The table of a projection.
//!
//! It follows the projection's index of changes. When another generation goes live, all its rows are
//! written over the old ones, and what is left of those is deleted last.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use itertools::Itertools;
use tokio_postgres::types::{ToSql, Type};

use super::table::{Deletion, MirroredTable, Progress, TableChange, TableRow};
use super::values::Jsonb;
use crate::actor::Offloader;
use crate::error::{Error, Result, guarded};
use crate::event::encode;
use crate::event::shape::Shape;
use crate::log::Log;
use crate::projection::{ChangedRow, Changes, OwnedRow, Projection, ViewReader};
use crate::raw::Position;
use crate::real_time::sleep;

/// Each pass makes the projection store its rows, so a table that is current is left alone this long.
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
            pass: None,
            shape: Shape::default(),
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
    /// `None` while the table is caught up.
    pass: Option<MirrorPass>,
    /// Rows become JSON as events do, by their shape.
    shape: Shape,
    offloader: Offloader,
}

/// Catching up with one head.
struct MirrorPass {
    head: Position,
    changes: Changes,
}

impl<P: Projection> RowChanges<P> {
    async fn next(mut self) -> Result<Option<(TableChange, Self)>> {
        loop {
            let mut watch = self.view_reader.watch();
            let Some(change) = self.read().await? else { continue };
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

    /// A pass that has changes left, or has just found none.
    async fn pass(&mut self) -> Result<MirrorPass> {
        let head = match self.pass.take() {
            Some(pass) if !pass.changes.is_used_up() => return Ok(pass),
            Some(pass) => pass.head,
            None => {
                sleep(PACE).await;
                self.log.head().await?
            }
        };
        let Progress { source, place, .. } = &self.progress;
        let changes = self.view_reader.changes(source.parse().ok(), place, head).await?;
        Ok(MirrorPass { head, changes })
    }

    /// `None` if the generation that it was reading has been given up.
    async fn read(&mut self) -> Result<Option<TableChange>> {
        let mut pass = self.pass().await?;
        let Some(changed) = self.view_reader.changed_rows(&mut pass.changes).await? else {
            return Ok(None);
        };
        let generation = pass.changes.generation as i64;
        let mut progress = self.progress.clone().of_source(pass.changes.generation.to_string());
        if let Some(last) = changed.last() {
            progress.place = last.next_start();
        }
        let mut deletions =
            vec![Deletion::Rows(changed.iter().map(|row| row.id().to_vec()).collect())];
        if pass.changes.is_caught_up() {
            let is_first_pass = progress.position == Position::ZERO;
            deletions.extend(is_first_pass.then_some(Deletion::OtherGenerations(generation)));
            progress.move_to(pass.head, &self.log).await?;
        } else {
            self.pass = Some(pass);
        }

        // A key that was removed and has come back can be there twice. Only its last entry counts.
        let latest = changed.into_iter().rev().unique_by(|row| row.id().to_vec()).collect_vec();
        let state = (std::mem::take(&mut self.shape), Vec::<Box<dyn TableRow>>::new());
        let add = move |(shape, rows): &mut (Shape, Vec<Box<dyn TableRow>>),
                        changed: ChangedRow| {
            if let Some(row) = changed.read::<P>()? {
                rows.push(Box::new(guarded(|| {
                    convert::<P>(shape, &row, changed.id(), generation)
                })?));
            }
            Ok(())
        };
        let (shape, rows) = self.offloader.try_fold(latest.into_iter().rev(), state, add).await?;
        self.shape = shape;
        Ok(Some(TableChange { deletions, rows, progress }))
    }
}

fn convert<P: Projection>(
    shape: &mut Shape,
    row: &OwnedRow<P>,
    id: &[u8],
    generation: i64,
) -> Result<ProjectionRow> {
    let json =
        encode(row).and_then(|bytes| shape.learn_to_json(&bytes, |it| Shape::trace(it, row)));
    let json = json
        .map_err(|cause| Error::Program(format!("a row of `{}` has no JSON: {cause}", P::NAME)))?;
    Ok(ProjectionRow {
        key: Jsonb::of(&json["key"]),
        data: Jsonb::of(&json["state"]),
        position: row.changed.0 as i64,
        id: id.to_vec(),
        generation,
    })
}
