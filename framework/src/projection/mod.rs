//! Read models, kept by projector actors.

mod budget;
mod control;
mod generation_fold;
mod key;
mod manifest;
mod projector;
mod read_lock;
mod rows;
mod timeline;
mod view_reader;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::control::{ProjectionStatus, Projector, Skipped};
pub use self::key::Prefix;
pub(crate) use self::key::ordered;
pub(crate) use self::manifest::manifest_for_backup;
pub use self::timeline::{Keyed, OrRetracted};
pub(crate) use self::view_reader::{RegisteredProjection, ViewReader, Wait};
use crate::error::BoxError;
use crate::event::Event;
use crate::raw::{Query, Recorded};

/// A read model: a left fold whose states are stored, one for each key.
///
/// Register it with [`Builder::projection`](crate::Builder::projection), and read it with
/// [`App::view`](crate::App::view). Each state starts from `Default`. Like a model, it must depend on
/// nothing but its events.
///
/// ```
/// # use bailiwick::*;
/// # use serde::{Deserialize, Serialize};
/// # #[derive(Event, Serialize, Deserialize)] struct Sold { shop: String, cents: u64 }
/// #[derive(Default, Clone, Serialize, Deserialize)]
/// struct Takings { cents: u64 }
///
/// impl Projection for Takings {
///     const NAME: &str = "takings";
///     type Event = Sold;
///     type Key = String;
///
///     fn keys(sold: &Sold, _: &Recorded) -> impl IntoIterator<Item = String> {
///         [sold.shop.clone()]
///     }
///
///     fn step(&mut self, _: &String, sold: &Sold, _: &Recorded) -> Result<(), BoxError> {
///         self.cents = self.cents.checked_add(sold.cents).ok_or("too much")?;
///         Ok(())
///     }
/// }
/// ```
pub trait Projection:
    Default + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    /// What it is stored under, and what operators call it.
    const NAME: &'static str;
    /// Change this whenever `keys` or `step` would give another result, and it is rebuilt. A change
    /// of its state's shape, its events, their upcasters or `query` is noticed without that.
    const VERSION: u32 = 1;
    /// The event types that it folds: one, or an enum of them.
    type Event: Event;
    /// What tells its states apart; `()` for a single state. Keys sort by their fields, in order.
    type Key: Clone + Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Narrows its events, by tags for example. By default it gets every event of its types.
    fn query() -> Query {
        Query::all()
    }

    /// The states that an event concerns: `[()]` for a single state.
    fn keys(event: &Self::Event, recorded: &Recorded) -> impl IntoIterator<Item = Self::Key>;

    /// Applies the next event. An error or a panic stops the projection before this event's append,
    /// with none of its changes, until an operator retries or skips it.
    fn step(
        &mut self,
        key: &Self::Key,
        event: &Self::Event,
        recorded: &Recorded,
    ) -> Result<(), BoxError>;
}

#[cfg(feature = "testing")]
pub(crate) use self::rows::{Rows, describe};
