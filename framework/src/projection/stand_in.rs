//! Finding the states of another build that serve a release until its own have been checked.

use super::manifest::Trust;
use super::snapshot::{ANY_POSITION, Snapshot};
use super::{Projection, ViewReader};
use crate::error::Result;
use crate::follow::Release;

/// Whether readers who wait for a position are served from a large generation.
pub(super) async fn is_large<P: Projection>(
    view_reader: &ViewReader<P>,
    snapshot: &Snapshot,
) -> Result<bool> {
    let served = view_reader.usable(snapshot, ANY_POSITION).await?;
    Ok(served.is_some_and(|generation| !snapshot.checkpoint(generation).is_small()))
}

/// A build whose states this release needs, and that no node keeps current.
pub(super) async fn orphan<P: Projection>(
    view_reader: &ViewReader<P>,
    snapshot: &Snapshot,
) -> Result<Option<Release>> {
    let release = view_reader.follower.release;
    let own = snapshot.lineage(release);
    if !own.is_some_and(|own| own.live.is_none() && own.trust == Trust::Unverified) {
        return Ok(None);
    }
    let mut best = None;
    for (sibling, lineage) in snapshot.manifest().siblings(release) {
        let Some(live) = lineage.live else { continue };
        if view_reader.fits(snapshot, live).await? {
            let is_in_use = snapshot.roster().has_release(sibling);
            best = best.max(Some((is_in_use, snapshot.checkpoint(live).position, sibling)));
        }
    }
    Ok(best.filter(|(is_in_use, ..)| !is_in_use).map(|(.., sibling)| sibling))
}
