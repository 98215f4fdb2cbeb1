//! A shape as Rust source.

use std::fmt::Write;

use super::{Id, Kind, Scalar, Shape, ShapeNode};

impl Shape {
    /// Types with this shape: first `name` itself, then those inside it. Each name gets `suffix`,
    /// and each inner type `attributes`.
    pub(crate) fn to_rust(&self, name: &str, suffix: &str, attributes: &str) -> String {
        let mut source = RustWriter { shape: self, suffix, named: Vec::new() };
        source.name(Self::ROOT, name);
        let mut text = String::new();
        let mut done = 0;
        while let Some((id, name)) = source.named.get(done).cloned() {
            let attributes = if done == 0 { "" } else { attributes };
            let _ = writeln!(text, "{attributes}{}", source.definition(id, &name));
            done += 1;
        }
        text
    }
}

/// A stored name as that of a type or a variant: `order.placed` becomes `OrderPlaced`.
pub(crate) fn type_name(stored: &str) -> String {
    let words = stored.split('<').next().unwrap_or_default().split(|c: char| !c.is_alphanumeric());
    let name: String = words
        .flat_map(|word| {
            word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1))
        })
        .collect();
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

fn renamed(stored: &str, rust: String) -> String {
    if rust == stored { rust } else { format!("#[serde(rename = {stored:?})] {rust}") }
}

struct RustWriter<'a> {
    shape: &'a Shape,
    suffix: &'a str,
    /// The nodes that need a definition.
    named: Vec<(Id, String)>,
}

impl RustWriter<'_> {
    fn name(&mut self, id: Id, base: &str) -> String {
        if let Some((_, name)) = self.named.iter().find(|(named, _)| *named == id) {
            return format!("Box<{name}>");
        }
        let mut name = format!("{}{}", type_name(base), self.suffix);
        while self.named.iter().any(|(_, taken)| *taken == name) {
            name.push('_');
        }
        self.named.push((id, name.clone()));
        name
    }

    fn definition(&mut self, id: Id, name: &str) -> String {
        let node = &self.shape.nodes[id];
        match &node.kind {
            Kind::Enum(variants) => {
                let count = variants.keys().last().map_or(0, |last| last + 1);
                let variant = |index| match variants.get(&index) {
                    Some((name, id)) => {
                        format!("{}{}", renamed(name, type_name(name)), self.content(*id))
                    }
                    None => format!("NeverStored{index}"),
                };
                format!(
                    "enum {name} {{ {} }}",
                    (0..count).map(variant).collect::<Vec<_>>().join(", ")
                )
            }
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

    /// What follows the name of a variant.
    fn content(&mut self, id: Id) -> String {
        let node = &self.shape.nodes[id];
        match &node.kind {
            _ if !node.rust.is_empty() => format!("({})", self.type_of(id)),
            Kind::Scalar(Scalar::Unit) => String::new(),
            Kind::Struct(fields) => self.fields(fields),
            _ => self.unnamed(node),
        }
    }

    fn fields(&mut self, fields: &[(String, Id)]) -> String {
        let field = |(name, id): &(String, Id)| {
            format!("{}: {}", renamed(name, field_name(name)), self.type_of(*id))
        };
        format!(" {{ {} }}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
    }

    fn type_of(&mut self, id: Id) -> String {
        let resolved = self.shape.resolve(id);
        let node = &self.shape.nodes[resolved];
        match (&node.newtype, &node.kind) {
            (Some(name), _) => self.name(resolved, name),
            (None, Kind::Struct(_) | Kind::Enum(_)) => self.name(resolved, &node.rust),
            _ if resolved != id => self.name(resolved, "Recursive"),
            _ => self.unnamed(node),
        }
    }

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
            // serde has no tuples as long as its arrays.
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
