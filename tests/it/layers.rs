//! The framework's modules import one way only.

use std::fs;
use std::path::Path;

/// Each may name those before it.
const ORDER: &str = "raw clock random worker store event timeline evolution cluster log decision \
                     projection subscription app ops console testing";

fn code(path: &Path) -> Vec<String> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap().lines().map(str::to_owned).collect(),
    }
}

#[test]
fn no_module_imports_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../framework/src");
    let order: Vec<_> = ORDER.split_whitespace().collect();
    let mut upwards = Vec::new();
    for (index, module) in order.iter().enumerate() {
        let folder = root.join(module);
        let mut lines = code(&if folder.exists() { folder } else { folder.with_extension("rs") });
        lines.retain(|line| !line.trim_start().starts_with("//"));
        lines.retain(|line| {
            order[index + 1..].iter().any(|later| line.contains(&format!("crate::{later}")))
        });
        upwards.extend(lines);
    }
    // No code depends on this: it only shows two names where users look for them.
    assert_eq!(upwards, ["pub use crate::projection::{Keyed, OrRetracted};"]);
}
