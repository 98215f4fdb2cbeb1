//! All that is derived from the log to answer queries quickly, and how it is kept up to date.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::iter;
use std::ops::Bound::{Excluded, Unbounded};

use super::Change;
use super::action::{Reach, is_before};
use super::log::{ChangeLog, Role, Seq};
use super::order::{Memo, Order, put};
use super::steps::Steps;

/// How many steps of upkeep each event, and each step of a fresh build, adds to the credit. With
/// more, the index survives longer runs of back-dated changes, but more work can be spent on
/// repairs where one fresh build would have been cheaper.
const ALLOWANCE: usize = 16;

#[derive(Clone)]
pub(super) struct ChangeIndex<C: Change> {
    pub order: Order<C>,
    pub steps: Steps<C::Time, C::Value>,
    /// Where each change in force starts and ends. The order is the same between two edges.
    edges: BTreeSet<(C::Time, Seq)>,
    /// Where each create and set in force starts, latest first.
    beginnings: BTreeSet<Reverse<(C::Time, Seq)>>,
    /// How many more steps of upkeep may be spent. At zero the index is dropped, and the next query
    /// builds it afresh.
    credit: usize,
}

impl<C: Change> ChangeIndex<C> {
    pub fn new(log: &ChangeLog<C>) -> Self {
        let mut index = Self {
            order: Order::new([]),
            steps: Steps::new(),
            edges: BTreeSet::new(),
            beginnings: BTreeSet::new(),
            credit: 0,
        };
        for (seq, reach) in log.ranges() {
            index.put(seq, reach, true);
        }
        if let Some((first, _)) = index.edges.first().cloned() {
            index.credit = index.replay(log, &first, None, |_, _, _| false) * ALLOWANCE;
        }
        index
    }

    /// Updates the index after an entry has come into force or gone out of it. Returns whether the
    /// index is worth keeping.
    pub fn follow(&mut self, log: &ChangeLog<C>, seq: Seq) -> bool {
        let slot = &log.slots()[seq];
        let work = match &slot.role {
            Role::Range(reach) => {
                let is_last = self.order.adds_last(log, seq, reach);
                self.put(seq, reach, slot.is_in_force());
                if is_last {
                    self.steps.apply_last(log, seq, reach)
                } else {
                    self.repair(log, seq, reach)
                }
            }
            Role::Perpetual => self.steps.forget_amended(),
            Role::Retracts(_) | Role::Void(_) | Role::Nothing => 0,
        };
        self.credit = self.credit.saturating_add(ALLOWANCE).saturating_sub(work);
        self.credit > 0
    }

    /// Whether a create or set takes effect at or before `time`.
    pub fn has_begun(&self, time: &C::Time) -> bool {
        self.beginnings.last().is_some_and(|Reverse((first, _))| first <= time)
    }

    /// The times at which a change starts or ends, each once and in order.
    pub fn edges(&self) -> impl Iterator<Item = &C::Time> {
        let first = self.edges.first().map(|(time, _)| time);
        first.into_iter().flat_map(|first| self.edges_from(first))
    }

    /// Carries `memo` over to `time` from the edge before it.
    pub fn advance<S>(&self, log: &ChangeLog<C>, time: &C::Time, memo: &mut Memo<S>) {
        let overrides = |seq: &Seq| log.reach(*seq).is_some_and(Order::<C>::overrides);
        if let Some(oldest) = self.edges_at(time).find(overrides) {
            memo.forget(oldest);
        }
    }

    /// `from` itself, and then the edges after it.
    fn edges_from<'a>(&'a self, from: &'a C::Time) -> impl Iterator<Item = &'a C::Time> {
        iter::successors(Some(from), |&time| {
            let mut later = self.edges.range((Excluded((time.clone(), Seq::MAX)), Unbounded));
            later.next().map(|(time, _)| time)
        })
    }

    fn edges_at(&self, time: &C::Time) -> impl Iterator<Item = Seq> {
        self.edges.range((time.clone(), 0)..=(time.clone(), Seq::MAX)).map(|(_, seq)| *seq)
    }

    fn put(&mut self, seq: Seq, reach: &Reach<C::Time>, in_force: bool) {
        self.order.put(seq, reach, in_force);
        for edge in iter::once(&reach.from).chain(&reach.to) {
            put(&mut self.edges, (edge.clone(), seq), in_force);
        }
        if reach.verb.brings_value() {
            put(&mut self.beginnings, Reverse((reach.from.clone(), seq)), in_force);
        }
    }

    /// Replays the range of a change that has come or gone, as far as it makes a difference.
    fn repair(&mut self, log: &ChangeLog<C>, seq: Seq, reach: &Reach<C::Time>) -> usize {
        let is_sorted = !Order::<C>::overrides(reach);
        // An open-ended set or delete hides the change for good if their order cannot alter.
        let hides = |other: Seq| {
            log.reach(other).filter(|it| it.verb.resets() && it.to.is_none()).is_some_and(|it| {
                (C::OVERRIDES && other > seq)
                    || (is_sorted && (&it.from, other) > (&reach.from, seq))
            })
        };
        let mut searched = 0;
        if C::OVERRIDES {
            let newer = self.order.overriding(&reach.from).take_while(|other| *other > seq);
            for other in newer {
                searched += 1;
                if hides(other) {
                    return searched;
                }
            }
        }
        let is_settled = |index: &Self, time: &C::Time, value: Option<&C::Value>| {
            // With nothing overriding here, all later values follow from this one alone.
            let agrees = is_sorted
                && value == index.steps.folded_at(time)
                && index.order.overriding(time).next().is_none();
            agrees || index.edges_at(time).any(hides)
        };
        searched + self.replay(log, &reach.from, reach.to.as_ref(), is_settled)
    }

    /// Folds anew at each edge in `[from, to)` until the old steps hold again. Returns the work.
    fn replay(
        &mut self,
        log: &ChangeLog<C>,
        from: &C::Time,
        to: Option<&C::Time>,
        is_settled: impl Fn(&Self, &C::Time, Option<&C::Value>) -> bool,
    ) -> usize {
        let mut memo = Memo::new();
        if let Some((before, _)) = self.edges.range(..(from.clone(), 0)).next_back() {
            self.order.seed(before, &mut memo, self.steps.folded_at(before).cloned());
        }
        let mut steps: Vec<(C::Time, Option<C::Value>)> = Vec::new();
        let mut end = to.cloned();
        for time in self.edges_from(from).take_while(|time| is_before(*time, to)) {
            self.advance(log, time, &mut memo);
            let value = self.order.value(log, time, &mut memo);
            memo.work += 1;
            if is_settled(self, time, value.as_ref()) {
                end = Some(time.clone());
                break;
            }
            if steps.last().is_none_or(|(_, last)| *last != value) {
                steps.push((time.clone(), value));
            }
        }
        if !steps.is_empty() {
            self.steps.replace((from, end.as_ref()), steps);
        }
        memo.work
    }
}
