//! The callers' side of the consistency actor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{counter, histogram};
use smallvec::SmallVec;
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};
use tracing::field::Empty;

use super::idempotency::{IdempotencyKey, Success, unchecked};
use super::job::{Job, Outcome, Reply, Typed};
use super::sequencer::{Consistency, Inbox, Message};
use super::{Context, Receipt, Task};
use crate::clock::Clock;
use crate::error::{Error, ExecuteError, Result, guarded};
use crate::log::Log;
use crate::raw::{Head, Origin, Position};
use crate::store::CommitError;
use crate::worker::ChildSpec;

const ACTOR: &str = "the consistency actor";

#[derive(Clone)]
pub(crate) struct Settings {
    pub clock: Clock,
    pub cache_bytes: u64,
    pub max_in_flight: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { clock: Clock::default(), cache_bytes: 128 << 20, max_in_flight: 4096 }
    }
}

/// What comes with a task.
#[derive(Default)]
pub(crate) struct Request {
    pub origin: Origin,
    pub claim: Option<Box<IdempotencyKey>>,
}

#[derive(Clone)]
pub(crate) struct DecisionHandle {
    log: Arc<Log>,
    inbox: Inbox,
    /// The back-pressure: each job holds one from before it is queued until it is answered.
    permits: Arc<Semaphore>,
    max_in_flight: u32,
}

impl<R> From<CommitError> for ExecuteError<R> {
    fn from(failure: CommitError) -> Self {
        match failure {
            CommitError::NotWritten(error) => Self::Failed(error),
            CommitError::Unknown(error) => Self::Unknown(error),
        }
    }
}

impl DecisionHandle {
    pub fn new(log: Arc<Log>, settings: Settings) -> (Self, ChildSpec) {
        let (inbox, messages) = mpsc::unbounded_channel();
        let messages = Arc::new(Mutex::new(messages));
        let max_in_flight = settings.max_in_flight;
        let permits = Arc::new(Semaphore::new(max_in_flight as usize));
        let decisions = Self { log: log.clone(), inbox: inbox.clone(), permits, max_in_flight };
        let actor =
            move || Consistency::new(log.clone(), &settings, inbox.clone(), messages.clone());
        (decisions, ChildSpec::new(ACTOR, actor))
    }

    pub async fn execute<T: Task>(
        &self,
        task: T,
        request: Request,
    ) -> Result<Receipt<T::Event>, ExecuteError<T::Refusal>> {
        let span = tracing::info_span!(
            "decision",
            decider = T::name(),
            models = Empty,
            position = Empty,
            outcome = Empty
        );
        let start = Instant::now();
        let closed = unchecked(Error::Closed, request.claim.is_some());
        let Ok(_permit) = self.permits.clone().acquire_owned().await else {
            return Err(closed.into());
        };
        let (reply, answer) = oneshot::channel();
        let job = Job {
            context: Context {
                now: Head::EMPTY.time,
                head: Position::ZERO,
                origin: request.origin,
            },
            claim: request.claim,
            span: span.clone(),
            pins: SmallVec::new(),
            _permit,
            work: Typed::new(task, reply),
        };
        self.inbox.send(Message::Job(Box::new(job))).map_err(|_| closed)?;
        let lost = |_| ExecuteError::Unknown(Error::store("the consistency actor stopped"));
        let Reply { task, verdict, outcome } = answer.await.map_err(lost)?;
        let receipt = |events, Success { end, .. }| Receipt {
            events,
            position: end.position,
            time: end.time,
        };
        let (label, result) = match (outcome, verdict) {
            (Outcome::Decided(success), Some(Ok(events))) => {
                ("accepted", Ok(receipt(events, success)))
            }
            (Outcome::Decided(_), Some(Err(refusal))) => {
                (T::REFUSED, Err(ExecuteError::Refused(refusal)))
            }
            (Outcome::Decided(_), None) => unreachable!("a job is decided by giving it a verdict"),
            (Outcome::Repeat(first, records), _) => {
                // The first attempt did write, so a failure here must not say that nothing was.
                let events = guarded(|| task.recall(&self.log.types, &records?))
                    .map_err(ExecuteError::Unknown);
                ("repeated", events.map(|events| receipt(events, first)))
            }
            (Outcome::Failed(CommitError::NotWritten(error)), _) => {
                ("failed", Err(ExecuteError::Failed(error)))
            }
            (Outcome::Failed(CommitError::Unknown(error)), _) => {
                ("unknown", Err(ExecuteError::Unknown(error)))
            }
        };
        counter!("bailiwick_decisions_total", "decider" => T::name(), "outcome" => label)
            .increment(1);
        histogram!("bailiwick_decision_seconds", "decider" => T::name()).record(start.elapsed());
        span.record("outcome", label)
            .record("position", result.as_ref().ok().map(|receipt| receipt.position.0));
        result
    }

    /// Waits until every call that came before has been answered, and turns later ones away.
    pub async fn drain(&self) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(60);
        let all =
            tokio::time::timeout(PATIENCE, self.permits.acquire_many(self.max_in_flight)).await;
        self.permits.close();
        all.map(drop).map_err(|_| Error::Stuck(vec![ACTOR.into()]))
    }
}
