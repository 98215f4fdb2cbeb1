//! Where a table's events come from: straight from the log, or joined to the rows of other tables.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Projection;
use super::decoding::{Events, SharedStretch};
use super::definition::{Definition, TableNumber, TableType};
use super::generation::{Checkpoint, GenerationKeys, Layout};
use super::generation_fold::{Halt, failed_at};
use super::index::Indexes;
use super::manifest::Failure;
use super::table::{AnyTable, Table};
use crate::actor::Offloader;
use crate::event::{Event, Types};
use crate::raw::Query;
use crate::store::{Document, Store};

/// What a projection can fold: any [`Event`], or one that is [`Joined`](crate::Joined) to rows.
///
/// This trait is sealed: derive [`Event`] instead of implementing it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event",
    note = "add `#[derive(Event, Serialize, Deserialize)]` to it"
)]
pub trait Input: SealedInput + Sized + Send + Sync + 'static {
    /// The events as the log has them.
    #[doc(hidden)]
    type Stored: Event;

    /// `None` if it needs lookups.
    #[doc(hidden)]
    fn unjoined(stored: Self::Stored) -> Option<Self>;

    /// Lists the projections that it looks up directly.
    #[doc(hidden)]
    fn lookups(out: &mut Vec<TableType>);

    /// Makes the feed of a table. It takes a table for each of its lookups, in their order.
    #[doc(hidden)]
    fn feed(builder: &mut FeedBuilder<'_>, table: TableNumber) -> Feed<Self>;
}

/// Only this crate can name this trait, and so only it can implement [`Input`].
pub trait SealedInput {}

impl<E: Event> SealedInput for E {}

impl<E: Event> Input for E {
    type Stored = Self;

    #[inline]
    fn unjoined(stored: Self) -> Option<Self> {
        Some(stored)
    }

    fn lookups(_: &mut Vec<TableType>) {}

    fn feed(builder: &mut FeedBuilder<'_>, table: TableNumber) -> Feed<Self> {
        let query = builder.tables[usize::from(table)].1.clone();
        let offloader = (builder.offloader)();
        Feed(Box::new(LogFeed { table, query, offloader, event: PhantomData }))
    }
}

pub struct Feed<E>(pub(super) Box<dyn EventFeed<E>>);

#[async_trait]
pub(super) trait EventFeed<E>: Send + Sync {
    /// The events of the context's stretch, in order.
    async fn events(&mut self, context: &mut FoldContext<'_>) -> Result<Events<E>, Halt>;

    /// Its query, if the table can decode the stretch for itself because no other wants those events.
    fn unshared_query(&self, _context: &FoldContext<'_>) -> Option<Arc<Query>> {
        None
    }

    /// Lists the tables of its lookups.
    fn tables<'a>(&'a mut self, _out: &mut Vec<&'a mut dyn AnyTable>) {}
}

/// One stretch on its way through the tables of a generation.
pub(super) struct FoldContext<'a> {
    pub types: &'a Arc<Types>,
    pub stretch: &'a SharedStretch,
    pub skips: &'a [Failure],
    /// Where the rows are that are not in memory, and the checkpoint that they go with.
    pub stored: Option<(&'a dyn Store, &'a Document<Checkpoint>)>,
    pub spent: FoldWork,
}

/// What a stretch has taken. The times are those of work, without the waits for a thread.
#[derive(Default, Clone, Copy)]
pub(super) struct FoldWork {
    pub events: u64,
    /// Decoding counts here even if another fold has done it.
    pub busy: Duration,
    pub loading: Duration,
}

/// Makes the tables of a generation, with their feeds.
pub struct FeedBuilder<'a> {
    tables: &'a [(TableType, Arc<Query>)],
    keys: &'a GenerationKeys,
    layouts: std::iter::Enumerate<std::vec::IntoIter<Layout>>,
    offloader: fn() -> Offloader,
}

impl FeedBuilder<'_> {
    /// A projection's own table and its feed, given a layout for each table.
    pub(super) fn build<P: Projection>(
        definition: &Definition<P>,
        keys: &GenerationKeys,
        layouts: Vec<Layout>,
        offloader: fn() -> Offloader,
    ) -> (Feed<P::Event>, Table<P>) {
        let layouts = layouts.into_iter().enumerate();
        let mut builder = FeedBuilder { tables: &definition.tables, keys, layouts, offloader };
        builder.next_table(definition.indexes.clone())
    }

    pub(super) fn next_table<P: Projection>(
        &mut self,
        indexes: Indexes<P>,
    ) -> (Feed<P::Event>, Table<P>) {
        let (number, layout) = self.layouts.next().expect("each table has a layout");
        let number = number as TableNumber;
        let table = Table::new(number, self.keys.clone(), layout, indexes, self.offloader);
        (P::Event::feed(self, number), table)
    }
}

struct LogFeed<E> {
    table: TableNumber,
    query: Arc<Query>,
    offloader: Offloader,
    event: PhantomData<E>,
}

#[async_trait]
impl<E: Event> EventFeed<E> for LogFeed<E> {
    async fn events(&mut self, context: &mut FoldContext<'_>) -> Result<Events<E>, Halt> {
        let own_skips = context.skips.iter().filter(|skip| skip.table == self.table);
        let skipped: Vec<_> = own_skips.map(|skip| skip.position).collect();
        let decoded =
            context.stretch.decode(context.types, &self.query, &mut self.offloader).await?;
        let mut failures = decoded.failures.into_iter();
        if let Some((position, error)) = failures.find(|(at, _)| !skipped.contains(at)) {
            return Err(failed_at(self.table, position)(error));
        }
        let events = skipped.into_iter().fold(decoded.events, Events::without);
        context.spent.events += events.len() as u64;
        context.spent.busy += decoded.time;
        Ok(events)
    }

    fn unshared_query(&self, context: &FoldContext<'_>) -> Option<Arc<Query>> {
        let is_shared = context.stretch.0.iter().any(|(page, _)| page.has_several_readers::<E>());
        (!is_shared && context.skips.is_empty()).then(|| self.query.clone())
    }
}
