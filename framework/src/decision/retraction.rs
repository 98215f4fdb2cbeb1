//! Holding retractions against their targets: the copy must be true, and the target must still stand.
//!
//! What the log says of the targets is a fold, like an append's condition. It is loaded off the actor
//! and then kept current, so of two retractions that race, on any nodes, only the first passes.
//!
//! `decide` runs again after that load, and may then pick later targets, such as the newest event. So a
//! second fold notes all that arrives meanwhile. Otherwise a busy key would need load after load.
//!
//! Both sides are compared as current events. So it does not matter in which version either is
//! stored, and the retraction of a whole event meets an earlier one of a part that it was split into.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BytesMut;
use compact_str::CompactString;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::decider::Context;
use super::fold::{Fold, FoldKind, KnownSets, ModelKey};
use super::query::{Missing, Models};
use crate::error::{Error, Result};
use crate::event::{Appendable, Part, Types};
use crate::limit::Limit;
use crate::raw::record::to_bytes;
use crate::raw::{EventId, Item, Position, Query, Stored, Tags};

#[inline]
pub(super) fn has_retractions<E: Appendable>(events: &[E]) -> bool {
    events.iter().any(|event| event.typed().is_some_and(|label| label.retracts.is_some()))
}

/// Checks the retractions among the events of one append.
#[cold]
pub(super) fn check_retractions<E: Appendable>(
    types: &Types,
    events: &[E],
    context: &Context,
    models: &Models<'_>,
) -> Result<Result<()>, Missing> {
    let events: Vec<_> = events.iter().map(|event| event as &dyn Appendable).collect();
    let append = match RetractingAppend::new(types, &events, context) {
        Ok(append) => append,
        Err(error) => return Ok(Err(error)),
    };
    let states = append.states(models)?;
    Ok(append.check(types, states))
}

/// The content of a current event, for comparing a copy with its target.
#[derive(Clone, Copy)]
struct EventDigests {
    current: u128,
    /// If it is stored in an old version: that name and version, and the digest of that value. An
    /// upcaster can make the same of two values, which a release without it would tell apart.
    old: Option<OldValue>,
}

#[derive(Clone, Copy)]
struct OldValue {
    version: (&'static str, u32),
    digest: u128,
}

impl EventDigests {
    fn of(types: &Types, stored: &Stored, part: &Part<'_>) -> Result<Self> {
        let record = stored.record()?;
        let mut old = None;
        if let Some(declared) = types.get(record.name, record.version)
            && declared.upcaster.is_some()
        {
            let version = (declared.ty.label.name, record.version);
            old = Some(OldValue { version, digest: types.value_digest(&record, stored.position)? });
        }
        Ok(Self { current: part.value_digest(types)?, old })
    }

    fn equals(self, other: Self) -> bool {
        let differs = |(one, other): (OldValue, OldValue)| {
            one.version == other.version && one.digest != other.digest
        };
        self.current == other.current && !self.old.zip(other.old).is_some_and(differs)
    }
}

/// What the log says of one target.
#[derive(Clone, Copy, Default)]
struct TargetState {
    content: Option<EventDigests>,
    retracted_at: Option<Position>,
}

#[derive(Default)]
struct TargetStates(HashMap<EventId, TargetState>);

impl TargetStates {
    /// Notes an event if it is one of the targets, or the retraction of one.
    fn observe(&mut self, types: &Types, stored: &Stored, part: &Part<'_>) -> Result<()> {
        let Some(state) = self.0.get_mut(&part.retracts().unwrap_or(part.id())) else {
            return Ok(());
        };
        match part.retracts() {
            Some(_) => state.retracted_at = Some(stored.position),
            None => state.content = Some(EventDigests::of(types, stored, part)?),
        }
        Ok(())
    }

    /// Adds these targets, with what a search has found of them.
    fn copy(&mut self, targets: &[EventId], search: Option<&TargetSearch>) {
        for target in targets {
            let found = search.and_then(|search| search.states.0.get(target)).copied();
            let found = found.unwrap_or_default();
            let state = self.0.entry(*target).or_default();
            state.content = state.content.or(found.content);
            state.retracted_at = state.retracted_at.or(found.retracted_at);
        }
    }

    fn check(&self, target: EventId, copy: EventDigests) -> Result<()> {
        let problem = match self.0.get(&target).copied().unwrap_or_default() {
            TargetState { content: None, .. } => format!(
                "there is no event {target} to retract that has the type and the tags of the copy"
            ),
            TargetState { content: Some(content), .. } if !content.equals(copy) => {
                format!("the event {target} differs from the copy in its retraction")
            }
            TargetState { retracted_at: Some(position), .. } => {
                format!("the event {target} is already retracted, at position {position}")
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem))
    }
}

/// An append that holds retractions, as it would be stored.
struct RetractingAppend {
    records: Vec<Stored>,
    /// The targets of all copies that have the same type and tags.
    targets: BTreeMap<(CompactString, Tags), BTreeSet<EventId>>,
    /// The end of the log before it.
    head: Position,
}

impl RetractingAppend {
    fn new(types: &Types, events: &[&dyn Appendable], context: &Context) -> Result<Self> {
        let records = encode(types, events, context)?;
        let mut by_copy = BTreeMap::<_, BTreeSet<_>>::new();
        for stored in &records {
            let Some(target) = stored.record()?.retracts else { continue };
            if target.position() == Position::ZERO || target.position() >= stored.position {
                return Err(Error::Invalid(format!("there is no event {target} to retract")));
            }
            let mut has_parts = false;
            types.visit(stored, |part| {
                let copy = part.to_raw()?;
                by_copy.entry((copy.name, copy.tags)).or_default().extend(copy.retracts);
                has_parts = true;
                Ok(())
            })?;
            if !has_parts {
                return Err(Error::Invalid(format!(
                    "the copy of the event {target} is upcast to nothing, so it retracts nothing"
                )));
            }
        }
        Ok(Self { records, targets: by_copy, head: context.head })
    }

    /// What the log before this append says of its targets.
    fn states(&self, models: &Models<'_>) -> Result<TargetStates, Missing> {
        let mut states = TargetStates::default();
        // Every fold is asked for before a missing one counts, so that all load together.
        for ((name, tags), targets) in &self.targets {
            let item = Item { types: [name.clone()].into(), tags: tags.clone() };
            let key = |targets: &[EventId]| {
                let kind = FoldKind::Targets(xxh3_64(&to_bytes(&(name, targets))));
                ModelKey { kind, tags: tags.clone() }
            };
            let recent = models.fold(key(&[]), || TargetSearch::all_after(&item, self.head)).ok();
            let recent_after = recent.map_or(self.head, |recent| recent.after);
            let is_earlier = |target: &EventId| target.position() <= recent_after;
            let (earlier, later): (Vec<_>, Vec<_>) = targets.iter().copied().partition(is_earlier);
            states.copy(&later, recent);
            if !earlier.is_empty() {
                let search = models.fold(key(&earlier), || TargetSearch::of(&item, &earlier));
                states.copy(&earlier, search.ok());
            }
        }
        models.require_all()?;
        Ok(states)
    }

    /// Goes through the append in order, since it can itself hold a target or retract one twice.
    fn check(&self, types: &Types, mut states: TargetStates) -> Result<()> {
        for stored in &self.records {
            types.visit(stored, |part| {
                if let Some(target) = part.retracts() {
                    states.check(target, EventDigests::of(types, stored, part)?)?;
                }
                states.observe(types, stored, part)
            })?;
        }
        Ok(())
    }
}

/// The records that these events would become. The catalogue has yet to admit them.
fn encode(types: &Types, events: &[&dyn Appendable], context: &Context) -> Result<Vec<Stored>> {
    Limit::EventsPerAppend.check(events.len())?;
    let mut encoded = Vec::with_capacity(events.len());
    let mut bytes = 0;
    for event in events {
        let label = event.typed().expect("an append with a retraction has only typed events");
        types.require(label)?;
        let unstorable = |problem| Error::Unstorable { name: label.name.into(), problem };
        let event = event.to_raw().map_err(|cause| unstorable(cause.to_string()))?;
        event.check()?;
        bytes += event.size();
        Limit::AppendBytes.check(bytes)?;
        encoded.push(event);
    }
    let Context { head, now, origin } = context;
    Ok(Stored::append(&encoded, *head, *now, origin, &mut BytesMut::new()).collect())
}

/// Looks for some targets and their retractions, among the events of one type with the same tags.
struct TargetSearch {
    item: Item,
    after: Position,
    /// Whether every event that it meets counts as a target.
    notes_all: bool,
    states: TargetStates,
}

impl TargetSearch {
    fn of(item: &Item, targets: &[EventId]) -> Self {
        let first = targets.iter().map(|id| id.position()).min().unwrap_or_default();
        let states = TargetStates(targets.iter().map(|id| (*id, TargetState::default())).collect());
        Self { item: item.clone(), after: first.previous(), notes_all: false, states }
    }

    fn all_after(item: &Item, after: Position) -> Self {
        Self { item: item.clone(), after, notes_all: true, states: TargetStates::default() }
    }
}

impl Fold for TargetSearch {
    fn query(&self, _: &Types, _: &mut KnownSets, _: &Tags) -> Result<Query> {
        Ok(self.item.clone().into())
    }

    fn feed(&mut self, types: &Types, query: &Query, stored: &Stored) -> Result<bool> {
        let mut matched = false;
        types.visit(stored, |part| {
            if part.matches(query) {
                matched = true;
                if self.notes_all && part.retracts().is_none() {
                    self.states.0.entry(part.id()).or_default();
                }
                self.states.observe(types, stored, part)?;
            }
            Ok(())
        })?;
        Ok(matched)
    }

    fn reset(&mut self) {
        self.states.0.values_mut().for_each(|state| *state = TargetState::default());
    }

    fn is_last(&self) -> bool {
        false
    }

    fn after(&self) -> Position {
        self.after
    }

    fn weight(&self) -> Option<usize> {
        None
    }
}
