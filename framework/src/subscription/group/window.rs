//! What a group stores: its cursor, and the events before it that are not done. This is pure.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::NodeId;
use crate::raw::{EventId, Position, Tag, Tags};
use crate::store::{Space, StateKey};

/// How many events of one key are listed. The rest stay in the log, and are found again by their
/// tag, so that a key which is stuck cannot fill the window.
pub(super) const DEPTH: usize = 8;

/// The group takes no new events while this many keys are held by parked events.
const MAX_HELD: usize = 10_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Window {
    /// Every event up to here is done, parked, deferred, among `items` or in a lane's rest.
    pub cursor: Position,
    pub items: BTreeMap<EventId, WindowItem>,
    pub lanes: BTreeMap<Tag, KeyQueue>,
    /// Stands for the code that made `items` out of stored events.
    pub fingerprint: u128,
    pub parked: u64,
    /// While all parked events are being replayed: the key to go on from.
    pub replaying: Option<Vec<u8>>,
    pub deferred: u64,
    /// No deferred event is due before this.
    pub next_due: Option<Timestamp>,
    /// Why it cannot read on.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct WindowItem {
    pub keys: Tags,
    pub failures: u32,
    pub state: ItemState,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum ItemState {
    #[default]
    Ready,
    Claimed(NodeId),
    /// Until then, by the system's clock.
    Pausing(Timestamp),
    /// It is listed only because it holds its keys.
    Parked,
}

/// The events of one key that are not done, in log order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct KeyQueue {
    pub queue: VecDeque<EventId>,
    /// The key's events from here up to the cursor come after those in the queue.
    pub rest: Option<Position>,
}

impl Window {
    pub fn key(name: &str) -> StateKey {
        Space::Group.key().bytes(name)
    }

    /// How many more events or keys it may take.
    pub fn room(&self, size: usize) -> usize {
        let keyless = self.items.values().filter(|item| item.keys.is_empty()).count();
        let held: usize = self
            .items
            .values()
            .filter(|item| item.state == ItemState::Parked)
            .map(|item| item.keys.len())
            .sum();
        if held >= MAX_HELD {
            0
        } else {
            size.saturating_sub((keyless + self.lanes.len()).saturating_sub(held))
        }
    }

    /// Takes the next event. Returns how much room that used.
    pub fn admit(&mut self, id: EventId, keys: &Tags) -> usize {
        let lanes = self.lanes.len();
        let mut is_listed = keys.is_empty();
        for key in keys {
            let lane = self.lanes.entry(key.clone()).or_default();
            // The parts of a split event stay together.
            let is_same_event =
                lane.queue.back().is_some_and(|last| last.position() == id.position());
            if lane.rest.is_none_or(|rest| id.position() < rest)
                && (lane.queue.len() < DEPTH || is_same_event)
            {
                lane.queue.push_back(id);
                is_listed = true;
            } else {
                lane.rest = Some(lane.rest.map_or(id.position(), |rest| rest.min(id.position())));
            }
        }
        if is_listed {
            self.items.entry(id).or_default().keys = keys.clone();
        }
        self.lanes.len() - lanes + usize::from(keys.is_empty())
    }

    /// Lists the next event of a lane's rest. Its other keys have it already, listed or in their rest.
    pub fn refill(&mut self, key: &Tag, id: EventId, mut keys: Tags) {
        keys.retain(|other| other != key && self.lanes.contains_key(other));
        keys.push(key.clone());
        self.lanes.entry(key.clone()).or_default().queue.push_back(id);
        self.items.entry(id).or_insert_with(|| WindowItem { keys, ..WindowItem::default() });
    }

    pub fn is_first(&self, id: EventId, item: &WindowItem) -> bool {
        item.keys
            .iter()
            .all(|key| self.lanes.get(key).is_none_or(|lane| lane.queue.front() == Some(&id)))
    }

    pub fn remove(&mut self, id: EventId) {
        for key in self.items.remove(&id).into_iter().flat_map(|item| item.keys) {
            let Some(lane) = self.lanes.get_mut(&key) else { continue };
            lane.queue.retain(|queued| *queued != id);
            if lane.queue.is_empty() && lane.rest.is_none() {
                self.lanes.remove(&key);
            }
        }
    }

    /// Brings back a parked event, for a fresh round of tries.
    pub fn unpark(&mut self, id: EventId) {
        let item = self.items.entry(id).or_default();
        item.state = ItemState::Ready;
        item.failures = 0;
        self.parked = self.parked.saturating_sub(1);
    }

    /// All up to here is done, parked or deferred.
    pub fn done_up_to(&self) -> Position {
        let open = self
            .items
            .iter()
            .find(|(_, item)| item.state != ItemState::Parked)
            .map(|(id, _)| id.position());
        open.into_iter()
            .chain(self.lanes.values().filter_map(|lane| lane.rest))
            .min()
            .map_or(self.cursor, Position::previous)
    }
}

pub(super) fn parked_prefix(name: &str) -> StateKey {
    Space::Parked.key().part(name)
}

pub(super) fn with_id(key: StateKey, id: EventId) -> StateKey {
    key.number(id.position.0).number(id.part)
}

/// Sorts by time.
pub(super) fn deferred_prefix(name: &str, due: Timestamp) -> StateKey {
    Space::Deferred.key().part(name).bytes((due.as_nanosecond() ^ i128::MIN).to_be_bytes())
}
