//! The database of runs. It is apart from the log's, so that it can be thrown away and rebuilt.
//!
//! No manifest lists the runs. Each says what it covers, and opening chains them from the start of
//! the log, preferring the longest. So a flush or a compaction can be cut short anywhere: runs that
//! the chain does not need are deleted, and what it lacks is rebuilt from the log.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fjall::config::BlockSizePolicy;
use fjall::{Database, Keyspace, KeyspaceCreateOptions};

use super::super::files::remove_tree;
use super::super::flush_marker::Watermark;
use super::super::log_tables::blocks_in;
use super::super::memtable::FLUSH_WEIGHT;
use super::super::postings::Postings;
use super::super::tables::{
    INDEX_FOLDER, create_database, existing_keyspace, fjall_error, open_database,
    unfiltered_options,
};
use super::builder::{RunBuilder, build_run};
use super::run::{Coverage, Run, Runs};
use crate::error::{Error, Result, guarded};
use crate::random::unique_id;
use crate::raw::Span;

/// The one keyspace that is no run. See [`DiskIndex::delete_keyspace`].
const LATEST_KEYSPACE: &str = "latest";
/// The size at which fjall ends one of its own blocks. It is below the size of a page, so that
/// reading one page loads no other. The price is an entry for each page in the table's index.
const TABLE_BLOCK_BYTES: u32 = 1 << 10;

pub struct DiskIndex {
    database: Database,
    path: PathBuf,
    /// See [`Coverage::epoch`].
    pub epoch: u64,
}

impl DiskIndex {
    /// Opens the index up to `flushed`, and rebuilds from the log whatever is missing or
    /// unreadable.
    pub fn open(directory: &Path, log: &Keyspace, flushed: Watermark) -> Result<(Self, Runs)> {
        let (mut index, mut runs) = Self::open_or_create(directory, flushed)?;
        match runs.last().map(|run| run.coverage()) {
            Some(last) if last.to == flushed => index.epoch = last.epoch,
            _ => {
                index.epoch = unique_id();
                index.rebuild(log, &mut runs, flushed)?;
            }
        }
        Ok((index, runs))
    }

    pub fn remove(directory: &Path) -> Result<()> {
        remove_tree(&directory.join(INDEX_FOLDER)).map_err(Error::store)
    }

    fn open_or_create(directory: &Path, flushed: Watermark) -> Result<(Self, Runs)> {
        let path = directory.join(INDEX_FOLDER);
        if path.exists() {
            match guarded(|| Self::open_existing(&path, flushed)) {
                Ok(opened) => return Ok(opened),
                Err(error) => tracing::warn!(%error, "the index is rebuilt from the log"),
            }
        }
        Self::remove(directory)?;
        create_database(&path, |_| Ok(()))?;
        Self::open_existing(&path, flushed)
    }

    /// The caller sets the epoch, which depends on whether the runs reach `flushed`.
    fn open_existing(path: &Path, flushed: Watermark) -> Result<(Self, Runs)> {
        let index = Self { database: open_database(path)?, path: path.to_owned(), epoch: 0 };
        let runs = index.chain_runs(flushed)?;
        Ok((index, runs))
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
                self.delete_run(&run)?;
            }
        }
        Ok(chain)
    }

    /// Opens every complete run, and deletes those whose writing was cut short.
    fn open_runs(&self) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for name in self.database.list_keyspace_names() {
            if *name == *LATEST_KEYSPACE {
                continue;
            }
            let pages = existing_keyspace(&self.database, &self.path, &name)?;
            match Run::open(pages.clone())? {
                Some(run) => runs.push(run),
                None => self.delete_keyspace(pages)?,
            }
        }
        Ok(runs)
    }

    /// Indexes the log from the end of `runs` up to `flushed`, in runs of about a memtable's
    /// weight.
    fn rebuild(&self, log: &Keyspace, runs: &mut Runs, flushed: Watermark) -> Result<()> {
        let mut from = end_of(runs);
        let mut postings = Postings::default();
        let mut weight = 0;
        for block in blocks_in(log, Span { after: from.position, until: flushed.position }) {
            let block = block?;
            for stored in block.records() {
                weight += postings.add(&stored)?;
            }
            if weight >= FLUSH_WEIGHT && block.span.until < flushed.position {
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

    /// Writes a run of at most `max_terms` terms into a new keyspace. `fill` adds the entries.
    pub fn write_run(
        &self,
        coverage: Coverage,
        max_terms: usize,
        fill: impl FnOnce(&mut RunBuilder<'_>) -> Result<()>,
    ) -> Result<Arc<Run>> {
        let name = format!("{:x}", unique_id());
        let pages = self.database.keyspace(&name, run_options).map_err(fjall_error(&self.path))?;
        match build_run(pages.clone(), coverage, max_terms, fill) {
            Ok(run) => Ok(Arc::new(run)),
            Err(error) => {
                // If this fails too, the next open deletes the keyspace.
                let _ = self.delete_keyspace(pages);
                Err(error)
            }
        }
    }

    /// Readers who hold the run can go on reading it.
    pub fn delete_run(&self, run: &Run) -> Result<()> {
        self.delete_keyspace(run.pages.clone())?;
        run.mark_deleted();
        Ok(())
    }

    fn delete_keyspace(&self, pages: Keyspace) -> Result<()> {
        let failed = fjall_error(&self.path);
        self.database.delete_keyspace(pages).map_err(failed)?;
        // A write must follow the deletion. When fjall opens, it resumes its sequence numbers from
        // the live keyspaces only, and gives out the ids of deleted ones again. Without a later
        // write, this deletion would then also delete a new keyspace.
        let latest = self.database.keyspace(LATEST_KEYSPACE, unfiltered_options).map_err(failed)?;
        let mut ingestion = latest.start_ingestion().map_err(failed)?;
        ingestion.write(LATEST_KEYSPACE, []).map_err(failed)?;
        ingestion.finish().map_err(failed)
    }
}

fn run_options() -> KeyspaceCreateOptions {
    unfiltered_options().data_block_size_policy(BlockSizePolicy::all(TABLE_BLOCK_BYTES))
}

/// Where the next run of a chain begins.
fn end_of(chain: &[Arc<Run>]) -> Watermark {
    chain.last().map_or(Watermark::default(), |last| last.coverage().to)
}
