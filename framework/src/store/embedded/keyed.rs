//! Reading the keyed state: the memtables first, then the tables, both as of one moment.
//!
//! No lock is held while the tables are read. A flush of a memtable that the read has looked at
//! does no harm, unless that memtable gained later writes first. So a read starts again if the
//! active memtable has been replaced meanwhile.

use std::cmp::Ordering;
use std::iter::Rev;

use bytes::Bytes;
use itertools::{Either, EitherOrBoth, Itertools};
use parking_lot::RwLock;

use super::disk::Disk;
use super::inline_read::Deadline;
use super::memory::Memory;
use super::tables::fjall_error;
use crate::error::Result;
use crate::store::{Range, StateKey};

/// A key with its value in the memtables, or with `None` if they hold its deletion.
type MemtableEntry = (StateKey, Option<Bytes>);

pub(super) fn get(
    memory: &RwLock<Memory>,
    disk: &Disk,
    keys: &[StateKey],
    deadline: Deadline,
) -> Result<Vec<Option<Bytes>>> {
    let read_memory =
        |memory: &Memory| -> Vec<_> { keys.iter().map(|key| memory.value(key)).collect() };
    let read_tables = |known: Vec<_>| {
        let values = known.into_iter().zip(keys).map(|(known, key)| match known {
            Some(value) => Ok(value),
            None => get_from_tables(disk, key, deadline),
        });
        values.collect()
    };
    retry_if_flushed(memory, read_memory, read_tables)
}

fn get_from_tables(disk: &Disk, key: &StateKey, deadline: Deadline) -> Result<Option<Bytes>> {
    deadline.check()?;
    let state = &disk.data.state;
    let value = state.get(&key.0).map_err(fjall_error(state.path()))?;
    Ok(value.map(Bytes::from_owner))
}

/// The entries of a range, in its order. Later writes do not show in the iterator.
pub(super) fn range(
    memory: &RwLock<Memory>,
    disk: &Disk,
    range: &Range,
    deadline: Deadline,
) -> Result<impl Iterator<Item = Result<(StateKey, Bytes)>> + use<>> {
    deadline.check()?;
    // A `BTreeMap` panics on a range that ends before it starts.
    let range = Range { to: range.from.clone().max(range.to.clone()), ..range.clone() };
    let Range { limit, backwards, .. } = range;
    let (in_memory, in_tables) = retry_if_flushed(
        memory,
        |memory| range_in_memory(memory, &range, deadline),
        |in_memory| (in_memory, disk.data.state.range(&*range.from.0..&*range.to.0)),
    );
    // The iterator outlives `disk`. A handle of the keyspace would keep the database locked.
    let path = disk.data.state.path().to_owned();
    let in_tables = directed(in_tables, backwards).enumerate().map(move |(count, entry)| {
        check_now_and_then(deadline, count)?;
        entry.into_inner().map_err(fjall_error(&path))
    });
    let compare = move |(key, _): &MemtableEntry, stored: &Result<fjall::KvPair>| match stored {
        Ok((stored_key, _)) => order(&key.0, stored_key, backwards),
        // An error goes first, since the entry that it stands for could have any key.
        Err(_) => Ordering::Greater,
    };
    let merged = in_memory?.into_iter().merge_join_by(in_tables, compare).filter_map(newest_value);
    Ok(merged.filter_ok(move |(_, value)| range.admits_value(value)).take(limit))
}

/// The memtables' entries in a range: up to its limit of values, and the deletions among them.
fn range_in_memory(
    memory: &Memory,
    range: &Range,
    deadline: Deadline,
) -> Result<Vec<MemtableEntry>> {
    let Range { from, to, limit, backwards, .. } = range;
    let newer = directed(memory.active.state.range(from..to), *backwards);
    let older = memory.flushing.iter().flat_map(|memtable| memtable.state.range(from..to));
    let older = directed(older, *backwards);
    let mut entries = Vec::new();
    let mut values = 0;
    for versions in newer.merge_join_by(older, |a, b| order(&a.0.0, &b.0.0, *backwards)) {
        check_now_and_then(deadline, entries.len())?;
        let (key, value) = versions.reduce(|newer, _older| newer);
        // A deletion does not count towards the limit, but is needed to hide a value in the tables.
        if value.as_ref().is_some_and(|value| range.admits_value(value)) {
            values += 1;
        }
        if values > *limit {
            break;
        }
        entries.push((key.clone(), value.clone()));
    }
    Ok(entries)
}

/// Any number of deletions can lie between two values, so all entries count that a read comes by.
fn check_now_and_then(deadline: Deadline, entries: usize) -> Result<()> {
    const ENTRIES_PER_CHECK: usize = 32;
    if (entries + 1).is_multiple_of(ENTRIES_PER_CHECK) { deadline.check() } else { Ok(()) }
}

fn directed<I: DoubleEndedIterator>(entries: I, backwards: bool) -> Either<I, Rev<I>> {
    if backwards { Either::Right(entries.rev()) } else { Either::Left(entries) }
}

fn order(one: &[u8], other: &[u8], backwards: bool) -> Ordering {
    if backwards { other.cmp(one) } else { one.cmp(other) }
}

/// Lets a key's entry in memory override the one in the tables. `None` if the key is deleted.
fn newest_value(
    versions: EitherOrBoth<MemtableEntry, Result<fjall::KvPair>>,
) -> Option<Result<(StateKey, Bytes)>> {
    match versions {
        EitherOrBoth::Left((key, value)) | EitherOrBoth::Both((key, value), _) => {
            value.map(|value| Ok((key, value)))
        }
        EitherOrBoth::Right(Ok((key, value))) => {
            Some(Ok((StateKey(key.to_vec()), Bytes::from_owner(value))))
        }
        EitherOrBoth::Right(Err(error)) => Some(Err(error)),
    }
}

/// Runs `read_memory` under the lock and then `read_tables` without it, until no flush has begun
/// between the two.
fn retry_if_flushed<M, T>(
    memory: &RwLock<Memory>,
    read_memory: impl Fn(&Memory) -> M,
    read_tables: impl Fn(M) -> T,
) -> T {
    loop {
        let locked = memory.read();
        let journal = locked.active_journal();
        let in_memory = read_memory(&locked);
        drop(locked);
        let result = read_tables(in_memory);
        if memory.read().active_journal() == journal {
            return result;
        }
    }
}
