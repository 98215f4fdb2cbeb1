//! The claimed events of one node, from the claim until the end of their try is stored. This is pure.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use crate::error::Error;
use crate::raw::{EventId, Recorded};

/// A claim that no consumer has taken for this long is given back. Another node may want it, and it
/// should not lose a try if this one dies.
pub(super) const UNUSED_CLAIM_TIME: Duration = Duration::from_millis(500);

/// What has become of a try.
#[derive(Debug, Clone)]
pub(in crate::subscription) enum Settlement {
    Done,
    Failed(String),
    /// Trying again would not help, and later events need not wait.
    Refused(String),
    /// It was never handed out, or the app is shutting down.
    Returned,
    /// Its time is up, and it counts as failed.
    TimedOut(String),
    /// Its time is up, but the group is ordered, so the consumer keeps the event and its keys.
    Overdue(String),
}

/// Says which way of splitting a record an event comes from.
#[derive(Debug, Clone, Copy)]
pub(in crate::subscription) struct SplitMark {
    /// A digest of the ids of all parts.
    pub digest: u64,
    /// Whether a release that splits the record differently may have had it before.
    pub may_have_differed: bool,
}

impl SplitMark {
    /// The digest of a record that is not split.
    pub const WHOLE: u64 = 1;
}

pub(super) struct Claimed<E> {
    pub event: E,
    pub recorded: Recorded,
    /// The size of its record.
    pub bytes: usize,
    pub attempt: u32,
    pub is_ordered: bool,
    pub split: SplitMark,
    pub since: Instant,
}

/// An event that a consumer has.
struct HandedOut {
    /// Tells one try from the next.
    number: u64,
    since: Instant,
    is_ordered: bool,
    is_overdue: bool,
}

/// What this node's consumers can use.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub events: usize,
    pub ready_bytes: usize,
    /// Whether a consumer waits, and no event is ready for it.
    pub is_waiting: bool,
    /// Whether a consumer has an event, and is not overdue.
    pub is_working: bool,
}

pub(super) struct Deliveries<E> {
    pub ready: VecDeque<Claimed<E>>,
    out: HashMap<EventId, HandedOut>,
    tries: u64,
    /// Kept until the actor has stored them.
    pub settled: Vec<(EventId, Settlement)>,
    /// How many consumers wait.
    pub waiting: usize,
    pub failure: Option<Error>,
}

impl<E> Deliveries<E> {
    pub fn new() -> Self {
        Self {
            ready: VecDeque::new(),
            out: HashMap::default(),
            tries: 0,
            settled: Vec::new(),
            waiting: 0,
            failure: None,
        }
    }

    /// The next event, with the number of this try.
    pub fn hand_out(&mut self) -> Option<(Claimed<E>, u64)> {
        let claimed = self.ready.pop_front()?;
        self.tries += 1;
        let out = HandedOut {
            number: self.tries,
            since: Instant::now(),
            is_ordered: claimed.is_ordered,
            is_overdue: false,
        };
        self.out.insert(claimed.recorded.id(), out);
        Some((claimed, self.tries))
    }

    /// Of a try that has timed out, only success still counts.
    pub fn settle(&mut self, id: EventId, number: u64, settlement: Settlement) {
        let is_current = self.out.get(&id).is_some_and(|out| out.number == number);
        if is_current {
            self.out.remove(&id);
        }
        if is_current || matches!(settlement, Settlement::Done) {
            self.settled.push((id, settlement));
        }
    }

    /// The tries that have ended, by a consumer's word or by time.
    pub fn settlements(&mut self, timeout: Duration) -> Vec<(EventId, Settlement)> {
        let now = Instant::now();
        self.out.retain(|id, out| {
            if out.is_overdue || now.saturating_duration_since(out.since) < timeout {
                return true;
            }
            out.is_overdue = true;
            let reason = format!("no acknowledgement within {timeout:?}");
            // Handing it out again would have two consumers work on one key.
            let settle = if out.is_ordered { Settlement::Overdue } else { Settlement::TimedOut };
            self.settled.push((*id, settle(reason)));
            out.is_ordered
        });
        let is_unused = |claimed: &mut Claimed<E>| now - claimed.since > UNUSED_CLAIM_TIME;
        while let Some(unused) = self.ready.pop_front_if(is_unused) {
            self.settled.push((unused.recorded.id(), Settlement::Returned));
        }
        self.settled.clone()
    }

    /// Gives back the events that no consumer has taken.
    pub fn return_ready(&mut self) {
        let ids = self.ready.drain(..).map(|claimed| claimed.recorded.id());
        self.settled.extend(ids.map(|id| (id, Settlement::Returned)));
    }

    /// Gives back the events that consumers have, so that a shutdown costs them no try.
    pub fn return_handed_out(&mut self) {
        self.settled.extend(self.out.drain().map(|(id, _)| (id, Settlement::Returned)));
    }

    pub fn holds_keys(&self) -> bool {
        self.out.values().any(|out| out.is_ordered)
    }

    /// The events whose claims this node knows of.
    pub fn held(&self) -> HashSet<EventId> {
        let ready = self.ready.iter().map(|claimed| claimed.recorded.id());
        let settled = self.settled.iter().map(|(id, _)| *id);
        ready.chain(self.out.keys().copied()).chain(settled).collect()
    }

    /// A node claims only what it is about to use. While its consumers wait, that grows with what
    /// they have just `settled`.
    pub fn demand(&self, settled: &[(EventId, Settlement)]) -> Demand {
        let used = settled.iter().filter(|(_, it)| !matches!(it, Settlement::Returned)).count();
        let share = if self.waiting == 0 { used } else { self.waiting + 2 * used };
        Demand {
            events: share.saturating_sub(self.ready.len()),
            ready_bytes: self.ready.iter().map(|claimed| claimed.bytes).sum(),
            is_waiting: self.waiting > 0 && self.ready.is_empty(),
            // A try whose end is not among `settled` still has its claim in the store.
            is_working: self.settled.len() > settled.len()
                || self.out.values().any(|out| !out.is_overdue),
        }
    }
}
