//! Event sourcing without aggregates. Each decision names the events that it depends on, and is
//! stored only if none of those has changed: a Dynamic Consistency Boundary.
//!
//! ```
//! use bailiwick::*;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Tag, Clone, Serialize, Deserialize)]
//! struct Name(String);
//!
//! #[derive(Event, Serialize, Deserialize)]
//! struct Claimed { #[tag] name: Name }
//!
//! #[derive(Model, Default)]
//! #[model(events = Claimed, by = Name)]
//! struct Taken(bool);
//!
//! impl Evolve for Taken {
//!     fn evolve(&mut self, _: &Name, _: &Claimed, _: &Recorded) { self.0 = true }
//! }
//!
//! #[derive(Query)]
//! #[query(taken: Taken = self.0)]
//! struct Claim(Name);
//!
//! impl Decider for Claim {
//!     type Event = Claimed;
//!     type Error = &'static str;
//!
//!     fn decide(&self, state: Self::State<'_>, _: &Context) -> Result<Vec<Claimed>, &'static str> {
//!         if state.taken.0 { Err("taken") } else { Ok(vec![Claimed { name: self.0.clone() }]) }
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let app = App::builder().events::<Claimed>().temporary().await?;
//! app.execute(Claim(Name("root".into()))).await?;
//! assert!(app.execute(Claim(Name("root".into()))).await.is_err());
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Decide | [`Decider`], [`Evolve`], and the derives [`macro@Tag`], [`macro@Event`], [`macro@Model`] and [`macro@Query`] |
//! | Change stored events' types | [`Schema`] |
//! | Keep read models | [`Projection`], [`Index`], [`Joined`], [`timeline`] |
//! | Follow the log | [`App::subscribe`], [`Handler`], [`Group`], [`Builder::reaction`], [`Timer`] |
//! | Work without types | [`raw`], [`ops`] |
//!
//! The features are `postgres` (several nodes, and a SQL mirror), `testing` (a test kit), `console` (a web console) and
//! `cli` (the `bailiwick` command). None is on by default.

mod actor;
mod app;
mod clock;
mod cluster;
#[cfg(feature = "console")]
pub mod console;
mod decision;
mod error;
mod event;
mod evolution;
mod executable;
mod follow;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod limit;
mod log;
#[cfg(feature = "postgres")]
mod mirror;
pub mod ops;
mod projection;
mod random;
pub mod raw;
mod real_time;
mod store;
mod subscription;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
pub mod timeline;

pub use app::{App, Builder};
pub use bailiwick_macros::{Event, Model, Query, Tag};
pub use decision::{Context, Decider, Each, Evolve, Missing, Model, Models, Query, Receipt, State};
pub use error::{BoxError, Error, ErrorKind, ExecuteError};
pub use event::{Event, Key, Retracted, Schema, Tag};
pub use follow::Start;
pub use jiff::Timestamp;
pub use limit::Limit;
#[cfg(feature = "postgres")]
pub use mirror::Mirror;
pub use projection::{Index, Joined, Lookup, Projection};
#[doc(inline)]
pub use raw::{EventId, Known, Position, Recorded};
pub use subscription::{Batch, Consumer, Delivery, Group, Handler, Resettable, Timer, async_trait};

/// The types in the signatures of [`App`]'s methods. A call takes options, and runs when it is
/// awaited or, as a stream, polled.
pub mod call {
    pub use crate::app::{Execute, ModelRead, Page, Read, Retract, View, Views};
    pub use crate::decision::Append;
    pub use crate::event::Appendable;
    pub use crate::projection::{Input, Prefix};
    pub use crate::subscription::Subscription;
}

/// What the derives use. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use serde;

    pub use crate::decision::{NoKey, no_key};
    pub use crate::event::shape::Mismatch;
    pub use crate::event::{Computed, EventType, HasTag, KeyOf, Label, LeafSink, Source, TagSink};
}
