//! A projection's document with the checkpoints of all its generations, as of one moment.

use std::cmp::Reverse;

use bytes::Bytes;
use foldhash::HashMap;
use itertools::Itertools;

use super::generation::{Checkpoint, GenerationKeys};
use super::manifest::{GenerationId, Lineage, Manifest, Trust};
use crate::error::Result;
use crate::follow::{FollowerId, FollowerState, Release, Roster};
use crate::raw::Position;
use crate::raw::record::from_bytes;
use crate::store::{Document, StateKey, Store};

/// Stands for a reader who waits for a position, whichever that is.
pub(super) const ANY_POSITION: Position = Position(1);

pub(super) struct Snapshot {
    pub document: Document<FollowerState<Manifest>>,
    checkpoints: HashMap<GenerationId, Checkpoint>,
}

impl Snapshot {
    /// Also reads `extra` as of the same moment. That takes one call to the store if `expected` has
    /// the generations that the document lists.
    pub async fn load(
        store: &dyn Store,
        id: &FollowerId,
        mut expected: Vec<GenerationId>,
        extra: Option<StateKey>,
    ) -> Result<(Self, Option<Bytes>)> {
        loop {
            let checkpoints = expected.iter().map(|it| GenerationKeys::new(id, *it).checkpoint());
            let keys = [id.key()].into_iter().chain(checkpoints).chain(extra.clone());
            let mut values = store.get(keys.collect()).await?.into_iter();
            let document =
                Document::<FollowerState<Manifest>>::new(id.key(), values.next().flatten())?;
            let mut checkpoints = HashMap::default();
            for generation in expected {
                let stored = values.next().flatten();
                let checkpoint = stored.as_deref().map(from_bytes).transpose()?;
                checkpoints.insert(generation, checkpoint.unwrap_or_default());
            }
            expected = document.value.work.generations().collect();
            if expected.iter().all(|generation| checkpoints.contains_key(generation)) {
                return Ok((Self { document, checkpoints }, values.next().flatten()));
            }
        }
    }

    pub fn roster(&self) -> &Roster {
        &self.document.value.roster
    }

    pub fn manifest(&self) -> &Manifest {
        &self.document.value.work
    }

    pub fn lineage(&self, release: Release) -> Option<&Lineage> {
        self.manifest().lineages.get(&release)
    }

    pub fn checkpoint(&self, generation: GenerationId) -> Checkpoint {
        self.checkpoints.get(&generation).cloned().unwrap_or_default()
    }

    /// The generations that could answer a reader of a release, best first. A reader who waits for
    /// a position wants its effect as this code sees it.
    pub fn candidates(&self, release: Release, wanted: Position) -> Vec<GenerationId> {
        let own = self.lineage(release);
        let is_unverified = own.is_some_and(|own| own.trust == Trust::Unverified);
        let has_own = own.is_some_and(|own| own.live.is_some());
        let mut found = Vec::new();
        for (other, lineage) in &self.manifest().lineages {
            let Some(live) = lineage.live.filter(|_| lineage.failure.is_none()) else { continue };
            let checkpoint = self.checkpoint(live);
            let is_same_definition = other.definition == release.definition;
            let is_exact = *other == release && !is_unverified;
            let may_stand_in = is_unverified && is_same_definition && !checkpoint.is_small();
            let is_enough = (is_exact || may_stand_in) && checkpoint.position >= wanted;
            if (*other == release || !has_own) && (is_enough || wanted == Position::ZERO) {
                found.push((Reverse((is_same_definition, checkpoint.position)), live));
            }
        }
        found.into_iter().sorted_by_key(|(rank, _)| *rank).map(|(_, live)| live).collect()
    }
}
