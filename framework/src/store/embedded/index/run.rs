//! The index for one stretch of the log: lists by term, packed into pages. It never changes.
//!
//! A page is a series of terms, each with a frame of entries. An entry is a posting, and a frame
//! that is empty or holds a copy of the record. Lists can thus be joined without being decoded.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use bytes::Bytes;
use fjall::{Database, Keyspace};
use itertools::{Either, Itertools};
use serde::{Deserialize, Serialize};

use super::super::inline_read::Deadline;
use super::super::postings::{Posting, PostingCollector};
use super::filter::BloomFilter;
use crate::error::{Error, Result};
use crate::raw::record::{frame, from_bytes, put_frame, to_bytes};
use crate::raw::{Position, Span};
use crate::store::Term;

/// Short lists share a page of up to this size, because the LSM tree's cost is per key.
const PAGE_BYTES: usize = 8 << 10;
/// A list goes on in another page once it has this size, or with copies the larger one.
const LIST_BYTES: [usize; 2] = [6 << 10, 32 << 10];
/// It sorts after the keys of the pages, which are their numbers.
const FOOTER_KEY: [u8; 5] = [0xff; 5];

/// A point in the store's history. A journal file with no events can still hold backfilled postings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Watermark {
    pub position: Position,
    pub journal: u64,
}

/// What a run stands for.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Coverage {
    pub from: Watermark,
    pub to: Watermark,
    /// New with each rebuild, which loses the backfilled postings.
    pub epoch: u64,
    /// Whether it has all the copies of records that it will get.
    pub is_clustered: bool,
}

#[derive(Serialize, Deserialize)]
struct RunFooter {
    coverage: Coverage,
    terms: usize,
    /// For each page, its last term and a position that the term's next page lies beyond.
    ends: Vec<(Term, Position)>,
    filter: BloomFilter,
}

pub struct Run {
    pub(super) pages: Keyspace,
    footer: RunFooter,
    pub(super) since: Instant,
    is_deleted: AtomicBool,
}

impl Drop for Run {
    /// fjall keeps the files of a deleted keyspace open, and with them their space on the disk.
    fn drop(&mut self) {
        if *self.is_deleted.get_mut() {
            let files = fs::read_dir(self.pages.path().join("tables")).into_iter().flatten();
            files.flatten().for_each(|file| _ = fs::File::create(file.path()));
        }
    }
}

fn malformed() -> Error {
    Error::Damaged("the index is malformed; `bailiwick reindex` rebuilds it".into())
}

impl Coverage {
    pub fn span(self) -> Span {
        Span { after: self.from.position, until: self.to.position }
    }
}

impl Run {
    fn new(pages: Keyspace, footer: RunFooter) -> Self {
        Self { pages, footer, since: Instant::now(), is_deleted: AtomicBool::new(false) }
    }

    /// `None` if its writing was cut short.
    pub(super) fn open(pages: Keyspace) -> Result<Option<Self>> {
        let footer = pages.get(FOOTER_KEY)?.map(|footer| from_bytes(&footer)).transpose()?;
        Ok(footer.map(|footer| Self::new(pages, footer)))
    }

    /// Its files last while anyone reads them.
    pub(super) fn delete(&self, database: &Database) -> Result<()> {
        super::delete(database, self.pages.clone())?;
        self.is_deleted.store(true, Ordering::Release);
        Ok(())
    }

    pub fn coverage(&self) -> Coverage {
        self.footer.coverage
    }

    pub(super) fn terms(&self) -> usize {
        self.footer.terms
    }

    /// False only if the term has no posting here in `span`.
    #[inline]
    pub fn may_hold(&self, term: Term, span: Span) -> bool {
        let own = self.coverage().span();
        // Backfilled postings are of events that came before the run.
        let own = if term.is_backfilled() { Span::up_to(own.until) } else { own };
        !span.within(own).is_empty() && self.footer.filter.may_hold(term)
    }

    fn page(&self, number: usize) -> Result<Bytes> {
        match self.pages.get((number as u32).to_be_bytes()).map_err(Error::from) {
            Ok(Some(page)) => Ok(Bytes::from_owner(page)),
            Ok(None) | Err(Error::Damaged(_)) => Err(malformed()),
            Err(other) => Err(other),
        }
    }

    /// Adds the term's entries, a page at a time, until there are enough.
    pub fn read(
        &self,
        term: Term,
        found: &mut PostingCollector<'_>,
        deadline: Deadline,
    ) -> Result<()> {
        let page_of = |position| self.footer.ends.partition_point(|end| *end < (term, position));
        let numbers = page_of(found.span.after.next())
            ..self.footer.ends.len().min(page_of(found.span.until) + 1);
        let numbers =
            if found.backwards { Either::Left(numbers.rev()) } else { Either::Right(numbers) };
        for number in numbers {
            if found.is_enough() {
                break;
            }
            deadline.check()?;
            let page = self.page(number)?;
            if let Some((_, list)) = lists(&page).find(|(own, _)| *own == term) {
                found.add_page(&page, entries(list));
            }
        }
        Ok(())
    }

    /// Every list in order. A long one comes in several parts.
    pub fn lists(&self) -> impl Iterator<Item = Result<(Term, Bytes)>> {
        let split = |page: Bytes| {
            lists(&page).map(|(term, list)| (term, page.slice_ref(list))).collect::<Vec<_>>()
        };
        (0..self.footer.ends.len()).map(move |number| self.page(number).map(split)).flatten_ok()
    }
}

#[inline]
fn items(mut rest: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        Some((u64::from_le_bytes(*rest.split_off(..8)?.as_array()?), frame(&mut rest)?))
    })
}

#[inline]
fn put_item(out: &mut Vec<u8>, number: u64, bytes: &[u8]) {
    out.extend(number.to_le_bytes());
    put_frame(out, bytes);
}

#[inline]
fn lists(page: &[u8]) -> impl Iterator<Item = (Term, &[u8])> {
    items(page).map(|(term, list)| (Term(term), list))
}

/// Each posting of a list, with its copy or with no bytes.
#[inline]
pub fn entries(list: &[u8]) -> impl Iterator<Item = (Posting, &[u8])> {
    items(list).map(|(posting, copy)| (Posting(posting), copy))
}

/// Takes a key and its value.
type PutEntry<'a> = dyn FnMut(&[u8], &[u8]) -> Result<()> + 'a;

/// Takes entries in the order of their terms, and then of their positions.
pub struct RunBuilder<'a> {
    write: &'a mut PutEntry<'a>,
    footer: RunFooter,
    page: Vec<u8>,
    page_end: (Term, Position),
    term: Option<Term>,
    list: Vec<u8>,
}

impl RunBuilder<'_> {
    /// Writes a run of at most this many terms into an empty keyspace, whole or not at all.
    pub(super) fn build(
        pages: Keyspace,
        coverage: Coverage,
        terms: usize,
        fill: impl FnOnce(&mut RunBuilder<'_>) -> Result<()>,
    ) -> Result<Run> {
        let mut tables = pages.start_ingestion()?;
        let mut builder = RunBuilder {
            write: &mut |key, value| Ok(tables.write(key, value)?),
            footer: RunFooter {
                coverage,
                terms: 0,
                ends: Vec::new(),
                filter: BloomFilter::with_room_for(terms),
            },
            page: Vec::new(),
            page_end: (Term(0), Position::ZERO),
            term: None,
            list: Vec::new(),
        };
        fill(&mut builder)?;
        builder.end_list(Position::MAX)?;
        builder.end_page()?;
        let mut footer = builder.footer;
        footer.filter.shrink_to(footer.terms);
        footer.ends.shrink_to_fit();
        tables.write(FOOTER_KEY, &*to_bytes(&footer))?;
        tables.finish()?;
        Ok(Run::new(pages, footer))
    }

    #[inline]
    pub fn add(&mut self, term: Term, posting: Posting, copy: &[u8]) -> Result<()> {
        self.make_room(term, (posting, copy))?;
        put_item(&mut self.list, posting.0, copy);
        Ok(())
    }

    /// Adds what [`Run::lists`] gave.
    pub fn add_list(&mut self, term: Term, list: &[u8]) -> Result<()> {
        self.make_room(term, entries(list).next().ok_or_else(malformed)?)?;
        self.list.extend_from_slice(list);
        Ok(())
    }

    #[inline]
    fn make_room(&mut self, term: Term, (next, copy): (Posting, &[u8])) -> Result<()> {
        if self.term != Some(term) {
            self.end_list(Position::MAX)?;
            self.term = Some(term);
            self.footer.filter.add(term);
            self.footer.terms += 1;
        } else if self.list.len() >= LIST_BYTES[usize::from(!copy.is_empty())] {
            self.end_list(next.position().previous())?;
            self.end_page()?;
        }
        Ok(())
    }

    fn end_list(&mut self, last: Position) -> Result<()> {
        let Some(term) = self.term else { return Ok(()) };
        if self.page.len() + self.list.len() > PAGE_BYTES {
            self.end_page()?;
        }
        put_item(&mut self.page, term.0, &self.list);
        self.list.clear();
        self.page_end = (term, last);
        Ok(())
    }

    fn end_page(&mut self) -> Result<()> {
        if !self.page.is_empty() {
            (self.write)(&(self.footer.ends.len() as u32).to_be_bytes(), &self.page)?;
            self.footer.ends.push(self.page_end);
            self.page.clear();
        }
        Ok(())
    }
}
