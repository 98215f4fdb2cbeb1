//! Holding the running code against the catalogue.

use super::catalogue::{Catalogue, CatalogueEntry, read_back};
use crate::error::{Error, Result, guarded};
use crate::event::shape::type_name;
use crate::event::{Declared, EventType, Types};
use crate::raw::{self, Position};

const DERIVE: &str = "#[derive(Serialize, Deserialize)]\n";

impl Catalogue {
    /// Refuses code that would misread or overlook stored events, and notes which types have
    /// gained tags.
    pub fn check(&mut self, types: &Types) -> Result<()> {
        let check = |entry: &mut CatalogueEntry| match types.get(&entry.name, entry.version) {
            Some(declared) => check_declared(entry, declared, types).err(),
            None => check_undeclared(entry, types).err(),
        };
        let problems: Vec<_> =
            guarded(|| Ok(self.entries().into_iter().filter_map(check).collect()))?;
        if problems.is_empty() {
            return Ok(());
        }
        let heading = "the event types would misread or overlook stored events";
        Err(Error::Schema(format!("{heading}\n\n{}", problems.join("\n\n"))))
    }
}

impl CatalogueEntry {
    /// The last position at which an event of this type may lack tags that the code gives it.
    pub fn retag_until(&self) -> Position {
        if self.gains_tags { Position::MAX } else { self.tagged_since.previous() }
    }

    /// The type as it is stored, and the upcaster that makes it into `target`.
    fn old_type_and_upcaster(&self, target: &str) -> String {
        let Self { name, version, .. } = self;
        let base = type_name(name);
        let target = unqualified(target);
        let types = self.shape.to_rust(&base, &format!("V{version}"), DERIVE);
        let code = format!(
            "#[derive(Event, Serialize, Deserialize)]\n#[event(name = {name:?}, version = {version})]\n\
             {types}\nSchema::new().upcast(|old: {base}V{version}| -> {target} {{ … }})"
        );
        code.lines().map(|line| format!("\n    {line}").trim_end_matches(' ').to_owned()).collect()
    }
}

fn unqualified(rust: &str) -> &str {
    rust.rsplit("::").next().unwrap_or(rust)
}

fn newest<'a>(types: &'a Types, name: &str) -> Option<&'a EventType> {
    types.versions(name).iter().map(|declared| &declared.ty).max_by_key(|ty| ty.label.version)
}

fn check_undeclared(entry: &CatalogueEntry, types: &Types) -> Result<(), String> {
    let CatalogueEntry { name, version, .. } = entry;
    Err(match newest(types, name) {
        None if *version == raw::Event::UNTYPED || types.is_ignored(name) => return Ok(()),
        Some(_) if *version == raw::Event::UNTYPED => format!(
            "Raw events are stored under the name `{name}`, which a type now declares. Give that \
             type another with `#[event(name = \"…\")]`."
        ),
        Some(newest) if newest.label.version < *version => format!(
            "`{name}` version {version} is stored, and this code knows only up to version \
             {}. Run a release that declares it.",
            newest.label.version
        ),
        Some(newest) => format!(
            "`{name}` version {version} is stored, but only other versions are declared. Keep its \
             type, and upcast it:\n{}",
            entry.old_type_and_upcaster(newest.rust_name)
        ),
        None => format!(
            "`{name}` version {version} is stored, but no type declares it. Declare it with \
             `.events::<…>()`. If its Rust type was renamed, mark that `#[event(name = {name:?})]`. \
             If this service has no use for it, write `Schema::new().ignore({name:?})`. Or keep its \
             type, and upcast it:\n{}",
            entry.old_type_and_upcaster("NewEvent")
        ),
    })
}

fn check_declared(
    entry: &mut CatalogueEntry,
    declared: &Declared,
    types: &Types,
) -> Result<(), String> {
    let ty = &declared.ty;
    let refuse = |difference: String| {
        let CatalogueEntry { name, version, .. } = &*entry;
        let target = declared.upcaster.as_ref().and_then(|upcaster| upcaster.targets.first());
        let advice = match declared.upcaster {
            Some(_) => "An old version must stay as it was stored:".to_owned(),
            None => format!(
                "Undo the change. Or mark the changed type `#[event(version = {})]`, keep the \
                 stored one beside it, and upcast:",
                newest(types, name).unwrap_or(ty).label.version.saturating_add(1)
            ),
        };
        format!(
            "`{}` differs from the stored `{name}` version {version}: {difference}.\n{advice}\n{}",
            ty.rust_name,
            entry.old_type_and_upcaster(target.unwrap_or(ty).rust_name)
        )
    };
    let mut gains_tags = entry.tag_sources != ty.tag_sources();
    for witness in &entry.witnesses {
        let tags = read_back(ty, &entry.shape, &witness.payload)
            .map_err(|cause| refuse(cause.to_string()))?;
        // An upcaster's result gets its own tags, so those of an old version no longer matter.
        if declared.upcaster.is_none()
            && let Some(lost) = witness.tags.iter().find(|tag| !tags.contains(tag))
        {
            return Err(refuse(format!(
                "the event at position {} is stored with the tag `{lost}`, and would now have \
                 {tags:?} (a renamed tag type keeps its key with `#[tag(key = {:?})]`)",
                witness.position,
                lost.key()
            )));
        }
        gains_tags |= witness.position >= entry.tagged_since && tags != witness.tags;
    }
    let mut readable = types.successors(declared).into_iter().chain([declared]);
    if entry.has_retractions
        && let Some(current) = readable.find(|later| later.upcaster.is_none() && !later.retractable)
    {
        return Err(format!(
            "Retractions of `{}` version {} are stored, but not declared for `{}`. Add \
             `.events::<Retracted<{}>>()`, and read them wherever that type is read.",
            entry.name,
            entry.version,
            current.ty.label.name,
            unqualified(current.ty.rust_name)
        ));
    }
    entry.gains_tags = gains_tags && declared.upcaster.is_none();
    Ok(())
}
