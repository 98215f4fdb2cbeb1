//! Taking back an event that should never have been recorded.

use serde::Serializer;

use super::shape::Mismatch;
use super::{Event, EventType, HasTag, Label, LeafSink, Source, TagSink};
use crate::error::Result;
use crate::raw::EventId;

/// The retraction of an earlier event of the set `E`. Emit it, or wrap it in an event enum.
///
/// It is stored as a marked copy of its target, so it has the target's tags and passes through the
/// same upcasters: it reaches every reader that the target reaches. Once `Retracted<E>` is
/// declared, a model, projection or subscription that reads `E` is refused unless it reads
/// `Retracted<E>` as well. Timelines do that by themselves.
///
/// An append fails unless the copy equals the target, and the target has not been retracted before.
/// [`App::retract`](crate::App::retract) makes the copy for you.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Retracted<E> {
    /// The event to take back: [`Recorded::id`](crate::Recorded::id).
    pub target: EventId,
    /// A copy of that event.
    pub event: E,
}

impl<E: Event> Event for Retracted<E> {
    fn types(out: &mut Vec<EventType>) {
        let types = EventType::all_in::<E>().into_iter();
        out.extend(types.map(|ty| EventType { retraction: true, ..ty }));
    }

    fn label(&self) -> Label {
        let label = self.event.label();
        assert!(
            label.retracts.is_none(),
            "a retraction cannot be retracted: record its event anew"
        );
        Label { retracts: Some(self.target), ..label }
    }

    fn visit_tags(&self, sink: &mut impl TagSink) {
        self.event.visit_tags(sink);
    }

    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.event.write(serializer)
    }

    fn read(source: &mut Source<'_>) -> Option<Result<Self, Mismatch>> {
        let target = source.retracts.take()?;
        let event = E::read(source);
        source.retracts = Some(target);
        Some(event?.map(|event| Self { target, event }))
    }

    fn into_leaf(self, sink: LeafSink<'_>) -> Result<()> {
        self.event.into_leaf(sink)
    }
}

impl<T, E: HasTag<T>> HasTag<T> for Retracted<E> {}
