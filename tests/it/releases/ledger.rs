//! What one follower owes, and what it has done.
//!
//! A job is owed if a release that was live when the cursor reached it would deliver it. Nobody
//! outside can see that moment, so the ledger keeps bounds. An **era** is a time in which the same
//! nodes run, and each event has the range of eras in which the cursor may have reached it. The
//! event must be delivered or parked if each of those eras has a release that wants it. It may be,
//! if one of them has.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bailiwick::ops::Parked;
use bailiwick::{Position, Recorded, Timestamp};

use super::domain::{Acted, Line, Part};
use super::followers::{ATTEMPTS, Begin, Code, Follower, Role};
use super::oracle::{Fact, Fault, Verdict};

/// The end of a range of eras that has not ended yet.
const OPEN: usize = usize::MAX;

/// The code that runs the follower on each node. It is empty while the follower is retired.
type Era = Vec<Code>;

type Parts = BTreeSet<Part>;

#[derive(Clone)]
pub struct Ledger {
    role: Role,
    /// Whether its decider may have refused, since all that was parked was last replayed.
    pub may_be_refused: bool,
    eras: Vec<Era>,
    /// The era in which it last had no work left.
    settled_in: usize,
    /// The era in which all that was parked was last replayed.
    replayed_in: usize,
    items: BTreeMap<Position, Item>,
}

/// One stored event, and what has become of it.
#[derive(Clone)]
struct Item {
    fact: Fact,
    /// The eras in which the cursor may have reached it.
    reach: Range<usize>,
    done: BTreeMap<Part, Ack>,
    /// The parts that consumers have in hand, with their attempts.
    held: BTreeMap<Part, u32>,
    /// The attempts that ended with their node's death.
    died: BTreeMap<Part, u32>,
    /// At most this many tries have failed.
    failures: u32,
    has_seen_crash: bool,
    is_parked: bool,
}

/// How sure it is that the store knows a part to be done.
#[derive(Clone, Copy, PartialEq)]
enum Ack {
    Stored,
    /// It will be stored, unless a node dies first.
    Sent,
    Doubtful,
}

impl Item {
    /// The lines that this code's set of events and query select.
    fn selected(&self, code: &Code) -> Vec<Line> {
        let mut lines = code.reading.lines(self.fact.written);
        lines.retain(|line| code.follower.selection.admits(line));
        lines
    }

    /// The lines that this code delivers. One that only cancels a timer is no job.
    fn jobs(&self, code: &Code) -> Vec<Line> {
        let mut lines = self.selected(code);
        lines.retain(|line| code.follower.due.is_none() || self.due(code, *line).is_some());
        lines
    }

    fn due(&self, code: &Code, line: Line) -> Option<Timestamp> {
        code.follower.due?.time(line, self.fact.time)
    }

    /// The parts that any of these codes delivers.
    fn parts<'a>(&self, codes: impl IntoIterator<Item = &'a Code>) -> Parts {
        codes.into_iter().flat_map(|code| self.jobs(code)).map(|line| line.part).collect()
    }

    /// Into how many parts this code splits it.
    fn split(&self, code: &Code) -> usize {
        code.reading.lines(self.fact.written).len()
    }

    fn surely_done(&self) -> Parts {
        self.done.iter().filter(|(_, ack)| **ack != Ack::Doubtful).map(|(part, _)| *part).collect()
    }
}

/// What the world tells it.
impl Ledger {
    pub fn new(follower: Follower, stored: &[Fact], may_be_refused: bool) -> Self {
        let mut ledger = Self {
            role: follower.role,
            may_be_refused,
            eras: vec![Era::new()],
            settled_in: 0,
            replayed_in: 0,
            items: BTreeMap::new(),
        };
        stored.iter().for_each(|fact| ledger.add(*fact));
        if follower.begin == Begin::Now {
            ledger.cursor_has_passed(Position(u64::MAX));
        }
        ledger
    }

    pub fn add(&mut self, fact: Fact) {
        let item = Item {
            fact,
            reach: self.era()..OPEN,
            done: BTreeMap::new(),
            held: BTreeMap::new(),
            died: BTreeMap::new(),
            failures: 0,
            has_seen_crash: false,
            is_parked: false,
        };
        self.items.insert(fact.position, item);
    }

    pub fn begin_era(&mut self, codes: Vec<Code>) {
        self.eras.push(codes);
    }

    pub fn is_retired(&self) -> bool {
        self.live().is_empty()
    }

    /// A handler was given a line. It may get one again.
    pub fn handled(&mut self, code: Code, position: Position, line: Line) -> Verdict {
        self.check_is_owed(&code, position, line)?;
        let mut earlier = self.items.range(..position).map(|(_, item)| item);
        if let Some(passed) = earlier.find(|item| self.is_surely_owed(item) && item.done.is_empty())
        {
            return self.fault("passes over an event", passed, format!("it is at {position}"));
        }
        self.item(position).done.insert(line.part, Ack::Stored);
        Ok(())
    }

    /// A consumer was given a line.
    pub fn delivered(
        &mut self,
        code: Code,
        position: Position,
        line: Line,
        attempt: u32,
    ) -> Verdict {
        self.check_is_owed(&code, position, line)?;
        self.check_is_new(position, line)?;
        self.check_attempt(position, line, attempt)?;
        if self.role == Role::OrderedGroup {
            self.check_order(position, line)?;
        }
        self.cursor_has_passed(position);
        self.item(position).held.insert(line.part, attempt);
        Ok(())
    }

    pub fn acked(&mut self, position: Position, line: Line) -> Verdict {
        self.handed_back(position, line);
        self.check_is_new(position, line)?;
        self.item(position).done.insert(line.part, Ack::Sent);
        Ok(())
    }

    pub fn nacked(&mut self, position: Position, line: Line) {
        self.handed_back(position, line);
        self.item(position).failures += 1;
    }

    /// A consumer no longer has a line. That alone costs no try.
    pub fn handed_back(&mut self, position: Position, line: Line) {
        self.item(position).held.remove(&line.part);
    }

    pub fn died_with(&mut self, position: Position, line: Line) {
        let item = self.item(position);
        item.died.extend(item.held.remove_entry(&line.part));
    }

    /// A node has died. That may cost any job a try, and lose the latest acknowledgements.
    pub fn crashed(&mut self) {
        for item in self.items.values_mut() {
            item.failures += 1;
            item.has_seen_crash = true;
            for ack in item.done.values_mut().filter(|ack| **ack == Ack::Sent) {
                *ack = Ack::Doubtful;
            }
        }
    }

    /// To the followers, a backup is as if all nodes had died when it was made.
    pub fn restored(&mut self) {
        self.crashed();
        self.items.values_mut().for_each(|item| item.held.clear());
    }

    /// A reaction or a timer has stored an effect.
    pub fn acted(&mut self, cause: Position, acted: &Acted, effect: &Recorded) -> Verdict {
        let line = acted.line;
        let Some(item) = self.items.get(&cause) else {
            return Err(Fault::new("an effect has no cause", cause));
        };
        let is_author =
            |code: &&Code| code.follower.due == acted.due && item.jobs(code).contains(&line);
        let recent = || self.eras_in(self.settled_in..OPEN);
        let Some(&author) = recent().flatten().find(is_author) else {
            return self.fault("acts as no running release would", item, line);
        };
        self.check_is_owed(&author, cause, line)?;
        self.check_is_new(cause, line)?;
        if self.role == Role::Timer {
            // Side by side, the time of either release may hold.
            let is_due = |code: &Code| {
                let lines = item.jobs(code).into_iter();
                lines.filter_map(|line| item.due(code, line)).any(|due| due <= effect.time())
            };
            let mut own_eras = recent().filter(|era| era.iter().any(|code| is_author(&code)));
            if !own_eras.any(|era| era.iter().any(is_due)) {
                return self.fault("goes off early", item, format!("{line} at {}", effect.time()));
            }
            let mut authors = recent().flatten().filter(is_author);
            if authors.all(|code| self.is_cancelled(code, cause, line, effect.position())) {
                return self.fault("goes off although it was cancelled", item, line);
            }
        }
        self.item(cause).done.insert(line.part, Ack::Stored);
        Ok(())
    }

    pub fn replayed(&mut self, position: Position) {
        let item = self.item(position);
        item.is_parked = false;
        item.died.clear();
    }

    /// What was a reason to park an event until now is none from here on.
    pub fn replayed_all(&mut self) {
        self.replayed_in = self.era();
        self.items.values_mut().for_each(|item| item.failures = 0);
    }

    /// The follower says that it has no work left. If that is refused, nothing has changed here.
    pub fn settled(&mut self, parked: &[Parked], now: Timestamp) -> Verdict {
        let is_parked = |position| parked.iter().any(|parked| parked.id.position() == position);
        for parked in parked {
            self.check_may_be_parked(parked)?;
        }
        for (position, item) in &self.items {
            if self.is_surely_owed(item) && !is_parked(*position) && !self.is_finished(item, now) {
                let done: Vec<_> = item.done.keys().collect();
                let rule = if item.parts(self.live()).is_empty() {
                    "drops a job that it should park"
                } else if done.is_empty() {
                    "loses a job"
                } else {
                    "loses part of a job"
                };
                return self.fault(rule, item, format!("it has done {done:?}"));
            }
        }
        self.cursor_has_passed(Position(u64::MAX));
        self.settled_in = self.era();
        for (position, item) in &mut self.items {
            // Another part of a timer's event may still be waiting for its time.
            item.is_parked = is_parked(*position) && self.role != Role::Timer;
            for ack in item.done.values_mut().filter(|ack| **ack == Ack::Sent) {
                *ack = Ack::Stored;
            }
        }
        Ok(())
    }

    fn cursor_has_passed(&mut self, position: Position) {
        let next_era = self.eras.len();
        for (_, item) in self.items.range_mut(..=position) {
            item.reach.end = item.reach.end.min(next_era);
        }
    }

    fn item(&mut self, position: Position) -> &mut Item {
        self.items.get_mut(&position).expect("it has been checked")
    }
}

/// The rules.
impl Ledger {
    fn check_is_owed(&self, code: &Code, position: Position, line: Line) -> Verdict {
        let Some(item) = self.items.get(&position) else {
            return Err(Fault::new("a job has no event", position));
        };
        if !item.jobs(code).contains(&line) {
            return self.fault("gets what its release does not read", item, line);
        }
        if !self.may_be_owed(item) {
            return self.fault("does a job that is not owed", item, line);
        }
        if item.is_parked {
            return self.fault("does a job that is parked", item, line);
        }
        Ok(())
    }

    fn check_is_new(&self, position: Position, line: Line) -> Verdict {
        let item = &self.items[&position];
        let done = item.surely_done();
        if done.iter().any(|part| part.of != line.part.of) {
            return self.fault(
                "does a job under two readings",
                item,
                format!("{done:?}, and {line}"),
            );
        }
        if done.contains(&line.part) {
            return self.fault("repeats a job", item, line);
        }
        if item.held.contains_key(&line.part) {
            return self.fault("hands out a job that a consumer has", item, line);
        }
        Ok(())
    }

    fn check_attempt(&self, position: Position, line: Line, attempt: u32) -> Verdict {
        let item = &self.items[&position];
        if attempt > item.failures + 1 {
            return self.fault(
                "counts a try that did not fail",
                item,
                format!("attempt {attempt}"),
            );
        }
        let died_in = item.died.get(&line.part).copied().unwrap_or(0);
        if attempt <= died_in && self.undisputed_jobs(item).is_some() {
            return self.fault(
                "forgets the try of a dead node",
                item,
                format!("attempt {attempt}"),
            );
        }
        Ok(())
    }

    fn check_order(&self, position: Position, line: Line) -> Verdict {
        for (earlier, item) in self.items.range(..=position) {
            let is_overtaken = |other: &Line| {
                let is_before = (*earlier, other.part) < (position, line.part);
                is_before && other.account == line.account && !item.done.contains_key(&other.part)
            };
            let jobs = self.undisputed_jobs(item).unwrap_or_default();
            if self.is_surely_owed(item) && jobs.iter().any(is_overtaken) {
                return self.fault("overtakes a job", item, format!("with {line} at {position}"));
            }
        }
        Ok(())
    }

    fn check_may_be_parked(&self, parked: &Parked) -> Verdict {
        let Some(item) = self.items.get(&parked.id.position()) else {
            return Err(Fault::new("a parked job has no event", parked.id));
        };
        if !self.may_be_owed(item) {
            return self.fault("parks a job that is not owed", item, &parked.reason);
        }
        let was_refused = parked.is_refusal && self.may_be_refused;
        let since_replay = item.reach.start.max(self.replayed_in)..OPEN;
        let was_stranded = self.eras_in(since_replay).any(|era| !self.can_deliver(era, item));
        if !was_refused && !was_stranded && item.failures < ATTEMPTS {
            return self.fault("parks a job without cause", item, &parked.reason);
        }
        Ok(())
    }

    fn may_be_owed(&self, item: &Item) -> bool {
        self.eras_in(item.reach.clone()).any(|era| !item.parts(era).is_empty())
    }

    fn is_surely_owed(&self, item: &Item) -> bool {
        let is_wanted = |era| !item.parts(era).is_empty();
        self.may_be_owed(item) && self.eras_in(item.reach.clone()).all(is_wanted)
    }

    /// Whether nothing is left to do for now, under one of the ways to split the event.
    fn is_finished(&self, item: &Item, now: Timestamp) -> bool {
        let mut finished: Parts = item.done.keys().copied().collect();
        if self.role == Role::Timer {
            finished.extend(self.cancelled_parts(item));
            self.add_waiting_parts(item, now, &mut finished);
        }
        finished.iter().any(|part| self.owed_parts(item, part.of).is_subset(&finished))
    }

    /// The parts that are surely owed, if the event is delivered in this many.
    fn owed_parts(&self, item: &Item, split: usize) -> Parts {
        // Once a release splits it otherwise, it may be read anew in any later era.
        let is_split_alike = self.codes_since(item).all(|code| item.split(code) == split);
        let eras = if is_split_alike { item.reach.clone() } else { item.reach.start..OPEN };
        let wanted = self.eras_in(eras).filter_map(|era| {
            let alike: Vec<_> = era.iter().filter(|code| item.split(code) == split).collect();
            (!alike.is_empty()).then(|| item.parts(alike))
        });
        wanted.reduce(|these, those| &these & &those).unwrap_or_default()
    }

    /// Whether the releases of an era can deliver all that may be left of an event.
    fn can_deliver(&self, era: &Era, item: &Item) -> bool {
        let begun = item.done.keys().copied().chain(self.cancelled_parts(item)).map(|part| part.of);
        let splits: BTreeSet<_> = begun.chain(era.iter().map(|code| item.split(code))).collect();
        let mut left = item.parts(self.codes_since(item));
        // An effect is stored before its acknowledgement, so after a crash it may count as left.
        if self.role.has_consumers() || !item.has_seen_crash {
            left = &left - &item.surely_done();
        }
        left.retain(|part| splits.contains(&part.of));
        let deliverable = item.parts(era);
        !deliverable.is_empty() && left.is_subset(&deliverable)
    }

    /// An event's jobs, if all releases since it was stored agree on their parts and keys.
    fn undisputed_jobs(&self, item: &Item) -> Option<Vec<Line>> {
        let outline =
            |code| item.jobs(code).iter().map(|line| (line.part, line.account)).collect::<Vec<_>>();
        let first = self.codes_since(item).next()?;
        self.codes_since(item).all(|code| outline(code) == outline(first)).then(|| item.jobs(first))
    }

    /// Whether this code sees a newer event of a timer's key, before the position `until`.
    fn is_cancelled(&self, code: &Code, position: Position, line: Line, until: Position) -> bool {
        self.items.range(position..until).any(|(later, item)| {
            let is_newer = |other: &Line| (*later, other.part) > (position, line.part);
            item.selected(code).iter().any(|other| other.account == line.account && is_newer(other))
        })
    }

    /// The timers that some release may have let pass without an effect.
    fn cancelled_parts(&self, item: &Item) -> Parts {
        let mut parts = Parts::new();
        for code in self.codes_since(item).filter(|code| code.follower.due.is_some()) {
            for line in item.jobs(code) {
                if self.is_cancelled(code, item.fact.position, line, Position(u64::MAX)) {
                    parts.insert(line.part);
                }
            }
        }
        parts
    }

    /// Adds the timers whose time need not have come.
    fn add_waiting_parts(&self, item: &Item, now: Timestamp, parts: &mut Parts) {
        let waiting = |code: &Code| {
            let mut lines = item.jobs(code);
            lines.retain(|line| item.due(code, *line) > Some(now));
            lines.into_iter().map(|line| line.part)
        };
        parts.extend(self.live().iter().flat_map(waiting));
        // A timer that no running release would set is parked only when its old time comes.
        let deliverable = item.parts(self.live());
        for part in self.codes_since(item).flat_map(waiting) {
            let is_its_split = deliverable.is_empty() || parts.iter().any(|own| own.of == part.of);
            if is_its_split && !deliverable.contains(&part) {
                parts.insert(part);
            }
        }
    }

    fn era(&self) -> usize {
        self.eras.len() - 1
    }

    fn live(&self) -> &Era {
        &self.eras[self.era()]
    }

    /// The eras of a range in which the follower was not retired.
    fn eras_in(&self, range: Range<usize>) -> impl Iterator<Item = &Era> {
        self.eras.iter().take(range.end).skip(range.start).filter(|era| !era.is_empty())
    }

    /// All code that has run the follower since an event was stored.
    fn codes_since(&self, item: &Item) -> impl Iterator<Item = &Code> {
        self.eras_in(item.reach.start..OPEN).flatten()
    }

    fn fault(&self, rule: &str, item: &Item, detail: impl std::fmt::Display) -> Verdict {
        let Fact { position, written, .. } = item.fact;
        let rule = format!("`{}` {rule}", self.role.name(false));
        Err(Fault::new(rule, format!("position {position}, {written}: {detail}")))
    }
}
