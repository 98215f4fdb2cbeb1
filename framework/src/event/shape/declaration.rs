//! A stored version as a whole event type, for the user to paste: with derives, and with its tags.
//!
//! The catalogue knows each tag's key, and the field or the expression that gave it. The types of
//! tagged fields are declared anew with those keys, so later changes to the user's own tag types
//! cannot reach the old version.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::render::{RustWriter, renamed, type_name};
use super::{Id, Kind, Scalar, Shape, ShapeNode};

/// The collections that `#[tag]` looks into.
const TAG_COLLECTIONS: [&str; 6] = ["Option", "Vec", "VecDeque", "BTreeSet", "HashSet", "[]"];

impl Shape {
    /// Declares the event `{name}V{version}` and the types inside it. `tags` has the key of each
    /// source of tags, and its field's name or its expression.
    pub(crate) fn to_declaration(&self, name: &str, version: u32, tags: &[(&str, &str)]) -> String {
        let mut event = TaggedShape::new(self.clone(), tags);
        event.shape.merge_equal_types();
        event.render(name, version)
    }
}

struct TaggedShape<'a> {
    shape: Shape,
    /// The Rust name of each tagged field, by its node.
    fields: BTreeMap<Id, &'a str>,
    /// The key and the expression of each computed tag.
    computed: Vec<(&'a str, &'a str)>,
    /// The node of each key's tag type, where the event holds a value of it.
    tag_types: BTreeMap<&'a str, Id>,
    /// See [`TaggedShape::separate_only_field`].
    has_separated_field: bool,
}

impl<'a> TaggedShape<'a> {
    fn new(shape: Shape, tags: &[(&'a str, &'a str)]) -> Self {
        let mut event = Self {
            shape,
            fields: BTreeMap::new(),
            computed: Vec::new(),
            tag_types: BTreeMap::new(),
            has_separated_field: false,
        };
        if tags.iter().any(|(_, code)| *code == "0" || code.contains("self.0")) {
            event.separate_only_field();
        }
        let mut unseen = Vec::new();
        for &(key, code) in tags {
            let Some(field) = event.field_of(key, code, tags) else {
                event.computed.push((key, code));
                continue;
            };
            event.fields.insert(field, code);
            let item = event.item_of(field);
            match event.shape.nodes[item].kind {
                Kind::Unseen => unseen.push((key, field, item)),
                _ => event.make_tag_type(key, item),
            }
        }
        for (key, _) in event.computed.clone() {
            let is_named_so = |node: &ShapeNode| has_name(node, &type_name(key));
            if let Some(id) = event.shape.nodes.iter().skip(1).position(is_named_so) {
                event.make_tag_type(key, id + 1);
            }
        }
        for (key, field, item) in unseen {
            event.fill_unseen(key, field, item);
        }
        event
    }

    /// An event with one unnamed field shares its node with that field. This gives each its own.
    fn separate_only_field(&mut self) {
        let nodes = &mut self.shape.nodes;
        if nodes[Shape::ROOT].newtype.is_some() {
            nodes.push(ShapeNode { newtype: None, ..nodes[Shape::ROOT].clone() });
            nodes[Shape::ROOT].kind = Kind::Tuple(vec![(String::new(), nodes.len() - 1)]);
            self.has_separated_field = true;
        }
    }

    /// The field that `code` names, which serde may store under another name.
    fn field_of(&self, key: &str, code: &str, tags: &[(&str, &str)]) -> Option<Id> {
        let fields = match &self.shape.nodes[Shape::ROOT].kind {
            Kind::Tuple(fields) => return Some(fields.get(code.parse::<usize>().ok()?)?.1),
            Kind::Struct(fields) => fields,
            _ => return None,
        };
        let is_field_name = code.chars().all(|c| c.is_alphanumeric() || "_#".contains(c));
        if !is_field_name || code.starts_with(char::is_uppercase) {
            return None;
        }
        let by_name = fields.iter().find(|(name, _)| letters(name) == letters(code));
        let by_type = fields.iter().find(|(name, id)| {
            let is_taken = self.fields.contains_key(id)
                || tags.iter().any(|(_, code)| letters(code) == letters(name));
            !is_taken && has_name(&self.shape.nodes[self.item_of(*id)], &type_name(key))
        });
        by_name.or(by_type).map(|(_, id)| *id)
    }

    /// The node of the tags in a field: its own, or that of the items of its collections.
    fn item_of(&self, field: Id) -> Id {
        let node = &self.shape.nodes[field];
        let collection = node.rust.split('<').next().unwrap_or_default();
        match node.kind.children().first() {
            Some(item) if node.newtype.is_none() && TAG_COLLECTIONS.contains(&collection) => {
                self.item_of(*item)
            }
            _ => field,
        }
    }

    fn make_tag_type(&mut self, key: &'a str, id: Id) {
        let node = &mut self.shape.nodes[id];
        let is_text = matches!(node.kind, Kind::Scalar(Scalar::String | Scalar::Bytes));
        // A type that is stored as text is rendered by its name, and so is the user's own tag type.
        let is_users_own = is_text && node.rust == type_name(key);
        if !node.has_definition() && !is_users_own {
            // A plain number cannot be a tag. A newtype around it changes neither bytes nor spelling.
            node.newtype = Some(type_name(key));
        }
        self.tag_types.entry(key).or_insert(id);
    }

    /// Gives a type to the items of a tagged collection that has always been empty.
    fn fill_unseen(&mut self, key: &str, field: Id, item: Id) {
        let collection = &self.shape.nodes[field].rust;
        let rust = match collection.rsplit_once('<') {
            Some((_, name)) => name.trim_end_matches('>').to_owned(),
            None => type_name(key),
        };
        let kind = match self.tag_types.get(key) {
            Some(id) if self.shape.nodes[*id].has_definition() => Kind::Again(*id),
            // Nothing is known of its shape. As text, it is rendered by the name of the user's type.
            _ => Kind::Scalar(Scalar::String),
        };
        self.shape.nodes[item] = ShapeNode { rust, newtype: None, kind };
    }

    fn render(&self, name: &str, version: u32) -> String {
        let suffix = format!("V{version}");
        let mut writer = RustWriter::new(&self.shape, name, &suffix);
        let event = self.event_definition(&mut writer);
        let mut text = "#[derive(Event, Serialize, Deserialize)]\n".to_owned();
        let _ = writeln!(text, "#[event(name = {name:?}, version = {version})]");
        for (key, code) in &self.computed {
            let ty = match self.tag_types.get(key) {
                Some(id) => writer.type_of(self.shape.resolve(*id)),
                None => type_name(key),
            };
            let _ = writeln!(text, "#[tag({ty} = {code})] // Adapt this, but keep its results.");
        }
        let _ = writeln!(text, "{event}");

        let cloned = self.reachable(self.tag_types.values().copied());
        let ordered = self.reachable(self.shape.nodes.iter().filter_map(|node| match node.kind {
            Kind::Map(key, _) => Some(key),
            _ => None,
        }));
        text + &writer.inner_definitions(|id| {
            let key = self.tag_types.iter().find(|(_, tag)| self.shape.resolve(**tag) == id);
            let key = key.map(|(key, _)| *key);
            attributes(key, cloned.contains(&id), ordered.contains(&id))
        })
    }

    fn event_definition(&self, writer: &mut RustWriter<'_>) -> String {
        let root = &self.shape.nodes[Shape::ROOT];
        let name = writer.event_name();
        let mut written = Vec::new();
        match &root.kind {
            Kind::Struct(fields) => {
                for (stored, id) in fields {
                    // The Rust name is kept, or older nodes would take its tags to have changed.
                    written.push(match self.fields.get(id) {
                        Some(rust) => {
                            let field = renamed(stored, (*rust).to_owned());
                            format!("#[tag] {field}: {}", writer.type_of(*id))
                        }
                        None => writer.field(stored, *id),
                    });
                }
                format!("struct {name} {{ {} }}", written.join(", "))
            }
            Kind::Tuple(fields) if !self.fields.is_empty() || self.has_separated_field => {
                for (_, id) in fields {
                    let tag = if self.fields.contains_key(id) { "#[tag] " } else { "" };
                    written.push(format!("{tag}{}", writer.type_of(*id)));
                }
                let rename =
                    root.newtype.as_ref().map(|old| format!("#[serde(rename = {old:?})]\n"));
                format!("{}struct {name}({});", rename.unwrap_or_default(), written.join(", "))
            }
            _ => writer.definition(Shape::ROOT, &name),
        }
    }

    /// These nodes, and all that a value of one can hold.
    fn reachable(&self, starts: impl Iterator<Item = Id>) -> BTreeSet<Id> {
        let mut found = BTreeSet::new();
        let mut pending: Vec<_> = starts.collect();
        while let Some(id) = pending.pop() {
            let id = self.shape.resolve(id);
            if found.insert(id) {
                pending.extend(self.shape.nodes[id].kind.children());
            }
        }
        found
    }
}

/// What comes before an inner type. A tag must be `Clone`, and the key of a map `Ord`.
fn attributes(tag_key: Option<&str>, is_in_tag: bool, is_in_map_key: bool) -> String {
    let tag = if tag_key.is_some() { "Tag, " } else { "" };
    let clone = if is_in_tag { "Clone, " } else { "" };
    let order = if is_in_map_key { "PartialEq, Eq, PartialOrd, Ord, " } else { "" };
    let key = tag_key.map(|key| format!("#[tag(key = {key:?})]\n")).unwrap_or_default();
    format!("#[derive({tag}{clone}{order}Serialize, Deserialize)]\n{key}")
}

fn has_name(node: &ShapeNode, name: &str) -> bool {
    node.newtype.as_ref().unwrap_or(&node.rust) == name
}

/// A field's name without what `rename_all` or `r#` changes.
fn letters(name: &str) -> String {
    let letters = name.trim_start_matches("r#").chars().filter(|c| c.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}
