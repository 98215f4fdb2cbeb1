//! Where bytes are kept. Nothing here knows a Rust event type, or evaluates a condition.
//!
//! A [`Store`] has three parts, each with a trait of its own:
//!
//! - [`EventLog`]: the records, in one order, with an index of their tags and types.
//! - [`KeyedState`]: a sorted map beside the log, for the catalogue, cursors and read models.
//! - [`Upkeep`]: checking the index, and closing.
//!
//! To add a store, implement those three, [`Turn`] and [`Store`] in a folder beside `embedded` and
//! `postgres`, and [`SharedStore`] if several nodes can use it. Then give it a location in [`open`].

mod clock_mark;
mod document;
mod embedded;
mod event_log;
mod identity;
mod location;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod reader;
mod scan;
mod state;
mod traits;

pub(crate) use clock_mark::{check_clock, note_clock};
pub(crate) use document::{Document, document_name};
#[cfg(fuzzing)]
pub(crate) use embedded::fuzzing;
pub(crate) use embedded::sync_directory;
pub use embedded::{Repair, repair};
pub(crate) use event_log::{Commit, CommitError, Durable, EventLog, Turn, missing};
pub(crate) use identity::{check_identity, identity};
pub(crate) use location::{open, open_checked, temporary};
pub(crate) use reader::Reader;
pub(crate) use scan::{Clause, LogPage, PageBuilder, Scan, Term, TypeFilter, TypeHash};
pub(crate) use state::{
    DUMP_BYTES, DUMP_ENTRIES, Dump, KeyedState, Range, Space, StateBatch, StateKey, Swap,
};
pub(crate) use traits::{
    FORMAT, Opening, SharedStore, Store, TermFilter, UpgradeCheck, Upkeep, check_path,
    readable_format,
};
