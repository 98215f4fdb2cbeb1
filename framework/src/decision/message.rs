//! The messages of the consistency actor.

use std::fmt;

use super::cache::SlotId;
use super::idempotency::BatchNumber;
use super::replay::Loaded;
use crate::error::Result;

/// Losing one of these with a failed actor loses no work: jobs wait in the queue, and the next actor
/// starts from what is durable. The mailbox stays small, since each wake-up is in it at most once,
/// and loads and commits are bounded by the jobs in flight.
pub(super) enum Message {
    /// There are jobs to run. From callers, and from the actor itself while it has more.
    JobsReady,
    /// Some callers have stopped waiting for their jobs. From those callers.
    CallersLeft,
    /// A load has ended. From the task that ran it.
    ModelLoaded(SlotId, Result<Loaded>),
    /// A batch and all before it are durable. From the task that waited for its commit.
    Committed(BatchNumber),
    /// A commit has failed. From the same task.
    CommitFailed,
    /// The log has grown a good deal, perhaps by other nodes. From a task that watches the head.
    LogGrew,
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::JobsReady => "JobsReady",
            Self::CallersLeft => "CallersLeft",
            Self::ModelLoaded(..) => "ModelLoaded",
            Self::Committed(_) => "Committed",
            Self::CommitFailed => "CommitFailed",
            Self::LogGrew => "LogGrew",
        })
    }
}
