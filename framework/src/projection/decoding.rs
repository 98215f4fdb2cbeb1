//! Pages of the log that several folds share, and the events that are decoded from them.
//!
//! The first fold to need a part of a page decodes it, and leaves the events with the page. Every
//! other fold with the same event type and query gets references to those.

use std::any::{Any, TypeId};
use std::ops::{self, ControlFlow, Range};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::{Either, Itertools};
use parking_lot::Mutex;

use crate::actor::Offloader;
use crate::error::{Error, Result, drop_guarded};
use crate::event::{Event, Types};
use crate::raw::{Position, Query, Recorded, Stored};

pub(super) struct Decoded<E> {
    pub event: E,
    pub recorded: Recorded,
    /// How many parts of its record come before it.
    part: u32,
    pub record_bytes: u32,
}

impl<E> Decoded<E> {
    pub fn position(&self) -> Position {
        self.recorded.position()
    }

    /// It rises along the log, also within a split event.
    pub fn order(&self) -> (Position, u32) {
        (self.position(), self.part)
    }

    /// The same event in another form.
    pub fn with<F>(&self, event: F) -> Decoded<F> {
        let Self { part, record_bytes, .. } = *self;
        Decoded { event, recorded: self.recorded.clone(), part, record_bytes }
    }
}

pub(super) struct DecodedList<E>(pub Vec<Decoded<E>>);

impl<E> Drop for DecodedList<E> {
    fn drop(&mut self) {
        drop_guarded(std::mem::take(&mut self.0));
    }
}

/// Events in log order, as slices of shared lists.
pub(super) struct Events<E>(Vec<(Arc<DecodedList<E>>, Range<usize>)>);

/// Where one of some [`Events`] is: its slice, and its index in that slice's list.
pub(super) type EventPlace = (usize, usize);

impl<E> Events<E> {
    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, indices)| indices.len()).sum()
    }

    /// It borrows nothing, so a loop over it can move to another thread.
    pub fn places(&self) -> impl Iterator<Item = EventPlace> + Send + use<E> {
        let slices: Vec<_> = self.0.iter().map(|(_, indices)| indices.clone()).collect();
        let places = |(slice, indices): (_, Range<_>)| indices.map(move |index| (slice, index));
        slices.into_iter().enumerate().flat_map(places)
    }

    /// The event at a place, and those behind it in the same list.
    pub fn slice_from(&self, (slice, index): EventPlace) -> &[Decoded<E>] {
        let (list, indices) = &self.0[slice];
        &list.0[index..indices.end]
    }

    pub fn share(&self, (slice, index): EventPlace) -> (Arc<DecodedList<E>>, usize) {
        (self.0[slice].0.clone(), index)
    }

    pub fn without(self, position: Position) -> Self {
        let mut kept = Self(Vec::new());
        for (list, indices) in self.0 {
            let Range { start, end } = list.indices_between(position, position);
            kept.push(&list, indices.start..indices.end.min(start));
            kept.push(&list, indices.start.max(end)..indices.end);
        }
        kept
    }

    fn push(&mut self, list: &Arc<DecodedList<E>>, indices: Range<usize>) {
        if !indices.is_empty() {
            self.0.push((list.clone(), indices));
        }
    }
}

impl<E> DecodedList<E> {
    fn indices_between(&self, first: Position, last: Position) -> Range<usize> {
        let start = self.0.partition_point(|event| event.position() < first);
        start..self.0.partition_point(|event| event.position() <= last)
    }
}

impl<E> Clone for Events<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> From<Vec<Decoded<E>>> for Events<E> {
    fn from(list: Vec<Decoded<E>>) -> Self {
        let mut events = Self(Vec::new());
        let indices = 0..list.len();
        events.push(&Arc::new(DecodedList(list)), indices);
        events
    }
}

impl<E> ops::Index<EventPlace> for Events<E> {
    type Output = Decoded<E>;

    #[inline]
    fn index(&self, (slice, index): EventPlace) -> &Decoded<E> {
        &self.0[slice].0.0[index]
    }
}

pub(super) struct SharedPage {
    /// What it was read for.
    query: Arc<Query>,
    /// The event type of each table that it was read for.
    readers: Vec<TypeId>,
    pub records: Arc<Vec<Stored>>,
    /// The size of those.
    pub bytes: usize,
    /// It has all candidates up to here.
    pub end: Position,
    record_types: OnceLock<RecordTypes>,
    decoded: Mutex<Vec<(Arc<Query>, AnyDecodedRanges)>>,
}

/// The [`DecodedRanges`] of some event type.
type AnyDecodedRanges = Arc<dyn Any + Send + Sync>;

/// Indices of records in a page.
type Candidates = Either<Range<usize>, std::vec::IntoIter<usize>>;

/// The stored type of each record of a page, so that a fold need not parse those of others.
struct RecordTypes {
    distinct: Vec<(Vec<u8>, u32)>,
    /// Indices into `distinct`. `None` for a record that is damaged.
    by_record: Vec<Option<u32>>,
}

/// What has been decoded of a page, from its start on and without gaps.
type DecodedRanges<E> = tokio::sync::Mutex<Vec<DecodedRange<E>>>;

struct DecodedRange<E> {
    records: Range<usize>,
    events: Arc<DecodedList<E>>,
    failures: Vec<(Position, Error)>,
    time: Duration,
}

impl SharedPage {
    pub fn new(
        query: Arc<Query>,
        readers: Vec<TypeId>,
        records: Arc<Vec<Stored>>,
        end: Position,
    ) -> Self {
        Self {
            query,
            readers,
            bytes: records.iter().map(|stored| stored.bytes.len()).sum(),
            records,
            end,
            record_types: OnceLock::new(),
            decoded: Mutex::default(),
        }
    }

    pub fn has_several_readers<E: Event>(&self) -> bool {
        self.readers.iter().filter(|reader| **reader == TypeId::of::<E>()).count() > 1
    }

    fn ranges<E: Event>(&self, query: &Arc<Query>) -> Arc<DecodedRanges<E>> {
        let mut decoded = self.decoded.lock();
        let mut of_query = decoded.iter().filter(|(other, _)| other == query);
        of_query.find_map(|(_, ranges)| ranges.clone().downcast().ok()).unwrap_or_else(|| {
            let ranges = Arc::new(DecodedRanges::<E>::default());
            decoded.push((query.clone(), ranges.clone()));
            ranges
        })
    }

    /// The records that a query may match. An upcaster that fails must not stop a fold which has no
    /// need of it.
    pub fn candidates(&self, records: Range<usize>, types: &Types, query: &Query) -> Candidates {
        if *self.query == *query {
            return Either::Left(records);
        }
        let RecordTypes { distinct, by_record } =
            self.record_types.get_or_init(|| RecordTypes::of(&self.records));
        let may_match = |(name, version): &(Vec<u8>, u32)| types.may_match(name, *version, query);
        let is_wanted: Vec<_> = distinct.iter().map(may_match).collect();
        let wanted =
            records.filter(|index| by_record[*index].is_none_or(|ty| is_wanted[ty as usize]));
        Either::Right(wanted.collect_vec().into_iter())
    }

    async fn decode<E: Event>(
        &self,
        records: Range<usize>,
        types: &Arc<Types>,
        query: &Arc<Query>,
        offloader: &mut Offloader,
    ) -> Result<DecodedRange<E>> {
        let candidates = self.candidates(records.clone(), types, query);
        let decoded = (DecodedList(Vec::with_capacity(candidates.len())), Vec::new());
        let page = self.records.clone();
        let types = types.clone();
        let query = query.clone();
        // It goes on after a failure, since a fold may have been told to skip that record.
        let add = move |(events, failures): &mut (DecodedList<E>, Vec<_>), index: usize| {
            let stored = &page[index];
            if let Err(error) = decode_record(stored, &types, &query, &mut events.0) {
                failures.push((stored.position, error));
            }
            ControlFlow::<()>::Continue(())
        };
        let ((events, failures), _) = offloader.fold(candidates, decoded, add).await?;
        Ok(DecodedRange {
            records,
            events: Arc::new(events),
            failures,
            time: offloader.take_busy_time(),
        })
    }
}

#[inline]
fn decode_record<E: Event>(
    stored: &Stored,
    types: &Types,
    query: &Query,
    out: &mut Vec<Decoded<E>>,
) -> Result<()> {
    let record_bytes = stored.bytes.len() as u32;
    let mut parts = 0;
    types.visit(stored, |part| {
        if part.matches(query)
            && let Some(event) = part.decode()?
        {
            out.push(Decoded { event, recorded: part.recorded()?, part: parts, record_bytes });
        }
        parts += 1;
        Ok(())
    })
}

impl RecordTypes {
    fn of(records: &[Stored]) -> Self {
        let mut distinct = IndexSet::<_, RandomState>::default();
        let parsed = records.iter().map(|stored| stored.record().ok());
        let by_record = parsed
            .map(|record| record.map(|it| distinct.insert_full((it.name, it.version)).0 as u32))
            .collect();
        let distinct = distinct.iter().map(|(name, version)| (name.to_vec(), *version)).collect();
        Self { distinct, by_record }
    }
}

/// Whole appends that a fold takes on together. They can lie in several pages.
#[derive(Default)]
pub(super) struct SharedStretch(pub Vec<(Arc<SharedPage>, Range<usize>)>);

pub(super) struct DecodedStretch<E> {
    pub events: Events<E>,
    /// The records that cannot be read, in order.
    pub failures: Vec<(Position, Error)>,
    pub time: Duration,
}

impl SharedStretch {
    /// About the size of its records.
    pub fn bytes(&self) -> usize {
        let share = |(page, records): &(Arc<SharedPage>, Range<usize>)| {
            page.bytes * records.len() / page.records.len().max(1)
        };
        self.0.iter().map(share).sum()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, records)| records.len()).sum()
    }

    pub async fn decode<E: Event>(
        &self,
        types: &Arc<Types>,
        query: &Arc<Query>,
        offloader: &mut Offloader,
    ) -> Result<DecodedStretch<E>> {
        let mut decoded = DecodedStretch {
            events: Events(Vec::new()),
            failures: Vec::new(),
            time: Duration::ZERO,
        };
        for (page, wanted) in self.0.iter().filter(|(_, wanted)| !wanted.is_empty()) {
            let ranges = page.ranges::<E>(query);
            let mut ranges = ranges.lock().await;
            let done = ranges.last().map_or(0, |last| last.records.end);
            if done < wanted.end {
                ranges.push(page.decode(done..wanted.end, types, query, offloader).await?);
            }
            let positions =
                page.records[wanted.start].position..=page.records[wanted.end - 1].position;
            let first = ranges.partition_point(|range| range.records.end <= wanted.start);
            for range in ranges[first..].iter().take_while(|it| it.records.start < wanted.end) {
                let indices = range.events.indices_between(*positions.start(), *positions.end());
                let share = indices.len() as f64 / range.events.0.len().max(1) as f64;
                decoded.time += range.time.mul_f64(share);
                decoded.events.push(&range.events, indices);
                let failures = range.failures.iter().filter(|(at, _)| positions.contains(at));
                decoded.failures.extend(failures.cloned());
            }
        }
        Ok(decoded)
    }
}
