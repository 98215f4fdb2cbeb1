//! The check that `open` makes, against a file instead of a store.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::{fmt, fs};

use super::{diff, or_fail};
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
}

impl SchemaFile {
    /// In a test, a relative path starts at the package's directory.
    pub fn new(path: impl Into<PathBuf>, schema: Schema) -> Self {
        Self { path: path.into(), schema, samples: Vec::new() }
    }

    /// Adds sample events.
    pub fn samples<E: Event>(mut self, samples: impl IntoIterator<Item = E>) -> Self {
        self.samples
            .extend(samples.into_iter().map(|sample| Box::new(sample) as Box<dyn Appendable>));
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
        let path = self.path.display();
        let failed = |problem: &dyn fmt::Display| Error::Program(format!("{path}: {problem}"));
        let text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| failed(&error))?,
        };
        let entry = |data: &str| {
            CatalogueEntry::from_bytes(&hex::decode(data.trim()).map_err(|error| failed(&error))?)
        };
        let mut catalogue = Catalogue::default();
        catalogue.extend(
            text.lines()
                .filter_map(|line| line.strip_prefix(DATA))
                .map(entry)
                .collect::<Result<_>>()?,
        );
        let types = Types::new(self.schema)?;
        catalogue.check(&types)?;

        let witnesses =
            catalogue.entries().iter().map(|entry| entry.witnesses.len()).sum::<usize>();
        let mut position = Position(witnesses as u64 + 1);
        for sample in &self.samples {
            let mut grown = Vec::new();
            catalogue.admit(&types, &**sample, position, &mut grown)?;
            position.0 += grown.len() as u64;
            catalogue.extend(grown);
        }
        let current = types.iter().filter(|declared| declared.upcaster.is_none());
        let missing: BTreeSet<_> =
            current.flat_map(|declared| missing_samples(declared, &catalogue)).collect();
        if !missing.is_empty() {
            return Err(failed(&format_args!(
                "add samples that show{}",
                missing.into_iter().collect::<String>()
            )));
        }

        let now = render(&mut catalogue);
        if now.lines().eq(text.lines()) {
            return Ok(());
        }
        fs::write(&self.path, &now).map_err(|error| failed(&error))?;
        let readable = |text: &str| {
            text.lines()
                .filter(|line| !line.starts_with(DATA))
                .map(|line| format!("{line}\n"))
                .collect::<String>()
        };
        Err(failed(&format_args!(
            "the file has been brought up to date; commit it\n{}",
            diff(&readable(&text), &readable(&now))
        )))
    }
}

fn missing_samples(Declared { ty, .. }: &Declared, catalogue: &Catalogue) -> Vec<String> {
    let name = ty.label.name;
    let version = ty.label.version;
    let Some(entry) = catalogue.get(name, version).filter(|entry| !entry.gains_tags) else {
        return vec![format!("\n  `{name}` version {version}")];
    };
    let mut missing = Vec::new();
    for witness in &entry.witnesses {
        let probe = Probe::new(&entry.shape, &witness.payload);
        let _ = (ty.read)(&mut Source::new(name, version, Body::Probed(&probe)), &mut |_| Ok(()));
        missing.extend(probe.unseen().iter().map(|path| format!("\n  `{name}`, field {path}")));
    }
    missing
}

fn render(catalogue: &mut Catalogue) -> String {
    let mut text = HEADING.to_owned();
    for entry in catalogue.entries() {
        let _ = writeln!(text, "\n#[event(name = {:?}, version = {})]", entry.name, entry.version);
        entry.tag_sources.iter().for_each(|source| _ = writeln!(text, "#[tag({source})]"));
        text += &entry.shape.to_rust(&entry.name, "", "");
        let _ = writeln!(text, "{DATA}{}", hex::encode(to_bytes(entry)));
    }
    text
}

impl fmt::Debug for SchemaFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchemaFile").field("path", &self.path).finish_non_exhaustive()
    }
}
