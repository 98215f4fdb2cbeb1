//! Moving the projections of format 1 to where they are kept now. Their rows stay where they are.

use serde::Deserialize;

use super::definition::OWN_TABLE;
use super::generation::{Checkpoint, GenerationKeys};
use super::manifest::{Failure, GenerationId, Manifest};
use super::{Projection, Skipped, ordered, rows};
use crate::cluster::NodeId;
use crate::error::{Result, guarded};
use crate::follow::{FollowerId, FollowerKind, FollowerState, Release};
use crate::raw::Position;
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::{Range, Space, StateBatch, StateKey, Store, Swap, document_name};

/// The fields that follow these are not needed.
#[derive(Deserialize)]
struct OldManifest {
    _owner: Option<NodeId>,
    live: Option<OldGeneration>,
    next: Option<OldGeneration>,
    _generations: u64,
    garbage: Vec<(GenerationId, Vec<u8>)>,
}

#[derive(Deserialize)]
struct OldGeneration {
    id: GenerationId,
    definition: u128,
    _version: u32,
    position: Position,
    skipped: Vec<Skipped>,
    witnesses: usize,
}

fn as_failures(skipped: Vec<Skipped>) -> Vec<Failure> {
    let failure = |Skipped { position, cause }| Failure { position, table: OWN_TABLE, cause };
    skipped.into_iter().map(failure).collect()
}

/// The checkpoint that a stored projection of format 1 has.
pub(crate) fn old_projection_position(stored: &[u8]) -> Result<Position> {
    Ok(from_bytes::<OldManifest>(stored)?.live.map_or(Position::ZERO, |live| live.position))
}

/// Whether rows of format 1 lie under the keys that they have today. Keys that hold a hash set or
/// some kinds of time were spelled differently, which shows in any few rows.
pub(super) async fn has_present_keys<P: Projection>(
    store: &dyn Store,
    prefix: StateKey,
) -> Result<bool> {
    const SAMPLE_ROWS: usize = 32;
    let sample = store.range(Range { limit: SAMPLE_ROWS, ..Range::prefix(prefix.clone()) }).await?;
    let mut present = Vec::new();
    Ok(sample.iter().all(|(key, stored)| {
        let spelled =
            rows::read::<P>(stored).and_then(|row| guarded(|| ordered(&row.key, &mut present)));
        spelled.is_ok() && key.0[prefix.0.len()..] == present
    }))
}

/// The live generation becomes that of an unknown build, and so a stand-in. A rebuild that was under
/// way begins again.
pub(crate) async fn upgrade_projections(store: &dyn Store) -> Result<()> {
    for (key, stored) in store.range(Range::prefix(Space::OldProjection.key())).await? {
        let name = document_name(&key)?;
        let id = FollowerId::new(FollowerKind::Projection, &name);
        let OldManifest { live, next, garbage, .. } = from_bytes(&stored)?;
        let mut state = FollowerState::<Manifest>::new(&name, Position::ZERO);
        let manifest = &mut state.work;
        manifest.garbage.extend(garbage.into_iter().map(|(generation, _)| generation));

        let mut writes = Vec::new();
        if let Some(OldGeneration {
            id: generation,
            definition,
            position,
            skipped,
            witnesses,
            ..
        }) = live
        {
            let lineage = manifest.lineage(Release::declared(definition));
            lineage.live = Some(generation);
            lineage.skipped = as_failures(skipped);
            let checkpoint =
                Checkpoint { position, events: position.0, witnesses, ..Checkpoint::default() };
            let key = GenerationKeys::new(&id, generation).checkpoint();
            writes.push((key, Some(to_bytes(&checkpoint))));
        }
        if let Some(next) = next {
            manifest.garbage.push(next.id);
            manifest.lineage(Release::declared(next.definition)).skipped =
                as_failures(next.skipped);
        }
        writes.push((id.key(), Some(to_bytes(&state))));
        // If the swap fails, another node has moved it.
        let swap = Some(Swap { key, old: Some(stored), new: None });
        store.write(StateBatch { swap, ..StateBatch::of(writes) }).await?;
    }
    Ok(())
}
