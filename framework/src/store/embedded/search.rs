//! Answering a scan: merging the positions of its clauses, and filling a page with their records.
//!
//! The page is in scan order, and holds a record once however many clauses match it. If nearly
//! every record matches and the scan allows it, the search leaves the index and sweeps the log
//! instead.

use std::collections::binary_heap::{BinaryHeap, PeekMut};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::clause_walk::{ClauseWalk, WalkStep};
use super::cursor::PostingSource;
use super::disk::Disk;
use super::fetch::RecordFetcher;
use super::inline_read::Deadline;
use super::memory::Memory;
use crate::error::Result;
use crate::raw::{Span, Stored};
use crate::store::{Clause, LogPage, PageBuilder, Scan};

/// A page's first this many records decide whether to sweep. A larger sample is misled less often,
/// and pays for the index for longer. Sweeping is for replays, as in `replay`.
const SWEEP_SAMPLE: usize = 128;
/// The most other records that may lie among the sample. With more, sweeping would hand the reader
/// too many records to discard.
const SWEEP_MAX_SKIPPED: u64 = 32;

pub(super) fn read_page(
    memory: &RwLock<Memory>,
    disk: &Disk,
    scan: &Scan,
    deadline: Deadline,
) -> Result<LogPage> {
    let source = PostingSource { memory, scan, deadline };
    let mut fetcher = RecordFetcher::new(disk, memory, deadline);
    scan.fill(|page| {
        let to_sweep = match &scan.clauses {
            Some(clauses) => add_matches(source, clauses, &mut fetcher, page)?,
            None => Some(scan.span),
        };
        if let Some(span) = to_sweep {
            fetcher.sweep(span, scan.backwards, page)?;
        }
        Ok(())
    })
}

/// Adds the records that the clauses list. If that proves to be nearly every record, it stops and
/// returns the span that is left to sweep.
fn add_matches<'a>(
    source: PostingSource<'a>,
    clauses: &'a [Clause],
    fetcher: &mut RecordFetcher<'_>,
    page: &mut PageBuilder<'_>,
) -> Result<Option<Span>> {
    let Scan { span, backwards, may_sweep, .. } = *source.scan;
    let mut walks: SmallVec<[_; 1]> =
        clauses.iter().map(|clause| ClauseWalk::new(source, clause)).collect();
    let mut heap = BinaryHeap::new();
    for (index, walk) in walks.iter_mut().enumerate() {
        if let Some(step) = walk.step()? {
            heap.push(RankedStep::new(step, index, backwards));
        }
    }
    while let Some(mut first) = heap.peek_mut() {
        let WalkStep { position, is_match } = first.step;
        let walk = &mut walks[first.walk];
        let copy = walk.take_copy();
        if is_match && page.records.last().is_none_or(|last| last.position != position) {
            let takes_more = match copy {
                Some(bytes) => page.add(Stored { position, bytes }),
                None => fetcher.add(position, page)?,
            };
            if !takes_more {
                break;
            }
            if may_sweep && is_dense_sample(&page.records) {
                return Ok(Some(span.past(position, backwards)));
            }
        }
        if let Some(next) = walk.step()? {
            *first = RankedStep::new(next, first.walk, backwards);
        } else {
            PeekMut::pop(first);
        }
    }
    Ok(None)
}

/// Whether the records are exactly a sample, and lie close enough together for a sweep.
#[inline]
fn is_dense_sample(records: &[Stored]) -> bool {
    if records.len() != SWEEP_SAMPLE {
        return false;
    }
    let distance = records[0].position.0.abs_diff(records[SWEEP_SAMPLE - 1].position.0);
    distance < SWEEP_SAMPLE as u64 + SWEEP_MAX_SKIPPED
}

/// A walk's latest step in the heap. The heap gives its largest entry first, so the step that comes
/// first in scan order has the highest rank.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankedStep {
    rank: u64,
    step: WalkStep,
    /// The index of the walk.
    walk: usize,
}

impl RankedStep {
    #[inline]
    fn new(step: WalkStep, walk: usize, backwards: bool) -> Self {
        let rank = if backwards { step.position.0 } else { u64::MAX - step.position.0 };
        Self { rank, step, walk }
    }
}
