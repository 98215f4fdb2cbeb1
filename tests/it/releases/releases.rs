//! A release: one choice of upcaster, projections and followers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bailiwick::{App, Builder, Start};

use super::domain::Reading;
use super::followers::{Begin, Code, Follower, Inbox, Role};
use super::projections::Variant;

#[derive(Debug, Clone, Default)]
pub struct Release {
    pub reading: Reading,
    /// By family.
    pub projections: BTreeMap<&'static str, &'static Variant>,
    pub followers: BTreeMap<Role, Follower>,
}

/// One way in which a release differs from the one before.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    Upcaster(Reading),
    Projection(&'static Variant),
    NoProjection(&'static str),
    Follower(Follower),
    NoFollower(Role),
}

impl Release {
    pub fn with(mut self, changes: &[Change]) -> Self {
        for change in changes {
            match *change {
                Change::Upcaster(reading) => self.reading = reading,
                Change::Projection(variant) => {
                    _ = self.projections.insert(variant.family(), variant);
                }
                Change::NoProjection(family) => _ = self.projections.remove(family),
                Change::Follower(follower) => _ = self.followers.insert(follower.role, follower),
                Change::NoFollower(role) => _ = self.followers.remove(&role),
            }
        }
        self
    }

    /// The same release, mended after it was refused for not saying where a follower starts.
    pub fn with_every_start_said(mut self) -> Self {
        for follower in self.followers.values_mut() {
            if follower.begin == Begin::Unsaid {
                follower.begin = Begin::Beginning;
            }
        }
        self
    }

    pub fn code(&self, role: Role) -> Option<Code> {
        Some(Code { reading: self.reading, follower: *self.followers.get(&role)? })
    }

    pub fn builder(&self, inbox: &Arc<Inbox>) -> Builder {
        let mut builder = App::builder().schema(self.reading.schema());
        for variant in self.projections.values() {
            builder = (variant.register)(builder);
            builder = start(builder, variant.fold.name, variant.fold.former_name, Begin::Unsaid);
        }
        for follower in self.followers.values() {
            builder = follower.register(builder, self.reading, inbox);
            builder = start(builder, follower.name(), follower.former_name(), follower.begin);
        }
        builder
    }
}

fn start(
    mut builder: Builder,
    name: &'static str,
    former_name: Option<&'static str>,
    begin: Begin,
) -> Builder {
    if let Some(former_name) = former_name {
        builder = builder.start(name, Start::Formerly(former_name));
    }
    match begin {
        Begin::Unsaid => builder,
        Begin::Beginning => builder.start(name, Start::Beginning),
        Begin::Now => builder.start(name, Start::Now),
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upcaster(reading) => write!(f, "`Moved` is {reading:?}"),
            Self::Projection(variant) => write!(f, "`{}` {}", variant.family(), variant.label),
            Self::NoProjection(family) => write!(f, "no `{family}`"),
            Self::Follower(follower) => write!(f, "{follower}"),
            Self::NoFollower(role) => write!(f, "no `{}`", role.name(false)),
        }
    }
}
