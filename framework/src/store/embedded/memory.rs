//! The newest part of the store, which readers reach without touching the disk.

use std::sync::Arc;

use bytes::Bytes;

use super::index::{Run, Runs};
use super::memtable::{FULL, Memtable};
use super::tables::FlushMarker;
use crate::raw::{Position, Span, Stored};
use crate::store::{StateKey, Term};

pub(super) struct Memory {
    /// All up to here is in fjall; `flushing` and then `active` hold the rest.
    pub flushed: FlushMarker,
    /// The index up to `flushed`.
    pub runs: Runs,
    /// Whether compaction is writing a run.
    pub is_rewriting: bool,
    pub flushing: Option<Arc<Memtable>>,
    pub active: Memtable,
}

impl Memory {
    /// Oldest first.
    pub fn memtables(&self) -> impl DoubleEndedIterator<Item = &Memtable> {
        self.flushing.as_deref().into_iter().chain([&self.active])
    }

    /// The number of the journal file that `active` stands for. While it stays the same, the tables
    /// gain nothing that was not in memory.
    pub fn number(&self) -> u64 {
        self.flushed.journal + self.memtables().count() as u64
    }

    /// Whether a flush is due.
    pub fn is_full(&self) -> bool {
        self.active.weight >= FULL
    }

    /// Whether no tables are being written, behind which a sync could wait, and none are due.
    pub fn is_calm(&self) -> bool {
        self.flushing.is_none() && !self.is_rewriting && !self.is_full()
    }

    /// Whether all events and postings of a span are here.
    pub fn covers(&self, span: Span) -> bool {
        self.flushed.head.position <= span.after
    }

    #[inline]
    pub fn record(&self, position: Position) -> Option<Stored> {
        self.memtables().find_map(|memtable| memtable.record(position))
    }

    /// The runs that may have postings of a term in `span`, oldest first.
    pub fn runs_with(&self, term: Term, span: Span) -> impl Iterator<Item = &Arc<Run>> {
        self.runs.iter().filter(move |run| run.may_hold(term, span))
    }

    pub fn lacks(&self, term: Term, span: Span) -> bool {
        // Only a closed store has no run.
        !self.runs.is_empty()
            && self.memtables().all(|memtable| memtable.postings.list(term, span).is_empty())
            && self.runs_with(term, span).next().is_none()
    }

    /// What a key holds, unless only the tables can say.
    pub fn value(&self, key: &StateKey) -> Option<Option<Bytes>> {
        let written = self.memtables().rev().find_map(|memtable| memtable.state.get(key).cloned());
        written.or((self.flushed.journal == 0).then_some(None))
    }
}
