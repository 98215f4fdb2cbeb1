//! Finding the nodes of a shape that stand for one Rust type, so that it is declared only once.
//!
//! Tracing gives a type new nodes at each place where it occurs, and each may have shown other
//! variants. Merging puts all that they have shown into one, and makes the others [`Kind::Again`].
//! The result is only for rendering, since those no longer lead to an ancestor.

use itertools::Itertools;

use super::{Id, Kind, Shape, ShapeNode};

impl ShapeNode {
    /// Whether it is rendered as a type with a name and a definition.
    pub(super) fn has_definition(&self) -> bool {
        match self.kind {
            Kind::Again(_) => false,
            Kind::Struct(_) | Kind::Enum(_) => !self.rust.is_empty(),
            _ => self.newtype.is_some(),
        }
    }
}

impl Shape {
    pub(super) fn merge_equal_types(&mut self) {
        while let Some((kept, other)) = self.find_equal_types() {
            self.absorb(kept, other);
        }
    }

    fn find_equal_types(&self) -> Option<(Id, Id)> {
        let defined = (0..self.nodes.len()).filter(|id| self.nodes[*id].has_definition());
        defined.tuple_combinations().find(|&(a, b)| {
            let names = |id: Id| (&self.nodes[id].newtype, &self.nodes[id].rust);
            names(a) == names(b) && !self.encloses(a, b) && !self.encloses(b, a) && self.agree(a, b)
        })
    }

    /// Whether two nodes are alike wherever both have been seen.
    fn agree(&self, a: Id, b: Id) -> bool {
        if self.resolve(a) == self.resolve(b) {
            return true;
        }
        let named_agree = |(name, a): &(String, Id), (other_name, b): &(String, Id)| {
            name == other_name && self.agree(*a, *b)
        };
        match (&self.nodes[a].kind, &self.nodes[b].kind) {
            (Kind::Unseen, _) | (_, Kind::Unseen) => true,
            _ if self.nodes[a].newtype != self.nodes[b].newtype => false,
            (Kind::Scalar(a), Kind::Scalar(b)) => a == b,
            (Kind::Option(a), Kind::Option(b)) | (Kind::Seq(a), Kind::Seq(b)) => self.agree(*a, *b),
            (Kind::Map(key, value), Kind::Map(other_key, other_value)) => {
                self.agree(*key, *other_key) && self.agree(*value, *other_value)
            }
            (Kind::Tuple(a), Kind::Tuple(b)) | (Kind::Struct(a), Kind::Struct(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| named_agree(a, b))
            }
            (Kind::Enum(a), Kind::Enum(b)) => a.iter().all(|(index, a)| match b.get(index) {
                Some(b) => named_agree(a, b),
                None => b.values().all(|(name, _)| *name != a.0),
            }),
            _ => false,
        }
    }

    /// Moves what only `other` has shown into `kept`. The two must agree.
    fn absorb(&mut self, kept: Id, other: Id) {
        if self.resolve(kept) == self.resolve(other) || self.nodes[other].kind == Kind::Unseen {
            return;
        }
        if self.nodes[kept].kind == Kind::Unseen {
            self.nodes[kept] = self.nodes[other].clone();
        } else {
            for (kept, other) in self.pair_children(kept, other) {
                self.absorb(kept, other);
            }
        }
        let target = self.resolve(kept);
        self.nodes[other].kind = Kind::Again(target);
        for node in self.nodes.iter_mut().filter(|node| node.kind == Kind::Again(other)) {
            node.kind = Kind::Again(target);
        }
    }

    /// The children that two nodes both have. Variants that only `other` has are added to `kept`.
    fn pair_children(&mut self, kept: Id, other: Id) -> Vec<(Id, Id)> {
        let other = self.nodes[other].kind.clone();
        match (&mut self.nodes[kept].kind, other) {
            (Kind::Enum(variants), Kind::Enum(others)) => {
                let pair =
                    |(index, (name, id))| (variants.entry(index).or_insert((name, id)).1, id);
                others.into_iter().map(pair).collect()
            }
            (kept, other) => kept.children().into_iter().zip(other.children()).collect(),
        }
    }
}
