//! From a projection's type to its actor and its reader.

use std::sync::Arc;

use super::manifest::{Manifest, Trust};
use super::projector::ProjectorActor;
use super::{Projection, Projector, Throttle, ViewReader};
use crate::actor::ChildSpec;
use crate::error::Result;
use crate::event::{EventSet, Selection, canonical};
use crate::follow::{Follower, FollowerState, Registration, Release, Starts};
use crate::log::Log;

pub(crate) async fn register_projection<P: Projection>(
    log: &Arc<Log>,
    throttle: &Arc<Throttle>,
    starts: &Starts,
) -> Result<(Registration, Projector)> {
    let query = Selection::<P::Event>::typed(P::query()).checked(&log.types)?.query;
    let events = log.fingerprint(&query, &EventSet::of::<P::Event>())?;
    let definition = canonical::digest(&(P::VERSION, events))?;
    let release = Release::built(definition, std::any::type_name::<P>()).await?;
    let follower = Arc::new(Follower::find(log, P::NAME, release, starts).await?);
    let view_reader = Arc::new(ViewReader::<P>::new(follower.clone(), query, throttle.clone()));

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
