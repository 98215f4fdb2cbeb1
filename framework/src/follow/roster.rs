//! Who runs a follower, and how far they have all come. This is pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Release;
use crate::cluster::NodeId;
use crate::raw::Position;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// What a node that runs it calls it.
    pub name: String,
    /// Whether an app without it has found that no live node runs it.
    pub is_retired: bool,
    /// In the order in which they joined. A dead node stays until a live one notices.
    nodes: Vec<(NodeId, Release)>,
    /// The releases of those nodes.
    releases: BTreeMap<Release, LiveRelease>,
    /// Every release that was live at the time has looked at the events up to here.
    cursor: Position,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct LiveRelease {
    /// It has looked at the events up to here. This is never below the cursor.
    scanned: Position,
    /// Why it cannot go on.
    error: Option<String>,
}

impl Roster {
    pub fn new(name: &str, cursor: Position) -> Self {
        Self { name: name.to_owned(), cursor, ..Self::default() }
    }

    pub fn cursor(&self) -> Position {
        self.cursor
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, Release)> {
        self.nodes.iter().copied()
    }

    pub fn has_node(&self, node: NodeId) -> bool {
        self.nodes().any(|(listed, _)| listed == node)
    }

    pub fn releases(&self) -> impl ExactSizeIterator<Item = Release> {
        self.releases.keys().copied()
    }

    pub fn has_release(&self, release: Release) -> bool {
        self.releases.contains_key(&release)
    }

    /// Whether several releases run side by side.
    pub fn is_mixed(&self) -> bool {
        self.releases.len() > 1
    }

    /// Lists a live node, and drops the dead ones.
    pub fn update(&mut self, node: NodeId, release: Release, name: &str, dead: &[NodeId]) {
        if self.has_node(node) && dead.is_empty() && !self.is_retired {
            return;
        }
        name.clone_into(&mut self.name);
        self.is_retired = false;
        self.nodes.retain(|(listed, _)| !dead.contains(listed));
        if !self.has_node(node) {
            self.nodes.push((node, release));
        }
        let newcomer = LiveRelease { scanned: self.cursor, error: None };
        self.releases.entry(release).or_insert(newcomer);
        self.releases.retain(|release, _| self.nodes.iter().any(|(_, used)| used == release));
        self.follow_slowest();
    }

    /// How far a release has looked.
    pub fn scanned(&self, release: Release) -> Position {
        self.releases.get(&release).map_or(self.cursor, |live| live.scanned)
    }

    /// How far the foremost release has looked.
    pub fn furthest_scanned(&self) -> Position {
        self.releases.values().map(|live| live.scanned).max().unwrap_or(self.cursor)
    }

    pub fn set_scanned(&mut self, release: Release, position: Position) {
        if let Some(live) = self.releases.get_mut(&release) {
            live.scanned = position;
        }
        self.follow_slowest();
    }

    /// Puts the cursor anywhere. Each release then looks on from there.
    pub fn move_cursor(&mut self, cursor: Position) {
        self.cursor = cursor;
        for live in self.releases.values_mut() {
            live.scanned = cursor;
        }
    }

    fn follow_slowest(&mut self) {
        let slowest = self.releases.values().map(|live| live.scanned).min();
        self.cursor = slowest.unwrap_or(self.cursor);
    }

    /// Why some release cannot go on. A retired follower is not expected to.
    pub fn error(&self) -> Option<String> {
        self.releases.values().find_map(|live| live.error.clone()).filter(|_| !self.is_retired)
    }

    pub fn set_error(&mut self, release: Release, error: Option<String>) {
        if let Some(live) = self.releases.get_mut(&release) {
            live.error = error;
        }
    }

    /// How far a position of this follower is behind the head. A retired one has no lag.
    pub fn lag(&self, position: Position, head: Position) -> u64 {
        if self.is_retired { 0 } else { head.0.saturating_sub(position.0) }
    }
}

/// The right to do work that only one node may do at a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease(Option<NodeId>);

impl Lease {
    pub fn is_held_by(self, node: NodeId) -> bool {
        self.0 == Some(node)
    }

    /// Takes or keeps the lease, unless another node of the roster has it.
    pub fn take(&mut self, node: NodeId, roster: &Roster) -> bool {
        if self.0.is_none_or(|holder| !roster.has_node(holder)) {
            self.0 = Some(node);
        }
        self.is_held_by(node)
    }
}
