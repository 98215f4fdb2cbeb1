//! What is stored of a handler, and whose turn it is while several releases run. This is pure.
//!
//! Each release then lists the positions of its next events. The turn goes to one that can go
//! furthest without passing an event that only another would handle.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::follow::{FollowerKind, FollowerState, Lease, Release, Work};
use crate::raw::Position;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct HandlerWork {
    pub(super) lease: Lease,
    /// The events up to here have been handled.
    pub(super) handled: Position,
    /// What a handler that keeps its own cursor has stored there: the end of its last batch.
    pub(super) own_cursor: Position,
    /// The positions of each release's next events, as far as it has scanned. They ascend.
    upcoming: BTreeMap<Release, Vec<Position>>,
}

impl Work for HandlerWork {
    const KIND: FollowerKind = FollowerKind::Handler;

    fn at(handled: Position) -> Self {
        Self { handled, ..Self::default() }
    }
}

impl FollowerState<HandlerWork> {
    /// Goes on from anywhere, and forgets what the releases have listed.
    pub(super) fn move_to(&mut self, position: Position) {
        self.work.handled = position;
        self.work.upcoming.clear();
        self.roster.move_cursor(position);
    }

    pub(super) fn mark_handled(&mut self, position: Position) {
        if self.roster.is_mixed() { self.work.handled = position } else { self.move_to(position) }
    }

    /// Whether the others wait for this release to list its next events.
    pub(super) fn must_list(&self, release: Release) -> bool {
        let is_listed = self.work.upcoming.contains_key(&release)
            && self.roster.scanned(release) > self.work.handled;
        self.roster.is_mixed() && !is_listed
    }

    pub(super) fn list(&mut self, release: Release, upcoming: Vec<Position>, scanned: Position) {
        self.work.upcoming.retain(|release, _| self.roster.has_release(*release));
        self.work.upcoming.insert(release, upcoming);
        self.roster.set_scanned(release, scanned);
    }

    /// How far a release may handle events now. `None` if it is not its turn.
    pub(super) fn turn_of(&self, release: Release) -> Option<Position> {
        if !self.roster.is_mixed() {
            return Some(Position::MAX);
        }
        let own = self.reach(release)?;
        let is_best = self.roster.releases().all(|other| self.reach(other) <= Some(own));
        let (until, _) = own;
        (is_best && until > self.work.handled).then_some(until)
    }

    /// How far a release could go, and how many events it would handle on the way. The count
    /// favours a release that wants more parts of a split event.
    fn reach(&self, release: Release) -> Option<(Position, usize)> {
        let open = |release| {
            let listed = self.work.upcoming.get(&release)?;
            Some(&listed[listed.partition_point(|position| *position <= self.work.handled)..])
        };
        let own = open(release)?;
        let mut until = self.roster.cursor();
        for other in self.roster.releases() {
            let foreign = open(other)?.iter().find(|position| own.binary_search(position).is_err());
            until = foreign.map_or(until, |foreign| until.min(foreign.previous()));
        }
        Some((until, own.partition_point(|position| *position <= until)))
    }
}
