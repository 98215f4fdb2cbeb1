//! Making a backup, while appends go on.
//!
//! The store is not locked. The backup is consistent because of the order in which its parts are
//! read, and because all that belongs to events after its head is left out. A backup that fails
//! never gets an end frame, so it cannot be taken for a whole one.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::QUEUED_FRAMES;
use super::destination::Destination;
use super::frames::{BackupEncoder, BackupFrame};
use crate::decision::is_key_used_by;
use crate::error::{Error, Result, joined};
use crate::evolution::{CatalogueEntry, audits_prefix};
use crate::follow::{FollowerId, FollowerKind, FollowerState, Work};
use crate::log::Log;
use crate::ops::Inspector;
use crate::projection::Manifest;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{Position, Query, Span};
use crate::store::{self, Range, Reader, Space, StateKey};
use crate::subscription::GroupWork;

/// What a backup at `head` keeps of a value of the keyed state, if anything.
pub(crate) fn value_for_backup(
    key: &StateKey,
    value: Bytes,
    head: Position,
) -> Result<Option<Bytes>> {
    if Space::Follower.holds(key) {
        return Ok(Some(match FollowerId::of_key(key)?.kind {
            FollowerKind::Projection => with_work(&value, Manifest::for_backup)?,
            FollowerKind::Group => with_work(&value, GroupWork::for_backup)?,
            FollowerKind::Handler => value,
        }));
    }
    let is_kept = if Space::Catalogue.holds(key) {
        // The first witness is the first event of its type.
        let entry = CatalogueEntry::from_bytes(&value)?;
        entry.witnesses.first().is_none_or(|first| first.position <= head)
    } else if Space::Idempotency.holds(key) {
        is_key_used_by(&value, head)?
    } else {
        true
    };
    Ok(is_kept.then_some(value))
}

fn with_work<W: Work>(document: &[u8], change: fn(W) -> W) -> Result<Bytes> {
    let FollowerState { roster, work } = from_bytes(document)?;
    Ok(to_bytes(&FollowerState { roster, work: change(work) }))
}

fn state_frame(entries: Vec<(StateKey, Bytes)>, head: Position) -> Result<BackupFrame> {
    let mut kept = Vec::new();
    for (key, value) in entries {
        if let Some(value) = value_for_backup(&key, value, head)? {
            kept.push((key, value));
        }
    }
    Ok(BackupFrame::State(kept))
}

async fn next_events_frame(mut reader: Reader) -> Result<Option<(BackupFrame, Reader)>> {
    let page = reader.next().await?;
    Ok(page.map(|records| (BackupFrame::Events(records), reader)))
}

/// The present head, and the frames of a backup at it.
async fn frames(log: Arc<Log>) -> Result<(Position, BoxStream<'static, Result<BackupFrame>>)> {
    log.refuse_if_importing().await?;
    // Cursors are read before the head, so that none of them is past it.
    let cursors = log.store.dump(Range::spaces(Space::Follower, Space::Removal)).await?;
    let audits = log.store.range(Range::prefix(audits_prefix())).await?;
    let head = log.head().await?;
    // Shapes and idempotency keys are read after the head, so that every event up to it has its
    // own.
    let shapes_and_keys =
        log.store.dump(Range::spaces(Space::Catalogue, Space::Idempotency)).await?;

    let identity = log.store.range(Range::prefix(Space::Identity.key())).await?;

    let start = stream::iter([
        Ok(BackupFrame::Start(head)),
        Ok(BackupFrame::State([audits, identity].concat())),
    ]);
    let state = cursors.chain(shapes_and_keys).map(move |entries| state_frame(entries?, head));
    let reader = log.reader(&Query::all(), Span::up_to(head));
    let events = stream::try_unfold(reader, next_events_frame);
    let end = stream::iter([Ok(BackupFrame::End)]);
    Ok((head, start.chain(state).chain(events).chain(end).boxed()))
}

/// What an export sends to the thread that writes its file.
enum ExportMessage {
    Write(Bytes),
    /// The backup is whole, and may take the file's place.
    Finish,
}

fn write_file(path: &Path, mut messages: mpsc::Receiver<ExportMessage>) -> io::Result<()> {
    let mut destination = Destination::open(path)?;
    loop {
        match messages.blocking_recv() {
            Some(ExportMessage::Write(bytes)) => destination.write(&bytes)?,
            Some(ExportMessage::Finish) => return destination.finish(),
            // The export has failed or been dropped. Returning deletes any temporary file.
            None => return Err(io::ErrorKind::Interrupted.into()),
        }
    }
}

impl Inspector {
    /// A backup as a stream of bytes, consistent at the present head. Stop at its first error.
    pub fn backup(&self) -> BoxStream<'static, Result<Bytes>> {
        let started = stream::once(frames(self.log.clone()));
        let frames = started.map_ok(|(_head, frames)| frames).try_flatten().boxed();
        // `try_unfold` stops at the first error. An end frame after it would make the rest look
        // whole.
        let chunks = stream::try_unfold(
            (frames, BackupEncoder::default()),
            |(mut frames, mut encoder)| async move {
                let Some(frame) = frames.try_next().await? else { return Ok(None) };
                let bytes = encoder.encode(&frame);
                Ok(Some((bytes, (frames, encoder))))
            },
        );
        chunks.boxed()
    }

    /// Writes a backup to a file, and returns the head that it is consistent at. The file appears,
    /// or is replaced, only once it is whole and durable. `progress` gets the position reached, and
    /// that head.
    ///
    /// A symbolic link is followed, and stays. A pipe, a device or an open descriptor such as
    /// `/dev/stdout` is written to, and so gets part of a backup if the export fails.
    ///
    /// # Errors
    ///
    /// [`Error::File`] if the file cannot be written.
    pub async fn export(
        &self,
        file: impl AsRef<Path>,
        mut progress: impl FnMut(Position, Position) + Send,
    ) -> Result<Position> {
        let file = file.as_ref();
        store::check_path(file, "a file")?;
        // A bare file name has no parent to hold the temporary file, so the path is made absolute.
        let path = std::path::absolute(file).map_err(|error| Error::file(file, error))?;
        let (head, mut frames) = frames(self.log.clone()).await?;
        let (sender, messages) = mpsc::channel(QUEUED_FRAMES);
        let writer = spawn_blocking(move || {
            write_file(&path, messages).map_err(|error| Error::file(&path, error))
        });

        let mut encoder = BackupEncoder::default();
        while let Some(frame) = frames.try_next().await? {
            if let BackupFrame::Events(records) = &frame
                && let Some(last) = records.last()
            {
                progress(last.position, head);
            }
            let bytes = encoder.encode(&frame);
            if sender.send(ExportMessage::Write(bytes)).await.is_err() {
                break;
            }
        }
        // A send fails only if the writer has failed, and joining it gives the reason.
        let _ = sender.send(ExportMessage::Finish).await;
        joined(writer.await)?;
        Ok(head)
    }
}
