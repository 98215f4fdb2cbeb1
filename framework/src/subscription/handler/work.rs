//! What is stored of a handler, and whose turn it is while several releases run. This is pure.
//!
//! Each release then lists its next events. The turn goes to one that can go furthest without passing
//! an event that only another would handle. Where none can, because each wants other parts of a split
//! event, they handle that one after the other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::follow::{FollowerKind, FollowerState, Lease, Release, Work};
use crate::raw::{EventId, Position};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct HandlerWork {
    pub(super) lease: Lease,
    /// The events up to here have been handled.
    pub(super) handled: Position,
    /// What a handler that keeps its own cursor has stored there: the end of its last batch.
    pub(super) own_cursor: Position,
    /// Each release's next events, as far as it has scanned. They are sorted.
    upcoming: BTreeMap<Release, Vec<EventId>>,
    /// The event after `handled`, if some of its parts have been handled.
    pub(super) begun: Option<BegunEvent>,
    /// Whether the release that joined last can reset it.
    pub is_resettable: bool,
    /// Whether a reset has been asked for, and is not complete.
    pub is_reset_due: bool,
}

impl HandlerWork {
    /// How far its effects can be relied on.
    pub(super) fn position(&self) -> Position {
        if self.is_reset_due { Position::ZERO } else { self.handled }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct BegunEvent {
    pub position: Position,
    /// The ids of all its parts, as the release that began it splits it.
    pub split: Vec<EventId>,
    pub handled: Vec<EventId>,
}

/// What a release may handle now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum HandlerTurn {
    UpTo(Position),
    /// Its own parts of this event. Another release wants others.
    PartsOf(Position),
}

impl HandlerTurn {
    pub fn until(self) -> Position {
        let (Self::UpTo(until) | Self::PartsOf(until)) = self;
        until
    }
}

impl Work for HandlerWork {
    const KIND: FollowerKind = FollowerKind::Handler;

    fn at(handled: Position) -> Self {
        Self { handled, ..Self::default() }
    }
}

impl FollowerState<HandlerWork> {
    /// Goes on from anywhere, and forgets what the releases have listed.
    pub fn move_to(&mut self, position: Position) {
        self.work.handled = position;
        self.work.upcoming.clear();
        self.work.begun.take_if(|begun| begun.position != position.next());
        self.roster.move_cursor(position);
    }

    /// Notes that its effects have been cleared.
    pub fn mark_reset(&mut self) {
        self.move_to(Position::ZERO);
        self.work.begun = None;
        self.work.own_cursor = Position::ZERO;
        self.work.is_reset_due = false;
        for release in self.roster.releases().collect::<Vec<_>>() {
            self.roster.set_error(release, None);
        }
    }

    pub(super) fn mark_handled(&mut self, position: Position) {
        if !self.roster.is_mixed() {
            return self.move_to(position);
        }
        self.work.handled = position;
        self.work.begun.take_if(|begun| begun.position <= position);
    }

    pub(super) fn mark_parts_handled(&mut self, release: Release, begun: BegunEvent) {
        let own = self.work.upcoming.get(&release).into_iter().flatten();
        let own: Vec<_> = own.filter(|id| id.position == begun.position).copied().collect();
        self.work.begun.get_or_insert(begun).handled.extend(own);
    }

    /// Whether the others wait for this release to list its next events.
    pub(super) fn must_list(&self, release: Release) -> bool {
        let is_listed = self.work.upcoming.contains_key(&release)
            && self.roster.scanned(release) > self.work.handled;
        self.roster.is_mixed() && !is_listed
    }

    pub(super) fn list(&mut self, release: Release, mut upcoming: Vec<EventId>, scanned: Position) {
        upcoming.sort_unstable();
        self.work.upcoming.retain(|release, _| self.roster.has_release(*release));
        self.work.upcoming.insert(release, upcoming);
        self.roster.set_scanned(release, scanned);
    }

    /// `None` if it is not this release's turn.
    pub(super) fn turn_of(&self, release: Release) -> Option<HandlerTurn> {
        if !self.roster.is_mixed() {
            return Some(HandlerTurn::UpTo(Position::MAX));
        }
        let own = self.reach(release)?;
        if self.roster.releases().any(|other| self.reach(other) > Some(own)) {
            return None;
        }
        if own > self.work.handled {
            return Some(HandlerTurn::UpTo(own));
        }
        let next = self.work.handled.next();
        let wants_next = self.open(release)?.next().is_some_and(|id| id.position == next);
        (wants_next && next <= self.roster.cursor()).then_some(HandlerTurn::PartsOf(next))
    }

    /// The events that a release has listed, and that are not handled.
    fn open(&self, release: Release) -> Option<impl Iterator<Item = &EventId>> {
        let is_open = |id: &&EventId| {
            let is_part_handled =
                self.work.begun.as_ref().is_some_and(|it| it.handled.contains(id));
            id.position > self.work.handled && !is_part_handled
        };
        Some(self.work.upcoming.get(&release)?.iter().filter(is_open))
    }

    /// How far a release could go without passing another's event.
    fn reach(&self, release: Release) -> Option<Position> {
        let own = self.work.upcoming.get(&release)?;
        let mut until = self.roster.cursor();
        for other in self.roster.releases() {
            let foreign = self.open(other)?.find(|id| own.binary_search(id).is_err());
            until = foreign.map_or(until, |foreign| until.min(foreign.position.previous()));
        }
        Some(until)
    }
}
