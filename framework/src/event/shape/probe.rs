//! A deserializer that reads postcard bytes beside their shape, to name the place where a type
//! differs from it. It only explains: whether a type fits is decided by decoding and tracing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use serde::Deserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::{Id, Kind, Mismatch, SELF_DESCRIBING, Scalar, Shape, scalars, take};

type ProbeResult<T> = Result<T, Mismatch>;

/// One reading of one payload. Its state is in cells because every [`ProbeSite`] shares it.
pub(crate) struct Probe<'a> {
    shape: &'a Shape,
    rest: Cell<&'a [u8]>,
    /// Paths that the type has and the shape has never seen.
    unseen: RefCell<BTreeSet<String>>,
}

impl<'a> Probe<'a> {
    pub fn new(shape: &'a Shape, bytes: &'a [u8]) -> Self {
        Self { shape, rest: Cell::new(bytes), unseen: RefCell::default() }
    }

    pub fn read<T: DeserializeOwned>(&self) -> ProbeResult<T> {
        T::deserialize(ProbeSite { probe: self, id: Shape::ROOT, path: String::new() })
    }

    #[cfg(feature = "testing")]
    pub fn unseen(&self) -> BTreeSet<String> {
        self.unseen.take()
    }

    fn take<T: de::Deserialize<'a>>(&self) -> ProbeResult<T> {
        let mut rest = self.rest.get();
        let value = take(&mut rest)?;
        self.rest.set(rest);
        Ok(value)
    }
}

/// Deserializes the value at one node of the shape.
#[derive(Clone)]
struct ProbeSite<'p, 'a> {
    probe: &'p Probe<'a>,
    id: Id,
    /// The names of the fields and variants that lead here, joined by dots.
    path: String,
}

impl<'p, 'a> ProbeSite<'p, 'a> {
    fn kind(&self) -> &'a Kind {
        &self.probe.shape.nodes[self.probe.shape.resolve(self.id)].kind
    }

    fn at(&self, id: Id, name: &str) -> Self {
        let path = format!("{}.{name}", self.path).trim_matches('.').to_owned();
        Self { probe: self.probe, id, path }
    }

    fn note_unseen(&self, what: &str) {
        self.probe.unseen.borrow_mut().insert(format!("`{}`: {what}", self.path));
    }

    /// Moves into an option or a collection, and notes `what` if no stored value has shown it.
    fn content(&self, id: Id, what: &str) -> Self {
        if self.probe.shape.nodes[id].kind == Kind::Unseen {
            self.note_unseen(what);
        }
        self.at(id, "")
    }

    fn scalar<T: de::Deserialize<'a>>(&self, scalar: Scalar) -> ProbeResult<T> {
        match self.kind() {
            Kind::Scalar(stored) if *stored == scalar => self.probe.take(),
            stored => Err(Mismatch::differs(stored, Kind::Scalar(scalar))),
        }
    }

    /// Offers the stored fields to `visitor`, which must read exactly that many.
    fn fields<'de, V: Visitor<'de>>(
        self,
        stored: &'a [(String, Id)],
        visitor: V,
    ) -> ProbeResult<V::Value> {
        let fields = stored.iter().map(|(name, id)| (name.as_str(), self.at(*id, name)));
        // serde silently fills in a missing field that has a default. It asks for the field first,
        // though, so a request past the end reveals it.
        let is_overrun = Cell::new(false);
        let end = std::iter::from_fn(|| {
            is_overrun.set(true);
            None
        });
        let mut items = Items(fields.chain(end));
        let value = visitor.visit_seq(&mut items)?;
        if is_overrun.get() {
            return Err(Mismatch::new("more fields are read than are stored"));
        }
        match items.0.next() {
            Some((name, _)) => Err(Mismatch::new("it is stored, but not read").inside(name)),
            None => Ok(value),
        }
    }
}

/// The sites inside a compound value, each with its name.
struct Items<I>(I);

impl<'de, 'p, 'a: 'p, I: Iterator<Item = (&'a str, ProbeSite<'p, 'a>)>> de::SeqAccess<'de>
    for Items<I>
{
    type Error = Mismatch;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> ProbeResult<Option<T::Value>> {
        let Some((name, site)) = self.0.next() else { return Ok(None) };
        let value = seed.deserialize(site).map_err(|error| error.inside(name))?;
        Ok(Some(value))
    }
}

impl<'de, 'p, 'a: 'p, I: Iterator<Item = (&'a str, ProbeSite<'p, 'a>)>> de::MapAccess<'de>
    for Items<I>
{
    type Error = Mismatch;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> ProbeResult<Option<T::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> ProbeResult<T::Value> {
        self.next_key_seed(seed)?.ok_or_else(|| Mismatch::new("a key has no value"))
    }
}

macro_rules! scalar {
    ($_ser:ident $method:ident $visit:ident $type:ty, $scalar:ident) => {
        fn $method<V: Visitor<'de>>(self, visitor: V) -> ProbeResult<V::Value> {
            visitor.$visit(self.scalar::<$type>(Scalar::$scalar)?)
        }
    };
}

impl<'de> Deserializer<'de> for ProbeSite<'_, '_> {
    type Error = Mismatch;

    scalars!(scalar);

    serde::forward_to_deserialize_any!(identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> ProbeResult<V::Value> {
        Err(Mismatch::new(SELF_DESCRIBING))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> ProbeResult<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> ProbeResult<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> ProbeResult<V::Value> {
        self.scalar::<()>(Scalar::Unit)?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> ProbeResult<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> ProbeResult<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> ProbeResult<V::Value> {
        let Kind::Option(inner) = self.kind() else {
            return Err(Mismatch::differs(self.kind(), "an option"));
        };
        let inner = self.content(*inner, "`Some`");
        let is_some: bool = self.probe.take()?;
        if is_some { visitor.visit_some(inner) } else { visitor.visit_none() }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> ProbeResult<V::Value> {
        let Kind::Seq(item) = self.kind() else {
            return Err(Mismatch::differs(self.kind(), "a sequence"));
        };
        let item = ("", self.content(*item, "an item"));
        let length: usize = self.probe.take()?;
        visitor.visit_seq(Items(std::iter::repeat_n(item, length)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> ProbeResult<V::Value> {
        let Kind::Map(key, value) = self.kind() else {
            return Err(Mismatch::differs(self.kind(), "a map"));
        };
        let entry = [("", self.content(*key, "an entry")), ("", self.at(*value, ""))];
        let length: usize = self.probe.take()?;
        visitor.visit_map(Items(std::iter::repeat_n(entry, length).flatten()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> ProbeResult<V::Value> {
        match self.kind() {
            Kind::Tuple(stored) if stored.len() == count => self.fields(stored, visitor),
            Kind::Tuple(stored) => {
                Err(Mismatch::differs(format_args!("{} items", stored.len()), count))
            }
            stored => Err(Mismatch::differs(stored, "a tuple")),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        count: usize,
        visitor: V,
    ) -> ProbeResult<V::Value> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> ProbeResult<V::Value> {
        let Kind::Struct(stored) = self.kind() else {
            return Err(Mismatch::differs(self.kind(), "a struct"));
        };
        let stored_names: Vec<_> = stored.iter().map(|(name, _)| name.as_str()).collect();
        let differs = || {
            let list = |names: &[&str]| format!("`{{ {} }}`", names.join(", "));
            Mismatch::differs(list(&stored_names), list(names))
        };
        // serde lists aliases among the names, so a longer list alone proves nothing.
        if !names.iter().filter(|name| stored_names.contains(name)).eq(&stored_names) {
            return Err(differs());
        }
        let read = self.fields(stored, visitor);
        read.map_err(|error| if names.len() == stored.len() { error } else { differs() })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> ProbeResult<V::Value> {
        let Kind::Enum(variants) = self.kind() else {
            return Err(Mismatch::differs(self.kind(), "an enum"));
        };
        for name in names {
            let is_seen = variants.values().any(|(seen, _)| seen == name);
            if !is_seen {
                self.note_unseen(&format!("the variant `{name}`"));
            }
        }
        let index: u32 = self.probe.take()?;
        let (stored, id) = variants.get(&index).ok_or_else(|| Mismatch::new("unknown variant"))?;
        // serde lists aliases among the names, which can only move a variant to a later place in
        // the list. An earlier place therefore proves that its number has changed.
        if names.iter().position(|name| name == stored).is_some_and(|now| now < index as usize) {
            return Err(Mismatch::new(format_args!(
                "variant number {index} is stored as `{stored}`, which is read from a lower number; \
                 variants before it must not be moved, removed or skipped"
            )));
        }
        let is_moved = names.get(index as usize) != Some(&stored.as_str());
        let variant = Variant { index, site: self.at(*id, stored) };
        match visitor.visit_enum(variant) {
            Ok(value) => Ok(value),
            Err(_) if is_moved => Err(Mismatch::new(format_args!(
                "variant number {index} is stored as `{stored}`, and the variants that can be read \
                 are `{}`",
                names.join(", ")
            ))),
            Err(error) => Err(error.inside(stored)),
        }
    }
}

struct Variant<'p, 'a> {
    index: u32,
    site: ProbeSite<'p, 'a>,
}

impl<'de> de::EnumAccess<'de> for Variant<'_, '_> {
    type Error = Mismatch;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> ProbeResult<(T::Value, Self)> {
        let index = IntoDeserializer::<Mismatch>::into_deserializer(self.index);
        let variant = seed.deserialize(index)?;
        Ok((variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, '_> {
    type Error = Mismatch;

    fn unit_variant(self) -> ProbeResult<()> {
        self.site.scalar(Scalar::Unit)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> ProbeResult<T::Value> {
        seed.deserialize(self.site)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> ProbeResult<V::Value> {
        self.site.deserialize_tuple(count, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        names: &'static [&'static str],
        visitor: V,
    ) -> ProbeResult<V::Value> {
        self.site.deserialize_struct("", names, visitor)
    }
}
