//! Telling an actor to look at its source of work, without filling its mailbox.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use ractor::{ActorRef, Message};

/// Sends a message unless the last one is still in the mailbox. It outlives the actor.
pub(crate) struct WakeUp<M> {
    message: fn() -> M,
    is_in_mailbox: AtomicBool,
    /// The present actor. A reference to one that has failed stays dead.
    actor: Mutex<Option<ActorRef<M>>>,
}

impl<M: Message> WakeUp<M> {
    pub fn new(message: fn() -> M) -> Self {
        Self { message, is_in_mailbox: AtomicBool::new(false), actor: Mutex::new(None) }
    }

    /// Turns to a new actor, and wakes it: a message to the one before may have been lost.
    pub fn attach(&self, actor: ActorRef<M>) {
        *self.actor.lock() = Some(actor);
        self.acknowledge();
        self.send();
    }

    /// Call this after adding the work.
    #[inline]
    pub fn send(&self) {
        if self.is_in_mailbox.swap(true, Ordering::AcqRel) {
            return;
        }
        if let Some(actor) = &*self.actor.lock() {
            // If the actor has failed, attaching its replacement makes up for this message.
            let _ = actor.cast((self.message)());
        }
    }

    /// The actor calls this before it looks for work, so that any work which it then misses sends
    /// a new message.
    pub fn acknowledge(&self) {
        // A swap, unlike a store, also acquires the work of those whose `send` sent nothing.
        self.is_in_mailbox.swap(false, Ordering::AcqRel);
    }
}
