//! Idempotency keys: stored in the same commit as a success, and looked up inside a turn.
//!
//! A command under a used key never runs. Its caller gets the first use once that is durable, and
//! compares the two commands on its own task.

use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::limit::Limit;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{EventId, Head, Origin, Position, Span};
use crate::store::{KeyedState, Range, Space, StateKey};

/// The second byte of a stored key says whose it is. These numbers are stored.
const ANONYMOUS: u8 = 0;
const USER: u8 = 1;
const REACTION: u8 = 2;

/// A key, with the digest of the command that it came with.
pub(crate) struct IdempotencyKey {
    pub(super) stored_as: StateKey,
    pub(super) command: u128,
}

impl IdempotencyKey {
    /// A caller's key. Different users can use the same text.
    pub fn new(text: &str, origin: &Origin, command: u128) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::Invalid("an idempotency key must not be empty".into()));
        }
        Limit::NameBytes.check(text.len())?;
        let owner = match &origin.user {
            None => Space::Idempotency.key().bytes([ANONYMOUS]),
            Some(user) => Space::Idempotency.key().bytes([USER]).part(user),
        };
        Ok(Self { stored_as: owner.bytes(text), command })
    }

    /// The key of a reaction's command, which no caller can give. In place of the command's digest
    /// it has one of how its cause was split, so it also holds if a second try comes out differently.
    pub fn of_reaction(name: &str, cause: EventId, number: u128, split: u64) -> Self {
        let stored_as = reaction_prefix(name).bytes(to_bytes(&(cause, number)));
        Self { stored_as, command: split.into() }
    }

    /// Whether this key is free again at the recorded time `now`, given its first use. The key of a
    /// reaction or a timer never is, since a parked event can be replayed at any time.
    pub(super) fn has_expired(&self, first: KeyUse, retention: Duration, now: Timestamp) -> bool {
        self.stored_as.0[1] != REACTION && first.is_older_than(retention, now)
    }
}

fn reaction_prefix(name: &str) -> StateKey {
    Space::Idempotency.key().bytes([REACTION]).part(name)
}

/// How the record at a position was split, for each part for which a reaction has run its command of
/// this number. Keys of format 1 do not say, and are left out.
pub(crate) async fn splits_reacted_to(
    state: &dyn KeyedState,
    name: &str,
    position: Position,
    number: u128,
) -> Result<Vec<u64>> {
    let owner = reaction_prefix(name);
    let mut splits = Vec::new();
    for (key, value) in state.range(Range::prefix(owner.clone().bytes(to_bytes(&position)))).await?
    {
        let (_, used_for): (EventId, u128) = from_bytes(&key.0[owner.0.len()..])?;
        let split = from_bytes::<KeyUse>(&value)?.command as u64;
        if used_for == number && split != 0 {
            splits.push(split);
        }
    }
    Ok(splits)
}

/// What a command that succeeded has appended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Success {
    /// The position and the time of its receipt.
    pub end: Head,
    pub events: u32,
}

impl Success {
    pub fn span(self) -> Span {
        let until = self.end.position;
        Span { after: Position(until.0.saturating_sub(self.events.into())), until }
    }
}

/// What is stored under a key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct KeyUse {
    pub command: u128,
    pub success: Success,
}

impl KeyUse {
    /// What another command under the same key is told.
    pub fn reuse_error(self) -> Error {
        let Success { end, events } = self.success;
        Error::KeyReused { position: end.position, events: events as usize }
    }

    fn is_older_than(self, retention: Duration, now: Timestamp) -> bool {
        let age = now.duration_since(self.success.end.time);
        age.is_positive() && age.unsigned_abs() > retention
    }
}

/// Where the keys that can expire are stored: those of callers, with or without a user.
pub(super) fn expiring_keys() -> Range {
    let to = Space::Idempotency.key().bytes([REACTION]);
    Range { to, ..Range::prefix(Space::Idempotency.key()) }
}

/// Whether one of [`expiring_keys`] with this value has expired. A damaged one has not, and is left
/// for a look-up to report.
pub(super) fn has_stored_key_expired(stored: &[u8], retention: Duration, now: Timestamp) -> bool {
    from_bytes::<KeyUse>(stored).is_ok_and(|first| first.is_older_than(retention, now))
}

/// Whether the value of a stored key belongs to a success at or before `head`.
pub(crate) fn is_key_used_by(stored: &[u8], head: Position) -> Result<bool> {
    Ok(from_bytes::<KeyUse>(stored)?.success.end.position <= head)
}

/// The value of a stored key, with another time for its receipt.
pub(crate) fn retime_key(stored: &[u8], new_time: impl Fn(Head) -> Timestamp) -> Result<Bytes> {
    let mut first: KeyUse = from_bytes(stored)?;
    first.success.end.time = new_time(first.success.end);
    Ok(to_bytes(&first))
}

/// Counts the batches of one actor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchNumber(u64);

/// The keys of batches that are not durable yet. A look-up in the store would miss them.
#[derive(Default)]
pub(super) struct UncommittedKeys {
    uses: HashMap<StateKey, (BatchNumber, KeyUse)>,
    current_batch: BatchNumber,
}

impl UncommittedKeys {
    pub fn get(&self, key: &IdempotencyKey) -> Option<KeyUse> {
        self.uses.get(&key.stored_as).map(|(_, first)| *first)
    }

    /// Uses a key up in the current batch. Returns the entry for that batch to store.
    pub fn add(&mut self, key: &IdempotencyKey, success: Success) -> (StateKey, Bytes) {
        let first = KeyUse { command: key.command, success };
        self.uses.insert(key.stored_as.clone(), (self.current_batch, first));
        (key.stored_as.clone(), to_bytes(&first))
    }

    /// Returns the number of the current batch, and begins the next.
    pub fn end_batch(&mut self) -> BatchNumber {
        let ended = self.current_batch;
        self.current_batch.0 += 1;
        ended
    }

    /// Forgets the keys of this batch and of all before it. Call it only between batches: a batch
    /// that has already asked the store would find such a key in neither place.
    pub fn mark_durable(&mut self, durable: BatchNumber) {
        if !self.uses.is_empty() {
            self.uses.retain(|_, (batch, _)| *batch > durable);
        }
    }

    /// Forgets all keys. The numbering goes on, since earlier commits may still report their end.
    pub fn clear(&mut self) {
        self.uses.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUCCESS: Success =
        Success { end: Head { position: Position(7), ..Head::EMPTY }, events: 2 };

    fn key(text: &str, command: u128) -> IdempotencyKey {
        IdempotencyKey::new(text, &Origin::default(), command).unwrap()
    }

    #[test]
    fn the_stored_form_of_keys_never_changes() {
        assert_eq!(key("k", 0).stored_as.0, b"\x02\x00k");
        let origin = Origin { user: Some("u1".into()), ..Origin::default() };
        assert_eq!(
            IdempotencyKey::new("k", &origin, 0).unwrap().stored_as.0,
            b"\x02\x01\x00\x02u1k"
        );
        let reaction = IdempotencyKey::of_reaction("r", Position(300).into(), 5, 1);
        assert_eq!(reaction.stored_as.0, b"\x02\x02\x00\x01r\xac\x02\x00\x05");
    }

    #[test]
    fn a_key_of_format_1_expires_by_the_time_of_its_receipt() {
        let stored = b"\x05\x07\x141970-01-01T00:00:10Z\x02";
        let has_expired = |second| {
            let now = Timestamp::from_second(second).unwrap();
            has_stored_key_expired(stored, Duration::from_secs(5), now)
        };
        assert_eq!([0, 15, 16].map(has_expired), [false, false, true]);
    }

    #[test]
    fn a_key_is_remembered_until_its_own_batch_is_durable() {
        let mut keys = UncommittedKeys::default();
        keys.add(&key("a", 1), SUCCESS);
        let first_batch = keys.end_batch();
        keys.add(&key("b", 1), SUCCESS);
        keys.mark_durable(first_batch);
        assert!(keys.get(&key("a", 1)).is_none());

        let first_use = keys.get(&key("b", 1)).unwrap();
        assert_eq!((first_use.command, first_use.success), (1, SUCCESS));
    }
}
