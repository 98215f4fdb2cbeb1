//! Gathering one term's postings from memtables and runs, in the order of a scan.

use bytes::Bytes;

use super::postings::Posting;
use crate::raw::{Span, Stored};
use crate::store::TypeFilter;

/// The first postings of one term in a span. Its sources must be added in scan order.
pub(super) struct PostingCollector<'a> {
    pub span: Span,
    pub backwards: bool,
    wanted: usize,
    pub type_filter: &'a TypeFilter,
    /// The postings of all types, whatever `type_filter` admits.
    pub postings: Vec<Posting>,
    /// The records that `type_filter` admits and that the index has copies of.
    pub copies: Vec<Stored>,
}

impl<'a> PostingCollector<'a> {
    pub fn new(span: Span, backwards: bool, wanted: usize, type_filter: &'a TypeFilter) -> Self {
        Self { span, backwards, wanted, type_filter, postings: Vec::new(), copies: Vec::new() }
    }

    pub fn has_enough(&self) -> bool {
        self.postings.len() >= self.wanted
    }

    /// Adds as many postings as are still wanted. `list` lies in the span, and is in log order.
    pub fn add(&mut self, list: &[Posting]) {
        let room = self.wanted.saturating_sub(self.postings.len());
        if self.backwards {
            self.postings.extend(list.iter().rev().take(room));
        } else {
            self.postings.extend(list.iter().take(room));
        }
    }

    /// Adds all of a page's entries in the span, even more than are wanted, since the page has been
    /// read anyway. `entries` are in log order, and their copies are slices of `page`.
    pub fn add_page<'p>(
        &mut self,
        page: &Bytes,
        entries: impl Iterator<Item = (Posting, &'p [u8])>,
    ) {
        let postings_before = self.postings.len();
        let copies_before = self.copies.len();
        for (posting, copy) in entries {
            let position = posting.position();
            if !self.span.holds(position) {
                continue;
            }
            self.postings.push(posting);
            if !copy.is_empty() && self.type_filter.admit(posting.type_hash()) {
                self.copies.push(Stored { position, bytes: page.slice_ref(copy) });
            }
        }
        if self.backwards {
            self.postings[postings_before..].reverse();
            self.copies[copies_before..].reverse();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::Position;
    use crate::store::TypeHash;

    fn posting(position: u64) -> Posting {
        Posting::new(Position(position), TypeHash::of("Sold", 1))
    }

    fn positions(collector: &PostingCollector<'_>) -> Vec<u64> {
        collector.postings.iter().map(|posting| posting.position().0).collect()
    }

    #[test]
    fn lists_are_taken_in_scan_order_until_there_are_enough() {
        let any = TypeFilter::default();
        let mut collector = PostingCollector::new(Span::ALL, true, 3, &any);
        collector.add(&[8, 9].map(posting));
        assert!(!collector.has_enough());
        collector.add(&[1, 2, 3].map(posting));
        assert!(collector.has_enough());
        assert_eq!(positions(&collector), [9, 8, 3]);
    }

    #[test]
    fn a_page_gives_its_postings_in_the_span_and_the_copies_of_wanted_types() {
        let page = Bytes::from_static(b"abc");
        let other_type = Posting::new(Position(3), TypeHash::of("Sold", 2));
        let entries = [
            (posting(1), &page[0..1]),
            (posting(2), &page[1..2]),
            (other_type, &page[2..3]),
            (posting(4), &page[..0]),
        ];
        let type_filter = TypeFilter::exactly("Sold", 1);
        let span = Span { after: Position(1), until: Position(9) };
        let mut collector = PostingCollector::new(span, true, 1, &type_filter);
        collector.add_page(&page, entries.into_iter());
        assert_eq!(positions(&collector), [4, 3, 2]);
        assert_eq!(collector.copies.len(), 1);
        assert_eq!(collector.copies[0].position, Position(2));
        assert_eq!(collector.copies[0].bytes, "b");
    }
}
