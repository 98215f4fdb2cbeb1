//! Copying events and projections into ordinary PostgreSQL tables.
//!
//! Each table has a stream of changes and a cursor of its own. The cursor is kept beside the table and
//! moves in the same transaction, on condition that nobody else has moved it. So each change is made
//! exactly once, whichever node makes it. To the rest of the app, the mirror is a handler.
//!
//! | File | Does |
//! |---|---|
//! | `events`, `rows` | The changes to the table of events, and to that of a projection |
//! | `table`, `values` | What a change is; text and JSON as PostgreSQL takes them |
//! | `target` | All SQL |
//! | `runner` | Which node works, and what the status says |

mod events;
mod rows;
mod runner;
mod table;
mod target;
mod values;

use std::fmt;
use std::sync::Arc;

use self::runner::MirrorRunner;
use self::table::MirroredTable;
use self::target::Target;
use crate::error::Result;
use crate::follow::{Follower, Hub, Registration, Release, Starts};
use crate::log::Log;
use crate::projection::{IndexDeclaration, Projection, Projector};
use crate::raw::Query;
use crate::store::identity;
use crate::subscription::HandlerControl;

/// A copy of all events, and of chosen projections, in PostgreSQL tables with `jsonb`, for people
/// who ask their questions in SQL. Feature `postgres`.
///
/// Give it to [`Builder::mirror`](crate::Builder::mirror). It runs as a handler that is named after
/// its schema, so [`App::handler`](crate::App::handler) can wait for it and reset it.
#[must_use]
pub struct Mirror {
    url: String,
    pub(crate) schema: String,
    pub(crate) indexes: Vec<IndexDeclaration>,
    projections: Vec<MakeTable>,
}

/// Makes a projection's table, given the app's projections.
type MakeTable = fn(&Arc<Log>, &[Projector]) -> Result<MirroredTable>;

impl Mirror {
    /// A mirror in the database at a `postgres://` URL, which may be the store's own.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            schema: "mirror".into(),
            indexes: Vec::new(),
            projections: Vec::new(),
        }
    }

    /// The schema for its tables, by default `mirror`. It is created if there is none.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: schema.into(), ..self }
    }

    /// Adds a table for a projection's rows, under its `NAME`. The builder must have it too.
    pub fn projection<P: Projection>(mut self) -> Self {
        self.indexes.push(IndexDeclaration::of_changes::<P>());
        self.projections
            .push(|log, all| Ok(rows::table::<P>(log.clone(), Projector::view_reader(all)?)));
        self
    }

    /// It does not connect yet, so a database that is away keeps no app from opening.
    pub(crate) async fn register(
        self,
        hub: &Arc<Hub>,
        projectors: &[Projector],
        starts: &Starts,
    ) -> Result<(Registration, HandlerControl)> {
        let log = &hub.log;
        let mut tables = vec![events::table(hub.clone())?];
        for table in self.projections {
            tables.push(table(log, projectors)?);
        }
        let store = identity(&*log.store).await?;
        let target = Target::new(&self.url, &self.schema, &tables, store)?;
        // One node works at a time, whatever the others' code, so all count as one release.
        let follower = Follower::find(log, &self.schema, Release::declared(0), starts).await?;
        let control = HandlerControl::new(Arc::new(follower), Query::all(), true);
        Ok((MirrorRunner::register(control.clone(), target, tables), control))
    }
}

/// The URL is left out, since it can hold a password.
impl fmt::Debug for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mirror").field("schema", &self.schema).finish_non_exhaustive()
    }
}
