//! The generations of one release while its projector folds them: the live one, and the next.

use std::time::{Duration, Instant};

use super::Projection;
use super::comparison::{Compared, Comparison};
use super::generation_fold::{GenerationFold, Halt};
use super::manifest::{Failure, Finding, GenerationId, Lineage, Purpose, Trust};
use super::row_copy::{CopyState, RowCopy};
use super::shared_scan::Pace;
use super::view_reader::{RowSource, ViewReader};
use crate::error::Result;
use crate::raw::Position;
use crate::store::Range;

/// The shortest time between two saves. Other nodes see only what is stored, so there it is short.
const SAVE_PAUSE: Duration = Duration::from_millis(500);
const SHARED_SAVE_PAUSE: Duration = Duration::from_millis(5);
/// A pause lasts at least this many times as long as the save, so storing takes a fifth of the time.
const SAVE_PAUSE_FACTOR: u32 = 4;
/// When a reader waits for a save, the pause is shorter by this. After a small save there is none.
const REQUESTED_SAVE_ADVANCE: Duration = Duration::from_millis(10);

pub(super) struct Folds<P: Projection> {
    /// As the projector last read it.
    pub lineage: Lineage,
    pub live: Option<GenerationFold<P>>,
    next: Option<NextFold<P>>,
    /// Stands for the next generation until its rows have been copied.
    copy: Option<Box<RowCopy>>,
    /// Whether a copy is due, and could not begin. The projector then tries again soon.
    pub is_copy_waiting: bool,
    /// Whether a large generation serves this release's readers until the next has caught up.
    pub has_large_stand_in: bool,
    /// A generation that is to be deleted, and what is left of it.
    pub garbage: Option<(GenerationId, Range)>,
    save_at: Instant,
    /// When it is stored if a reader waits for that.
    requested_save_at: Instant,
}

struct NextFold<P: Projection> {
    fold: GenerationFold<P>,
    /// The head when the fold was taken up. Later events are not throttled, or it might never arrive.
    history_end: Position,
    comparison: Comparison,
}

/// What a step of folding has led to.
pub(super) enum Advance {
    GoesOn,
    /// The copying of rows has ended, and the next generation is to be taken up.
    Copied,
    CopyFailed(Failure),
    /// The next generation has caught up or, while it was only to be compared, has failed.
    Concluded(Option<Finding>),
}

/// Which generation cannot go on.
pub(super) enum Halted {
    Live(Halt),
    Next(Halt),
}

impl<P: Projection> Folds<P> {
    pub fn new() -> Self {
        Self {
            lineage: Lineage::default(),
            live: None,
            next: None,
            copy: None,
            is_copy_waiting: false,
            has_large_stand_in: false,
            garbage: None,
            save_at: Instant::now(),
            requested_save_at: Instant::now(),
        }
    }

    /// Takes up the generations that a lineage lists, and keeps those that it has already. Returns
    /// one whose rows this code cannot read, if there is one.
    pub async fn take_up(
        &mut self,
        view_reader: &ViewReader<P>,
        lineage: Lineage,
    ) -> Result<Option<GenerationId>, Halt> {
        let next = self.next.take();
        let (next, promoted) = match next {
            Some(next) if Some(next.fold.id) == lineage.live => (None, Some(next.fold)),
            next => (next.filter(|next| Some(next.fold.id) == lineage.next_id()), None),
        };
        self.next = next;
        self.live = promoted.or(self.live.take().filter(|live| Some(live.id) == lineage.live));
        self.copy.take_if(|copy| Some(copy.id) != lineage.next_id());
        self.is_copy_waiting = false;
        self.lineage = lineage;

        let skipped = &self.lineage.skipped;
        if let Some(id) = self.lineage.live.filter(|_| self.live.is_none()) {
            self.live = GenerationFold::take_up(view_reader, id, skipped).await?;
            if self.live.is_none() {
                return Ok(Some(id));
            }
        }
        let is_taken_up = self.next.is_some() || self.copy.is_some();
        if let Some((id, purpose)) = self.lineage.next.filter(|_| !is_taken_up) {
            if let Purpose::Copy(original) = purpose {
                match RowCopy::take_up(view_reader, id, original).await? {
                    CopyState::Running(copy) => {
                        self.copy = Some(copy);
                        return Ok(None);
                    }
                    CopyState::Waiting => {
                        self.is_copy_waiting = true;
                        return Ok(None);
                    }
                    CopyState::Lost => return Ok(Some(id)),
                    CopyState::Done => {}
                }
            }
            let Some(fold) = GenerationFold::take_up(view_reader, id, skipped).await? else {
                return Ok(Some(id));
            };
            let history_end = view_reader.log().seen().await?;
            let comparison = Comparison::new(&view_reader.definition);
            self.next = Some(NextFold { fold, history_end, comparison });
        }
        Ok(None)
    }

    /// Whether readers who wait for a position must also wait for the check.
    pub fn awaits_check(&self) -> bool {
        self.lineage.trust == Trust::Unverified && !self.has_large_stand_in
    }

    pub fn source(&self) -> RowSource<P> {
        match &self.live {
            Some(live) => RowSource::Memory(live.source(self.awaits_check())),
            None => RowSource::Store,
        }
    }

    /// Nobody waits for a check of states that are being served, so it can take its time.
    fn is_throttled(&self) -> bool {
        let Lineage { next, wanted_verification, verified, .. } = &self.lineage;
        let is_check = matches!(next, Some((_, Purpose::Check)));
        is_check && self.has_large_stand_in && *wanted_verification == verified.0
    }

    /// When the next generation is to be worked on, if there is one.
    pub fn next_due(&self, view_reader: &ViewReader<P>) -> Option<Instant> {
        let pause = view_reader.context.throttle.paused_until().filter(|_| self.is_throttled());
        (self.next.is_some() || self.copy.is_some()).then(|| pause.unwrap_or_else(Instant::now))
    }

    /// When the live generation is to be stored. Where no other node reads the stored states, a save
    /// only spares folding the events again after a crash, and can wait until it is worth it.
    pub fn save_due(&self, view_reader: &ViewReader<P>) -> Option<Instant> {
        let live = self.live.as_ref().filter(|live| live.is_unsaved())?;
        if live.rows_stored < view_reader.save_requests.wanted() {
            return Some(self.requested_save_at);
        }
        (live.appetite.is_worth_saving || view_reader.log().store.is_shared())
            .then_some(self.save_at)
    }

    /// Folds a stretch of each generation, and stores what is due.
    pub async fn advance(&mut self, view_reader: &ViewReader<P>) -> Result<Advance, Halted> {
        let goal = self.advance_live(view_reader).await.map_err(Halted::Live)?;
        if let Some(copy) = &mut self.copy {
            return match copy.advance(view_reader).await {
                Ok(false) => Ok(Advance::GoesOn),
                Ok(true) => {
                    self.copy = None;
                    Ok(Advance::Copied)
                }
                Err(Halt::Failed(failure)) => Ok(Advance::CopyFailed(failure)),
                Err(halt) => Err(Halted::Next(halt)),
            };
        }
        let Some(next) = &self.next else { return Ok(Advance::GoesOn) };
        let is_in_history = next.fold.position() < next.history_end;
        let throttle = self.is_throttled().then_some(&view_reader.context.throttle);
        let is_paused = throttle.is_some_and(|throttle| throttle.paused_until().is_some());
        if is_paused && is_in_history {
            return Ok(Advance::GoesOn);
        }

        let start = Instant::now();
        let advanced = self.advance_next(view_reader, goal, !is_paused).await;
        if let Some(throttle) = throttle.filter(|_| !is_paused) {
            throttle.count(start.elapsed());
        }
        match advanced {
            // A failure in scratch space is the result of the comparison, and stops nothing.
            Err(Halted::Next(Halt::Failed(failure))) if self.is_compared() => {
                Ok(Advance::Concluded(Some(Finding::Failed(failure))))
            }
            advanced => advanced,
        }
    }

    /// Returns the position that the next generation has to reach.
    async fn advance_live(&mut self, view_reader: &ViewReader<P>) -> Result<Position, Halt> {
        let log = view_reader.log();
        let head = log.seen().await?;
        let Some(live) = &mut self.live else { return Ok(head) };
        live.advance(log, head, Pace::Live).await?;
        let position = live.position();
        view_reader.publish_if_new(self.source());

        let is_due = self.save_due(view_reader).is_some_and(|due| due <= Instant::now());
        if let Some(live) = self.live.as_mut().filter(|live| is_due || live.appetite.is_full) {
            let took = live.save(log).await?;
            let pause = if log.store.is_shared() { SHARED_SAVE_PAUSE } else { SAVE_PAUSE };
            let least_pause = SAVE_PAUSE_FACTOR * took;
            self.save_at = Instant::now() + pause.max(least_pause);
            self.requested_save_at =
                Instant::now() + least_pause.saturating_sub(REQUESTED_SAVE_ADVANCE);
            view_reader.publish_if_new(self.source());
        }
        Ok(position)
    }

    fn is_compared(&self) -> bool {
        let purpose = self.lineage.next.map(|(_, purpose)| purpose);
        self.live.is_some() && matches!(purpose, Some(Purpose::Check | Purpose::Verify(_)))
    }

    async fn advance_next(
        &mut self,
        view_reader: &ViewReader<P>,
        goal: Position,
        may_conclude: bool,
    ) -> Result<Advance, Halted> {
        let log = view_reader.log();
        let is_compared = self.is_compared();
        let pace = if self.is_throttled() { Pace::Throttled } else { Pace::Building };
        let Some(NextFold { fold, comparison, .. }) = &mut self.next else {
            return Ok(Advance::GoesOn);
        };
        fold.advance(log, goal, pace).await.map_err(Halted::Next)?;
        // After a restart it can be ahead of the live generation, which then has to catch up.
        let has_arrived =
            if is_compared { fold.position() == goal } else { fold.position() >= goal };
        let concludes = has_arrived && may_conclude;
        if concludes || fold.is_save_overdue() {
            fold.save(log).await.map_err(Halted::Next)?;
        }
        if !concludes {
            return Ok(Advance::GoesOn);
        }
        let Some(live) = self.live.as_mut().filter(|_| is_compared) else {
            return Ok(Advance::Concluded(None));
        };

        live.count_as(fold);
        live.save(log).await.map_err(Halted::Live)?;
        let generations = [live.id, fold.id].map(|id| view_reader.keys(id));
        let compared = comparison.next(&*log.store, generations).await;
        Ok(match compared.map_err(|error| Halted::Next(error.into()))? {
            Compared::Partly => Advance::GoesOn,
            Compared::Equal => Advance::Concluded(None),
            Compared::Differs(key) => Advance::Concluded(Some(Finding::Differs(key))),
        })
    }

    /// Folds a stretch towards where the projection is to stop. True once it is there, and stored.
    pub async fn approach(
        &mut self,
        view_reader: &ViewReader<P>,
        until: Position,
    ) -> Result<bool, Halt> {
        let next = self.next.as_mut().map(|next| &mut next.fold);
        let Some(fold) = self.live.as_mut().or(next) else { return Ok(true) };
        fold.advance(view_reader.log(), until, Pace::Live).await?;
        let has_arrived = fold.position() >= until;
        if has_arrived || fold.appetite.is_full {
            fold.save(view_reader.log()).await?;
        }
        Ok(has_arrived)
    }

    /// Stores what it can, at shutdown.
    pub async fn save_all(&mut self, view_reader: &ViewReader<P>) {
        for fold in self.live.iter_mut().chain(self.next.as_mut().map(|next| &mut next.fold)) {
            let _ = fold.save(view_reader.log()).await;
        }
    }
}
