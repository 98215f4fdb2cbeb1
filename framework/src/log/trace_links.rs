//! Linking the span of a group's job to the span of the decision that caused it.
//!
//! `tracing` can link only to a span that is still open. So a decision's span is kept here for each
//! of its events that a group will deliver, until that job begins. Nothing is stored: a job on
//! another node, or after a restart, finds no span, and is matched by its position instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use crate::event::Types;
use crate::raw::{EventId, Query, Recorded, Stored};

/// A kept span delays the export of its trace, so one whose job has not begun by then is let go.
const MAX_AGE: Duration = Duration::from_secs(5);

/// The most spans that are kept for one group: four times its default window.
const MAX_SPANS: usize = 4096;

/// The kept spans of all groups of an app.
#[derive(Default)]
pub(crate) struct TraceLinks {
    groups: RwLock<Vec<(Query, Arc<CauseSpans>)>>,
}

/// The kept spans of one group.
#[derive(Default)]
pub(crate) struct CauseSpans(Mutex<BTreeMap<EventId, CauseSpan>>);

struct CauseSpan {
    span: tracing::Span,
    /// The event's recorded time. If its commit fails, another event gets the same position.
    recorded: Timestamp,
    kept_since: Instant,
}

impl TraceLinks {
    /// Begins to keep the spans of decisions whose events match a group's query.
    pub fn keep_for(&self, query: &Query) -> Arc<CauseSpans> {
        let spans = Arc::<CauseSpans>::default();
        self.groups.write().push((query.clone(), spans.clone()));
        spans
    }

    /// Takes a decision's records, before they are committed.
    #[inline]
    pub fn offer(&self, types: &Types, records: &[Stored], decision: &tracing::Span) {
        if decision.is_disabled() {
            return;
        }
        for (query, spans) in &*self.groups.read() {
            for stored in records {
                // An event that cannot be read is reported by its group.
                let _ = types.visit(stored, |part| {
                    if part.matches(query) {
                        spans.keep(&part.recorded()?, decision);
                    }
                    Ok(())
                });
            }
        }
    }

    /// Lets go of the spans that have been kept for too long.
    pub fn expire(&self) {
        self.release(MAX_AGE);
    }

    /// Lets go of all spans, so that a service can export them before it exits.
    pub fn clear(&self) {
        self.release(Duration::ZERO);
    }

    fn release(&self, age: Duration) {
        for (_, spans) in &*self.groups.read() {
            let is_old = |_: &EventId, cause: &mut CauseSpan| cause.kept_since.elapsed() >= age;
            let old: Vec<_> = spans.0.lock().extract_if(.., is_old).collect();
            // Closing a span can export it. That must not happen under a lock that decisions need.
            drop(old);
        }
    }
}

impl CauseSpans {
    fn keep(&self, event: &Recorded, decision: &tracing::Span) {
        let mut spans = self.0.lock();
        if spans.len() < MAX_SPANS {
            let span = decision.clone();
            let cause = CauseSpan { span, recorded: event.time(), kept_since: Instant::now() };
            spans.insert(event.id(), cause);
        }
    }

    /// Makes a job's span follow from the decision that stored its event, if that span is kept.
    pub fn link(&self, job: &tracing::Span, event: &Recorded) {
        if job.is_disabled() {
            return;
        }
        let cause = self.0.lock().remove(&event.id());
        if let Some(cause) = cause
            && cause.recorded == event.time()
        {
            job.follows_from(&cause.span);
        }
    }
}
