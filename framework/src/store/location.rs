//! Choosing a store by its location.

use std::path::Path;
use std::sync::Arc;

use super::embedded::Embedded;
#[cfg(feature = "postgres")]
use super::postgres::Postgres;
use super::{Opening, Store, UpgradeCheck, Upkeep, check_path, identity};
use crate::error::{Error, Result};

/// Opens the store in a directory, or at a PostgreSQL URL. One of an earlier format is upgraded.
pub(crate) async fn open(location: &Path, opening: Opening) -> Result<Arc<dyn Store>> {
    open_checked(location, opening, &|_| Ok(())).await
}

/// As [`open`], but upgrades a store only if `check` agrees.
pub(crate) async fn open_checked(
    location: &Path,
    opening: Opening,
    check: UpgradeCheck<'_>,
) -> Result<Arc<dyn Store>> {
    let text = location.to_string_lossy();
    if let Some(("postgres" | "postgresql", _)) = text.split_once("://") {
        #[cfg(feature = "postgres")]
        return with_identity(Postgres::open(&text, opening, check).await?).await;
        #[cfg(not(feature = "postgres"))]
        return Err(Error::Invalid("a PostgreSQL URL needs Bailiwick's feature `postgres`".into()));
    }
    check_path(location, "a directory, or a URL that starts with postgres://")?;
    let store = Embedded::open(location.to_owned(), opening, None).await?;
    if let Err(error) = store.upgrade(check).await {
        store.close().await;
        return Err(error);
    }
    with_identity(store).await
}

/// Creates a store that is deleted when it closes.
pub(crate) async fn temporary() -> Result<Arc<dyn Store>> {
    let directory = tempfile::TempDir::with_prefix("bailiwick-").map_err(Error::store)?;
    let path = directory.path().to_owned();
    with_identity(Embedded::open(path, Opening::Any, Some(directory)).await?).await
}

async fn with_identity(store: impl Store) -> Result<Arc<dyn Store>> {
    if let Err(error) = identity(&store).await {
        store.close().await;
        return Err(error);
    }
    Ok(Arc::new(store))
}
