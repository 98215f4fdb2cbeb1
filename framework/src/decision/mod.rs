//! Deciders, their models, and the actor that runs them one after another.

mod cache;
mod decider;
pub(crate) mod fold;
mod handle;
mod idempotency;
mod job;
mod model;
mod query;
mod sequencer;
mod task;
mod uncommitted;

pub use decider::{Context, Decider, Receipt};
pub use model::{Evolve, Model};
pub use query::{Each, Missing, Models, NoKey, Query, State, no_key};
pub use task::Append;

pub(crate) use handle::{DecisionHandle, Request, Settings};
pub(crate) use idempotency::{IdempotencyKey, is_key_used_by};
pub(crate) use task::{ReadModel, Task};
#[cfg(feature = "testing")]
pub(crate) use {
    cache::SlotId,
    job::encode_append,
    query::{Attempt, Lookup, ModelKey},
};
