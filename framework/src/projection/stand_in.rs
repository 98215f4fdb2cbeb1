//! Finding the states of another build that serve a release until its own have been checked.

use super::manifest::{GenerationId, Trust};
use super::snapshot::{ANY_POSITION, Snapshot};
use super::{Projection, ViewReader};
use crate::error::Result;
use crate::follow::Release;
use crate::raw::Position;

/// Whether readers who wait for a position are served from a large generation.
pub(super) async fn is_large<P: Projection>(
    view_reader: &ViewReader<P>,
    snapshot: &Snapshot,
) -> Result<bool> {
    let served = view_reader.usable(snapshot, ANY_POSITION, None).await?;
    Ok(served.is_some_and(|generation| !snapshot.checkpoint(generation).is_small()))
}

/// What a release that is unverified should do about its stand-in.
#[derive(Default)]
pub(super) struct StandInNeeds {
    /// A build whose states it needs, and that no node keeps current.
    pub orphan: Option<Release>,
    /// The stand-in, if that has other indexes than this release.
    pub to_copy: Option<GenerationId>,
}

pub(super) async fn needs<P: Projection>(
    view_reader: &ViewReader<P>,
    snapshot: &Snapshot,
) -> Result<StandInNeeds> {
    let mut needs = StandInNeeds::default();
    let own = snapshot.lineage(view_reader.follower.release);
    let Some(own) = own.filter(|own| own.trust == Trust::Unverified) else { return Ok(needs) };
    let mut stand_in = own.live;
    if stand_in.is_none()
        && let Some((sibling, live)) = best_sibling(view_reader, snapshot).await?
    {
        stand_in = Some(live);
        needs.orphan = Some(sibling).filter(|it| !snapshot.roster().has_release(*it));
    }
    needs.to_copy = stand_in.filter(|generation| {
        let checkpoint = snapshot.checkpoint(*generation);
        checkpoint.position > Position::ZERO
            && !checkpoint.has_exactly(&view_reader.definition.indexes.ids())
    });
    Ok(needs)
}

/// Of the other builds whose states this code could go on with, one that is in use or else the
/// furthest.
async fn best_sibling<P: Projection>(
    view_reader: &ViewReader<P>,
    snapshot: &Snapshot,
) -> Result<Option<(Release, GenerationId)>> {
    let mut usable = Vec::new();
    for (sibling, lineage) in snapshot.manifest().siblings(view_reader.follower.release) {
        let Some(live) = lineage.live else { continue };
        let checkpoint = snapshot.checkpoint(live);
        let tables = view_reader.definition.tables.len();
        let has_usable_lookups =
            tables == 1 || view_reader.layouts(live, &checkpoint, tables).await?.is_some();
        if has_usable_lookups && view_reader.fits(snapshot, live).await? {
            usable.push((sibling, live));
        }
    }
    Ok(usable.into_iter().max_by_key(|(sibling, live)| {
        (snapshot.roster().has_release(*sibling), snapshot.checkpoint(*live).position)
    }))
}
