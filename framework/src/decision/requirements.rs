//! Registering deciders and models, so that they are checked before their first use.

use std::any::type_name;

use super::decider::Decider;
use super::model::Model;
use crate::event::{EventSet, Requirement, Schema};

impl Schema {
    /// Has a decider checked at open, and not only at its first use: what it emits must be declared,
    /// and the models of its `#[query]` are checked as by [`model`](Self::model). It declares nothing.
    pub fn decider<D: Decider>(self) -> Self {
        let emits = Requirement::Emits { decider: type_name::<D>(), set: EventSet::of::<D::Event> };
        D::require_models(self.require(emits))
    }

    /// Has a model checked at open: its events must be declared and current, and it must not
    /// overlook their retractions. Use it for a model that no derived `Query` names.
    pub fn model<M: Model>(self) -> Self {
        self.require(Requirement::Reads { model: type_name::<M>(), set: EventSet::of::<M::Event> })
    }
}
