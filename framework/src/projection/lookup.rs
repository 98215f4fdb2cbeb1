//! Joining events to the rows of another projection.
//!
//! Stored rows have no versions, so nobody can say what one was at an earlier event. A lookup
//! therefore folds a private copy of the other projection, in a table of the same generation.

use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::decoding::{Decoded, DecodedList, EventPlace, Events};
use super::definition::{TableNumber, TableType};
use super::feed::{EventFeed, Feed, FeedBuilder, FoldContext, SealedInput};
use super::generation_fold::{Halt, failed_at};
use super::index::Indexes;
use super::rows::Rows;
use super::table::{AnyTable, Table};
use super::{Input, Projection, ordered};
use crate::error::{BoxError, Result, guarded};
use crate::raw::Recorded;

/// Names the rows of the projection `Of` that an event needs. See [`Joined`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not say which rows of `{Of}` it looks up",
    note = "add `impl Lookup<{Of}> for {Self}`"
)]
pub trait Lookup<Of: Projection> {
    /// Their keys. It must depend on nothing but its arguments.
    fn keys(&self, recorded: &Recorded) -> impl IntoIterator<Item = Of::Key>;
}

/// An event `E` with the rows of the projection `Of` that it has looked up, as they were right after
/// that same event. Make it a projection's `Event`, and both `keys` and `step` see the rows.
///
/// `Of` need not be registered. `E` can itself be `Joined`, for a second lookup, whose keys may then
/// come from the rows of the first.
///
/// ```
/// # use bailiwick::*;
/// # use serde::{Deserialize, Serialize};
/// # #[derive(Event, Serialize, Deserialize)] struct Paid { customer: u32, cents: u64 }
/// # #[derive(Event, Serialize, Deserialize)] struct Subscribed { customer: u32, plan: String }
/// # #[derive(Default, Clone, Serialize, Deserialize)] struct Customer { plan: String }
/// # impl Projection for Customer {
/// #     const NAME: &str = "customers";
/// #     type Event = Subscribed;
/// #     type Key = u32;
/// #     fn keys(event: &Subscribed, _: &Recorded) -> impl IntoIterator<Item = u32> { [event.customer] }
/// #     fn step(&mut self, _: &u32, _: &Subscribed, _: &Recorded) -> Result<(), BoxError> { Ok(()) }
/// # }
/// impl Lookup<Customer> for Paid {
///     fn keys(&self, _: &Recorded) -> impl IntoIterator<Item = u32> {
///         [self.customer]
///     }
/// }
///
/// #[derive(Default, Clone, Serialize, Deserialize)]
/// struct Revenue { cents: u64 }
///
/// impl Projection for Revenue {
///     const NAME: &str = "revenue by plan";
///     type Event = Joined<Paid, Customer>;
///     type Key = String;
///
///     fn keys(paid: &Self::Event, _: &Recorded) -> impl IntoIterator<Item = String> {
///         paid.row().map(|customer| customer.plan.clone())
///     }
///
///     fn step(&mut self, _: &String, paid: &Self::Event, _: &Recorded) -> Result<(), BoxError> {
///         self.cents += paid.event().cents;
///         Ok(())
///     }
/// }
/// ```
pub struct Joined<E, Of: Projection> {
    events: Arc<DecodedList<E>>,
    index: usize,
    rows: SmallVec<[FoundRow<Of>; 1]>,
}

type FoundRow<P> = (<P as Projection>::Key, Option<Arc<P>>);

impl<E, Of: Projection> Joined<E, Of> {
    /// The event.
    pub fn event(&self) -> &E {
        &self.events.0[self.index].event
    }

    /// The row of the first key that was looked up. `None` if it has none, or there was no key.
    pub fn row(&self) -> Option<&Of> {
        self.rows().next()?.1
    }

    /// Each key that was looked up, in order, with its row if it has one.
    pub fn rows(&self) -> impl Iterator<Item = (&Of::Key, Option<&Of>)> {
        self.rows.iter().map(|(key, row)| (key, row.as_deref()))
    }
}

impl<E, Of: Projection> SealedInput for Joined<E, Of> {}

impl<E: Input + Lookup<Of>, Of: Projection> Input for Joined<E, Of> {
    type Stored = E::Stored;

    fn unjoined(_: E::Stored) -> Option<Self> {
        None
    }

    fn lookups(out: &mut Vec<TableType>) {
        E::lookups(out);
        out.push(TableType::of::<Of>());
    }

    fn feed(builder: &mut FeedBuilder<'_>, table: TableNumber) -> Feed<Self> {
        let events = E::feed(builder, table);
        let (copy_events, copy) = builder.next_table::<SharedState<Of>>(Indexes::none());
        Feed(Box::new(Join { table, events, copy_events, copy }))
    }
}

/// A state of the private copy. It is cloned only if it is stepped while an earlier event holds it.
#[derive(Default, Clone)]
struct SharedState<P>(Arc<P>);

impl<P: Projection> Projection for SharedState<P> {
    const NAME: &str = P::NAME;
    type Event = P::Event;
    type Key = P::Key;

    fn keys(event: &P::Event, recorded: &Recorded) -> impl IntoIterator<Item = P::Key> {
        P::keys(event, recorded)
    }

    fn step(&mut self, key: &P::Key, event: &P::Event, at: &Recorded) -> Result<(), BoxError> {
        let stepped = Arc::make_mut(&mut self.0).step(key, event, at);
        stepped.map_err(|cause| format!("in its lookup of `{}`: {cause}", P::NAME).into())
    }

    fn is_removed_by(&self, event: &P::Event) -> bool {
        self.0.is_removed_by(event)
    }
}

impl<P: Serialize> Serialize for SharedState<P> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        P::serialize(&self.0, serializer)
    }
}

impl<'de, P: Deserialize<'de>> Deserialize<'de> for SharedState<P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        P::deserialize(deserializer).map(Arc::new).map(Self)
    }
}

struct Join<E, Of: Projection> {
    /// The table that the joined events are for.
    table: TableNumber,
    events: Feed<E>,
    copy_events: Feed<Of::Event>,
    copy: Table<SharedState<Of>>,
}

#[async_trait]
impl<E: Input + Lookup<Of>, Of: Projection> EventFeed<Joined<E, Of>> for Join<E, Of> {
    async fn events(
        &mut self,
        context: &mut FoldContext<'_>,
    ) -> Result<Events<Joined<E, Of>>, Halt> {
        let own = self.events.0.events(context).await?;
        let theirs = self.copy_events.0.events(context).await?;
        self.copy.load_rows_of(&theirs, context).await?;
        let looked_up = |it: &Decoded<E>| it.event.keys(&it.recorded).into_iter().collect();
        self.copy.load(&own, looked_up, self.table, context).await?;

        let in_order = in_log_order(&theirs, &own);
        let own_table = self.table;
        let copy_table = self.copy.number;
        let mut scratch = Vec::new();
        let join = move |copy: &mut Rows<_>, joined: &mut Vec<_>, next| {
            match next {
                JoinStep::Fold(place) => {
                    let event = &theirs[place];
                    copy.step(event, &mut scratch)
                        .map_err(failed_at(copy_table, event.position()))?;
                }
                JoinStep::LookUp(place) => {
                    let event = &own[place];
                    let found = guarded(|| find(copy, event, &mut scratch));
                    let rows = found.map_err(failed_at(own_table, event.position()))?;
                    let (events, index) = own.share(place);
                    joined.push(event.with(Joined { events, index, rows }));
                }
            }
            Ok(())
        };
        Ok(self.copy.change_rows(in_order.into_iter(), Vec::new(), join, context).await?.into())
    }

    fn tables<'a>(&'a mut self, out: &mut Vec<&'a mut dyn AnyTable>) {
        self.events.0.tables(out);
        out.push(&mut self.copy);
        self.copy_events.0.tables(out);
    }
}

/// Of one event, the fold comes before the lookup.
#[derive(PartialEq, PartialOrd)]
enum JoinStep {
    /// Steps the copy with one of its events.
    Fold(EventPlace),
    /// Finds the rows of one of the events that are being joined.
    LookUp(EventPlace),
}

fn in_log_order<T, E>(theirs: &Events<T>, own: &Events<E>) -> Vec<JoinStep> {
    let folds = theirs.places().map(|place| (theirs[place].order(), JoinStep::Fold(place)));
    let lookups = own.places().map(|place| (own[place].order(), JoinStep::LookUp(place)));
    folds.merge(lookups).map(|(_, step)| step).collect()
}

fn find<E: Lookup<Of>, Of: Projection>(
    rows: &Rows<SharedState<Of>>,
    event: &Decoded<E>,
    scratch: &mut Vec<u8>,
) -> Result<SmallVec<[FoundRow<Of>; 1]>> {
    let with_row = |key| {
        ordered(&key, scratch)?;
        Ok((key, rows.state(scratch)?.map(|state| state.0.clone())))
    };
    event.event.keys(&event.recorded).into_iter().map(with_row).collect()
}
