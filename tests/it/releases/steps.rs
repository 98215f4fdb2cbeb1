//! What can happen to a service, and how a seed draws a history of that.
//!
//! Every step is possible in every state, though it may do nothing. So any step can be left out.

use std::fmt;
use std::ops::RangeInclusive;

use fastrand::Rng;

use super::domain::{ACCOUNTS, Line, Moved, Reading, Withdraw, Written};
use super::followers::{Follower, Role};
use super::projections::VARIANTS;
use super::releases::Change;
use crate::support::bank::Account;

const STEPS: RangeInclusive<usize> = 12..=36;

/// So few that commands often share one.
const IDEMPOTENCY_KEYS: u8 = 4;

/// One of the running nodes. If only one runs, both mean that.
#[derive(Debug, Clone, Copy)]
pub enum Which {
    Older,
    Newer,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Shutdown,
    Kill,
}

/// How a release takes over.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Handover {
    /// All nodes end first.
    After(Ending),
    /// The newer node goes on running.
    SideBySide,
}

/// What a consumer does with a delivery.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reply {
    Ack,
    Nack,
    /// It keeps the delivery until the group is settled, or the node ends.
    Hold,
}

#[derive(Debug, Clone)]
pub enum Step {
    Append(Which, Vec<Written>),
    Command {
        node: Which,
        command: Withdraw,
        key: u8,
    },
    /// Checks every view and model of a node.
    Read(Which),
    Consume {
        node: Which,
        role: Role,
        count: usize,
        reply: Reply,
    },
    FailHandler,
    Freeze(bool),
    /// Lets a follower finish its work, and checks that nothing is missing.
    Settle(Role),
    /// Settles a follower, and then replays what it has parked.
    Replay(Role),
    PassHours(i64),
    Deploy(Vec<Change>, Handover),
    Rollback(Handover),
    Restart(Which, Ending),
    /// Ends one of two nodes.
    Remove(Which, Ending),
    /// Runs a paused node alone for a while, and then an ordinary one.
    Pause,
    Backup,
    /// Goes back to the last backup, and its release. Without one, it makes one first.
    Restore,
}

/// The first step is a deploy.
pub fn draw(seed: u64, is_store_shared: bool) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    // A history with few followers changes each of them often, and so gets deeper than one with all.
    let role_count = rng.choice([1, 1, 2, 2, 3, Role::ALL.len()]).unwrap();
    let roles = rng.choose_multiple(Role::ALL, role_count);
    let has_projections = rng.bool();
    let upcaster_percent = rng.choice([10, 40, 80]).unwrap();
    let length = rng.usize(STEPS);
    let mut dice = Dice { rng, roles, has_projections, upcaster_percent, is_store_shared };
    let mut history = vec![dice.first_deploy()];
    history.extend((0..length).map(|_| dice.step()));
    tell_upcasters_apart(&mut history);
    history
}

/// Real releases differ in their executables. These share one, so if their upcasters are to run side
/// by side, only stored events can tell them apart.
fn tell_upcasters_apart(history: &mut Vec<Step>) {
    let changes_upcaster = |step: &Step| matches!(step, Step::Deploy(changes, _) if changes.iter().any(|it| matches!(it, Change::Upcaster(_))));
    let is_side_by_side = |step: &Step| {
        matches!(step, Step::Deploy(_, Handover::SideBySide) | Step::Rollback(Handover::SideBySide))
    };
    let first_change = (1..history.len()).find(|index| changes_upcaster(&history[*index]));
    if let Some(first) = first_change.filter(|first| history[*first..].iter().any(is_side_by_side))
    {
        let sample = Moved { from: Account(0), to: Account(1), amount: 3 };
        history.insert(first, Step::Append(Which::Older, vec![Written::Moved(sample)]));
    }
}

struct Dice {
    rng: Rng,
    roles: Vec<Role>,
    has_projections: bool,
    /// How many of the changes between releases are of the upcaster.
    upcaster_percent: u8,
    is_store_shared: bool,
}

impl Dice {
    fn first_deploy(&mut self) -> Step {
        let mut changes = vec![self.upcaster()];
        for role in self.roles.clone() {
            if !self.one_in(5) {
                changes.push(Change::Follower(Follower::draw(role, &mut self.rng)));
            }
        }
        if self.has_projections {
            changes.push(self.projection());
        }
        Step::Deploy(changes, Handover::After(Ending::Shutdown))
    }

    fn step(&mut self) -> Step {
        let node = self.pick(&[Which::Older, Which::Newer]);
        let role = self.role();
        match self.rng.u8(..100) {
            0..25 => Step::Append(node, self.several(Self::event)),
            25..31 => self.command(node),
            31..40 => Step::Read(node),
            40..58 => self.disturb(node, role),
            58..66 => Step::Settle(role),
            66..70 => Step::Replay(role),
            70..84 => Step::Deploy(self.several(Self::change), self.handover()),
            84..89 => Step::Rollback(self.handover()),
            89..93 => Step::Restart(node, self.ending()),
            93..97 if self.is_store_shared => Step::Remove(node, self.ending()),
            93..97 => Step::Settle(role),
            97 => Step::Pause,
            98 => Step::Backup,
            _ => Step::Restore,
        }
    }

    /// A step that leaves a follower's work failed, half done or due.
    fn disturb(&mut self, node: Which, role: Role) -> Step {
        match role {
            Role::Handler => Step::FailHandler,
            Role::Group | Role::OrderedGroup => {
                let reply = self.pick(&[Reply::Ack, Reply::Nack, Reply::Nack, Reply::Hold]);
                Step::Consume { node, role, count: self.rng.usize(1..=4), reply }
            }
            Role::Timer if !self.one_in(4) => Step::PassHours(self.rng.i64(1..=3)),
            Role::Reaction | Role::Timer => Step::Freeze(self.rng.bool()),
        }
    }

    fn event(&mut self) -> Written {
        let account = self.account();
        let amount = self.rng.i64(2..=9);
        match self.rng.u8(..6) {
            0..3 => Written::Moved(Moved { from: account, to: self.account(), amount }),
            3..5 => Written::Line(Line::whole(account, amount)),
            _ => Written::Line(Line::whole(account, -amount)),
        }
    }

    /// A key mostly comes with the same command, as when a client tries again.
    fn command(&mut self, node: Which) -> Step {
        let key = self.rng.u8(..IDEMPOTENCY_KEYS);
        let amount = if self.one_in(5) { 2 } else { 3 };
        let command = Withdraw { account: Account(u32::from(key) % ACCOUNTS), amount };
        Step::Command { node, command, key }
    }

    fn change(&mut self) -> Change {
        let role = self.role();
        if self.rng.u8(..100) < self.upcaster_percent {
            self.upcaster()
        } else if self.has_projections && self.rng.bool() {
            self.projection()
        } else if self.one_in(8) {
            Change::NoFollower(role)
        } else {
            Change::Follower(Follower::draw(role, &mut self.rng))
        }
    }

    fn upcaster(&mut self) -> Change {
        Change::Upcaster(self.pick(&Reading::ALL))
    }

    fn projection(&mut self) -> Change {
        let variant = self.rng.choice(VARIANTS).unwrap();
        if self.one_in(8) {
            Change::NoProjection(variant.family())
        } else {
            Change::Projection(variant)
        }
    }

    fn handover(&mut self) -> Handover {
        if self.is_store_shared && !self.one_in(3) {
            Handover::SideBySide
        } else {
            Handover::After(self.ending())
        }
    }

    /// On a shared store the others take seconds to notice a kill, so there it is rarer.
    fn ending(&mut self) -> Ending {
        let odds = if self.is_store_shared { 8 } else { 3 };
        if self.one_in(odds) { Ending::Kill } else { Ending::Shutdown }
    }

    fn role(&mut self) -> Role {
        *self.rng.choice(&self.roles).unwrap()
    }

    fn account(&mut self) -> Account {
        Account(self.rng.u32(..ACCOUNTS))
    }

    fn several<T>(&mut self, draw: fn(&mut Self) -> T) -> Vec<T> {
        let count = self.pick(&[1, 1, 2, 3]);
        (0..count).map(|_| draw(self)).collect()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.rng.choice(choices).unwrap()
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }
}

fn list(items: &[impl fmt::Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Append(node, events) => write!(f, "{node} appends {}", list(events)),
            Self::Command { node, command, key } => {
                write!(f, "{node} decides on {} under the key {key}", command.line())
            }
            Self::Read(node) => write!(f, "{node} is read"),
            Self::Consume { node, role, count, reply } => {
                write!(f, "{node} takes up to {count} of `{}`: {reply:?}", role.name(false))
            }
            Self::FailHandler => write!(f, "The handler's next batch fails"),
            Self::Freeze(true) => write!(f, "Reactions and timers are refused from now on"),
            Self::Freeze(false) => write!(f, "Reactions and timers are accepted from now on"),
            Self::Settle(role) => write!(f, "`{}` finishes its work", role.name(false)),
            Self::Replay(role) => {
                write!(f, "`{}` finishes its work, and replays what is parked", role.name(false))
            }
            Self::PassHours(hours) => write!(f, "The clock moves on by {hours} h"),
            Self::Deploy(changes, handover) if changes.is_empty() => {
                write!(f, "Deploy{handover}, with no change")
            }
            Self::Deploy(changes, handover) => write!(f, "Deploy{handover}: {}", list(changes)),
            Self::Rollback(handover) => write!(f, "Roll back{handover}"),
            Self::Restart(node, ending) => write!(f, "{node} {ending}, and starts again"),
            Self::Remove(node, ending) => write!(f, "{node} {ending}, if there are two"),
            Self::Pause => write!(f, "A paused node runs alone, and appends +1 on account 0"),
            Self::Backup => write!(f, "Back up"),
            Self::Restore => write!(f, "Restore"),
        }
    }
}

impl fmt::Display for Which {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Older => "The older node",
            Self::Newer => "The newer node",
        })
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Shutdown => "shuts down",
            Self::Kill => "is killed",
        })
    }
}

impl fmt::Display for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::After(Ending::Shutdown) => "",
            Self::After(Ending::Kill) => " after a kill",
            Self::SideBySide => " side by side",
        })
    }
}
