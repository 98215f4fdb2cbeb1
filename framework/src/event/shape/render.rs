//! A shape as Rust source, for error messages, the schema file and the console.
//!
//! Users paste this source to keep an old version of an event, so it must read the stored bytes.
//! They also commit it in their schema files, so a change to the text fails their check once.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Id, Kind, Scalar, Shape, ShapeNode};

/// The most placeholders for variants that one shape's source has. No derived enum needs as many,
/// but a stored index can be any `u32`.
const MAX_PLACEHOLDERS: u32 = 1 << 14;

impl Shape {
    /// Defines types that have this shape: first `name` itself, and then the types inside it.
    pub(crate) fn to_rust(&self, name: &str) -> String {
        let mut writer = RustWriter::new(self, name, "");
        let event = writer.definition(Self::ROOT, &writer.event_name());
        format!("{event}\n{}", writer.inner_definitions(|_| String::new()))
    }
}

/// A stored name as that of a type or a variant: `order.placed` becomes `OrderPlaced`.
pub(crate) fn type_name(stored: &str) -> String {
    let without_arguments = stored.split('<').next().unwrap_or_default();
    let mut name = String::new();
    for word in without_arguments.split(|c: char| !c.is_alphanumeric()) {
        let mut letters = word.chars();
        if let Some(first) = letters.next() {
            name.extend(first.to_uppercase());
            name.extend(letters);
        }
    }
    if name.starts_with(char::is_alphabetic) && name != "Self" {
        name
    } else {
        format!("Type{name}")
    }
}

fn field_name(stored: &str) -> String {
    const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn \
        else enum extern false final fn for gen if impl in let loop macro match mod move mut \
        override priv pub ref return self static struct super trait true try type typeof unsafe \
        unsized use virtual where while yield";
    let name = stored.replace(|c: char| !c.is_alphanumeric(), "_");
    if name.starts_with(char::is_numeric) {
        return format!("_{name}");
    }
    if KEYWORDS.split(' ').any(|keyword| keyword == name) { name + "_" } else { name }
}

/// The Rust name, behind a `rename` attribute if it differs from the stored one.
pub(super) fn renamed(stored: &str, rust: String) -> String {
    if rust == stored { rust } else { format!("#[serde(rename = {stored:?})] {rust}") }
}

pub(super) struct RustWriter<'a> {
    shape: &'a Shape,
    /// This is added to the name of each type.
    suffix: &'a str,
    /// The nodes that need a definition.
    named: Vec<(Id, String)>,
    /// How many placeholders for variants have been written.
    placeholders: u32,
}

impl<'a> RustWriter<'a> {
    pub fn new(shape: &'a Shape, event: &str, suffix: &'a str) -> Self {
        let mut writer = Self { shape, suffix, named: Vec::new(), placeholders: 0 };
        writer.name(Shape::ROOT, event);
        writer
    }

    pub fn event_name(&self) -> String {
        self.named[0].1.clone()
    }

    /// Defines the types that have been named inside the event, each behind its attributes.
    pub fn inner_definitions(mut self, attributes: impl Fn(Id) -> String) -> String {
        let mut text = String::new();
        let mut done = 1;
        // Writing one definition can name more types, so the list grows during the loop.
        while let Some((id, name)) = self.named.get(done).cloned() {
            let _ = writeln!(text, "{}{}", attributes(id), self.definition(id, &name));
            done += 1;
        }
        text
    }

    /// Gives a node's type a unique name, and queues its definition. A type that is reached again
    /// from inside itself needs a `Box`.
    fn name(&mut self, node: Id, base: &str) -> String {
        let id = self.shape.resolve(node);
        if let Some((_, name)) = self.named.iter().find(|(named, _)| *named == id) {
            let is_recursive = id != node && self.shape.encloses(id, node);
            return if is_recursive { format!("Box<{name}>") } else { name.clone() };
        }
        let mut name = format!("{}{}", type_name(base), self.suffix);
        while self.named.iter().any(|(_, taken)| *taken == name) {
            name.push('_');
        }
        self.named.push((id, name.clone()));
        name
    }

    pub fn definition(&mut self, id: Id, name: &str) -> String {
        let node = &self.shape.nodes[id];
        match &node.kind {
            Kind::Enum(variants) => format!("enum {name} {{ {} }}", self.variants(variants)),
            Kind::Struct(fields) => format!("struct {name}{}", self.fields(fields)),
            _ => match &node.newtype {
                Some(stored) if stored != name => {
                    format!("#[serde(rename = {stored:?})]\nstruct {name}({});", self.unnamed(node))
                }
                Some(_) => format!("struct {name}({});", self.unnamed(node)),
                None => format!("struct {name}{};", self.content(id)),
            },
        }
    }

    /// postcard stores a variant by its index, so each gap is filled with a placeholder.
    fn variants(&mut self, variants: &BTreeMap<u32, (String, Id)>) -> String {
        let mut written = Vec::new();
        let mut gap_start = 0;
        for (index, (name, id)) in variants {
            let gap = index - gap_start;
            if gap <= MAX_PLACEHOLDERS - self.placeholders {
                self.placeholders += gap;
                written.extend((gap_start..*index).map(|unseen| format!("NeverStored{unseen}")));
            } else {
                // This does not compile, so it cannot be pasted and then misread the indexes.
                written.push(format!("<{gap} variants that were never stored>"));
            }
            written.push(format!("{}{}", renamed(name, type_name(name)), self.content(*id)));
            gap_start = index.saturating_add(1);
        }
        written.join(", ")
    }

    /// What follows the name of a variant.
    fn content(&mut self, id: Id) -> String {
        let node = &self.shape.nodes[id];
        match &node.kind {
            // Of all variants, only a newtype variant holds a value with a Rust type of its own.
            _ if !node.rust.is_empty() => format!("({})", self.type_of(id)),
            Kind::Scalar(Scalar::Unit) => String::new(),
            Kind::Struct(fields) => self.fields(fields),
            _ => self.unnamed(node),
        }
    }

    fn fields(&mut self, fields: &[(String, Id)]) -> String {
        let written: Vec<_> = fields.iter().map(|(name, id)| self.field(name, *id)).collect();
        format!(" {{ {} }}", written.join(", "))
    }

    pub fn field(&mut self, stored: &str, id: Id) -> String {
        format!("{}: {}", renamed(stored, field_name(stored)), self.type_of(id))
    }

    pub fn type_of(&mut self, id: Id) -> String {
        let resolved = self.shape.resolve(id);
        let node = &self.shape.nodes[resolved];
        match (&node.newtype, &node.kind) {
            (Some(name), _) => self.name(id, name),
            (None, Kind::Struct(_) | Kind::Enum(_)) => self.name(id, &node.rust),
            _ if resolved != id => self.name(id, "Recursive"),
            _ => self.unnamed(node),
        }
    }

    /// A type that is written out in place, and needs no definition.
    fn unnamed(&mut self, node: &ShapeNode) -> String {
        match &node.kind {
            // Dates and ids are stored as text or bytes, and their own names say more.
            Kind::Scalar(Scalar::String | Scalar::Bytes)
                if node.rust.starts_with(char::is_uppercase) =>
            {
                node.rust.clone()
            }
            Kind::Scalar(scalar) => scalar.to_string(),
            Kind::Option(inner) => format!("Option<{}>", self.type_of(*inner)),
            Kind::Seq(item) => format!("Vec<{}>", self.type_of(*item)),
            Kind::Map(key, value) => {
                format!("BTreeMap<{}, {}>", self.type_of(*key), self.type_of(*value))
            }
            // An array must stay an array, because serde supports longer arrays than tuples.
            Kind::Tuple(fields) if node.rust == "[]" && !fields.is_empty() => {
                format!("[{}; {}]", self.type_of(fields[0].1), fields.len())
            }
            Kind::Tuple(fields) => {
                let items: Vec<_> = fields.iter().map(|(_, id)| self.type_of(*id)).collect();
                format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
            }
            Kind::Unseen | Kind::Again(_) | Kind::Struct(_) | Kind::Enum(_) => "()".to_owned(),
        }
    }
}
