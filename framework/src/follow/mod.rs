//! What projections, handlers, groups, reactions and timers share. Each is a **follower** of the log.
//!
//! A follower has one document in the keyed state, under its permanent id. Its [`Roster`] lists the
//! nodes that run the follower, each with its [`Release`]. The rest of the document belongs to the
//! kind of follower. Every change is a compare-and-swap, and three rules hold for all kinds:
//!
//! - **What is out of date.** Whatever is stored was derived by some release. Another release derives
//!   it again from the log, and takes nothing away from a release that is live.
//! - **The cursor** passes an event only when every live release has looked at it.
//! - **A lease** or a claim ends when its node leaves the roster. Heartbeats say when that may be, but
//!   only the swap has to be right.

mod cursor;
mod follower;
mod hub;
mod naming;
mod registration;
mod release;
mod retirement;
mod roster;

pub(crate) use self::cursor::Cursor;
pub(crate) use self::follower::{Follower, FollowerState, Work, has_match};
pub(crate) use self::hub::{Hub, Listener};
pub(crate) use self::naming::{FollowerId, Starts};
pub use self::naming::{FollowerKind, Start};
pub(crate) use self::registration::Registration;
pub(crate) use self::release::{ALWAYS_CHECKED_EVENTS, Release};
pub(crate) use self::retirement::{mark_retired, remove_retired, unregistered};
pub(crate) use self::roster::{Lease, Roster};
