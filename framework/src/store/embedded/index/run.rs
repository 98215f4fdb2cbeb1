//! A run: the posting lists of one stretch of the log, packed into pages.
//!
//! - A run never changes. Compaction replaces it, and its files last while anyone reads them.
//! - Its entries are sorted by term and then by position. A long list spans several pages.
//! - Its footer stays in memory, so a look-up reads only the pages that can hold its term.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fjall::Keyspace;
use fs_err::{self as fs, File};
use itertools::{Either, Itertools};
use serde::{Deserialize, Serialize};

use super::super::collector::PostingCollector;
use super::super::flush_marker::Watermark;
use super::super::inline_read::Deadline;
use super::super::postings::list_digest;
use super::super::tables::fjall_error;
use super::filter::BloomFilter;
use super::page::{entries, lists, malformed_index, page_key};
use crate::error::{Error, Result};
use crate::raw::record::from_bytes;
use crate::raw::{Position, Span};
use crate::store::Term;

/// The footer is written last, so its key sorts after those of the pages.
pub(super) const FOOTER_KEY: [u8; 5] = [0xff; 5];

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
    pub filter: BloomFilter,
}

pub struct Run {
    pub(super) pages: Keyspace,
    footer: RunFooter,
    opened: Instant,
    is_deleted: AtomicBool,
}

impl Run {
    pub(super) fn new(pages: Keyspace, footer: RunFooter) -> Self {
        Self { pages, footer, opened: Instant::now(), is_deleted: AtomicBool::new(false) }
    }

    /// `None` if its writing was cut short.
    pub(super) fn open(pages: Keyspace) -> Result<Option<Self>> {
        let footer = pages.get(FOOTER_KEY).map_err(fjall_error(pages.path()))?;
        let Some(footer) = footer else { return Ok(None) };
        Ok(Some(Self::new(pages, from_bytes(&footer)?)))
    }

    /// Has the run free its disk space once its last reader drops it.
    pub(super) fn mark_deleted(&self) {
        self.is_deleted.store(true, Ordering::Release);
    }

    pub fn coverage(&self) -> Coverage {
        self.footer.coverage
    }

    /// The number of distinct terms.
    pub fn terms(&self) -> usize {
        self.footer.terms
    }

    pub fn disk_space(&self) -> u64 {
        self.pages.disk_space()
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
            let page = self.page(number)?;
            if let Some((_, list)) = lists(&page).find(|(listed, _)| *listed == term) {
                found.add_page(&page, entries(list));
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
            let postings = entries(&list).map(|(posting, _copy)| posting);
            sum += list_digest(term, postings, span);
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

    fn page(&self, number: usize) -> Result<Bytes> {
        match self.pages.get(page_key(number)).map_err(fjall_error(self.pages.path())) {
            Ok(Some(page)) => Ok(Bytes::from_owner(page)),
            // Damage here needs no backup, so the error says how to rebuild the index.
            Ok(None) | Err(Error::Damaged(_)) => Err(malformed_index()),
            Err(other) => Err(other),
        }
    }

    fn lists_of_page(&self, number: usize) -> Result<Vec<(Term, Bytes)>> {
        let page = self.page(number)?;
        Ok(lists(&page).map(|(term, list)| (term, page.slice_ref(list))).collect())
    }
}

impl Drop for Run {
    /// fjall keeps the files of a deleted keyspace open, and with them their space on the disk.
    /// Truncating them frees it. If that fails, the space is only freed later.
    fn drop(&mut self) {
        if !*self.is_deleted.get_mut() {
            return;
        }
        let Ok(tables) = fs::read_dir(self.pages.path().join("tables")) else { return };
        for table in tables.flatten() {
            let _ = File::create(table.path());
        }
    }
}
