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
    pub fn name(name: &str) -> Self {
        Self(!xxh3_64(name.as_bytes()) & !Self::BACKFILLED)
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
    pub fn digest(self, position: Position, kind: Kind) -> i128 {
        if self.is_backfilled() {
            0
        } else {
            (self.0 ^ (position.0 << Kind::BITS | u64::from(kind.0))).into()
        }
    }
}

/// 24 bits that stand for a type's name and version in the index, so that a reader of one type
/// need not fetch the other events of a tag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Kind(pub u32);

impl Kind {
    pub const BITS: u32 = 24;

    #[inline]
    pub fn of(name: &str, version: u32) -> Self {
        Self(u32::from(xxh3_64(name.as_bytes()) as u16) << 8 | u32::from(version as u8))
    }
}

/// The kinds that a clause wants. None at all means any.
#[derive(Debug, Clone, Default)]
pub(crate) struct Kinds {
    /// The bits that count.
    pub mask: u32,
    pub wanted: SmallVec<[Kind; 4]>,
}

impl Kinds {
    /// These types, in any version.
    pub fn named<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self { mask: !0xff, wanted: names.map(|name| Kind::of(name, 0)).collect() }
    }

    pub fn exactly(name: &str, version: u32) -> Self {
        Self { mask: !0, wanted: [Kind::of(name, version)].into_iter().collect() }
    }

    #[inline]
    pub fn admit(&self, kind: Kind) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&Kind(kind.0 & self.mask))
    }
}

/// The events in `span` that are listed under all of `terms`, of which there is at least one.
#[derive(Debug, Clone)]
pub(crate) struct Clause {
    pub terms: SmallVec<[Term; 2]>,
    pub kinds: Kinds,
    pub span: Span,
}

impl Clause {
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
        }
    }

    /// Every position of the span, in scan order.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let mut all = self.span.after.0.saturating_add(1)..=self.span.until.0;
        std::iter::from_fn(move || if self.backwards { all.next_back() } else { all.next() })
            .map(Position)
    }

    /// Makes a page of the records that `next` gives, in scan order, until there are no more.
    #[inline]
    pub fn fill(&self, mut next: impl FnMut() -> Result<Option<Stored>>) -> Result<Page> {
        let (mut records, mut bytes, mut end) = (Vec::new(), 0, None);
        while let Some(record) = next()? {
            if let Some(end) = end.filter(|end| record.position > *end) {
                return Ok(Page { records, rest: self.span.past(end, false) });
            }
            bytes += record.bytes.len();
            let (position, is_full) =
                (record.position, records.len() + 1 >= self.limit || bytes >= Self::PAGE_BYTES);
            if is_full && end.is_none() && self.whole_appends && !self.backwards {
                end = Some(record.append_end()?);
            }
            records.push(record);
            if is_full && end.is_none_or(|end| end == position) {
                return Ok(Page { records, rest: self.span.past(position, self.backwards) });
            }
        }
        Ok(Page { records, rest: Span { after: self.span.until, ..self.span } })
    }
}

#[derive(Debug)]
pub(crate) struct Page {
    /// In the order of the scan.
    pub records: Vec<Stored>,
    /// The part of the span that has not been scanned yet.
    pub rest: Span,
}
