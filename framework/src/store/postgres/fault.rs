//! Telling a failure that is worth another try from one that is not.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::{DbError, SqlState};

use crate::error::Error;

/// The result of one try at a call.
pub(super) type TryResult<T> = Result<T, Fault>;

pub(super) enum Fault {
    /// The connection is gone, or leads to a server that takes no writes. Another may do better.
    Lost(Error),
    /// The server has refused, and would do so again.
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Lost(error) | Fault::Final(error) => error,
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(reply) = error.as_db_error() else { return Self::Lost(connection_error(error)) };
        let ends_session = reply.severity() == "FATAL" || reply.code().code().starts_with("57P");
        if ends_session || *reply.code() == SqlState::READ_ONLY_SQL_TRANSACTION {
            Self::Lost(server_error(reply))
        } else {
            Self::Final(server_error(reply))
        }
    }
}

/// Keeps only the reply's message, because its detail can quote stored values.
fn server_error(reply: &DbError) -> Error {
    let message = format!("PostgreSQL: {}", reply.message());
    match *reply.code() {
        SqlState::DISK_FULL => Error::store(io::Error::new(io::ErrorKind::StorageFull, message)),
        SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED => Error::Damaged(message),
        _ => Error::store(message),
    }
}

/// The client's error says only what it was doing, so its cause joins the message.
fn connection_error(error: tokio_postgres::Error) -> Error {
    let message = match error.source() {
        Some(cause) => format!("PostgreSQL: {error}: {cause}"),
        None => format!("PostgreSQL: {error}"),
    };
    Error::store(ConnectionError { message, source: error.into_source() })
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ConnectionError {
    message: String,
    source: Option<crate::BoxError>,
}
