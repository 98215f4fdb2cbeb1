//! Queries about values: at a point, over a range, and across two timelines.

use std::convert::identity;
use std::iter;
use std::ops::Deref;

use itertools::Itertools;

use super::action::is_before;
use super::order::{Memo, Order};
use super::{Change, Period, Segment, State, Timeline};
use crate::raw::Known;

/// The values of two timelines at one time.
type Pair<A, B> = (Option<A>, Option<B>);

/// Segments in order, over the effective time of `C`.
type Segments<C, V> = Vec<Segment<<C as Change>::Time, V>>;

impl<C: Change> Timeline<C> {
    /// The value at an effective time, or `None` if it is not there yet or gone.
    pub fn value_at(&self, time: C::Time) -> Option<C::Value> {
        self.state_at(time).present()
    }

    /// The value at an effective time, or why there is none.
    pub fn state_at(&self, time: C::Time) -> State<C::Value> {
        let log = &self.log;
        if let Some(index) = self.point_index() {
            let value = index.steps.at(&time).and_then(|step| step.value(log));
            return State::new(value.cloned(), index.has_begun(&time));
        }
        let order = Order::new(log.ranges().filter(|(_, reach)| reach.covers(&time)));
        let begun = log.ranges().any(|(_, reach)| reach.has_begun_value(&time));
        State::new(log.amend(order.value(log, &time, &mut Memo::new())), begun)
    }

    /// The values in a period, clipped to it. Gaps are left out and equal neighbours are merged.
    pub fn segments(&self, period: impl Into<Period<C::Time>>) -> Vec<Segment<C::Time, C::Value>> {
        let Period { from, to } = period.into();
        merge(self.values(from.as_ref(), to.as_ref()), to.as_ref(), Clone::clone)
    }

    /// Whether a value is present at every time in a period. False if the period is empty or
    /// reversed, so that a mistaken range does not pass a check.
    pub fn exists_throughout(&self, period: impl Into<Period<C::Time>>) -> bool {
        let Period { from, to } = period.into();
        from.filter(|from| is_before(from, to.as_ref()))
            .is_some_and(|from| self.index().steps.presence(&from, to.as_ref()).all(identity))
    }

    /// Where two states of knowledge disagree, with the value as known at each, in that order.
    pub fn diff(
        &self,
        before: impl Into<Known>,
        after: impl Into<Known>,
    ) -> Segments<C, Pair<C::Value, C::Value>> {
        let before = self.as_known(before);
        let after = self.as_known(after);
        let pairs = before.beside(&after);
        let differences =
            pairs.map(|(time, (old, new))| (time, (old != new).then_some((old, new))));
        merge(differences, None, |(old, new)| (old.cloned(), new.cloned()))
    }

    /// Where both timelines have a value, with both values.
    pub fn join<D: Change<Time = C::Time>>(
        &self,
        other: &Timeline<D>,
    ) -> Segments<C, (C::Value, D::Value)> {
        let both = self.beside(other).map(|(time, (left, right))| (time, left.zip(right)));
        merge(both, None, |(left, right)| (left.clone(), right.clone()))
    }

    /// The times in `[from, to)` at which the value may change, each with the value from then on.
    fn values<'a>(
        &'a self,
        from: Option<&'a C::Time>,
        to: Option<&'a C::Time>,
    ) -> impl Iterator<Item = (&'a C::Time, Option<&'a C::Value>)> {
        self.index().steps.within(from, to).map(|(time, step)| (time, step.value(&self.log)))
    }

    /// The times at which either value may change, each with both values from then on.
    fn beside<'a, D: Change<Time = C::Time>>(
        &'a self,
        other: &'a Timeline<D>,
    ) -> impl Iterator<Item = (&'a C::Time, Pair<&'a C::Value, &'a D::Value>)> {
        let mut left = self.values(None, None).peekable();
        let mut right = other.values(None, None).peekable();
        let mut pair = (None, None);
        iter::from_fn(move || {
            let next = [left.peek().map(|step| step.0), right.peek().map(|step| step.0)];
            let time = next.into_iter().flatten().min()?;
            pair.0 = left.next_if(|step| step.0 == time).map_or(pair.0, |step| step.1);
            pair.1 = right.next_if(|step| step.0 == time).map_or(pair.1, |step| step.1);
            Some((time, pair))
        })
    }
}

/// The keys whose timelines have a value at an effective time, with those values.
///
/// For earlier knowledge, pass each timeline [as known](Timeline::as_known) then.
///
/// ```
/// # use std::collections::BTreeMap;
/// # use bailiwick::Position;
/// # use bailiwick::timeline::{Change, Timeline, all_at};
/// # fn show<C: Change<Time = u32>>(staff: &BTreeMap<String, Timeline<C>>, then: Position) {
/// let now: BTreeMap<_, _> = all_at(staff, 2026).collect();
/// let earlier = staff.iter().map(|(name, timeline)| (name, timeline.as_known(then)));
/// let earlier: BTreeMap<_, _> = all_at(earlier, 2026).collect();
/// # }
/// ```
pub fn all_at<K, C: Change>(
    timelines: impl IntoIterator<Item = (K, impl Deref<Target = Timeline<C>>)>,
    time: C::Time,
) -> impl Iterator<Item = (K, C::Value)> {
    let timelines = timelines.into_iter();
    timelines.filter_map(move |(key, timeline)| Some((key, timeline.value_at(time.clone())?)))
}

/// Turns steps that last until `end` into segments, without gaps and with equal neighbours merged.
fn merge<'a, T: Clone + 'a, B: PartialEq, V>(
    steps: impl Iterator<Item = (&'a T, Option<B>)>,
    end: Option<&'a T>,
    to_owned: impl Fn(B) -> V,
) -> Vec<Segment<T, V>> {
    let mut steps = steps.dedup_by(|a, b| a.1 == b.1).peekable();
    let mut segments = Vec::new();
    while let Some((from, value)) = steps.next() {
        let to = steps.peek().map(|(next, _)| *next).or(end);
        if let Some(value) = value {
            segments.push(Segment { from: from.clone(), to: to.cloned(), value: to_owned(value) });
        }
    }
    segments
}
