//! Named handlers, which keep read models outside Bailiwick.

mod control;
mod format_1;
mod runner;
mod work;

use async_trait::async_trait;

pub(crate) use self::control::ask_for_reset;
pub use self::control::{HandlerControl, HandlerStatus};
pub(crate) use self::format_1::{old_handler_position, upgrade_handlers};
#[cfg(feature = "postgres")]
pub(crate) use self::runner::BACKOFF;
pub(crate) use self::runner::{ResetFn, is_in_handler_of, register_handler};
pub(crate) use self::work::HandlerWork;
use super::Batch;
use crate::error::BoxError;
use crate::event::Event;
use crate::raw::{Position, Query};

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

/// A handler whose effects can be cleared, so that it builds them again from the start of the log.
///
/// Register it with [`Builder::resettable_handler`](crate::Builder::resettable_handler). No other
/// handler can be reset, so an operator cannot have mails sent again by mistake.
#[async_trait]
pub trait Resettable: Handler {
    /// Deletes all that it has built, and its own cursor if it keeps one. After an error or a crash
    /// it is called again.
    async fn reset(&mut self) -> Result<(), BoxError>;
}
