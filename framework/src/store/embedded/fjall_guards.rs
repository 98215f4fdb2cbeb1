//! Our guards against the faults of fjall 3.1.13 and its lsm-tree 3.1.10.
//!
//! They rest on its files' layout and on items that it hides. Check each when the version changes.

use std::io;
use std::path::Path;

use fjall::config::{PartitioningPolicy, PinningPolicy};
use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use fs_err as fs;
use xxhash_rust::xxh3::xxh3_128;

use super::files::{open_or_create, read_if_present};
use crate::error::{Error, Result};

/// The file in a keyspace's folder that names its manifest: the list of its tables.
const CURRENT_FILE: &str = "current";
/// The last byte of [`CURRENT_FILE`], which says that its checksum is XXH3.
const XXH3: u8 = 0;
/// A manifest counts a level's runs in one byte, so with 256 it cannot be read again. Ingestion
/// never waits for compaction, so it is made to wait at this many.
const MAX_UNCOMPACTED_RUNS: usize = 128;
/// fjall splits its cache into four shards a core, and keeps no block that outgrows its shard. So
/// the cache grows with the cores. The log is read once and passed on, so more would only churn.
const CACHE_BYTES_A_CORE: u64 = 1 << 20;
/// With fewer cores the cache would be too small, and with more fjall makes no more shards.
const CACHED_CORES: (u64, u64) = (2, 64);

/// Checks and mends what fjall would take on trust when it opens the database at `path`.
pub(super) fn prepare_to_open(path: &Path) -> Result<()> {
    // Without this file, fjall would start a new database over the old one.
    require(&path.join("version"))?;
    for keyspace in fs::read_dir(path.join("keyspaces")).map_err(Error::store)? {
        let folder = keyspace.map_err(Error::store)?.path();
        if folder.is_dir() {
            check_manifest(&folder)?;
        }
    }
    restore_empty_files(path).map_err(Error::store)
}

fn require(path: &Path) -> Result<bytes::Bytes> {
    let content = read_if_present(path).map_err(Error::store)?;
    content.ok_or_else(|| Error::Damaged(format!("{} is missing", path.display())))
}

/// The version and the checksum of a keyspace's manifest.
fn read_current(folder: &Path) -> Result<(u64, u128)> {
    let path = folder.join(CURRENT_FILE);
    let content = require(&path)?;
    let parse = || {
        let (version, rest) = content.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        (rest == [XXH3]).then(|| (u64::from_le_bytes(*version), u128::from_le_bytes(*checksum)))
    };
    parse().ok_or_else(|| Error::Damaged(format!("{} is malformed", path.display())))
}

/// lsm-tree stores a manifest's checksum and never checks it. One flipped bit in a table's sequence
/// number would let old values hide newer ones.
fn check_manifest(folder: &Path) -> Result<()> {
    let (version, checksum) = read_current(folder)?;
    let path = folder.join(format!("v{version}"));
    if xxh3_128(&require(&path)?) != checksum {
        return Err(Error::Damaged(format!("{} fails its checksum", path.display())));
    }
    Ok(())
}

/// fjall's lock and journal hold nothing, and so they can be made again. It does not open without
/// the lock. Without the journal it opens, but starts its sequence numbers from zero, so that later
/// writes lose against earlier ones.
fn restore_empty_files(path: &Path) -> io::Result<()> {
    for name in ["lock", "0.jnl"] {
        open_or_create(&path.join(name))?;
    }
    Ok(())
}

pub(super) fn cache_bytes() -> u64 {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    CACHE_BYTES_A_CORE * cores.next_power_of_two().clamp(CACHED_CORES.0, CACHED_CORES.1)
}

/// Options under which no read loads a table's whole index or filter.
///
/// fjall ignores the pinning policy for a table that it has just ingested, and loads hundreds of
/// kilobytes whenever its cache lacks them. So such tables, which get the policy of level 1, have
/// both in parts of 4 KiB. The tables of deeper levels come from compaction, and are pinned.
pub(super) fn keyspace_options() -> KeyspaceCreateOptions {
    let ingested_only = || PartitioningPolicy::new([true, true, false]);
    KeyspaceCreateOptions::default()
        .index_block_pinning_policy(PinningPolicy::all(true))
        .index_block_partitioning_policy(ingested_only())
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .filter_block_partitioning_policy(ingested_only())
}

/// Fails if fjall's worker has died of an error. Ingestion goes on as if nothing had happened, and
/// only `persist` tells.
pub(super) fn check_worker(database: &Database) -> Result<()> {
    database.persist(PersistMode::Buffer).map_err(|_| {
        Error::store(
            "a compaction of its tables has failed; check the disk, run `bailiwick verify`, and \
             open the store again",
        )
    })
}

/// Compacts on this thread if fjall's worker has fallen far behind. See [`MAX_UNCOMPACTED_RUNS`].
pub(super) fn limit_backlog(keyspace: &Keyspace) -> fjall::Result<()> {
    if keyspace.tree.l0_run_count() >= MAX_UNCOMPACTED_RUNS {
        keyspace.major_compact()?;
    }
    Ok(())
}

/// Fails if a failed ingestion has got as far as naming its manifest on the disk. The next one would
/// write over that manifest in place, and a crash meanwhile would destroy the keyspace.
pub(super) fn check_safe_to_ingest_again(keyspace: &Keyspace) -> Result<()> {
    // The file is read first, so that a compaction in between can only make it look older.
    let (on_disk, _) = read_current(keyspace.path())?;
    if on_disk > keyspace.tree.current_version().id() {
        return Err(Error::store("a flush has failed at its last step; open the store again"));
    }
    Ok(())
}
