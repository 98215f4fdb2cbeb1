//! The steps that concern followers: consuming, replaying, and waiting until they are done.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bailiwick::ops::{GroupControl, Parked};
use bailiwick::{Error, EventId, Position, raw};
use tokio::time::{sleep, timeout};

use super::domain::Acted;
use super::followers::{ATTEMPTS, Code, Follower, Job, NextJob, Role};
use super::oracle::{Fault, Verdict};
use super::steps::Reply;
use super::world::World;

/// The pause between two looks at a follower.
const POLL: Duration = Duration::from_millis(15);

/// How long a consumer waits for a job that may be held back, or be another node's.
const CONSUMER_PATIENCE: Duration = Duration::from_millis(300);

/// More than a history can park.
const ALL_PARKED: usize = 1000;

/// Whether a follower is idle or, if not, its status as text.
type Progress = Result<(), String>;

/// The waiting consumer of each node. It goes on waiting between two looks, since a node takes jobs
/// only for consumers that wait.
type Consumers = BTreeMap<usize, NextJob>;

impl World {
    pub async fn consume(
        &mut self,
        node: usize,
        role: Role,
        count: usize,
        reply: Reply,
    ) -> Verdict {
        let Some(code) = self.nodes[node].release.code(role) else { return Ok(()) };
        let deadline = Instant::now() + CONSUMER_PATIENCE;
        let mut consumers = Consumers::new();
        let mut taken = 0;
        while taken < count && Instant::now() < deadline {
            if let Some(job) = self.next_job(node, code, &mut consumers).await? {
                self.reply(node, role, job, reply)?;
                taken += 1;
            } else if self.nudge(node, code.follower).await?.is_ok() {
                break;
            }
        }
        Ok(())
    }

    /// Has every job of a role done, and waits until the oracle is content.
    pub async fn settle(&mut self, role: Role) -> Verdict {
        for node in 0..self.nodes.len() {
            // Another group's job that runs alone after a death would keep this one's waiting.
            let is_in_the_way = |(group, job): &mut (Role, Job)| {
                *group == role || (role != Role::Handler && job.attempt > 1)
            };
            for (group, job) in
                self.nodes[node].held.extract_if(.., is_in_the_way).collect::<Vec<_>>()
            {
                self.reply(node, group, job, Reply::Ack)?;
            }
        }
        for (node, code) in self.nodes_with(role) {
            self.settle_on(node, code.follower).await?;
        }
        Ok(())
    }

    async fn settle_on(&mut self, node: usize, follower: Follower) -> Verdict {
        let deadline = Instant::now() + self.patience;
        let mut consumers = Consumers::new();
        let mut unblocked = BTreeSet::new();
        loop {
            self.ack_all(follower.role, &mut consumers).await?;
            let progress = self.nudge(node, follower).await?;
            let mut parked = self.parked(node, follower).await?;
            self.report_handled()?;
            self.report_effects().await?;
            // An idle timer may not have seen the clock yet, so the oracle too is asked again.
            let now = self.now();
            let verdict = match &progress {
                Ok(()) => self.oracle.ledger(follower.role).settled(&parked, now),
                Err(status) => {
                    Err(Fault::new(format!("`{}` is stuck", follower.role.name(false)), status))
                }
            };
            if verdict.is_ok() || Instant::now() > deadline {
                return verdict;
            }
            if progress.is_err() && follower.role == Role::OrderedGroup {
                // A job that has used up its tries holds its key until it is replayed.
                parked.retain(|parked| parked.attempts >= ATTEMPTS && unblocked.insert(parked.id));
                self.replay_each(node, follower, &parked).await?;
            }
            sleep(POLL).await;
        }
    }

    pub async fn replay(&mut self, role: Role) -> Verdict {
        self.settle(role).await?;
        let Some((node, Code { follower, .. })) = self.nodes_with(role).pop() else {
            return Ok(());
        };
        let parked = self.parked(node, follower).await?;
        self.replay_each(node, follower, &parked).await?;
        self.oracle.replayed_all(role);
        Ok(())
    }

    async fn replay_each(&mut self, node: usize, follower: Follower, parked: &[Parked]) -> Verdict {
        let mut positions = BTreeSet::new();
        for Parked { id, .. } in parked {
            let is_first_part = positions.insert(id.position());
            match self.control(node, follower)?.replay(*id).await {
                // Jobs are stored by position, so one part's replay may bring back the others.
                Err(Error::Invalid(_)) if !is_first_part => {}
                outcome => outcome?,
            }
            self.oracle.ledger(follower.role).replayed(id.position());
        }
        Ok(())
    }

    /// Waits until the status shows exactly those followers as retired that no node has.
    pub async fn check_retired(&mut self) -> Verdict {
        let ledgers = self.oracle.ledgers.iter();
        let right: Vec<_> = ledgers.map(|(role, ledger)| (*role, ledger.is_retired())).collect();
        let deadline = Instant::now() + self.patience;
        loop {
            let status = self.nodes[0].app.status().await?;
            let handlers = status.handlers.iter().map(|it| (it.name.as_str(), it.is_retired));
            let groups = status.groups.iter().map(|it| (it.name.as_str(), it.is_retired));
            let shown: Vec<_> = handlers.chain(groups).collect();
            let is_shown = |&(role, is_retired): &(Role, bool)| {
                shown.iter().any(|shown| role.has_name(shown.0) && shown.1 == is_retired)
            };
            if shown.len() == right.len() && right.iter().all(is_shown) {
                return Ok(());
            }
            if Instant::now() > deadline {
                let detail = format!("got {shown:?}, and {right:?} is right");
                return Err(Fault::new("the status is wrong about what is retired", detail));
            }
            sleep(POLL).await;
        }
    }

    pub fn report_handled(&mut self) -> Verdict {
        let handled = std::mem::take(&mut *self.inbox.handled.lock().unwrap());
        for (code, position, line) in handled {
            self.oracle.ledger(code.follower.role).handled(code, position, line)?;
        }
        Ok(())
    }

    pub async fn report_effects(&mut self) -> Verdict {
        let unseen = Position(self.oracle.effects_seen.0 + 1);
        let effects = self.nodes[0].app.read(raw::Query::all()).of::<Acted>().from(unseen).await?;
        for (acted, effect) in effects {
            let cause: EventId = effect.causation_id().unwrap_or_default().parse()?;
            self.oracle.ledger(acted.role).acted(cause.position(), &acted, &effect)?;
            self.oracle.effects_seen = effect.position();
        }
        Ok(())
    }

    /// Acknowledges what a group hands out on any node, until nothing more comes.
    async fn ack_all(&mut self, role: Role, consumers: &mut Consumers) -> Verdict {
        if role.has_consumers() {
            for (node, code) in self.nodes_with(role) {
                while let Some(job) = self.next_job(node, code, consumers).await? {
                    self.reply(node, role, job, Reply::Ack)?;
                }
            }
        }
        Ok(())
    }

    async fn next_job(
        &mut self,
        node: usize,
        code: Code,
        consumers: &mut Consumers,
    ) -> Verdict<Option<Job>> {
        let app = &self.nodes[node].app;
        let consumer = consumers.entry(node).or_insert_with(|| code.follower.next(app));
        let Ok(job) = timeout(POLL, consumer).await else { return Ok(None) };
        consumers.remove(&node);
        let job = job?;
        let ledger = self.oracle.ledger(code.follower.role);
        ledger.delivered(code, job.position, job.line, job.attempt)?;
        Ok(Some(job))
    }

    fn reply(&mut self, node: usize, group: Role, job: Job, reply: Reply) -> Verdict {
        let ledger = self.oracle.ledger(group);
        match reply {
            Reply::Ack => {
                ledger.acked(job.position, job.line)?;
                (job.end)(true);
            }
            Reply::Nack => {
                ledger.nacked(job.position, job.line);
                (job.end)(false);
            }
            Reply::Hold => self.nodes[node].held.push((group, job)),
        }
        Ok(())
    }

    /// Looks at a follower's status, and ends the pauses of its failed jobs.
    async fn nudge(&self, node: usize, follower: Follower) -> Verdict<Progress> {
        let last = self.oracle.last_position();
        if follower.role == Role::Handler {
            let handlers = self.nodes[node].app.status().await?.handlers;
            let is_idle = handlers.iter().any(|handler| handler.position >= last);
            return Ok(if is_idle { Ok(()) } else { Err(format!("{handlers:?}")) });
        }
        let control = self.control(node, follower)?;
        let status = control.status().await?;
        if status.error.is_some() {
            control.retry_now().await?;
        }
        let is_idle = status.position >= last && status.pending == 0;
        Ok(if is_idle { Ok(()) } else { Err(format!("{status:?}")) })
    }

    async fn parked(&self, node: usize, follower: Follower) -> Verdict<Vec<Parked>> {
        if follower.role == Role::Handler {
            return Ok(Vec::new());
        }
        Ok(self.control(node, follower)?.parked(None, ALL_PARKED).await?)
    }

    fn control(&self, node: usize, follower: Follower) -> Result<GroupControl, Error> {
        self.nodes[node].app.group(follower.name())
    }

    fn nodes_with(&self, role: Role) -> Vec<(usize, Code)> {
        let codes = self.nodes.iter().map(|node| node.release.code(role));
        codes.enumerate().filter_map(|(node, code)| Some((node, code?))).collect()
    }
}
