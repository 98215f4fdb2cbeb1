//! The two fjall databases. All reaches them as sorted tables, so their own journals stay empty.

use std::fs;
use std::io;
use std::path::Path;

use bytes::Bytes;
use fjall::config::{
    BlockSizePolicy, CompressionPolicy, FilterPolicy, PartitioningPolicy, PinningPolicy,
};
use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use serde::{Deserialize, Serialize};

use super::files::{io_failure, link_tree, remove_tree, sync_directory};
use super::index::Watermark;
use crate::error::{Error, Result, guarded};
use crate::raw::Head;
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::StateKey;

pub(super) const DATA: &str = "bailiwick.db";
pub(super) const INDEX: &str = "bailiwick.index";

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => {
                Self::store(error)
            }
            fjall::Error::Poisoned => Self::store("an earlier write failed; open the store again"),
            fjall::Error::Locked => Self::store("its files are still locked"),
            other => Self::Damaged(format!("its tables fail with {other:?}")),
        }
    }
}

/// What cannot be derived.
pub(super) struct Data {
    /// Blocks of records, by their first position.
    pub log: Keyspace,
    pub state: Keyspace,
    _database: Database,
}

/// How far the tables reach. It is written with the state, under a key that sorts last.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct FlushMarker {
    /// The last journal file that they hold.
    pub journal: u64,
    pub head: Head,
}

impl FlushMarker {
    const KEY: [u8; 1] = [0xff];

    pub fn read(keyspace: &Keyspace) -> Result<Self> {
        from_bytes(&keyspace.get(Self::KEY)?.ok_or_else(|| {
            Error::Damaged(format!("its `{}` tables are missing", keyspace.name()))
        })?)
    }

    /// Adds entries, which are sorted, and then this mark, atomically. `None` deletes.
    pub fn ingest(
        self,
        keyspace: &Keyspace,
        entries: impl Iterator<Item = (StateKey, Option<Bytes>)>,
    ) -> Result<()> {
        let mut run = keyspace.start_ingestion()?;
        for (key, value) in entries {
            match value {
                Some(value) => run.write(key.0, &*value)?,
                None => run.write_tombstone(key.0)?,
            }
        }
        run.write(Self::KEY, &*to_bytes(&self))?;
        Ok(run.finish()?)
    }

    pub fn watermark(self) -> Watermark {
        Watermark { position: self.head.position, journal: self.journal }
    }
}

pub(super) fn database(path: &Path) -> Result<Database> {
    // The log is read once and passed on, so a large cache of its blocks would only churn memory.
    let cache = if path.ends_with(DATA) { 2 << 20 } else { 8 << 20 };
    // With more workers, fjall can hang once they have died of a disk error.
    let builder = Database::builder(path).worker_threads(1).cache_size(cache);
    // Both databases together stay well below the usual limit of 1,024 open files.
    guarded(|| Ok(builder.max_cached_files(Some(256)).open()?))
}

/// A table's own index and filter stay in memory, outside the cache.
fn pinned() -> KeyspaceCreateOptions {
    KeyspaceCreateOptions::default()
        .index_block_pinning_policy(PinningPolicy::all(true))
        .index_block_partitioning_policy(PartitioningPolicy::all(false))
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .filter_block_partitioning_policy(PartitioningPolicy::all(false))
}

/// Filters help only look-ups of keys that are not there, and these keyspaces have none.
pub(super) fn ranged() -> KeyspaceCreateOptions {
    pinned()
        .filter_policy(FilterPolicy::disabled())
        .data_block_compression_policy(CompressionPolicy::disabled())
}

/// A database whose creation was cut short never opens, so it gets its name last.
pub(super) fn create(path: &Path, fill: impl FnOnce(&Database) -> Result<()>) -> Result<()> {
    let unfinished = path.with_added_extension("new");
    let failed = io_failure(path);
    remove_tree(&unfinished).map_err(failed)?;
    fill(&database(&unfinished)?)?;
    fs::rename(unfinished, path)
        .and_then(|()| sync_directory(path.parent().unwrap_or(path)))
        .map_err(failed)
}

pub(super) fn existing(database: &Database, name: &str) -> Result<Keyspace> {
    if !database.keyspace_exists(name) {
        return Err(Error::Damaged(format!("its `{name}` tables are missing")));
    }
    Ok(database.keyspace(name, KeyspaceCreateOptions::default)?)
}

impl Data {
    pub fn create(directory: &Path) -> Result<()> {
        create(&directory.join(DATA), |database| {
            database.keyspace("log", || {
                ranged().data_block_size_policy(BlockSizePolicy::all(4 << 10))
            })?;
            FlushMarker { journal: 0, head: Head::EMPTY }
                .ingest(&database.keyspace("state", pinned)?, std::iter::empty())
        })
    }

    /// Opens the database, and has `check` look at it. If either fails, its files are as they were.
    ///
    /// fjall deletes files that it cannot account for, so hard links keep them until all is well.
    pub fn open<T>(directory: &Path, check: impl FnOnce(&Self) -> Result<T>) -> Result<(Self, T)> {
        let path = directory.join(DATA);
        let failed = io_failure(directory);
        let [kept, unfinished] =
            ["kept", "new"].map(|extension| path.with_added_extension(extension));
        let put_back = || -> io::Result<()> {
            remove_tree(&path)?;
            fs::rename(&kept, &path)
        };
        // An earlier open was cut short.
        if kept.exists() {
            put_back().map_err(failed)?;
        }
        if !path.exists() {
            return Err(Error::Damaged(format!("{} is missing", path.display())));
        }
        remove_tree(&unfinished)
            .and_then(|()| link_tree(&path, &unfinished))
            .and_then(|()| fs::rename(&unfinished, &kept))
            .map_err(failed)?;
        let opened = guarded(|| {
            let database = database(&path)?;
            let data = Self {
                log: existing(&database, "log")?,
                state: existing(&database, "state")?,
                _database: database,
            };
            check(&data).map(|checked| (data, checked))
        });
        match &opened {
            // The links must be gone for good before anything new is written.
            Ok(_) => fs::rename(&kept, &unfinished)
                .and_then(|()| sync_directory(directory))
                .and_then(|()| remove_tree(&unfinished)),
            Err(_) => put_back(),
        }
        .map_err(failed)?;
        opened
    }
}
