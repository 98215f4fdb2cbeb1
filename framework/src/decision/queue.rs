//! The queue of jobs between callers and the consistency actor.
//!
//! Jobs wait here and not in the actor's mailbox, so that they outlive an actor that fails. The
//! channel has no bound of its own: each job holds a permit, and there are `max_in_flight` of those.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::job::Job;
use super::message::Message;
use crate::actor::WakeUp;
use crate::error::Error;

pub(super) fn job_queue() -> (JobSender, JobReceiver) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let wake_up = Arc::new(WakeUp::new(|| Message::JobsReady));
    let callers_left = Arc::new(WakeUp::new(|| Message::CallersLeft));
    let sender =
        JobSender { jobs: sender, wake_up: wake_up.clone(), callers_left: callers_left.clone() };
    (sender, JobReceiver { jobs: Mutex::new(receiver), wake_up, callers_left })
}

#[derive(Clone)]
pub(super) struct JobSender {
    jobs: mpsc::UnboundedSender<Box<Job>>,
    wake_up: Arc<WakeUp<Message>>,
    pub callers_left: Arc<WakeUp<Message>>,
}

impl JobSender {
    pub fn send(&self, job: Box<Job>) {
        match self.jobs.send(job) {
            Ok(()) => self.wake_up.send(),
            Err(mpsc::error::SendError(job)) => job.fail_before_check(Error::Closed),
        }
    }
}

/// Shared by the actor and all that replace it. It is dropped with the supervisor.
pub(super) struct JobReceiver {
    jobs: Mutex<mpsc::UnboundedReceiver<Box<Job>>>,
    pub wake_up: Arc<WakeUp<Message>>,
    pub callers_left: Arc<WakeUp<Message>>,
}

impl JobReceiver {
    /// Moves queued jobs to `ready`, until that has `limit` of them.
    pub fn fill(&self, ready: &mut VecDeque<Box<Job>>, limit: usize) {
        let mut jobs = self.jobs.lock();
        while ready.len() < limit
            && let Ok(job) = jobs.try_recv()
        {
            ready.push_back(job);
        }
    }

    pub fn len(&self) -> usize {
        self.jobs.lock().len()
    }
}
