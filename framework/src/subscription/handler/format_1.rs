//! Moving the handlers of format 1 to where they are kept now.

use serde::Deserialize;

use super::HandlerWork;
use crate::cluster::NodeId;
use crate::error::Result;
use crate::follow::{FollowerId, FollowerKind, FollowerState};
use crate::raw::Position;
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::{Range, Space, StateBatch, Store, Swap, document_name};

#[derive(Deserialize)]
struct OldHandler {
    _owner: Option<NodeId>,
    position: Position,
    _error: Option<String>,
}

/// The cursor that a stored handler of format 1 has.
pub(crate) fn old_handler_position(stored: &[u8]) -> Result<Position> {
    Ok(from_bytes::<OldHandler>(stored)?.position)
}

pub(crate) async fn upgrade_handlers(store: &dyn Store) -> Result<()> {
    for (key, stored) in store.range(Range::prefix(Space::OldHandler.key())).await? {
        let name = document_name(&key)?;
        let position = old_handler_position(&stored)?;
        let state = FollowerState::<HandlerWork>::new(&name, position);
        let id = FollowerId::new(FollowerKind::Handler, &name);
        let writes = vec![(id.key(), Some(to_bytes(&state)))];
        // If the swap fails, another node has moved it.
        let swap = Some(Swap { key, old: Some(stored), new: None });
        store.write(StateBatch { swap, ..StateBatch::of(writes) }).await?;
    }
    Ok(())
}
