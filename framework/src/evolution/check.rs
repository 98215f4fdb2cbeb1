//! Checking the running code against the catalogue, before it reads any event.
//!
//! Every stored version must be declared or ignored. A declared type must read each **witness**, a
//! stored sample event, back to the same shape, and must still give it every tag that it was stored
//! with. All problems are reported together, each with a way to mend it.
//!
//! An old version that is only read needs no tags, since its upcaster's results get their own. But a
//! release in which it is still current finds its events by their stored tags. So without them it
//! cannot be written.

use super::catalogue::{Catalogue, CatalogueEntry, read_back};
use crate::error::{Error, Result, guarded};
use crate::event::shape::type_name;
use crate::event::{Declared, EventType, Types};
use crate::raw::{self, Position};

impl Catalogue {
    /// Refuses code that would misread or overlook stored events, and notes which types have
    /// gained tags.
    pub fn check(&mut self, types: &Types) -> Result<()> {
        // Reading a witness runs the user's serde and tag code, which may panic.
        let problems = guarded(|| Ok(self.problems(types)))?;
        if problems.is_empty() {
            return Ok(());
        }
        let heading = "the event types would misread or overlook stored events";
        Err(Error::Schema(format!("{heading}\n\n{}", problems.join("\n\n"))))
    }

    fn problems(&mut self, types: &Types) -> Vec<String> {
        let mut problems = Vec::new();
        for entry in self.entries() {
            let checked = match types.get(&entry.name, entry.version) {
                Some(declared) => check_declared(entry, declared, types),
                None => check_undeclared(entry, types),
            };
            if let Err(problem) = checked {
                problems.push(problem);
            }
        }
        problems
    }
}

impl CatalogueEntry {
    /// The last position at which an event of this type may lack tags that the code gives it.
    pub fn retag_until(&self) -> Position {
        if self.gains_tags { Position::MAX } else { self.tagged_since.previous() }
    }

    /// The type as it is stored, with its tags, as Rust source.
    fn old_type(&self) -> String {
        let sources = self.tag_sources.iter().map(|source| key_and_code(source));
        self.shape.to_declaration(&self.name, self.version, &sources.collect::<Vec<_>>())
    }

    /// Source for an error message: the old type, and the outline of an upcaster from it to `target`.
    fn old_type_and_upcaster(&self, target: &str) -> String {
        let old = format!("{}V{}", type_name(&self.name), self.version);
        let upcaster =
            format!("Schema::new().upcast(|old: {old}| -> {} {{ … }})", unqualified(target));
        indented(&format!("{}\n{upcaster}", self.old_type()))
    }
}

/// Takes apart one of [`EventType::tag_sources`]. The code holds no spaces, but a key may.
fn key_and_code(source: &str) -> (&str, &str) {
    source.rsplit_once(" = ").unwrap_or((source, ""))
}

fn keys_of(sources: &[String]) -> impl Iterator<Item = &str> {
    sources.iter().map(|source| key_and_code(source).0)
}

fn indented(code: &str) -> String {
    code.lines().map(|line| format!("\n    {line}").trim_end_matches(' ').to_owned()).collect()
}

fn unqualified(rust: &str) -> &str {
    rust.rsplit("::").next().unwrap_or(rust)
}

fn newest<'a>(types: &'a Types, name: &str) -> Option<&'a EventType> {
    types.versions(name).iter().map(|declared| &declared.ty).max_by_key(|ty| ty.label.version)
}

/// A stored version that no type declares is allowed only if it is raw or explicitly ignored.
fn check_undeclared(entry: &CatalogueEntry, types: &Types) -> Result<(), String> {
    let CatalogueEntry { name, version, .. } = entry;
    let problem = match newest(types, name) {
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
    };
    Err(problem)
}

fn check_declared(
    entry: &mut CatalogueEntry,
    declared: &Declared,
    types: &Types,
) -> Result<(), String> {
    let explain = |difference: &str| explain_difference(entry, declared, types, difference);
    let tags = check_witnesses(entry, declared).map_err(|difference| explain(&difference))?;
    let unwritable = match (&declared.upcaster, tags.loss) {
        (None, Some(loss)) => return Err(explain(&loss)),
        (None, None) => None,
        (Some(_), loss) => {
            let loss = loss.or_else(|| lost_source(entry, &declared.ty));
            loss.map(|loss| explain_unwritable(entry, &declared.ty, &loss))
        }
    };
    if let (Some(problem), Some(decider)) = (&unwritable, declared.emitted_by) {
        return Err(format!("`{decider}` cannot be used: {problem}"));
    }
    check_retractions(entry, declared, types)?;
    entry.gains_tags = tags.has_gained;
    entry.unwritable = unwritable;
    Ok(())
}

/// How the tags that a type gives differ from the stored ones.
struct TagChanges {
    /// Whether it gives tags that stored events may lack.
    has_gained: bool,
    /// The first stored tag that it no longer gives, in words.
    loss: Option<String>,
}

/// Reads each witness with the declared type. An error says how that differs from what is stored.
fn check_witnesses(entry: &CatalogueEntry, declared: &Declared) -> Result<TagChanges, String> {
    let ty = &declared.ty;
    let sources = ty.tag_sources();
    // The code of a computed tag has to be adapted to an old version's type, so only its key counts.
    let has_other_sources = match declared.upcaster {
        Some(_) => !keys_of(&entry.tag_sources).eq(keys_of(&sources)),
        None => entry.tag_sources != sources,
    };
    let mut changes = TagChanges { has_gained: has_other_sources, loss: None };
    for witness in &entry.witnesses {
        let tags =
            read_back(ty, &entry.shape, &witness.payload).map_err(|cause| cause.to_string())?;
        if let Some(lost) = witness.tags.iter().find(|tag| !tags.contains(tag)) {
            changes.loss.get_or_insert(format!(
                "the event at position {} is stored with the tag `{lost}`, and would now have \
                 {tags:?} (a renamed tag type keeps its key with `#[tag(key = {:?})]`)",
                witness.position,
                lost.key()
            ));
        }
        changes.has_gained |= witness.position >= entry.tagged_since && tags != witness.tags;
    }
    Ok(changes)
}

/// A missing `#[tag]` that no witness shows, as on an option that has always been `None`.
fn lost_source(entry: &CatalogueEntry, ty: &EventType) -> Option<String> {
    let stored_keys = || keys_of(&entry.tag_sources);
    let lost = stored_keys().find(|key| {
        let declared = ty.tagging.iter().filter(|source| source.key == *key).count();
        declared < stored_keys().filter(|stored| stored == key).count()
    })?;
    Some(format!("it lacks a `#[tag]` with the key `{lost}`"))
}

fn explain_unwritable(entry: &CatalogueEntry, ty: &EventType, loss: &str) -> String {
    format!(
        "`{}` cannot be written as `{}` version {}, because an older release would overlook the \
         event: {loss}.\nEmit the current version, or give the old one its tags:\n{}",
        ty.rust_name,
        entry.name,
        entry.version,
        indented(&entry.old_type())
    )
}

/// The message for a type that differs from its stored version, with the code that would mend it.
fn explain_difference(
    entry: &CatalogueEntry,
    declared: &Declared,
    types: &Types,
    difference: &str,
) -> String {
    let ty = &declared.ty;
    let CatalogueEntry { name, version, .. } = entry;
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
}

/// If retractions of a version are stored, every current type that it becomes must declare them.
fn check_retractions(
    entry: &CatalogueEntry,
    declared: &Declared,
    types: &Types,
) -> Result<(), String> {
    if entry.has_retractions && types.depends_on_recorded(declared) {
        return Err(format!(
            "Retractions of `{}` version {} are stored, and an upcaster of it sees `Recorded`. A \
             retraction was recorded later than its target, so the two could come out differently. \
             Use `upcast` or `split` for this version.",
            entry.name, entry.version
        ));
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
    Ok(())
}
