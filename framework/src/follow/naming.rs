//! From a follower's name to its permanent id, and where a new follower starts.
//!
//! The id is the name that the follower was first stored under. A later name is stored as an alias,
//! for ever, so that old and new releases reach the same work.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::{Space, StateKey, Store};

/// Where a follower starts if the store has no cursor for it. See
/// [`Builder::start`](crate::Builder::start).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// It gets all of history.
    Beginning,
    /// It leaves out the events that are stored when it is first opened.
    Now,
    /// It has been renamed, and goes on with the cursor and the work of this name.
    Formerly(&'static str),
}

/// What follows the log. Each kind has names of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FollowerKind {
    /// A projection.
    Projection = 0,
    /// A handler.
    Handler = 1,
    /// A group, a reaction or a timer.
    Group = 2,
}

impl FollowerKind {
    pub(crate) const ALL: [Self; 3] = [Self::Projection, Self::Handler, Self::Group];

    fn word(self) -> &'static str {
        match self {
            Self::Projection => "projection",
            Self::Handler => "handler",
            Self::Group => "group",
        }
    }

    /// Where a space has its entries for this kind.
    pub(crate) fn prefix(self, space: Space) -> StateKey {
        space.key().bytes([self as u8])
    }
}

impl fmt::Display for FollowerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

impl FromStr for FollowerKind {
    type Err = Error;

    /// Reads what `Display` writes. A reaction and a timer are groups.
    fn from_str(text: &str) -> Result<Self> {
        let word = if matches!(text, "reaction" | "timer") { "group" } else { text };
        Self::ALL.into_iter().find(|kind| kind.word() == word).ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is no kind of follower; give projection, handler, group, reaction or timer"
            ))
        })
    }
}

/// All that a program says of where one follower starts.
#[derive(Debug, Clone, Default)]
pub(crate) struct Starts(pub Vec<Start>);

impl Starts {
    pub fn former_names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter_map(|start| match start {
            Start::Formerly(name) => Some(*name),
            _ => None,
        })
    }

    pub fn has(&self, start: Start) -> bool {
        self.0.contains(&start)
    }

    /// The error for a new follower that would act on history without having said so.
    pub fn missing(&self, kind: FollowerKind, name: &str) -> Error {
        let unknown: String =
            self.former_names().map(|former| format!(", nor for `{former}`")).collect();
        Error::Program(format!(
            "there is no cursor for the {kind} `{name}`{unknown}, and it would act on events that \
             are already stored. Tell the builder where it starts:\n    \
             .start({name:?}, Start::Formerly(\"old name\")) // it has been renamed\n    \
             .start({name:?}, Start::Now) // it is new, and leaves those events out\n    \
             .start({name:?}, Start::Beginning) // it is new, and acts on them all"
        ))
    }
}

/// What a follower is stored under.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FollowerId {
    pub kind: FollowerKind,
    pub first_name: String,
}

impl FollowerId {
    pub fn new(kind: FollowerKind, first_name: &str) -> Self {
        Self { kind, first_name: first_name.to_owned() }
    }

    /// The id whose document has this key.
    pub fn of_key(key: &StateKey) -> Result<Self> {
        let malformed = || Error::Damaged("the key of a follower is malformed".into());
        let [_space, kind, name @ ..] = &key.0[..] else { return Err(malformed()) };
        let kind = *FollowerKind::ALL.get(usize::from(*kind)).ok_or_else(malformed)?;
        Ok(Self::new(kind, str::from_utf8(name).map_err(|_| malformed())?))
    }

    /// The id that a name stands for. A name that has no alias stands for itself.
    pub async fn of_name(store: &dyn Store, kind: FollowerKind, name: &str) -> Result<Self> {
        let alias = store.get_one(kind.prefix(Space::Alias).bytes(name)).await?;
        Ok(Self::new(kind, alias.as_deref().map_or(Ok(name), from_bytes)?))
    }

    /// The entry that makes `name` stand for this id, unless it does so anyway.
    pub fn alias(&self, name: &str) -> Option<(StateKey, Option<Bytes>)> {
        let key = self.kind.prefix(Space::Alias).bytes(name);
        (name != self.first_name).then(|| (key, Some(to_bytes(&self.first_name))))
    }

    pub fn key(&self) -> StateKey {
        self.kind.prefix(Space::Follower).bytes(&self.first_name)
    }

    /// All that it stores besides its document lies under this.
    pub fn data_prefix(&self) -> StateKey {
        match self.kind {
            FollowerKind::Projection => Space::Row.key().part(&self.first_name),
            kind => kind.prefix(Space::Job).part(&self.first_name),
        }
    }
}
