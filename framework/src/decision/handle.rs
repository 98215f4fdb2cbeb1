//! The callers' side of the consistency actor. All of this runs on the caller's own task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tokio::sync::{Semaphore, oneshot};
use tracing::field::Empty;

use super::append::Append;
use super::batch::Caller;
use super::command::Command;
use super::decider::Receipt;
use super::idempotency::IdempotencyKey;
use super::job::{Job, failure_before_check};
use super::model::Evolve;
use super::queue::{JobSender, job_queue};
use super::replay::{LoadPermits, fold_afresh};
use super::sequencer::{self, ConsistencyActor, Settings};
use super::task::{self, Answer, ReadModel, Reply, Task};
use super::watchdog::Watchdog;
use crate::actor::ChildSpec;
use crate::error::{Error, ExecuteError, Result, guarded};
use crate::event::canonical::OptionalFields;
use crate::log::Log;
use crate::raw::{self, Conflict, Origin, Position};
use crate::real_time;
use crate::store::CommitError;
use crate::telemetry;

/// How long a shutdown waits for the commands that are under way.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Digests a command, to tell a repeat from another command under the same key.
pub(crate) type CommandDigest<C> = fn(&C, OptionalFields) -> Result<u128>;

#[derive(Clone)]
pub(crate) struct DecisionHandle {
    log: Arc<Log>,
    queue: JobSender,
    /// The back-pressure: each job holds a permit from before it is queued until it is answered.
    permits: Arc<Semaphore>,
    max_in_flight: u32,
    load_permits: Arc<LoadPermits>,
    watchdog: Arc<Watchdog>,
}

impl DecisionHandle {
    /// Also returns the actor, for the supervisor to start.
    pub fn new(log: Arc<Log>, settings: Settings) -> Result<(Self, ChildSpec)> {
        let (sender, receiver) = job_queue();
        let handle = Self {
            log: log.clone(),
            queue: sender,
            permits: Arc::new(Semaphore::new(settings.max_in_flight as usize)),
            max_in_flight: settings.max_in_flight,
            load_permits: Arc::new(LoadPermits::new()),
            watchdog: Arc::new(Watchdog::start()?),
        };
        let actor = ConsistencyActor {
            log,
            settings,
            queue: Arc::new(receiver),
            load_permits: handle.load_permits.clone(),
            activity: handle.watchdog.activity.clone(),
        };
        Ok((handle, actor.into_spec()))
    }

    /// Runs a command. A key's digest is taken as it is.
    pub fn execute<C: Command>(
        &self,
        command: C,
        origin: Origin,
        key: Option<IdempotencyKey>,
    ) -> impl Future<Output = Result<Receipt<C::Event>, ExecuteError<C::Refusal>>> {
        self.execute_digested(command, origin, key, None)
    }

    /// Takes a turn like any command, and stores nothing.
    pub async fn take_empty_turn(&self) -> Result<(), ExecuteError<Conflict>> {
        let nothing = Append::<raw::Event>::new(Vec::new(), None);
        self.execute(nothing, Origin::default(), None).await?;
        Ok(())
    }

    /// Runs a command whose key, if it has one, was made with `digest`.
    pub async fn execute_digested<C: Command>(
        &self,
        command: C,
        origin: Origin,
        key: Option<IdempotencyKey>,
        digest: Option<CommandDigest<C>>,
    ) -> Result<Receipt<C::Event>, ExecuteError<C::Refusal>> {
        let own_digest = key.as_ref().map(|key| key.command);
        let has_digest = move |command: &C, stored: u128| match digest {
            _ if own_digest == Some(stored) => Ok(true),
            // The key may be one of format 1, which digested optional fields in another way.
            Some(digest) => Ok(digest(command, OptionalFields::ByPosition)? == stored),
            None => Ok(false),
        };
        let observed = ObservedCall::start::<C>();
        let reply = self.submit(command, Caller { origin, span: observed.span.clone() }, key).await;
        let is_repeat = matches!(reply, Ok(Reply { answer: Answer::Repeat(..), .. }));
        let result = self.result_of(reply, has_digest);
        if let Ok(receipt) = &result {
            observed.span.record("position", receipt.position.0);
        }
        observed.end(match &result {
            Ok(_) if is_repeat => "repeated",
            Ok(_) => "accepted",
            Err(ExecuteError::Refused(_)) => "refused",
            Err(ExecuteError::Failed(_)) => "failed",
            Err(ExecuteError::Unknown(_)) => "unknown",
        });
        result
    }

    fn result_of<C: Command>(
        &self,
        reply: Result<Reply<C>, CommitError>,
        has_digest: impl FnOnce(&C, u128) -> Result<bool>,
    ) -> Result<Receipt<C::Event>, ExecuteError<C::Refusal>> {
        let Reply { task: command, output, answer } = reply.map_err(execute_error)?;
        match answer {
            Answer::Durable => {
                let decision = output.ok_or_else(|| ExecuteError::Unknown(actor_stopped()))?;
                decision.map_err(ExecuteError::Refused)
            }
            Answer::Repeat(first, records) => {
                // The first use did write, so a failure here must not say that nothing was.
                let is_repeat = guarded(|| has_digest(&command, first.command));
                if !is_repeat.map_err(ExecuteError::Unknown)? {
                    return Err(ExecuteError::Failed(first.reuse_error()));
                }
                let events = guarded(|| command.repeated_events(&self.log.types, &records));
                let events = events.map_err(ExecuteError::Unknown)?;
                let end = first.success.end;
                Ok(Receipt { events, position: end.position, time: end.time })
            }
            Answer::Failed(failure) => Err(execute_error(failure)),
        }
    }

    /// A copy of a model that has folded every event acknowledged so far.
    pub async fn read_model<M: Evolve + Clone>(&self, key: M::Key) -> Result<M> {
        let observed = ObservedCall::start::<ReadModel<M>>();
        let caller = Caller { origin: Origin::default(), span: observed.span.clone() };
        let result = match self.submit(ReadModel::<M>(key), caller, None).await {
            Err(failure) | Ok(Reply { answer: Answer::Failed(failure), .. }) => Err(failure.into()),
            Ok(Reply { output, .. }) => output.ok_or_else(actor_stopped),
        };
        observed.end(if result.is_ok() { "read" } else { "failed" });
        result
    }

    /// A model as of a durable position, folded without the cache.
    pub async fn read_model_at<M: Evolve>(&self, key: M::Key, until: Position) -> Result<M> {
        fold_afresh(&self.log, &self.load_permits, key, until).await
    }

    /// Waits until the actor is stuck in users' code, and gives an error that names that code.
    pub async fn stuck_call(&self) -> Error {
        self.watchdog.stuck_call().await
    }

    /// Waits for a permit, queues the task, and waits for the reply.
    async fn submit<T: Task>(
        &self,
        task: T,
        caller: Caller,
        key: Option<IdempotencyKey>,
    ) -> Result<Reply<T>, CommitError> {
        let Ok(_permit) = self.permits.clone().acquire_owned().await else {
            return Err(failure_before_check(Error::Closed, key.as_ref()));
        };
        let (call, reply) = task::call(task);
        let job = Job { call, caller, key, pins: SmallVec::new(), load_permit: None, _permit };
        self.queue.send(Box::new(job));
        let mut pending = PendingReply { reply, queue: &self.queue };
        // An actor that fails drops the jobs that it holds, at whatever stage they are.
        (&mut pending.reply).await.map_err(|_| CommitError::Unknown(actor_stopped()))
    }

    /// Waits until every call that came before has been answered, and turns later ones away.
    pub async fn drain(&self) -> Result<()> {
        // The semaphore is fair, so this waits behind earlier callers and ahead of later ones.
        let all_permits = self.permits.acquire_many(self.max_in_flight);
        let drained = real_time::timeout(DRAIN_TIMEOUT, all_permits).await;
        self.permits.close();
        match drained {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Stuck(vec![sequencer::NAME.into()])),
        }
    }
}

/// Tells the actor if it is dropped before the reply has come, so that the job can be dropped too.
struct PendingReply<'a, T: Task> {
    reply: oneshot::Receiver<Reply<T>>,
    queue: &'a JobSender,
}

impl<T: Task> Drop for PendingReply<'_, T> {
    fn drop(&mut self) {
        if !self.reply.is_terminated() {
            // The job must count as abandoned before the actor looks for such jobs.
            self.reply.close();
            self.queue.callers_left.send();
        }
    }
}

fn actor_stopped() -> Error {
    Error::store("the consistency actor stopped before it could answer")
}

fn execute_error<R>(failure: CommitError) -> ExecuteError<R> {
    match failure {
        CommitError::NotWritten(error) => ExecuteError::Failed(error),
        CommitError::Unknown(error) => ExecuteError::Unknown(error),
    }
}

/// The span and the metrics of one call.
struct ObservedCall {
    name: &'static str,
    span: tracing::Span,
    start: Instant,
}

impl ObservedCall {
    fn start<T: Task>() -> Self {
        let name = T::name();
        let span = tracing::info_span!(
            "decision",
            decider = name,
            models = Empty,
            position = Empty,
            outcome = Empty
        );
        Self { name, span, start: Instant::now() }
    }

    fn end(self, outcome: &'static str) {
        self.span.record("outcome", outcome);
        telemetry::call_answered(self.name, outcome, self.start.elapsed());
    }
}
