//! The store in PostgreSQL, for several nodes.
//!
//! Nodes append in turns, each a transaction under the store's advisory lock. Positions are given out
//! under that lock, so their order is the order of commits, and no reader can see a gap.
//!
//! # Invariants
//!
//! 1. Nothing rests on session state: no `SET`, no named statement, no session lock. Any transaction
//!    may run on any server connection, which is all that a pooler promises. The statements are
//!    functions in the store's schema, so the server still keeps their plans.
//! 2. Every statement names the head that this node knows, and fails if the server lacks it. A
//!    server that has lost events is thus never read from, however the node came to it.
//! 3. No answer is given before a synchronous standby has all that it rests on.
//! 4. A turn has a connection of its own, so it never waits for a reader.
//!
//! | File | Does |
//! |---|---|
//! | `url`, `tls`, `connection` | From a URL to one connection |
//! | `server`, `hints` | What all stores on one server share: two pools, and notifications |
//! | `tables`, `sql/` | Finding, creating and upgrading a store's tables and functions |
//! | `client`, `head_tracker` | Calling those functions for one store; what this node has seen of it |
//! | `turn`, `search`, `keyed`, `upkeep` | Appending; reading the log; the keyed state; whole tables |
//! | `handle` | The store's traits |

mod client;
mod connection;
mod fault;
mod handle;
mod head_tracker;
mod hints;
mod keyed;
mod rows;
mod search;
mod server;
mod tables;
mod tls;
mod turn;
mod upkeep;
mod url;

pub(crate) use self::connection::{Argument, Connection, Hosts};
pub(crate) use self::fault::{Fault, TryResult};
pub(super) use self::handle::Postgres;
