//! The followers in a schema file, and the check that a new one says where it starts.

use std::collections::BTreeSet;

use crate::app::Declarations;
use crate::error::Result;
use crate::event::{Declared, EventSet, Types};
use crate::evolution::Catalogue;
use crate::follow::{FollowerKind, Start};

const HEADING: &str = "// The followers that may have a cursor:";
const FOLLOWER: &str = "// follower: ";

/// Each follower as its line has it. `None` while the file has never been given an app.
pub(super) struct FollowerList(Option<BTreeSet<String>>);

fn entry(kind: FollowerKind, name: &str) -> String {
    format!("{kind} {name:?}")
}

impl FollowerList {
    pub fn parse(text: &str) -> Self {
        let entries = text.lines().filter_map(|line| line.strip_prefix(FOLLOWER));
        let has_list = text.lines().any(|line| line == HEADING);
        Self(has_list.then(|| entries.map(str::to_owned).collect()))
    }

    /// Adds an app's followers. It fails for a new one that a store with these types would refuse.
    pub fn add(&mut self, app: &Declarations, stored: &Catalogue, types: &Types) -> Result<()> {
        app.check()?;
        // The followers of a file's first list are taken to be running already.
        let is_first_list = self.0.is_none();
        let known = self.0.get_or_insert_default();
        for follower in app.followers.iter().filter(|it| it.kind != FollowerKind::Projection) {
            let is_known = |name: &str| known.contains(&entry(follower.kind, name));
            let starts = app.starts_of(follower);
            let has_start = is_known(&follower.name)
                || starts.former_names().any(is_known)
                || starts.has(Start::Beginning)
                || starts.has(Start::Now);
            let has_history = follower.events.iter().any(|set| has_history(set, stored, types));
            if !is_first_list && !has_start && has_history {
                return Err(starts.missing(follower.kind, &follower.name));
            }
            known.insert(entry(follower.kind, &follower.name));
        }
        Ok(())
    }

    pub fn render(&self) -> String {
        let Some(entries) = &self.0 else { return String::new() };
        let lines: String = entries.iter().map(|entry| format!("{FOLLOWER}{entry}\n")).collect();
        format!("\n{HEADING}\n{lines}")
    }
}

/// Whether a stored type is in the set, or is upcast to one that is.
fn has_history(set: &EventSet, stored: &Catalogue, types: &Types) -> bool {
    let is_stored = |it: &&Declared| stored.get(it.ty.label.name, it.ty.label.version).is_some();
    let mut readable =
        types.iter().filter(is_stored).flat_map(|it| types.successors(it).into_iter().chain([it]));
    readable.any(|it| set.types.iter().any(|ty| ty.is(it.ty.label.name, it.ty.label.version)))
}
