//! Filling an empty store from a backup.
//!
//! The file is read twice: once to check all of it before the store is touched, and once to copy
//! it. During the copy, the store holds a marker that names the backup. No app opens a store that
//! has the marker, and only the same backup can resume the import, after the events that are
//! already there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::QUEUED_FRAMES;
use super::frames::{BackupDecoder, BackupFrame, malformed};
use crate::error::{Error, Result, joined};
use crate::evolution::audits_prefix;
use crate::ops::verify::Continuity;
use crate::raw::record::to_bytes;
use crate::raw::{Position, Stored};
use crate::store::{self, Commit, Durable, Opening, Range, Space, StateBatch, StateKey, Store};

/// A key this long cannot come from a store, and is refused before a store has to cope with it.
const KEY_BYTES_LIMIT: usize = 2048;

/// Tells one backup from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BackupIdentity {
    head: Position,
    /// The checksum of the last frame, which depends on all the others.
    checksum: u64,
}

impl BackupIdentity {
    /// The stored value of the marker.
    fn marker(self) -> Bytes {
        to_bytes(&(self.head, self.checksum))
    }
}

/// Reads and checks a whole backup, and passes each frame before its end to `each`.
pub(super) fn read(
    path: &Path,
    each: impl FnMut(BackupFrame) -> Result<()>,
) -> Result<BackupIdentity> {
    let file = File::open(path).map_err(|error| Error::file(path, error))?;
    read_from(BufReader::new(file), path, each)
}

/// Does what [`read`] does, with the file already open.
pub(super) fn read_from(
    input: impl BufRead,
    path: &Path,
    mut each: impl FnMut(BackupFrame) -> Result<()>,
) -> Result<BackupIdentity> {
    let mut decoder = BackupDecoder::new(input, path)?;
    let BackupFrame::Start(head) = decoder.next()? else {
        return Err(malformed("it has no start"));
    };
    each(BackupFrame::Start(head))?;
    let mut continuity = Continuity::new();
    loop {
        let frame = decoder.next()?;
        match &frame {
            BackupFrame::Events(records) => {
                check_appends(&mut continuity, records).map_err(malformed)?;
            }
            BackupFrame::State(entries)
                if entries.iter().all(|(key, value)| belongs_in_backup(key, value)) => {}
            BackupFrame::End if continuity.head.position == head => {
                return Ok(BackupIdentity { head, checksum: decoder.checksum() });
            }
            _ => return Err(malformed("its parts do not fit together")),
        }
        each(frame)?;
    }
}

/// Each frame becomes one commit, so it must continue the log and end with a whole append.
fn check_appends(continuity: &mut Continuity, records: &[Stored]) -> Result<()> {
    for stored in records {
        continuity.next(stored)?;
    }
    continuity.finish()?;
    Ok(())
}

fn belongs_in_backup(key: &StateKey, value: &[u8]) -> bool {
    // With a malformed identity, not even a tool would open the store.
    if *key == Space::Identity.key() {
        return store::check_identity(value).is_ok();
    }
    let ranges = [
        Range::spaces(Space::Catalogue, Space::OldProjection),
        Range::prefix(audits_prefix()),
        Range::spaces(Space::Follower, Space::Removal),
    ];
    let is_in_ranges = ranges.iter().any(|range| (&range.from..&range.to).contains(&key));
    is_in_ranges && key.0.len() < KEY_BYTES_LIMIT
}

/// Fills a store that has no events, or is not there yet, from a backup, and returns its head.
/// `progress` gets the position reached, and that head.
///
/// The whole file is checked before the store is touched. If the import is then cut short, no app
/// opens the store until the same import has been run again. Projections are rebuilt afterwards.
///
/// # Errors
///
/// [`Error::File`] if the file cannot be read, and [`Error::Invalid`] if it is not a whole backup
/// or the store is not empty.
pub async fn import(
    location: impl AsRef<Path>,
    file: impl AsRef<Path>,
    progress: impl FnMut(Position, Position) + Send,
) -> Result<Position> {
    store::check_path(file.as_ref(), "a file")?;
    let path = file.as_ref().to_owned();
    let checked = file.as_ref().to_owned();
    let backup = joined(spawn_blocking(move || check_before_import(&checked)).await)?;
    let store = store::open(location.as_ref(), Opening::Any).await?;
    let filled = fill(&*store, path, backup, progress).await;
    store.close().await;
    filled?;
    Ok(backup.head)
}

fn check_before_import(path: &Path) -> Result<BackupIdentity> {
    let mut file = File::open(path).map_err(|error| Error::file(path, error))?;
    if file.rewind().is_err_and(|error| error.kind() == io::ErrorKind::NotSeekable) {
        return Err(malformed(
            "an import reads it twice, so it cannot be a pipe; save it to a file",
        ));
    }
    read_from(BufReader::new(file), path, |_| Ok(()))
}

fn appended_to() -> Error {
    Error::Invalid("an app has appended to the store; import into a new one".into())
}

async fn fill(
    store: &dyn Store,
    path: PathBuf,
    backup: BackupIdentity,
    mut progress: impl FnMut(Position, Position),
) -> Result<()> {
    // The marker is set before any data, so that no app can open a store that is half filled.
    let head = begin(store, backup).await?;
    let (sender, frames) = mpsc::channel(QUEUED_FRAMES);
    let reader = spawn_blocking(move || {
        read(&path, |frame| sender.blocking_send(frame).map_err(|_| Error::Closed))
    });
    let head = copy_frames(store, frames, head, |reached| progress(reached, backup.head)).await?;

    // A failed read also leaves the head short, so its error is looked for first.
    let copied = joined(reader.await)?;
    if head != backup.head {
        return Err(appended_to());
    }
    if copied != backup {
        return Err(malformed("it changed during the import"));
    }
    // The marker is removed last, once every commit is durable.
    write_marker(store, None).await
}

/// Marks a store that is empty, or holds part of this same backup, and returns its head.
async fn begin(store: &dyn Store, backup: BackupIdentity) -> Result<Position> {
    store.refuse_if_nodes_run().await?;
    let head = store.head().await?.position;
    let marker = backup.marker();
    match store.get_one(Space::Importing.key()).await? {
        None if head > Position::ZERO => {
            return Err(Error::Invalid(format!(
                "the store already has {head} events; import into a new one"
            )));
        }
        Some(earlier) if earlier != marker => {
            return Err(Error::Invalid(
                "the import of another backup into this store was cut short; import into a new one"
                    .into(),
            ));
        }
        _ => {}
    }
    write_marker(store, Some(marker)).await?;
    Ok(head)
}

/// Sets the marker or, with `None`, removes it.
async fn write_marker(store: &dyn Store, marker: Option<Bytes>) -> Result<()> {
    let writes = vec![(Space::Importing.key(), marker)];
    store.write(StateBatch::of(writes)).await?;
    Ok(())
}

/// Stores the frames, except for the events up to `head`, which an earlier try has stored. Returns
/// the new head once it is durable.
async fn copy_frames(
    store: &dyn Store,
    mut frames: mpsc::Receiver<BackupFrame>,
    mut head: Position,
    mut progress: impl FnMut(Position),
) -> Result<Position> {
    let mut in_flight: Option<Durable> = None;
    while let Some(frame) = frames.recv().await {
        match frame {
            BackupFrame::State(entries) => {
                let writes = entries.into_iter().map(|(key, value)| (key, Some(value))).collect();
                store.write(StateBatch::of(writes)).await?;
            }
            BackupFrame::Events(mut records) => {
                check_last_stored(store, &records, head).await?;
                records.retain(|stored| stored.position > head);
                let turn = store.turn().await?;
                if turn.head().position != head {
                    return Err(appended_to());
                }
                if let Some(last) = records.last() {
                    head = last.position;
                }
                // This commit starts before the last one is awaited, so that the two overlap.
                let durable = turn.commit(Commit { records, ..Commit::default() }).await;
                if let Some(previous) = in_flight.replace(durable) {
                    previous.await?;
                }
                progress(head);
            }
            BackupFrame::Start(_) | BackupFrame::End => {}
        }
    }
    if let Some(last) = in_flight {
        last.await?;
    }
    Ok(head)
}

/// If `records` include the position `head`, requires the store to have the same record there. Had
/// an app appended since an earlier try, the store's last event would be the app's.
async fn check_last_stored(store: &dyn Store, records: &[Stored], head: Position) -> Result<()> {
    let Some(expected) = records.iter().find(|stored| stored.position == head) else {
        return Ok(());
    };
    if store.record(head).await?.bytes != expected.bytes {
        return Err(appended_to());
    }
    Ok(())
}
