//! Running background work as supervised ractor actors.
//!
//! Two facts about ractor shape every actor here: its mailboxes are unbounded, and a failed actor's
//! mailbox is dropped. So a message only says that something has happened. Work that must outlive
//! a failure waits in a bounded source of its own: the job queue, or the log. A replacement actor
//! starts by looking there.

mod child_spec;
mod offload;
mod supervisor;
mod time_slice;
mod wake_up;
mod worker;

pub(crate) use self::child_spec::{ChildContext, ChildSpec, Handled};
pub(crate) use self::offload::{Offloader, break_on_error};
pub(crate) use self::supervisor::Supervisor;
pub(crate) use self::time_slice::TimeSlice;
pub(crate) use self::wake_up::WakeUp;
pub(crate) use self::worker::{ChangeSignal, Worker};
