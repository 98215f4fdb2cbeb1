//! Wakes only the subscribers that a new event matches, so that idle ones cost next to nothing.
//!
//! The hub hands out no events: a subscriber that wakes reads from the log, exactly as when
//! catching up. A needless wake-up is therefore harmless. None may be missed, so a subscriber
//! listens before it reads, and a wake-up that comes before its wait is kept for it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

use crate::actor::{ChildSpec, Offloader, Worker};
use crate::error::Result;
use crate::log::{Log, Routes, UNTAGGED};
use crate::raw::{Position, Query, Span, Stored};
use crate::real_time;

/// How often a subscriber that nothing matches hears how far the log has come. A shorter interval
/// keeps its cursor fresher, but costs every idle subscriber a read each time.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// A scan of more events than this shows that the log is busy, and the hub then pauses. A quiet log
/// gets no pause, and so no added latency.
const BUSY_SCAN_EVENTS: u64 = 8;

/// The pause lets several commits share one scan and one wake-up, and delays subscribers as long.
const BUSY_PAUSE: Duration = Duration::from_millis(1);

pub(crate) struct Hub {
    pub log: Arc<Log>,
    listeners: Mutex<Listeners>,
    /// Wakes the hub when its first listener arrives. Without listeners it reads nothing.
    joined: Notify,
}

#[derive(Default)]
struct Listeners {
    /// The keys are the slots in `routes`.
    all: Slab<ListenerEntry>,
    routes: Routes,
    /// Listeners have been woken for their events up to here.
    scanned: Position,
}

struct ListenerEntry {
    query: Query,
    matched: Arc<Notify>,
}

/// A subscriber's place in the hub. Create it before reading the log, so that no event falls
/// between the read and the wait.
pub(crate) struct Listener {
    pub hub: Arc<Hub>,
    index: usize,
    matched: Arc<Notify>,
}

impl Hub {
    pub fn start(log: Arc<Log>) -> (Arc<Self>, ChildSpec) {
        let hub = Arc::new(Self { log, listeners: Mutex::default(), joined: Notify::new() });
        let shared = hub.clone();
        let make = move || HubActor { hub: shared.clone(), offloader: Offloader::default() };
        (hub, ChildSpec::worker("the subscription hub", make))
    }

    pub fn listen(self: &Arc<Self>, query: &Query) -> Listener {
        let mut listeners = self.listeners.lock();
        let matched = Arc::new(Notify::new());
        if listeners.all.is_empty() {
            // Earlier events need no scan, because the listener has yet to read the log itself.
            listeners.scanned = self.log.store.watch().borrow().position;
            self.joined.notify_one();
        }
        let index =
            listeners.all.insert(ListenerEntry { query: query.clone(), matched: matched.clone() });
        listeners.routes.add(index as u32, query);
        Listener { hub: self.clone(), index, matched }
    }

    /// Wakes each listener that a record matches, unless `is_woken` has its slot already.
    ///
    /// A listener may take over such a slot meanwhile. It needs no wake-up for this record, because
    /// it has yet to read the log itself.
    fn wake(&self, stored: &Stored, is_woken: &mut Vec<bool>) -> Result<()> {
        self.log.types.visit(stored, |part| {
            // The lock is taken only here, so that nobody waits for it while an upcaster runs.
            let listeners = self.listeners.lock();
            if is_woken.len() < listeners.all.capacity() {
                is_woken.resize(listeners.all.capacity(), false);
            }
            let mut wake_route = |route| {
                for slot in listeners.routes.slots(route) {
                    let index = slot as usize;
                    if !is_woken[index] && part.matches(&listeners.all[index].query) {
                        is_woken[index] = true;
                        listeners.all[index].matched.notify_one();
                    }
                }
            };
            wake_route(UNTAGGED);
            part.for_each_tag(|tag| wake_route(listeners.routes.of(tag)));
            Ok(())
        })
    }

    fn wake_all(&self) {
        let listeners = self.listeners.lock();
        for (_, listener) in &listeners.all {
            listener.matched.notify_one();
        }
    }

    /// The position after which the next scan starts, or `None` if nobody listens.
    fn scan_start(&self) -> Option<Position> {
        let listeners = self.listeners.lock();
        if listeners.all.is_empty() { None } else { Some(listeners.scanned) }
    }

    fn mark_scanned(&self, until: Position) {
        let mut listeners = self.listeners.lock();
        // During the scan, a new first listener may have moved the position further on.
        listeners.scanned = listeners.scanned.max(until);
    }
}

struct HubActor {
    hub: Arc<Hub>,
    offloader: Offloader,
}

impl HubActor {
    async fn scan(&mut self, span: Span) -> Result<()> {
        let mut reader = self.hub.log.reader(&Query::all(), span);
        while let Some(page) = reader.next().await? {
            let hub = self.hub.clone();
            let wake = move |is_woken: &mut _, stored| hub.wake(&stored, is_woken);
            self.offloader.try_fold(page, Vec::new(), wake).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Worker for HubActor {
    async fn step(&mut self) {
        let Some(after) = self.hub.scan_start() else {
            self.hub.joined.notified().await;
            return;
        };
        self.hub.log.beyond(after).await;
        let until = self.hub.log.store.watch().borrow().position;
        let span = Span { after, until };
        if self.scan(span).await.is_err() {
            // The hub cannot tell whom the error concerns. Each finds out by its own read.
            self.hub.wake_all();
        }
        self.hub.mark_scanned(until);
        if span.len() > BUSY_SCAN_EVENTS {
            real_time::sleep(BUSY_PAUSE).await;
        }
    }
}

impl Listener {
    /// Waits until an event may match, or the log has been past `position` for a while.
    pub async fn wait(&self, position: Position) {
        let progress = async {
            self.hub.log.beyond(position).await;
            real_time::sleep(PROGRESS_INTERVAL).await;
        };
        tokio::select! {
            () = self.matched.notified() => {}
            () = progress => {}
            () = self.hub.log.closed.cancelled() => {}
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut listeners = self.hub.listeners.lock();
        let entry = listeners.all.remove(self.index);
        listeners.routes.remove(self.index as u32, &entry.query);
    }
}
