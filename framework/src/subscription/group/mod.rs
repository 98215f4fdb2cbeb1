//! Persistent groups: consumers that share events as jobs.

mod actor;
mod consumer;
mod control;
mod intake;
mod window;

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

pub(crate) use self::consumer::RegisteredGroup;
pub(super) use self::consumer::Settlement;
pub use self::consumer::{Consumer, Delivery};
pub use self::control::{GroupControl, GroupStatus, Parked};
use super::backoff::Backoff;
use crate::event::{Event, HasTag, Tag};
use crate::raw::{Query, Recorded};

/// Describes a persistent group, for [`Builder::group`](crate::Builder::group) or a reaction.
///
/// Each event goes to one consumer at a time, on any node, until one acknowledges it: at least once,
/// and in no order unless [`ordered_by`](Self::ordered_by) says so. That suits jobs, and would
/// corrupt a read model, so a group yields [`Delivery`]s, which no projection takes.
#[must_use]
pub struct Group<E> {
    pub(crate) name: String,
    query: Query,
    order: Option<&'static str>,
    from_now: bool,
    window: usize,
    attempts: u32,
    ack_timeout: Duration,
    backoff: Backoff,
    /// Holds each event back until this time, or leaves it out.
    pub(super) due: Option<Due<E>>,
}

type Due<E> = fn(&E, &Recorded) -> Option<Timestamp>;

impl<E: Event> Group<E> {
    /// A group over every event of the set `E`, from the start of the log.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            query: Query::all(),
            order: None,
            from_now: false,
            window: 1024,
            attempts: 10,
            ack_timeout: Duration::from_secs(30),
            backoff: Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) },
            due: None,
        }
    }

    /// Narrows its events, by tags for example.
    pub fn query(self, query: Query) -> Self {
        Self { query, ..self }
    }

    /// Hands out the events that share a tag of this type one at a time, in log order.
    ///
    /// An event that waits for a retry, or is parked, holds back its own key and no other. A parked
    /// one does so until it is replayed or discarded, so nothing ever overtakes it.
    pub fn ordered_by<T: Tag>(self) -> Self
    where
        E: HasTag<T>,
    {
        Self { order: Some(T::KEY), ..self }
    }

    /// When the group is first created, it leaves out the events that are already stored.
    pub fn from_now(self) -> Self {
        Self { from_now: true, ..self }
    }

    /// How many events or, if ordered, keys may be unacknowledged at once. By default 1,024.
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// How often an event is tried before it is parked. By default 10 times.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// How long a consumer may keep a delivery before the try counts as failed. By default 30 seconds.
    pub fn ack_timeout(self, ack_timeout: Duration) -> Self {
        Self { ack_timeout, ..self }
    }

    /// The pause after the first failure, which doubles up to `longest`. By default from 1 second to 5 minutes.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: Backoff { first, longest }, ..self }
    }
}

impl<E> fmt::Debug for Group<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("name", &self.name).finish_non_exhaustive()
    }
}
