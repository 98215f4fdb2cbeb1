//! What readers, the writer and the background threads share.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::memory::Memory;
use crate::error::Error;
use crate::raw::Head;

pub(super) struct Shared {
    pub memory: RwLock<Memory>,
    /// The durable head.
    pub head: watch::Sender<Head>,
    /// The first failed write. After it, what is on disk is unknown until the store is opened
    /// again.
    failure: OnceLock<Error>,
    /// Why no turn can begin for now. Unlike a failure, it passes.
    stall: Mutex<Option<Error>>,
    /// How many callers wait for commits that have been queued and not yet answered.
    waiting_callers: AtomicUsize,
}

impl Shared {
    pub fn new(memory: Memory) -> Self {
        Self {
            head: watch::Sender::new(memory.active.head),
            memory: RwLock::new(memory),
            failure: OnceLock::new(),
            stall: Mutex::new(None),
            waiting_callers: AtomicUsize::new(0),
        }
    }

    /// Makes the store refuse all further writes. Only the first error is kept.
    pub fn fail(&self, error: &Error) {
        if self.failure.set(error.clone()).is_ok() {
            tracing::error!(%error, "the store takes no more writes until it is opened again");
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    pub fn set_stall(&self, cause: Option<Error>) {
        *self.stall.lock() = cause;
    }

    /// Why no turn can begin, for good or for now.
    pub fn refusal(&self) -> Option<Error> {
        self.failure().cloned().or_else(|| self.stall.lock().clone())
    }

    pub fn waiting_callers(&self) -> usize {
        self.waiting_callers.load(Ordering::Acquire)
    }

    pub fn add_waiting_callers(&self, count: usize) {
        self.waiting_callers.fetch_add(count, Ordering::AcqRel);
    }

    /// Returns how many were waiting before.
    pub fn remove_waiting_callers(&self, count: usize) -> usize {
        self.waiting_callers.fetch_sub(count, Ordering::AcqRel)
    }
}
