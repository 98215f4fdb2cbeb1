//! Making a backup, while appends go on.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::frames::{Chain, Frame};
use crate::decision::is_key_used_by;
use crate::error::{Error, Result, joined};
use crate::evolution::CatalogueEntry;
use crate::log::Log;
use crate::ops::Inspector;
use crate::projection::manifest_for_backup;
use crate::raw::{Position, Query, Span};
use crate::store::Reader;
use crate::store::{Range, Space, StateKey};

/// What a backup at `head` keeps of an entry of the state.
fn kept((key, value): (StateKey, Bytes), head: Position) -> Result<Option<(StateKey, Bytes)>> {
    let value = match key.0[0] {
        space if space == Space::Catalogue as u8 => CatalogueEntry::from_bytes(&value)?
            .witnesses
            .first()
            .is_none_or(|first| first.position <= head)
            .then_some(value),
        space if space == Space::Idempotency as u8 => {
            is_key_used_by(&value, head)?.then_some(value)
        }
        space if space == Space::Projection as u8 => manifest_for_backup(&value)?,
        _ => Some(value),
    };
    Ok(value.map(|value| (key, value)))
}

/// The head, and the frames of a backup at it.
async fn frames(log: Arc<Log>) -> Result<(Position, BoxStream<'static, Result<Frame>>)> {
    log.refuse_if_importing().await?;
    // This order is what makes it consistent: no cursor is past the head, and every key and shape
    // of the events up to the head is there. Those of later events are left out.
    let cursors = log.store.dump(Range::spaces(Space::Handler, Space::Projection)).await?;
    let head = log.head().await?;
    let facts = log.store.dump(Range::spaces(Space::Catalogue, Space::Idempotency)).await?;
    let state = cursors.chain(facts).map(move |entries| {
        entries?
            .into_iter()
            .filter_map(|entry| kept(entry, head).transpose())
            .collect::<Result<_>>()
            .map(Frame::State)
    });
    let next = async |mut reader: Reader| {
        Ok(reader.next().await?.map(|page| (Frame::Events(page), reader)))
    };
    let events = stream::try_unfold(log.reader(&Query::all(), Span::up_to(head)), next);
    Ok((
        head,
        stream::iter([Ok(Frame::Start(head))])
            .chain(state)
            .chain(events)
            .chain(stream::iter([Ok(Frame::End)]))
            .boxed(),
    ))
}

impl Inspector {
    /// A backup as a stream of bytes, consistent at the present head. Stop at its first error.
    pub fn backup(&self) -> BoxStream<'static, Result<Bytes>> {
        let mut chain = Chain::default();
        let frames =
            stream::once(frames(self.log.clone())).map_ok(|(_, frames)| frames).try_flatten();
        // After an error there must be no end frame, which would make the rest look whole.
        let until_error = frames.scan(false, |has_failed, frame| {
            std::future::ready((!std::mem::replace(has_failed, frame.is_err())).then_some(frame))
        });
        until_error.map_ok(move |frame| chain.write(&frame)).boxed()
    }

    /// Writes a backup to a file, and returns the head that it is consistent at. The file appears,
    /// or is replaced, only once it is whole and durable. `progress` gets the position reached, and
    /// that head.
    pub async fn export(
        &self,
        file: impl AsRef<Path>,
        mut progress: impl FnMut(Position, Position) + Send,
    ) -> Result<Position> {
        crate::store::check_path(file.as_ref(), "a file")?;
        let path = std::path::absolute(file).map_err(Error::store)?;
        let (head, mut frames) = frames(self.log.clone()).await?;
        let (chunks, mut queued) = tokio::sync::mpsc::channel::<Option<Bytes>>(4);
        let writer = spawn_blocking(move || {
            let mut write = || -> std::io::Result<()> {
                let directory = path.parent().unwrap_or(&path);
                let mut file = NamedTempFile::new_in(directory)?;
                // Without the last word, `None`, the temporary file is deleted.
                while let Some(chunk) =
                    queued.blocking_recv().ok_or(std::io::ErrorKind::Interrupted)?
                {
                    file.write_all(&chunk)?;
                }
                file.as_file().sync_all()?;
                file.persist(&path)?;
                crate::store::sync_directory(directory)
            };
            write().map_err(|error| {
                Error::Invalid(format!("cannot write {}: {error}", path.display()))
            })
        });
        let mut chain = Chain::default();
        while let Some(frame) = frames.try_next().await? {
            if let Frame::Events(records) = &frame {
                records.last().inspect(|last| progress(last.position, head));
            }
            if chunks.send(Some(chain.write(&frame))).await.is_err() {
                break;
            }
        }
        let _ = chunks.send(None).await;
        joined(writer.await).map(|()| head)
    }
}
