//! Retracting an event by its id.

use std::any::type_name;
use std::marker::PhantomData;

use super::App;
use crate::error::{Error, Result};
use crate::event::{Event, Retracted};
use crate::projection::OrRetracted;
use crate::raw::{EventId, Query};

/// The id of an event of the set `E` that is to be retracted. See [`App::retract`].
#[derive(Debug)]
pub struct Retract<E> {
    pub(super) target: EventId,
    set: PhantomData<fn() -> E>,
}

impl<E: Event> Retract<E> {
    pub(super) fn new(target: EventId) -> Self {
        Self { target, set: PhantomData }
    }

    /// Reads the target, to make the retraction's copy of it.
    pub(super) async fn with_copy(self, app: &App) -> Result<Retracted<E>> {
        let target = self.target;
        let read = app.read(Query::all()).of::<OrRetracted<E>>();
        let parts = read.from(target.position()).to(target.position()).await?;
        let all_parts =
            app.read(Query::all()).from(target.position()).to(target.position()).await?;
        if target == target.position().into() && all_parts.len() > 1 {
            // The id may be from before the split, when it stood for the whole event.
            return Err(Error::Invalid(format!(
                "the event {target} is split into {} parts, and its id also names the first of them; \
                 append a `Retracted` for each part that you mean",
                all_parts.len()
            )));
        }
        match parts.into_iter().find(|(_, recorded)| recorded.id() == target) {
            Some((OrRetracted::Event(event), _)) if event.label().retracts.is_none() => {
                Ok(Retracted { target, event })
            }
            Some(_) => Err(Error::Invalid(format!(
                "the event {target} is a retraction, and cannot be retracted; record its event anew"
            ))),
            None => Err(Error::Invalid(format!(
                "there is no event {target} of `{}` to retract",
                type_name::<E>()
            ))),
        }
    }
}
