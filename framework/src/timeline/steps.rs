//! The folded value at every effective time, as a step function.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::OnceLock;

use super::Change;
use super::action::{Reach, is_before};
use super::log::{ChangeLog, Seq};

/// Each step holds from its key until the next key. Before the first, the value is absent.
#[derive(Clone)]
pub(super) struct Steps<T, V>(BTreeMap<T, Step<V>>);

#[derive(Clone)]
pub(super) struct Step<V> {
    folded: Option<V>,
    /// The value after perpetual changes, from the first query that needs it.
    amended: OnceLock<Box<Option<V>>>,
}

impl<V: Clone> Step<V> {
    fn new(folded: Option<V>) -> Self {
        Self { folded, amended: OnceLock::new() }
    }

    pub fn value<C: Change<Value = V>>(&self, log: &ChangeLog<C>) -> Option<&V> {
        if !log.has_perpetual() {
            return self.folded.as_ref();
        }
        self.amended.get_or_init(|| Box::new(log.amend(self.folded.clone()))).as_ref().as_ref()
    }
}

impl<T: Ord + Clone, V: Clone> Steps<T, V> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn at(&self, time: &T) -> Option<&Step<V>> {
        self.0.range(..=time).next_back().map(|(_, step)| step)
    }

    pub fn folded_at(&self, time: &T) -> Option<&V> {
        self.at(time)?.folded.as_ref()
    }

    /// The steps that overlap `[from, to)`, each with its start clipped to `from`.
    pub fn within<'a>(
        &'a self,
        from: Option<&'a T>,
        to: Option<&'a T>,
    ) -> impl Iterator<Item = (&'a T, &'a Step<V>)> {
        let first = from.and_then(|from| Some((from, self.at(from)?)));
        let rest = self.0.range((from.map_or(Unbounded, Excluded), Unbounded));
        first.into_iter().chain(rest).take_while(move |(start, _)| is_before(*start, to))
    }

    /// Whether the value is present, for each stretch of `[from, to)`.
    pub fn presence<'a>(&'a self, from: &'a T, to: Option<&'a T>) -> impl Iterator<Item = bool> {
        let before_first = self.at(from).is_none().then_some(false);
        let steps = self.within(Some(from), to).map(|(_, step)| step.folded.is_some());
        before_first.into_iter().chain(steps)
    }

    /// Replaces `[from, to)`, which is not empty, by new steps, of which the first is at `from`.
    pub fn replace(
        &mut self,
        (from, to): (&T, Option<&T>),
        steps: impl IntoIterator<Item = (T, Option<V>)>,
    ) {
        if let Some(to) = to {
            self.split(to);
        }
        self.0.extract_if(bounds(from.clone(), to.cloned()), |_, _| true).for_each(drop);
        self.0.extend(steps.into_iter().map(|(start, value)| (start, Step::new(value))));
    }

    /// Applies a change that comes last throughout its range. Returns how many steps it edited.
    pub fn apply_last<C>(&mut self, log: &ChangeLog<C>, seq: Seq, reach: &Reach<T>) -> usize
    where
        C: Change<Value = V>,
    {
        let from = &reach.from;
        let to = reach.to.as_ref();
        if reach.verb.resets() {
            let mut value = None;
            log.apply(seq, &mut value);
            self.replace((from, to), [(from.clone(), value)]);
            return 1;
        }
        self.split(from);
        if let Some(to) = to {
            self.split(to);
        }
        let mut edited = 0;
        for (_, step) in self.0.range_mut::<T, _>(bounds(from, to)) {
            log.apply(seq, &mut step.folded);
            step.amended.take();
            edited += 1;
        }
        edited
    }

    /// Takes note that the perpetual changes are no longer the same. Returns the number of steps.
    pub fn forget_amended(&mut self) -> usize {
        for step in self.0.values_mut() {
            step.amended.take();
        }
        self.0.len()
    }

    /// Makes a step start at `time`, and changes no value.
    fn split(&mut self, time: &T) {
        let folded = match self.0.range(..=time).next_back() {
            Some((start, _)) if start == time => return,
            before => before.and_then(|(_, step)| step.folded.clone()),
        };
        self.0.insert(time.clone(), Step::new(folded));
    }
}

fn bounds<T>(from: T, to: Option<T>) -> (Bound<T>, Bound<T>) {
    (Included(from), to.map_or(Unbounded, Excluded))
}
