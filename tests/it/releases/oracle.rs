//! What decisions and views must answer. It also keeps a ledger for each follower that acts.

use std::collections::BTreeMap;
use std::fmt;

use bailiwick::{Error, ExecuteError, Position, Timestamp};

use super::domain::{Line, Reading, Withdraw, Written};
use super::followers::{Begin, Code, Role};
use super::ledger::Ledger;
use super::releases::Release;
use crate::support::bank::{Account, Overdrawn};

/// A broken rule.
#[derive(Debug)]
pub struct Fault {
    /// The same words for every fault of a kind, so that shrinking can keep to one.
    pub rule: String,
    pub detail: String,
    /// The index of the step that showed it. It is `None` for the checks after the last.
    pub step: Option<usize>,
}

pub type Verdict<T = ()> = Result<T, Fault>;

impl Fault {
    pub fn new(rule: impl Into<String>, detail: impl fmt::Display) -> Self {
        Self { rule: rule.into(), detail: detail.to_string(), step: None }
    }

    pub fn unless_equal<T: PartialEq + fmt::Debug>(rule: &str, got: T, right: T) -> Verdict {
        if got == right {
            return Ok(());
        }
        Err(Self::new(rule, format!("got {got:?}, and {right:?} is right")))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(format!("a call fails, with the kind {:?}", error.kind()), error)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.step {
            Some(index) => write!(f, "at step {}, ", index + 1)?,
            None => write!(f, "in the end, ")?,
        }
        write!(f, "{}: {}", self.rule, self.detail)
    }
}

/// An event of the log, other than an effect.
#[derive(Debug, Clone, Copy)]
pub struct Fact {
    pub position: Position,
    pub time: Timestamp,
    pub written: Written,
}

#[derive(Clone, Default)]
pub struct Oracle {
    facts: Vec<Fact>,
    /// The command that has used each idempotency key, and where its event is.
    keys: BTreeMap<u8, (Withdraw, Position)>,
    /// A follower has one ledger under all its names, from the first release that has it.
    pub ledgers: BTreeMap<Role, Ledger>,
    is_frozen: bool,
    /// The ledgers know the effects up to here.
    pub effects_seen: Position,
}

impl Oracle {
    pub fn appended(&mut self, fact: Fact) {
        self.facts.push(fact);
        self.ledgers.values_mut().for_each(|ledger| ledger.add(fact));
    }

    /// The position that a follower must reach to have passed all its events.
    pub fn last_position(&self) -> Position {
        self.facts.last().map_or(Position::ZERO, |fact| fact.position)
    }

    pub fn lines(&self, reading: Reading) -> impl Iterator<Item = Line> {
        self.facts.iter().flat_map(move |fact| reading.lines(fact.written))
    }

    pub fn funds(&self, reading: Reading, account: Account) -> i64 {
        self.lines(reading).filter(|line| line.account == account).map(|line| line.amount).sum()
    }

    /// Judges the answer to a command: its receipt's position and time, or its error.
    pub fn decided(
        &mut self,
        reading: Reading,
        command: Withdraw,
        key: u8,
        answer: Result<(Position, Timestamp), ExecuteError<Overdrawn>>,
    ) -> Verdict {
        let funds = self.funds(reading, command.account);
        let first_use = self.keys.get(&key).copied();
        let is_right = match (first_use, &answer) {
            (Some(first_use), Ok((position, _))) => first_use == (command, *position),
            (None, Ok((position, _))) => {
                funds >= command.amount && *position > self.last_position()
            }
            (None, Err(ExecuteError::Refused(Overdrawn(seen)))) => {
                funds < command.amount && *seen == funds
            }
            (Some((first, _)), Err(error)) => {
                first != command && format!("{error:?}").contains("idempotency key")
            }
            (None, Err(_)) => false,
        };
        if !is_right {
            let detail = format!("{answer:?}, with funds of {funds} and the key at {first_use:?}");
            return Err(Fault::new("a decision is wrong", detail));
        }
        if let (None, Ok((position, time))) = (first_use, answer) {
            self.keys.insert(key, (command, position));
            self.appended(Fact { position, time, written: Written::Line(command.line()) });
        }
        Ok(())
    }

    pub fn frozen(&mut self, is_frozen: bool) {
        self.is_frozen = is_frozen;
        self.ledgers.values_mut().for_each(|ledger| ledger.may_be_refused |= is_frozen);
    }

    /// All that a follower had parked gets a new chance.
    pub fn replayed_all(&mut self, role: Role) {
        let is_frozen = self.is_frozen;
        let ledger = self.ledger(role);
        ledger.replayed_all();
        ledger.may_be_refused = is_frozen;
    }

    pub fn ledger(&mut self, role: Role) -> &mut Ledger {
        self.ledgers.get_mut(&role).expect("a release has registered it")
    }

    /// Whether the release has a new follower that would meet stored events, and no start for it.
    pub fn must_refuse(&self, release: &Release) -> bool {
        release.followers.values().any(|follower| {
            let is_new = !self.ledgers.contains_key(&follower.role);
            let has_history =
                self.lines(release.reading).any(|line| follower.selection.admits(&line));
            is_new && has_history && follower.begin == Begin::Unsaid
        })
    }

    /// These releases run from now on.
    pub fn running(&mut self, releases: &[&Release]) {
        for role in Role::ALL {
            let codes: Vec<Code> =
                releases.iter().filter_map(|release| release.code(role)).collect();
            if let Some(code) = codes.first() {
                let new = || Ledger::new(code.follower, &self.facts, self.is_frozen);
                self.ledgers.entry(role).or_insert_with(new);
            }
            if let Some(ledger) = self.ledgers.get_mut(&role) {
                ledger.begin_era(codes);
            }
        }
    }
}
