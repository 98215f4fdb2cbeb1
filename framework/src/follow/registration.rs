//! A follower that has been checked, and is ready to start.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Follower, FollowerId, FollowerState, Work};
use crate::actor::ChildSpec;
use crate::error::Result;

/// An app checks all its followers before any joins, so that an open which is refused starts none.
pub(crate) struct Registration {
    pub id: FollowerId,
    pub name: String,
    /// See [`Follower::create`].
    pub create: BoxFuture<'static, Result<()>>,
    /// Lists this node in the follower's roster.
    pub join: BoxFuture<'static, Result<()>>,
    pub actors: Vec<ChildSpec>,
}

impl Registration {
    /// See [`Follower::join`] for `prepare`.
    pub fn new<W: Work + 'static>(
        follower: Arc<Follower<W>>,
        actor: ChildSpec,
        prepare: impl Fn(&mut FollowerState<W>, bool) + Send + Sync + 'static,
    ) -> Self {
        let created = follower.clone();
        Self {
            create: Box::pin(async move { created.create().await }),
            id: follower.id.clone(),
            name: follower.name.clone(),
            join: Box::pin(async move { follower.join(prepare).await }),
            actors: vec![actor],
        }
    }
}
