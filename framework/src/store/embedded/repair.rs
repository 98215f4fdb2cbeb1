//! Cutting a damaged journal back to its last sound commit.

use std::fs;
use std::path::{Path, PathBuf};

use super::directory::Directory;
use super::files::{io_failure, link_tree, sync_directory};
use super::recovery::Recovered;
use super::tables::{DATA, Data};
use crate::error::{Error, Result};
use crate::raw::Position;
use crate::store::{Opening, check_path};

/// What [`repair`] did.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// What was wrong.
    pub damage: String,
    /// The events up to here are kept, with the cursors and keys of that moment.
    pub kept: Position,
    /// The events above `kept` and up to here were dropped. `None` if the note of how far commits
    /// had been acknowledged was itself lost, and the journal shows no later one.
    pub dropped_to: Option<Position>,
    /// A directory with the store as it was.
    pub copy: PathBuf,
}

/// Makes a directory whose journal is damaged open again, by dropping the commit at the damage and
/// all after it. A copy is saved first. `None` if there is nothing to repair. This blocks.
///
/// # Errors
///
/// The damage is in the tables, which only a backup can mend; or the directory is in use.
pub fn repair(directory: impl AsRef<Path>) -> Result<Option<Repair>> {
    check_path(directory.as_ref(), "a directory")?;
    let directory = Directory::open(directory.as_ref(), Opening::Existing, None)?;
    let path = &directory.path;
    let failed = io_failure(&directory.path);
    let (_, recovered) = Data::open(path, |data| Recovered::new(&directory, data))?;
    let kept = recovered.head().position;
    let found = &recovered.found;
    let Some(damage) = found.damage.clone() else { return Ok(None) };
    if kept < recovered.in_tables {
        return Err(Error::Damaged(format!(
            "{damage}, and the tables have part of what it lost; restore a backup"
        )));
    }
    let dropped_to = found.last_known(path)?;
    let copy = (1..)
        .map(|number| path.join(format!("before-repair-{number}")))
        .find(|copy| !copy.exists())
        .unwrap_or_default();
    save_copy(path, &copy).and_then(|()| found.cut(path, kept)).map_err(failed)?;
    Ok(Some(Repair { damage, kept, dropped_to: dropped_to.map(|until| until.max(kept)), copy }))
}

/// Tables never change, so links will do for them.
fn save_copy(directory: &Path, copy: &Path) -> std::io::Result<()> {
    fs::create_dir(copy)?;
    link_tree(&directory.join(DATA), &copy.join(DATA))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_file()
            && entry.file_name().to_string_lossy().starts_with("bailiwick.")
        {
            fs::copy(entry.path(), copy.join(entry.file_name()))?;
            fs::File::options().write(true).open(copy.join(entry.file_name()))?.sync_all()?;
        }
    }
    sync_directory(copy).and_then(|()| sync_directory(directory))
}
