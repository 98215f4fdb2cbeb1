//! Choosing a store by its location.

use std::path::Path;
use std::sync::Arc;

use super::embedded::Embedded;
#[cfg(feature = "postgres")]
use super::postgres::Postgres;
use super::{Opening, Store, check_path};
use crate::error::{Error, Result};

/// Opens the store in a directory, or at a PostgreSQL URL.
pub(crate) async fn open(location: &Path, opening: Opening) -> Result<Arc<dyn Store>> {
    let text = location.to_string_lossy();
    if let Some(("postgres" | "postgresql", _)) = text.split_once("://") {
        #[cfg(feature = "postgres")]
        return Ok(Arc::new(Postgres::open(&text, opening).await?));
        #[cfg(not(feature = "postgres"))]
        return Err(Error::Invalid("a PostgreSQL URL needs Bailiwick's feature `postgres`".into()));
    }
    check_path(location, "a directory, or a URL that starts with postgres://")?;
    Ok(Arc::new(Embedded::open(location.to_owned(), opening, None).await?))
}

/// Creates a store that is deleted when it closes.
pub(crate) async fn temporary() -> Result<Arc<dyn Store>> {
    let directory = tempfile::TempDir::with_prefix("bailiwick-").map_err(Error::store)?;
    let path = directory.path().to_owned();
    Ok(Arc::new(Embedded::open(path, Opening::Any, Some(directory)).await?))
}
