//! Running a mirror on one node, and reporting how far it is.
//!
//! The node that has joined last does the work. During a deploy or a rollback, that is one of the
//! release that is going to stay, so the tables are not rewritten back and forth.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::{join_all, try_join};
use futures_util::{FutureExt, TryStreamExt};
use tokio::sync::watch;

use super::table::MirroredTable;
use super::target::Target;
use crate::actor::{ChildSpec, Worker};
use crate::error::{Error, Result};
use crate::follow::{Follower, FollowerState, Registration};
use crate::raw::Position;
use crate::real_time::sleep;
use crate::store::StateBatch;
use crate::subscription::{BACKOFF, HandlerControl, HandlerWork};

/// How one table stands.
#[derive(Clone, Default)]
struct TableReport {
    /// `None` until the database has said.
    position: Option<Position>,
    error: Option<String>,
    /// How often it has failed in a row.
    failures: u32,
}

/// What this node has to do.
#[derive(PartialEq)]
enum MirrorDuty {
    StandBy,
    Reset,
    Copy,
}

pub(super) struct MirrorRunner {
    control: HandlerControl,
    target: Target,
    tables: Vec<MirroredTable>,
}

struct MirrorActor {
    runner: Arc<MirrorRunner>,
    failures: u32,
}

#[async_trait]
impl Worker for MirrorActor {
    async fn step(&mut self) {
        let Err(error) = self.runner.run(&mut self.failures).await else { return };
        self.failures += 1;
        self.runner.log_failure(&error, self.failures);
        let report = TableReport { error: Some(error.to_string()), ..TableReport::default() };
        let _ = self.runner.report(&[report]).await;
        sleep(BACKOFF.after(self.failures)).await;
    }
}

impl MirrorRunner {
    pub fn register(
        control: HandlerControl,
        target: Target,
        tables: Vec<MirroredTable>,
    ) -> Registration {
        let follower = control.follower.clone();
        let runner = Arc::new(Self { control, target, tables });
        let make = move || MirrorActor { runner: runner.clone(), failures: 0 };
        let actor = ChildSpec::worker(format!("mirror `{}`", follower.name), make);
        Registration::new(follower, actor, |state, _| {
            state.work.is_resettable = true;
            // This node takes over, and may have other tables or another database.
            state.move_to(Position::ZERO);
        })
    }

    fn follower(&self) -> &Follower<HandlerWork> {
        &self.control.follower
    }

    fn log_failure(&self, error: &Error, failures: u32) {
        tracing::error!(handler = self.follower().name, failures, %error, "the mirror will be tried again");
    }

    /// Does this node's duty, until that may have changed.
    async fn run(&self, failures: &mut u32) -> Result<()> {
        let duty = self.update_document(|_| {}).await?;
        if duty != MirrorDuty::Reset {
            *failures = 0;
        }
        match duty {
            MirrorDuty::StandBy => self.control.reset_may_be_due().await,
            MirrorDuty::Reset => {
                self.target.reset(&self.tables).await?;
                let mark = |state: &mut FollowerState<HandlerWork>| {
                    state.mark_reset();
                    Ok(())
                };
                self.follower().update(mark).await?;
            }
            MirrorDuty::Copy => {
                // The node that worked before may have had other tables.
                self.update_document(|state| state.move_to(Position::ZERO)).await?;
                let reports = watch::Sender::new(vec![TableReport::default(); self.tables.len()]);
                let copies = (0..self.tables.len()).map(|table| self.keep_current(table, &reports));
                tokio::select! {
                    _ = join_all(copies) => {}
                    ended = self.report_while_on_duty(reports.subscribe()) => ended?,
                }
            }
        }
        Ok(())
    }

    async fn report_while_on_duty(
        &self,
        mut reports: watch::Receiver<Vec<TableReport>>,
    ) -> Result<()> {
        loop {
            tokio::select! {
                _ = reports.changed() => {}
                () = self.control.reset_may_be_due() => {}
            }
            let latest = reports.borrow_and_update().clone();
            if self.report(&latest).await? != MirrorDuty::Copy {
                return Ok(());
            }
        }
    }

    async fn report(&self, reports: &[TableReport]) -> Result<MirrorDuty> {
        // `None` sorts first, so this is known only once each table has reported.
        let position = reports.iter().map(|report| report.position).min().flatten();
        let error = reports.iter().find_map(|report| report.error.clone());
        let note = |state: &mut FollowerState<HandlerWork>| {
            if let Some(position) = position {
                state.move_to(position);
            }
            if position.is_some() || error.is_some() {
                state.roster.set_error(self.follower().release, error.clone());
            }
        };
        self.update_document(note).await
    }

    /// Brings the roster up to date, and finds this node's duty. If it has one, `change` is made too.
    async fn update_document(
        &self,
        change: impl Fn(&mut FollowerState<HandlerWork>),
    ) -> Result<MirrorDuty> {
        let follower = self.follower();
        while follower.log.node.holds_lease() {
            let mut document = follower.load().await?;
            let state = &mut document.value;
            follower.update_roster(&mut state.roster).await?;
            let duty = match state.roster.nodes().next_back() {
                Some((last, _)) if last != follower.node() => MirrorDuty::StandBy,
                _ if state.work.is_reset_due => MirrorDuty::Reset,
                _ => MirrorDuty::Copy,
            };
            if duty != MirrorDuty::StandBy {
                change(state);
            }
            if document.save(&*follower.log.store, StateBatch::default()).await? {
                self.control.announce_progress();
                return Ok(duty);
            }
        }
        Ok(MirrorDuty::StandBy)
    }

    /// Never ends. A table that fails holds up no other.
    async fn keep_current(&self, table: usize, reports: &watch::Sender<Vec<TableReport>>) {
        let reached = |position| {
            let report = TableReport { position: Some(position), ..TableReport::default() };
            reports.send_modify(|reports| reports[table] = report);
        };
        loop {
            let Err(error) = self.copy(&self.tables[table], &reached).await;
            let failures = reports.borrow()[table].failures + 1;
            self.log_failure(&error, failures);
            reports.send_modify(|reports| {
                reports[table].error = Some(error.to_string());
                reports[table].failures = failures;
            });
            sleep(BACKOFF.after(failures)).await;
        }
    }

    async fn copy(
        &self,
        table: &MirroredTable,
        reached: &(impl Fn(Position) + Sync),
    ) -> Result<Infallible> {
        let mut progress = self.target.prepare(table).await?;
        if !progress.is_of(&self.follower().log).await? {
            return Err(Error::Invalid(format!(
                "the mirror's table `{}` shows events up to position {} that this store does not \
                 have, as after a restore; save what you need of it, and reset the mirror",
                table.name, progress.highest
            )));
        }
        let mut changes = (table.changes)(progress.clone());
        let mut next = changes.try_next().await;
        loop {
            let change = next?.ok_or(Error::Closed)?;
            let write = async {
                self.target.apply(table, &progress, &change).await?;
                reached(change.progress.position);
                Result::<_>::Ok(())
            };
            // The next change is made ready meanwhile. Its failure must not cut the write short.
            ((), next) = try_join(write, changes.try_next().map(Ok)).await?;
            progress = change.progress;
        }
    }
}
