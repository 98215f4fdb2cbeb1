//! The index on disk: a chain of runs, one fjall keyspace each. All of it derives from the log.

mod cluster;
mod compaction;
mod filter;
mod run;

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

use fjall::config::BlockSizePolicy;
use fjall::{Database, Keyspace};

pub(super) use self::compaction::{Compactor, is_due};
use self::run::{Coverage, RunBuilder};
pub(super) use self::run::{Run, Watermark, entries};
use super::block::Block;
use super::files::{io_failure, remove_tree};
use super::memtable::FULL;
use super::postings::Postings;
use super::tables::{self, INDEX};
use crate::error::{Result, guarded};
use crate::random::unique_id;
use crate::raw::Span;

/// The one keyspace that is no run. See [`delete`].
const LATEST: &str = "latest";

/// Oldest first. Each begins where the one before ends.
pub(super) type Runs = Vec<Arc<Run>>;

/// A database of its own, so that it can be thrown away.
pub(super) struct DiskIndex {
    database: Database,
    /// See [`Coverage::epoch`].
    pub epoch: u64,
}

impl DiskIndex {
    /// Opens the index up to `watermark`, and rebuilds from the log whatever is missing or unreadable.
    pub fn open(directory: &Path, log: &Keyspace, watermark: Watermark) -> Result<(Self, Runs)> {
        let path = directory.join(INDEX);
        let open = || {
            let database = tables::database(&path)?;
            chain(&database, watermark).map(|runs| (database, runs))
        };
        let opened = path.exists().then(|| guarded(open));
        let opened = opened.and_then(|opened| {
            opened
                .inspect_err(|error| tracing::warn!(%error, "the index is rebuilt from the log"))
                .ok()
        });
        let (database, mut runs) = match opened {
            Some(opened) => opened,
            None => {
                Self::remove(directory)?;
                tables::create(&path, |_| Ok(()))?;
                open()?
            }
        };
        let last = runs.last().map(|run| run.coverage());
        if let Some(last) = last.filter(|last| last.to == watermark) {
            return Ok((Self { database, epoch: last.epoch }, runs));
        }
        let index = Self { database, epoch: unique_id() };
        let mut from = last.map_or(Watermark::default(), |last| last.to);
        let mut blocks = Block::all(log, Span { after: from.position, until: watermark.position });
        // Even an empty log gets a run, which holds the epoch.
        while runs.is_empty() || from != watermark {
            let mut postings = Postings::default();
            let mut weight = 0;
            let mut to = watermark;
            while let Some(block) = blocks.next().transpose()? {
                weight +=
                    block.records().map(|stored| postings.add(&stored)).sum::<Result<usize>>()?;
                if weight >= FULL && block.span.until < watermark.position {
                    to = Watermark { position: block.span.until, ..from };
                    break;
                }
            }
            runs.push(index.add(from, to, &postings)?);
            from = to;
        }
        Ok((index, runs))
    }

    pub fn remove(directory: &Path) -> Result<()> {
        remove_tree(&directory.join(INDEX)).map_err(io_failure(directory))
    }

    /// Writes postings as a run. Copies of the records are added later, when the store is quiet.
    pub fn add(&self, from: Watermark, to: Watermark, postings: &Postings) -> Result<Arc<Run>> {
        let lists = postings.sorted();
        let coverage =
            Coverage { from, to, epoch: self.epoch, is_clustered: from.position == to.position };
        self.write(coverage, lists.len(), |run| {
            lists.into_iter().try_for_each(|(term, list)| {
                list.iter().try_for_each(|posting| run.add(term, *posting, &[]))
            })
        })
    }

    fn write(
        &self,
        coverage: Coverage,
        terms: usize,
        fill: impl FnOnce(&mut RunBuilder<'_>) -> Result<()>,
    ) -> Result<Arc<Run>> {
        // Each page is a block of its own.
        let options = || tables::ranged().data_block_size_policy(BlockSizePolicy::all(1 << 10));
        let pages = self.database.keyspace(&format!("{:x}", unique_id()), options)?;
        let built = RunBuilder::build(pages.clone(), coverage, terms, fill);
        built.map(Arc::new).inspect_err(|_| _ = delete(&self.database, pages))
    }
}

/// An open resumes fjall's sequence numbers from the live keyspaces only, and gives their ids out
/// again. Without a later write, this deletion would then also delete a new keyspace.
fn delete(database: &Database, pages: Keyspace) -> Result<()> {
    database.delete_keyspace(pages)?;
    let latest = database.keyspace(LATEST, tables::ranged)?;
    let mut tables = latest.start_ingestion()?;
    tables.write(LATEST, [])?;
    Ok(tables.finish()?)
}

/// The runs that follow on from each other, up to `watermark`. Deletes those that a crash has left over.
fn chain(database: &Database, watermark: Watermark) -> Result<Runs> {
    let mut found = Vec::new();
    let mut runs = Runs::new();
    for name in database.list_keyspace_names().into_iter().filter(|name| **name != *LATEST) {
        let pages = tables::existing(database, &name)?;
        match Run::open(pages.clone())? {
            Some(run) => found.push(run),
            None => delete(database, pages)?,
        }
    }
    found.sort_by_key(|run| {
        (run.coverage().from, Reverse((run.coverage().to, run.coverage().is_clustered)))
    });
    for run in found {
        let Coverage { from, to, .. } = run.coverage();
        let is_next = from == runs.last().map_or(Watermark::default(), |last| last.coverage().to);
        if is_next && to.position <= watermark.position && to.journal <= watermark.journal {
            runs.push(Arc::new(run));
        } else {
            run.delete(database)?;
        }
    }
    Ok(runs)
}
