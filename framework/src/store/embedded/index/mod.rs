//! The index on disk: a chain of runs, one file each. All of it derives from the log.
//!
//! Each flush adds a run with the posting lists of its stretch of the log. Compaction later
//! *clusters* it, by copying records into the lists, and then merges it with its neighbours.
//!
//! Each file imports only from those above it.
//!
//! | File | Holds |
//! |---|---|
//! | [`filter`] | The Bloom filter over a run's terms |
//! | [`page`] | The bytes of a page of posting lists |
//! | [`run_file`] | A run's file, its checksums and its caches |
//! | [`run`] | Reading a run |
//! | [`builder`] | Writing a run |
//! | [`cluster`] | Choosing and adding the copies of records |
//! | [`merge`] | Joining the lists of several runs |
//! | [`plan`] | Which runs to compact next, and when |
//! | [`disk_index`] | The folder of runs: opening, rebuilding and adding |

mod builder;
pub(super) mod cluster;
pub(super) mod disk_index;
mod filter;
pub(super) mod merge;
mod page;
pub(super) mod plan;
pub(super) mod run;
mod run_file;
