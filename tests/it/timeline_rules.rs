//! Every timeline query against a naive sort-and-fold, on seeded random logs.

use std::ops::Range;

use bailiwick::timeline::{Action, AnomalyKind, Change, Phase, Segment, State, Timeline, all_at};
use bailiwick::{EventId, Position, Recorded};
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Serialize};

/// Few times, so that ties are common. Every range starts and ends before the last one.
const TIMES: Range<u8> = 0..13;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Verb {
    Create,
    Update,
    Set,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Op {
    Ranged {
        verb: Verb,
        from: u8,
        to: Option<u8>,
        n: u8,
    },
    Perpetual(u8),
    /// Names an index into the log. `direct` goes through `Timeline::retract`.
    Retract {
        target: usize,
        direct: bool,
    },
    Nothing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Fact<const OVERRIDES: bool>(Op);

impl<const OVERRIDES: bool> Change for Fact<OVERRIDES> {
    type Time = u8;
    type Value = u8;
    const OVERRIDES: bool = OVERRIDES;

    fn action(&self) -> Action<'_, u8, u8> {
        match self.0 {
            Op::Ranged { verb, from, to, n } => match verb {
                Verb::Create => Action::create(from, n),
                Verb::Update => Action::update(from, move |value| *value = edit(*value, n)),
                Verb::Set => Action::set(from, n),
                Verb::Delete => Action::delete(from),
            }
            .until(to),
            Op::Perpetual(n) => Action::perpetual(move |value| *value = edit(*value, n)),
            Op::Retract { target, .. } => Action::retract(id(target)),
            Op::Nothing => Action::nothing(),
        }
    }
}

/// Depends on the order of edits, and often makes different values equal again.
fn edit(value: u8, n: u8) -> u8 {
    (value * 2 + n) % 6
}

fn id(index: usize) -> EventId {
    Position(index as u64 + 1).into()
}

fn stamp(index: usize) -> Recorded {
    Recorded::new(id(index).position(), Timestamp::from_second(index as i64 + 1).unwrap())
}

fn logs() -> impl Strategy<Value = Vec<Op>> {
    use Verb::*;
    let verb = prop::sample::select(&[Create, Update, Update, Update, Set, Set, Delete]);
    let ranged = (verb, 1..8_u8, prop::option::weighted(0.35, 0..6_u8), 0..6_u8).prop_map(
        |(verb, from, length, n)| Op::Ranged { verb, from, to: length.map(|it| from + it - 1), n },
    );
    let retract =
        (0..20_usize, any::<bool>()).prop_map(|(target, direct)| Op::Retract { target, direct });
    let perpetual = (0..6_u8).prop_map(Op::Perpetual);
    let op = prop_oneof![20 => ranged, 8 => retract, 1 => perpetual, 1 => Just(Op::Nothing)];
    prop::collection::vec(op, 0..28)
}

/// The rules, one by one, over the events that are known.
#[derive(Clone, Copy)]
struct Naive<'a> {
    log: &'a [Op],
    overrides: bool,
}

/// A change that covers some time.
#[derive(Clone, Copy)]
struct Cover {
    sort_time: u8,
    index: usize,
    verb: Verb,
    from: u8,
    n: u8,
}

impl Naive<'_> {
    fn known(self, count: usize) -> Self {
        Self { log: &self.log[..count], ..self }
    }

    fn is_in_force(self, index: usize) -> bool {
        !(index + 1..self.log.len()).any(|later| {
            matches!(self.log[later], Op::Retract { target, .. } if target == index)
                && self.is_in_force(later)
        })
    }

    fn in_force(self) -> impl Iterator<Item = (usize, Op)> {
        self.log.iter().copied().enumerate().filter(move |(index, _)| self.is_in_force(*index))
    }

    fn order(self, time: u8) -> Vec<Cover> {
        let mut order: Vec<Cover> = Vec::new();
        for (index, op) in self.in_force() {
            if let Op::Ranged { verb, from, to, n } = op
                && (from..to.unwrap_or(u8::MAX)).contains(&time)
            {
                let overridden = order.iter().filter(|_| self.overrides || to.is_some());
                let sort_time = overridden.map(|it| it.sort_time).fold(from, u8::max);
                order.push(Cover { sort_time, index, verb, from, n });
            }
        }
        order.sort_by_key(|it| (it.sort_time, it.index));
        order
    }

    /// The value, and the changes that did something.
    fn fold(self, order: &[Cover]) -> (Option<u8>, Vec<usize>) {
        let (mut value, mut applied) = (None, Vec::new());
        for cover in order {
            value = match (cover.verb, value) {
                (Verb::Create, None) | (Verb::Set, _) => Some(cover.n),
                (Verb::Update, Some(value)) => Some(edit(value, cover.n)),
                (Verb::Delete, Some(_)) => None,
                _ => continue,
            };
            applied.push(cover.index);
        }
        for (index, op) in self.log.iter().enumerate() {
            if let Op::Perpetual(n) = op {
                value = value.map(|it| if self.is_in_force(index) { edit(it, *n) } else { it });
            }
        }
        (value, applied)
    }

    fn value(self, time: u8) -> Option<u8> {
        self.fold(&self.order(time)).0
    }

    fn state(self, time: u8) -> State<u8> {
        let began =
            |time| self.order(time).iter().any(|it| matches!(it.verb, Verb::Create | Verb::Set));
        match self.value(time) {
            Some(value) => State::Present(value),
            None if (0..=time).any(began) => State::Gone,
            None => State::NotYet,
        }
    }

    fn phases(self) -> Vec<Phase<u8, u8>> {
        let mut phases = Vec::new();
        for from in TIMES {
            let (order, count) = (self.order(from), phases.len());
            let (value, applied) = self.fold(&order);
            for (place, cover) in order.iter().enumerate() {
                let (up_to, after) = order.split_at(place + 1);
                let over: Vec<_> = after.iter().copied().filter(|it| it.from < from).collect();
                let hidden = over.iter().any(|it| matches!(it.verb, Verb::Set | Verb::Delete));
                if cover.from == from && applied.contains(&cover.index) && !hidden {
                    let value = self.fold(&[up_to, &over].concat()).0;
                    phases.push(Phase { from, value, id: Some(id(cover.index)) });
                }
            }
            if phases.len() == count && from > 0 && value != self.value(from - 1) {
                phases.push(Phase { from, value, id: None });
            }
        }
        phases
    }

    fn anomalies(self) -> Vec<(EventId, AnomalyKind)> {
        let applied: Vec<_> = TIMES.flat_map(|time| self.fold(&self.order(time)).1).collect();
        let kind = |index, op| match op {
            Op::Ranged { from, to: Some(to), .. } if to <= from => Some(AnomalyKind::EmptyRange),
            Op::Ranged { .. } if applied.contains(&index) => None,
            Op::Ranged { verb: Verb::Create, .. } => Some(AnomalyKind::AlreadyPresent),
            Op::Ranged { .. } => Some(AnomalyKind::Absent),
            Op::Retract { target, .. } if target >= index => Some(AnomalyKind::UnknownTarget),
            _ => None,
        };
        self.in_force().filter_map(|(index, op)| Some((id(index), kind(index, op)?))).collect()
    }
}

/// Segments from the value at each time. What holds at the last of [`TIMES`] holds for ever.
fn segments<V: PartialEq>(range: Range<u8>, at: impl Fn(u8) -> Option<V>) -> Vec<Segment<u8, V>> {
    let mut segments: Vec<Segment<u8, V>> = Vec::new();
    for (from, value) in range.filter_map(|time| Some((time, at(time)?))) {
        let to = Some(from + 1).filter(|to| TIMES.contains(to));
        match segments.last_mut() {
            Some(last) if last.to == Some(from) && last.value == value => last.to = to,
            _ => segments.push(Segment { from, to, value }),
        }
    }
    segments
}

/// Records the log, and checks the values after each event.
fn build<const OVERRIDES: bool>(naive: Naive<'_>) -> Timeline<Fact<OVERRIDES>> {
    let mut timeline = Timeline::default();
    for (index, op) in naive.log.iter().enumerate() {
        match *op {
            Op::Retract { target, direct: true } => timeline.retract(id(target), &stamp(index)),
            op => timeline.record(Fact(op), &stamp(index)),
        }
        let expected = segments(TIMES, |time| naive.known(index + 1).value(time));
        assert_eq!(timeline.segments(..), expected, "after event {index}");
    }
    timeline
}

fn compare<const O: bool>(timeline: &Timeline<Fact<O>>, naive: Naive<'_>, range: Range<u8>) {
    for time in TIMES {
        assert_eq!(timeline.state_at(time), naive.state(time), "at {time}");
    }
    let value = |time| naive.value(time);
    assert_eq!(timeline.segments(range.clone()), segments(range.clone(), value));
    assert_eq!(timeline.segments(range.start..), segments(range.start..TIMES.end, value));
    assert_eq!(timeline.segments(..range.end), segments(0..range.end, value));
    for (exists, mut times) in [
        (timeline.exists_throughout(range.clone()), range.clone()),
        (timeline.exists_throughout(range.start..), range.start..TIMES.end),
    ] {
        assert_eq!(exists, !times.is_empty() && times.all(|time| value(time).is_some()));
    }
    assert_eq!(timeline.phases(), naive.phases());

    let anomalies = timeline.anomalies().into_iter().map(|it| (it.id, it.kind));
    assert_eq!(anomalies.collect::<Vec<_>>(), naive.anomalies());

    let mut history: Vec<_> = (0..=naive.log.len())
        .map(|count| (Position(count as u64), naive.known(count).state(range.start)))
        .collect();
    history.dedup_by_key(|(_, state)| *state);
    let revisions = timeline.history(range.start).into_iter().map(|it| (it.position, it.state));
    assert_eq!(revisions.collect::<Vec<_>>(), history[1..]);

    let changes =
        naive.in_force().filter(|(_, op)| !matches!(op, Op::Retract { direct: true, .. }));
    let changes: Vec<_> = changes.map(|(index, op)| (id(index), op)).collect();
    assert_eq!(timeline.changes().map(|(id, fact)| (id, fact.0)).collect::<Vec<_>>(), changes);
    let found = (0..=naive.log.len()).map(id).filter_map(|id| Some((id, timeline.change(id)?.0)));
    assert_eq!(found.collect::<Vec<_>>(), changes);
}

fn check<const OVERRIDES: bool>(log: &[Op], count: usize, range: Range<u8>) {
    let count = count.min(log.len());
    let now = Naive { log, overrides: OVERRIDES };
    let (then, position) = (now.known(count), Position(count as u64));
    let timeline = build::<OVERRIDES>(now);
    compare(&timeline, now, range.clone());
    compare(&timeline.as_known(position), then, range.clone());

    let bytes = postcard::to_stdvec(&timeline).unwrap();
    let loaded: Timeline<Fact<OVERRIDES>> = postcard::from_bytes(&bytes).unwrap();
    assert_eq!(postcard::to_stdvec(&loaded).unwrap(), bytes);
    compare(&loaded, now, range.clone());

    let earlier = loaded.as_known(Timestamp::from_second(count as i64).unwrap());
    let values = |time| (then.value(time), now.value(time));
    let differs = |time| Some(values(time)).filter(|(old, new)| old != new);
    assert_eq!(timeline.diff(position, Timestamp::MAX), segments(TIMES, differs));
    assert_eq!(earlier.join(&timeline), segments(TIMES, |time| values(time).0.zip(values(time).1)));

    let all = all_at([("then", &*earlier), ("now", &timeline)], range.start);
    let expected = [("then", then), ("now", now)].into_iter();
    assert!(all.eq(expected.filter_map(|(key, naive)| Some((key, naive.value(range.start)?)))));
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn insert_timelines_follow_the_rules(
        log in logs(), count in 0..20_usize, from in TIMES, to in TIMES,
    ) {
        check::<false>(&log, count, from..to);
    }

    #[test]
    fn override_timelines_follow_the_rules(
        log in logs(), count in 0..20_usize, from in TIMES, to in TIMES,
    ) {
        check::<true>(&log, count, from..to);
    }
}

#[test]
fn a_long_run_of_back_dated_updates_is_caught_up_with() {
    let ranged = |verb, from, n| Op::Ranged { verb, from, to: None, n };
    let updates = (1..=200).rev().map(|from| ranged(Verb::Update, from, from % 5));
    let log: Vec<_> = [ranged(Verb::Create, 0, 1)].into_iter().chain(updates).collect();
    let mut timeline = Timeline::default();
    for (index, op) in log.iter().enumerate() {
        timeline.record(Fact::<false>(*op), &stamp(index));
    }
    let naive = Naive { log: &log, overrides: false };
    for time in (0..=200).step_by(13) {
        assert_eq!(timeline.value_at(time), naive.value(time));
    }
}

#[test]
fn timelines_cross_threads() {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<Timeline<Fact<false>>>();
}
