//! A schema that has been checked against itself, in the form that reading needs.

use foldhash::HashMap;
use itertools::Itertools;

use super::schema::Upcaster;
use super::{EventSet, EventType, Label, Requirement, Schema};
use crate::error::{Error, Result};
use crate::limit::Limit;
use crate::raw::{Item, Position, Query, TypeNames};

/// One declared version of an event type.
#[derive(Clone)]
pub(crate) struct Declared {
    pub ty: EventType,
    /// Current types have none.
    pub upcaster: Option<Upcaster>,
    /// Stored events up to here may lack tags that the code gives them.
    pub retag_until: Position,
    /// Whether `Retracted<_>` of it is declared.
    pub retractable: bool,
    /// A registered decider that can emit it.
    pub emitted_by: Option<&'static str>,
}

impl Declared {
    /// The last position at which a stored event's own tags cannot be trusted.
    pub fn outdated_until(&self) -> Position {
        if self.upcaster.is_some() { Position::MAX } else { self.retag_until }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Types {
    by_name: HashMap<&'static [u8], Vec<Declared>>,
    ignored: Vec<String>,
    /// False while every stored event can be read as it is.
    pub(super) any_outdated: bool,
}

fn refuse<T>(message: String) -> Result<T> {
    Err(Error::Schema(message))
}

impl Types {
    pub fn new(schema: Schema) -> Result<Self> {
        let any_outdated = !schema.upcasters.is_empty();
        let mut types = Self { ignored: schema.ignored, any_outdated, ..Self::default() };
        schema.types.into_iter().try_for_each(|ty| types.declare(ty))?;
        for (old, upcaster) in schema.upcasters {
            let Label { name, version, .. } = old.label;
            if old.retraction || upcaster.targets.iter().any(|ty| ty.retraction) {
                return refuse(format!(
                    "the upcaster of `{name}` names `Retracted`; upcast the event itself, and its \
                     retractions follow"
                ));
            }
            let slot = types.get_mut(name, version).map(|declared| &mut declared.upcaster);
            if slot.and_then(|slot| slot.replace(upcaster)).is_some() {
                return refuse(format!("`{name}` version {version} has two upcasters; keep one"));
            }
        }
        types.iter().try_for_each(|declared| types.check(declared))?;
        schema.requirements.into_iter().try_for_each(|requirement| types.meet(requirement))?;
        Ok(types)
    }

    fn meet(&mut self, requirement: Requirement) -> Result<()> {
        let (user, met) = match requirement {
            Requirement::Emits { decider, set } => (decider, self.note_emitted(decider, &set())),
            Requirement::Reads { model, set } => (model, self.names_of(&set()).map(drop)),
        };
        met.or_else(|problem| refuse(format!("`{user}` cannot be used: {problem}")))
    }

    fn note_emitted(&mut self, decider: &'static str, set: &EventSet) -> Result<()> {
        for ty in &set.types {
            // Any target will do, since only the kind of event matters here.
            let retracts = ty.retraction.then(|| Position::ZERO.into());
            self.require(Label { retracts, ..ty.label })?;
            if let Some(declared) = self.get_mut(ty.label.name, ty.label.version) {
                declared.emitted_by = Some(decider);
            }
        }
        Ok(())
    }

    fn declare(&mut self, ty: EventType) -> Result<()> {
        let Label { name, version, rust, .. } = ty.label;
        Limit::NameBytes.check(name.len())?;
        let retractable = ty.retraction;
        if let Some(known) = self.get_mut(name, version) {
            known.retractable |= retractable;
            return if known.ty.label.rust == rust { Ok(()) } else { Err(clash(&known.ty, &ty)) };
        }
        let declared = Declared {
            ty,
            upcaster: None,
            retag_until: Position::ZERO,
            retractable,
            emitted_by: None,
        };
        self.by_name.entry(name.as_bytes()).or_default().push(declared);
        Ok(())
    }

    fn check(&self, declared: &Declared) -> Result<()> {
        let Label { name, version, .. } = declared.ty.label;
        if self.is_ignored(name) {
            return refuse(format!("`{name}` is both declared and ignored; choose one"));
        }
        let tagging = &declared.ty.tagging;
        let shared =
            tagging.iter().find(|a| tagging.iter().any(|b| a.key == b.key && a.rust != b.rust));
        if let Some(source) = shared {
            return refuse(format!(
                "two tag types on `{name}` have the key `{}`; give one `#[tag(key = \"…\")]`",
                source.key
            ));
        }
        let is_newer =
            |other: &&Declared| other.upcaster.is_none() && other.ty.label.version > version;
        if let (None, Some(newer)) = (&declared.upcaster, self.versions(name).iter().find(is_newer))
        {
            return refuse(format!(
                "`{name}` version {version} has no upcaster, although version {} is declared; add \
                 `.upcast(|old: {}| …)` to the schema",
                newer.ty.label.version, declared.ty.rust_name
            ));
        }
        if self.successors(declared).iter().any(|later| later.ty.is(name, version)) {
            return refuse(format!("the upcasters of `{name}` version {version} lead back to it"));
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Declared> {
        self.by_name.values().flatten()
    }

    #[inline]
    pub fn versions(&self, name: impl AsRef<[u8]>) -> &[Declared] {
        self.by_name.get(name.as_ref()).map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn get(&self, name: impl AsRef<[u8]>, version: u32) -> Option<&Declared> {
        self.versions(name).iter().find(|declared| declared.ty.label.version == version)
    }

    fn get_mut(&mut self, name: &str, version: u32) -> Option<&mut Declared> {
        self.by_name
            .get_mut(name.as_bytes())?
            .iter_mut()
            .find(|declared| declared.ty.is(name, version))
    }

    pub fn is_ignored(&self, name: &str) -> bool {
        self.ignored.iter().any(|ignored| ignored == name)
    }

    /// Makes readers compute the tags of this type's events up to `until`.
    pub fn retag(&mut self, name: &str, version: u32, until: Position) {
        if let Some(declared) = self.get_mut(name, version) {
            declared.retag_until = until;
            self.any_outdated |= until > Position::ZERO;
        }
    }

    /// Every type that upcasters can make of this one, directly or in several steps.
    pub fn successors<'a>(&'a self, start: &'a Declared) -> Vec<&'a Declared> {
        let mut found = Vec::<&Declared>::new();
        let mut open = vec![start];
        while let Some(declared) = open.pop() {
            let targets = declared.upcaster.iter().flat_map(|upcaster| &upcaster.targets);
            for target in targets.filter_map(|ty| self.get(ty.label.name, ty.label.version)) {
                if !found.iter().any(|known| std::ptr::eq(*known, target)) {
                    found.push(target);
                    open.push(target);
                }
            }
        }
        found
    }

    /// Whether a stored type is, or can be upcast to, one that a query names.
    pub fn may_match(&self, name: &[u8], version: u32, query: &Query) -> bool {
        let is_named = |name: &[u8]| query.items.iter().any(|item| item.admits(name));
        match self.get(name, version).filter(|declared| declared.upcaster.is_some()) {
            Some(old) => {
                self.successors(old).iter().any(|it| is_named(it.ty.label.name.as_bytes()))
            }
            None => is_named(name),
        }
    }

    /// Whether an upcaster that sees `Recorded` lies on the way from this type to the current ones.
    pub fn depends_on_recorded(&self, start: &Declared) -> bool {
        let chain = self.successors(start).into_iter().chain([start]);
        chain.filter_map(|link| link.upcaster.as_ref()).any(|upcaster| upcaster.sees_recorded)
    }

    /// The declaration of a type that is about to be written or read.
    #[inline]
    pub fn require(&self, label: Label) -> Result<&Declared> {
        let Label { name, version, .. } = label;
        match self.get(name, version) {
            Some(declared) if declared.ty.label.rust != label.rust => refuse(format!(
                "`{name}` version {version} is declared by `{}`, and another Rust type uses the \
                 same name; give that one `#[event(name = \"…\")]`",
                declared.ty.rust_name
            )),
            Some(declared) if label.retracts.is_none() => Ok(declared),
            Some(declared) if self.depends_on_recorded(declared) => refuse(format!(
                "`{name}` version {version} cannot be retracted, because its upcaster sees \
                 `Recorded`; retract the current type"
            )),
            Some(declared) if declared.retractable => Ok(declared),
            Some(_) => refuse(format!(
                "retractions of `{name}` are not declared; add `.events::<Retracted<{name}>>()` \
                 to the builder"
            )),
            None => refuse(format!(
                "the event `{name}` (version {version}) is not declared; add it, or an enum that \
                 holds it, to the builder with `.events::<…>()`"
            )),
        }
    }

    /// Refuses a query that is past a limit, or would overlook events because it names a type that
    /// they no longer have.
    #[inline]
    pub fn check_query(&self, query: &Query) -> Result<()> {
        query.check()?;
        if self.any_outdated {
            for item in &query.items {
                item.types.iter().try_for_each(|name| self.check_name(name, item))?;
            }
        }
        Ok(())
    }

    /// An old name does no harm in an item that also names all that it has become.
    fn check_name(&self, name: &str, item: &Item) -> Result<()> {
        if !self.is_upcast_away(name) {
            return Ok(());
        }
        let successors = self.versions(name).iter().flat_map(|old| self.successors(old));
        let current = successors.filter(|declared| declared.upcaster.is_none());
        let names = current.map(|declared| declared.ty.label.name).sorted().dedup().collect_vec();
        if names.is_empty() {
            return refuse(format!(
                "the query names `{name}`, which is discarded and so never matches; leave it out"
            ));
        }
        if names.iter().all(|new| item.admits(new)) {
            return Ok(());
        }
        refuse(format!(
            "the query names `{name}`, which is upcast and so never matches; name `{}` instead",
            names.join("` and `")
        ))
    }

    /// Whether a name is declared, and no current type has it.
    pub(super) fn is_upcast_away(&self, name: &str) -> bool {
        let versions = self.versions(name);
        !versions.is_empty() && versions.iter().all(|declared| declared.upcaster.is_some())
    }

    /// The names that a reader of a set asks for, provided that it overlooks nothing.
    pub fn names_of(&self, EventSet { rust_name: set, types }: &EventSet) -> Result<TypeNames> {
        let mut names = Vec::new();
        for ty in types {
            let Label { name, version, .. } = ty.label;
            let declared = self.require(ty.label)?;
            if declared.upcaster.is_some() {
                return refuse(format!(
                    "`{set}` reads `{name}` version {version}, which is upcast and so never \
                     arrives; read the current type"
                ));
            }
            if declared.retractable && !types.iter().any(|t| t.retraction && t.is(name, version)) {
                return refuse(format!(
                    "`{set}` reads `{name}` but would overlook its retractions; add a variant \
                     that wraps `Retracted<{name}>`"
                ));
            }
            names.push(name.into());
        }
        names.sort_unstable();
        names.dedup();
        Ok(names.into())
    }
}

fn clash(one: &EventType, other: &EventType) -> Error {
    Error::Schema(format!(
        "`{}` and `{}` both declare the event `{}` version {}; share one struct, or give one \
         `#[event(name = \"…\")]`",
        one.rust_name, other.rust_name, one.label.name, one.label.version
    ))
}
