//! A turn is a transaction that holds the store's lock.
//!
//! Taking a turn is one round trip, and committing it another. A busy node makes them one: it asks for
//! its next turn in the same packet as the commit. That request queues behind other nodes', so they
//! still get theirs. If no work comes for it within a moment, it is given back. While other nodes
//! append, it does not ask ahead, since they would wait for a turn that may have no work.
//!
//! A commit counts as failed only when that is certain. After any other failure, the node takes the
//! lock again, which the commit in doubt held until it ended, and looks whether it was stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::client::{StoreClient, Via};
use super::connection::Argument;
use super::fault::{Fault, Retries, TryResult, in_time};
use super::rows::AppendRows;
use super::server::TurnConnection;
use super::{keyed, search};
use crate::error::{Error, Result};
use crate::raw::{Head, Position, Span};
use crate::real_time;
use crate::store::{Commit, CommitError, Durable, LogPage, Range, StateKey, Turn};

/// A node is busy if it wants a turn within this long of its last. It is also how long a turn that
/// was asked for ahead is kept without work.
const BUSY_WITHIN: Duration = Duration::from_millis(5);

/// A chain of turns keeps its connection, also at a pooler. After this long it lets others have that,
/// at the cost of one round trip.
const LONGEST_CHAIN: Duration = Duration::from_millis(100);

/// A turn that was asked for longer ago than this, as after a freeze, may have timed out on the server.
const OLDEST_USABLE_TURN: Duration = Duration::from_secs(1);

/// Gives out the turns of one store on this node.
pub(super) struct Turns {
    client: Arc<StoreClient>,
    last: Mutex<Option<LastTurn>>,
    /// The log up to this position is known to have reached a synchronous standby, if there is one.
    replicated: AtomicU64,
}

struct LastTurn {
    ended: Instant,
    /// Where it left the log.
    head: Position,
    next: Option<PendingTurn>,
}

/// A turn that has been asked for.
type PendingTurn = BoxFuture<'static, TryResult<PostgresTurn>>;

/// Dropping it closes its connection, which ends the transaction.
pub(super) struct PostgresTurn {
    turns: Arc<Turns>,
    /// Shared only with the request for the next turn.
    connection: Arc<TurnConnection>,
    head: Head,
    /// When its chain began. `None` unless the node is busy, and so will ask for another.
    chain_start: Option<Instant>,
    has_found_keys: bool,
}

impl Turns {
    pub fn new(client: Arc<StoreClient>) -> Self {
        Self { client, last: Mutex::new(None), replicated: AtomicU64::new(0) }
    }

    pub async fn take(self: &Arc<Self>) -> Result<PostgresTurn> {
        let last = self.last.lock().take().filter(|last| last.ended.elapsed() < OLDEST_USABLE_TURN);
        let is_busy = last.as_ref().is_some_and(|last| last.ended.elapsed() < BUSY_WITHIN);
        let own_head = last.as_ref().map(|last| last.head);
        let mut pending = last.and_then(|last| last.next);
        let mut retries = Retries::default();
        loop {
            let server = self.client.server()?;
            let attempt = match pending.take() {
                Some(pending) => in_time(pending).await,
                None => in_time(self.begin(is_busy)).await,
            };
            match attempt {
                Ok(mut turn) => {
                    let is_alone = own_head == Some(turn.head.position);
                    turn.chain_start = turn.chain_start.filter(|_| is_alone);
                    return Ok(turn);
                }
                Err(fault) => {
                    server.close_idle_connections();
                    retries.pause_after(fault).await?;
                }
            }
        }
    }

    async fn begin(self: &Arc<Self>, is_busy: bool) -> TryResult<PostgresTurn> {
        let connection = Arc::new(self.client.server()?.turn_connection().await?);
        // At a stricter level, the head would be read as of before the wait for the lock.
        let begin = connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED");
        let known = self.client.heads.head();
        let chain_start = is_busy.then(Instant::now);
        let lock = async { self.clone().lock(connection.clone(), known, chain_start).await };
        let (begun, turn) = join(begin, lock).await;
        begun.and(turn)
    }

    /// Asks at once for the lock and the head, in a transaction that has begun.
    ///
    /// The answer counts only when the result is awaited. If this is sent with a commit that fails,
    /// `known` was never stored, and the server's complaint about that must not stop the node.
    fn lock(
        self: Arc<Self>,
        connection: Arc<TurnConnection>,
        known: Head,
        chain_start: Option<Instant>,
    ) -> PendingTurn {
        let client = self.client.clone();
        let sender = connection.clone();
        let mut request = Box::pin(async move {
            client.send(&sender, known, "take_turn", &[(&client.tables.lock, Type::INT8)]).await
        });
        let early_answer = request.as_mut().now_or_never();
        Box::pin(async move {
            let answer = match early_answer {
                Some(answer) => answer,
                None => request.await,
            };
            let rows = self.client.accept(known, answer)?;
            let head = self.client.heads.advance(known, &rows)?;
            Ok(PostgresTurn { turns: self, connection, head, chain_start, has_found_keys: false })
        })
    }

    /// Notes that a turn has ended, and keeps the next for a moment.
    fn keep(self: &Arc<Self>, head: Position, next: Option<PendingTurn>) {
        let ended = Instant::now();
        if next.is_some() {
            tokio::spawn(self.clone().give_back_if_unused(ended));
        }
        *self.last.lock() = Some(LastTurn { ended, head, next });
    }

    async fn give_back_if_unused(self: Arc<Self>, ended: Instant) {
        real_time::sleep(BUSY_WITHIN).await;
        let unused = self.last.lock().take_if(|last| last.ended == ended);
        if let Some(next) = unused.and_then(|last| last.next) {
            // After a failure the connection is closed, which gives the lock back too.
            let _ = in_time(async { next.await?.roll_back().await }).await;
        }
    }

    /// Drops a turn that was asked for ahead.
    pub fn close(&self) {
        self.last.lock().take();
    }

    /// Which commit has stored a position. Once this returns, a synchronous standby has it too.
    async fn find_commit(self: &Arc<Self>, position: Position) -> Result<Option<i64>> {
        Ok(self.take().await?.await_standby(position).await?)
    }
}

/// How the transaction of a turn has failed.
enum TurnFailure {
    RolledBack(Error),
    InDoubt(Error),
}

impl From<TurnFailure> for Error {
    fn from(failure: TurnFailure) -> Self {
        match failure {
            TurnFailure::RolledBack(error) | TurnFailure::InDoubt(error) => error,
        }
    }
}

impl PostgresTurn {
    fn via(&self) -> Via<'_> {
        Via::Transaction(&self.connection, self.head)
    }

    fn give_back_connection(self) {
        if let Some(connection) = Arc::into_inner(self.connection) {
            connection.give_back();
        }
    }

    async fn roll_back(self) -> TryResult<()> {
        self.connection.execute("ROLLBACK").await?;
        self.give_back_connection();
        Ok(())
    }

    /// Calls a function if one is given, commits, and asks for the next turn if the node is busy, all
    /// in one round trip. `new_head` is where the log then ends.
    async fn end(
        self,
        call: Option<(&str, &[Argument<'_>])>,
        new_head: Head,
    ) -> Result<Vec<Row>, TurnFailure> {
        let Self { turns, connection, .. } = &self;
        let chain_start = self.chain_start.filter(|start| start.elapsed() < LONGEST_CHAIN);
        let warnings = connection.warnings();
        let call = async {
            let Some((function, arguments)) = call else { return Ok(Vec::new()) };
            turns.client.call_on(connection, self.head, function, arguments).await
        };
        let commit =
            connection.execute(if chain_start.is_some() { "COMMIT AND CHAIN" } else { "COMMIT" });
        let mut next = None;
        let ask_for_next = async {
            if chain_start.is_some() {
                next = Some(turns.clone().lock(connection.clone(), new_head, chain_start));
            }
        };
        // The three are sent in this order, since each is sent when it is first polled.
        let sent = async { Ok(join(join(call, commit), ask_for_next).await.0) };
        let rows = match in_time(sent).await {
            Ok((Ok(rows), Ok(()))) => rows,
            // The server has refused the call, and has then turned the commit into a rollback.
            Ok((Err(Fault::Final(error)), Ok(()))) => return Err(TurnFailure::RolledBack(error)),
            // Whatever else went wrong, the commit may have taken effect.
            Ok((Err(fault), _) | (_, Err(fault))) | Err(fault) => {
                return Err(TurnFailure::InDoubt(fault.into()));
            }
        };
        // A commit whose wait for the standby is cancelled succeeds, with only a warning.
        if connection.warnings() != warnings {
            let cause = "PostgreSQL did not wait until its synchronous standby had the commit";
            return Err(TurnFailure::InDoubt(Error::store(cause)));
        }
        turns.keep(new_head.position, next);
        if chain_start.is_none() {
            self.give_back_connection();
        }
        Ok(rows)
    }

    /// Ends the turn once a synchronous standby has all that the turn saw. Returns the commit that has
    /// stored a position.
    async fn await_standby(self, position: Position) -> Result<Option<i64>, TurnFailure> {
        let turns = self.turns.clone();
        let head = self.head;
        let position = position.0 as i64;
        let rows = self.end(Some(("await_standby", &[(&position, Type::INT8)])), head).await?;
        turns.replicated.fetch_max(head.position.0, Ordering::Relaxed);
        Ok(rows.first().and_then(|row| row.get(0)))
    }

    /// Ends a turn that has nothing to store. Its refusals and repeats hold only if it had the lock
    /// to the end, and if what they rest on is replicated.
    async fn confirm(self) -> Result<(), TurnFailure> {
        let head = self.head;
        if self.has_found_keys || head.position.0 > self.turns.replicated.load(Ordering::Relaxed) {
            self.await_standby(head.position).await?;
        } else {
            self.end(None, head).await?;
        }
        Ok(())
    }

    async fn append(self, commit: Commit) -> Result<(), CommitError> {
        let turns = self.turns.clone();
        let client = &turns.client;
        let head = match commit.records.last() {
            Some(last) => last.head().map_err(CommitError::NotWritten)?,
            None => self.head,
        };
        let rows = AppendRows::of(&commit).map_err(CommitError::NotWritten)?;
        let revision = client.heads.catalogue_revision() + u64::from(rows.extends_catalogue);
        match self.end(Some(("append", &rows.arguments())), head).await {
            Ok(_) => {}
            Err(TurnFailure::RolledBack(error)) => return Err(CommitError::NotWritten(error)),
            // Only a commit with events leaves its id behind.
            Err(TurnFailure::InDoubt(error)) if commit.records.is_empty() => {
                return Err(CommitError::Unknown(error));
            }
            Err(TurnFailure::InDoubt(error)) => match turns.find_commit(head.position).await {
                Ok(found) if found == Some(rows.commit_id) => {}
                Ok(_) => return Err(CommitError::NotWritten(error)),
                Err(error) => return Err(CommitError::Unknown(error)),
            },
        }
        turns.replicated.fetch_max(head.position.0, Ordering::Relaxed);
        client.heads.publish(head, revision, commit.records.into_iter());
        if let Ok(server) = client.server() {
            server.hints.announce(client.tables.lock, head.position);
        }
        Ok(())
    }
}

#[async_trait]
impl Turn for PostgresTurn {
    fn head(&self) -> Head {
        self.head
    }

    async fn read(&mut self, span: Span) -> Result<LogPage> {
        search::read_span(&self.turns.client, self.via(), span).await
    }

    async fn get(&mut self, keys: Vec<StateKey>) -> Result<Vec<Option<Bytes>>> {
        let values = keyed::get(&self.turns.client, self.via(), &keys).await?;
        self.has_found_keys |= values.iter().any(Option::is_some);
        Ok(values)
    }

    async fn range(&mut self, range: Range) -> Result<Vec<(StateKey, Bytes)>> {
        keyed::range(&self.turns.client, self.via(), &range).await
    }

    async fn commit(self: Box<Self>, commit: Commit) -> Durable {
        let result = if commit.is_empty() {
            self.confirm().await.map_err(|failure| CommitError::NotWritten(failure.into()))
        } else {
            self.append(commit).await
        };
        std::future::ready(result).boxed()
    }
}
