//! What the index knows, and how to ask it. It yields candidates; the matcher has the last word.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::error::Result;
use crate::raw::{Position, Record, Span, Stored};

/// Something that events are listed under, as a hash. Two that collide only yield more candidates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Term(pub u64);

impl Term {
    const BACKFILLED: u64 = 1 << 63;

    #[inline]
    pub fn tag(tag: &[u8]) -> Self {
        Self(xxh3_64(tag) & !Self::BACKFILLED)
    }

    #[inline]
    pub fn name(name: impl AsRef<[u8]>) -> Self {
        Self(!xxh3_64(name.as_ref()) & !Self::BACKFILLED)
    }

    /// A tag that one generation of code gives to old events.
    pub fn backfilled(generation: u64, tag: &[u8]) -> Self {
        Self(xxh3_64_with_seed(tag, generation) | Self::BACKFILLED)
    }

    #[inline]
    pub fn is_backfilled(self) -> bool {
        self.0 & Self::BACKFILLED != 0
    }

    pub fn correlation(id: &str) -> Self {
        Self(xxh3_64_with_seed(id.as_bytes(), 1) & !Self::BACKFILLED)
    }

    /// The terms that a store lists a record under.
    #[inline]
    pub fn all_of<'a>(record: &Record<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let own = [Some(Self::name(record.name)), record.correlation().map(Self::correlation)];
        own.into_iter().flatten().chain(record.tags().map(Self::tag))
    }

    /// Stands for one posting, in a form that SQL can compute too. Backfilled ones count for nothing.
    #[inline]
    pub fn digest(self, position: Position, kind: TypeHash) -> i128 {
        if self.is_backfilled() {
            0
        } else {
            (self.0 ^ (position.0 << TypeHash::BITS | u64::from(kind.0))).into()
        }
    }
}

/// 24 bits that stand for a type's name and version in the index, so that a reader of one type
/// need not fetch the other events of a tag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TypeHash(pub u32);

impl TypeHash {
    pub const BITS: u32 = 24;

    #[inline]
    pub fn of(name: impl AsRef<[u8]>, version: u32) -> Self {
        Self(u32::from(xxh3_64(name.as_ref()) as u16) << 8 | u32::from(version as u8))
    }
}

/// The kinds that a clause wants. None at all means any.
#[derive(Debug, Clone, Default)]
pub(crate) struct TypeFilter {
    /// The bits that count.
    pub mask: u32,
    pub wanted: SmallVec<[TypeHash; 4]>,
}

impl TypeFilter {
    /// These types, in any version.
    pub fn named<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self { mask: !0xff, wanted: names.map(|name| TypeHash::of(name, 0)).collect() }
    }

    pub fn exactly(name: &str, version: u32) -> Self {
        Self { mask: !0, wanted: [TypeHash::of(name, version)].into_iter().collect() }
    }

    #[inline]
    pub fn admit(&self, kind: TypeHash) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&TypeHash(kind.0 & self.mask))
    }
}

/// The events in `span` that are listed under all of `terms`, of which there is at least one.
#[derive(Debug, Clone)]
pub(crate) struct Clause {
    pub terms: SmallVec<[Term; 2]>,
    pub kinds: TypeFilter,
    pub span: Span,
}

impl Clause {
    /// Whether a record has all the terms. Backfilled ones it never has.
    pub fn lists(&self, record: &Record<'_>) -> bool {
        self.terms.iter().all(|term| Term::all_of(record).any(|own| own == *term))
    }

    /// Adds itself to `clauses`. One that differs only in its kinds takes those on, to save a search.
    pub fn join(self, clauses: &mut Vec<Self>) {
        let is_twin = |other: &&mut Self| {
            (&other.terms, other.span, other.kinds.mask)
                == (&self.terms, self.span, self.kinds.mask)
                && !(other.kinds.wanted.is_empty() || self.kinds.wanted.is_empty())
        };
        match clauses.iter_mut().find(is_twin) {
            Some(twin) => twin.kinds.wanted.extend(self.kinds.wanted),
            None => clauses.push(self),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Scan {
    /// Any of these, or with `None` every event.
    pub clauses: Option<Arc<[Clause]>>,
    pub span: Span,
    pub backwards: bool,
    /// The most records in the page; at least 1.
    pub limit: usize,
    /// Asks for a page that goes on, past its limits, to the end of an append. A store may decline.
    pub whole_appends: bool,
    /// Whether this goes on from a full page.
    pub is_long: bool,
    /// Whether records that no clause lists do no harm, where they are quicker to give than to skip.
    pub may_sweep: bool,
}

impl Scan {
    pub const PAGE_RECORDS: usize = 8192;
    /// A page ends with the record that takes it past this size.
    pub const PAGE_BYTES: usize = 1 << 20;

    pub fn everything(span: Span) -> Self {
        Self {
            clauses: None,
            span,
            backwards: false,
            limit: Self::PAGE_RECORDS,
            whole_appends: false,
            is_long: false,
            may_sweep: false,
        }
    }

    /// Makes a page of the records that `source` adds, in scan order, until it is told to stop.
    #[inline]
    pub fn fill(&self, source: impl FnOnce(&mut PageBuilder<'_>) -> Result<()>) -> Result<Page> {
        let records = Vec::with_capacity(if self.is_long { self.limit } else { 0 });
        let mut page = PageBuilder { scan: self, records, bytes: 0, end: None, rest: None };
        source(&mut page)?;
        let rest = page.rest.unwrap_or(Span { after: self.span.until, ..self.span });
        Ok(Page { records: page.records, rest })
    }

    /// As [`Scan::fill`], from records that are at hand.
    #[cfg(feature = "postgres")]
    pub fn take(&self, records: impl Iterator<Item = Result<Stored>>) -> Result<Page> {
        use itertools::Itertools;
        self.fill(|page| {
            records.process_results(|mut records| _ = records.all(|record| page.add(record)))
        })
    }
}

/// A page that is being made.
pub(crate) struct PageBuilder<'a> {
    scan: &'a Scan,
    pub records: Vec<Stored>,
    bytes: usize,
    /// Known once the page is full.
    end: Option<Position>,
    rest: Option<Span>,
}

impl PageBuilder<'_> {
    /// False once the page takes no more.
    #[inline(always)]
    pub fn add(&mut self, record: Stored) -> bool {
        self.bytes += record.bytes.len();
        self.records.push(record);
        (self.records.len() < self.scan.limit && self.bytes < Scan::PAGE_BYTES) || self.goes_on()
    }

    #[cold]
    fn goes_on(&mut self) -> bool {
        let Scan { span, backwards, whole_appends, .. } = *self.scan;
        let Some(last) = self.records.last() else { return true };
        // A record that is malformed fails when it is read.
        let append_end = || (whole_appends && !backwards).then(|| last.append_end().ok()).flatten();
        let end = *self.end.get_or_insert_with(|| append_end().unwrap_or(last.position));
        self.rest = (last.position >= end).then(|| span.past(end, backwards));
        self.records.pop_if(|last| last.position > end);
        self.rest.is_none()
    }
}

#[derive(Debug)]
pub(crate) struct Page {
    /// In the order of the scan.
    pub records: Vec<Stored>,
    /// The part of the span that has not been scanned yet.
    pub rest: Span,
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use jiff::Timestamp;
    use smallvec::smallvec;

    use super::*;
    use crate::raw::{Event, Origin};

    fn span(after: u64, until: u64) -> Span {
        Span { after: Position(after), until: Position(until) }
    }

    /// Indexes hold these hashes. If this fails, mend the code and leave the expected values alone.
    #[test]
    fn the_hashes_are_pinned() {
        assert_eq!(Term::tag(b"shop:1"), Term(0x5adc403ee99341c1));
        assert_eq!(Term::name("Sold"), Term(0xd6e225c9b19a39a));
        assert_eq!(Term::correlation("order-7"), Term(0x13a98a51301cdc84));
        assert_eq!(Term::backfilled(42, b"shop:1"), Term(0xb8d4fe80b82c839b));
        assert_eq!(TypeHash::of("Sold", 3), TypeHash(0x5c6503));
        assert_eq!(TypeHash::of("Sold", 259), TypeHash::of("Sold", 3));
        assert_eq!(Term(0xff).digest(Position(2), TypeHash(0x0f)), 0x0200_00f0);
        assert_eq!(Term::backfilled(42, b"shop:1").digest(Position(2), TypeHash(0x0f)), 0);
    }

    #[test]
    fn a_filter_admits_any_version_or_just_one() {
        let hashes = [TypeHash::of("Sold", 1), TypeHash::of("Sold", 2), TypeHash::of("Paid", 1)];
        let admitted = |filter: TypeFilter| hashes.map(|hash| filter.admit(hash));
        assert_eq!(admitted(TypeFilter::default()), [true, true, true]);
        assert_eq!(admitted(TypeFilter::named(["Sold"].into_iter())), [true, true, false]);
        assert_eq!(admitted(TypeFilter::exactly("Sold", 2)), [false, true, false]);
    }

    #[test]
    fn only_clauses_that_differ_in_types_alone_are_joined() {
        let mut clauses = Vec::new();
        for (term, names) in [(1, &["A"][..]), (1, &["B"]), (2, &["A"]), (1, &[])] {
            let kinds = TypeFilter::named(names.iter().copied());
            Clause { terms: smallvec![Term(term)], kinds, span: Span::ALL }.join(&mut clauses);
        }
        assert!(clauses.iter().map(|clause| clause.kinds.wanted.len()).eq([2, 1, 0]));
    }

    /// Fills a page from a log of two appends, at positions 1 to 3 and 4 to 6.
    fn fill(scan: Scan, candidates: &[u64], payload_bytes: usize) -> (Vec<u64>, Span) {
        let events = vec![Event::new("Sold", vec![0; payload_bytes]); 3];
        let mut log = Vec::new();
        for after in [0, 3].map(Position) {
            let time = Timestamp::UNIX_EPOCH;
            log.extend(Stored::append(
                &events,
                after,
                time,
                &Origin::default(),
                &mut BytesMut::new(),
            ));
        }
        let page = scan.fill(|page| {
            for position in candidates {
                if !page.add(log[*position as usize - 1].clone()) {
                    break;
                }
            }
            Ok(())
        });
        let page = page.unwrap();
        (page.records.iter().map(|stored| stored.position.0).collect(), page.rest)
    }

    #[test]
    fn a_page_that_does_not_fill_ends_the_scan() {
        assert_eq!(fill(Scan::everything(span(0, 6)), &[2, 4], 0), (vec![2, 4], span(6, 6)));
    }

    #[test]
    fn a_page_ends_at_its_limit_of_records_or_bytes() {
        let scan = Scan::everything(span(0, 6));
        assert_eq!(
            fill(Scan { limit: 2, ..scan.clone() }, &[1, 2, 3], 0),
            (vec![1, 2], span(2, 6))
        );
        assert_eq!(fill(scan, &[1, 2, 3], Scan::PAGE_BYTES / 2), (vec![1, 2], span(2, 6)));
    }

    #[test]
    fn a_full_page_goes_on_to_the_end_of_its_append_but_only_forwards() {
        let scan = Scan { limit: 1, whole_appends: true, ..Scan::everything(span(0, 6)) };
        assert_eq!(fill(scan.clone(), &[1, 2, 3, 4], 0), (vec![1, 2, 3], span(3, 6)));
        assert_eq!(fill(scan.clone(), &[1, 2, 5], 0), (vec![1, 2], span(3, 6)));
        assert_eq!(fill(Scan { backwards: true, ..scan }, &[5, 4], 0), (vec![5], span(0, 4)));
    }
}
