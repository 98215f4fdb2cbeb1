//! From a projection's type to its actor and its reader.

use std::sync::Arc;

use super::definition::Definition;
use super::index::{IndexDeclaration, Indexes};
use super::manifest::{Manifest, Trust};
use super::page_cursor::CursorSigner;
use super::projector::ProjectorActor;
use super::shared_scan::SharedScan;
use super::throttle::Throttle;
use super::{Projection, Projector, ViewReader};
use crate::actor::ChildSpec;
use crate::error::Result;
use crate::follow::{Follower, FollowerState, Registration, Starts};
use crate::log::Log;

/// What all projections of an app share.
pub(crate) struct ProjectionContext {
    pub(super) throttle: Throttle,
    pub(super) scan: Arc<SharedScan>,
    pub(super) signer: CursorSigner,
    indexes: Vec<IndexDeclaration>,
}

impl ProjectionContext {
    pub async fn new(log: &Log, indexes: Vec<IndexDeclaration>) -> Result<Arc<Self>> {
        let signer = CursorSigner::of(&*log.store).await?;
        Ok(Arc::new(Self { throttle: Throttle::default(), scan: Arc::default(), signer, indexes }))
    }
}

pub(crate) async fn register_projection<P: Projection>(
    log: &Arc<Log>,
    context: &Arc<ProjectionContext>,
    starts: &Starts,
) -> Result<(Registration, Projector)> {
    let definition = Definition::new(&log.types, Indexes::among(&context.indexes)?)?;
    let release = definition.release(log).await?;
    let follower = Arc::new(Follower::find(log, P::NAME, release, starts).await?);
    let view_reader = Arc::new(ViewReader::<P>::new(follower.clone(), definition, context.clone()));

    // The same executable can fold differently, if it reads a setting. So small generations are
    // not taken on trust from an earlier run.
    let snapshot = view_reader.snapshot().await?;
    let distrust_small = move |state: &mut FollowerState<Manifest>, is_first: bool| {
        state.work.change(|manifest| {
            let lineage = manifest.lineage(release);
            let is_small = |generation| is_first && snapshot.checkpoint(generation).is_small();
            lineage.next.take_if(|(next, _)| is_small(*next));
            if lineage.live.is_some_and(is_small) {
                lineage.trust = Trust::Unverified;
            }
        });
    };
    let projector = Projector(view_reader.clone());
    let make = move || ProjectorActor::new(view_reader.clone());
    let actor = ChildSpec::worker(format!("projection `{}`", P::NAME), make);
    Ok((Registration::new(follower, actor, distrust_small), projector))
}
