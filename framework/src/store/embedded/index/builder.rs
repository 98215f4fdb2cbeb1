//! Writing a run: packing sorted entries into pages.
//!
//! A page holds at most one list of each term, because a reader looks for only one.

use std::sync::Arc;

use super::super::postings::Posting;
use super::filter::BloomFilter;
use super::page::{MalformedIndex, entries, put_entry, put_list};
use super::run::{Coverage, Run, RunFooter};
use super::run_file::{RunFileWriter, RunFolder};
use crate::error::{Error, Result};
use crate::raw::Position;
use crate::raw::record::to_bytes;
use crate::store::Term;

/// Short lists share a page of up to this size. Larger pages mean a smaller footer, but more
/// to read and skip for one term.
const PAGE_BYTES: usize = 8 << 10;
/// A list of bare postings goes on in another page once it has this size. Smaller parts let a read
/// of a short span load less, and make a read of the whole list load more pages.
const BARE_LIST_BYTES: usize = 6 << 10;
/// The same for a list with copies. It is larger, so that a model's first load, as in `cold`, takes
/// few pages.
const CLUSTERED_LIST_BYTES: usize = 32 << 10;

/// Stores a page, and returns the offset at which it ends.
type PageSink<'a> = dyn FnMut(&[u8]) -> Result<u64> + 'a;

/// Writes a run of at most `max_terms` terms into a new file. `fill` adds the entries.
pub(super) fn build_run(
    folder: &Arc<RunFolder>,
    coverage: Coverage,
    max_terms: usize,
    fill: impl FnOnce(&mut RunBuilder<'_>) -> Result<()>,
) -> Result<Run> {
    let mut writer = RunFileWriter::create(folder).map_err(Error::store)?;
    let mut sink = |page: &[u8]| writer.add_section(page).map_err(Error::store);
    let mut builder = RunBuilder::new(&mut sink, coverage, max_terms);
    fill(&mut builder)?;
    let footer = builder.finish()?;
    let file = writer.finish(&to_bytes(&footer)).map_err(Error::store)?;
    Ok(Run::new(file, footer))
}

/// Takes entries in the order of their terms, and then of their positions.
pub struct RunBuilder<'a> {
    sink: &'a mut PageSink<'a>,
    footer: RunFooter,
    /// The finished lists of the current page.
    page: Vec<u8>,
    /// The bound of those lists. See [`RunFooter::page_ends`].
    page_end: (Term, Position),
    /// The term of the current list. `None` before the first entry.
    term: Option<Term>,
    list: Vec<u8>,
}

impl<'a> RunBuilder<'a> {
    fn new(sink: &'a mut PageSink<'a>, coverage: Coverage, max_terms: usize) -> Self {
        let filter = BloomFilter::with_room_for(max_terms);
        Self {
            sink,
            footer: RunFooter {
                coverage,
                terms: 0,
                page_ends: Vec::new(),
                offsets: vec![0],
                filter,
            },
            page: Vec::new(),
            page_end: (Term(0), Position::ZERO),
            term: None,
            list: Vec::new(),
        }
    }

    /// Adds one entry. `copy` is its record, or empty.
    #[inline]
    pub(super) fn add(&mut self, term: Term, posting: Posting, copy: &[u8]) -> Result<()> {
        self.prepare_for(term, posting, copy)?;
        put_entry(&mut self.list, posting, copy);
        Ok(())
    }

    /// Adds a list that [`Run::lists`] gave, without decoding more than its first entry.
    pub(super) fn add_list(&mut self, term: Term, list: &[u8]) -> Result<()> {
        let (first, copy) = entries(list).next().ok_or(MalformedIndex)??;
        self.prepare_for(term, first, copy)?;
        self.list.extend_from_slice(list);
        Ok(())
    }

    /// Ends the current list if the next entry has another term, or if the list is long enough.
    #[inline]
    fn prepare_for(&mut self, term: Term, next: Posting, copy: &[u8]) -> Result<()> {
        let max_bytes = if copy.is_empty() { BARE_LIST_BYTES } else { CLUSTERED_LIST_BYTES };
        if self.term != Some(term) {
            self.end_list(Position::MAX)?;
            self.term = Some(term);
            self.footer.filter.add(term);
            self.footer.terms += 1;
        } else if self.list.len() >= max_bytes {
            self.end_list(next.position().previous())?;
            self.end_page()?;
        }
        Ok(())
    }

    /// Moves the current list into a page. Any later entry of its term lies beyond `bound`.
    fn end_list(&mut self, bound: Position) -> Result<()> {
        let Some(term) = self.term else { return Ok(()) };
        if self.page.len() + self.list.len() > PAGE_BYTES {
            self.end_page()?;
        }
        put_list(&mut self.page, term, &self.list);
        self.list.clear();
        self.page_end = (term, bound);
        Ok(())
    }

    fn end_page(&mut self) -> Result<()> {
        if !self.page.is_empty() {
            self.footer.offsets.push((self.sink)(&self.page)?);
            self.footer.page_ends.push(self.page_end);
            self.page.clear();
        }
        Ok(())
    }

    fn finish(mut self) -> Result<RunFooter> {
        self.end_list(Position::MAX)?;
        self.end_page()?;
        // The footer stays in memory, and merged runs can have far fewer terms than their sum.
        self.footer.filter.shrink_to(self.footer.terms);
        self.footer.page_ends.shrink_to_fit();
        self.footer.offsets.shrink_to_fit();
        Ok(self.footer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::TypeHash;

    /// Builds a run in which term `n` has `lengths[n]` bare postings, of 9 bytes each.
    fn footer_of(lengths: &[u64]) -> RunFooter {
        let start = Default::default();
        let coverage = Coverage { from: start, to: start, epoch: 0, is_clustered: false };
        let mut sink = |_: &[u8]| Ok(0);
        let mut builder = RunBuilder::new(&mut sink, coverage, lengths.len());
        for (term, length) in (0..).zip(lengths) {
            for position in 1..=*length {
                let posting = Posting::new(Position(position), TypeHash(0));
                builder.add(Term(term), posting, &[]).unwrap();
            }
        }
        builder.finish().unwrap()
    }

    #[test]
    fn short_lists_share_a_page_while_they_fit() {
        let footer = footer_of(&[400, 400, 400]);
        assert_eq!(footer.terms, 3);
        assert_eq!(footer.page_ends, [(Term(1), Position::MAX), (Term(2), Position::MAX)]);
    }

    #[test]
    fn a_long_list_spans_pages() {
        let footer = footer_of(&[1500]);
        assert_eq!(footer.terms, 1);
        let bounds = [Position(683), Position(1366), Position::MAX];
        assert_eq!(footer.page_ends, bounds.map(|bound| (Term(0), bound)));
    }
}
