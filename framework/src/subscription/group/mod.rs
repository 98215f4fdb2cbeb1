//! Persistent groups: consumers that share events as jobs.
//!
//! | File | Does |
//! |---|---|
//! | `job`, `layout` | Say what a job is, and how jobs are stored |
//! | `jobs`, `links` | Change jobs and commit them, and keep each key's jobs in order |
//! | `reading`, `rereading`, `intake` | Run the release's code on records, and make or revise jobs by that |
//! | `claims`, `deliveries`, `consumer` | Hand events to this node's consumers, and record their tries |
//! | `actor` | Does all of that in rounds |
//! | `control` | Serves the operator |

mod actor;
mod claims;
mod consumer;
mod control;
mod deliveries;
mod format_1;
mod intake;
mod job;
mod jobs;
mod layout;
mod links;
mod reading;
mod registration;
mod rereading;

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

pub use self::consumer::{Consumer, Delivery};
pub use self::control::{GroupControl, GroupStatus, Parked, Retry};
pub(super) use self::deliveries::{Settlement, SplitMark};
pub(crate) use self::format_1::{old_group_position, upgrade_groups};
pub(crate) use self::layout::{GroupWork, check_job_entry};
pub(crate) use self::registration::{GroupContext, RegisteredGroup};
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
    pub(crate) from_now: bool,
    window: usize,
    attempts: u32,
    ack_timeout: Duration,
    backoff: Backoff,
    pub(super) schedule: Option<Schedule<E>>,
}

/// What makes a group a timer's.
pub(super) struct Schedule<E> {
    /// Holds each event back until this time, or leaves it out.
    pub due: fn(&E, &Recorded) -> Option<Timestamp>,
    /// The name of the timer's Rust type.
    pub timer: &'static str,
}

impl<E: Event> Group<E> {
    /// A group over every event of the set `E`.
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
            schedule: None,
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

    /// When the group is first created, it leaves out the events that are already stored. This is
    /// short for [`Start::Now`](crate::Start::Now).
    pub fn from_now(self) -> Self {
        Self { from_now: true, ..self }
    }

    /// How many events may be under way at once, pauses between tries included. By default 1,024.
    /// Events that wait behind their key do not count.
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// How often an event is tried before it is parked. By default 10 times.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// How long a consumer may keep a delivery before the try counts as failed. By default 30 seconds.
    ///
    /// In an ordered group the consumer keeps the event and its keys instead, until it answers or
    /// drops the delivery. The group's status reports it meanwhile.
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
