//! Group commit: all requests that are waiting share one journal frame and one sync.
//!
//! - One thread at a time holds the writer: its own, or that of a lone caller with a small commit.
//! - Nothing is published, answered or readable before it is synced.
//! - Whoever has seen a head or an answer finds that commit in memory.
//! - After one failed write, every later one is refused.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::block::Block;
use super::commit_group::CommitGroup;
use super::disk::Disk;
use super::flusher::Flusher;
use super::inline_read::Deadline;
use super::journal::Journal;
use super::keyed;
use super::runtime::is_only_runtime_thread;
use super::shared::Shared;
use crate::error::{Error, Result, guarded};
use crate::raw::{Head, Stored};
use crate::store::{Commit, CommitError, StateBatch, StateKey, Swap};

/// A lone caller commits on its own thread while the last sync and the pause since took less than
/// this. That saves two thread wake-ups, which cost a third of a fast sync, and is the path that
/// `single` takes. A longer limit would block the caller's runtime on slower disks.
const INLINE_COMMIT_TIME: Duration = Duration::from_micros(400);
/// Commits of this size or more go to the writer's thread. They would block the caller's runtime
/// for longer, and the wake-ups matter less to them.
const INLINE_COMMIT_BYTES: usize = 16 << 10;
/// After a sync that took this long, the writer waits for its callers to come back. Otherwise they
/// would split into two groups, which each wait through the other's sync. After a faster sync, the
/// wait would cost more than it saves. It is for slow disks, as in `spread-64` with a sync of 2 ms.
const SLOW_SYNC: Duration = Duration::from_micros(600);
/// That wait is at most the sync's time divided by this. A longer one gathers more callers, and
/// delays the others more when some do not come back.
const GATHER_DIVISOR: u32 = 2;

/// `None` once the store has closed.
pub(super) type SharedWriter = Arc<Mutex<Option<Writer>>>;

type CommitSender = oneshot::Sender<Result<(), CommitError>>;
/// Its answer is false if the batch's swap has failed.
type BatchSender = oneshot::Sender<Result<bool>>;

pub(super) enum WriteRequest {
    Commit(Commit, CommitSender),
    State(StateBatch, BatchSender),
}

/// The error for a request that the writer did not take or did not answer.
pub(super) fn writer_gone() -> Error {
    Error::store("its writer has stopped; open the store again")
}

/// The requests of one group commit, until they are answered.
#[derive(Default)]
struct GroupRequests {
    /// Each commit with its records.
    commits: Vec<(Vec<Stored>, CommitSender)>,
    /// Each batch of state with the result of [`Writer::admit`].
    batches: Vec<(Result<bool>, BatchSender)>,
    /// How many callers wait for the commits.
    callers: usize,
}

impl GroupRequests {
    fn records(&self) -> impl DoubleEndedIterator<Item = &Stored> + Clone {
        self.commits.iter().flat_map(|(records, _)| records)
    }

    /// A send fails only if its caller has stopped waiting, which changes nothing for the store.
    fn answer(self, outcome: &Result<(), CommitError>) {
        for (_, sender) in self.commits {
            let _ = sender.send(outcome.clone());
        }
        for (admitted, sender) in self.batches {
            let answer = match outcome {
                Ok(()) => admitted,
                Err(error) => Err(error.clone().into()),
            };
            let _ = sender.send(answer);
        }
    }
}

pub(super) struct Writer {
    disk: Arc<Disk>,
    shared: Arc<Shared>,
    journal: Journal,
    flusher: Flusher,
    /// When the last group commit ended.
    idle_since: Instant,
    /// How long the last sync took.
    last_sync: Duration,
    /// How many callers were waiting when the last group was answered, including its own.
    last_callers: usize,
}

impl Writer {
    pub fn new(disk: Arc<Disk>, shared: Arc<Shared>, journal: Journal) -> Result<Self> {
        let flusher = Flusher::start(disk.clone(), shared.clone())?;
        Ok(Self {
            disk,
            shared,
            journal,
            flusher,
            idle_since: Instant::now(),
            last_sync: Duration::ZERO,
            last_callers: 0,
        })
    }

    /// The writer's thread. It ends, and drops the writer, once the channel is closed and empty.
    pub fn run(shared_writer: &SharedWriter, requests: &mpsc::Receiver<WriteRequest>) {
        let mut next_check = None;
        loop {
            let received = match next_check {
                Some(time) => requests.recv_timeout(time),
                None => requests.recv().map_err(RecvTimeoutError::from),
            };
            let mut locked = shared_writer.lock();
            let Some(writer) = locked.as_mut() else { return };
            match received {
                Ok(first) => writer.gather_and_commit(first, requests),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    writer.flusher.wait();
                    *locked = None;
                    return;
                }
            }
            next_check = writer.flusher.advance(&mut writer.journal);
        }
    }

    fn gather_and_commit(&mut self, first: WriteRequest, requests: &mpsc::Receiver<WriteRequest>) {
        let mut waiting = vec![first];
        while let Ok(request) = requests.recv_timeout(self.time_to_gather()) {
            waiting.push(request);
        }
        self.commit_group(waiting);
    }

    /// How much longer to wait for more requests. See [`SLOW_SYNC`].
    fn time_to_gather(&self) -> Duration {
        let callers_are_back = self.shared.waiting_callers() >= self.last_callers;
        if callers_are_back || self.last_sync < SLOW_SYNC {
            return Duration::ZERO;
        }
        (self.last_sync / GATHER_DIVISOR).saturating_sub(self.idle_since.elapsed())
    }

    /// Whether the caller should write this commit on its own thread. See [`INLINE_COMMIT_TIME`].
    pub fn should_commit_inline(&self, commit: &Commit) -> bool {
        let is_lone_caller = self.last_callers == 1 && commit.callers == 1;
        if !is_lone_caller {
            return false;
        }
        let bytes: usize = commit.records.iter().map(|stored| stored.bytes.len()).sum();
        if bytes >= INLINE_COMMIT_BYTES {
            return false;
        }
        if self.idle_since.elapsed() + self.last_sync >= INLINE_COMMIT_TIME {
            return false;
        }
        // The next sync can take far longer than the last.
        if is_only_runtime_thread() {
            return false;
        }
        // An inline commit must not overtake one that is still in the queue.
        if self.shared.waiting_callers() > 0 {
            return false;
        }
        // Only the writer's thread starts a flush, so it must get the commit when one is due.
        let memory = self.shared.memory.read();
        !memory.is_writing_tables() && !memory.is_flush_due()
    }

    /// Stores the requests with one sync, and answers them.
    pub fn commit_group(&mut self, requests: impl IntoIterator<Item = WriteRequest>) {
        let (group, requests) = self.join(requests);
        let synced = self.make_durable(&group, requests.records().next_back());

        // The lock is taken before the head is published and the callers are answered. Their next
        // reads wait for it, so they can be on their way while the group is added to the memtable.
        let mut memory = self.shared.memory.write();
        if let Ok(Some(head)) = synced {
            self.shared.head.send_replace(head);
        }
        // The count falls before the answers, so that a caller who comes back is not counted twice.
        self.last_callers = self.shared.remove_waiting_callers(requests.callers);
        let outcome = synced.map(|_head| ());
        requests.answer(&outcome);
        if outcome.is_ok()
            && let Err(error) = memory.active.add(group)
        {
            self.shared.fail(&error);
        }
        self.idle_since = Instant::now();
    }

    /// Joins requests, in their order, into what is to be stored and who is to be answered.
    fn join(
        &self,
        requests: impl IntoIterator<Item = WriteRequest>,
    ) -> (CommitGroup, GroupRequests) {
        let mut group = CommitGroup::default();
        let mut joined = GroupRequests::default();
        for request in requests {
            match request {
                WriteRequest::Commit(Commit { records, state, callers }, sender) => {
                    group.state.extend(state.into_iter().map(|(key, value)| (key, Some(value))));
                    joined.commits.push((records, sender));
                    joined.callers += callers;
                }
                WriteRequest::State(batch, sender) => {
                    let admitted = self.admit(batch, &mut group);
                    joined.batches.push((admitted, sender));
                }
            }
        }
        if let Some(block) = Block::join(joined.records()) {
            group.blocks = vec![block];
        }
        (group, joined)
    }

    /// Adds a batch to the group. If its swap fails, it adds nothing and returns false.
    fn admit(&self, batch: StateBatch, group: &mut CommitGroup) -> Result<bool> {
        if let Some(Swap { key, old, new }) = batch.swap {
            if self.current_value(&key, group)? != old {
                return Ok(false);
            }
            group.state.push((key, new));
        }
        group.state.extend(batch.writes);
        group.backfilled.extend(batch.postings);
        Ok(true)
    }

    /// What a key holds, counting the earlier requests of the same group.
    fn current_value(&self, key: &StateKey, group: &CommitGroup) -> Result<Option<Bytes>> {
        if let Some((_, value)) = group.state.iter().rfind(|(written, _)| written == key) {
            return Ok(value.clone());
        }
        let keys = std::slice::from_ref(key);
        let mut values =
            guarded(|| keyed::get(&self.shared.memory, &self.disk, keys, Deadline::NEVER))?;
        Ok(values.pop().flatten())
    }

    /// Syncs a group whose last record is `last`, and returns the head if that has moved.
    fn make_durable(
        &mut self,
        group: &CommitGroup,
        last: Option<&Stored>,
    ) -> Result<Option<Head>, CommitError> {
        if let Some(error) = self.shared.failure() {
            return Err(CommitError::NotWritten(error.clone()));
        }
        match self.append_to_journal(group, last) {
            Ok(head) => Ok(head),
            Err(error) => {
                self.shared.fail(&error);
                // A frame whose write or sync has failed can still turn out to be stored.
                Err(CommitError::Unknown(error))
            }
        }
    }

    fn append_to_journal(
        &mut self,
        group: &CommitGroup,
        last: Option<&Stored>,
    ) -> Result<Option<Head>> {
        let head = last.map(Stored::head).transpose()?;
        if !group.is_empty() {
            let position = head.map(|head| head.position);
            let start = Instant::now();
            self.journal.append(position, |body| group.encode(body)).map_err(Error::store)?;
            self.last_sync = start.elapsed();
        }
        Ok(head)
    }
}
