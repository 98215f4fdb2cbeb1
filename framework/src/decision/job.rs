//! A job, and its stages on the way through a turn. Each stage is a type, and is the only way to the
//! next:
//!
//! 1. A [`Job`] is queued, or waits for models.
//! 2. A [`CheckedJob`] has had its idempotency key looked up in this turn. Only this can run.
//! 3. A [`DecidedJob`] has an outcome, which its caller hears once the batch is durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tokio::sync::OwnedSemaphorePermit;

use super::batch::{Caller, DecisionBatch};
use super::cache::SlotId;
use super::idempotency::{IdempotencyKey, KeyUse, Success, UncommittedKeys};
use super::query::Attempt;
use super::replay::LoadPermits;
use super::task::{Answer, Call};
use crate::clock::Clock;
use crate::error::{Error, Result, guarded};
use crate::log::Log;
use crate::raw::record::from_bytes;
use crate::raw::{Query, Stored};
use crate::store::{CommitError, Turn};

/// A decision that takes longer than this is logged, since all others have waited for it.
const SLOW_DECISION: Duration = Duration::from_millis(50);

pub(super) struct Job {
    pub call: Box<dyn Call>,
    pub caller: Caller,
    pub key: Option<IdempotencyKey>,
    /// The models that stay in the cache until this job has run.
    pub pins: SmallVec<[SlotId; 2]>,
    /// The permit of the load that this job has waited for, if that has brought a large model.
    pub load_permit: Option<OwnedSemaphorePermit>,
    /// Held for as long as the job exists, also if the caller has gone, so that permits bound all jobs.
    pub _permit: OwnedSemaphorePermit,
}

/// The failure of a call whose key, if it has one, has not been looked up. It may be a repeat, and a
/// caller who is told that nothing was written might send it again under a new key.
pub(super) fn failure_before_check(error: Error, key: Option<&IdempotencyKey>) -> CommitError {
    match key {
        Some(_) => CommitError::Unknown(error),
        None => CommitError::NotWritten(error),
    }
}

impl Job {
    /// Whether its caller has stopped waiting. Such a job need not run.
    pub fn is_abandoned(&self) -> bool {
        self.call.is_abandoned()
    }

    pub fn reply(self, answer: Answer) {
        self.call.reply(answer);
    }

    /// Answers a job that could not get as far as a turn.
    pub fn fail_before_check(self, error: Error) {
        let failure = failure_before_check(error, self.key.as_ref());
        self.reply(Answer::Failed(failure));
    }
}

pub(super) struct CheckedJob {
    pub job: Box<Job>,
    /// What the store has under the job's key.
    stored_use: Option<KeyUse>,
}

impl CheckedJob {
    /// Looks up the keys of the first `count` jobs, and takes those jobs. The turn keeps other
    /// nodes from using a key meanwhile. After an error, `jobs` is unchanged.
    pub async fn take(
        jobs: &mut VecDeque<Box<Job>>,
        count: usize,
        turn: &mut dyn Turn,
    ) -> Result<VecDeque<Self>> {
        let count = count.min(jobs.len());
        let keys = jobs.range(..count).filter_map(|job| job.key.as_ref());
        let keys: Vec<_> = keys.map(|key| key.stored_as.clone()).collect();
        let mut stored_uses = VecDeque::with_capacity(keys.len());
        if !keys.is_empty() {
            for value in turn.get(keys).await? {
                stored_uses.push_back(value.as_deref().map(from_bytes).transpose()?);
            }
        }
        let mut checked = VecDeque::with_capacity(count);
        for job in jobs.drain(..count) {
            let stored_use = match job.key {
                Some(_) => stored_uses.pop_front().flatten(),
                None => None,
            };
            checked.push_back(Self { job, stored_use });
        }
        Ok(checked)
    }

    /// Runs the job in a batch, unless it is a repeat.
    pub fn run(
        &mut self,
        batch: &mut DecisionBatch<'_>,
        keys: &mut UncommittedKeys,
        clock: &Clock,
        key_retention: Option<Duration>,
        log: &Log,
    ) -> Result<Attempt<Outcome>> {
        let Job { call, caller, key, .. } = &mut *self.job;
        let now = guarded(|| Ok(clock.now()));
        // Without a time no key counts as expired, so that a repeat is never told of a failure.
        let has_expired = |key: &IdempotencyKey, first| match (key_retention, &now) {
            (Some(retention), Ok(now)) => {
                key.has_expired(first, retention, batch.tip.head.next_time(*now))
            }
            _ => false,
        };
        // An uncommitted use comes first, since it may have replaced a stored one that has expired.
        if let Some(key) = key
            && let Some(first) = keys.get(key).or(self.stored_use)
            && !has_expired(key, first)
        {
            return Ok(Attempt::Done(Outcome::Repeat(first)));
        }

        let _entered = caller.span.enter();
        let now = now?;
        let earlier_records = batch.records().len();
        let start = Instant::now();
        let attempt = call.run(batch, caller, now);
        let elapsed = start.elapsed();
        batch.time_spent += elapsed;
        if elapsed > SLOW_DECISION {
            tracing::warn!(
                decider = call.name(),
                ?elapsed,
                "a slow decision has held up all others"
            );
        }
        let success = match attempt? {
            Attempt::Missing(missing) => return Ok(Attempt::Missing(missing)),
            Attempt::Done(success) => success,
        };

        if let (Some(key), Some(success)) = (&key, success) {
            batch.put_state(keys.add(key, success));
        }
        let records = &batch.records()[earlier_records..];
        log.trace_links.offer(&log.types, records, &caller.span);
        let has_written = success.is_some() && (key.is_some() || !records.is_empty());
        Ok(Attempt::Done(if has_written { Outcome::Wrote } else { Outcome::WroteNothing }))
    }
}

/// What a batch has made of a job.
pub(super) enum Outcome {
    /// It has added events or its key to the batch.
    Wrote,
    /// It was refused, only read, or had neither events nor a key.
    WroteNothing,
    /// Its key has been used before.
    Repeat(KeyUse),
    Failed(Error),
}

pub(super) struct DecidedJob {
    pub job: Box<Job>,
    pub outcome: Outcome,
}

impl DecidedJob {
    /// Answers the caller, now that the batch's commit has ended.
    pub fn reply(
        self,
        commit: &Result<(), CommitError>,
        log: &Arc<Log>,
        permits: &Arc<LoadPermits>,
    ) {
        let failure = match (self.outcome, commit.clone()) {
            (Outcome::Wrote | Outcome::WroteNothing, Ok(())) => {
                return self.job.reply(Answer::Durable);
            }
            (Outcome::Repeat(first), Ok(())) => {
                tokio::spawn(reply_to_repeat(self.job, first, log.clone(), permits.clone()));
                return;
            }
            (Outcome::Failed(error), _) => CommitError::NotWritten(error),
            (Outcome::Wrote, Err(failure)) => failure,
            // Its result may rest on events that were lost, so it is not passed on.
            (Outcome::WroteNothing, Err(failure)) => CommitError::NotWritten(failure.into()),
            // The first use may be in the batch that failed, or long since stored.
            (Outcome::Repeat(_), Err(failure)) => CommitError::Unknown(failure.into()),
        };
        self.job.reply(Answer::Failed(failure));
    }
}

/// The job keeps its permit during the read, so a shutdown cannot close the store under it.
async fn reply_to_repeat(job: Box<Job>, first: KeyUse, log: Arc<Log>, permits: Arc<LoadPermits>) {
    // The read counts as a load, so that many repeats at once have a bound in memory too.
    let _permit = permits.short().await;
    job.reply(match records_of(first.success, &log).await {
        Ok(records) => Answer::Repeat(first, records),
        // The first use did write, so this must not say that nothing was.
        Err(error) => Answer::Failed(CommitError::Unknown(error)),
    });
}

async fn records_of(success: Success, log: &Log) -> Result<Vec<Stored>> {
    // One page is enough, because a page never ends inside an append.
    let page = log.reader(&Query::all(), success.span()).next().await?;
    Ok(page.unwrap_or_default())
}
