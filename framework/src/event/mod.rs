//! Typed events: their traits, their shapes, and how old versions become current ones.

pub(crate) mod canonical;
mod codec;
mod part;
mod retracted;
mod schema;
mod selection;
pub(crate) mod shape;
mod tag;
mod traits;
mod types;
mod unordered;

pub use codec::{Appendable, Source};
pub use retracted::Retracted;
pub use schema::Schema;
pub use tag::{Computed, HasTag, Key, KeyOf, Tag, TagSink};
pub use traits::{Event, EventType, Label, Leaf, LeafSink};

pub(crate) use codec::{Body, decode, encode};
pub(crate) use part::Part;
pub(crate) use schema::Requirement;
pub(crate) use selection::{Selection, as_emitted};
pub(crate) use traits::EventSet;
pub(crate) use types::{Declared, Types};
pub(crate) use unordered::{is_unordered, sort_entries};
