//! Checking a backup, without a store.
//!
//! The file is read once, with all the checks of an import. An import copies payloads and stored
//! values as they are, so that a damaged one does not keep the rest from being restored. Here they
//! are decoded too.

use std::path::Path;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::QUEUED_FRAMES;
use super::frames::{BackupFrame, malformed};
use super::import::read;
use crate::decision::is_key_used_by;
use crate::error::{Error, Result, joined};
use crate::evolution::{Catalogue, CatalogueEntry};
use crate::follow::{FollowerId, FollowerKind, FollowerState};
use crate::ops::verify::{check_cursor, check_record};
use crate::projection::{Manifest, old_projection_position};
use crate::raw::Position;
use crate::raw::record::from_bytes;
use crate::store::{self, Space, StateKey, document_name};
use crate::subscription::{
    GroupWork, HandlerWork, check_job_entry, old_group_position, old_handler_position,
};

/// Checks a backup without importing it, and returns its head. `progress` gets the position
/// reached, and that head. The file may be a pipe.
///
/// It checks all that [`import`](super::import()) does: checksums, that nothing is missing, and that
/// positions, appends and times follow on. It also checks that each payload has its catalogued
/// shape, that the stored state can be read, and that no cursor is past the head.
///
/// # Errors
///
/// [`Error::File`] if the file cannot be read, [`Error::Format`] if it is of a later release, and
/// [`Error::Invalid`] for the first damage that it finds.
pub async fn verify_backup(
    file: impl AsRef<Path>,
    mut progress: impl FnMut(Position, Position) + Send,
) -> Result<Position> {
    store::check_path(file.as_ref(), "a file")?;
    let path = file.as_ref().to_owned();
    let (sender, mut reports) = mpsc::channel(QUEUED_FRAMES);
    let reader = spawn_blocking(move || {
        let mut check = ContentCheck::default();
        read(&path, |frame| {
            check.next(&frame).map_err(malformed)?;
            // A send fails once the caller has gone, which ends the reading.
            sender.blocking_send((check.reached, check.head)).map_err(|_| Error::Closed)
        })?;
        Ok(check.head)
    });
    while let Some((reached, head)) = reports.recv().await {
        progress(reached, head);
    }
    joined(reader.await)
}

/// Decodes what the frames of one backup hold. They have the catalogue before the events.
#[derive(Default)]
pub(super) struct ContentCheck {
    head: Position,
    /// The last record that has been accepted.
    reached: Position,
    catalogue: Catalogue,
}

impl ContentCheck {
    pub fn next(&mut self, frame: &BackupFrame) -> Result<()> {
        match frame {
            BackupFrame::Start(head) => self.head = *head,
            BackupFrame::State(entries) => {
                for (key, value) in entries {
                    let entry = read_state(key, value, self.head)?;
                    self.catalogue.extend(Vec::from_iter(entry));
                }
            }
            BackupFrame::Events(records) => {
                for stored in records {
                    check_record(&self.catalogue, &stored.record()?, stored.position)?;
                    self.reached = stored.position;
                }
            }
            BackupFrame::End => {}
        }
        Ok(())
    }
}

/// Decodes an entry of the keyed state as its owner does, and requires that it is not past `head`.
/// Returns it if it belongs to the catalogue.
pub(crate) fn read_state(
    key: &StateKey,
    value: &[u8],
    head: Position,
) -> Result<Option<CatalogueEntry>> {
    let is_in = |space: Space| space.holds(key);
    if is_in(Space::Catalogue) {
        return CatalogueEntry::from_bytes(value).map(Some);
    } else if is_in(Space::Idempotency) {
        if !is_key_used_by(value, head)? {
            return Err(Error::Damaged(format!("an idempotency key is past the head, {head}")));
        }
    } else if is_in(Space::Follower) {
        let roster = match FollowerId::of_key(key)?.kind {
            FollowerKind::Projection => from_bytes::<FollowerState<Manifest>>(value)?.roster,
            FollowerKind::Handler => from_bytes::<FollowerState<HandlerWork>>(value)?.roster,
            FollowerKind::Group => from_bytes::<FollowerState<GroupWork>>(value)?.roster,
        };
        check_cursor(&roster.name, roster.furthest_scanned(), head)?;
    } else if is_in(Space::Alias) {
        from_bytes::<&str>(value)?;
    } else if is_in(Space::Job) {
        check_job_entry(key, value)?;
    } else if is_in(Space::OldHandler) {
        check_cursor(&document_name(key)?, old_handler_position(value)?, head)?;
    } else if is_in(Space::OldProjection) {
        check_cursor(&document_name(key)?, old_projection_position(value)?, head)?;
    } else if is_in(Space::OldGroup) {
        check_cursor(&document_name(key)?, old_group_position(key, value)?, head)?;
    } else if is_in(Space::OldParked) || is_in(Space::OldDeferred) {
        old_group_position(key, value)?;
    } else if is_in(Space::Identity) {
        store::check_identity(value)?;
    }
    Ok(None)
}
