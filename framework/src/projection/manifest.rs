//! What is stored of a projection besides its states.

use std::borrow::Cow;

use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::rows::{self, StoredRow};
use super::{Projection, Skipped};
use crate::cluster::NodeId;
use crate::error::{Error, Result, guarded};
use crate::event::shape::{Mismatch, Probe, Shape};
use crate::raw::Position;
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::{Space, StateKey};

/// Every write of states swaps this too, so they and their checkpoint change together.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub owner: Option<NodeId>,
    /// The generation that readers get.
    pub live: Option<Generation>,
    /// The one that is being folded to replace it or, with `verification`, to be compared with it.
    pub next: Option<Generation>,
    pub generations: u64,
    /// Generations whose states have yet to be deleted, each with the key to go on from.
    pub garbage: Vec<(u64, Vec<u8>)>,
    pub failure: Option<Failure>,
    pub wants_rebuild: bool,
    /// Verifications are numbered: the last asked for, the one that `next` is for, and the last
    /// done, with what it found.
    pub wanted_verification: u64,
    pub verification: Option<u64>,
    pub verified: (u64, Option<Finding>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Finding {
    /// The first key that differs.
    Differs(String),
    Failed(Failure),
}

/// One fold of the log from its start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Generation {
    pub number: u64,
    /// Stands for the code that folds it.
    pub fingerprint: u128,
    pub version: u32,
    pub checkpoint: Position,
    pub skipped: Vec<Skipped>,
    /// How many witnesses its [`Layout`] has.
    pub witnesses: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Failure {
    pub position: Position,
    pub cause: String,
}

impl Failure {
    pub fn stopped(self, name: &str) -> Error {
        Error::Stopped { name: name.to_owned(), position: self.position, cause: self.cause }
    }
}

impl Manifest {
    pub fn key(name: &str) -> StateKey {
        Space::Projection.key().bytes(name)
    }

    pub fn check(&self, name: &str) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |failure| Err(failure.stopped(name)))
    }

    pub fn discard_next(&mut self) {
        self.garbage.extend(self.next.take().map(|next| (next.number, Vec::new())));
        self.verification = None;
    }

    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.live.iter().chain(&self.next)
    }

    pub fn begin_next(&mut self, fingerprint: u128, version: u32) {
        // Other code gets its own try at the events that this code had to skip.
        let same_code =
            self.generations().filter(|generation| generation.fingerprint == fingerprint);
        let skipped = same_code
            .flat_map(|generation| generation.skipped.clone())
            .unique_by(|skip| skip.position)
            .collect();
        self.discard_next();
        self.generations += 1;
        self.next = Some(Generation {
            number: self.generations,
            fingerprint,
            version,
            checkpoint: Position::ZERO,
            skipped,
            witnesses: 0,
        });
    }

    /// Gives up the live generation, whose own states may be why it has stopped. Its skips are kept.
    pub fn discard_live(&mut self) {
        if let Some(Generation { number, fingerprint, version, .. }) = self.live {
            self.begin_next(fingerprint, version);
            self.garbage.push((number, Vec::new()));
            self.live = None;
        }
    }
}

/// What a backup keeps of a header: only an operator's skips cannot be derived.
pub(crate) fn manifest_for_backup(stored: &[u8]) -> Result<Option<Bytes>> {
    let Manifest { live, next, .. } = from_bytes(stored)?;
    let with_skips = next.or(live).filter(|generation| !generation.skipped.is_empty());
    let afresh = with_skips.map(|generation| Generation {
        checkpoint: Position::ZERO,
        witnesses: 0,
        ..generation
    });
    Ok(afresh.map(|next| {
        to_bytes(&Manifest { generations: next.number, next: Some(next), ..Manifest::default() })
    }))
}

/// All that is stored of one generation lies under this.
pub(super) fn prefix(name: &str, generation: u64) -> StateKey {
    Space::Row.key().part(name).number(generation)
}

pub(super) fn rows_prefix(name: &str, generation: u64) -> StateKey {
    prefix(name, generation).bytes([1])
}

/// The shape of a generation's rows, checked as those of events are.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Layout {
    shape: Shape,
    pub witnesses: Vec<serde_bytes::ByteBuf>,
}

impl Layout {
    pub fn key(name: &str, generation: u64) -> StateKey {
        prefix(name, generation).bytes([0])
    }

    /// Whether the running code reads these rows as they were written.
    pub fn fits<P: Projection>(&self) -> bool {
        let fits = || {
            Ok(self.witnesses.iter().all(|witness| read_back::<P>(&self.shape, witness).is_ok()))
        };
        self.shape.is_sound() && guarded(fits).unwrap_or(false)
    }

    /// Encodes a row, provided that it can be read back.
    pub fn encode<P: Projection>(
        &mut self,
        changed: Position,
        key: &P::Key,
        state: &P,
    ) -> Result<Bytes> {
        let unstorable = |cause: Mismatch| Error::Unstorable {
            name: P::NAME.into(),
            problem: cause.to_string(),
        };
        let row = StoredRow { changed, key, state };
        let mut shape = Cow::Borrowed(&self.shape);
        Shape::trace(&mut shape, &row).map_err(unstorable)?;
        let bytes = crate::event::encode(&row).map_err(unstorable)?;
        if let Cow::Owned(shape) = shape {
            read_back::<P>(&shape, &bytes).map_err(unstorable)?;
            self.shape = shape;
            self.witnesses.push(bytes.clone().into());
        }
        Ok(bytes.into())
    }
}

fn read_back<P: Projection>(shape: &Shape, bytes: &[u8]) -> Result<(), Mismatch> {
    let read = crate::event::decode::<rows::OwnedRow<P>>(bytes)
        .and_then(|row| shape.holds(|shape| Shape::trace(shape, &row)));
    read.map_err(|cause| {
        Probe::new(shape, bytes).read::<rows::OwnedRow<P>>().err().unwrap_or(cause)
    })
}
