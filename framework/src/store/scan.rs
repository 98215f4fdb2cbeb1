//! What the index knows, and how to ask it.
//!
//! The index lists each record under its [`Term`]s: its type's name, its tags and its correlation
//! id. One such entry is a **posting**, and holds the record's position and [`TypeHash`]. A
//! [`Scan`] asks a store for one [`LogPage`] of the records that some [`Clause`] lists.
//!
//! - Terms and type hashes are stored, so the way they are computed must never change.
//! - Hashes can collide, so a page holds only candidates. It may have records that do not match,
//!   but it omits none that do. The caller must ask the matcher.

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
    /// The top bit marks the terms that a backfill adds, which cannot be derived from a record.
    const BACKFILLED: u64 = 1 << 63;

    #[inline]
    pub fn tag(tag: &[u8]) -> Self {
        Self(xxh3_64(tag) & !Self::BACKFILLED)
    }

    /// The hash is inverted, so that a name and a tag with the same text are different terms.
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
        let name = Self::name(record.name);
        let correlation = record.correlation().map(Self::correlation);
        std::iter::once(name).chain(correlation).chain(record.tags().map(Self::tag))
    }

    /// A checksum of one posting, simple enough for SQL to compute too. Verifying compares its sum
    /// over the index with that over the log. A backfilled posting gives zero, because it cannot be
    /// derived from the log alone.
    #[inline]
    pub fn digest(self, position: Position, type_hash: TypeHash) -> i128 {
        if self.is_backfilled() {
            0
        } else {
            (self.0 ^ (position.0 << TypeHash::BITS | u64::from(type_hash.0))).into()
        }
    }
}

/// 24 bits that stand for a type's name and version in the index, so that a reader of one type
/// need not fetch the other events of a tag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TypeHash(pub u32);

impl TypeHash {
    pub const BITS: u32 = 24;
    /// The low byte holds that of the version. The two bytes above it come from the name's hash.
    const VERSION_MASK: u32 = 0xff;

    #[inline]
    pub fn of(name: impl AsRef<[u8]>, version: u32) -> Self {
        let name_hash = u32::from(xxh3_64(name.as_ref()) as u16);
        Self(name_hash << 8 | (version & Self::VERSION_MASK))
    }
}

/// The types that a clause wants. If `wanted` is empty, it admits every type.
#[derive(Debug, Clone, Default)]
pub(crate) struct TypeFilter {
    /// The bits of a [`TypeHash`] that are compared. Leaving out the version's admits any version.
    pub mask: u32,
    pub wanted: SmallVec<[TypeHash; 4]>,
}

impl TypeFilter {
    /// These types, in any version.
    pub fn named<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let wanted = names.map(|name| TypeHash::of(name, 0)).collect();
        Self { mask: !TypeHash::VERSION_MASK, wanted }
    }

    /// This type, in this version alone.
    pub fn exactly(name: &str, version: u32) -> Self {
        Self { mask: !0, wanted: [TypeHash::of(name, version)].into_iter().collect() }
    }

    #[inline]
    pub fn admit(&self, type_hash: TypeHash) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&TypeHash(type_hash.0 & self.mask))
    }
}

/// The events in `span` that are listed under all of `terms`, of which there is at least one.
#[derive(Debug, Clone)]
pub(crate) struct Clause {
    pub terms: SmallVec<[Term; 2]>,
    pub type_filter: TypeFilter,
    pub span: Span,
}

impl Clause {
    /// Whether an index would yield a record for this clause, wherever its span is.
    #[cfg(feature = "postgres")]
    pub fn yields(&self, record: &Record<'_>) -> bool {
        self.type_filter.admit(TypeHash::of(record.name, record.version)) && self.lists(record)
    }

    /// Whether a record has all the terms. It is false if any of them is a backfilled term, since
    /// those are not in the record.
    pub fn lists(&self, record: &Record<'_>) -> bool {
        self.terms.iter().all(|term| Term::all_of(record).any(|listed| listed == *term))
    }

    /// Adds this clause to `clauses`. If one of them differs only in its types, the two are merged,
    /// which saves a search of the index.
    pub fn join(self, clauses: &mut Vec<Self>) {
        match clauses.iter_mut().find(|other| self.can_merge_with(other)) {
            Some(other) => other.type_filter.wanted.extend(self.type_filter.wanted),
            None => clauses.push(self),
        }
    }

    fn can_merge_with(&self, other: &Self) -> bool {
        // An empty filter admits every type, and would stop doing so if types were added to it.
        let both_name_types =
            !self.type_filter.wanted.is_empty() && !other.type_filter.wanted.is_empty();
        both_name_types
            && self.terms == other.terms
            && self.span == other.span
            && self.type_filter.mask == other.type_filter.mask
    }
}

/// A request for one page of records.
#[derive(Debug, Clone)]
pub(crate) struct Scan {
    /// A record is a candidate if any of these lists it. With `None`, every record is.
    pub clauses: Option<Arc<[Clause]>>,
    pub span: Span,
    pub backwards: bool,
    /// The most records in the page; at least 1.
    pub limit: usize,
    /// Asks for a page that goes on, past its limits, to the end of an append. A store may decline.
    pub whole_appends: bool,
    /// Whether this continues an earlier page, and so is likely to fill its own.
    pub is_long: bool,
    /// Whether the store may also return records that no clause lists, where reading straight
    /// through the log is quicker than following the index.
    pub may_sweep: bool,
}

impl Scan {
    /// The largest `limit`. Larger pages spread the fixed cost of a read over more records, but
    /// take more memory and delay the first of them.
    pub const PAGE_RECORDS: usize = 8192;
    /// A page ends with the record that takes it to this size, which bounds its memory where
    /// records are large.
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
    pub fn fill(&self, source: impl FnOnce(&mut PageBuilder<'_>) -> Result<()>) -> Result<LogPage> {
        // A first page is often tiny, so room is reserved only for later ones.
        let capacity = if self.is_long { self.limit } else { 0 };
        let records = Vec::with_capacity(capacity);
        let mut page = PageBuilder { scan: self, records, bytes: 0, end: None, rest: None };
        source(&mut page)?;
        // If the page did not fill up, the source has run through the whole span.
        let rest = page.rest.unwrap_or(Span { after: self.span.until, ..self.span });
        Ok(LogPage { records: page.records, rest })
    }

    /// The position at which a page ends, given the record that has filled it.
    fn page_end(&self, last: &Stored) -> Position {
        if self.backwards || !self.whole_appends {
            return last.position;
        }
        // A malformed record is not reported here, because it fails when the caller reads it.
        last.append_end().unwrap_or(last.position)
    }

    /// As [`Scan::fill`], from records that are at hand.
    #[cfg(feature = "postgres")]
    pub fn take(&self, records: impl Iterator<Item = Result<Stored>>) -> Result<LogPage> {
        self.fill(|page| {
            for record in records {
                if !page.add(record?) {
                    break;
                }
            }
            Ok(())
        })
    }
}

/// A page that is being made.
pub(crate) struct PageBuilder<'a> {
    scan: &'a Scan,
    pub records: Vec<Stored>,
    bytes: usize,
    /// The last position that belongs in the page. It is fixed when a limit is first reached.
    end: Option<Position>,
    /// What is left to scan. It is set once the page has reached `end`.
    rest: Option<Span>,
}

impl PageBuilder<'_> {
    /// Offers the next record of the scan. Returns whether the page wants another.
    #[inline(always)]
    pub fn add(&mut self, record: Stored) -> bool {
        self.bytes += record.bytes.len();
        self.records.push(record);
        let has_room = self.records.len() < self.scan.limit && self.bytes < Scan::PAGE_BYTES;
        has_room || self.continues_past_limit()
    }

    /// Whether a full page needs more records to finish its append. If not, this closes the page.
    #[cold]
    fn continues_past_limit(&mut self) -> bool {
        let Some(last) = self.records.last() else { return true };
        let end = *self.end.get_or_insert_with(|| self.scan.page_end(last));
        if last.position < end {
            return true;
        }
        if last.position > end {
            // The append had no more candidates, and this record belongs to the next page.
            self.records.pop();
        }
        self.rest = Some(self.scan.span.past(end, self.scan.backwards));
        false
    }
}

#[derive(Debug)]
pub(crate) struct LogPage {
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
            let type_filter = TypeFilter::named(names.iter().copied());
            Clause { terms: smallvec![Term(term)], type_filter, span: Span::ALL }
                .join(&mut clauses);
        }
        assert!(clauses.iter().map(|clause| clause.type_filter.wanted.len()).eq([2, 1, 0]));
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
