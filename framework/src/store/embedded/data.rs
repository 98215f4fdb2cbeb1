//! The database of all that cannot be derived: the log and the keyed state.
//!
//! An open that fails leaves the files as they were. fjall deletes files that it cannot account
//! for, so hard links in a second folder keep them until the database has passed its checks.
//! Whenever that folder exists, it is the true copy.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use fjall::{Database, Keyspace};
use fs_err as fs;

use super::files::{link_tree, remove_tree, sync_directory};
use super::fjall_guards;
use super::flush_marker::FlushMarker;
use super::tables::{
    DATA_FOLDER, create_database, existing_keyspace, fjall_error, log_options, open_database,
    state_options,
};
use crate::error::{Error, Result, guarded};

const LOG_KEYSPACE: &str = "log";
const STATE_KEYSPACE: &str = "state";

pub(super) struct Data {
    /// Blocks of records, by their first position.
    pub log: Keyspace,
    /// The keyed state, and the [`FlushMarker`].
    pub state: Keyspace,
    database: Database,
}

impl Data {
    pub fn create(directory: &Path) -> Result<()> {
        let path = directory.join(DATA_FOLDER);
        let failed = fjall_error(&path);
        create_database(&path, |database| {
            database.keyspace(LOG_KEYSPACE, log_options).map_err(failed)?;
            let state = database.keyspace(STATE_KEYSPACE, state_options).map_err(failed)?;
            FlushMarker::INITIAL.ingest_with(&state, &BTreeMap::new())
        })
    }

    /// Opens the database, and has `check` look at it. If either fails, its files are as they were.
    pub fn open<T>(directory: &Path, check: impl FnOnce(&Self) -> Result<T>) -> Result<(Self, T)> {
        let path = directory.join(DATA_FOLDER);
        let links = SafetyLinks::of(&path);
        // Links that are still there are those of an open that was cut short.
        if links.kept.exists() {
            links.restore().map_err(Error::store)?;
        }
        if !path.exists() {
            return Err(Error::Damaged(format!("{} is missing", path.display())));
        }
        links.create().map_err(Error::store)?;
        let opened = guarded(|| {
            let data = Self::open_keyspaces(&path)?;
            let checked = check(&data)?;
            Ok((data, checked))
        });
        if opened.is_ok() {
            links.discard(directory).map_err(Error::store)?;
        } else {
            links.restore().map_err(Error::store)?;
        }
        opened
    }

    fn open_keyspaces(path: &Path) -> Result<Self> {
        fjall_guards::prepare_to_open(path)?;
        let database = open_database(path)?;
        let log = existing_keyspace(&database, path, LOG_KEYSPACE)?;
        let state = existing_keyspace(&database, path, STATE_KEYSPACE)?;
        Ok(Self { log, state, database })
    }

    /// Fails if fjall no longer compacts the tables.
    pub fn check_worker(&self) -> Result<()> {
        fjall_guards::check_worker(&self.database)
    }

    /// Makes room for one more ingestion into each keyspace.
    pub fn limit_backlog(&self) -> Result<()> {
        for keyspace in [&self.log, &self.state] {
            fjall_guards::limit_backlog(keyspace).map_err(fjall_error(keyspace.path()))?;
        }
        Ok(())
    }

    /// Fails unless a flush that has failed can be made again without opening the database anew.
    pub fn check_safe_to_ingest_again(&self) -> Result<()> {
        fjall_guards::check_safe_to_ingest_again(&self.log)?;
        fjall_guards::check_safe_to_ingest_again(&self.state)
    }
}

/// A copy of a database's folder, made of hard links.
struct SafetyLinks<'a> {
    database: &'a Path,
    /// The copy has this name only while it is complete.
    kept: PathBuf,
    /// Its name while it is being made or removed.
    unfinished: PathBuf,
}

impl<'a> SafetyLinks<'a> {
    fn of(database: &'a Path) -> Self {
        Self {
            database,
            kept: database.with_added_extension("kept"),
            unfinished: database.with_added_extension("new"),
        }
    }

    fn create(&self) -> io::Result<()> {
        remove_tree(&self.unfinished)?;
        link_tree(self.database, &self.unfinished)?;
        fs::rename(&self.unfinished, &self.kept)
    }

    fn restore(&self) -> io::Result<()> {
        remove_tree(self.database)?;
        fs::rename(&self.kept, self.database)
    }

    fn discard(&self, parent: &Path) -> io::Result<()> {
        fs::rename(&self.kept, &self.unfinished)?;
        // The rename must be durable before anything new is written. Otherwise an open after a
        // power cut would restore the copy over newer tables.
        sync_directory(parent)?;
        remove_tree(&self.unfinished)
    }
}
