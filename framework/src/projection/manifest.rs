//! A projection's part of its document: which generations each release has. This is pure.
//!
//! A release keeps its own states, so releases that run side by side never disturb each other, and a
//! rollback only catches up. The one thing that passes between releases is a **stand-in**: states of
//! the same definition that another build has folded. They serve until they have been checked.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::definition::TableNumber;
use crate::error::{Error, Result};
use crate::follow::{FollowerKind, Lease, Release, Roster, Work};
use crate::random::unique_id;
use crate::raw::Position;

/// How long the states of a release are kept after its last node has gone.
const GRACE_PERIOD: SignedDuration = SignedDuration::from_hours(24);
/// How many such releases keep their states, however often one deploys.
const UNUSED_RELEASES_KEPT: usize = 2;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(super) lineages: BTreeMap<Release, Lineage>,
    /// Generations that have yet to be deleted.
    pub(super) garbage: Vec<GenerationId>,
}

impl Work for Manifest {
    const KIND: FollowerKind = FollowerKind::Projection;
}

/// Names one fold of the log from its start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct GenerationId(pub u64);

/// The generations of one release.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Lineage {
    pub lease: Lease,
    /// The generation that readers get.
    pub live: Option<GenerationId>,
    /// The one that is being folded beside it.
    pub next: Option<(GenerationId, Purpose)>,
    pub trust: Trust,
    pub failure: Option<Failure>,
    /// The failures whose events an operator has had it leave out.
    pub skipped: Vec<Failure>,
    /// Verifications are numbered: the last asked for, and the last done with what it found.
    pub wanted_verification: u64,
    pub verified: (u64, Option<Finding>),
    pub unused_since: Option<Timestamp>,
}

/// What happens when the next generation has caught up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Purpose {
    /// It goes live.
    Replace,
    /// It goes live. It starts from the rows of this stand-in, whose indexes are not the right ones.
    Copy(GenerationId),
    /// It is compared with the live one, to settle the [`Trust`].
    Check,
    /// It is compared with the live one, for an operator's verification of this number.
    Verify(u64),
}

/// What is known of the live generation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Trust {
    #[default]
    Verified,
    /// Other code may have folded it, or it is yet to be built beside a stand-in.
    Unverified,
    /// It has replaced one that differed, and is checked once more.
    Rebuilt,
    /// Two folds by the same code have come out differently.
    NotDeterministic(Finding),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Finding {
    /// The first key that differs.
    Differs(String),
    Failed(Failure),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    pub position: Position,
    /// The table whose fold has failed. A skip leaves the event out of that one alone.
    pub table: TableNumber,
    pub cause: String,
}

impl Failure {
    pub fn stopped(self, name: &str) -> Error {
        Error::Stopped { name: name.to_owned(), position: self.position, cause: self.cause }
    }
}

impl Finding {
    pub fn into_error(self, name: &str) -> Error {
        match self {
            Self::Differs(key) => Error::Differs { name: name.to_owned(), key },
            Self::Failed(failure) => failure.stopped(name),
        }
    }
}

impl Lineage {
    pub fn check(&self, name: &str) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |failure| Err(failure.stopped(name)))
    }

    pub fn next_id(&self) -> Option<GenerationId> {
        self.next.map(|(id, _)| id)
    }

    pub fn generations(&self) -> impl Iterator<Item = GenerationId> {
        self.live.into_iter().chain(self.next_id())
    }

    pub fn begin(&mut self, purpose: Purpose) {
        self.next = Some((GenerationId(unique_id()), purpose));
    }

    /// Begins whatever generation is needed, unless one is under way. `to_copy` is a stand-in with
    /// other indexes.
    pub fn plan(&mut self, to_copy: Option<GenerationId>) {
        let goes_live = matches!(self.next, Some((_, Purpose::Replace | Purpose::Copy(_))));
        if let Some(original) = to_copy.filter(|_| !goes_live) {
            return self.begin(Purpose::Copy(original));
        }
        let is_verifying = matches!(self.next, Some((_, Purpose::Verify(_))));
        let needs_check = matches!(self.trust, Trust::Unverified | Trust::Rebuilt);
        let needs_fold = needs_check || self.live.is_none();
        if needs_fold && (self.next.is_none() || is_verifying) {
            self.begin(if needs_check { Purpose::Check } else { Purpose::Replace });
        } else if self.next.is_none() && self.wanted_verification > self.verified.0 {
            self.begin(Purpose::Verify(self.wanted_verification));
        }
    }

    /// Has it go on without the event of a failure.
    pub fn skip(&mut self, failure: Failure) {
        self.skipped.push(failure);
        // A row that could not be indexed already holds that event.
        if matches!(self.next, Some((_, Purpose::Copy(_)))) {
            self.discard_live();
        }
    }

    /// Gives up the live generation. What is built in its place needs no check.
    pub fn discard_live(&mut self) {
        self.live = None;
        self.next.take_if(|(_, purpose)| matches!(purpose, Purpose::Copy(_)));
        self.trust = Trust::Verified;
    }

    /// The next generation has caught up, or has failed. `finding` says how it differs from the live one.
    pub fn conclude(&mut self, finding: Option<Finding>) {
        let Some((next, purpose)) = self.next.take() else { return };
        if let Purpose::Copy(_) = purpose {
            // The copy is no better known than its original, so its check is still to come.
            self.live = Some(next);
            return;
        }
        if purpose == Purpose::Replace || self.live.is_none() {
            self.live = Some(next);
            self.trust = Trust::Verified;
            return;
        }
        match (purpose, finding) {
            (Purpose::Verify(number), finding) => self.verified = (number, finding),
            (_, None) => self.trust = Trust::Verified,
            (_, Some(finding)) if self.trust == Trust::Rebuilt => {
                self.trust = Trust::NotDeterministic(finding);
            }
            (_, Some(Finding::Differs(_))) => {
                self.live = Some(next);
                self.trust = Trust::Rebuilt;
            }
            // This code fails where the old did not, so it is built again and stops there.
            (_, Some(Finding::Failed(_))) => self.discard_live(),
        }
    }
}

impl Manifest {
    /// Changes lineages. Each generation that none has any more becomes garbage.
    pub(super) fn change<R>(&mut self, change: impl FnOnce(&mut Self) -> R) -> R {
        let before = self.generations().collect_vec();
        let result = change(self);
        let after = self.generations().collect_vec();
        self.garbage.extend(before.into_iter().filter(|id| !after.contains(id)));
        result
    }

    pub(super) fn generations(&self) -> impl Iterator<Item = GenerationId> {
        self.lineages.values().flat_map(Lineage::generations)
    }

    /// The other builds of a release's definition.
    pub(super) fn siblings(&self, release: Release) -> impl Iterator<Item = (Release, &Lineage)> {
        let others = self.lineages.iter().map(|(other, lineage)| (*other, lineage));
        others.filter(move |(other, _)| *other != release && other.definition == release.definition)
    }

    /// A release's lineage, which is made if there is none.
    pub(super) fn lineage(&mut self, release: Release) -> &mut Lineage {
        // Another definition gets its own try at the events that this one has had to skip.
        let skips = self.siblings(release).flat_map(|(_, sibling)| sibling.skipped.clone());
        let skipped = skips.unique_by(|skip| (skip.position, skip.table)).collect();
        let has_stand_in = self.siblings(release).any(|(_, sibling)| sibling.live.is_some());
        let trust = if has_stand_in { Trust::Unverified } else { Trust::Verified };
        self.lineages.entry(release).or_insert(Lineage { skipped, trust, ..Lineage::default() })
    }

    /// Takes over a stand-in that no node keeps current any more.
    pub(super) fn adopt(&mut self, release: Release, from: Release) {
        let live = self.lineages.remove(&from).and_then(|sibling| sibling.live);
        self.lineage(release).live = live;
    }

    /// Notes which releases are in use, and drops those whose grace period is over.
    pub(super) fn expire(&mut self, roster: &Roster, now: Timestamp) {
        for (release, lineage) in &mut self.lineages {
            let is_used = roster.has_release(*release);
            lineage.unused_since = if is_used { None } else { lineage.unused_since.or(Some(now)) };
        }
        // While a release has no states of its own, its readers need those of the others.
        if self.lineages.values().any(|it| it.unused_since.is_none() && it.live.is_none()) {
            return;
        }
        let unused =
            self.lineages.iter().filter_map(|(release, it)| Some((it.unused_since?, *release)));
        for (rank, (since, release)) in unused.sorted().rev().enumerate() {
            if rank >= UNUSED_RELEASES_KEPT || now.duration_since(since) > GRACE_PERIOD {
                self.lineages.remove(&release);
            }
        }
    }

    /// What a backup keeps: only an operator's skips cannot be derived.
    pub(crate) fn for_backup(self) -> Self {
        let skips = self.lineages.into_iter().filter(|(_, lineage)| !lineage.skipped.is_empty());
        let bare = |Lineage { skipped, .. }| Lineage { skipped, ..Lineage::default() };
        let lineages = skips.map(|(release, lineage)| (release, bare(lineage))).collect();
        Self { lineages, garbage: Vec::new() }
    }
}
