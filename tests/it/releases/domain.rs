//! The simulated service: its events, the ways to read an old one, and its deciders.

use std::fmt;

use bailiwick::*;
use serde::{Deserialize, Serialize};

use super::followers::{Due, Role};
use crate::support::bank::{Account, Overdrawn};

/// So few that events often share a key.
pub const ACCOUNTS: u32 = 3;

/// Which part of its stored event a line is. Readings with as many parts give them the same ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    pub index: usize,
    pub of: usize,
}

/// A current event, as the oracle sees it. A negative amount is a withdrawal.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub account: Account,
    pub amount: i64,
    pub part: Part,
}

impl Line {
    pub fn whole(account: Account, amount: i64) -> Self {
        Self { account, amount, part: Part { index: 0, of: 1 } }
    }

    fn deposited(self) -> Deposited {
        Deposited { account: self.account, amount: self.amount, part: self.part }
    }

    fn withdrawn(self) -> Withdrawn {
        Withdrawn { account: self.account, amount: -self.amount, part: self.part }
    }

    fn entry(self) -> Entry {
        if self.amount > 0 {
            Entry::Deposited(self.deposited())
        } else {
            Entry::Withdrawn(self.withdrawn())
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:+} on account {}", self.amount, self.account.0)?;
        if self.part.of > 1 {
            write!(f, " (part {} of {})", self.part.index + 1, self.part.of)?;
        }
        Ok(())
    }
}

#[derive(Event, Serialize, Deserialize)]
pub struct Deposited {
    #[tag]
    account: Account,
    amount: i64,
    part: Part,
}

#[derive(Event, Serialize, Deserialize)]
pub struct Withdrawn {
    #[tag]
    account: Account,
    amount: i64,
    part: Part,
}

#[derive(Event)]
pub enum Entry {
    Deposited(Deposited),
    Withdrawn(Withdrawn),
}

/// The old event. Every release can write it, and each has its own [`Reading`] of it.
#[derive(Event, Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Moved {
    #[tag]
    pub from: Account,
    #[tag]
    pub to: Account,
    pub amount: i64,
}

/// A set of events that a follower can have.
pub trait Lines: Event + __private::HasTag<Account> {
    const HAS_WITHDRAWALS: bool;

    fn line(&self) -> Line;
}

impl Lines for Deposited {
    const HAS_WITHDRAWALS: bool = false;

    fn line(&self) -> Line {
        Line { account: self.account, amount: self.amount, part: self.part }
    }
}

impl Lines for Entry {
    const HAS_WITHDRAWALS: bool = true;

    fn line(&self) -> Line {
        match self {
            Self::Deposited(deposited) => deposited.line(),
            Self::Withdrawn(Withdrawn { account, amount, part }) => {
                Line { account: *account, amount: -amount, part: *part }
            }
        }
    }
}

/// A follower's set of events, and its query.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Selection {
    pub has_withdrawals: bool,
    pub only: Option<Account>,
}

impl Selection {
    pub fn query(self) -> raw::Query {
        self.only.map_or_else(raw::Query::all, |account| raw::Query::tag(&account))
    }

    pub fn admits(self, line: &Line) -> bool {
        let is_in_set = self.has_withdrawals || line.amount > 0;
        is_in_set && self.only.is_none_or(|account| account == line.account)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.has_withdrawals { "all entries" } else { "deposits" })?;
        self.only.map_or(Ok(()), |account| write!(f, " of account {}", account.0))
    }
}

/// An event as it is stored.
#[derive(Debug, Clone, Copy)]
pub enum Written {
    Line(Line),
    Moved(Moved),
}

#[derive(Event)]
pub enum Writable {
    Deposited(Deposited),
    Withdrawn(Withdrawn),
    Moved(Moved),
}

impl Written {
    pub fn event(self) -> Writable {
        match self {
            Self::Line(line) if line.amount > 0 => Writable::Deposited(line.deposited()),
            Self::Line(line) => Writable::Withdrawn(line.withdrawn()),
            Self::Moved(moved) => Writable::Moved(moved),
        }
    }
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "{line}"),
            Self::Moved(Moved { from, to, amount }) => {
                write!(f, "Moved {amount} from {} to {}", from.0, to.0)
            }
        }
    }
}

/// A release's upcaster of [`Moved`].
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Reading {
    /// There is none, and no follower has the old type.
    #[default]
    Unread,
    Dropped,
    Renamed,
    RenamedWithOtherTags,
    RenamedWithOtherValues,
    Split,
    SplitTheOtherWayRound,
    /// It agrees with `Split` on some events, so that a sample may not tell the two apart.
    SplitWithFeeIfOdd,
}

impl Reading {
    pub const ALL: [Self; 8] = [
        Self::Unread,
        Self::Dropped,
        Self::Renamed,
        Self::RenamedWithOtherTags,
        Self::RenamedWithOtherValues,
        Self::Split,
        Self::SplitTheOtherWayRound,
        Self::SplitWithFeeIfOdd,
    ];

    pub fn lines(self, written: Written) -> Vec<Line> {
        let Moved { from, to, amount } = match written {
            Written::Line(line) => return vec![line],
            Written::Moved(moved) => moved,
        };
        let parts = match self {
            Self::Unread | Self::Dropped => vec![],
            Self::Renamed => vec![(to, amount)],
            Self::RenamedWithOtherTags => vec![(from, amount)],
            Self::RenamedWithOtherValues => vec![(to, amount + 101)],
            Self::SplitWithFeeIfOdd if amount % 2 == 1 => {
                vec![(from, -amount), (to, amount), (from, -1)]
            }
            Self::Split | Self::SplitWithFeeIfOdd => vec![(from, -amount), (to, amount)],
            Self::SplitTheOtherWayRound => vec![(to, amount), (from, -amount)],
        };
        let of = parts.len();
        let line = |(index, (account, amount))| Line { account, amount, part: Part { index, of } };
        parts.into_iter().enumerate().map(line).collect()
    }

    pub fn schema(self) -> Schema {
        let schema = Schema::new().events::<Writable>().events::<Acted>().events::<Frozen>();
        let lines = move |moved| self.lines(Written::Moved(moved));
        match self {
            Self::Unread => schema,
            Self::Dropped => schema.discard::<Moved>(),
            Self::Renamed | Self::RenamedWithOtherTags | Self::RenamedWithOtherValues => {
                schema.upcast(move |moved: Moved| lines(moved)[0].deposited())
            }
            Self::Split | Self::SplitTheOtherWayRound | Self::SplitWithFeeIfOdd => {
                schema.split(move |moved: Moved| lines(moved).into_iter().map(Line::entry))
            }
        }
    }
}

#[derive(Model, Default, Clone)]
#[model(events = Entry, by = Account)]
pub struct Funds(pub i64);

impl Evolve for Funds {
    fn evolve(&mut self, _: &Account, entry: &Entry, _: &Recorded) {
        self.0 += entry.line().amount;
    }
}

#[derive(Query, Debug, Clone, Copy, PartialEq, Serialize)]
#[query(funds: Funds = self.account)]
pub struct Withdraw {
    pub account: Account,
    pub amount: i64,
}

impl Withdraw {
    pub fn line(self) -> Line {
        Line::whole(self.account, -self.amount)
    }
}

impl Decider for Withdraw {
    type Event = Withdrawn;
    type Error = Overdrawn;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Withdrawn>, Overdrawn> {
        if state.funds.0 < self.amount {
            return Err(Overdrawn(state.funds.0));
        }
        Ok(vec![self.line().withdrawn()])
    }
}

/// The effect of a reaction or a timer. Its causation id says which event it answers.
#[derive(Event, Clone, Serialize, Deserialize)]
pub struct Acted {
    pub role: Role,
    pub line: Line,
    /// A timer's rule, in the release that ran it.
    pub due: Option<Due>,
}

/// Says whether reactions and timers are refused from here on, which parks their events.
#[derive(Event, Serialize, Deserialize)]
pub struct Frozen(pub bool);

#[derive(Model, Default)]
#[model(events = Frozen, last)]
pub struct IsFrozen(bool);

impl Evolve for IsFrozen {
    fn evolve(&mut self, _: &(), frozen: &Frozen, _: &Recorded) {
        self.0 = frozen.0;
    }
}

/// The command of reactions and timers.
#[derive(Query)]
#[query(is_frozen: IsFrozen)]
pub struct Act(pub Acted);

impl Decider for Act {
    type Event = Acted;
    type Error = &'static str;

    fn decide(&self, state: State<'_, Self>, _: &Context) -> Result<Vec<Acted>, &'static str> {
        if state.is_frozen.0 { Err("frozen") } else { Ok(vec![self.0.clone()]) }
    }
}
