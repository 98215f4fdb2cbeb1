//! Filling an empty store from a backup.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::frames::{Frame, Frames, refusal};
use crate::error::{Error, Result, joined};
use crate::ops::verify::Continuity;
use crate::raw::Position;
use crate::raw::record::to_bytes;
use crate::store::{self, Commit, Durable, Opening, Space, StateBatch, Store};

/// Reads and checks a whole backup, and hands on its frames. Returns its head and last checksum.
fn read(path: &Path, mut each: impl FnMut(Frame) -> Result<()>) -> Result<(Position, u64)> {
    let file =
        File::open(path).map_err(|error| refusal(format_args!("{}: {error}", path.display())))?;
    let mut frames = Frames::new(BufReader::new(file))?;
    let mut continuity = Continuity::new();
    let Frame::Start(head) = frames.next()? else { return Err(refusal("it has no start")) };
    let is_allowed = |key: &[u8]| {
        key.len() < 2048
            && key.first().is_some_and(|space| {
                (Space::Catalogue as u8..=Space::Projection as u8).contains(space)
            })
    };
    loop {
        let frame = frames.next()?;
        match &frame {
            Frame::Events(records) => records
                .iter()
                .try_for_each(|stored| continuity.next(stored))
                .and(continuity.finish())
                .map(drop)
                .map_err(refusal)?,
            Frame::State(entries) if entries.iter().all(|(key, _)| is_allowed(&key.0)) => {}
            Frame::End if continuity.head.position == head => {
                return Ok((head, frames.chain.checksum));
            }
            _ => return Err(refusal("its parts do not fit together")),
        }
        each(frame)?;
    }
}

/// Fills a store that has no events, or is not there yet, from a backup, and returns its head.
/// `progress` gets the position reached, and that head.
///
/// The whole file is checked before the store is touched. If the import is then cut short, no app
/// opens the store until the same import has been run again. Projections are rebuilt afterwards.
pub async fn import(
    location: impl AsRef<Path>,
    file: impl AsRef<Path>,
    progress: impl FnMut(Position, Position) + Send,
) -> Result<Position> {
    store::check_path(file.as_ref(), "a file")?;
    let path = file.as_ref().to_owned();
    let checked = file.as_ref().to_owned();
    let backup = joined(spawn_blocking(move || read(&checked, |_| Ok(()))).await)?;
    let store = store::open(location.as_ref(), Opening::Any).await?;
    let filled = fill(&*store, path, backup, progress).await;
    store.close().await;
    filled.map(|()| backup.0)
}

fn appended_to() -> Error {
    Error::Invalid("an app has appended to the store; import into a new one".into())
}

async fn fill(
    store: &dyn Store,
    path: PathBuf,
    backup: (Position, u64),
    mut progress: impl FnMut(Position, Position),
) -> Result<()> {
    let marker = Space::Importing.key();
    let identity = Some(to_bytes(&backup));
    store.refuse_if_nodes_run().await?;
    let mut head = store.head().await?.position;
    match store.get_one(marker.clone()).await? {
        None if head > Position::ZERO => {
            return Err(Error::Invalid(format!(
                "the store already has {head} events; import into a new one"
            )));
        }
        begun if begun.is_some() && begun != identity => {
            return Err(Error::Invalid(
                "the import of another backup into this store was cut short; import into a new one"
                    .into(),
            ));
        }
        _ => {
            store
                .write(StateBatch {
                    writes: vec![(marker.clone(), identity)],
                    ..StateBatch::default()
                })
                .await?
        }
    };
    let (sender, mut frames) = mpsc::channel(4);
    let reader = spawn_blocking(move || {
        read(&path, |frame| sender.blocking_send(frame).map_err(|_| Error::Closed))
    });
    let mut under_way = None::<Durable>;
    while let Some(frame) = frames.recv().await {
        match frame {
            Frame::State(entries) => {
                let writes = entries.into_iter().map(|(key, value)| (key, Some(value))).collect();
                store.write(StateBatch { writes, ..StateBatch::default() }).await?;
            }
            Frame::Events(mut records) => {
                // An app that has appended since an earlier try has written the last event.
                if let Some(last) = records.iter().find(|stored| stored.position == head)
                    && store.record(head).await?.bytes != last.bytes
                {
                    return Err(appended_to());
                }
                records.retain(|stored| stored.position > head);
                let turn = store.turn().await?;
                if turn.head().position != head {
                    return Err(appended_to());
                }
                head = records.last().map_or(head, |last| last.position);
                if let Some(before) =
                    under_way.replace(turn.commit(Commit { records, ..Commit::default() }).await)
                {
                    before.await?;
                }
                progress(head, backup.0);
            }
            Frame::Start(_) | Frame::End => {}
        }
    }
    if let Some(last) = under_way {
        last.await?;
    }
    if head != backup.0 {
        return Err(joined(reader.await).err().unwrap_or_else(appended_to));
    }
    if joined(reader.await)? != backup {
        return Err(refusal("it changed during the import"));
    }
    store
        .write(StateBatch { writes: vec![(marker, None)], ..StateBatch::default() })
        .await
        .map(drop)
}
