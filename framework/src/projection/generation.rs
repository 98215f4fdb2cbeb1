//! What is stored of one generation: its rows, their layout, and its checkpoint.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Projection;
use super::manifest::GenerationId;
use super::rows::{self, StoredRow};
use crate::cluster::NodeId;
use crate::error::{Error, Result, guarded};
use crate::event::shape::{Mismatch, Probe, Shape};
use crate::follow::{ALWAYS_CHECKED_EVENTS, FollowerId};
use crate::raw::Position;
use crate::store::StateKey;

/// Every write of rows swaps this too, so they change together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// A node writes its id here when it takes the lease, so that the last holder's swaps fail.
    pub writer: Option<NodeId>,
    pub position: Position,
    /// How many records have been folded.
    pub events: u64,
    /// How many witnesses the [`Layout`] has.
    pub witnesses: usize,
}

impl Checkpoint {
    /// Whether folding it again is quick enough for readers to wait for.
    pub fn is_small(self) -> bool {
        self.events <= ALWAYS_CHECKED_EVENTS
    }
}

/// Makes the keys of one generation.
#[derive(Clone)]
pub(super) struct GenerationKeys(StateKey);

impl GenerationKeys {
    pub fn new(projection: &FollowerId, generation: GenerationId) -> Self {
        Self(projection.data_prefix().number(generation.0))
    }

    /// All other keys begin with this.
    pub fn prefix(&self) -> StateKey {
        self.0.clone()
    }

    pub fn layout(&self) -> StateKey {
        self.prefix().bytes([0])
    }

    /// A row's own key follows this.
    pub fn rows(&self) -> StateKey {
        self.prefix().bytes([1])
    }

    pub fn checkpoint(&self) -> StateKey {
        self.prefix().bytes([2])
    }
}

/// The shape of a generation's rows, checked as those of events are.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Layout {
    shape: Shape,
    pub witnesses: Vec<serde_bytes::ByteBuf>,
}

impl Layout {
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
