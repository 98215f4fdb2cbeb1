//! All that a projection declares, with the projections that it looks up.
//!
//! A generation has a **table** for the projection's own rows, and one for each lookup. They are
//! numbered depth first, so the projection's own is number 0.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use itertools::Itertools;

use super::comparison::RowFormat;
use super::generation::Layout;
use super::index::Indexes;
use super::{Input, Projection};
use crate::error::{Error, Result};
use crate::event::{EventSet, Selection, Types, canonical};
use crate::follow::Release;
use crate::log::Log;
use crate::raw::Query;

pub(super) type TableNumber = u8;

/// The table of the projection's own rows.
pub(super) const OWN_TABLE: TableNumber = 0;

/// A projection with its Rust type hidden.
#[derive(Clone, Copy)]
pub struct TableType {
    rust: TypeId,
    name: &'static str,
    version: u32,
    pub(super) event_type: TypeId,
    events: fn() -> EventSet,
    query: fn(&Types) -> Result<Query>,
    lookups: fn(&mut Vec<Self>),
    pub(super) fits: fn(&Layout) -> bool,
    pub(super) format: RowFormat,
}

impl TableType {
    pub(super) fn of<P: Projection>() -> Self {
        Self {
            rust: TypeId::of::<P>(),
            name: P::NAME,
            version: P::VERSION,
            event_type: TypeId::of::<<P::Event as Input>::Stored>(),
            events: EventSet::of::<<P::Event as Input>::Stored>,
            query: |types| {
                let selection = Selection::<<P::Event as Input>::Stored>::typed(P::query());
                Ok(selection.checked(types)?.query)
            },
            lookups: P::Event::lookups,
            fits: Layout::fits::<P>,
            format: RowFormat::of::<P>(),
        }
    }

    /// Adds it to `all`, and then all that it looks up. `path` has the lookups that lead to it.
    fn add_with_lookups(self, path: &[Self], all: &mut Vec<Self>) -> Result<()> {
        let is_cycle = path.iter().any(|earlier| earlier.rust == self.rust);
        let path = [path, &[self]].concat();
        if is_cycle {
            let names = path.iter().map(|table| table.name).join("` looks up `");
            return Err(Error::Program(format!(
                "lookups must not form a cycle, but the projection `{names}`; move what they need \
                 of each other to a projection that looks up neither"
            )));
        }
        if all.len() > usize::from(TableNumber::MAX) {
            let name = path[0].name;
            let most = TableNumber::MAX;
            return Err(Error::Program(format!("the projection `{name}` has over {most} lookups")));
        }
        all.push(self);
        let mut lookups = Vec::new();
        (self.lookups)(&mut lookups);
        lookups.into_iter().try_for_each(|lookup| lookup.add_with_lookups(&path, all))
    }
}

/// The event sets that a projection and its lookups read. Its own comes first.
pub(crate) fn events_of<P: Projection>() -> Vec<EventSet> {
    let mut tables = Vec::new();
    // A cycle is reported when the projection is registered.
    let _ = TableType::of::<P>().add_with_lookups(&[], &mut tables);
    tables.iter().map(|table| (table.events)()).collect()
}

pub(super) struct Definition<P: Projection> {
    /// By number, each with its checked query.
    pub tables: Vec<(TableType, Arc<Query>)>,
    /// The events of all tables.
    pub query: Arc<Query>,
    pub indexes: Indexes<P>,
}

impl<P: Projection> Definition<P> {
    pub fn new(types: &Types, indexes: Indexes<P>) -> Result<Self> {
        let mut all = Vec::new();
        TableType::of::<P>().add_with_lookups(&[], &mut all)?;
        let with_query = |table: TableType| Ok((table, Arc::new((table.query)(types)?)));
        let tables = all.into_iter().map(with_query).collect::<Result<Vec<_>>>()?;
        let query = Arc::new(Query::union(tables.iter().map(|(_, query)| &**query)));
        Ok(Self { tables, query, indexes })
    }

    /// Indexes change no row. So they count as part of the build, and the rows of a release with
    /// other indexes can stand in.
    pub async fn release(&self, log: &Log) -> Result<Release> {
        let mut digests = Vec::new();
        for (table, query) in &self.tables {
            let events = log.fingerprint(query, &(table.events)())?;
            digests.push(canonical::digest(&(table.version, events))?);
        }
        let definition = match digests[..] {
            [own] => own,
            _ => canonical::digest(&digests)?,
        };
        Release::built(definition, &format!("{} {:?}", type_name::<P>(), self.indexes.ids())).await
    }
}
