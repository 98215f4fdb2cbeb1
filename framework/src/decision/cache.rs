//! The model cache: look-up, keeping current, and eviction. It does no I/O.
//!
//! Each new record is pushed to the models that it matches, so a ready model is always current,
//! however long it has been idle. A slot whose model is still loading collects those records
//! instead, for the loader to feed it when it arrives.
//!
//! A model is listed under one of its tags. That one table serves both a decision's look-up and a
//! record's routing.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

use slab::Slab;
use smallvec::{SmallVec, smallvec};

use super::fold::{Fold, FoldKind, KnownSets, ModelKey};
use super::missed::MissedRecords;
use super::uncommitted::Uncommitted;
use crate::error::{Result, drop_guarded, guarded};
use crate::event::Types;
use crate::log::{Route, Routes, UNTAGGED};
use crate::raw::{Position, Query, Stored};

/// About what a cached model costs besides itself: its slot, its key and its route.
const SLOT_BYTES: u64 = 256;

/// No model is charged more than this fraction of the budget. Otherwise a huge one would be evicted
/// at once, although it is the dearest to load again.
const LARGEST_SHARE: u64 = 8;

/// If all loading models together miss more than this, they read it from the log instead. It is well
/// above the bytes of the commits under way, which a model misses while it waits for those.
const MAX_MISSED_BYTES: usize = 32 << 20;

/// An often used model survives this many rounds of eviction without a further use. It matters in
/// the benchmark `aged`, where a few keys are hot and most are used once.
const MAX_USES: u8 = 15;

/// Names a slot. Once the slot is gone it names nothing, also in a cache that replaces this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SlotId {
    index: u32,
    serial: u32,
}

pub(crate) enum CachedModel {
    Ready(Box<dyn Fold>),
    Loading(Box<MissedRecords>),
}

struct Slot {
    /// Together with the tags of the query's first item, this is the slot's [`ModelKey`].
    kind: FoldKind,
    query: Query,
    model: CachedModel,
    serial: u32,
    /// What it is charged against the budget. With no weight, it lasts only while it is pinned.
    weight: u64,
    /// How many jobs need it to stay.
    pins: u32,
    /// Rises with each use, and falls each time that eviction passes it over.
    uses: Cell<u8>,
}

pub(crate) struct Cache {
    slots: Slab<Slot>,
    routes: Routes,
    uncommitted: Uncommitted,
    sets: KnownSets,
    budget: u64,
    /// The sum of the slots' weights.
    weight: u64,
    /// The size of all records that loading models have missed.
    missed_bytes: usize,
    /// The index of the slot that eviction looked at last.
    clock_hand: usize,
    /// Slots that were removed while their model was loading. The loader cancels those loads.
    pub abandoned_loads: Vec<SlotId>,
}

/// The indexes of some slots.
type SlotIndexes = SmallVec<[u32; 8]>;

// Looking up, adding and removing.
impl Cache {
    pub fn new(budget: u64) -> Self {
        Self {
            slots: Slab::new(),
            routes: Routes::default(),
            uncommitted: Uncommitted::default(),
            sets: KnownSets::default(),
            budget,
            weight: 0,
            missed_bytes: 0,
            clock_hand: 0,
            abandoned_loads: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// A model that is current. This counts as a use of it.
    #[inline]
    pub fn ready(&self, key: &ModelKey) -> Option<(SlotId, &dyn Fold)> {
        let id = self.find(key)?;
        let slot = &self.slots[id.index as usize];
        let CachedModel::Ready(fold) = &slot.model else { return None };
        slot.uses.set(MAX_USES.min(slot.uses.get() + 1));
        Some((id, &**fold))
    }

    /// The slot for a key, whether its model is ready or loading.
    #[inline]
    pub fn find(&self, key: &ModelKey) -> Option<SlotId> {
        let mut candidates =
            self.routes.of_all(&key.tags).flat_map(|route| self.routes.slots(route));
        candidates.find_map(|index| {
            let slot = &self.slots[index as usize];
            let has_key = slot.kind == key.kind && slot.query.items[0].tags == key.tags;
            has_key.then_some(SlotId { index, serial: slot.serial })
        })
    }

    fn slot(&mut self, id: SlotId) -> Option<&mut Slot> {
        self.slots.get_mut(id.index as usize).filter(|slot| slot.serial == id.serial)
    }

    /// The events that a fold under this key depends on.
    pub fn query_of(&mut self, types: &Types, key: &ModelKey, fold: &dyn Fold) -> Result<Query> {
        fold.query(types, &mut self.sets, &key.tags)
    }

    /// Adds a slot for a key that has none. A ready model must be current.
    pub fn insert(&mut self, key: &ModelKey, query: Query, model: CachedModel) -> SlotId {
        static SERIALS: AtomicU32 = AtomicU32::new(0);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let index = self.slots.vacant_key() as u32;
        self.routes.add(index, &query);
        let uses = Cell::new(0);
        self.slots.insert(Slot { kind: key.kind, query, model, serial, weight: 0, pins: 0, uses });
        SlotId { index, serial }
    }

    pub fn remove(&mut self, id: SlotId) {
        if self.slot(id).is_some() {
            self.remove_at(id.index);
        }
    }

    fn remove_at(&mut self, index: u32) {
        let Some(slot) = self.slots.try_remove(index as usize) else { return };
        self.routes.remove(index, &slot.query);
        self.weight -= slot.weight;
        if let CachedModel::Loading(missed) = &slot.model {
            self.missed_bytes -= missed.bytes();
            self.abandoned_loads.push(SlotId { index, serial: slot.serial });
        }
        drop_guarded(slot);
    }

    /// Lets records go by unseen. Ready models are removed, and loading ones will read the records
    /// from the log.
    pub fn skip_records(&mut self) {
        for index in 0..self.slots.capacity() {
            match self.slots.get_mut(index).map(|slot| &mut slot.model) {
                Some(CachedModel::Loading(missed)) => **missed = MissedRecords::TooMany,
                _ => self.remove_at(index as u32),
            }
        }
        self.missed_bytes = 0;
        self.uncommitted = Uncommitted::default();
        self.sets.clear();
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.slots.drain().for_each(drop_guarded);
    }
}

// Keeping models current.
impl Cache {
    /// Brings the models up to date with these records. If a fold fails, every model that one of the
    /// records has reached is removed, so the caller is free to discard the records.
    pub fn apply(&mut self, types: &Types, records: &[Stored]) -> Result<()> {
        let mut reached = SlotIndexes::new();
        for stored in records {
            if let Err(error) = self.apply_one(types, stored, &mut reached) {
                self.uncommitted.forget_after(records[0].position.previous());
                reached.into_iter().for_each(|index| self.remove_at(index));
                return Err(error);
            }
        }
        reached.into_iter().for_each(|index| self.weigh(index));
        self.evict();
        Ok(())
    }

    #[inline]
    fn apply_one(
        &mut self,
        types: &Types,
        stored: &Stored,
        reached: &mut SlotIndexes,
    ) -> Result<()> {
        let mut matched = SlotIndexes::new();
        let mut routes: SmallVec<[Route; 8]> = smallvec![UNTAGGED];
        types.visit(stored, |part| {
            part.for_each_tag(|tag| routes.push(self.routes.of(tag)));
            for index in routes.iter().flat_map(|route| self.routes.slots(*route)) {
                if part.matches(&self.slots[index as usize].query) {
                    matched.push(index);
                }
            }
            Ok(())
        })?;
        self.uncommitted.push(stored, &routes);

        // A model gets each record once, even if several of its parts match.
        matched.sort_unstable();
        matched.dedup();
        reached.extend_from_slice(&matched);
        for index in matched {
            let slot = &mut self.slots[index as usize];
            match &mut slot.model {
                CachedModel::Ready(fold) => {
                    if !fold.feed(types, &slot.query, stored)? && fold.is_stale() {
                        self.remove_at(index);
                    }
                }
                CachedModel::Loading(_) => self.miss(index, stored),
            }
        }
        Ok(())
    }

    /// Notes that the records up to here can be read from the store.
    pub fn mark_durable(&mut self, durable: Position) {
        self.uncommitted.forget_up_to(durable);
    }

    /// The records after the last [`mark_durable`](Self::mark_durable) that may match a query.
    pub fn uncommitted(&self, query: &Query) -> Vec<Stored> {
        self.uncommitted.candidates(&self.routes, query)
    }
}

// Eviction.
impl Cache {
    /// Keeps a slot from being evicted, until it is unpinned as often.
    pub fn pin(&mut self, id: SlotId) {
        if let Some(slot) = self.slot(id) {
            slot.pins += 1;
        }
    }

    pub fn unpin(&mut self, id: SlotId) {
        let Some(slot) = self.slot(id) else { return };
        slot.pins -= 1;
        if slot.pins == 0 {
            self.weigh(id.index);
            self.evict();
        }
    }

    /// Charges a slot its present size. Removes it if it is of no further use.
    #[inline]
    fn weigh(&mut self, index: u32) {
        let Some(slot) = self.slots.get_mut(index as usize) else { return };
        let size = match &slot.model {
            CachedModel::Ready(fold) => guarded(|| Ok(fold.weight())).ok().flatten(),
            CachedModel::Loading(_) => None,
        };
        let largest = self.budget / LARGEST_SHARE;
        self.weight -= slot.weight;
        slot.weight = size.map_or(0, |size| largest.min(size as u64) + SLOT_BYTES);
        self.weight += slot.weight;
        if slot.weight == 0 && slot.pins == 0 {
            self.remove_at(index);
        }
    }

    /// The clock algorithm: a hand goes round the slots. It takes one use from each, and removes
    /// those that have none left.
    #[inline]
    fn evict(&mut self) {
        // After this many steps only pinned slots are left.
        let steps = (usize::from(MAX_USES) + 1) * self.slots.capacity();
        for _ in 0..steps {
            if self.weight <= self.budget {
                return;
            }
            self.clock_hand = (self.clock_hand + 1) % self.slots.capacity();
            match self.slots.get(self.clock_hand) {
                Some(slot) if slot.pins > 0 => {}
                Some(slot) if slot.uses.get() > 0 => slot.uses.set(slot.uses.get() - 1),
                Some(_) => self.remove_at(self.clock_hand as u32),
                None => {}
            }
        }
    }
}

// What loading models miss.
impl Cache {
    /// Adds to what a loading model has missed.
    pub fn add_missed(&mut self, id: SlotId, records: &[Stored]) {
        if self.slot(id).is_some() {
            records.iter().for_each(|stored| self.miss(id.index, stored));
        }
    }

    fn miss(&mut self, index: u32, stored: &Stored) {
        if let CachedModel::Loading(missed) = &mut self.slots[index as usize].model {
            self.missed_bytes += missed.push(stored);
        }
        if self.missed_bytes > MAX_MISSED_BYTES {
            self.drop_all_missed();
        }
    }

    /// All loads give up their records, so that a slow one cannot keep the room from the others.
    #[cold]
    fn drop_all_missed(&mut self) {
        for (_, slot) in &mut self.slots {
            if let CachedModel::Loading(missed) = &mut slot.model
                && missed.bytes() > 0
            {
                **missed = MissedRecords::TooMany;
            }
        }
        self.missed_bytes = 0;
    }

    /// Takes what a loading model has missed so far. `None` if the slot is gone.
    pub fn take_missed(&mut self, id: SlotId) -> Option<MissedRecords> {
        let CachedModel::Loading(missed) = &mut self.slot(id)?.model else { return None };
        let missed = std::mem::take(&mut **missed);
        self.missed_bytes -= missed.bytes();
        Some(missed)
    }

    /// Ends a load. The model must have been fed all that [`take_missed`](Self::take_missed) gave.
    pub fn set_ready(&mut self, id: SlotId, fold: Box<dyn Fold>) {
        if let Some(slot) = self.slot(id) {
            slot.model = CachedModel::Ready(fold);
        }
    }
}

impl CachedModel {
    /// A model that is being loaded, and has missed nothing so far.
    pub fn loading() -> Self {
        Self::Loading(Box::default())
    }
}

#[cfg(test)]
mod tests;
