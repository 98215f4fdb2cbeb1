//! Running a release's code on records, to learn which events of the group they stand for.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::Group;
use super::rereading::{Outline, PartOutline};
use crate::actor::Offloader;
use crate::error::Result;
use crate::event::{Event, Types};
use crate::log::Log;
use crate::raw::{Position, Recorded, Span, Stored};
use crate::store::Scan;

/// A group keeps decoded events of this many stored bytes ready for its consumers, and as many again
/// for later. It reads any others from the log a second time.
pub(super) const MEMORY_BYTES: usize = 8 << 20;

/// Records that lie no further apart than this are fetched in one read, with those between them.
const MAX_GAP: u64 = 16;

/// What the running code makes of one record.
pub(super) struct Reading<E> {
    pub outline: Outline,
    /// The selected parts.
    pub events: SmallVec<[(E, Recorded); 1]>,
    /// The size of the record.
    pub bytes: usize,
}

pub(super) fn order_key(tag: &[u8]) -> u64 {
    xxh3_64(tag)
}

impl<E: Event> Group<E> {
    fn read(&self, types: &Types, stored: &Stored) -> Result<Reading<E>> {
        let mut outline = Outline::default();
        let mut events = SmallVec::new();
        types.visit(stored, |part| {
            let mut seen = PartOutline { id: part.id().part, is_selected: false, due: None };
            if part.matches(&self.query) {
                let keys_before = outline.keys.len();
                if let Some(order) = self.order {
                    part.for_each_tag(|tag| {
                        let value = tag.strip_prefix(order.as_bytes());
                        if value.is_some_and(|value| value.starts_with(b":")) {
                            outline.keys.push(order_key(tag));
                        }
                    });
                }
                let recorded = part.recorded()?;
                let event = part.decode()?;
                if let (Some(schedule), Some(event)) = (&self.schedule, &event) {
                    seen.due = (schedule.due)(event, &recorded);
                }
                // An event that cancels a timer is no job.
                match event.filter(|_| self.schedule.is_none() || seen.due.is_some()) {
                    Some(event) => {
                        seen.is_selected = true;
                        events.push((event, recorded));
                    }
                    None => outline.keys.truncate(keys_before),
                }
            }
            outline.parts.push(seen);
            Ok(())
        })?;
        Ok(Reading { outline, events, bytes: stored.bytes.len() })
    }
}

pub(super) struct JobReader<E> {
    log: Arc<Log>,
    group: Arc<Group<E>>,
    offloader: Offloader,
    /// Readings that were made on the way into the window, and have not been handed out.
    kept: HashMap<Position, Reading<E>>,
    kept_bytes: usize,
}

impl<E: Event> JobReader<E> {
    pub fn new(log: Arc<Log>, group: Arc<Group<E>>) -> Self {
        let offloader = Offloader::on_probation();
        Self { log, group, offloader, kept: HashMap::default(), kept_bytes: 0 }
    }

    pub async fn read(
        &mut self,
        records: Vec<Stored>,
    ) -> Result<Vec<(Position, Result<Reading<E>>)>> {
        let types = self.log.types.clone();
        let group = self.group.clone();
        let readings = Vec::with_capacity(records.len());
        let read = move |readings: &mut Vec<_>, stored: Stored| {
            readings.push((stored.position, group.read(&types, &stored)));
            Ok(())
        };
        self.offloader.try_fold(records, readings, read).await
    }

    /// Reads the records at ascending positions, until they take `budget` bytes. A reading that has
    /// been kept is handed over.
    pub async fn read_at(
        &mut self,
        mut positions: &[Position],
        budget: usize,
    ) -> Result<Vec<(Position, Result<Reading<E>>)>> {
        let mut readings = Vec::with_capacity(positions.len());
        let mut bytes = 0;
        while let Some(first) = positions.first().filter(|_| bytes < budget) {
            if let Some(reading) = self.kept.remove(first) {
                bytes += reading.bytes;
                readings.push((*first, Ok(reading)));
                positions = &positions[1..];
                continue;
            }
            let is_near = |a: &Position, b: &Position| b.0 - a.0 <= MAX_GAP;
            let run = positions.chunk_by(is_near).next().unwrap_or_default();
            let span = Span { after: first.previous(), until: run[run.len() - 1] };
            let mut page = self.log.store.read(Scan::everything(span)).await?;
            page.records.retain(|stored| run.binary_search(&stored.position).is_ok());
            bytes += page.records.iter().map(|stored| stored.bytes.len()).sum::<usize>();
            positions = &positions[run.partition_point(|position| *position <= page.rest.after)..];
            readings.extend(self.read(page.records).await?);
        }
        Ok(readings)
    }

    pub fn keep_if_room(&mut self, position: Position, reading: Reading<E>) {
        if self.kept_bytes < MEMORY_BYTES {
            self.kept_bytes += reading.bytes;
            self.kept.insert(position, reading);
        }
    }

    /// Drops the readings that are not wanted, and counts the others again.
    pub fn trim(&mut self, is_wanted: impl Fn(Position) -> bool) {
        self.kept.retain(|position, _| is_wanted(*position));
        self.kept_bytes = self.kept.values().map(|reading| reading.bytes).sum();
    }
}
