//! Models: what a decider knows.

use crate::event::{Event, KeyOf};
use crate::raw::Recorded;

/// Declares the events that a model folds. Derive it, and implement [`Evolve`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model",
    note = "add `#[derive(Model, Default)]` and `#[model(events = …, by = …)]` to it"
)]
pub trait Model: Default + Send + Sync + 'static {
    /// The event types that it folds: one, or an enum of them.
    type Event: Event;
    /// The tags that narrow them: `()`, a tag type or a tuple of tag types.
    type Key: KeyOf<Self::Event>;
    /// Whether it folds only the newest matching event that has not been retracted. It is given no
    /// retractions of its events.
    const LAST: bool = false;
}

/// The fold of a [`Model`]. It starts from `Default`, and must depend on nothing but its arguments.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no fold",
    note = "a model derives `Model`, and has `impl Evolve for {Self} {{ fn evolve(&mut self, key, event, recorded) }}`"
)]
pub trait Evolve: Model {
    /// Applies the next event.
    fn evolve(&mut self, key: &Self::Key, event: &Self::Event, recorded: &Recorded);

    /// The bytes that the model holds on the heap, for the cache's budget.
    ///
    /// By default a model that owns anything is taken to be as large as the events that it has
    /// folded. Say better if it keeps far less than that, or far more.
    fn heap_bytes(&self) -> Option<usize> {
        None
    }
}
