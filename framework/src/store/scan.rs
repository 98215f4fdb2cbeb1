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
