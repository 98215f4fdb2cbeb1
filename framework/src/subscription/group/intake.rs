//! Filling a group's window: from the log, from a key's rest, and with what was put aside.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::window::{self, DEPTH, Window};
use super::{Group, Parked};
use crate::clock::Clock;
use crate::error::{Result, guarded};
use crate::event::Event;
use crate::log::Log;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{EventId, Position, Query, Recorded, Span, Stored, Tag, Tags};
use crate::store::{Range, Space, StateBatch, StateKey};

pub(super) struct Intake<E> {
    pub log: Arc<Log>,
    /// Its query has been checked.
    pub group: Arc<Group<E>>,
    /// Stands for what this code makes of stored events.
    pub fingerprint: u128,
    pub clock: Clock,
    /// Events that were decoded on their way into the window, and have not been handed out.
    pub decoded: HashMap<EventId, (E, Recorded)>,
    /// Whether its last read stopped short of the head.
    pub is_behind: bool,
}

impl<E: Event> Intake<E> {
    /// The events of a record that are the group's, each with the keys that order it.
    fn parts(&self, query: &Query, stored: &Stored) -> Result<Vec<(E, Recorded, Tags)>> {
        let mut parts = Vec::new();
        self.log.types.visit(stored, |part| {
            if part.matches(query) {
                let mut tags = Vec::new();
                self.group
                    .order
                    .inspect(|_| part.for_each_tag(|tag| tags.push(Tag::from_stored(tag))));
                let mut keys: Tags = tags.into_iter().collect::<Result<_>>()?;
                keys.retain(|tag| Some(tag.key()) == self.group.order);
                let recorded = part.recorded()?;
                parts.extend(part.decode()?.map(|event| (event, recorded, keys)));
            }
            Ok(())
        })?;
        Ok(parts)
    }

    /// An event of the window. `None` if the code no longer makes it of what is stored.
    pub async fn take(&mut self, id: EventId) -> Result<Option<(E, Recorded)>> {
        if let Some(decoded) = self.decoded.remove(&id) {
            return Ok(Some(decoded));
        }
        let parts = self.parts(&self.group.query, &self.log.store.record(id.position()).await?)?;
        Ok(parts
            .into_iter()
            .find(|(_, recorded, _)| recorded.id() == id)
            .map(|(event, recorded, _)| (event, recorded)))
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
        for stored in &page {
            if room == 0 {
                return Ok(());
            }
            window.cursor = stored.position.previous();
            let mut parts = Vec::new();
            for (event, recorded, keys) in self.parts(&self.group.query, stored)? {
                let due =
                    self.group.due.map(|due| guarded(|| Ok(due(&event, &recorded)))).transpose()?;
                parts.push((event, recorded, keys, due));
            }
            for (event, recorded, keys, due) in parts {
                let id = recorded.id();
                match due {
                    Some(due) => due.into_iter().for_each(|due| self.defer(id, due, window, batch)),
                    None => {
                        room = room.saturating_sub(window.admit(id, &keys));
                        self.decoded.extend(
                            window.items.contains_key(&id).then_some((id, (event, recorded))),
                        );
                    }
                }
            }
            window.cursor = stored.position;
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
                for stored in &page {
                    parts.extend(self.parts(&query, stored)?);
                }
                rest = (scanned < window.cursor).then(|| scanned.next());
            }
            window.lanes.remove(&key);
            for (event, recorded, keys) in parts {
                window.refill(&key, recorded.id(), keys);
                self.decoded.insert(recorded.id(), (event, recorded));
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
    pub async fn relist(&self, window: &mut Window) -> Result<()> {
        let before = std::mem::take(&mut window.items);
        window.lanes.values_mut().for_each(|lane| lane.queue.clear());
        for position in before.keys().map(|id| id.position()).collect::<BTreeSet<Position>>() {
            for (_, recorded, keys) in
                self.parts(&self.group.query, &self.log.store.record(position).await?)?
            {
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
