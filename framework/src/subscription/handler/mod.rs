//! Named handlers, which keep read models outside Bailiwick.

mod format_1;
mod runner;
mod work;

use async_trait::async_trait;
use serde::Serialize;

pub(crate) use self::format_1::{old_handler_position, upgrade_handlers};
pub(crate) use self::runner::{is_in_handler_of, register_handler};
pub(crate) use self::work::HandlerWork;
use super::Batch;
use crate::error::{BoxError, Result};
use crate::event::Event;
use crate::follow::FollowerState;
use crate::raw::{Position, Query};
use crate::store::Store;

/// Receives every event of its types in log order, batch by batch, on one node at a time.
///
/// Register it with [`Builder::handler`](crate::Builder::handler). After an error or a panic it is
/// tried again, with a growing pause, for as long as it takes: no event is ever left out.
#[async_trait]
pub trait Handler: Send + 'static {
    /// The event types that it handles: one, or an enum of them.
    type Event: Event;

    /// Narrows its events, by tags for example.
    fn query(&self) -> Query {
        Query::all()
    }

    /// Deals with a batch, which is never empty.
    async fn handle(&mut self, batch: &Batch<Self::Event>) -> Result<(), BoxError>;

    /// Where to resume, asked at the start and after every failure.
    ///
    /// By default Bailiwick keeps the cursor, and after a crash a batch can come again: at least
    /// once. For exactly once, store [`Batch::position`] in the same transaction as the batch's
    /// effects, and return it here; [`Position::ZERO`] if there is none yet.
    async fn position(&mut self) -> Result<Option<Position>, BoxError> {
        Ok(None)
    }
}

/// How a handler stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HandlerStatus {
    /// Its name.
    pub name: String,
    /// It has handled its events up to here.
    pub position: Position,
    /// How many positions that is behind the head. It is zero for a retired handler.
    pub lag: u64,
    /// Why its last try failed, if it did.
    pub error: Option<String>,
    /// Whether the running releases no longer register it.
    pub is_retired: bool,
}

impl HandlerStatus {
    pub(crate) async fn all(store: &dyn Store, head: Position) -> Result<Vec<Self>> {
        let status = |(_, FollowerState::<HandlerWork> { roster, work })| Self {
            position: work.handled,
            lag: roster.lag(work.handled, head),
            error: roster.error(),
            is_retired: roster.is_retired,
            name: roster.name,
        };
        Ok(FollowerState::all(store).await?.into_iter().map(status).collect())
    }
}
