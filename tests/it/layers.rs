//! The framework's modules import one way only, and each type's name has one meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each may name those before it.
const ORDER: &str = "raw clock real_time random executable actor telemetry store event timeline evolution cluster log follow decision \
                     projection subscription mirror app ops console testing fuzzing";

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../framework/src")
}

/// The Rust files at or below a path.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) if path.ends_with("tests.rs") || path.extension().unwrap() != "rs" => Vec::new(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The lines of the files at or below a path, without comments and unit tests.
fn code(path: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for file in files(path) {
        let text = fs::read_to_string(file).unwrap();
        let product = text.lines().take_while(|line| *line != "#[cfg(test)]");
        lines
            .extend(product.filter(|line| !line.trim_start().starts_with("//")).map(str::to_owned));
    }
    lines
}

#[test]
fn no_module_imports_a_later_one() {
    let root = source();
    let order: Vec<_> = ORDER.split_whitespace().collect();
    let mut upwards = Vec::new();
    for (index, module) in order.iter().enumerate() {
        let folder = root.join(module);
        let mut lines = code(&if folder.exists() { folder } else { folder.with_extension("rs") });
        lines.retain(|line| {
            order[index + 1..].iter().any(|later| line.contains(&format!("crate::{later}")))
        });
        upwards.extend(lines);
    }
    // No code depends on this: it only shows two names where users look for them.
    assert_eq!(upwards, ["pub use crate::projection::{Keyed, OrRetracted};"]);
}

/// The file that a `use` line imports from, if that lies in the crate.
fn imported_file(importer: &Path, line: &str) -> Option<PathBuf> {
    let mut module = importer.with_extension("");
    if module.ends_with("mod") {
        module.pop();
    }
    let file_of = |module: &Path| {
        [module.with_extension("rs"), module.join("mod.rs")].into_iter().find(|file| file.exists())
    };
    let mut segments = line.split_once("use ")?.1.trim_end_matches(';').split("::").peekable();
    segments.peek().filter(|first| ["crate", "self", "super"].contains(first))?;
    for segment in segments {
        match segment {
            "crate" => module = source(),
            "self" => {}
            "super" => module = module.parent()?.to_owned(),
            name if file_of(&module.join(name)).is_some() => module.push(name),
            _ => break,
        }
    }
    file_of(&module)
}

#[test]
fn the_files_of_the_decision_core_and_the_embedded_store_import_in_no_circle() {
    for folder in ["decision", "store/embedded"] {
        let mut imports = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
        for file in files(&source().join(folder)) {
            let imported = code(&file).into_iter().filter_map(|line| imported_file(&file, &line));
            imports.insert(file.clone(), imported.collect());
        }
        assert!(imports.values().flatten().count() > imports.len(), "imports were found");
        // Take away files that import none of those that are left. A circle stays behind.
        loop {
            let left: BTreeSet<_> = imports.keys().cloned().collect();
            imports.retain(|_, imported| imported.iter().any(|file| left.contains(file)));
            if imports.len() == left.len() {
                break;
            }
        }
        assert_eq!(Vec::from_iter(imports.keys()), Vec::<&PathBuf>::new());
    }
}

#[test]
fn no_type_name_has_two_meanings() {
    let mut counts = BTreeMap::<String, usize>::new();
    for line in code(&source()).iter().filter(|line| !line.starts_with(' ')) {
        let mut words = line.split([' ', '<', '(', ':', ';']);
        if words.any(|word| ["struct", "enum", "trait", "type"].contains(&word)) {
            *counts.entry(words.next().unwrap().to_owned()).or_default() += 1;
        }
    }
    counts.retain(|_, count| *count > 1);
    // These are public: the typed and the `raw` form of three words, and `timeline::State`.
    assert_eq!(Vec::from_iter(counts.keys()), ["Event", "Query", "State", "Tag"]);
}
