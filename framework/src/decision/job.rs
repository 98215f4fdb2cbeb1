//! A task with its caller's reply, behind one type for the actor.

use std::sync::Arc;

use bytes::BytesMut;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::cache::SlotId;
use super::idempotency::{IdempotencyKey, Success};
use super::task::{Task, Verdict};
use super::{Context, Missing, Models};
use crate::error::{Error, Result, guarded};
use crate::event::{Appendable, Types};
use crate::evolution::{Catalogue, CatalogueEntry};
use crate::limit::Limit;
use crate::log::Log;
use crate::raw::{Position, Stored};
use crate::store::CommitError;

/// What the actor made of a job. It holds only once the batch is durable.
pub(super) enum Outcome {
    /// The task has its verdict, which for a success took effect thus.
    Decided(Success),
    /// The first success, and its records once they have been read.
    Repeat(Success, Result<Vec<Stored>>),
    Failed(CommitError),
}

impl Outcome {
    /// What to answer once the batch's commit has ended thus.
    pub fn given(self, commit: &Result<(), CommitError>, job: &Job) -> Self {
        let Err(failure) = commit else { return self };
        let (CommitError::NotWritten(error) | CommitError::Unknown(error)) = failure;
        match self {
            Self::Failed(_) => self,
            // The first attempt may be in the batch that failed, or long since stored.
            Self::Repeat(..) => Self::Failed(CommitError::Unknown(error.clone())),
            Self::Decided(success) if success.events == 0 && job.claim.is_none() => {
                error.clone().into()
            }
            Self::Decided(_) => Self::Failed(failure.clone()),
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self::Failed(CommitError::NotWritten(error))
    }
}

/// One append, encoded, with what it adds to the catalogue.
#[derive(Default)]
pub(crate) struct Encoded {
    pub records: SmallVec<[Stored; 1]>,
    pub grown: Vec<CatalogueEntry>,
}

pub(crate) fn encode_append<E: Appendable>(
    events: &[E],
    context: &Context,
    types: &Types,
    catalogue: &Catalogue,
    buffer: &mut BytesMut,
) -> Result<Encoded> {
    Limit::EventsPerAppend.check(events.len())?;
    let mut encoded = SmallVec::<[_; 1]>::new();
    let mut grown = Vec::new();
    let mut bytes = 0;
    for (event, position) in events.iter().zip(context.head.0 + 1..) {
        let event = guarded(|| catalogue.admit(types, event, Position(position), &mut grown))?;
        if let Some(target) =
            event.retracts.filter(|target| !(1..position).contains(&target.position().0))
        {
            return Err(Error::Invalid(format!("there is no event {target} to retract")));
        }
        bytes += event.size();
        Limit::AppendBytes.check(bytes)?;
        encoded.push(event);
    }
    Ok(Encoded {
        records: Stored::append(&encoded, context.head, context.now, &context.origin, buffer)
            .collect(),
        grown,
    })
}

pub(super) trait Work: Send {
    fn name(&self) -> &'static str;
    fn ask(&self, models: &Models<'_>) -> Result<(), Missing>;
    fn run(&mut self, models: &Models<'_>, context: &Context) -> Result<(), Missing>;
    /// `None` for a refusal.
    fn encode(
        &self,
        context: &Context,
        types: &Types,
        catalogue: &Catalogue,
        buffer: &mut BytesMut,
    ) -> Option<Result<Encoded>>;
    fn answer(&mut self, outcome: Outcome);
}

/// What the caller gets back. Users' values are thus dropped on the caller's task.
pub(super) struct Reply<T: Task> {
    pub task: T,
    pub verdict: Option<Verdict<T>>,
    pub outcome: Outcome,
}

pub(super) struct Typed<T: Task> {
    verdict: Option<Verdict<T>>,
    unanswered: Option<(T, oneshot::Sender<Reply<T>>)>,
}

impl<T: Task> Typed<T> {
    pub fn new(task: T, reply: oneshot::Sender<Reply<T>>) -> Self {
        Self { verdict: None, unanswered: Some((task, reply)) }
    }
}

impl<T: Task> Work for Typed<T> {
    fn name(&self) -> &'static str {
        T::name()
    }

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        self.unanswered.as_ref().map_or(Ok(()), |(task, _)| task.ask(models))
    }

    fn run(&mut self, models: &Models<'_>, context: &Context) -> Result<(), Missing> {
        self.verdict =
            self.unanswered.as_mut().map(|(task, _)| task.run(models, context)).transpose()?;
        Ok(())
    }

    fn encode(
        &self,
        context: &Context,
        types: &Types,
        catalogue: &Catalogue,
        buffer: &mut BytesMut,
    ) -> Option<Result<Encoded>> {
        let events = self.verdict.as_ref()?.as_ref().ok()?;
        Some(encode_append(events, context, types, catalogue, buffer))
    }

    fn answer(&mut self, outcome: Outcome) {
        if let Some((task, reply)) = self.unanswered.take() {
            // A caller that has given up is no error.
            let _ = reply.send(Reply { task, verdict: self.verdict.take(), outcome });
        }
    }
}

pub(super) struct Job<W: ?Sized = dyn Work> {
    pub context: Context,
    pub claim: Option<Box<IdempotencyKey>>,
    pub span: tracing::Span,
    /// The models that stay in the cache while this job waits for others.
    pub pins: SmallVec<[SlotId; 2]>,
    /// Held until the answer, also if the caller has given up.
    pub _permit: OwnedSemaphorePermit,
    pub work: W,
}

impl Job {
    /// Answers once the batch is durable. A repeat's records are read first, while the job still
    /// holds its permit, so that a shutdown cannot close the store under that read.
    pub fn conclude(self: Box<Self>, outcome: Outcome, log: &Arc<Log>) {
        let Outcome::Repeat(first, _) = outcome else { return self.answer(outcome) };
        let log = log.clone();
        tokio::spawn(async move { self.answer(Outcome::Repeat(first, first.records(&log).await)) });
    }

    pub fn answer(mut self: Box<Self>, outcome: Outcome) {
        // Without a caller, the task is dropped here, and that is users' code.
        let _ = guarded(move || {
            self.work.answer(outcome);
            Ok(())
        });
    }
}
