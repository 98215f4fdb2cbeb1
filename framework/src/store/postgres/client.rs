//! Calling the functions of `sql/` for one store.

use std::sync::Arc;

use deadpool::managed::Object;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Argument, Connection};
use super::fault::{Fault, Retries, TryResult, in_time};
use super::head_tracker::HeadTracker;
use super::server::Server;
use super::tables::Tables;
use crate::error::{Error, Result};
use crate::raw::Head;

/// The code with which the function `require_head` fails.
const HEAD_IS_GONE: &str = "BW001";

type ServerReply = Result<Vec<Row>, tokio_postgres::Error>;

pub(super) struct StoreClient {
    /// `None` once the store is closed.
    server: Mutex<Option<Arc<Server>>>,
    pub tables: Tables,
    pub heads: HeadTracker,
}

/// Which connection a call uses.
#[derive(Clone, Copy)]
pub(super) enum Via<'a> {
    /// Any from the readers' pool, and another if that one is lost. The call must be harmless to
    /// run twice.
    Pool,
    /// This one, which is in a transaction that sees this head.
    Transaction(&'a Connection, Head),
}

impl StoreClient {
    pub fn new(server: Arc<Server>, tables: Tables) -> Self {
        Self { server: Mutex::new(Some(server)), tables, heads: HeadTracker::new() }
    }

    pub fn server(&self) -> Result<Arc<Server>> {
        self.heads.check()?;
        self.server.lock().clone().ok_or(Error::Closed)
    }

    pub fn close(&self) {
        self.heads.stop(Error::Closed);
        self.server.lock().take();
    }

    /// Calls a function once. The request is sent when the future is first polled.
    pub async fn call_on(
        &self,
        connection: &Connection,
        known: Head,
        function: &str,
        arguments: &[Argument<'_>],
    ) -> TryResult<Vec<Row>> {
        self.accept(known, self.send(connection, known, function, arguments).await)
    }

    /// The first half of [`call_on`](Self::call_on). It has no effect on this node.
    pub async fn send(
        &self,
        connection: &Connection,
        known: Head,
        function: &str,
        arguments: &[Argument<'_>],
    ) -> ServerReply {
        let position = known.position.0 as i64;
        let time = known.time_bytes();
        let mut all: Vec<Argument<'_>> =
            vec![(&self.tables.store, Type::INT4), (&position, Type::INT8), (&time, Type::BYTEA)];
        all.extend_from_slice(arguments);
        let parameters = (1..=all.len()).map(|number| format!("${number}")).join(",");
        let sql = format!("SELECT * FROM {}.{function}({parameters})", self.tables.schema);
        connection.client.query_typed(&sql, &all).await
    }

    /// Takes in an answer. It stops the store if the server does not have the known head.
    pub fn accept(&self, known: Head, answer: ServerReply) -> TryResult<Vec<Row>> {
        answer.map_err(|error| {
            if error.code().is_some_and(|code| code.code() == HEAD_IS_GONE) {
                Fault::Final(self.heads.stop(head_is_gone(known)))
            } else {
                error.into()
            }
        })
    }

    pub async fn call(
        &self,
        via: Via<'_>,
        function: &str,
        arguments: &[Argument<'_>],
    ) -> Result<Vec<Row>> {
        match via {
            Via::Pool => Ok(self.call_pooled(self.heads.head(), function, arguments).await?.rows),
            Via::Transaction(connection, known) => {
                Ok(in_time(self.call_on(connection, known, function, arguments)).await?)
            }
        }
    }

    /// Calls a function as [`Via::Pool`] says.
    pub async fn call_pooled(
        &self,
        known: Head,
        function: &str,
        arguments: &[Argument<'_>],
    ) -> Result<PooledAnswer> {
        let mut retries = Retries::default();
        let mut was_repeated = false;
        loop {
            let server = self.server()?;
            let mut used = None;
            let attempt = async {
                let connection = used.insert(server.read_connection().await?);
                self.call_on(connection, known, function, arguments).await
            };
            let fault = match in_time(attempt).await {
                Ok(rows) => return Ok(PooledAnswer { rows, was_repeated }),
                Err(fault) => fault,
            };
            was_repeated = true;
            if let Fault::Lost(_) = fault {
                drop(used.take().map(Object::take));
                server.close_idle_connections();
            }
            retries.pause_after(fault).await?;
        }
    }

    /// Asks the server for the head.
    pub async fn advance(&self) -> Result<Head> {
        let known = self.heads.head();
        let answer = self.call_pooled(known, "advance", &[]).await?;
        self.heads.advance(known, &answer.rows)
    }
}

pub(super) struct PooledAnswer {
    pub rows: Vec<Row>,
    /// Whether an earlier try may have run too.
    pub was_repeated: bool,
}

fn head_is_gone(known: Head) -> Error {
    Error::Damaged(format!(
        "the database no longer has the event at position {}, which this node has seen: it has been \
         restored, or has failed over to a standby that was behind. This node has stopped, and will go \
         on from what is left when it is started again",
        known.position
    ))
}
