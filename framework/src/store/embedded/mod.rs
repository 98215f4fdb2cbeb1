//! The store in a directory: a journal of our own in front of fjall's sorted tables.
//!
//! A commit is durable once it is in the journal. What the current journal file holds is also in a
//! memtable. A full memtable is flushed to fjall in the background, and its journal file is
//! retired.
//!
//! # The way of one commit
//!
//! 1. [`turn`] queues it for the writer's thread, and the next turn can begin. A lone caller with a
//!    small commit runs the writer on its own thread instead.
//! 2. [`writer`] joins all waiting requests into one [`commit_group`].
//! 3. [`journal`] appends the group as one frame, and syncs it.
//! 4. The writer publishes the head, answers the callers, and adds the group to the [`memtable`].
//! 5. Later, [`flush`] writes the memtable to the tables and to a new run of the [`index`], and
//!    [`compactor`] rewrites that run for faster reads.
//!
//! # The way of one read
//!
//! 1. [`reads`] chooses a thread: the caller's if the read needs only memory or is likely to be
//!    short ([`inline_read`]), and otherwise a blocking one.
//! 2. [`search`] starts a [`clause_walk`] for each clause, and merges the positions that they find.
//! 3. A walk intersects the posting lists of its terms, which [`cursor`] reads from the memtables
//!    and the runs.
//! 4. Unless the index has a copy of the record, [`fetch`] gets it from a memtable or a [`block`].
//!
//! # Files
//!
//! Each file imports only from those above it.
//!
//! | File | Holds |
//! |---|---|
//! | [`access`] | The modes and owners of files |
//! | [`files`] | Changes to a directory that survive a power cut |
//! | [`lock`] | One app at a time, and waiting for one that is closing |
//! | [`flush_weight`] | How much a memtable holds |
//! | [`fjall_guards`] | Every guard against a fault of fjall |
//! | [`tables`] | How fjall is configured, and how its errors become ours |
//! | [`runtime`] | Whether the caller's thread may wait for the disk |
//! | [`inline_read`] | The time budget for reads on the caller's thread |
//! | [`block`] | How records are packed into blocks |
//! | [`log_tables`] | Writing and finding blocks in fjall |
//! | [`postings`] | Posting lists in memory |
//! | [`collector`] | Gathering one term's postings in scan order |
//! | [`flush_marker`] | The stored marker of how far the tables reach |
//! | [`data`] | The database of the log and the keyed state |
//! | [`commit_group`] | The content of one group commit, and its encoding |
//! | [`memtable`] | The content of one journal file, in memory |
//! | [`journal_format`] | The journal's file names, frames and ack marker |
//! | [`journal_reader`] | Reading the journal, and telling a torn tail from damage |
//! | [`journal`] | Appending to the journal |
//! | [`directory`] | The owner, the format version and first creation |
//! | [`index`] | Posting lists on disk |
//! | [`dump`] | Dumps of the keyed state, which end when the store closes |
//! | [`disk`] | The open database and index, and their directory |
//! | [`memory`] | The memtables and the list of runs |
//! | [`shared`] | What readers, the writer and the background threads share |
//! | [`keyed`] | Reading the keyed state |
//! | [`fetch`] | From positions to records |
//! | [`cursor`] | Reading one posting list in batches |
//! | [`clause_walk`] | Intersecting the posting lists of one clause |
//! | [`search`] | Answering a scan |
//! | [`flush`] | Writing a memtable to the tables |
//! | [`compactor`] | The thread that clusters and merges runs |
//! | [`flusher`] | When to flush, and when to put it off |
//! | [`writer`] | Group commit |
//! | [`recovery`] | Rebuilding the memory when the store opens |
//! | [`repair`](mod@repair) | Cutting a damaged journal |
//! | [`open_store`] | Opening, closing, and the writer's queue |
//! | [`turn`] | Handing a commit to the writer |
//! | [`handle`] | [`Embedded`], which implements the store's traits |

mod access;
mod block;
mod clause_walk;
mod collector;
mod commit_group;
mod compactor;
mod cursor;
mod data;
mod directory;
mod disk;
mod dump;
mod fetch;
mod files;
mod fjall_guards;
mod flush;
mod flush_marker;
mod flush_weight;
mod flusher;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod handle;
mod index;
mod inline_read;
mod journal;
mod journal_format;
mod journal_reader;
mod keyed;
mod lock;
mod log_tables;
mod memory;
mod memtable;
mod open_store;
mod postings;
mod reads;
mod recovery;
mod repair;
mod runtime;
mod search;
mod shared;
mod tables;
mod turn;
mod writer;

pub(crate) use self::files::sync_directory;
pub(super) use self::handle::Embedded;
pub use self::repair::{Repair, repair};
