//! How our fjall database is configured, and how fjall's errors become ours.
//!
//! Data reaches fjall only by ingestion of sorted tables, so fjall's own journals stay empty.

use std::path::Path;
use std::sync::Arc;

use fjall::compaction::Leveled;
use fjall::config::{BlockSizePolicy, CompressionPolicy, FilterPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use fs_err as fs;

use super::files::{create_directory, remove_tree, sync_directory, with_path};
use super::fjall_guards::{cache_bytes, keyspace_options};
use super::flush_weight::flush_weight;
use crate::error::{Error, Result, guarded};

/// The folder of the database with the log and the keyed state.
pub(super) const DATA_FOLDER: &str = "bailiwick.db";
/// The folder of the index's runs.
pub(super) const INDEX_FOLDER: &str = "bailiwick.index";

/// The size at which fjall ends one of its own blocks in the log's tables. A smaller size makes a
/// point read cheaper, and the tables' indexes larger.
const LOG_TABLE_BLOCK_BYTES: u32 = 4 << 10;
/// Compaction writes tables of this many percent of a memtable's weight. That gives fjall's default
/// of 64 MiB, and keeps its levels in proportion when a test shrinks the memtable.
const TABLE_PERCENT: u64 = 80;
/// More workers would compact sooner, but fjall can then hang once they have died of a disk error.
const WORKER_THREADS: usize = 1;
/// How many table files are kept open. More would save reopening them, but with the index's they
/// must stay well below the usual limit of 1,024 for a process.
const MAX_OPEN_FILES: usize = 256;

/// Converts the errors of the database or keyspace at `path`. This is no `From`, because that would
/// make fjall part of our public API.
#[inline]
pub(super) fn fjall_error(path: &Path) -> impl Fn(fjall::Error) -> Error + Copy {
    move |error| match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
            Error::store(with_path(path, error))
        }
        fjall::Error::Poisoned => Error::store("an earlier write failed; open the store again"),
        fjall::Error::Locked => Error::store("its files are still locked"),
        other => Error::Damaged(format!("its tables fail with {other:?}")),
    }
}

pub(super) fn open_database(path: &Path) -> Result<Database> {
    let builder = Database::builder(path)
        .worker_threads(WORKER_THREADS)
        .cache_size(cache_bytes())
        .max_cached_files(Some(MAX_OPEN_FILES));
    guarded(|| builder.open().map_err(fjall_error(path)))
}

/// Creates a database, and has `fill` give it its first content.
pub(super) fn create_database(
    path: &Path,
    fill: impl FnOnce(&Database) -> Result<()>,
) -> Result<()> {
    let unfinished = path.with_added_extension("new");
    remove_tree(&unfinished).map_err(Error::store)?;
    create_directory(&unfinished).map_err(Error::store)?;
    let database = open_database(&unfinished)?;
    fill(&database)?;
    drop(database);
    // A database whose creation was cut short never opens, so it gets its name last, once it is
    // closed.
    fs::rename(unfinished, path).map_err(Error::store)?;
    sync_directory(path.parent().unwrap_or(path)).map_err(Error::store)
}

/// Opens a keyspace of the database at `path`. fjall would create a missing one, and hide the loss.
pub(super) fn existing_keyspace(database: &Database, path: &Path, name: &str) -> Result<Keyspace> {
    if !database.keyspace_exists(name) {
        return Err(Error::Damaged(format!("its `{name}` tables are missing")));
    }
    database.keyspace(name, KeyspaceCreateOptions::default).map_err(fjall_error(path))
}

pub(super) fn state_options() -> KeyspaceCreateOptions {
    let table_bytes = flush_weight() as u64 * TABLE_PERCENT / 100;
    let strategy = Leveled::default().with_table_target_size(table_bytes);
    keyspace_options().compaction_strategy(Arc::new(strategy))
}

/// The log's tables have no filters or compression. A filter only speeds up look-ups of absent
/// keys, which the log seldom makes.
pub(super) fn log_options() -> KeyspaceCreateOptions {
    keyspace_options()
        .data_block_size_policy(BlockSizePolicy::all(LOG_TABLE_BLOCK_BYTES))
        .filter_policy(FilterPolicy::disabled())
        .data_block_compression_policy(CompressionPolicy::disabled())
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn an_io_error_keeps_its_kind_and_gains_the_path() {
        let full = || io::Error::new(io::ErrorKind::StorageFull, "no space");
        for cause in [fjall::Error::Io(full()), fjall::Error::Storage(fjall::LsmError::Io(full()))]
        {
            let error = fjall_error(Path::new("shop/bailiwick.db"))(cause);
            let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
            assert_eq!(source.kind(), io::ErrorKind::StorageFull);
            assert_eq!(error.to_string(), "the store failed: shop/bailiwick.db: no space");
        }
    }

    #[test]
    fn an_unreadable_table_is_damage() {
        let error = fjall_error(Path::new("shop"))(fjall::Error::InvalidTrailer);
        assert_eq!(error.to_string(), "the store is damaged: its tables fail with InvalidTrailer");
    }
}
