//! The model cache. Every ready model in it equals a fresh fold of the log up to the actor's tip.
//!
//! Each new event is pushed to the models that it matches. A model that is still loading collects
//! those events instead, and is fed them when it arrives.

use std::any::TypeId;
use std::cell::Cell;
use std::sync::Arc;

use slab::Slab;
use smallvec::{SmallVec, smallvec};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::fold::{self, Fold, KnownSets};
use super::query::{Lookup, ModelKey};
use super::sequencer::{Inbox, Message};
use super::uncommitted::Uncommitted;
use crate::error::{Error, Result, guarded, guarded_async};
use crate::log::{Log, Route, Routes, UNTAGGED};
use crate::raw::{Head, Position, Query, Span, Stored};

/// What a cached model costs besides itself: its slot, its key and its route.
const OVERHEAD: u64 = 256;
/// A loading model that misses more than this reads the rest from the log instead.
const MAX_MISSED_BYTES: usize = 4 << 20;

/// A model that is often used outlasts this many rounds of those that are used once.
const MAX_USES: u8 = 15;

/// Stays harmless after its slot is gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SlotId {
    index: u32,
    serial: u32,
}

struct Slot {
    /// With the tags of the query's first item, this is the slot's [`ModelKey`].
    model: (TypeId, u64),
    query: Query,
    state: SlotState,
    /// What it has been charged. A slot that weighs nothing lasts only while it is pinned.
    weight: u64,
    serial: u32,
    pins: u32,
    /// Rises with each use, and falls each time that the eviction's hand passes.
    uses: Cell<u8>,
}

enum SlotState {
    Ready(Box<dyn Fold>),
    Loading(Box<Loading>),
}

struct Loading {
    until: Position,
    missed: Vec<Stored>,
    missed_bytes: usize,
    waiters: SmallVec<[usize; 2]>,
    _task: AbortOnDropHandle<()>,
}

pub(super) struct Cache {
    log: Arc<Log>,
    heads: watch::Receiver<Head>,
    inbox: Inbox,
    slots: Slab<Slot>,
    serial: u32,
    routes: Routes,
    uncommitted: Uncommitted,
    sets: KnownSets,
    budget: u64,
    weight: u64,
    hand: usize,
    /// Models that were not here, since the actor last took this.
    pub misses: usize,
    /// Waiters whose load has ended, each with the reason if it failed.
    pub woken: Vec<(usize, Option<Error>)>,
}

impl Lookup for Cache {
    #[inline]
    fn ready(&self, key: &ModelKey) -> Option<(SlotId, &dyn Fold)> {
        let (id, slot) = self.find(key)?;
        let SlotState::Ready(fold) = &slot.state else { return None };
        slot.uses.set(MAX_USES.min(slot.uses.get() + 1));
        Some((id, &**fold))
    }
}

impl Cache {
    pub fn new(log: Arc<Log>, inbox: Inbox, budget: u64) -> Self {
        Self {
            heads: log.store.watch(),
            log,
            inbox,
            slots: Slab::new(),
            serial: 0,
            routes: Routes::default(),
            uncommitted: Uncommitted::default(),
            sets: KnownSets::default(),
            budget,
            weight: 0,
            hand: 0,
            misses: 0,
            woken: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    fn find(&self, key: &ModelKey) -> Option<(SlotId, &Slot)> {
        let mut candidates =
            self.routes.of_all(&key.tags).flat_map(|route| self.routes.slots(route));
        candidates.find_map(|index| {
            let slot = &self.slots[index as usize];
            let is_it = slot.model == key.model && slot.query.items[0].tags == key.tags;
            is_it.then_some((SlotId { index, serial: slot.serial }, slot))
        })
    }

    fn slot(&mut self, id: SlotId) -> Option<&mut Slot> {
        self.slots.get_mut(id.index as usize).filter(|slot| slot.serial == id.serial)
    }

    /// The last position up to `tip` that can be read from the log. The tail holds the rest.
    pub fn durable(&mut self, tip: Position) -> Position {
        let durable = self.heads.borrow().position.min(tip);
        self.uncommitted.forget_up_to(durable);
        durable
    }

    /// Begins to load a model up to `tip`, unless that has begun. If it is still loading, which the
    /// result says, `waiter` is woken when that ends.
    pub fn load(
        &mut self,
        key: &ModelKey,
        fold: Box<dyn Fold>,
        tip: Position,
        waiter: usize,
    ) -> Result<(SlotId, bool)> {
        let id = match self.find(key) {
            Some((id, _)) => id,
            None => {
                let query = fold.query(&self.log.types, &mut self.sets, &key.tags)?;
                self.serial = self.serial.wrapping_add(1);
                self.misses = self.misses + 1;
                let id = SlotId { index: self.slots.vacant_key() as u32, serial: self.serial };
                let state = self.start(id, &query, Span { after: fold.after(), until: tip }, fold);
                self.routes.add(id.index, &query);
                let model = key.model;
                let serial = id.serial;
                let uses = Cell::new(0);
                self.slots.insert(Slot { model, query, state, weight: 0, serial, pins: 0, uses });
                id
            }
        };
        let SlotState::Loading(loading) = &mut self.slots[id.index as usize].state else {
            return Ok((id, false));
        };
        loading.waiters.push(waiter);
        Ok((id, true))
    }

    /// Folds the durable part of `span` off the actor. Most new keys have no events, and need no load.
    fn start(
        &mut self,
        id: SlotId,
        query: &Query,
        span: Span,
        mut fold: Box<dyn Fold>,
    ) -> SlotState {
        let span = Span { until: self.durable(span.until), ..span };
        let missed = self.uncommitted.candidates(&self.routes, query);
        if missed.is_empty() && self.log.surely_lacks(query, span) {
            return SlotState::Ready(fold);
        }
        let log = self.log.clone();
        let inbox = self.inbox.clone();
        let query = query.clone();
        let task = tokio::spawn(async move {
            let loaded = guarded_async(fold::load(&log, &query, span, &mut *fold)).await;
            let _ = inbox.send(Message::Loaded(id, loaded.map(|()| fold)));
        });
        let waiters = SmallVec::new();
        let _task = AbortOnDropHandle::new(task);
        SlotState::Loading(Box::new(Loading {
            until: span.until,
            missed,
            missed_bytes: 0,
            waiters,
            _task,
        }))
    }

    pub fn loaded(&mut self, id: SlotId, loaded: Result<Box<dyn Fold>>, tip: Position) {
        if let Err(error) = loaded.and_then(|fold| self.arrive(id, fold, tip))
            && self.slot(id).is_some()
        {
            self.remove(id.index, Some(&error));
        }
    }

    fn arrive(&mut self, id: SlotId, mut fold: Box<dyn Fold>, tip: Position) -> Result<()> {
        let slot = self.slots.get_mut(id.index as usize).filter(|slot| slot.serial == id.serial);
        let Some(Slot { state: SlotState::Loading(loading), query, .. }) = slot else {
            return Ok(());
        };
        for stored in &loading.missed {
            fold.feed(&self.log.types, query, stored)?;
        }
        let state = if loading.missed_bytes > MAX_MISSED_BYTES {
            let query = query.clone();
            let span = Span { after: loading.until, until: tip };
            self.start(id, &query, span, fold)
        } else {
            SlotState::Ready(fold)
        };
        let slot = &mut self.slots[id.index as usize];
        match (std::mem::replace(&mut slot.state, state), &mut slot.state) {
            (SlotState::Loading(before), SlotState::Loading(again)) => {
                again.waiters = before.waiters;
            }
            (before, _) => self.wake(&before, None),
        }
        Ok(())
    }

    fn wake(&mut self, state: &SlotState, failure: Option<&Error>) {
        if let SlotState::Loading(loading) = state {
            self.woken.extend(loading.waiters.iter().map(|waiter| (*waiter, failure.cloned())));
        }
    }

    pub fn pin(&mut self, id: SlotId) {
        self.slot(id).into_iter().for_each(|slot| slot.pins += 1);
    }

    pub fn unpin(&mut self, id: SlotId) {
        let Some(slot) = self.slot(id) else { return };
        slot.pins -= 1;
        if slot.pins == 0 {
            self.weigh(id.index);
            self.evict();
        }
    }

    #[inline]
    fn weigh(&mut self, index: u32) {
        let Some(slot) = self.slots.get_mut(index as usize) else { return };
        let weight = match &slot.state {
            SlotState::Ready(fold) => guarded(|| Ok(fold.weight())).ok().flatten(),
            SlotState::Loading(_) => None,
        };
        // The cap keeps a huge model in the cache, where it saves the most.
        let weight = weight.map_or(0, |weight| (weight as u64).min(self.budget / 8) + OVERHEAD);
        self.weight = self.weight + weight - std::mem::replace(&mut slot.weight, weight);
        if weight == 0 && slot.pins == 0 {
            self.remove(index, None);
        }
    }

    /// The clock algorithm: a hand goes round, and takes what has no uses left.
    #[inline]
    fn evict(&mut self) {
        for _ in 0..(usize::from(MAX_USES) + 1) * self.slots.capacity() {
            if self.weight <= self.budget {
                return;
            }
            self.hand = (self.hand + 1) % self.slots.capacity();
            let is_spent = |slot: &Slot| slot.uses.replace(slot.uses.get().saturating_sub(1)) == 0;
            if self.slots.get(self.hand).is_some_and(|slot| slot.pins == 0 && is_spent(slot)) {
                self.remove(self.hand as u32, None);
            }
        }
    }

    fn remove(&mut self, index: u32, failure: Option<&Error>) {
        let Some(slot) = self.slots.try_remove(index as usize) else { return };
        self.routes.remove(index, &slot.query);
        self.weight -= slot.weight;
        self.wake(&slot.state, failure);
        let _ = guarded(|| {
            drop(slot);
            Ok(())
        });
    }

    pub fn clear(&mut self) {
        (0..self.slots.capacity()).for_each(|index| self.remove(index as u32, None));
        self.uncommitted = Uncommitted::default();
    }

    /// Brings the models up to date with these records. If that fails, the models that any of them
    /// has reached are dropped, so that the records may as well be discarded.
    pub fn apply(&mut self, records: &[Stored]) -> Result<()> {
        let mut reached = SmallVec::<[u32; 8]>::new();
        let applied = records.iter().try_for_each(|stored| self.push(stored, &mut reached));
        if let (Err(_), Some(first)) = (&applied, records.first()) {
            self.uncommitted.forget_after(first.position.previous());
            reached.drain(..).for_each(|index| self.remove(index, None));
        }
        reached.into_iter().for_each(|index| self.weigh(index));
        self.evict();
        applied
    }

    #[inline]
    fn push(&mut self, stored: &Stored, reached: &mut SmallVec<[u32; 8]>) -> Result<()> {
        let types = &self.log.types;
        let mut matched = SmallVec::<[u32; 8]>::new();
        let mut routes: SmallVec<[Route; 8]> = smallvec![UNTAGGED];
        types.visit(stored, |part| {
            part.for_each_tag(|tag| routes.push(self.routes.of(tag)));
            let candidates = routes.iter().flat_map(|route| self.routes.slots(*route));
            candidates
                .filter(|index| part.matches(&self.slots[*index as usize].query))
                .for_each(|index| matched.push(index));
            Ok(())
        })?;
        self.uncommitted.push(stored, &routes);
        matched.sort_unstable();
        matched.dedup();
        reached.extend_from_slice(&matched);
        for index in matched {
            let slot = &mut self.slots[index as usize];
            match &mut slot.state {
                SlotState::Ready(fold) => drop(fold.feed(types, &slot.query, stored)?),
                SlotState::Loading(loading) => loading.miss(stored),
            }
        }
        Ok(())
    }
}

impl Loading {
    fn miss(&mut self, stored: &Stored) {
        self.missed_bytes += stored.bytes.len();
        if self.missed_bytes > MAX_MISSED_BYTES {
            self.missed = Vec::new();
        } else {
            self.missed.push(stored.clone());
        }
    }
}
