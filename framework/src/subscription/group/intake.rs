//! Filling a group's window: from the log, from a key's rest, and with what was put aside.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::window::{self, DEPTH, Window};
use super::{Due, Group, Parked};
use crate::actor::{Offloader, break_on_error};
use crate::clock::Clock;
use crate::error::{Error, Result, guarded};
use crate::event::{Event, Types};
use crate::log::Log;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{EventId, Position, Query, Recorded, Span, Stored, Tag, Tags};
use crate::store::{Range, Space, StateBatch, StateKey};

/// A group keeps decoded events of this many stored bytes ready for its consumers, and as many again
/// for later. It reads any others from the log a second time.
pub(super) const MEMORY_BYTES: usize = 8 << 20;

/// One of the group's events.
pub(super) struct GroupEvent<E> {
    pub event: E,
    pub recorded: Recorded,
    /// The size of its record.
    pub bytes: usize,
    /// The tags that order it.
    keys: Tags,
    /// When it is due. Only a timer's group asks, and only as it first reads the event.
    due: Option<Timestamp>,
}

/// Events that were decoded on their way into the window, and have not been handed out.
pub(super) struct DecodedEvents<E> {
    events: HashMap<EventId, GroupEvent<E>>,
    bytes: usize,
}

impl<E> DecodedEvents<E> {
    pub fn new() -> Self {
        Self { events: HashMap::default(), bytes: 0 }
    }

    fn keep_if_room(&mut self, event: GroupEvent<E>) {
        if self.bytes < MEMORY_BYTES {
            self.bytes += event.bytes;
            self.events.insert(event.recorded.id(), event);
        }
    }

    /// Drops the events that have left the window, and counts the others again.
    pub fn trim(&mut self, window: &Window) {
        self.events.retain(|id, _| window.items.contains_key(id));
        self.bytes = self.events.values().map(|event| event.bytes).sum();
    }
}

pub(super) struct Intake<E> {
    pub log: Arc<Log>,
    /// Its query has been checked.
    pub group: Arc<Group<E>>,
    /// Stands for what this code makes of stored events.
    pub fingerprint: u128,
    pub clock: Clock,
    pub decoded: DecodedEvents<E>,
    pub offloader: Offloader,
    /// Whether its last read stopped short of the head.
    pub is_behind: bool,
}

impl<E: Event> Group<E> {
    /// Adds the group's events of a record that match `query` to `events`.
    fn decode(
        &self,
        types: &Types,
        query: &Query,
        due: Option<Due<E>>,
        stored: &Stored,
        events: &mut Vec<GroupEvent<E>>,
    ) -> Result<()> {
        types.visit(stored, |part| {
            if !part.matches(query) {
                return Ok(());
            }
            let mut tags = Vec::new();
            self.order.inspect(|_| part.for_each_tag(|tag| tags.push(Tag::from_stored(tag))));
            let mut keys: Tags = tags.into_iter().collect::<Result<_>>()?;
            keys.retain(|tag| Some(tag.key()) == self.order);
            let recorded = part.recorded()?;
            if let Some(event) = part.decode()? {
                let due = due.and_then(|due| due(&event, &recorded));
                events.push(GroupEvent { event, recorded, bytes: stored.bytes.len(), keys, due });
            }
            Ok(())
        })
    }
}

impl<E: Event> Intake<E> {
    /// The group's events in these records, up to a record that cannot be read. With a key, only
    /// those that have it.
    async fn decode_until_failure(
        &mut self,
        records: Vec<Stored>,
        key: Option<&Tag>,
        due: Option<Due<E>>,
    ) -> Result<(Vec<GroupEvent<E>>, Option<(Position, Error)>)> {
        let types = self.log.types.clone();
        let group = self.group.clone();
        let narrowed = key.map(|key| group.query.clone().tagged(key.clone()));
        let events = Vec::with_capacity(records.len());
        let decode = move |events: &mut Vec<_>, stored: Stored| {
            let first_part = events.len();
            let query = narrowed.as_ref().unwrap_or(&group.query);
            break_on_error(group.decode(&types, query, due, &stored, events)).map_break(|error| {
                // A split event is taken whole or not at all.
                events.truncate(first_part);
                (stored.position, error)
            })
        };
        self.offloader.fold(records, events, decode).await
    }

    async fn decode(
        &mut self,
        records: Vec<Stored>,
        key: Option<&Tag>,
    ) -> Result<Vec<GroupEvent<E>>> {
        let (events, failure) = self.decode_until_failure(records, key, None).await?;
        failure.map_or(Ok(events), |(_, error)| Err(error))
    }

    async fn events_at(&mut self, position: Position) -> Result<Vec<GroupEvent<E>>> {
        let stored = self.log.store.record(position).await?;
        self.decode(vec![stored], None).await
    }

    /// An event of the window. `None` if the code no longer makes it of what is stored.
    pub async fn take(&mut self, id: EventId) -> Result<Option<GroupEvent<E>>> {
        if let Some(decoded) = self.decoded.events.remove(&id) {
            return Ok(Some(decoded));
        }
        let events = self.events_at(id.position()).await?;
        Ok(events.into_iter().find(|event| event.recorded.id() == id))
    }

    /// Takes one page from the log. At an event that cannot be read, the cursor stays before it.
    pub async fn read_on(&mut self, window: &mut Window, batch: &mut StateBatch) -> Result<()> {
        let mut room = window.room(self.group.window);
        let head = self.log.seen().await?;
        self.is_behind = window.cursor < head;
        if room == 0 || !self.is_behind {
            return Ok(());
        }
        let span = Span { after: window.cursor, until: head };
        let wanted = if self.group.due.is_some() { usize::MAX } else { room.max(64) };
        let (page, scanned) = self.log.page(&self.group.query, span, wanted).await?;
        let mut page = page.into_iter();
        while page.len() > 0 {
            if room == 0 {
                return Ok(());
            }
            // No more is decoded than is likely to fit.
            let records = page.by_ref().take(room).collect();
            let (events, failure) =
                self.decode_until_failure(records, None, self.group.due).await?;
            for event in events {
                let id = event.recorded.id();
                if room == 0 && id.position() > window.cursor {
                    return Ok(());
                }
                window.cursor = id.position();
                if self.group.due.is_some() {
                    event.due.inspect(|due| self.defer(id, *due, window, batch));
                    continue;
                }
                room = room.saturating_sub(window.admit(id, &event.keys));
                if window.items.contains_key(&id) {
                    self.decoded.keep_if_room(event);
                }
            }
            if let Some((position, error)) = failure {
                window.cursor = position.previous();
                return Err(error);
            }
        }
        window.cursor = scanned;
        self.is_behind = scanned < head;
        Ok(())
    }

    fn defer(&self, id: EventId, due: Timestamp, window: &mut Window, batch: &mut StateBatch) {
        let key = window::with_id(window::deferred_prefix(&self.group.name, due), id);
        batch.writes.push((key, Some(to_bytes(&(due, id)))));
        window.deferred += 1;
        window.next_due = Some(window.next_due.map_or(due, |next| next.min(due)));
    }

    /// Lists the next events of each key whose queue has run out.
    pub async fn refill(&mut self, window: &mut Window) -> Result<()> {
        let empty = window.lanes.iter().filter(|(_, lane)| lane.queue.is_empty());
        for (key, mut rest) in empty.map(|(key, lane)| (key.clone(), lane.rest)).collect::<Vec<_>>()
        {
            let query = self.group.query.clone().tagged(key.clone());
            let mut parts = Vec::new();
            while let Some(from) = rest.filter(|_| parts.is_empty()) {
                let (page, scanned) = self
                    .log
                    .page(&query, Span { after: from.previous(), until: window.cursor }, DEPTH)
                    .await?;
                parts = self.decode(page, Some(&key)).await?;
                rest = (scanned < window.cursor).then(|| scanned.next());
            }
            window.lanes.remove(&key);
            for mut event in parts {
                window.refill(&key, event.recorded.id(), std::mem::take(&mut event.keys));
                self.decoded.keep_if_room(event);
            }
            window.lanes.entry(key).and_modify(|lane| lane.rest = rest);
        }
        Ok(())
    }

    /// Brings back deferred events that are due, and parked ones that are being replayed.
    pub async fn bring_back(&self, window: &mut Window, batch: &mut StateBatch) -> Result<()> {
        let name = &self.group.name;
        let room = window.room(self.group.window);
        let now = guarded(|| Ok(self.clock.now()))?;
        if let Some(from) = window.next_due.filter(|due| *due <= now && room > 0) {
            let range = Range {
                from: window::deferred_prefix(name, from),
                limit: room + 1,
                ..Range::prefix(Space::Deferred.key().part(name))
            };
            window.next_due = None;
            for (index, (key, value)) in self.log.store.range(range).await?.into_iter().enumerate()
            {
                let (due, id): (Timestamp, EventId) = from_bytes(&value)?;
                if due > now || index == room {
                    window.next_due = Some(due);
                    break;
                }
                window.admit(id, &Tags::new());
                window.deferred = window.deferred.saturating_sub(1);
                batch.writes.push((key, None));
            }
        }
        // Those that hold keys are in the window already, and may be why it has no room.
        let limit = room.max(usize::from(!window.lanes.is_empty()));
        if let Some(from) = window.replaying.take_if(|_| limit > 0) {
            let range = Range { limit, ..Range::prefix(window::parked_prefix(name)) };
            for (key, value) in self
                .log
                .store
                .range(Range { from: range.from.clone().max(StateKey(from)), ..range })
                .await?
            {
                window.unpark(from_bytes::<Parked>(&value)?.id);
                window.replaying = Some(key.clone().bytes([0]).0);
                batch.writes.push((key, None));
            }
        }
        Ok(())
    }

    /// Lists the open events again as this code reads them: an upcaster may now split one.
    pub async fn relist(&mut self, window: &mut Window) -> Result<()> {
        let before = std::mem::take(&mut window.items);
        window.lanes.values_mut().for_each(|lane| lane.queue.clear());
        for position in before.keys().map(|id| id.position()).collect::<BTreeSet<Position>>() {
            for GroupEvent { recorded, keys, .. } in self.events_at(position).await? {
                window.admit(recorded.id(), &keys);
                if let (Some(old), Some(item)) =
                    (before.get(&recorded.id()), window.items.get_mut(&recorded.id()))
                {
                    item.state = old.state;
                    item.failures = old.failures;
                }
            }
        }
        Ok(())
    }
}
