//! A serializer that writes nothing, and checks a value against a shape.
//!
//! It walks the value and the shape together. Where the shape is [`Kind::Unseen`] or lacks a
//! variant, the value extends it. Anywhere else, a difference is a [`Mismatch`]. Values that
//! postcard could write but never read back are refused too.
//!
//! Every appended event is traced, so a value that shows nothing new must not copy the shape. The
//! shape is therefore a `Cow`, and `to_mut` is called only to extend it: callers take an owned
//! shape to mean that it has grown.

use std::any::type_name;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem::discriminant;

use serde::{Serialize, Serializer};

use super::{Id, Kind, MAX_DEPTH, Mismatch, Scalar, Shape, ShapeNode, compound, scalars};

type Traced<T = ()> = Result<T, Mismatch>;

impl Shape {
    /// Checks a value against `shape`. A borrowed shape stays borrowed unless the value extends it.
    pub(crate) fn trace<T: Serialize>(shape: &mut Cow<'_, Self>, value: &T) -> Traced {
        let root = Ancestor { rust: type_name::<T>(), id: Self::ROOT, depth: 0, parent: None };
        value.serialize(Tracer { shape, id: Self::ROOT, within: &root, in_newtype: false })
    }

    /// Runs `trace` on this shape, and fails if the traced value differs from it or would extend
    /// it.
    pub(crate) fn holds(&self, trace: impl FnOnce(&mut Cow<'_, Self>) -> Traced) -> Traced {
        let mut shape = Cow::Borrowed(self);
        trace(&mut shape)?;
        let Cow::Owned(grown) = shape else { return Ok(()) };
        let stored = self.to_rust("");
        let read = grown.to_rust("");
        let mut lines = stored.lines().zip(read.lines());
        let first_difference = lines.find(|(stored, read)| stored != read);
        let (stored, read) = first_difference.unwrap_or_default();
        Err(Mismatch::new(format_args!(
            "it reads back as another value, as when a variant is skipped (written as `{stored}`, \
             read as `{read}`)"
        )))
    }

    fn add(&mut self) -> Id {
        self.nodes.push(ShapeNode::default());
        self.nodes.len() - 1
    }

    /// Adds unseen fields with empty names. A struct's names are filled in as its fields arrive.
    fn add_fields(&mut self, count: usize) -> Vec<(String, Id)> {
        let mut fields = Vec::with_capacity(count);
        for _ in 0..count {
            fields.push((String::new(), self.add()));
        }
        fields
    }
}

/// A value that is being traced, linked to those that enclose it. The chain reveals recursion.
struct Ancestor<'a> {
    rust: &'static str,
    id: Id,
    depth: usize,
    parent: Option<&'a Ancestor<'a>>,
}

/// Traces one value against the node `id`.
struct Tracer<'a, 's> {
    shape: &'a mut Cow<'s, Shape>,
    id: Id,
    within: &'a Ancestor<'a>,
    /// Whether a newtype has already been entered at this node. Only the outermost one is compared.
    in_newtype: bool,
}

impl<'a, 's> Tracer<'a, 's> {
    /// This node's kind, which must be the same variant as `expected`, and for a scalar the same
    /// scalar. The contents of `expected` are otherwise ignored. An unseen node first becomes what
    /// `make` builds.
    #[inline]
    fn kind(&mut self, expected: Kind, make: impl FnOnce(&mut Shape) -> Kind) -> Traced<&Kind> {
        if matches!(self.shape.nodes[self.id].kind, Kind::Unseen) {
            let shape = self.shape.to_mut();
            shape.nodes[self.id].kind = make(shape);
        }
        let kind = &self.shape.nodes[self.id].kind;
        let fits = match (kind, &expected) {
            (Kind::Scalar(stored), Kind::Scalar(traced)) => stored == traced,
            _ => discriminant(kind) == discriminant(&expected),
        };
        if !fits {
            return Err(Mismatch::varies(format_args!("{kind} or {expected}")));
        }
        Ok(kind)
    }

    #[inline]
    fn scalar(mut self, scalar: Scalar) -> Traced {
        self.kind(Kind::Scalar(scalar), |_| Kind::Scalar(scalar))?;
        Ok(())
    }

    /// Requires this node to be an option, and returns the node of its content.
    fn option(&mut self) -> Traced<Id> {
        match self.kind(Kind::Option(0), |shape| Kind::Option(shape.add()))? {
            Kind::Option(inner) => Ok(*inner),
            _ => unreachable!("the kind has been checked"),
        }
    }

    /// Traces a value that lies inside the current one against the node `id`.
    #[inline]
    fn child<T: Serialize + ?Sized>(&mut self, id: Id, value: &T) -> Traced {
        let rust = type_name::<T>();
        let depth = self.within.depth + 1;
        if depth > MAX_DEPTH {
            return Err(Mismatch::too_deep());
        }
        if matches!(self.shape.nodes[id].kind, Kind::Unseen) {
            self.first_visit(id, rust)?;
        }
        let id = self.shape.resolve(id);
        let within = &Ancestor { rust, id, depth, parent: Some(self.within) };
        value.serialize(Tracer { shape: self.shape, id, within, in_newtype: false })
    }

    /// Notes the Rust type of an unseen node, and links the node to an ancestor of the same type.
    #[cold]
    fn first_visit(&mut self, id: Id, rust: &'static str) -> Traced {
        refuse_zoned(rust)?;
        let node = &mut self.shape.to_mut().nodes[id];
        node.rust = short_name(rust);
        let mut ancestors = std::iter::successors(Some(self.within), |ancestor| ancestor.parent);
        // The names are compared in full, so `Box<T>` does not count as `T`. The first inner level
        // of a recursive type thus gets nodes and witnesses of its own, which reveal it if another
        // type later takes that place.
        if let Some(same) = ancestors.find(|ancestor| ancestor.rust == rust) {
            node.kind = Kind::Again(same.id);
        }
        Ok(())
    }

    /// Moves on to the content of a variant.
    fn variant(mut self, index: u32, name: &'static str) -> Traced<Self> {
        let Kind::Enum(variants) =
            self.kind(Kind::Enum(BTreeMap::new()), |_| Kind::Enum(BTreeMap::new()))?
        else {
            unreachable!("the kind has been checked")
        };
        let id = match variants.get(&index) {
            Some((stored, id)) if stored == name => *id,
            Some((stored, _)) => {
                return Err(Mismatch::new(format_args!(
                    "variant number {index} is stored as `{stored}`, now `{name}`"
                )));
            }
            None => {
                let shape = self.shape.to_mut();
                let id = shape.add();
                if let Kind::Enum(variants) = &mut shape.nodes[self.id].kind {
                    variants.insert(index, (name.to_owned(), id));
                }
                id
            }
        };
        Ok(Self { id, ..self })
    }

    /// Enters a struct, if `named`, or a tuple. `variant` is the enclosing variant's name, or
    /// empty.
    #[inline]
    fn fields(
        mut self,
        named: bool,
        count: usize,
        variant: &'static str,
    ) -> Traced<TracedFields<'a, 's>> {
        let kind = if named { Kind::Struct } else { Kind::Tuple };
        let checked = self.kind(kind(Vec::new()), |shape| kind(shape.add_fields(count)));
        checked.map_err(|error| error.inside(variant))?;
        Ok(TracedFields { tracer: self, index: 0, variant })
    }
}

/// jiff refuses to parse a zoned time once the zone's rules contradict the stored offset.
fn refuse_zoned(rust: &str) -> Traced {
    // Before jiff 1 the type is named `Zoned`.
    if without_pointers(rust).starts_with("jiff::")
        && matches!(&*short_name(rust), "ZonedDateTime" | "Zoned")
    {
        return Err(Mismatch::new(
            "jiff's zoned times can stop decoding when time-zone rules change; store a `Timestamp` \
             and the zone's name",
        ));
    }
    Ok(())
}

/// A type's name without the references and smart pointers around it, which serde passes through.
pub(crate) fn without_pointers(rust: &str) -> &str {
    let rust = rust.trim_start_matches('&');
    let pointers = ["alloc::boxed::Box", "alloc::sync::Arc", "alloc::rc::Rc", "alloc::borrow::Cow"];
    match split_generic(rust) {
        Some((outer, inner)) if pointers.contains(&outer) => {
            without_pointers(inner.trim_start_matches("'_, "))
        }
        _ => rust,
    }
}

/// `A<B>` becomes `A` and `B`.
fn split_generic(rust: &str) -> Option<(&str, &str)> {
    let (outer, inner) = rust.strip_suffix('>')?.split_once('<')?;
    // After `::`, the bracket opens a segment of the path and not a list of arguments.
    if outer.ends_with("::") {
        return None;
    }
    Some((outer, inner))
}

/// `a::B<c::D>` becomes `B<D>`, and any array `[]`.
fn short_name(rust: &str) -> String {
    let rust = without_pointers(rust);
    if rust.starts_with('[') {
        return "[]".to_owned();
    }
    let path = rust.split('<').next().unwrap_or_default();
    let last = path.rsplit("::").next().unwrap_or_default();
    match split_generic(rust) {
        Some((_, inner)) if !inner.contains(',') => format!("{last}<{}>", short_name(inner)),
        _ => last.to_owned(),
    }
}

/// The inside of a sequence, a map, a tuple or a struct.
struct TracedFields<'a, 's> {
    tracer: Tracer<'a, 's>,
    index: usize,
    variant: &'static str,
}

impl TracedFields<'_, '_> {
    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Traced {
        let traced = self.next(name).and_then(|id| self.tracer.child(id, value));
        traced.map_err(|error| error.inside(name).inside(self.variant))
    }

    /// Moves on to the next field, and returns its node. A map's keys and values alternate.
    #[inline]
    fn next(&mut self, name: &'static str) -> Traced<Id> {
        let index = self.index;
        let compound = self.tracer.id;
        self.index += 1;
        let fields = match &self.tracer.shape.nodes[compound].kind {
            Kind::Seq(item) => return Ok(*item),
            Kind::Map(key, value) => {
                return Ok(if index.is_multiple_of(2) { *key } else { *value });
            }
            Kind::Tuple(fields) | Kind::Struct(fields) => fields,
            _ => unreachable!("the kind has been checked"),
        };
        match fields.get(index) {
            Some((stored, id)) if stored == name => Ok(*id),
            // The first value of a struct gives its fields their names.
            Some((stored, id)) if stored.is_empty() => {
                let id = *id;
                if let Kind::Struct(fields) = &mut self.tracer.shape.to_mut().nodes[compound].kind {
                    fields[index].0 = name.to_owned();
                }
                Ok(id)
            }
            Some((stored, _)) => {
                Err(Mismatch::varies(format_args!("others have `{stored}` in its place")))
            }
            None => Err(Mismatch::varies("others lack it")),
        }
    }

    fn skipped(&mut self, name: &'static str) -> Traced {
        let problem = "`skip_serializing_if` would shift the later fields; remove it";
        Err(Mismatch::new(problem).inside(name).inside(self.variant))
    }

    #[inline]
    fn finish(self) -> Traced {
        match &self.tracer.shape.nodes[self.tracer.id].kind {
            Kind::Tuple(fields) | Kind::Struct(fields) if self.index < fields.len() => {
                let error = Mismatch::varies("only others have it");
                Err(error.inside(&fields[self.index].0).inside(self.variant))
            }
            _ => Ok(()),
        }
    }
}

compound!(TracedFields<'_, '_>);

macro_rules! scalar {
    ($method:ident $_de:ident $_visit:ident $type:ty, $scalar:ident) => {
        #[inline]
        fn $method(self, _: $type) -> Traced {
            self.scalar(Scalar::$scalar)
        }
    };
}

/// postcard writes a length before the items, so it cannot store a collection that gives none.
fn known_length(length: Option<usize>) -> Traced {
    let problem = "its length is not known in advance, as with `#[serde(flatten)]`; use a plain \
                   nested field or a `Vec`";
    if length.is_none() {
        return Err(Mismatch::new(problem));
    }
    Ok(())
}

impl<'a, 's> Serializer for Tracer<'a, 's> {
    type Ok = ();
    type Error = Mismatch;
    type SerializeSeq = TracedFields<'a, 's>;
    type SerializeTuple = TracedFields<'a, 's>;
    type SerializeTupleStruct = TracedFields<'a, 's>;
    type SerializeTupleVariant = TracedFields<'a, 's>;
    type SerializeMap = TracedFields<'a, 's>;
    type SerializeStruct = TracedFields<'a, 's>;
    type SerializeStructVariant = TracedFields<'a, 's>;

    scalars!(scalar);

    fn is_human_readable(&self) -> bool {
        false
    }

    fn collect_str<T: std::fmt::Display + ?Sized>(self, _: &T) -> Traced {
        self.scalar(Scalar::String)
    }

    fn serialize_unit(self) -> Traced {
        self.scalar(Scalar::Unit)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Traced {
        self.scalar(Scalar::Unit)
    }

    fn serialize_none(mut self) -> Traced {
        self.option()?;
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Traced {
        let inner = self.option()?;
        self.child(inner, value)
    }

    /// A newtype adds no bytes, so one may come or go. But `Cents` must not become `Euros`.
    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Traced {
        let node = &self.shape.nodes[self.id];
        if let Some(stored) = &node.newtype
            && !self.in_newtype
            && stored != name
        {
            return Err(Mismatch::new(format_args!(
                "stored as `{stored}`, now `{name}` (if only the type's name has changed, mark it \
                 `#[serde(rename = \"{stored}\")]`)"
            )));
        }
        if matches!(node.kind, Kind::Unseen) {
            refuse_zoned(type_name::<T>())?;
            let node = &mut self.shape.to_mut().nodes[self.id];
            node.rust = short_name(type_name::<T>());
            node.newtype.get_or_insert_with(|| name.to_owned());
        }
        value.serialize(Tracer { in_newtype: true, ..self })
    }

    fn serialize_unit_variant(self, _: &'static str, index: u32, name: &'static str) -> Traced {
        self.variant(index, name)?.scalar(Scalar::Unit).map_err(|error| error.inside(name))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        value: &T,
    ) -> Traced {
        let mut content = self.variant(index, name)?;
        content.child(content.id, value).map_err(|error| error.inside(name))
    }

    fn serialize_seq(mut self, length: Option<usize>) -> Traced<TracedFields<'a, 's>> {
        known_length(length)?;
        self.kind(Kind::Seq(0), |shape| Kind::Seq(shape.add()))?;
        Ok(TracedFields { tracer: self, index: 0, variant: "" })
    }

    fn serialize_map(mut self, length: Option<usize>) -> Traced<TracedFields<'a, 's>> {
        known_length(length)?;
        self.kind(Kind::Map(0, 0), |shape| Kind::Map(shape.add(), shape.add()))?;
        Ok(TracedFields { tracer: self, index: 0, variant: "" })
    }

    fn serialize_tuple(self, count: usize) -> Traced<TracedFields<'a, 's>> {
        self.fields(false, count, "")
    }

    fn serialize_tuple_struct(self, _: &'static str, count: usize) -> Traced<TracedFields<'a, 's>> {
        self.fields(false, count, "")
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        count: usize,
    ) -> Traced<TracedFields<'a, 's>> {
        self.variant(index, name)?.fields(false, count, name)
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, count: usize) -> Traced<TracedFields<'a, 's>> {
        self.fields(true, count, "")
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        name: &'static str,
        count: usize,
    ) -> Traced<TracedFields<'a, 's>> {
        self.variant(index, name)?.fields(true, count, name)
    }
}
