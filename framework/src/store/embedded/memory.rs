//! The newest part of the store, which readers reach without touching the disk.
//!
//! The tables, the memtable that is being flushed and the active memtable follow each other without
//! a gap. A flush moves the boundary in one step, under the write lock. So under the read lock,
//! each posting is in exactly one memtable or run.

use std::sync::Arc;

use bytes::Bytes;

use super::flush_marker::FlushMarker;
use super::index::run::{Run, Runs};
use super::memtable::Memtable;
use crate::raw::{Position, Span, Stored};
use crate::store::{StateKey, Term};

pub(super) struct Memory {
    /// Everything up to here is in the tables. `flushing` and then `active` hold the rest.
    pub flushed: FlushMarker,
    /// The index up to `flushed`.
    pub runs: Runs,
    /// Whether the compactor is writing a run.
    pub is_writing_run: bool,
    /// Whether its last try has failed, so that it is waiting before the next.
    pub is_compaction_put_off: bool,
    pub flushing: Option<Arc<Memtable>>,
    pub active: Memtable,
}

impl Memory {
    pub fn new(flushed: FlushMarker, runs: Runs, active: Memtable) -> Self {
        Self {
            flushed,
            runs,
            is_writing_run: false,
            is_compaction_put_off: false,
            flushing: None,
            active,
        }
    }

    /// The memtables, oldest first.
    pub fn memtables(&self) -> impl DoubleEndedIterator<Item = &Memtable> {
        self.flushing.as_deref().into_iter().chain([&self.active])
    }

    /// The number of the journal file that `active` stands for. While it stays the same, the tables
    /// gain nothing that was not already in memory.
    pub fn active_journal(&self) -> u64 {
        self.flushed.journal + self.memtables().count() as u64
    }

    pub fn is_flush_due(&self) -> bool {
        self.active.is_full()
    }

    /// Whether a flush or a compaction is writing tables, behind which a sync could have to wait.
    pub fn is_writing_tables(&self) -> bool {
        self.flushing.is_some() || self.is_writing_run
    }

    /// Replaces the active memtable with an empty one. The full one then waits to be flushed.
    pub fn begin_flush(&mut self) {
        let next = self.active.successor();
        let full = std::mem::replace(&mut self.active, next);
        self.flushing = Some(Arc::new(full));
    }

    /// Lets readers find the flushed memtable's content in the tables and in `run`.
    pub fn end_flush(&mut self, flushed: FlushMarker, run: Arc<Run>) {
        self.flushed = flushed;
        self.flushing = None;
        self.runs.push(run);
    }

    /// Whether all events and postings of a span are in the memtables.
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

    /// True only if no event in `span` has the term.
    pub fn surely_lacks(&self, term: Term, span: Span) -> bool {
        // An open store has at least one run. A closed one has dropped them, and can rule nothing
        // out.
        !self.runs.is_empty()
            && self.memtables().all(|memtable| memtable.postings.list(term, span).is_empty())
            && self.runs_with(term, span).next().is_none()
    }

    /// What a key holds: `Some(None)` if it is surely absent, and `None` if only the tables can
    /// say.
    pub fn value(&self, key: &StateKey) -> Option<Option<Bytes>> {
        for memtable in self.memtables().rev() {
            if let Some(value) = memtable.state.get(key) {
                return Some(value.clone());
            }
        }
        let tables_are_empty = self.flushed.journal == FlushMarker::INITIAL.journal;
        if tables_are_empty { Some(None) } else { None }
    }
}
