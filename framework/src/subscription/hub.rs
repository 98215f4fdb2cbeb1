//! Wakes only the subscribers that a new event matches, so that idle ones cost next to nothing.
//!
//! It hands them nothing: a subscriber that wakes reads from the log, exactly as when catching up.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

use crate::error::Result;
use crate::log::{Log, Routes, UNTAGGED};
use crate::raw::{Position, Query, Span, Stored};
use crate::worker::{ChildSpec, Worker};

/// How often a subscriber that nothing matches hears how far the log has come.
const PROGRESS: Duration = Duration::from_millis(500);

pub(crate) struct Hub {
    pub(super) log: Arc<Log>,
    listeners: Mutex<Listeners>,
    joined: Notify,
}

#[derive(Default)]
struct Listeners {
    all: Slab<(Query, Arc<Notify>)>,
    routes: Routes,
    /// Listeners have been woken for their events up to here.
    scanned: Position,
}

/// Make it before reading, so that no event falls between the read and the wait.
pub(super) struct Listener {
    pub hub: Arc<Hub>,
    index: usize,
    matched: Arc<Notify>,
}

impl Hub {
    pub fn start(log: Arc<Log>) -> (Arc<Self>, ChildSpec) {
        let hub = Arc::new(Self { log, listeners: Mutex::default(), joined: Notify::new() });
        (hub.clone(), ChildSpec::new("the subscription hub", move || hub.clone()))
    }

    pub(super) fn listen(self: &Arc<Self>, query: &Query) -> Listener {
        let mut listeners = self.listeners.lock();
        let matched = Arc::new(Notify::new());
        if listeners.all.is_empty() {
            listeners.scanned = self.log.store.watch().borrow().position;
            self.joined.notify_one();
        }
        let index = listeners.all.insert((query.clone(), matched.clone()));
        listeners.routes.add(index as u32, query);
        Listener { hub: self.clone(), index, matched }
    }

    async fn scan(&self, span: Span) -> Result<()> {
        let mut reader = self.log.reader(&Query::all(), span);
        while let Some(page) = reader.next().await? {
            self.wake(&page)?;
        }
        Ok(())
    }

    fn wake(&self, page: &[Stored]) -> Result<()> {
        let Listeners { all, routes, .. } = &*self.listeners.lock();
        let mut is_woken = vec![false; all.capacity()];
        page.iter().try_for_each(|stored| {
            self.log.types.visit(stored, |part| {
                let mut take = |route| {
                    for index in routes.slots(route).map(|slot| slot as usize) {
                        if !is_woken[index] && part.matches(&all[index].0) {
                            is_woken[index] = true;
                            all[index].1.notify_one();
                        }
                    }
                };
                take(UNTAGGED);
                part.for_each_tag(|tag| take(routes.of(tag)));
                Ok(())
            })
        })
    }
}

#[async_trait]
impl Worker for Arc<Hub> {
    async fn step(&mut self) {
        let after = Some(self.listeners.lock())
            .filter(|listeners| !listeners.all.is_empty())
            .map(|listeners| listeners.scanned);
        let Some(after) = after else { return self.joined.notified().await };
        self.log.beyond(after).await;
        let until = self.log.store.watch().borrow().position;
        let scanned = self.scan(Span { after, until }).await;
        {
            let mut listeners = self.listeners.lock();
            listeners.scanned = listeners.scanned.max(until);
            // Those whom the trouble concerns find it themselves.
            listeners
                .all
                .iter()
                .take_while(|_| scanned.is_err())
                .for_each(|(_, (_, matched))| matched.notify_one());
        }
        // Under load, looking at several commits at once saves waking for each.
        if until.0 - after.0 > 8 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Listener {
    /// Waits until an event may match, or the log has been past `position` for a while.
    pub async fn wait(&self, position: Position) {
        let progress = async {
            self.hub.log.beyond(position).await;
            tokio::time::sleep(PROGRESS).await;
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
        let (query, _) = listeners.all.remove(self.index);
        listeners.routes.remove(self.index as u32, &query);
    }
}
