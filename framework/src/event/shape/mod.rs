//! Shapes: what postcard leaves out of its bytes, learned from values as they are serialized.
//!
//! postcard stores no field names and no types, so a changed Rust type can misread old bytes
//! without any error. A [`Shape`] records what those bytes mean.
//!
//! - `trace` checks a value against a shape, and extends the shape by what the value is the first
//!   to show.
//! - `probe` explains why a type cannot read stored bytes.
//! - `json` turns stored bytes into JSON, and `render` turns a shape into Rust source.
//! - `declaration` makes that source a whole event type, after `merge` has found the types that
//!   occur twice.
//!
//! A shape only grows: a node that has been seen never changes its kind. Shapes are stored in the
//! catalogue, so the order of the fields and variants of `Shape`, `ShapeNode`, `Kind` and `Scalar`
//! is part of the storage format.

mod declaration;
mod json;
mod merge;
mod probe;
mod render;
mod trace;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use probe::Probe;
pub(crate) use render::type_name;
pub(crate) use trace::without_pointers;

/// How deeply values may nest. Decoding recurses, so this protects the stack.
const MAX_DEPTH: usize = 128;

/// How deeply a shape's nodes may nest. One level of a value takes at most two, a variant and its
/// content, so this leaves room to spare.
const MAX_NODE_DEPTH: usize = 3 * MAX_DEPTH;

/// An error names this many of the outermost fields on its path, so that it stays readable.
const SHOWN_PATH_DEPTH: usize = 8;

const SELF_DESCRIBING: &str = "its type needs a self-describing format, as untagged or tagged \
    enums, `serde_json::Value` and `Decimal` do; use a plain enum, an integer or a string, or \
    `#[serde(with = …)]`";

/// An index into the nodes of a shape.
type Id = usize;

/// Every path that the values of one type have shown so far. The first node is the root.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    nodes: Vec<ShapeNode>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct ShapeNode {
    /// The Rust type's short name. For display only: it is never compared.
    rust: String,
    /// The serde name of the outermost newtype around the value.
    newtype: Option<String>,
    kind: Kind,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
enum Kind {
    /// No value has reached this node yet, as inside an option that has always been `None`.
    #[default]
    Unseen,
    /// The type is recursive, and this node has the shape of the given ancestor.
    Again(Id),
    Scalar(Scalar),
    Option(Id),
    Seq(Id),
    Map(Id, Id),
    /// The fields of a tuple have empty names.
    Tuple(Vec<(String, Id)>),
    Struct(Vec<(String, Id)>),
    /// The name and content of each variant that has been seen, by its index.
    Enum(BTreeMap<u32, (String, Id)>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Scalar {
    Unit,
    Bool,
    U8,
    U16,
    U32,
    U64,
    U128,
    I8,
    I16,
    I32,
    I64,
    I128,
    F32,
    F64,
    Char,
    String,
    Bytes,
}

impl Default for Shape {
    fn default() -> Self {
        Self { nodes: vec![ShapeNode::default()] }
    }
}

impl Shape {
    const ROOT: Id = 0;

    /// The node that describes `id`: the ancestor if it is a recursion, and otherwise itself.
    #[inline]
    fn resolve(&self, id: Id) -> Id {
        if let Kind::Again(target) = self.nodes[id].kind { target } else { id }
    }

    /// Whether `inner` is `outer` or lies below it, without following [`Kind::Again`].
    fn encloses(&self, outer: Id, inner: Id) -> bool {
        let children = self.nodes[outer].kind.children();
        outer == inner || children.into_iter().any(|child| self.encloses(child, inner))
    }

    /// Whether a shape that was read from a store is one that tracing can have made: a tree of
    /// bounded depth, in which only [`Kind::Again`] leads back. A walk over any other might not end.
    pub(crate) fn is_sound(&self) -> bool {
        let mut is_visited = vec![false; self.nodes.len()];
        let mut pending = vec![(Self::ROOT, 0)];
        while let Some((id, depth)) = pending.pop() {
            let Some(node) = self.nodes.get(id) else { return false };
            if is_visited[id] || depth > MAX_NODE_DEPTH {
                return false;
            }
            is_visited[id] = true;
            if matches!(node.kind, Kind::Again(target) if target >= self.nodes.len()) {
                return false;
            }
            pending.extend(node.kind.children().into_iter().map(|child| (child, depth + 1)));
        }
        !is_visited.contains(&false)
    }
}

impl Kind {
    fn children(&self) -> Vec<Id> {
        match self {
            Self::Unseen | Self::Again(_) | Self::Scalar(_) => Vec::new(),
            Self::Option(inner) | Self::Seq(inner) => vec![*inner],
            Self::Map(key, value) => vec![*key, *value],
            Self::Tuple(fields) | Self::Struct(fields) => {
                fields.iter().map(|(_, id)| *id).collect()
            }
            Self::Enum(variants) => variants.values().map(|(_, id)| *id).collect(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit => f.write_str("()"),
            Self::String => f.write_str("String"),
            Self::Bytes => f.write_str("ByteBuf"),
            number => f.write_str(&format!("{number:?}").to_lowercase()),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unseen | Self::Again(_) => f.write_str("nothing"),
            Self::Scalar(scalar) => write!(f, "`{scalar}`"),
            Self::Option(_) => f.write_str("an option"),
            Self::Seq(_) => f.write_str("a sequence"),
            Self::Map(..) => f.write_str("a map"),
            Self::Tuple(_) => f.write_str("a tuple"),
            Self::Struct(_) => f.write_str("a struct"),
            Self::Enum(_) => f.write_str("an enum"),
        }
    }
}

/// A value that does not fit its shape or its bytes, and the path to it.
#[derive(Debug)]
pub struct Mismatch(Box<MismatchDetail>);

/// This is boxed to keep small the `Result` that is returned for every field of every value.
#[derive(Debug)]
struct MismatchDetail {
    /// The names of the enclosing fields and variants, outermost first.
    path: Vec<String>,
    problem: String,
}

impl Mismatch {
    #[cold]
    pub(crate) fn new(problem: impl fmt::Display) -> Self {
        Self(Box::new(MismatchDetail { path: Vec::new(), problem: problem.to_string() }))
    }

    fn differs(stored: impl fmt::Display, now: impl fmt::Display) -> Self {
        Self::new(format_args!("stored as {stored}, now {now}"))
    }

    /// Two values of one type have different shapes.
    fn varies(how: impl fmt::Display) -> Self {
        Self::new(format_args!("its values vary in shape ({how}), so {SELF_DESCRIBING}"))
    }

    fn too_deep() -> Self {
        Self::new(format_args!(
            "it nests more than {MAX_DEPTH} levels deep; store it as a flat list"
        ))
    }

    /// Puts the name of the enclosing field or variant before the path.
    #[cold]
    fn inside(mut self, name: &str) -> Self {
        if !name.is_empty() {
            self.0.path.insert(0, name.to_owned());
            self.0.path.truncate(SHOWN_PATH_DEPTH);
        }
        self
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MismatchDetail { path, problem } = &*self.0;
        if path.is_empty() {
            f.write_str(problem)
        } else {
            write!(f, "field `{}`: {problem}", path.join("."))
        }
    }
}

impl std::error::Error for Mismatch {}

impl serde::ser::Error for Mismatch {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::new(problem)
    }
}

impl serde::de::Error for Mismatch {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::new(problem)
    }
}

/// Takes one value off the front of postcard bytes.
fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Mismatch> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(Mismatch::new)?;
    *bytes = rest;
    Ok(value)
}

/// Implements serde's seven traits for the insides of compound values, through three methods of
/// `$type`: `field(&mut self, name, value)`, `skipped(&mut self, name)` and `finish(self)`. Items,
/// map keys and map values all arrive as fields with an empty name.
macro_rules! compound {
    ($type:ty) => {
        compound!($type, SerializeSeq, serialize_element);
        compound!($type, SerializeTuple, serialize_element);
        compound!($type, SerializeTupleStruct, serialize_field);
        compound!($type, SerializeTupleVariant, serialize_field);
        compound!($type, SerializeStruct);
        compound!($type, SerializeStructVariant);
        compound!($type, SerializeMap, serialize_key, serialize_value);
    };
    ($type:ty, $named:ident) => {
        impl serde::ser::$named for $type {
            type Ok = ();
            type Error = Mismatch;

            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Mismatch> {
                self.field(name, value)
            }

            fn skip_field(&mut self, name: &'static str) -> Result<(), Mismatch> {
                self.skipped(name)
            }

            fn end(self) -> Result<(), Mismatch> {
                self.finish()
            }
        }
    };
    ($type:ty, $unnamed:ident, $($method:ident),+) => {
        impl serde::ser::$unnamed for $type {
            type Ok = ();
            type Error = Mismatch;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Mismatch> {
                self.field("", value)
            })+

            fn end(self) -> Result<(), Mismatch> {
                self.finish()
            }
        }
    };
}
pub(crate) use compound;

/// Calls `$each!` with serde's three method names for each scalar, its Rust type and its
/// [`Scalar`].
macro_rules! scalars {
    ($each:ident) => {
        $each!(serialize_bool deserialize_bool visit_bool bool, Bool);
        $each!(serialize_u8 deserialize_u8 visit_u8 u8, U8);
        $each!(serialize_u16 deserialize_u16 visit_u16 u16, U16);
        $each!(serialize_u32 deserialize_u32 visit_u32 u32, U32);
        $each!(serialize_u64 deserialize_u64 visit_u64 u64, U64);
        $each!(serialize_u128 deserialize_u128 visit_u128 u128, U128);
        $each!(serialize_i8 deserialize_i8 visit_i8 i8, I8);
        $each!(serialize_i16 deserialize_i16 visit_i16 i16, I16);
        $each!(serialize_i32 deserialize_i32 visit_i32 i32, I32);
        $each!(serialize_i64 deserialize_i64 visit_i64 i64, I64);
        $each!(serialize_i128 deserialize_i128 visit_i128 i128, I128);
        $each!(serialize_f32 deserialize_f32 visit_f32 f32, F32);
        $each!(serialize_f64 deserialize_f64 visit_f64 f64, F64);
        $each!(serialize_char deserialize_char visit_char char, Char);
        $each!(serialize_str deserialize_str visit_str &str, String);
        $each!(serialize_bytes deserialize_bytes visit_bytes &[u8], Bytes);
    };
}
pub(super) use scalars;
