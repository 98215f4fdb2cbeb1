//! Noticing at open that the system's clock is far ahead.
//!
//! A new process has no monotonic clock to hold the system's against. It has the time of the last
//! event, the last time at which the clock was believed, and perhaps the database's clock.

use jiff::{SignedDuration, Timestamp};

use super::document::Document;
use super::state::Space;
use super::traits::Store;
use crate::error::{Error, Result};
use crate::raw::Position;

/// A longer gap needs confirming. A store that is used once a year stays below it.
const LONGEST_GAP: SignedDuration = SignedDuration::from_hours(2 * 365 * 24);

/// The longest gap where there is a database's clock to compare with.
const LONGEST_GAP_TO_SERVER: SignedDuration = SignedDuration::from_hours(1);

/// A gap above this is noted, so that a store which is only read does not come to need confirming.
const NOTED_GAP: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Fails if nothing that the store knows makes `now` plausible.
pub(crate) async fn check_clock(store: &dyn Store, now: Timestamp) -> Result<()> {
    let head = store.head().await?;
    let last_event = (head.position > Position::ZERO).then_some(head.time);
    let believed = Document::<Option<Timestamp>>::load(store, Space::Clock.key()).await?.value;
    let server_time = store.as_shared().and_then(|shared| shared.server_time());
    let Some(latest) = last_event.max(believed).max(server_time) else { return Ok(()) };
    let gap = now.duration_since(latest);
    let longest_gap = if server_time.is_some() { LONGEST_GAP_TO_SERVER } else { LONGEST_GAP };
    if gap > longest_gap {
        return Err(Error::Clock(format!(
            "it says {now:.0}, long after {latest:.0}, the latest time that the store knows of; \
             correct it or, if it is right, run `bailiwick confirm-clock` on the store"
        )));
    }
    if gap > NOTED_GAP {
        note_clock(store, now).await?;
    }
    Ok(())
}

/// Notes that `now` is the right time.
pub(crate) async fn note_clock(store: &dyn Store, now: Timestamp) -> Result<()> {
    let note = |believed: &mut Option<Timestamp>| {
        *believed = Some(now);
        Ok(())
    };
    Document::update(store, Space::Clock.key(), note).await
}
