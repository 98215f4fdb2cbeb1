//! What can append: a decider, or the raw API's `Append`.

use std::any::type_name;

use super::decider::{Context, Decider};
use super::query::{Missing, Models};
use crate::error::Result;
use crate::event::{self, Appendable, Types};
use crate::raw::Stored;

/// The events to append, or the reason not to.
pub(crate) type Verdict<C> = Result<Vec<<C as Command>::Event>, <C as Command>::Refusal>;

pub(crate) trait Command: Send + Sized + 'static {
    type Event: Appendable;
    type Refusal: Send + 'static;

    /// What metrics and traces call it.
    fn name() -> &'static str {
        type_name::<Self>()
    }

    /// Asks for its models, without deciding.
    fn ask(&self, models: &Models<'_>) -> Result<(), Missing>;

    /// Decides. Once this has given a verdict, it is called again only after `take_back`.
    fn verdict(&mut self, models: &Models<'_>, context: &Context)
    -> Result<Verdict<Self>, Missing>;

    /// Gets back the events of a verdict that could not be used yet.
    fn take_back(&mut self, _events: Vec<Self::Event>) {}

    /// The events for the receipt of a repeat, given the records that its first use stored.
    fn repeated_events(self, types: &Types, first_use: &[Stored]) -> Result<Vec<Self::Event>>;
}

impl<D: Decider> Command for D {
    type Event = D::Event;
    type Refusal = D::Error;

    fn ask(&self, models: &Models<'_>) -> Result<(), Missing> {
        self.state(models)?;
        models.require_all()
    }

    fn verdict(
        &mut self,
        models: &Models<'_>,
        context: &Context,
    ) -> Result<Verdict<Self>, Missing> {
        let state = self.state(models)?;
        models.require_all()?;
        Ok(self.decide(state, context))
    }

    fn repeated_events(self, types: &Types, first_use: &[Stored]) -> Result<Vec<D::Event>> {
        event::as_emitted(types, first_use)
    }
}
