//! Telling a failure that is worth another try from one that is not.

use std::error::Error as _;
use std::io;
use std::time::{Duration, Instant};

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::error::Error;
use crate::real_time;

/// How long one try may take before its connection is given up for dead. It is above the
/// `lock_timeout` of the functions.
const TRY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a call goes on trying while the server cannot be reached. It covers a usual failover.
const RETRY_FOR: Duration = Duration::from_secs(15);
/// The pause between tries grows with the time that a call has been failing, up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The result of one try at a call.
pub(crate) type TryResult<T> = Result<T, Fault>;

pub(crate) enum Fault {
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
        if is_passing(reply) {
            Self::Lost(server_error(reply))
        } else {
            Self::Final(server_error(reply))
        }
    }
}

/// Whether another try, on another connection, may go better.
fn is_passing(reply: &DbError) -> bool {
    // `severity` is translated, and this is not.
    let ends_session = matches!(reply.parsed_severity(), Some(Severity::Fatal | Severity::Panic));
    // A pooler reports a lost server in class 08. Class 40 is a conflict, and 57P a shutdown.
    let classes = ["08", "40", "57P"];
    ends_session
        || classes.iter().any(|class| reply.code().code().starts_with(class))
        || *reply.code() == SqlState::READ_ONLY_SQL_TRANSACTION
        || *reply.code() == SqlState::LOCK_NOT_AVAILABLE
}

/// Gives a try up after [`TRY_TIMEOUT`].
pub(super) async fn in_time<T>(attempt: impl Future<Output = TryResult<T>>) -> TryResult<T> {
    real_time::timeout(TRY_TIMEOUT, attempt).await.unwrap_or_else(|_| {
        Err(Fault::Lost(Error::store(format!("PostgreSQL has not answered for {TRY_TIMEOUT:?}"))))
    })
}

/// Counts how long a call has been failing.
#[derive(Default)]
pub(super) struct Retries {
    first_failure: Option<Instant>,
}

impl Retries {
    /// Pauses before another try, or returns the error if none is worth it.
    pub async fn pause_after(&mut self, fault: Fault) -> Result<(), Error> {
        let failing = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        match fault {
            Fault::Lost(error) if failing < RETRY_FOR => {
                tracing::debug!(%error, "trying again");
                real_time::sleep((failing / 4).min(LONGEST_PAUSE)).await;
                Ok(())
            }
            fault => Err(fault.into()),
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
