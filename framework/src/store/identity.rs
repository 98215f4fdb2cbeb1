//! What tells one store from every other.

use uuid::Uuid;

use super::document::Document;
use super::state::Space;
use super::traits::Store;
use crate::error::Result;
use crate::random::unique_id;
use crate::raw::record::from_bytes;

type StoredIdentity = Option<(u64, u64)>;

/// Fails unless the bytes are a stored identity.
pub(crate) fn check_identity(stored: &[u8]) -> Result<()> {
    from_bytes::<StoredIdentity>(stored).map(drop)
}

/// A store's identity. It is drawn at the first call, and a backup carries it along, so it outlasts a
/// move to another place or another kind of store.
pub(crate) async fn identity(store: &dyn Store) -> Result<Uuid> {
    let draw_once =
        |stored: &mut StoredIdentity| Ok(*stored.get_or_insert_with(|| (unique_id(), unique_id())));
    let (high, low) = Document::update(store, Space::Identity.key(), draw_once).await?;
    Ok(Uuid::from_u64_pair(high, low))
}
