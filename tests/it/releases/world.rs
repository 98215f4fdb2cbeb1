//! A store and its nodes, on which a history's steps are taken.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bailiwick::testing::TestClock;
use bailiwick::{App, Builder, Error, Position, Receipt, Timestamp, ops};
use jiff::SignedDuration;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::domain::{ACCOUNTS, Frozen, Funds, Line, Withdraw, Written};
use super::followers::{Due, Inbox, Job, Role};
use super::ledger::Ledger;
use super::oracle::{Fact, Fault, Oracle, Verdict};
use super::releases::Release;
use super::steps::{Ending, Handover, Step, Which};
use crate::support::Place;
use crate::support::bank::{A, Account};

/// How long a paused node is watched. A slow machine can only make that check pass.
const PAUSE: Duration = Duration::from_millis(150);

pub struct World {
    /// The older one comes first. They are declared first, so that they end before their store.
    pub nodes: Vec<Node>,
    place: Place,
    clock: TestClock,
    /// The release that was deployed last.
    release: Release,
    /// The one before it.
    previous: Option<Release>,
    backup: Option<Backup>,
    pub inbox: Arc<Inbox>,
    pub oracle: Oracle,
    /// How long to wait for what must happen.
    pub patience: Duration,
}

pub struct Node {
    pub app: App,
    pub release: Release,
    /// The deliveries that its consumers have in hand, with their groups.
    pub held: Vec<(Role, Job)>,
}

struct Backup {
    directory: TempDir,
    release: Release,
    oracle: Oracle,
}

/// Takes the steps on a new store, and then checks that all work gets done.
pub async fn run(history: Vec<Step>, patience: Duration) -> Verdict {
    // A set ends its task when it is dropped, as a run is that shrinking no longer needs.
    let mut task = JoinSet::new();
    task.spawn(async move {
        let mut world = World::new(patience);
        for (index, step) in history.into_iter().enumerate() {
            world.take(step).await.map_err(|fault| Fault { step: Some(index), ..fault })?;
        }
        world.finish().await
    });
    let outcome = task.join_next().await.expect("it has one task");
    outcome.unwrap_or_else(|panic| Err(Fault::new("a panic", panic)))
}

impl World {
    fn new(patience: Duration) -> Self {
        Self {
            nodes: Vec::new(),
            place: Place::new(),
            clock: TestClock::new(Timestamp::UNIX_EPOCH),
            release: Release::default(),
            previous: None,
            backup: None,
            inbox: Arc::default(),
            oracle: Oracle::default(),
            patience,
        }
    }

    async fn take(&mut self, step: Step) -> Verdict {
        match step {
            Step::Append(node, events) => _ = self.append(self.index(node), events).await?,
            Step::Command { node, command, key } => {
                self.execute(self.index(node), command, key).await?;
            }
            Step::Read(node) => self.read(self.index(node)).await?,
            Step::Consume { node, role, count, reply } => {
                self.consume(self.index(node), role, count, reply).await?;
            }
            Step::FailHandler => self.inbox.fails_next_batch.store(true, Ordering::SeqCst),
            Step::Freeze(is_frozen) => self.freeze(is_frozen).await?,
            Step::Settle(role) => self.settle(role).await?,
            Step::Replay(role) => self.replay(role).await?,
            Step::PassHours(hours) => self.clock.advance(SignedDuration::from_hours(hours)),
            Step::Deploy(changes, handover) => {
                self.deploy(self.release.clone().with(&changes), handover).await?;
            }
            Step::Rollback(handover) => {
                let previous = self.previous.clone().unwrap_or_else(|| self.release.clone());
                self.deploy(previous, handover).await?;
            }
            Step::Restart(node, ending) => self.restart(self.index(node), ending).await?,
            Step::Remove(node, ending) if self.nodes.len() > 1 => {
                self.stop(self.index(node), ending).await?;
            }
            Step::Remove(..) => {}
            Step::Pause => self.pause().await?,
            Step::Backup => self.back_up().await?,
            Step::Restore => self.restore().await?,
        }
        self.report_handled()
    }

    async fn finish(&mut self) -> Verdict {
        self.freeze(false).await?;
        for role in Role::ALL {
            self.replay(role).await?;
            self.settle(role).await?;
        }
        self.clock.advance(Due::LONG * 2);
        self.settle(Role::Timer).await?;
        for node in 0..self.nodes.len() {
            self.read(node).await?;
        }
        self.check_retired().await?;
        self.report_effects().await?;
        self.stop_all(Ending::Shutdown).await?;
        self.report_handled()
    }

    pub fn now(&self) -> Timestamp {
        self.clock.reader()()
    }

    fn index(&self, node: Which) -> usize {
        match node {
            Which::Older => 0,
            Which::Newer => self.nodes.len() - 1,
        }
    }

    /// Returns the position of the last event.
    async fn append(&mut self, node: usize, events: Vec<Written>) -> Verdict<Position> {
        let append = self.nodes[node].app.append(events.iter().map(|event| event.event()), None);
        let Receipt { position: last, time, .. } = stored(append.await)?;
        let first = last.0 + 1 - events.len() as u64;
        for (position, written) in (first..).map(Position).zip(events) {
            self.oracle.appended(Fact { position, time, written });
        }
        Ok(last)
    }

    async fn freeze(&mut self, is_frozen: bool) -> Verdict {
        stored(self.nodes[0].app.append([Frozen(is_frozen)], None).await)?;
        self.oracle.frozen(is_frozen);
        Ok(())
    }

    async fn execute(&mut self, node: usize, command: Withdraw, key: u8) -> Verdict {
        let Node { app, release, .. } = &self.nodes[node];
        let answer = app.execute(command).idempotency_key(key.to_string()).await;
        let answer = answer.map(|receipt| (receipt.position, receipt.time));
        self.oracle.decided(release.reading, command, key, answer)
    }

    async fn read(&self, node: usize) -> Verdict {
        let Node { app, release, .. } = &self.nodes[node];
        for account in (0..ACCOUNTS).map(Account) {
            let Funds(funds) = app.model::<Funds>(&account).await?;
            let right = self.oracle.funds(release.reading, account);
            Fault::unless_equal("a model is wrong", funds, right)?;
        }
        for variant in release.projections.values() {
            let rows = (variant.read)(app, self.patience).await?;
            let right = variant.fold(self.oracle.lines(release.reading));
            Fault::unless_equal("a view is wrong", rows, right)?;
        }
        Ok(())
    }

    async fn deploy(&mut self, release: Release, handover: Handover) -> Verdict {
        let is_first = self.nodes.is_empty();
        match handover {
            Handover::After(ending) => self.stop_all(ending).await?,
            Handover::SideBySide if self.nodes.len() > 1 => self.stop(0, Ending::Shutdown).await?,
            Handover::SideBySide => {}
        }
        let replaced = std::mem::replace(&mut self.release, release.clone());
        self.previous = (!is_first).then_some(replaced);
        self.start(release).await
    }

    /// The node keeps its place as the older or the newer one.
    async fn restart(&mut self, node: usize, ending: Ending) -> Verdict {
        let release = self.nodes[node].release.clone();
        self.stop(node, ending).await?;
        self.start(release).await?;
        self.nodes[node..].rotate_right(1);
        Ok(())
    }

    async fn start(&mut self, mut release: Release) -> Verdict {
        if self.oracle.must_refuse(&release) {
            match self.open(release.builder(&self.inbox)).await {
                Err(Error::Program(_)) => release = release.with_every_start_said(),
                Err(other) => return Err(other.into()),
                Ok(_) => return Err(Fault::new("a new follower needs no start", "the app opened")),
            }
        }
        let app = self.open(release.builder(&self.inbox)).await?;
        self.nodes.push(Node { app, release, held: Vec::new() });
        self.report_nodes();
        Ok(())
    }

    async fn open(&self, builder: Builder) -> Result<App, Error> {
        builder.clock(self.clock.reader()).open(&self.place.location).await
    }

    async fn stop(&mut self, node: usize, ending: Ending) -> Verdict {
        let Node { app, held, .. } = self.nodes.remove(node);
        if ending == Ending::Shutdown {
            app.shutdown().await?;
        }
        drop(app);
        for (group, job) in held {
            let ledger = self.oracle.ledger(group);
            match ending {
                Ending::Shutdown => ledger.handed_back(job.position, job.line),
                Ending::Kill => ledger.died_with(job.position, job.line),
            }
        }
        if ending == Ending::Kill {
            self.oracle.ledgers.values_mut().for_each(Ledger::crashed);
        }
        self.report_nodes();
        Ok(())
    }

    async fn stop_all(&mut self, ending: Ending) -> Verdict {
        while !self.nodes.is_empty() {
            self.stop(0, ending).await?;
        }
        Ok(())
    }

    fn report_nodes(&mut self) {
        let releases: Vec<_> = self.nodes.iter().map(|node| &node.release).collect();
        self.oracle.running(&releases);
    }

    /// A paused node keeps its views current, and does nothing else about a new event.
    async fn pause(&mut self) -> Verdict {
        let release = self.nodes[self.index(Which::Newer)].release.clone();
        self.stop_all(Ending::Shutdown).await?;
        self.report_handled()?;

        // The oracle is not told of this node, since no follower acts on it.
        let app = self.open(release.builder(&self.inbox).paused(true)).await?;
        self.nodes.push(Node { app, release: release.clone(), held: Vec::new() });
        let head = self.append(0, vec![Written::Line(Line::whole(A, 1))]).await?;
        self.read(0).await?;
        tokio::time::sleep(PAUSE).await;
        let app = &self.nodes[0].app;
        let mut has_acted = app.head().await? > head;
        has_acted |= !self.inbox.handled.lock().unwrap().is_empty();
        for group in release.followers.values().filter(|follower| follower.role.has_consumers()) {
            has_acted |= matches!(tokio::time::timeout(PAUSE, group.next(app)).await, Ok(Ok(_)));
        }
        Fault::unless_equal("a paused node acts", has_acted, false)?;
        self.restart(0, Ending::Shutdown).await
    }

    async fn back_up(&mut self) -> Verdict {
        let Node { app, release, .. } = &self.nodes[self.index(Which::Newer)];
        let release = release.clone();
        let directory = TempDir::new().unwrap();
        app.inspector().export(directory.path().join("backup"), |_, _| {}).await?;
        // The backup may have a handler's cursor from any moment of the export.
        self.report_handled()?;
        self.backup = Some(Backup { directory, release, oracle: self.oracle.clone() });
        Ok(())
    }

    async fn restore(&mut self) -> Verdict {
        if self.backup.is_none() {
            self.back_up().await?;
        }
        self.stop_all(Ending::Shutdown).await?;
        self.report_handled()?;
        let Backup { directory, release, oracle } = self.backup.take().unwrap();
        self.place = Place::new();
        ops::import(&self.place.location, directory.path().join("backup"), |_, _| {}).await?;
        self.oracle = oracle;
        self.oracle.ledgers.values_mut().for_each(Ledger::restored);
        self.release = release.clone();
        self.start(release).await
    }
}

/// Nothing can refuse an append without a condition.
fn stored<T>(answer: Result<T, impl std::fmt::Debug>) -> Verdict<T> {
    answer.map_err(|error| Fault::new("an append fails", format!("{error:?}")))
}
