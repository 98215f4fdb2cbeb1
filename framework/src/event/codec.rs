//! Between typed values and postcard bytes.

use std::any::Any;
use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::canonical::OptionalFields;
use super::shape::{Mismatch, Probe, Shape};
use super::traits::tags_of;
use super::{Event, Label, Leaf, canonical};
use crate::error::Error;
use crate::raw::{self, EventId};

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, Mismatch> {
    postcard::to_io(value, Vec::with_capacity(128)).map_err(Mismatch::new)
}

#[inline]
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Mismatch> {
    let mut input = postcard::Deserializer::from_bytes(bytes);
    let value = T::deserialize(&mut input).map_err(Mismatch::new);
    match input.finalize() {
        Ok(rest @ [_, ..]) if value.is_ok() => {
            Err(Mismatch::new(format_args!("{} bytes are left over", rest.len())))
        }
        _ => value,
    }
}

/// An event on its way into a Rust type.
pub struct Source<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) version: u32,
    pub(crate) retracts: Option<EventId>,
    pub(crate) body: Body<'a>,
}

pub(crate) enum Body<'a> {
    Bytes(&'a [u8]),
    /// What an upcaster has made.
    Value(&'a mut dyn Leaf),
    /// Bytes that are read against their stored shape, to say where a type differs from it.
    Probed(&'a Probe<'a>),
}

impl<'a> Source<'a> {
    #[inline]
    pub(crate) fn new(name: &'a (impl AsRef<[u8]> + ?Sized), version: u32, body: Body<'a>) -> Self {
        Self { name: name.as_ref(), version, retracts: None, body }
    }

    pub(crate) fn name(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name)
    }

    /// Reads the event if it has this name and version. `Wire` is its serde form.
    #[inline]
    pub fn read<Wire: DeserializeOwned, E: Event>(
        &mut self,
        name: &str,
        version: u32,
        build: impl FnOnce(Wire) -> E,
    ) -> Option<Result<E, Mismatch>> {
        if self.name != name.as_bytes() || self.version != version || self.retracts.is_some() {
            return None;
        }
        Some(match &mut self.body {
            Body::Bytes(bytes) => decode(bytes).map(build),
            Body::Probed(probe) => probe.read().map(build),
            Body::Value(leaf) => {
                let slot = (&mut **leaf as &mut dyn Any).downcast_mut::<Option<E>>();
                slot.and_then(Option::take).ok_or_else(|| Mismatch::new("two types have its name"))
            }
        })
    }
}

/// What can be appended: any [`Event`], or a [`raw::Event`].
///
/// This trait is sealed: derive [`Event`] instead of implementing it.
pub trait Appendable: SealedAppendable + Send + Sync + 'static {
    /// `None` for a raw event.
    #[doc(hidden)]
    fn typed(&self) -> Option<Label>;

    #[doc(hidden)]
    fn to_raw(&self) -> Result<raw::Event, Mismatch>;

    /// Holds the value against `shape`, which is copied and extended if the value shows a new path.
    #[doc(hidden)]
    fn trace(&self, shape: &mut Cow<'_, Shape>) -> Result<(), Mismatch>;

    #[doc(hidden)]
    fn digest_with(&self, optional_fields: OptionalFields) -> Result<u128, Error>;

    #[doc(hidden)]
    fn digest(&self) -> Result<u128, Error> {
        self.digest_with(OptionalFields::ByPosition)
    }
}

/// Only this crate can name this trait, and so only it can implement [`Appendable`].
pub trait SealedAppendable {}

impl<E: Event> SealedAppendable for E {}
impl SealedAppendable for raw::Event {}

/// An event's own fields, without the enums that wrap it.
struct Payload<'a, E>(&'a E);

impl<E: Event> Serialize for Payload<'_, E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.write(serializer)
    }
}

impl<E: Event> Appendable for E {
    fn typed(&self) -> Option<Label> {
        Some(self.label())
    }

    fn to_raw(&self) -> Result<raw::Event, Mismatch> {
        let Label { name, version, retracts, .. } = self.label();
        let name = compact_str::CompactString::const_new(name);
        let payload = encode(&Payload(self))?;
        Ok(raw::Event { name, version, retracts, tags: tags_of(self), payload })
    }

    fn trace(&self, shape: &mut Cow<'_, Shape>) -> Result<(), Mismatch> {
        Shape::trace(shape, &Payload(self))
    }

    fn digest_with(&self, optional_fields: OptionalFields) -> Result<u128, Error> {
        canonical::digest_with(&Payload(self), optional_fields)
    }
}

impl Appendable for raw::Event {
    fn typed(&self) -> Option<Label> {
        None
    }

    fn to_raw(&self) -> Result<raw::Event, Mismatch> {
        Ok(self.clone())
    }

    fn trace(&self, _: &mut Cow<'_, Shape>) -> Result<(), Mismatch> {
        Ok(())
    }

    fn digest_with(&self, _: OptionalFields) -> Result<u128, Error> {
        canonical::digest(&(&self.name, &self.tags, &self.payload))
    }
}
