//! Deciders, their models, and the consistency actor that runs them one after another.
//!
//! Start with `sequencer`, which has the loop. A command passes through these files:
//!
//! | File | Does |
//! |---|---|
//! | `handle` | On the caller's task: takes a permit, queues a job, and waits for the answer |
//! | `queue` | Holds jobs until the actor takes them, also while the actor is being replaced |
//! | `sequencer` | The consistency actor: receive, turn, catch up, decide, commit, reply |
//! | `catch_up` | Feeds the cache what other nodes have appended |
//! | `job` | The stages of a job, each a type: queued, checked for its key, decided |
//! | `batch` | Decides and encodes, with no I/O. The test kit's `Scenario` runs the same code |
//! | `retraction` | Holds the retractions among a command's events against their targets |
//! | `loader` | Loads missing models off the actor, and keeps the jobs that wait for them |
//! | `replay` | Folds one model from the log, within the bounds that all loads share |
//! | `cache` | Finds models, keeps them current, and evicts them |
//!
//! Beside that path, `watchdog` notices a decider that does not return, and `key_sweep` removes
//! expired idempotency keys.
//!
//! # Invariants
//!
//! 1. Every ready model in the cache equals a fresh fold of the log up to the actor's tip. The tip
//!    includes events that are not durable yet.
//! 2. So no caller is answered before all that its job saw is durable. That goes for refusals and
//!    for reads of a model too.
//! 3. After a failed commit, the tip and the cache are dropped together.
//! 4. A job runs only after its idempotency key has been looked up in the same turn.

mod append;
mod batch;
mod cache;
mod catch_up;
mod command;
mod decider;
mod fold;
mod handle;
mod idempotency;
mod job;
mod key_sweep;
mod loader;
mod message;
mod missed;
mod model;
mod newest;
mod query;
mod queue;
mod replay;
mod requirements;
mod retraction;
mod sequencer;
mod task;
mod uncommitted;
mod watchdog;

pub use self::append::Append;
pub use self::decider::{Context, Decider, Receipt};
pub use self::model::{Evolve, Model};
pub use self::query::{Each, Missing, Models, NoKey, Query, State, no_key};

#[cfg(feature = "testing")]
pub(crate) use self::batch::{Caller, DecisionBatch, Tip};
#[cfg(feature = "testing")]
pub(crate) use self::cache::{Cache, CachedModel};
pub(crate) use self::command::Command;
pub(crate) use self::handle::{CommandDigest, DecisionHandle};
pub(crate) use self::idempotency::{IdempotencyKey, is_key_used_by, retime_key, splits_reacted_to};
pub(crate) use self::key_sweep::KeySweep;
#[cfg(feature = "testing")]
pub(crate) use self::query::{Attempt, MissingModels};
pub(crate) use self::sequencer::Settings;
