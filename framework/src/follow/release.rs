//! The code that a follower runs, as far as its stored work depends on it.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::event::canonical;
use crate::executable::executable_hash;
use crate::log::Log;
use crate::raw::Query;

/// What rests on no more events than this is derived again at every open. What rests on more is
/// trusted by the executable that has derived it.
pub(crate) const ALWAYS_CHECKED_EVENTS: u64 = 100_000;

/// Two nodes with equal releases make the same of the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Release {
    /// A digest of what the code declares: its version, events, tags, query and upcasters.
    pub definition: u128,
    /// Stands for the bodies of its functions, which can change without a word. It is zero where
    /// nothing stored depends on them.
    build: u64,
}

impl Release {
    pub fn declared(definition: u128) -> Self {
        Self { definition, build: 0 }
    }

    /// For a follower whose work depends on its events alone. Two upcasters that agree on all stored
    /// events may still differ on the next, so with any, each executable is a release of its own.
    pub async fn reading(definition: u128, log: &Log, query: &Query) -> Result<Self> {
        if log.converts(query) {
            return Self::built(definition, "").await;
        }
        Ok(Self::declared(definition))
    }

    /// For a follower whose stored work also depends on the functions of a Rust type.
    pub async fn built(definition: u128, type_name: &str) -> Result<Self> {
        let build = canonical::digest(&(executable_hash().await, type_name))?;
        Ok(Self { definition, build: build as u64 })
    }
}
