//! Declaring event types and upcasters.

use std::fmt;
use std::sync::Arc;

use super::shape::Mismatch;
use super::{Event, EventSet, EventType, LeafSink, Source};
use crate::error::Result;
use crate::raw::Recorded;

/// Gives an event's [`Recorded`]. Most upcasters have no use for it, so it is made only on demand.
pub(crate) type LazyRecorded<'a> = &'a dyn Fn() -> Result<Recorded>;

/// Decodes an old event, and hands what it becomes to the sink. The outer error is that of decoding,
/// and the inner one the sink's.
type Convert = dyn Fn(&mut Source<'_>, LazyRecorded<'_>, LeafSink<'_>) -> Result<Result<()>, Mismatch>
    + Send
    + Sync;

/// Turns an old event into any number of newer ones.
#[derive(Clone)]
pub(crate) struct Upcaster {
    pub targets: Vec<EventType>,
    pub convert: Arc<Convert>,
    /// Whether its results may depend on how the event was recorded.
    pub sees_recorded: bool,
}

impl Upcaster {
    fn new<Old: Event>(
        targets: Vec<EventType>,
        convert: impl Fn(Old, LazyRecorded<'_>, LeafSink<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let convert: Arc<Convert> = Arc::new(move |source, recorded, sink| {
            let old = Old::read(source).unwrap_or_else(|| Err(Mismatch::new("unknown type")));
            Ok(convert(old?, recorded, sink))
        });
        Self { targets, convert, sees_recorded: false }
    }
}

/// What a decider or a model needs of the schema. It declares nothing.
#[derive(Clone, Copy)]
pub(crate) enum Requirement {
    Emits { decider: &'static str, set: fn() -> EventSet },
    Reads { model: &'static str, set: fn() -> EventSet },
}

/// The event types of a service: the current ones, and how stored older ones become current.
///
/// Build it in one function, and give it to [`Builder::schema`](crate::Builder::schema) and to the
/// test kit. Upcasters are pure functions of one event, and chain over any number of versions.
///
/// ```
/// # use bailiwick::{Event, Schema};
/// # use serde::{Deserialize, Serialize};
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(name = "Hired", version = 1)]
/// struct HiredV1 { name: String }
///
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(version = 2)]
/// struct Hired { name: String, hours: u8 }
///
/// let schema = Schema::new().upcast(|old: HiredV1| Hired { name: old.name, hours: 40 });
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Schema {
    pub(crate) types: Vec<EventType>,
    pub(crate) upcasters: Vec<(EventType, Upcaster)>,
    pub(crate) ignored: Vec<String>,
    pub(crate) requirements: Vec<Requirement>,
    /// Whether [`Schema::events`] has been called, so that it is more than a list of upcasters.
    pub(crate) lists_events: bool,
}

impl Schema {
    /// A schema with no types.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares an event type, or every type of a set.
    pub fn events<E: Event>(self) -> Self {
        Self { lists_events: true, ..self.declare::<E>() }
    }

    /// Reads every stored `Old` as the `New` that `upcast` makes of it. Declares both. To see
    /// its [`Recorded`] too, use [`upcast_with`](Self::upcast_with).
    pub fn upcast<Old: Event, New: Event>(
        self,
        upcast: impl Fn(Old) -> New + Send + Sync + 'static,
    ) -> Self {
        self.split(move |old| [upcast(old)])
    }

    /// Reads every stored `Old` as the events that `split` makes of it: several, one or none.
    pub fn split<Old: Event, New: Event, Parts: IntoIterator<Item = New>>(
        self,
        split: impl Fn(Old) -> Parts + Send + Sync + 'static,
    ) -> Self {
        let upcaster = Upcaster::new(EventType::all_in::<New>(), move |old, _, sink| {
            split(old).into_iter().try_for_each(|new| new.into_leaf(sink))
        });
        self.declare::<New>().with_upcaster::<Old>(upcaster)
    }

    /// As [`upcast`](Self::upcast), for a new field that comes from when or by whom the old event was
    /// recorded.
    ///
    /// A stored retraction holds its target's content, but not how that was recorded. So a store that
    /// has retractions of `Old`, or of an earlier version of it, refuses such an upcaster.
    pub fn upcast_with<Old: Event, New: Event>(
        self,
        upcast: impl Fn(Old, &Recorded) -> New + Send + Sync + 'static,
    ) -> Self {
        self.split_with(move |old, recorded| [upcast(old, recorded)])
    }

    /// As [`split`](Self::split), with the same addition as [`upcast_with`](Self::upcast_with).
    pub fn split_with<Old: Event, New: Event, Parts: IntoIterator<Item = New>>(
        self,
        split: impl Fn(Old, &Recorded) -> Parts + Send + Sync + 'static,
    ) -> Self {
        let upcaster = Upcaster::new(EventType::all_in::<New>(), move |old, recorded, sink| {
            split(old, &recorded()?).into_iter().try_for_each(|new| new.into_leaf(sink))
        });
        self.declare::<New>().with_upcaster::<Old>(Upcaster { sees_recorded: true, ..upcaster })
    }

    /// Reads every stored `Old` as nothing at all.
    pub fn discard<Old: Event>(self) -> Self {
        self.with_upcaster::<Old>(Upcaster::new(Vec::new(), |_: Old, _, _| Ok(())))
    }

    /// Accepts stored events of this name, in any version, without a Rust type: those of another
    /// service, say. Typed readers never meet them; raw reads show them as they are stored.
    pub fn ignore(mut self, name: &str) -> Self {
        self.ignored.push(name.to_owned());
        self
    }

    fn declare<E: Event>(mut self) -> Self {
        E::types(&mut self.types);
        self
    }

    pub(crate) fn require(mut self, requirement: Requirement) -> Self {
        self.requirements.push(requirement);
        self
    }

    fn with_upcaster<Old: Event>(mut self, upcaster: Upcaster) -> Self {
        let olds = EventType::all_in::<Old>().into_iter();
        self.upcasters.extend(olds.map(|old| (old, upcaster.clone())));
        self.declare::<Old>()
    }

    /// Declares what a reader reads. That it copes with retractions does not mean there are any.
    pub(crate) fn reading(set: EventSet) -> Self {
        Self {
            types: set.types.into_iter().map(|ty| EventType { retraction: false, ..ty }).collect(),
            ..Self::new()
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for ty in other.types {
            let is_same = |own: &EventType| {
                own.is(ty.label.name, ty.label.version)
                    && (own.label.rust, own.retraction) == (ty.label.rust, ty.retraction)
            };
            if !self.types.iter().any(is_same) {
                self.types.push(ty);
            }
        }
        self.upcasters.extend(other.upcasters);
        self.ignored.extend(other.ignored);
        self.requirements.extend(other.requirements);
        self.lists_events |= other.lists_events;
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries(self.types.iter().map(|ty| (ty.label.name, ty.label.version)))
            .finish()
    }
}
