//! The `Event` trait, and the parts of it that only the derive uses.

use std::any::{Any, TypeId, type_name};

use itertools::Itertools;
use serde::Serializer;

use super::shape::Mismatch;
use super::{Appendable, Source, TagSink};
use crate::error::Result;
use crate::raw::{EventId, Tags};

/// An event type, or a set of them. Derive it; the methods are the derive's own business.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event",
    note = "add `#[derive(Event, Serialize, Deserialize)]` to it",
    note = "a variant with one unnamed field wraps an event; to store plain data, name the field"
)]
pub trait Event: Sized + Send + Sync + 'static {
    /// Lists the types in this set.
    #[doc(hidden)]
    fn types(out: &mut Vec<EventType>);

    #[doc(hidden)]
    fn label(&self) -> Label;

    #[doc(hidden)]
    fn visit_tags(&self, sink: &mut impl TagSink);

    /// Serializes the event itself, without the enums that wrap it.
    #[doc(hidden)]
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;

    /// `None` if the source is of no type in this set.
    #[doc(hidden)]
    fn read(source: &mut Source<'_>) -> Option<Result<Self, Mismatch>>;

    /// Hands the event on, without the enums that wrap it.
    #[doc(hidden)]
    fn into_leaf(self, sink: LeafSink<'_>) -> Result<()>;
}

/// What an event is stored under.
#[derive(Debug, Clone, Copy)]
pub struct Label {
    pub(crate) name: &'static str,
    pub(crate) version: u32,
    pub(crate) retracts: Option<EventId>,
    /// The Rust type that declares the event: its struct, or the enum that has it inline.
    pub(crate) rust: TypeId,
}

impl Label {
    /// The label of an event that `E` declares.
    #[inline]
    pub fn of<E: Event>(name: &'static str, version: u32) -> Self {
        Self { name, version, retracts: None, rust: TypeId::of::<E>() }
    }
}

/// One version of one event type, as the code declares it.
#[derive(Debug, Clone)]
pub struct EventType {
    pub(crate) label: Label,
    pub(crate) rust_name: &'static str,
    pub(crate) tagging: Vec<TagSource>,
    /// Whether the set holds retractions of this type, rather than the type itself.
    pub(crate) retraction: bool,
    pub(crate) read: fn(&mut Source<'_>, LeafSink<'_>) -> Result<Result<()>, Mismatch>,
}

/// A field or an expression that gives an event tags.
#[derive(Debug, Clone)]
pub(crate) struct TagSource {
    pub key: &'static str,
    pub code: &'static str,
    pub rust: TypeId,
}

impl EventType {
    /// An event type that `E` declares.
    pub fn of<E: Event>(name: &'static str, version: u32) -> Self {
        Self {
            label: Label::of::<E>(name, version),
            rust_name: type_name::<E>(),
            tagging: Vec::new(),
            retraction: false,
            read: |source, sink| {
                let event = E::read(source).unwrap_or_else(|| Err(Mismatch::new("unknown type")));
                Ok(event?.into_leaf(sink))
            },
        }
    }

    /// Notes that `code`, a field's name or an expression, gives tags of the type `T`.
    #[must_use]
    pub fn tagged<T: super::Tag>(mut self, code: &'static str) -> Self {
        self.tagging.push(TagSource { key: T::KEY, code, rust: TypeId::of::<T>() });
        self
    }

    pub(crate) fn all_in<E: Event>() -> Vec<Self> {
        let mut types = Vec::new();
        E::types(&mut types);
        types
    }

    /// Whether the set `E` holds the events of this type, and not only their retractions.
    pub(crate) fn is_in<E: Event>(name: &str, version: u32) -> bool {
        Self::all_in::<E>().iter().any(|ty| !ty.retraction && ty.is(name, version))
    }

    pub(crate) fn is(&self, name: &str, version: u32) -> bool {
        self.label.name == name && self.label.version == version
    }

    /// Where its tags come from, in a form that shows when that changes.
    pub(crate) fn tag_sources(&self) -> Vec<String> {
        let describe = |source: &TagSource| format!("{} = {}", source.key, source.code);
        self.tagging.iter().map(describe).sorted().collect()
    }
}

/// The types of one Rust type that derives [`Event`].
#[derive(Clone)]
pub(crate) struct EventSet {
    pub rust_name: &'static str,
    pub types: Vec<EventType>,
}

impl EventSet {
    pub fn of<E: Event>() -> Self {
        Self { rust_name: type_name::<E>(), types: EventType::all_in::<E>() }
    }
}

/// Receives a `Leaf`.
pub type LeafSink<'a> = &'a mut dyn FnMut(&mut dyn Leaf) -> Result<()>;

/// A decoded event whose type is known only at run time. It lives on its sender's stack, so
/// passing through a chain of upcasters allocates nothing.
pub trait Leaf: Any {
    /// The event, until someone takes it.
    fn event(&self) -> &dyn Appendable;
    /// What it is stored under.
    fn label(&self) -> Label;
    /// Its tags, sorted.
    fn tags(&self) -> Tags;
}

impl<E: Event> Leaf for Option<E> {
    fn event(&self) -> &dyn Appendable {
        untaken::<E>(self)
    }

    fn label(&self) -> Label {
        Event::label(untaken(self))
    }

    fn tags(&self) -> Tags {
        tags_of(untaken(self))
    }
}

fn untaken<E>(leaf: &Option<E>) -> &E {
    leaf.as_ref().expect("taking the event is a leaf's last use")
}

pub(super) fn tags_of(event: &impl Event) -> Tags {
    let mut tags = Tags::new();
    event.visit_tags(&mut tags);
    tags.sort_unstable();
    tags.dedup();
    tags
}
