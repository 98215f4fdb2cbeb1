//! New stores, of either kind.

use anyhow::Result;
use tempfile::TempDir;

use crate::measure::Bench;
use crate::postgres::Databases;

pub enum Places {
    Embedded,
    Postgres(Databases),
}

pub struct Place {
    pub location: String,
    _directory: TempDir,
}

impl Places {
    pub fn postgres() -> Result<Self> {
        Databases::new().map(Self::Postgres)
    }

    pub fn next(&self, bench: &Bench) -> Result<Place> {
        let directory = bench.directory()?;
        let location = match self {
            Self::Embedded => directory.path().display().to_string(),
            Self::Postgres(databases) => databases.next(),
        };
        Ok(Place { location, _directory: directory })
    }
}
