//! What callers ask of the consistency actor, and how their Rust types are hidden from it.

use std::any::type_name;

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::batch::{Caller, Decision, DecisionBatch};
use super::command::Command;
use super::idempotency::{KeyUse, Success};
use super::model::Evolve;
use super::query::{Attempt, Missing, Models};
use crate::error::{Result, drop_guarded};
use crate::raw::{Head, Stored};
use crate::store::CommitError;

/// A command, or a read of a model.
pub(super) trait Task: Send + 'static {
    type Output: Send;

    /// What metrics and traces call it.
    fn name() -> &'static str;

    /// Asks for its models, without running.
    fn ask(&self, models: &Models<'_>) -> Result<(), Missing>;

    fn run(
        &mut self,
        batch: &mut DecisionBatch<'_>,
        caller: &Caller,
        clock: Timestamp,
    ) -> Result<Attempt<Self::Output>>;

    /// `Some` if this output is that of a command which was accepted.
    fn success(output: &Self::Output) -> Option<Success>;
}

impl<C: Command> Task for C {
    type Output = Decision<C>;

    fn name() -> &'static str {
        <C as Command>::name()
    }

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        Command::ask(self, models)
    }

    fn run(
        &mut self,
        batch: &mut DecisionBatch<'_>,
        caller: &Caller,
        clock: Timestamp,
    ) -> Result<Attempt<Decision<C>>> {
        batch.decide(self, caller, clock)
    }

    fn success(decision: &Decision<C>) -> Option<Success> {
        let receipt = decision.as_ref().ok()?;
        let end = Head { position: receipt.position, time: receipt.time };
        Some(Success { end, events: receipt.events.len() as u32 })
    }
}

/// Copies the model with this key.
pub(super) struct ReadModel<M: Evolve>(pub M::Key);

impl<M: Evolve + Clone> Task for ReadModel<M> {
    type Output = M;

    fn name() -> &'static str {
        type_name::<M>()
    }

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        models.get::<M>(&self.0)?;
        Ok(())
    }

    fn run(
        &mut self,
        batch: &mut DecisionBatch<'_>,
        caller: &Caller,
        _: Timestamp,
    ) -> Result<Attempt<M>> {
        batch.read(&self.0, caller)
    }

    fn success(_: &M) -> Option<Success> {
        None
    }
}

/// How a job has ended.
pub(super) enum Answer {
    /// The task has run, and all that it saw or wrote is durable.
    Durable,
    /// The task has not run, because its key has had this use, with these records.
    Repeat(KeyUse, Vec<Stored>),
    Failed(CommitError),
}

/// What the caller gets back. The task comes along, so that users' values are dropped on the
/// caller's thread, and not on the actor's.
pub(super) struct Reply<T: Task> {
    pub task: T,
    /// `None` if the task has not run.
    pub output: Option<T::Output>,
    pub answer: Answer,
}

/// A task of any type, with the way back to its caller.
pub(super) trait Call: Send {
    fn name(&self) -> &'static str;

    /// Whether its caller has stopped waiting.
    fn is_abandoned(&self) -> bool;

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing>;

    /// Runs the task, and keeps its output for the reply.
    fn run(
        &mut self,
        batch: &mut DecisionBatch<'_>,
        caller: &Caller,
        clock: Timestamp,
    ) -> Result<Attempt<Option<Success>>>;

    fn reply(self: Box<Self>, answer: Answer);
}

/// Wraps a task. If the call is dropped without a reply, the receiver hears of that too.
pub(super) fn call<T: Task>(task: T) -> (Box<dyn Call>, oneshot::Receiver<Reply<T>>) {
    let (sender, receiver) = oneshot::channel();
    (Box::new(TypedCall { task, output: None, sender }), receiver)
}

struct TypedCall<T: Task> {
    task: T,
    output: Option<T::Output>,
    sender: oneshot::Sender<Reply<T>>,
}

impl<T: Task> Call for TypedCall<T> {
    fn name(&self) -> &'static str {
        T::name()
    }

    fn is_abandoned(&self) -> bool {
        self.sender.is_closed()
    }

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        self.task.ask(models)
    }

    fn run(
        &mut self,
        batch: &mut DecisionBatch<'_>,
        caller: &Caller,
        clock: Timestamp,
    ) -> Result<Attempt<Option<Success>>> {
        Ok(match self.task.run(batch, caller, clock)? {
            Attempt::Missing(missing) => Attempt::Missing(missing),
            Attempt::Done(output) => Attempt::Done(T::success(self.output.insert(output))),
        })
    }

    fn reply(self: Box<Self>, answer: Answer) {
        let Self { task, output, sender } = *self;
        if let Err(unwanted) = sender.send(Reply { task, output, answer }) {
            // The caller has dropped its future.
            drop_guarded(unwanted);
        }
    }
}
