//! Filling a generation with the rows of another, to give them other indexes.
//!
//! The rows are read as of one moment, together with their checkpoint, while their own fold may go
//! on. The copy gets that checkpoint last. So one that was cut short has none, and is begun anew.

use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::definition::OWN_TABLE;
use super::generation::{Checkpoint, GenerationKeys};
use super::generation_fold::{Halt, failed_at, save_checkpoint};
use super::index::IndexKeys;
use super::manifest::GenerationId;
use super::rows::Row;
use super::table::RowWriter;
use super::{Projection, ViewReader};
use crate::actor::{Offloader, break_on_error};
use crate::error::{Error, Result};
use crate::raw::Position;
use crate::raw::record::from_bytes;
use crate::store::{Document, Dump, Range, StateBatch, StateKey};

/// On PostgreSQL, a copy keeps a connection of its own. So a process runs only this many at once.
static COPIES: Semaphore = Semaphore::const_new(2);

pub(super) struct RowCopy {
    pub id: GenerationId,
    from: GenerationKeys,
    to: GenerationKeys,
    /// The mutex is never locked: it only makes the copy `Sync`, which the stream is not.
    rest: parking_lot::Mutex<Dump>,
    checkpoint: Document<Checkpoint>,
    /// That of the rows, once the copy has come to it.
    original: Option<Checkpoint>,
    offloader: Offloader,
    _permit: SemaphorePermit<'static>,
}

pub(super) enum CopyState {
    /// Too many others are running.
    Waiting,
    Running(Box<RowCopy>),
    Done,
    /// It was cut short, or the original has been deleted.
    Lost,
}

impl RowCopy {
    /// Begins the copy, unless that has been done before.
    pub async fn take_up<P: Projection>(
        view_reader: &ViewReader<P>,
        id: GenerationId,
        original: GenerationId,
    ) -> Result<CopyState, Halt> {
        let log = view_reader.log();
        let [from, to] = [original, id].map(|id| view_reader.keys(id));
        let mut checkpoint = Document::<Checkpoint>::load(&*log.store, to.checkpoint()).await?;
        if checkpoint.exists() {
            let is_done = checkpoint.value.position > Position::ZERO;
            return Ok(if is_done { CopyState::Done } else { CopyState::Lost });
        }
        let Ok(_permit) = COPIES.try_acquire() else { return Ok(CopyState::Waiting) };
        checkpoint.value.writer = Some(log.node.id);
        save_checkpoint(&mut checkpoint, log, StateBatch::default()).await?;
        let all_but_entries = Range { to: from.entries(), ..Range::prefix(from.prefix()) };
        let rest = log.store.dump(all_but_entries).await?.into();
        let offloader = Offloader::on_probation();
        let copy = Self { id, from, to, rest, checkpoint, original: None, offloader, _permit };
        Ok(CopyState::Running(Box::new(copy)))
    }

    /// Copies a chunk. True once there is no more to do.
    pub async fn advance<P: Projection>(
        &mut self,
        view_reader: &ViewReader<P>,
    ) -> Result<bool, Halt> {
        let indexes = &view_reader.definition.indexes;
        let Some(chunk) = self.rest.get_mut().try_next().await? else {
            if let Some(original) = self.original.take() {
                let Checkpoint { position, events, witnesses, .. } = original;
                let own = Checkpoint { indexes: indexes.ids(), ..self.checkpoint.value.clone() };
                self.checkpoint.value = Checkpoint { position, events, witnesses, ..own };
                save_checkpoint(&mut self.checkpoint, view_reader.log(), StateBatch::default())
                    .await?;
            }
            return Ok(true);
        };

        let keys = self.to.clone();
        let mut writer =
            RowWriter { number: OWN_TABLE, keys, indexes: indexes.clone(), writes: Vec::new() };
        let own_rows = self.from.rows(OWN_TABLE).0;
        let checkpoint = self.from.checkpoint();
        let prefix_bytes = self.from.prefix().0.len();
        let mut rows = Vec::new();
        for (key, value) in chunk {
            if key.0.starts_with(&own_rows) {
                rows.push((key, value));
            } else if key == checkpoint {
                self.original = Some(from_bytes(&value)?);
            } else {
                writer.writes.push((self.to.prefix().bytes(&key.0[prefix_bytes..]), Some(value)));
            }
        }
        let add = move |writer: &mut RowWriter<P>, (key, value): (StateKey, Bytes)| {
            break_on_error(add_row(writer, &key.0[own_rows.len()..], &value))
        };
        let (writer, halt) = self.offloader.fold(rows, writer, add).await?;
        if let Some(halt) = halt {
            return Err(halt);
        }
        save_checkpoint(&mut self.checkpoint, view_reader.log(), StateBatch::of(writer.writes))
            .await?;
        Ok(false)
    }
}

fn add_row<P: Projection>(
    writer: &mut RowWriter<P>,
    key: &[u8],
    stored: &[u8],
) -> Result<(), Halt> {
    let unreadable = |error: Error| failed_at(OWN_TABLE, Position::ZERO)(error);
    let mut row = Row::<P>::read(stored).map_err(unreadable)?;
    let encoded = stored[..stored.len() - row.index_keys.bytes().len()].to_vec();
    row.index_keys = IndexKeys::default();
    writer.add(key, &row, Some(encoded)).map_err(failed_at(OWN_TABLE, row.last.position()))?;
    Ok(())
}
