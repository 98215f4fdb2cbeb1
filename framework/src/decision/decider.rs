//! The `Decider` trait, what it is told and what it yields.

use jiff::Timestamp;

use super::query::Query;
use crate::event::Event;
use crate::raw::{Origin, Position};

/// A command that turns into events, or is refused.
///
/// Outcomes equal those of running all decisions one at a time. `decide` runs on the consistency
/// actor, where all other decisions wait for it: keep it quick, and free of I/O.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a decider",
    note = "derive `Query` for it, and write `impl Decider for {Self}`"
)]
pub trait Decider: Query {
    /// What it emits: one event type, or an enum of them.
    type Event: Event;
    /// Its reasons to refuse.
    type Error: Send + 'static;

    /// Decides on current models. The events are stored together or not at all; there may be none.
    ///
    /// The type of `state` can be written `Self::State<'_>` or [`State<'_, Self>`](crate::State).
    /// The first needs no import, which suits a file that has another `State`, such as axum's.
    fn decide(
        &self,
        state: Self::State<'_>,
        context: &Context,
    ) -> Result<Vec<Self::Event>, Self::Error>;
}

/// When a decision runs, for whom and why.
#[derive(Debug, Clone)]
pub struct Context {
    pub(crate) now: Timestamp,
    pub(crate) head: Position,
    pub(crate) origin: Origin,
}

impl Context {
    /// The recorded time that this decision's events will get.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// The last position that the models have seen. This decision's events will follow it.
    pub fn head(&self) -> Position {
        self.head
    }

    /// The user given with the command.
    pub fn user(&self) -> Option<&str> {
        self.origin.user.as_deref()
    }

    /// The correlation id given with the command.
    pub fn correlation_id(&self) -> Option<&str> {
        self.origin.correlation.as_deref()
    }

    /// The causation id given with the command.
    pub fn causation_id(&self) -> Option<&str> {
        self.origin.causation.as_deref()
    }
}

/// Proof that a command succeeded and is durable.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt<E> {
    /// The events that were stored. A repeat under an idempotency key gets those of the first time.
    pub events: Vec<E>,
    /// The position of the last of them or, if there are none, the head that the decision saw.
    pub position: Position,
    /// Their recorded time.
    pub time: Timestamp,
}

impl<E> From<&Receipt<E>> for Position {
    fn from(receipt: &Receipt<E>) -> Self {
        receipt.position
    }
}

impl<E> From<&Receipt<E>> for crate::raw::Known {
    fn from(receipt: &Receipt<E>) -> Self {
        Self::Position(receipt.position)
    }
}
