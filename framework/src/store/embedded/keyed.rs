//! Reading the keyed state: memory first, then the tables, both as of one moment.

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use parking_lot::RwLock;

use super::directory::Disk;
use super::inline_read::Deadline;
use super::memory::Memory;
use crate::error::Result;
use crate::store::{Range, StateKey};

/// Runs `read` again until no flush that is newer than its look at the memory can have come between.
fn retry_if_flushed<M, T>(
    memory: &RwLock<Memory>,
    look: impl Fn(&Memory) -> M,
    read: impl Fn(M) -> T,
) -> T {
    loop {
        let (number, seen) = {
            let memory = memory.read();
            (memory.number(), look(&memory))
        };
        let result = read(seen);
        if memory.read().number() == number {
            return result;
        }
    }
}

pub(super) fn get(
    memory: &RwLock<Memory>,
    disk: &Disk,
    keys: &[StateKey],
    deadline: Deadline,
) -> Result<Vec<Option<Bytes>>> {
    let on_disk = |key: &StateKey| {
        deadline.check()?;
        Ok(disk.data.state.get(&key.0)?.map(Bytes::from_owner))
    };
    retry_if_flushed(
        memory,
        |memory| keys.iter().map(|key| memory.value(key)).collect::<Vec<_>>(),
        |values| {
            values
                .into_iter()
                .zip(keys)
                .map(|(value, key)| value.map_or_else(|| on_disk(key), Ok))
                .collect()
        },
    )
}

/// Later writes do not show in the iterator.
pub(super) fn range(
    memory: &RwLock<Memory>,
    disk: &Disk,
    Range { from, to, limit }: &Range,
) -> impl Iterator<Item = Result<(StateKey, Bytes)>> + use<> {
    let to = to.max(from);
    let limit = *limit;
    let look = |memory: &Memory| {
        let older = memory.flushing.iter().flat_map(|memtable| memtable.state.range(from..to));
        let merged = memory
            .active
            .state
            .range(from..to)
            .merge_join_by(older, |a, b| a.0.cmp(b.0))
            .map(|either| either.reduce(|newer, _| newer));
        // Deletions count for nothing, but those before the last entry are needed.
        let mut present = 0;
        let enough = merged.take_while(|(_, value)| {
            present += usize::from(value.is_some());
            present <= limit
        });
        enough.map(|(key, value)| (key.clone(), value.clone())).collect::<Vec<_>>()
    };
    let (newer, tables) =
        retry_if_flushed(memory, look, |newer| (newer, disk.data.state.range(&*from.0..&*to.0)));
    let order = |(newer, _): &(StateKey, _), stored: &fjall::Result<fjall::KvPair>| {
        stored.as_ref().map_or(std::cmp::Ordering::Greater, |(key, _)| newer.0[..].cmp(key))
    };
    let merged = newer.into_iter().merge_join_by(tables.map(fjall::Guard::into_inner), order);
    let present = merged.filter_map(|entry| match entry {
        EitherOrBoth::Left((key, value)) | EitherOrBoth::Both((key, value), _) => {
            Some(Ok((key, value?)))
        }
        EitherOrBoth::Right(stored) => Some(
            stored
                .map(|(key, value)| (StateKey(key.to_vec()), Bytes::from_owner(value)))
                .map_err(Into::into),
        ),
    });
    present.take(limit)
}
