//! One scan of the log for all folds of an app that are at the same place.
//!
//! No actor runs it. A fold that needs a page reads it for all the folds that need the same one
//! next, and puts it in their queues. So a fold **falls out** when its queue is full, and from then on
//! reads for itself. It is back in when it reaches the place of another, at the head at the latest.
//!
//! A fold that is far from the head, and that nobody reads yet, also waits for those that are close
//! behind it. It does not wait for a slow one, which would gain little and hold up the rest.

use std::any::TypeId;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Projection;
use super::budget::Appetite;
use super::decoding::{SharedPage, SharedStretch};
use super::definition::Definition;
use crate::error::Result;
use crate::follow::Cursor;
use crate::log::Log;
use crate::random::unique_id;
use crate::raw::{Position, Query};
use crate::real_time::timeout_at;

/// A queue is full at this many bytes of records. A longer one rides out longer saves.
const QUEUE_BYTES: usize = 4 << 20;
/// What a page counts for besides its records.
const PAGE_OVERHEAD: usize = 1 << 10;

/// A fold waits for others only while it has more positions than this left to go.
const FAR_POSITIONS: u64 = 10_000;
/// It waits for those that are at most this many positions behind.
const CLOSE_POSITIONS: u64 = 1_000_000;
/// It does not wait for one that takes this many times as long for each record.
const SLOW_FACTOR: f64 = 4.0;
/// Nobody waits for a fold that has not asked for events for this long.
const PATIENCE: Duration = Duration::from_millis(250);
/// One wait ends after this, because the fold's actor has other work too.
const WAIT: Duration = Duration::from_millis(3);

/// How a fold gets on with the others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// Readers depend on it, so it waits for nobody.
    Live,
    Building,
    /// It pauses often, so it neither waits nor is waited for.
    Throttled,
}

#[derive(Default)]
pub(super) struct SharedScan {
    state: Mutex<ScanState>,
    /// Notified when a read ends, and when a full queue gets room.
    moved: Notify,
}

#[derive(Default)]
struct ScanState {
    members: BTreeMap<u64, Member>,
    /// Reads that have more to give, for whoever needs the next page.
    open_reads: Vec<(Arc<Query>, Cursor)>,
}

/// A fold, as the scan knows it.
struct Member {
    query: Arc<Query>,
    event_types: Vec<TypeId>,
    queue: VecDeque<Arc<SharedPage>>,
    queued_bytes: usize,
    /// It has been given the pages up to here.
    end: Position,
    /// Whether some fold is reading its next page.
    is_claimed: bool,
    /// Others wait for it until then.
    awaited_until: Instant,
    /// `None` before its first stretch.
    seconds_per_record: Option<f64>,
}

impl Member {
    fn is_full(&self) -> bool {
        self.queued_bytes >= QUEUE_BYTES
    }

    /// Whether it should wait for another before it reads on.
    fn waits_for(&self, other: &Self, now: Instant) -> bool {
        let is_close = other.end < self.end && self.end.0 - other.end.0 <= CLOSE_POSITIONS;
        let would_fall_out = other.end == self.end && other.is_full();
        let times = self.seconds_per_record.zip(other.seconds_per_record);
        let is_slow = times.is_some_and(|(own, other)| other > SLOW_FACTOR * own);
        (is_close || would_fall_out) && !is_slow && now < other.awaited_until
    }
}

/// What a fold does to get its next page.
enum NextMove {
    Take(Arc<SharedPage>),
    AwaitRead,
    AwaitOthers,
    Read(Box<PageClaim>),
}

/// The duty to read the next page for some members.
struct PageClaim {
    members: Vec<u64>,
    event_types: Vec<TypeId>,
    query: Arc<Query>,
    cursor: Cursor,
    until: Position,
}

impl ScanState {
    fn member(&mut self, id: u64) -> &mut Member {
        self.members.get_mut(&id).expect("a member stays until its cursor is dropped")
    }

    /// With `only`, the page is read for that member alone.
    fn claim(&mut self, end: Position, until: Position, only: Option<u64>) -> PageClaim {
        // Stopping where the next fold stands lets the two go on together.
        let ahead = self.members.values().map(|member| member.end).filter(|other| *other > end);
        let until = ahead.fold(until, Position::min);
        let mut members = Vec::new();
        let mut queries = Vec::new();
        let mut event_types = Vec::new();
        for (id, member) in &mut self.members {
            let needs_it = member.end == end && !member.is_claimed && !member.is_full();
            if needs_it && only.is_none_or(|only| only == *id) {
                member.is_claimed = true;
                members.push(*id);
                queries.push(member.query.clone());
                event_types.extend(&member.event_types);
            }
        }
        let query = match queries.iter().all_equal_value() {
            Ok(common) => common.clone(),
            Err(_) => Arc::new(Query::union(queries.iter().map(|query| &**query))),
        };
        let mut open_reads = self.open_reads.iter();
        let open = open_reads.position(|(of, cursor)| cursor.position() == end && *of == query);
        let cursor = open.map_or(Cursor::at(end), |index| self.open_reads.swap_remove(index).1);
        PageClaim { members, event_types, query, cursor, until }
    }

    /// Hands a page to the members that it was read for.
    fn deliver(&mut self, members: &[u64], page: &Arc<SharedPage>) {
        for id in members {
            let Some(member) = self.members.get_mut(id) else { continue };
            member.queue.push_back(page.clone());
            member.queued_bytes += page.bytes + PAGE_OVERHEAD;
            member.end = page.end;
        }
    }

    fn drop_unwanted_reads(&mut self) {
        let is_wanted = |end| self.members.values().any(|member| member.end == end);
        self.open_reads.retain(|(_, cursor)| cursor.is_reading() && is_wanted(cursor.position()));
    }
}

/// Frees the members of a claim however its read ends.
struct ClaimGuard<'a>(&'a SharedScan, &'a [u64]);

impl Drop for ClaimGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        for id in self.1 {
            state.members.entry(*id).and_modify(|member| member.is_claimed = false);
        }
        drop(state);
        self.0.moved.notify_waiters();
    }
}

impl SharedScan {
    async fn read(&self, log: &Log, claim: PageClaim) -> Result<()> {
        let PageClaim { members, event_types, query, mut cursor, until } = claim;
        let _guard = ClaimGuard(self, &members);
        let read = cursor.next_appends(log, &query, until, usize::MAX).await?;
        let page = Arc::new(SharedPage::new(query.clone(), event_types, read.page, read.end));
        let mut state = self.state.lock();
        state.deliver(&members, &page);
        state.open_reads.push((query, cursor));
        state.drop_unwanted_reads();
        Ok(())
    }
}

/// One fold's place in the shared scan.
pub(super) struct ScanCursor {
    scan: Arc<SharedScan>,
    id: u64,
    /// The events of the projections that it looks up.
    lookup_query: Query,
    position: Position,
    /// The page that it has begun, and how many records it has taken of that.
    begun: Option<(Arc<SharedPage>, usize)>,
    /// Its recent work. Older stretches count less.
    recent_records: f64,
    recent_seconds: f64,
}

impl ScanCursor {
    pub fn new<P: Projection>(
        scan: &Arc<SharedScan>,
        definition: &Definition<P>,
        position: Position,
    ) -> Self {
        let id = unique_id();
        let member = Member {
            query: definition.query.clone(),
            event_types: definition.tables.iter().map(|(table, _)| table.event_type).collect(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            end: position,
            is_claimed: false,
            awaited_until: Instant::now() + PATIENCE,
            seconds_per_record: None,
        };
        scan.state.lock().members.insert(id, member);
        let scan = scan.clone();
        let lookup_query = Query::union(definition.tables[1..].iter().map(|(_, query)| &**query));
        Self {
            scan,
            id,
            lookup_query,
            position,
            begun: None,
            recent_records: 0.0,
            recent_seconds: 0.0,
        }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Notes how long a stretch has taken.
    pub fn count(&mut self, records: usize, time: Duration) {
        const DECAY: f64 = 0.8;
        self.recent_records = DECAY * self.recent_records + records as f64;
        self.recent_seconds = DECAY * self.recent_seconds + time.as_secs_f64();
    }

    /// As many candidates up to `until` as it has an appetite for, and the rest of the last one's append. It may not
    /// move at all, if it has waited for others.
    pub async fn next(
        &mut self,
        log: &Log,
        until: Position,
        appetite: Appetite,
        pace: Pace,
    ) -> Result<SharedStretch> {
        let mut stretch = SharedStretch::default();
        let mut room = appetite.stretch_records;
        let mut lookup_room = appetite.lookup_records;
        while self.position < until && room > 0 && lookup_room > 0 {
            let (page, first) = match self.begun.take() {
                Some(begun) => begun,
                None => match self.next_page(log, until, pace, stretch.0.is_empty()).await? {
                    Some(page) => (page, 0),
                    None => break,
                },
            };
            let mut end = page.end.min(until);
            if room < page.records.len() - first {
                end = end.min(page.records[first + room - 1].append_end()?);
            }
            if lookup_room < room {
                let reach = first..page.records.len().min(first + room);
                let mut of_lookups = page.candidates(reach, &log.types, &self.lookup_query);
                let count = of_lookups.len();
                if let Some(last) = of_lookups.nth(lookup_room - 1) {
                    end = end.min(page.records[last].append_end()?);
                }
                lookup_room = lookup_room.saturating_sub(count);
            }
            let taken = page.records.partition_point(|stored| stored.position <= end);
            room = room.saturating_sub(taken - first);
            self.position = end;
            self.begun = (end < page.end).then(|| (page.clone(), taken));
            stretch.0.push((page, first..taken));
        }
        Ok(stretch)
    }

    /// `None` after a wait for others, and if the queue is empty and it is not to read.
    async fn next_page(
        &mut self,
        log: &Log,
        until: Position,
        pace: Pace,
        may_read: bool,
    ) -> Result<Option<Arc<SharedPage>>> {
        let deadline = Instant::now() + WAIT;
        let mut reads_alone = false;
        loop {
            let moved = self.scan.moved.notified();
            match self.next_move(until, pace, may_read, reads_alone) {
                None => return Ok(None),
                Some(NextMove::Take(page)) => return Ok(Some(page)),
                Some(NextMove::AwaitRead) => moved.await,
                Some(NextMove::AwaitOthers) => {
                    if Instant::now() >= deadline || timeout_at(deadline, moved).await.is_err() {
                        return Ok(None);
                    }
                }
                Some(NextMove::Read(claim)) => {
                    let is_for_others = claim.members.len() > 1;
                    match self.scan.read(log, *claim).await {
                        // What has failed may be something that only another needs.
                        Err(_) if is_for_others => reads_alone = true,
                        read => read?,
                    }
                }
            }
        }
    }

    fn next_move(
        &self,
        until: Position,
        pace: Pace,
        may_read: bool,
        reads_alone: bool,
    ) -> Option<NextMove> {
        let now = Instant::now();
        let mut state = self.scan.state.lock();
        let own = state.member(self.id);
        own.awaited_until = if pace == Pace::Throttled { now } else { now + PATIENCE };
        own.seconds_per_record =
            (self.recent_records > 0.0).then(|| self.recent_seconds / self.recent_records);
        let was_full = own.is_full();
        if let Some(page) = own.queue.pop_front() {
            own.queued_bytes -= page.bytes + PAGE_OVERHEAD;
            if was_full {
                self.scan.moved.notify_waiters();
            }
            return Some(NextMove::Take(page));
        }
        if !may_read {
            return None;
        }
        if own.is_claimed {
            return Some(NextMove::AwaitRead);
        }
        let end = own.end;
        let may_wait = pace == Pace::Building && until.0 - end.0 > FAR_POSITIONS;
        let own = &state.members[&self.id];
        if may_wait && state.members.values().any(|other| own.waits_for(other, now)) {
            return Some(NextMove::AwaitOthers);
        }
        Some(NextMove::Read(Box::new(state.claim(end, until, reads_alone.then_some(self.id)))))
    }
}

impl Drop for ScanCursor {
    fn drop(&mut self) {
        let mut state = self.scan.state.lock();
        let member = state.members.remove(&self.id);
        state.drop_unwanted_reads();
        drop(state);
        // Its pages hold users' events, whose `Drop` must not run under the lock.
        drop(member);
    }
}
