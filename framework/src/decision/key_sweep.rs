//! The actor that frees the space of expired idempotency keys.
//!
//! No answer depends on it, since a look-up checks a key's age for itself. Two rules make it safe
//! beside decisions on any node:
//!
//! - It judges by the recorded time of the head, and not by a clock. Every later decision has a
//!   later time, and so would find the key expired too.
//! - It removes a key only if that still holds the value which it has judged. A key that has been
//!   used again meanwhile stays.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;

use super::idempotency::{expiring_keys, has_stored_key_expired};
use crate::actor::{ChildSpec, Worker};
use crate::error::Result;
use crate::log::Log;
use crate::real_time;
use crate::store::Range;

/// Each pass reads all keys. With this many passes in one retention, expired keys add at most an
/// eighth to the space.
const PASSES_PER_RETENTION: u32 = 8;

/// How many keys are read, and removed, at a time. More would hold up the store's commits longer.
const PAGE_KEYS: usize = 512;

/// After a page, the sweep rests this many times as long as the page took. So it takes at most a
/// quarter of the time, and slows down when the store is busy.
const REST_FACTOR: u32 = 3;

/// How often it looks whether a pass is due.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// The pause after a failure. It is long because most failures repeat, and each one is logged.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct KeySweep {
    log: Arc<Log>,
    retention: Duration,
    /// The recorded time by which the last complete pass has judged.
    last_pass: Option<Timestamp>,
}

impl KeySweep {
    pub fn spec(log: &Arc<Log>, retention: Duration) -> ChildSpec {
        let log = log.clone();
        let make = move || Self { log: log.clone(), retention, last_pass: None };
        ChildSpec::worker("the key sweep", make)
    }

    fn is_due(&self, now: Timestamp) -> bool {
        let interval = self.retention / PASSES_PER_RETENTION;
        self.last_pass.is_none_or(|last| now.duration_since(last).unsigned_abs() > interval)
    }

    /// Removes the keys that have expired by `now`.
    async fn pass(&self, now: Timestamp) -> Result<()> {
        let mut rest = Range { limit: PAGE_KEYS, ..expiring_keys() };
        loop {
            let start = Instant::now();
            let mut page = self.log.store.range(rest.clone()).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            // No key lies between a key and itself followed by a zero.
            rest.from = last.clone().bytes([0]);
            page.retain(|(_, value)| has_stored_key_expired(value, self.retention, now));
            if !page.is_empty() {
                self.log.store.remove_unchanged(page).await?;
            }
            real_time::sleep(start.elapsed() * REST_FACTOR).await;
        }
    }
}

#[async_trait]
impl Worker for KeySweep {
    async fn step(&mut self) {
        real_time::sleep(CHECK_PERIOD).await;
        let now = self.log.store.watch().borrow().time;
        if !self.is_due(now) {
            return;
        }
        match self.pass(now).await {
            Ok(()) => self.last_pass = Some(now),
            Err(error) => {
                tracing::error!(%error, "expired idempotency keys could not be removed");
                real_time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use crate::random::unique_id;
    use crate::store::{self, Opening, Space, StateBatch};

    /// No call of the public API can come between a sweep's read and its removal at will.
    #[tokio::test]
    async fn a_key_that_was_written_after_the_sweep_read_it_stays() {
        let store = match std::env::var("BAILIWICK_TEST_POSTGRES") {
            Ok(url) if cfg!(feature = "postgres") => {
                let url = format!("{url}?store=test_{}", unique_id());
                store::open(url.as_ref(), Opening::Any).await.unwrap()
            }
            _ => store::temporary().await.unwrap(),
        };
        let keys = ["expired", "reused", "gone"].map(|text| Space::Idempotency.key().bytes(text));
        let [old, new] = ["old", "new"].map(Bytes::from);
        let writes =
            vec![(keys[0].clone(), Some(old.clone())), (keys[1].clone(), Some(new.clone()))];
        store.write(StateBatch { writes, ..StateBatch::default() }).await.unwrap();

        store.remove_unchanged(keys.clone().map(|key| (key, old.clone())).into()).await.unwrap();
        assert_eq!(store.get(keys.into()).await.unwrap(), [None, Some(new), None]);
        store.close().await;
    }
}
