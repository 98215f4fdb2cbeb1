//! Which nodes are alive, so that the work of a dead one can move.
//!
//! A node is alive while its heartbeat is in the store. Any node removes a heartbeat that it has
//! seen stand still for a while, by its own monotonic clock, so clocks need not agree. Work is
//! owned by writing a [`NodeId`] into a document, and compare-and-swap on that document keeps a
//! node that only seemed dead from undoing what its successor has done.
//!
//! On a store that is not shared there is one node. It needs no heartbeat, and owns everything.

mod failure_detector;
mod node;

pub(crate) use self::failure_detector::FailureDetector;
pub(crate) use self::node::{HEARTBEAT_PERIOD, Node, NodeId, POLL_PERIOD};
