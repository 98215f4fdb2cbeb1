//! The check that `open` makes, against a file instead of a store.
//!
//! The file is a catalogue. Each entry is written as Rust source, for whoever reviews a change, and
//! then as one line of hex. Only the hex is read back.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::follower_list::FollowerList;
use super::{diff, or_fail};
use crate::app::{Builder, Declarations};
use crate::error::{Error, Result};
use crate::event::shape::Probe;
use crate::event::{Appendable, Body, Declared, Event, Schema, Source, Types};
use crate::evolution::{Catalogue, CatalogueEntry};
use crate::raw::Position;
use crate::raw::record::to_bytes;

const HEADING: &str = "// The event types that may be in a store. A test writes this file: commit it, and do not edit it.\n";
const DATA: &str = "// data: ";

/// Holds your event types against a committed file, so that CI refuses what `open` would refuse.
///
/// Shapes are learned from values, so give samples that together show every current type, every
/// variant inside it, and something in every option and collection. The check says which are
/// missing. The file remembers them, and old versions need none.
///
/// ```no_run
/// # use bailiwick::{testing::SchemaFile, *};
/// # #[derive(Event, serde::Serialize, serde::Deserialize)] struct Hired { name: Option<String> }
/// SchemaFile::new("events.schema", Schema::new().events::<Hired>())
///     .samples([Hired { name: Some("a".into()) }])
///     .check();
/// ```
#[must_use = "call `check`"]
pub struct SchemaFile {
    path: PathBuf,
    schema: Schema,
    samples: Vec<Box<dyn Appendable>>,
    app: Option<Declarations>,
}

impl SchemaFile {
    /// In a test, a relative path starts at the package's directory.
    pub fn new(path: impl Into<PathBuf>, schema: Schema) -> Self {
        Self { path: path.into(), schema, samples: Vec::new(), app: None }
    }

    /// Checks an app's event types, and also records its followers. A new handler, group, reaction
    /// or timer over recorded types must then say [where it starts](Builder::start).
    pub fn for_app(path: impl Into<PathBuf>, app: Builder) -> Self {
        Self { app: Some(app.declarations), ..Self::new(path, app.schema) }
    }

    /// Adds sample events.
    pub fn samples<E: Event>(mut self, samples: impl IntoIterator<Item = E>) -> Self {
        for sample in samples {
            self.samples.push(Box::new(sample));
        }
        self
    }

    /// Panics if the types would misread or overlook what the file records, or a sample is missing.
    ///
    /// After a safe change, such as a new type or version, it extends the file and panics once, so
    /// that a file which has not been committed fails in CI.
    #[track_caller]
    pub fn check(self) {
        or_fail(self.run());
    }

    fn run(self) -> Result<()> {
        let Self { path, schema, samples, app } = self;
        let old_text = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) => return Err(Error::file(&path, error)),
        };
        let mut catalogue = parse(&old_text, &path)?;
        let types = Types::new(schema)?;
        catalogue.check(&types)?;
        let mut followers = FollowerList::parse(&old_text);
        if let Some(app) = &app {
            followers.add(app, &catalogue, &types)?;
        }
        admit_samples(&mut catalogue, &types, &samples)?;
        require_samples(&catalogue, &types, &path)?;

        let new_text = render(&mut catalogue) + &followers.render();
        // Lines are compared, because a checkout may have changed the line endings.
        if new_text.lines().eq(old_text.lines()) {
            return Ok(());
        }
        fs::write(&path, &new_text).map_err(|error| Error::file(&path, error))?;
        let changes = diff(&without_data(&old_text), &without_data(&new_text));
        Err(failure(&path, format!("the file has been brought up to date; commit it\n{changes}")))
    }
}

fn failure(path: &Path, problem: impl fmt::Display) -> Error {
    Error::Program(format!("{}: {problem}", path.display()))
}

fn parse(text: &str, path: &Path) -> Result<Catalogue> {
    let mut entries = Vec::new();
    for data in text.lines().filter_map(|line| line.strip_prefix(DATA)) {
        let bytes = hex::decode(data.trim()).map_err(|error| failure(path, error))?;
        entries.push(CatalogueEntry::from_bytes(&bytes)?);
    }
    let mut catalogue = Catalogue::default();
    catalogue.extend(entries);
    Ok(catalogue)
}

/// Extends the catalogue as if the samples were appended to a log that holds only its witnesses.
fn admit_samples(
    catalogue: &mut Catalogue,
    types: &Types,
    samples: &[Box<dyn Appendable>],
) -> Result<()> {
    let witnesses: usize = catalogue.entries().iter().map(|entry| entry.witnesses.len()).sum();
    let mut position = Position(witnesses as u64 + 1);
    for sample in samples {
        let mut grown = Vec::new();
        catalogue.admit(types, &**sample, position, &mut grown)?;
        // A sample that shows nothing new takes no position, so it cannot change the file.
        position.0 += grown.len() as u64;
        catalogue.extend(grown);
    }
    Ok(())
}

/// Fails if some part of a current type has been shown by no witness.
fn require_samples(catalogue: &Catalogue, types: &Types, path: &Path) -> Result<()> {
    let current = types.iter().filter(|declared| declared.upcaster.is_none());
    let missing: BTreeSet<_> =
        current.flat_map(|declared| missing_samples(declared, catalogue)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list: String = missing.into_iter().collect();
    Err(failure(path, format!("add samples that show{list}")))
}

/// The text without its lines of hex, which would only clutter a diff.
fn without_data(text: &str) -> String {
    let readable = text.lines().filter(|line| !line.starts_with(DATA));
    readable.map(|line| format!("{line}\n")).collect()
}

/// One indented line for each part of a type that no witness has shown.
fn missing_samples(Declared { ty, .. }: &Declared, catalogue: &Catalogue) -> Vec<String> {
    let name = ty.label.name;
    let version = ty.label.version;
    let Some(entry) = catalogue.get(name, version).filter(|entry| !entry.gains_tags) else {
        return vec![format!("\n  `{name}` version {version}")];
    };
    let mut missing = Vec::new();
    for witness in &entry.witnesses {
        let probe = Probe::new(&entry.shape, &witness.payload);
        // Only the paths that the probe notes matter here. The check has reported any misreading.
        let _ = (ty.read)(&mut Source::new(name, version, Body::Probed(&probe)), &mut |_| Ok(()));
        missing.extend(probe.unseen().iter().map(|path| format!("\n  `{name}`, field {path}")));
    }
    missing
}

fn render(catalogue: &mut Catalogue) -> String {
    let mut text = HEADING.to_owned();
    for entry in catalogue.entries() {
        text += &format!("\n#[event(name = {:?}, version = {})]\n", entry.name, entry.version);
        for source in &entry.tag_sources {
            text += &format!("#[tag({source})]\n");
        }
        text += &entry.shape.to_rust(&entry.name);
        text += &format!("{DATA}{}\n", hex::encode(to_bytes(entry)));
    }
    text
}

impl fmt::Debug for SchemaFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchemaFile").field("path", &self.path).finish_non_exhaustive()
    }
}
