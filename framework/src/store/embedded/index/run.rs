//! A run: the posting lists of one stretch of the log, packed into pages.
//!
//! - A run never changes. Compaction replaces it, and its file lasts while anyone reads it.
//! - Its entries are sorted by term and then by position. A long list spans several pages.
//! - Its footer stays in memory, so a look-up reads only the pages that can hold its term.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use itertools::{Either, Itertools};
use serde::{Deserialize, Serialize};

use super::super::collector::PostingCollector;
use super::super::flush_marker::Watermark;
use super::super::inline_read::Deadline;
use super::super::postings::list_digest;
use super::filter::BloomFilter;
use super::page::{entries, lists};
use super::run_file::{RunFile, RunFolder};
use crate::error::Result;
use crate::raw::record::from_bytes;
use crate::raw::{Position, Span};
use crate::store::Term;

/// A chain of runs, oldest first. Each begins where the one before ends.
pub type Runs = Vec<Arc<Run>>;

/// Which part of the store's history a run stands for. The fields' order is stored.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Coverage {
    pub from: Watermark,
    pub to: Watermark,
    /// Each rebuild of the index picks a new one, because it loses the backfilled postings.
    pub epoch: u64,
    /// Whether the run has all the copies of records that it will get.
    pub is_clustered: bool,
}

impl Coverage {
    pub fn span(self) -> Span {
        Span { after: self.from.position, until: self.to.position }
    }
}

/// The fields' order is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct RunFooter {
    pub coverage: Coverage,
    /// The number of distinct terms.
    pub terms: usize,
    /// For each page, an upper bound of its entries: its last term, and a position that any later
    /// entry of that term lies beyond.
    pub page_ends: Vec<(Term, Position)>,
    /// Where each page begins in the file, and then where the last one ends.
    pub offsets: Vec<u64>,
    pub filter: BloomFilter,
}

pub struct Run {
    file: RunFile,
    footer: RunFooter,
    opened: Instant,
}

impl Run {
    pub(super) fn new(file: RunFile, footer: RunFooter) -> Self {
        Self { file, footer, opened: Instant::now() }
    }

    pub(super) fn open(folder: &Arc<RunFolder>, path: &Path) -> Result<Self> {
        let (file, footer) = RunFile::open(folder, path)?;
        Ok(Self::new(file, from_bytes(&footer)?))
    }

    /// Deletes the run once its last reader drops it.
    pub fn delete(&self) {
        self.file.mark_obsolete();
    }

    pub fn coverage(&self) -> Coverage {
        self.footer.coverage
    }

    /// The number of distinct terms.
    pub fn terms(&self) -> usize {
        self.footer.terms
    }

    pub fn disk_space(&self) -> u64 {
        self.file.length
    }

    /// The time since this process wrote or opened the run.
    pub(super) fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    /// False only if the term has no posting here in `span`.
    #[inline]
    pub fn may_hold(&self, term: Term, span: Span) -> bool {
        let mut covered = self.coverage().span();
        if term.is_backfilled() {
            // Backfilled postings can be of events that came before the run.
            covered.after = Position::ZERO;
        }
        !span.within(covered).is_empty() && self.footer.filter.may_hold(term)
    }

    /// Adds the term's entries to `found`, a page at a time, until it has enough.
    pub fn read(
        &self,
        term: Term,
        found: &mut PostingCollector<'_>,
        deadline: Deadline,
    ) -> Result<()> {
        let first = self.page_of(term, found.span.after.next());
        let last = self.page_of(term, found.span.until);
        let numbers = first..self.page_count().min(last + 1);
        let in_scan_order =
            if found.backwards { Either::Left(numbers.rev()) } else { Either::Right(numbers) };
        for number in in_scan_order {
            if found.has_enough() {
                break;
            }
            deadline.check()?;
            let page = self.file.cached_section(self.page_range(number))?;
            let own_list = lists(&page)
                .process_results(|mut lists| lists.find(|(listed, _)| *listed == term))?;
            if let Some((_, list)) = own_list {
                entries(list).process_results(|entries| found.add_page(&page, entries))?;
            }
        }
        Ok(())
    }

    /// Every list, in the order of the terms. A long one comes in several parts.
    pub(super) fn lists(&self) -> impl Iterator<Item = Result<(Term, Bytes)>> {
        (0..self.page_count()).map(|number| self.lists_of_page(number)).flatten_ok()
    }

    /// See [`Upkeep::index_digest`](crate::store::Upkeep::index_digest).
    pub fn digest(&self, span: Span) -> Result<i128> {
        let mut sum = 0;
        for list in self.lists() {
            let (term, list) = list?;
            let postings = entries(&list).map_ok(|(posting, _copy)| posting);
            sum += postings.process_results(|postings| list_digest(term, postings, span))?;
        }
        Ok(sum)
    }

    fn page_count(&self) -> usize {
        self.footer.page_ends.len()
    }

    /// The number of the page where this entry would be, or the page count if it is beyond all.
    fn page_of(&self, term: Term, position: Position) -> usize {
        self.footer.page_ends.partition_point(|end| *end < (term, position))
    }

    fn page_range(&self, number: usize) -> Range<u64> {
        self.footer.offsets[number]..self.footer.offsets[number + 1]
    }

    /// This passes the cache by: a merge would only flood it, and a check must read the disk.
    fn lists_of_page(&self, number: usize) -> Result<Vec<(Term, Bytes)>> {
        let page = self.file.read_section(self.page_range(number))?;
        Ok(lists(&page).map_ok(|(term, list)| (term, page.slice_ref(list))).try_collect()?)
    }
}
