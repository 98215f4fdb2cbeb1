//! The folder of runs. It is apart from the log, so that it can be thrown away and rebuilt.
//!
//! No manifest lists the runs. Each says what it covers, and opening chains them from the start of
//! the log, preferring the longest. So a flush or a compaction can be cut short anywhere: runs that
//! the chain does not need are deleted, and what it lacks is rebuilt from the log.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fjall::Keyspace;
use fs_err as fs;
use itertools::Itertools;

use super::super::files::{create_directory, remove_entry};
use super::super::flush_marker::Watermark;
use super::super::flush_weight::flush_weight;
use super::super::log_tables::blocks_in;
use super::super::postings::Postings;
use super::super::tables::INDEX_FOLDER;
use super::builder::{RunBuilder, build_run};
use super::run::{Coverage, Run, Runs};
use super::run_file::RunFolder;
use crate::error::{Error, Result};
use crate::random::unique_id;
use crate::raw::Span;

pub struct DiskIndex {
    folder: Arc<RunFolder>,
    /// See [`Coverage::epoch`].
    pub epoch: u64,
}

impl DiskIndex {
    /// Opens the index up to `flushed`, and rebuilds from the log whatever is missing or damaged.
    /// An error of the disk fails the open, since it may pass, and a rebuild can take hours.
    pub fn open(directory: &Path, log: &Keyspace, flushed: Watermark) -> Result<(Self, Runs)> {
        let path = directory.join(INDEX_FOLDER);
        create_directory(&path).map_err(Error::store)?;
        let mut index = Self { folder: RunFolder::new(path), epoch: 0 };
        let mut runs = index.chain_runs(flushed)?;
        match runs.last().map(|run| run.coverage()) {
            Some(last) if last.to == flushed => index.epoch = last.epoch,
            _ => {
                index.epoch = unique_id();
                index.rebuild(log, &mut runs, flushed)?;
            }
        }
        Ok((index, runs))
    }

    /// Deletes all runs. The folder stays, with its owner and mode.
    pub fn clear(directory: &Path) -> Result<()> {
        let path = directory.join(INDEX_FOLDER);
        create_directory(&path).map_err(Error::store)?;
        paths_in(&path)?.iter().try_for_each(|path| remove_entry(path)).map_err(Error::store)
    }

    /// The runs that follow each other from the start, up to `flushed`. It deletes all others.
    fn chain_runs(&self, flushed: Watermark) -> Result<Runs> {
        let mut found = self.open_runs()?;
        // Of the runs that start at one place, the result of a compaction sorts before its inputs.
        found.sort_by_key(|run| {
            let Coverage { from, to, is_clustered, .. } = run.coverage();
            (from, Reverse(to), Reverse(is_clustered))
        });
        let mut chain = Runs::new();
        for run in found {
            let Coverage { from, to, .. } = run.coverage();
            let is_flushed = to.position <= flushed.position && to.journal <= flushed.journal;
            if from == end_of(&chain) && is_flushed {
                chain.push(Arc::new(run));
            } else {
                run.delete();
            }
        }
        Ok(chain)
    }

    /// Opens every sound run, and deletes runs that are damaged or were cut short, and
    /// the fjall database that was the index of format 1.
    fn open_runs(&self) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for path in paths_in(&self.folder.path)? {
            match Run::open(&self.folder, &path) {
                Ok(run) => runs.push(run),
                Err(Error::Damaged(_)) => remove_entry(&path).map_err(Error::store)?,
                Err(error) => return Err(error),
            }
        }
        Ok(runs)
    }

    /// Indexes the log from the end of `runs` up to `flushed`, in runs of about a memtable's
    /// weight.
    fn rebuild(&self, log: &Keyspace, runs: &mut Runs, flushed: Watermark) -> Result<()> {
        let mut from = end_of(runs);
        if from.position < flushed.position {
            tracing::warn!(from = %from.position, "the index is rebuilt from the log");
        }
        let mut postings = Postings::default();
        let mut weight = 0;
        for block in blocks_in(log, Span { after: from.position, until: flushed.position }) {
            let block = block?;
            for stored in block.records() {
                weight += postings.add(&stored)?;
            }
            if weight >= flush_weight() && block.span.until < flushed.position {
                let to = Watermark { position: block.span.until, ..from };
                runs.push(self.add_run(from, to, &postings)?);
                from = to;
                postings = Postings::default();
                weight = 0;
            }
        }
        // Even an empty log gets this last run, because it stores the epoch.
        runs.push(self.add_run(from, flushed, &postings)?);
        Ok(())
    }

    /// Writes postings as a run without copies of records. Compaction adds those later.
    pub fn add_run(&self, from: Watermark, to: Watermark, postings: &Postings) -> Result<Arc<Run>> {
        let has_no_records = from.position == to.position;
        let coverage = Coverage { from, to, epoch: self.epoch, is_clustered: has_no_records };
        let lists = postings.sorted();
        self.write_run(coverage, lists.len(), |builder| {
            for (term, list) in lists {
                for posting in list {
                    builder.add(term, *posting, &[])?;
                }
            }
            Ok(())
        })
    }

    /// Writes a run of at most `max_terms` terms into a new file. `fill` adds the entries.
    pub fn write_run(
        &self,
        coverage: Coverage,
        max_terms: usize,
        fill: impl FnOnce(&mut RunBuilder<'_>) -> Result<()>,
    ) -> Result<Arc<Run>> {
        build_run(&self.folder, coverage, max_terms, fill).map(Arc::new)
    }
}

/// What we have put into the folder. It can be a link to one that holds other things too.
fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(Error::store)?;
    let paths = entries.map_ok(|entry| entry.path()).filter_ok(|path| is_ours(path));
    paths.try_collect().map_err(Error::store)
}

/// Whether the name is that of a run, or of a part of format 1's fjall database.
fn is_ours(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [".run", ".run.new", ".jnl"].iter().any(|ending| name.ends_with(ending))
        || ["keyspaces", "lock", "version"].contains(&&*name)
}

/// Where the next run of a chain begins.
fn end_of(chain: &[Arc<Run>]) -> Watermark {
    chain.last().map_or(Watermark::default(), |last| last.coverage().to)
}
