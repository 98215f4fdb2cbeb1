//! The projector actor: it keeps the states of one projection for this node's release.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;

use super::folds::{Advance, Folds, Halted};
use super::generation::GenerationKeys;
use super::generation_fold::Halt;
use super::manifest::{Failure, Finding, Lineage, Manifest, Trust};
use super::snapshot::Snapshot;
use super::view_reader::{RowSource, ViewReader};
use super::{Projection, stand_in};
use crate::actor::Worker;
use crate::cluster::POLL_PERIOD;
use crate::error::{Error, Result};
use crate::follow::{FollowerState, Release};
use crate::raw::Position;
use crate::raw::record::to_bytes;
use crate::real_time::{sleep, sleep_until};
use crate::store::{Range, StateBatch};

/// The pause after the store has failed.
const FAILURE_PAUSE: Duration = Duration::from_millis(500);

/// How often a lone node looks for states whose grace period has ended.
const EXPIRY_PERIOD: Duration = Duration::from_secs(3600);

enum ProjectorState<P: Projection> {
    /// It knows nothing, and reads the document at once.
    Starting,
    /// Another node has the lease, or the projection has stopped. Readers are sent to the store.
    Standby,
    Following(Folds<P>),
    /// A step has failed. The failure is stored once all before its append has been.
    Stopping {
        folds: Folds<P>,
        failure: Failure,
        until: Position,
    },
}

pub(super) struct ProjectorActor<P: Projection> {
    view_reader: Arc<ViewReader<P>>,
    state: ProjectorState<P>,
    /// When it last read the document.
    synced: Instant,
    /// Whether it waits for something that no signal tells of.
    must_poll: bool,
    /// What the store held when readers were last sent there.
    published: Vec<u8>,
}

#[async_trait]
impl<P: Projection> Worker for ProjectorActor<P> {
    async fn step(&mut self) {
        match &self.state {
            ProjectorState::Starting | ProjectorState::Stopping { .. } => {}
            ProjectorState::Standby => self.document_may_have_changed().await,
            ProjectorState::Following(folds) => self.idle(folds).await,
        }
    }

    async fn work(&mut self) {
        let next = match std::mem::replace(&mut self.state, ProjectorState::Starting) {
            ProjectorState::Starting | ProjectorState::Standby => self.sync(Folds::new()).await,
            ProjectorState::Following(folds) if self.must_sync() => self.sync(folds).await,
            ProjectorState::Following(folds) => self.follow(folds).await,
            ProjectorState::Stopping { folds, failure, until } => {
                self.approach(folds, failure, until).await
            }
        };
        match next {
            Ok(state) => self.state = state,
            Err(error) => self.pause_after(error).await,
        }
    }

    async fn finish(&mut self) {
        if let ProjectorState::Following(folds) = &mut self.state {
            folds.save_all(&self.view_reader).await;
        }
    }
}

impl<P: Projection> ProjectorActor<P> {
    pub fn new(view_reader: Arc<ViewReader<P>>) -> Self {
        let state = ProjectorState::Starting;
        Self { view_reader, state, synced: Instant::now(), must_poll: false, published: Vec::new() }
    }

    fn release(&self) -> Release {
        self.view_reader.follower.release
    }

    fn next_sync(&self) -> Instant {
        let is_shared = self.view_reader.log().store.is_shared();
        self.synced + if is_shared || self.must_poll { POLL_PERIOD } else { EXPIRY_PERIOD }
    }

    fn must_sync(&self) -> bool {
        self.view_reader.follower.changed.take() || self.next_sync() <= Instant::now()
    }

    async fn document_may_have_changed(&self) {
        tokio::select! {
            () = self.view_reader.follower.changed.wait() => {}
            () = sleep_until(self.next_sync()) => {}
        }
    }

    /// Waits until there is something to do.
    async fn idle(&self, folds: &Folds<P>) {
        if folds.garbage.is_some() {
            return;
        }
        let view_reader = &*self.view_reader;
        let due = folds.next_due(view_reader).into_iter().chain(folds.save_due(view_reader)).min();
        if due.is_some_and(|due| due <= Instant::now()) {
            return;
        }
        let position = folds.live.as_ref().map_or(Position::MAX, |live| live.position());
        tokio::select! {
            () = view_reader.log().beyond(position) => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            () = view_reader.save_requests.next() => {}
            () = self.document_may_have_changed() => {}
        }
    }

    /// Reads the document, takes or keeps the lease, and takes up the generations that are needed.
    async fn sync(&mut self, mut folds: Folds<P>) -> Result<ProjectorState<P>> {
        let view_reader = self.view_reader.clone();
        view_reader.follower.changed.take();
        let snapshot = loop {
            if let Some(snapshot) = self.update_document().await? {
                break snapshot;
            }
        };
        self.synced = Instant::now();
        self.must_poll = false;
        let node = &view_reader.log().node;
        let is_own = |it: &&Lineage| it.lease.is_held_by(node.id) && it.failure.is_none();
        let Some(lineage) =
            snapshot.lineage(self.release()).filter(is_own).filter(|_| node.holds_lease())
        else {
            self.publish_store(&snapshot);
            return Ok(ProjectorState::Standby);
        };

        match folds.take_up(&view_reader, lineage.clone()).await {
            Ok(None) => {}
            Ok(Some(unreadable)) => {
                view_reader.publish(RowSource::Nowhere);
                let give_up = |lineage: &mut Lineage| {
                    lineage.next.take_if(|(next, _)| *next == unreadable);
                    if lineage.live == Some(unreadable) {
                        lineage.discard_live();
                    }
                };
                self.change_lineage(give_up).await?;
                return Ok(ProjectorState::Starting);
            }
            Err(halt) => return self.restart(halt),
        }
        self.must_poll = folds.is_copy_waiting;
        folds.has_large_stand_in = stand_in::is_large(&view_reader, &snapshot).await?;
        if folds.garbage.is_none()
            && let Some(id) = snapshot.manifest().garbage.first()
        {
            let keys = GenerationKeys::new(&view_reader.follower.id, *id);
            folds.garbage = Some((*id, Range::prefix(keys.prefix())));
        }
        match folds.source() {
            RowSource::Store => self.publish_store(&snapshot),
            source => {
                self.published.clear();
                view_reader.publish_if_new(source);
            }
        }
        Ok(ProjectorState::Following(folds))
    }

    /// Brings the roster and this release's lineage up to date. `None` if someone got in between.
    async fn update_document(&self) -> Result<Option<Snapshot>> {
        let view_reader = &*self.view_reader;
        let follower = &view_reader.follower;
        let mut snapshot = view_reader.snapshot().await?;
        if !follower.log.node.holds_lease() || !snapshot.document.exists() {
            return Ok(Some(snapshot));
        }
        let FollowerState { roster, work: manifest } = &mut snapshot.document.value;
        follower.update_roster(roster).await?;
        let release = follower.release;
        let lineage = manifest.lineage(release);
        let had_lease = lineage.lease.is_held_by(follower.node());
        if lineage.lease.take(follower.node(), roster) {
            // A new run may have new settings, so it tries again.
            lineage.failure.take_if(|_| !had_lease);
            let needs = stand_in::needs(view_reader, &snapshot).await?;
            let FollowerState { roster, work: manifest } = &mut snapshot.document.value;
            manifest.change(|manifest| {
                needs.orphan.inspect(|sibling| manifest.adopt(release, *sibling));
                manifest.lineage(release).plan(needs.to_copy);
                manifest.expire(roster, Timestamp::now());
            });
        }
        let is_saved = snapshot.document.save(&*follower.log.store, StateBatch::default()).await?;
        Ok(is_saved.then_some(snapshot))
    }

    /// Sends readers to the store, and wakes them if it has changed.
    fn publish_store(&mut self, snapshot: &Snapshot) {
        let lives = snapshot.manifest().lineages.values().filter_map(|lineage| lineage.live);
        let checkpoints: Vec<_> = lives.map(|live| snapshot.checkpoint(live)).collect();
        let stored = to_bytes(&(snapshot.manifest(), checkpoints)).to_vec();
        if std::mem::replace(&mut self.published, stored) == self.published {
            self.view_reader.publish_if_new(RowSource::Store);
        } else {
            self.view_reader.publish(RowSource::Store);
        }
    }

    /// Changes this release's lineage, provided that this node still has its lease.
    async fn change_lineage(&self, change: impl Fn(&mut Lineage)) -> Result<()> {
        let follower = &self.view_reader.follower;
        let change = |state: &mut FollowerState<Manifest>| {
            state.work.change(|manifest| {
                let lineage = manifest.lineages.get_mut(&follower.release);
                lineage.filter(|it| it.lease.is_held_by(follower.node())).map(&change)
            });
            Ok(())
        };
        follower.update(change).await
    }

    async fn follow(&mut self, mut folds: Folds<P>) -> Result<ProjectorState<P>> {
        let failure = match folds.advance(&self.view_reader).await {
            Ok(Advance::GoesOn) => {
                self.collect_garbage(&mut folds).await?;
                return Ok(ProjectorState::Following(folds));
            }
            Ok(Advance::Copied) => return self.sync(folds).await,
            Ok(Advance::CopyFailed(failure)) => {
                // The rows are sound, and stay for a rollback.
                self.announce_stop(&failure);
                return self.stop(&folds.lineage, failure).await;
            }
            Ok(Advance::Concluded(finding)) => {
                self.conclude(&folds.lineage, finding).await?;
                return self.sync(folds).await;
            }
            Err(Halted::Live(Halt::Failed(_))) if folds.awaits_check() => {
                // States that other code has made may be the cause, and the check builds new ones.
                self.view_reader.publish(RowSource::Nowhere);
                self.change_lineage(Lineage::discard_live).await?;
                return Ok(ProjectorState::Starting);
            }
            Err(Halted::Live(halt) | Halted::Next(halt)) => match halt {
                Halt::Failed(failure) => failure,
                halt => return self.restart(halt),
            },
        };
        self.begin_to_stop(folds.lineage, failure).await
    }

    async fn conclude(&self, lineage: &Lineage, finding: Option<Finding>) -> Result<()> {
        let projection = &self.view_reader.follower.name;
        if let Some(finding) = &finding {
            let difference = finding.clone().into_error(projection);
            match lineage.trust {
                Trust::Unverified => {
                    tracing::warn!(projection, %difference, "the projection's code has changed without a new version, and it is rebuilt");
                }
                Trust::Rebuilt => {
                    tracing::error!(projection, %difference, "the projection is not deterministic");
                }
                _ => {}
            }
        }
        let conclude = |stored: &mut Lineage| {
            // An operator may have begun another generation meanwhile.
            if stored.next == lineage.next {
                stored.conclude(finding.clone());
            }
        };
        self.change_lineage(conclude).await
    }

    /// A failed step leaves the states in memory unsound, so they are folded again from the store.
    async fn begin_to_stop(&self, lineage: Lineage, failure: Failure) -> Result<ProjectorState<P>> {
        let view_reader = &*self.view_reader;
        self.announce_stop(&failure);
        let record = view_reader.log().store.record(failure.position).await?;
        let until = record.append_start()?.previous();
        let mut folds = Folds::new();
        match folds.take_up(view_reader, lineage).await {
            Ok(_) => Ok(ProjectorState::Stopping { folds, failure, until }),
            Err(halt) => self.restart(halt),
        }
    }

    async fn approach(
        &self,
        mut folds: Folds<P>,
        failure: Failure,
        until: Position,
    ) -> Result<ProjectorState<P>> {
        match folds.approach(&self.view_reader, until).await {
            Ok(false) => Ok(ProjectorState::Stopping { folds, failure, until }),
            Ok(true) => self.stop(&folds.lineage, failure).await,
            Err(Halt::Failed(earlier)) => self.begin_to_stop(folds.lineage, earlier).await,
            Err(halt) => self.restart(halt),
        }
    }

    fn announce_stop(&self, failure: &Failure) {
        self.view_reader.publish(RowSource::Nowhere);
        tracing::error!(projection = self.view_reader.follower.name, position = %failure.position, cause = failure.cause, "the projection has stopped");
    }

    async fn stop(&self, lineage: &Lineage, failure: Failure) -> Result<ProjectorState<P>> {
        let stop = |stored: &mut Lineage| {
            if stored.next == lineage.next {
                stored.failure = Some(failure.clone());
            }
        };
        self.change_lineage(stop).await?;
        Ok(ProjectorState::Starting)
    }

    /// Drops all that is in memory.
    fn restart(&self, halt: Halt) -> Result<ProjectorState<P>> {
        self.view_reader.publish(RowSource::Nowhere);
        if let Halt::Store(error) = halt { Err(error) } else { Ok(ProjectorState::Starting) }
    }

    async fn pause_after(&self, error: Error) {
        tracing::warn!(projection = self.view_reader.follower.name, %error, "the projector will try again");
        // A node that is merely out of date can still serve what a newer one stores.
        let is_outdated = matches!(error, Error::Schema(_));
        self.view_reader.publish(if is_outdated {
            RowSource::Store
        } else {
            RowSource::Failed(error)
        });
        sleep(FAILURE_PAUSE).await;
    }

    /// Deletes some rows of a generation that no release has any more.
    async fn collect_garbage(&self, folds: &mut Folds<P>) -> Result<()> {
        let follower = &self.view_reader.follower;
        let Some((id, rest)) = folds.garbage.take() else { return Ok(()) };
        let store = &follower.log.store;
        let keys = GenerationKeys::new(&follower.id, id);
        if rest.from == keys.prefix() {
            // Without its checkpoint, a node that still folds it can store no more rows.
            store.write(StateBatch::of(vec![(keys.checkpoint(), None)])).await?;
        }
        folds.garbage = store.delete_some(rest, None).await?.map(|rest| (id, rest));
        if folds.garbage.is_none() {
            let forget = |state: &mut FollowerState<Manifest>| {
                state.work.garbage.retain(|other| *other != id);
                Ok(())
            };
            follower.update(forget).await?;
            follower.changed.set();
        }
        Ok(())
    }
}
