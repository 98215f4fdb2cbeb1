//! Cutting a damaged journal back to its last valid commit.

use std::io;
use std::path::{Path, PathBuf};

use fs_err::{self as fs, File};

use super::data::Data;
use super::directory::{COPY_PREFIX, Directory, NAME_PREFIX};
use super::files::{create_directory, link_tree, sync_directory};
use super::lock::{CLOSING_FILE, LOCK_FILE};
use super::recovery::Recovered;
use super::tables::DATA_FOLDER;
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
    /// The events above `kept` and up to here were dropped. `None` if the marker of how far commits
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
    let (_, recovered) = Data::open(path, |data| Recovered::read(path, data))?;
    let journal = &recovered.journal;
    let Some(damage) = journal.damage.clone() else { return Ok(None) };
    let kept = recovered.head().position;
    if kept < recovered.tables_end {
        return Err(Error::Damaged(format!(
            "{damage}, and the tables have part of what it lost; restore a backup"
        )));
    }
    let dropped_to = journal.last_known_position(path)?.map(|last| last.max(kept));
    let copy = unused_copy_path(path);
    // The copy must be durable before anything is cut.
    save_copy(path, &copy).map_err(Error::store)?;
    journal.cut_at_damage(path, kept).map_err(Error::store)?;
    Ok(Some(Repair { damage, kept, dropped_to, copy }))
}

fn unused_copy_path(directory: &Path) -> PathBuf {
    let mut number = 1;
    loop {
        let path = directory.join(format!("{COPY_PREFIX}{number}"));
        if !path.exists() {
            return path;
        }
        number += 1;
    }
}

/// Copies the store without its index, which can be rebuilt.
fn save_copy(directory: &Path, copy: &Path) -> io::Result<()> {
    create_directory(copy)?;
    // Tables never change, so hard links will do for them.
    link_tree(&directory.join(DATA_FOLDER), &copy.join(DATA_FOLDER))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name();
        let is_ours = name.to_string_lossy().starts_with(NAME_PREFIX);
        // Windows lets nobody else read a locked file.
        let is_lock = name == LOCK_FILE || name == CLOSING_FILE;
        if entry.file_type()?.is_file() && is_ours && !is_lock {
            let target = copy.join(name);
            fs::copy(entry.path(), &target)?;
            File::options().write(true).open(target)?.sync_all()?;
        }
    }
    sync_directory(copy)?;
    sync_directory(directory)
}
