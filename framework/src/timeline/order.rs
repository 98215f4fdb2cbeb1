//! The order in which the changes that cover a time are folded.
//!
//! Those that are sorted in keep a fixed order, by `(from, seq)`. Those that override keep a fixed
//! order too, by `seq`. Only the way that the two interleave depends on the time. They are merged
//! from the back, so that a fold can start at the last set or at a result that is already known.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Change;
use super::action::Reach;
use super::intervals::Intervals;
use super::log::{ChangeLog, Seq};

#[derive(Clone)]
pub(super) struct Order<C: Change> {
    /// Latest first: a B-tree scans each node from the front, and most changes are the latest.
    sorted: BTreeSet<Reverse<(C::Time, Seq)>>,
    overriding: Intervals<C::Time>,
}

/// Names a prefix of an order by its last overriding change and its last sorted one.
type OrderPrefix = (Option<Seq>, Option<Seq>);

/// The results of folding prefixes, which carry over from one time to the next.
pub(super) struct Memo<S> {
    folded: BTreeMap<OrderPrefix, S>,
    /// How many changes have been applied.
    pub work: usize,
}

impl<S> Memo<S> {
    pub fn new() -> Self {
        Self { folded: BTreeMap::new(), work: 0 }
    }

    /// Drops the results that no longer hold once this overriding change has started or ended.
    pub fn forget(&mut self, overriding: Seq) {
        self.folded.extract_if((Some(overriding), None).., |_, _| true).for_each(drop);
    }
}

impl<C: Change> Order<C> {
    pub fn new<'a>(ranges: impl IntoIterator<Item = (Seq, &'a Reach<C::Time>)>) -> Self
    where
        C::Time: 'a,
    {
        let mut order = Self { sorted: BTreeSet::new(), overriding: Intervals::EMPTY };
        for (seq, reach) in ranges {
            order.put(seq, reach, true);
        }
        order
    }

    pub fn overrides(reach: &Reach<C::Time>) -> bool {
        C::OVERRIDES || reach.to.is_some()
    }

    /// Adds a change that is in force, or removes one that is not.
    pub fn put(&mut self, seq: Seq, reach: &Reach<C::Time>, in_force: bool) {
        match (Self::overrides(reach), in_force) {
            (true, true) => self.overriding.insert(seq, reach),
            (true, false) => self.overriding.remove(seq, &reach.from),
            (false, _) => put(&mut self.sorted, Reverse((reach.from.clone(), seq)), in_force),
        }
    }

    /// Whether a change is new to the log, and will come last throughout its range once added.
    pub fn adds_last(&self, log: &ChangeLog<C>, seq: Seq, reach: &Reach<C::Time>) -> bool {
        let latest = || self.sorted.first().map(|it| &it.0.0).max(self.overriding.latest_from());
        seq + 1 == log.slots().len() && (Self::overrides(reach) || latest() <= Some(&reach.from))
    }

    /// The overriding changes that cover `time`, last first.
    pub fn overriding(&self, time: &C::Time) -> impl Iterator<Item = Seq> {
        self.overriding.newest_first(time)
    }

    fn sorted(&self, time: &C::Time) -> impl Iterator<Item = &(C::Time, Seq)> {
        self.sorted.range(Reverse((time.clone(), Seq::MAX))..).map(|Reverse(key)| key)
    }

    /// Tells `memo` the result of the whole fold at `time`.
    pub fn seed<S>(&self, time: &C::Time, memo: &mut Memo<S>, state: S) {
        let whole = (self.overriding(time).next(), self.sorted(time).next().map(|(_, seq)| *seq));
        memo.folded.insert(whole, state);
    }

    /// The value at `time`, before perpetual changes.
    pub fn value(
        &self,
        log: &ChangeLog<C>,
        time: &C::Time,
        memo: &mut Memo<Option<C::Value>>,
    ) -> Option<C::Value> {
        self.fold(time, memo, |seq| log.resets(seq), |value, seq| log.apply(seq, value))
    }

    /// Folds the changes that cover `time`. Skips a prefix that `memo` holds, and all that comes
    /// before a change that `cuts`.
    pub fn fold<S: Clone + Default>(
        &self,
        time: &C::Time,
        memo: &mut Memo<S>,
        cuts: impl Fn(Seq) -> bool,
        mut step: impl FnMut(&mut S, Seq),
    ) -> S {
        let mut sorted = self.sorted(time).peekable();
        let mut overriding = self.overriding(time).peekable();
        let mut starts = self.overriding.latest_first(time).peekable();
        let mut tail = Vec::new();
        let mut state = loop {
            let prefix = (overriding.peek().copied(), sorted.peek().map(|(_, seq)| *seq));
            if let Some(state) = memo.folded.get(&prefix) {
                break state.clone();
            }
            // A sorted change follows an overriding one if it was recorded later, and starts no
            // earlier than any overriding change up to that one.
            let follows = sorted.next_if(|(from, seq)| {
                let Some(last_overriding) = prefix.0 else { return true };
                if *seq <= last_overriding {
                    return false;
                }
                // Overriding changes that have already left the prefix no longer count.
                while starts.next_if(|(_, seq)| *seq > last_overriding).is_some() {}
                starts.peek().is_none_or(|(start, _)| *start <= from)
            });
            let Some(last) = follows.map(|(_, seq)| *seq).or_else(|| overriding.next()) else {
                break S::default();
            };
            tail.push((prefix, last));
            if cuts(last) {
                break S::default();
            }
        };
        memo.work += tail.len();
        for (prefix, seq) in tail.into_iter().rev() {
            step(&mut state, seq);
            memo.folded.insert(prefix, state.clone());
        }
        state
    }
}

/// Makes `key` a member of `set`, or not.
pub(super) fn put<K: Ord>(set: &mut BTreeSet<K>, key: K, member: bool) {
    if member {
        set.insert(key);
    } else {
        set.remove(&key);
    }
}
