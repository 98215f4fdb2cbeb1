//! What can go wrong.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::limit::Limit;
use crate::raw::Position;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of your own, from a projection or a handler.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failure that is not a decider's refusal.
///
/// [`kind`](Self::kind) says who can do something about it. Where it has a cause, such as an
/// [`io::Error`], [`source`](std::error::Error::source) gives that.
///
/// `Debug` prints the message too, so that it stays readable when `main` returns it.
#[derive(Clone)]
#[non_exhaustive]
pub enum Error {
    /// The input is past a stated limit.
    Limit {
        /// The limit that was passed.
        limit: Limit,
        /// The size that was asked for.
        actual: usize,
    },
    /// An argument makes no sense.
    Invalid(String),
    /// The program is at fault: its builder, or one of its trait implementations.
    Program(String),
    /// This user has already used the idempotency key for a command that differs, and that one has
    /// taken effect. Look at it before you send this one under a new key.
    #[non_exhaustive]
    KeyReused {
        /// The position of the first command's receipt: that of its last event, if it has any.
        position: Position,
        /// How many events it has stored.
        events: usize,
    },
    /// Your code panicked: a decider, a fold, an upcaster or a serde implementation.
    Panicked(String),
    /// A value could not be read back after storing, so it was not stored.
    Unstorable {
        /// The event type or projection.
        name: String,
        /// The field, the cause and a way out.
        problem: String,
    },
    /// A stored event cannot be decoded by the running code.
    Unreadable {
        /// Where the event is.
        position: Position,
        /// Its type and the cause.
        problem: String,
    },
    /// The declared event types would misread or overlook stored events, or contradict each other.
    Schema(String),
    /// Another app, in this process or another, has the directory open.
    InUse(PathBuf),
    /// The store has a format that this release does not know. It was left untouched.
    Format {
        /// The store's format version.
        found: String,
        /// The newest format version that this release reads.
        supported: u32,
    },
    /// Stored data is missing or malformed.
    Damaged(String),
    /// The disk or the database failed. A full disk is an [`io::Error`] on either store.
    Store(Arc<dyn std::error::Error + Send + Sync>),
    /// A path that you gave cannot be used: a backup, a certificate, or a store's directory.
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        source: Arc<io::Error>,
    },
    /// The system's clock cannot be believed, or is behind the log.
    Clock(String),
    /// A projection has failed on an event, and waits for an operator to retry or skip it.
    Stopped {
        /// The projection.
        name: String,
        /// The event that it failed on.
        position: Position,
        /// How it failed.
        cause: String,
    },
    /// A projection has no states that can answer this read until its rebuild ends.
    Rebuilding {
        /// The projection.
        name: String,
        /// How far the rebuild has come.
        position: Position,
        /// How far it must go.
        head: Position,
    },
    /// A projection or a handler did not reach a position within the caller's time-out.
    TimedOut {
        /// The projection or the handler.
        name: String,
        /// Where it is.
        position: Position,
        /// What the reader waited for.
        wanted: Position,
    },
    /// A handler or a mirror did not reach a position in time, because it is failing or paused.
    #[non_exhaustive]
    HeldUp {
        /// The handler.
        name: String,
        /// Where it is.
        position: Position,
        /// Why it has not come further.
        cause: String,
    },
    /// Folding a projection again gave other states.
    Differs {
        /// The projection.
        name: String,
        /// The first key that differs, as JSON.
        key: String,
    },
    /// These did not stop in time at shutdown, and were cut short. The store is closed all the same.
    Stuck(Vec<String>),
    /// The app has been shut down.
    Closed,
}

/// Who can do something about an [`Error`]. A service can choose its status code by this.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The caller's mistake. The same call will fail again.
    Input,
    /// The store or its surroundings are busy, away or failing. The same call can succeed later,
    /// though an operator may first have to act: to free disk space, say.
    Transient,
    /// A fault of the program, such as a panic or an undeclared event. It takes a new release.
    Program,
    /// Stored data is missing or malformed. It takes a repair or a backup.
    Damaged,
}

impl Error {
    /// Who can do something about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Limit { .. } | Self::Invalid(_) | Self::KeyReused { .. } => ErrorKind::Input,
            Self::File { source, .. } if is_wrong_path(source) => ErrorKind::Input,
            Self::File { .. }
            | Self::Store(_)
            | Self::Clock(_)
            | Self::InUse(_)
            | Self::Rebuilding { .. }
            | Self::TimedOut { .. }
            | Self::HeldUp { .. }
            | Self::Stuck(_)
            | Self::Closed => ErrorKind::Transient,
            Self::Program(_)
            | Self::Panicked(_)
            | Self::Unstorable { .. }
            | Self::Unreadable { .. }
            | Self::Schema(_)
            | Self::Format { .. }
            | Self::Stopped { .. }
            | Self::Differs { .. } => ErrorKind::Program,
            Self::Damaged(_) => ErrorKind::Damaged,
        }
    }

    pub(crate) fn store(cause: impl Into<BoxError>) -> Self {
        Self::Store(cause.into().into())
    }

    pub(crate) fn file(path: &Path, cause: io::Error) -> Self {
        Self::File { path: path.to_owned(), source: Arc::new(cause) }
    }

    pub(crate) fn panicked(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::Panicked(text.unwrap_or("no message").to_owned())
    }
}

fn is_wrong_path(error: &io::Error) -> bool {
    use io::ErrorKind::{
        AlreadyExists, InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound,
        PermissionDenied,
    };
    matches!(
        error.kind(),
        NotFound
            | AlreadyExists
            | PermissionDenied
            | IsADirectory
            | NotADirectory
            | InvalidInput
            | InvalidFilename
    )
}

// thiserror would give the `Arc` as the source, which no caller could downcast to `io::Error`.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Store(source) => Some(&**source),
            Self::File { source, .. } => Some(&**source),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limit { limit, actual } => {
                write!(f, "{limit}: {actual} is above the limit of {}", limit.max())
            }
            Self::Invalid(message) | Self::Program(message) | Self::Schema(message) => {
                f.write_str(message)
            }
            Self::KeyReused { position, events } => {
                f.write_str("the idempotency key was already used for another command, which ")?;
                match events {
                    0 => write!(f, "succeeded without events at position {position}"),
                    1 => write!(f, "stored the event at position {position}"),
                    _ => write!(f, "stored {events} events, up to position {position}"),
                }
            }
            Self::Panicked(message) => write!(f, "panicked: {message}"),
            Self::Unstorable { name, problem } => write!(f, "`{name}` cannot be stored: {problem}"),
            Self::Unreadable { position, problem } => {
                write!(f, "the event at position {position} cannot be read: {problem}")
            }
            Self::InUse(directory) => write!(
                f,
                "the store in {} is already open; only one app can use a directory at a time",
                directory.display()
            ),
            Self::Format { found, supported } => {
                write!(f, "the store has format {found}, and this release reads format {supported}")
            }
            Self::Clock(problem) => write!(f, "the system's clock is in doubt: {problem}"),
            Self::Damaged(damage) => write!(f, "the store is damaged: {damage}"),
            Self::Store(source) => write!(f, "the store failed: {source}"),
            Self::File { path, source } => write!(f, "cannot use {}: {source}", path.display()),
            Self::Stopped { name, position, cause } => {
                write!(f, "the projection `{name}` has stopped at position {position}: {cause}")
            }
            Self::Rebuilding { name, position, head } => write!(
                f,
                "the projection `{name}` is rebuilding, and has reached position {position} of {head}"
            ),
            Self::TimedOut { name, position, wanted } => {
                write!(f, "`{name}` is at position {position}, and did not reach {wanted} in time")
            }
            Self::HeldUp { name, position, cause } => {
                write!(f, "the handler `{name}` is held up at position {position}: {cause}")
            }
            Self::Differs { name, key } => write!(
                f,
                "the projection `{name}` differs from a fresh fold, first at the key {key}"
            ),
            Self::Stuck(names) => write!(f, "did not stop in time: {}", names.join(", ")),
            Self::Closed => f.write_str("the app has been shut down"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Runs users' code, turning a panic into an error. The caller discards whatever `run` changed.
#[inline]
pub(crate) fn guarded<T>(run: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| Err(Error::panicked(&*payload)))
}

/// Drops a value of the user's, whose `Drop` may panic.
pub(crate) fn drop_guarded<T>(value: T) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
}

/// As [`guarded`], for a future.
pub(crate) async fn guarded_async<T>(run: impl Future<Output = Result<T>>) -> Result<T> {
    let caught = futures_util::FutureExt::catch_unwind(AssertUnwindSafe(run)).await;
    caught.unwrap_or_else(|payload| Err(Error::panicked(&*payload)))
}

/// The result of one of our own tasks. A task is only cancelled when the app or its runtime closes.
pub(crate) fn joined<T>(result: Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    result.unwrap_or_else(|error| {
        Err(error.try_into_panic().map_or(Error::Closed, |payload| Error::panicked(&*payload)))
    })
}

/// Why a command or an append gave no receipt.
///
/// An [`Error`] does not convert into this. With `?`, the failure of a read that follows a successful
/// command would otherwise claim that nothing was written.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ExecuteError<R> {
    /// The decider, or an append's condition, said no. Nothing was written.
    #[error("{0}")]
    Refused(R),
    /// Something failed, and this call wrote nothing. With [`Error::KeyReused`], an earlier call under
    /// the same key did take effect.
    #[error("{preface}{0}", preface = failure_preface(.0))]
    Failed(#[source] Error),
    /// The commit failed in a way that leaves open whether the events were stored. Send the command
    /// again under the same idempotency key to find out. Until its key can be looked up, such a
    /// command gets this answer too.
    #[error("the outcome is unknown: {0}")]
    Unknown(#[source] Error),
}

/// A client who reads that nothing was written would send a payment again under a new key.
fn failure_preface(error: &Error) -> &'static str {
    if matches!(error, Error::KeyReused { .. }) { "" } else { "nothing was written: " }
}
