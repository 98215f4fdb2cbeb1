//! Followers that no release registers any more: marking them, and removing them.
//!
//! Removing one replaces its document with a marker, deletes its data, and then deletes the marker.
//! Whoever finds the marker finishes the work, so a new follower never meets its namesake's data.
//! Aliases and the keys of a reaction stay, so that one which comes back does not act twice.

use bytes::Bytes;

use super::{FollowerId, FollowerKind, Roster};
use crate::cluster::Node;
use crate::error::{Error, Result};
use crate::random::unique_id;
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::{Range, Space, StateBatch, StateKey, Store, Swap};

/// The followers that the store has besides these.
pub(crate) async fn unregistered(
    store: &dyn Store,
    registered: &[FollowerId],
) -> Result<Vec<(FollowerId, Roster, Bytes)>> {
    let mut others = Vec::new();
    for (key, stored) in store.range(Range::prefix(Space::Follower.key())).await? {
        let id = FollowerId::of_key(&key)?;
        if !registered.contains(&id) {
            others.push((id, from_bytes(&stored)?, stored));
        }
    }
    Ok(others)
}

/// Marks each follower that is not among `registered`, and that no live node runs.
pub(crate) async fn mark_retired(
    store: &dyn Store,
    node: &Node,
    registered: &[FollowerId],
) -> Result<()> {
    for (id, mut roster, stored) in unregistered(store, registered).await? {
        if roster.is_retired || is_running(&roster, node).await? {
            continue;
        }
        let work = stored.slice(to_bytes(&roster).len()..);
        roster.is_retired = true;
        let new = Some([to_bytes(&roster), work].concat().into());
        // If the swap fails, a node has just joined it.
        let swap = Some(Swap { key: id.key(), old: Some(stored), new });
        store.write(StateBatch { swap, ..StateBatch::default() }).await?;
    }
    Ok(())
}

async fn is_running(roster: &Roster, node: &Node) -> Result<bool> {
    let dead = node.dead_among(roster.nodes().map(|(node, _)| node)).await?;
    Ok(dead.len() < roster.nodes().count())
}

/// Deletes a retired follower, with its states or jobs.
pub(crate) async fn remove_retired(
    store: &dyn Store,
    node: &Node,
    kind: FollowerKind,
    name: &str,
) -> Result<()> {
    let id = FollowerId::of_name(store, kind, name).await?;
    loop {
        let was_begun = finish_removal(store, &id).await?;
        let Some(stored) = store.get_one(id.key()).await? else {
            let unknown = Error::Invalid(format!("the store has no {kind} `{name}`"));
            return if was_begun { Ok(()) } else { Err(unknown) };
        };
        let roster: Roster = from_bytes(&stored)?;
        // A node that was taken for dead may have come back.
        if !roster.is_retired || is_running(&roster, node).await? {
            return Err(Error::Invalid(format!(
                "the {kind} `{name}` is not retired; run only releases that do not register it, \
                 and after a kill wait a few seconds"
            )));
        }
        let swap = Some(Swap { key: id.key(), old: Some(stored), new: None });
        let writes = vec![(marker_key(&id), Some(to_bytes(&unique_id())))];
        if store.write(StateBatch { swap, ..StateBatch::of(writes) }).await? {
            return finish_removal(store, &id).await.map(drop);
        }
    }
}

fn marker_key(id: &FollowerId) -> StateKey {
    id.kind.prefix(Space::Removal).bytes(&id.first_name)
}

/// Deletes what is left of a removed follower. False if no removal was under way.
pub(super) async fn finish_removal(store: &dyn Store, id: &FollowerId) -> Result<bool> {
    let Some(marker) = store.get_one(marker_key(id)).await? else { return Ok(false) };
    let swap = |new: Option<Bytes>| Swap { key: marker_key(id), old: Some(marker.clone()), new };
    let mut rest = Some(Range::prefix(id.data_prefix()));
    while let Some(range) = rest {
        // Once someone else has finished, the data may be that of a new follower.
        rest = store.delete_some(range, Some(swap(Some(marker.clone())))).await?;
    }
    store.write(StateBatch { swap: Some(swap(None)), ..StateBatch::default() }).await?;
    Ok(true)
}
