//! The way back for a log whose recorded time lies in the future.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use tokio::task::spawn_blocking;

use super::destination::Destination;
use super::frames::{BackupEncoder, BackupFrame};
use super::import::read;
use crate::decision::retime_key;
use crate::error::{Error, Result, joined};
use crate::raw::{Head, Position};
use crate::store::{self, Space};

/// Copies a backup, and moves every recorded time that lies in the future to just before now.
/// Returns how many events that were. Import the copy into a new store.
///
/// Positions, payloads and the order of times stay. So does any time that your own code has copied
/// from a wrong one into a payload. Pending timers follow the new times.
pub async fn retime(backup: impl AsRef<Path>, copy: impl AsRef<Path>) -> Result<u64> {
    store::check_path(backup.as_ref(), "a file")?;
    store::check_path(copy.as_ref(), "a file")?;
    let backup = backup.as_ref().to_owned();
    let copy = std::path::absolute(&copy).map_err(|error| Error::file(copy.as_ref(), error))?;
    joined(spawn_blocking(move || copy_retimed(&backup, &copy)).await)
}

fn copy_retimed(backup: &Path, copy: &Path) -> Result<u64> {
    let cannot_write = |error| Error::file(copy, error);
    let mut destination = Destination::open(copy).map_err(cannot_write)?;
    let mut encoder = BackupEncoder::default();
    let mut retimer = Retimer { now: Timestamp::now(), head: Position::ZERO, moved_events: 0 };
    read(backup, |mut frame| {
        retimer.mend(&mut frame)?;
        destination.write(&encoder.encode(&frame)).map_err(cannot_write)
    })?;
    destination.write(&encoder.encode(&BackupFrame::End)).map_err(cannot_write)?;
    destination.finish().map_err(cannot_write)?;
    Ok(retimer.moved_events)
}

struct Retimer {
    now: Timestamp,
    head: Position,
    moved_events: u64,
}

impl Retimer {
    /// The new time of an append. The latest that it may have leaves a nanosecond for each later
    /// event, so times still rise strictly.
    fn time_of(&self, end: Head) -> Timestamp {
        let later_events = self.head.0.saturating_sub(end.position.0);
        let room = SignedDuration::from_nanos(later_events.try_into().unwrap_or(i64::MAX));
        end.time.min(self.now - room)
    }

    fn mend(&mut self, frame: &mut BackupFrame) -> Result<()> {
        match frame {
            BackupFrame::Start(head) => self.head = *head,
            BackupFrame::State(entries) => {
                for (key, value) in entries {
                    if Space::Idempotency.holds(key) {
                        *value = retime_key(value, |end| self.time_of(end))?;
                    }
                }
            }
            BackupFrame::Events(records) => {
                for stored in records {
                    let end = Head { position: stored.append_end()?, ..stored.head()? };
                    let time = self.time_of(end);
                    if time != end.time {
                        *stored = stored.with_time(time);
                        self.moved_events += 1;
                    }
                }
            }
            BackupFrame::End => {}
        }
        Ok(())
    }
}
