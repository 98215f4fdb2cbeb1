//! Where a test keeps its store.

use bailiwick::{App, Builder};
use tempfile::TempDir;

/// The location of a store that is empty at first, and can be opened again and again.
pub struct Place {
    pub location: String,
    _directory: TempDir,
}

impl Place {
    /// On PostgreSQL if `BAILIWICK_TEST_POSTGRES` holds a server's URL, and otherwise embedded.
    pub fn new() -> Self {
        let directory = Self::directory();
        match std::env::var("BAILIWICK_TEST_POSTGRES") {
            Ok(url) => {
                Self { location: format!("{url}?store=test_{}", fastrand::u64(..)), ..directory }
            }
            Err(_) => directory,
        }
    }

    /// For what only the embedded store has.
    pub fn directory() -> Self {
        let directory = TempDir::new().unwrap();
        Self {
            location: directory.path().join("data").to_str().unwrap().to_owned(),
            _directory: directory,
        }
    }

    /// Whether two nodes can use it at once.
    pub fn is_shared(&self) -> bool {
        self.location.starts_with("postgres")
    }

    pub async fn open(&self, builder: Builder) -> App {
        builder.open(&self.location).await.unwrap()
    }
}
