//! Read models, kept by projector actors.
//!
//! | Files | Do |
//! |---|---|
//! | `definition`, `index`, `lookup`, `key` | What a projection declares |
//! | `shared_scan`, `decoding`, `feed` | From the log to the events that a table is stepped with |
//! | `rows`, `table`, `budget` | One projection's rows: in memory, and to and from the store |
//! | `generation`, `generation_fold`, `row_copy`, `comparison` | One fold of the log, with all its tables |
//! | `manifest`, `snapshot`, `stand_in`, `folds`, `projector` | Which generations there are, and the actor |
//! | `view_reader`, `get`, `list`, `changes`, `index_entry`, `page_cursor` | Reading |

mod budget;
#[cfg(feature = "postgres")]
mod changes;
mod comparison;
mod control;
mod decoding;
mod definition;
mod feed;
mod folds;
mod format_1;
mod generation;
mod generation_fold;
mod get;
mod index;
mod index_entry;
mod key;
mod list;
mod lookup;
mod manifest;
mod page_cursor;
mod projector;
mod read_lock;
mod registration;
mod row_copy;
mod rows;
#[cfg(feature = "testing")]
mod scratch;
mod shared_scan;
mod snapshot;
mod stand_in;
mod table;
mod throttle;
mod timeline;
mod view_reader;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "postgres")]
pub(crate) use self::changes::{ChangedRow, Changes};
pub use self::control::{ProjectionStatus, Projector, Skipped};
pub(crate) use self::definition::events_of;
pub use self::feed::Input;
pub(crate) use self::format_1::{old_projection_position, upgrade_projections};
pub(crate) use self::get::Stamp;
pub use self::index::Index;
pub(crate) use self::index::{IndexDeclaration, IndexId};
pub use self::key::Prefix;
pub(crate) use self::key::{ordered, ordered_for_index};
pub(crate) use self::list::{List, ListBounds, ListedRow};
pub use self::lookup::{Joined, Lookup};
pub(crate) use self::manifest::Manifest;
pub(crate) use self::page_cursor::PageCursor;
pub(crate) use self::registration::{ProjectionContext, register_projection};
#[cfg(feature = "postgres")]
pub(crate) use self::rows::OwnedRow;
#[cfg(feature = "testing")]
pub(crate) use self::scratch::{ScratchRow, fold_in_memory};
pub use self::timeline::{Keyed, OrRetracted};
pub(crate) use self::view_reader::{RegisteredProjection, ViewReader, Wait};
use crate::error::BoxError;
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
    /// Change this when `keys` or `step` would give another result, and no read that waits for a
    /// position gets the old states. Without that, a projection of over 100,000 events serves them
    /// until a check in the background has found the change.
    const VERSION: u32 = 1;
    /// The event types that it folds: one, or an enum of them. To look up the rows of another
    /// projection with each, wrap that in [`Joined`].
    type Event: Input;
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

    /// Asked after each step. If it is true, the row is gone from all lists and indexes, and a later
    /// event with its key starts from `Default` again.
    fn is_removed_by(&self, _event: &Self::Event) -> bool {
        false
    }
}
