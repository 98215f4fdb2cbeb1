//! The followers that act: a handler, two groups, a reaction and a timer.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bailiwick::*;
use fastrand::Rng;
use futures_util::future::BoxFuture;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::domain::{ACCOUNTS, Act, Acted, Deposited, Entry, Line, Lines, Reading, Selection};
use crate::support::bank::Account;

/// So few that jobs often get parked.
pub const ATTEMPTS: u32 = 2;

/// Longer than any history, so that no step depends on real time.
const FOR_EVER: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Handler,
    Group,
    OrderedGroup,
    Reaction,
    Timer,
}

impl Role {
    pub const ALL: [Self; 5] =
        [Self::Handler, Self::Group, Self::OrderedGroup, Self::Reaction, Self::Timer];

    pub const fn name(self, is_renamed: bool) -> &'static str {
        let names = match self {
            Self::Handler => ["handler", "new-handler"],
            Self::Group => ["group", "new-group"],
            Self::OrderedGroup => ["ordered", "new-ordered"],
            Self::Reaction => ["reaction", "new-reaction"],
            Self::Timer => ["timer", "new-timer"],
        };
        names[is_renamed as usize]
    }

    pub fn has_name(self, name: &str) -> bool {
        name == self.name(false) || name == self.name(true)
    }

    pub fn has_consumers(self) -> bool {
        matches!(self, Self::Group | Self::OrderedGroup)
    }
}

/// Where a release says that a follower begins, if none of its names has a cursor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Begin {
    Unsaid,
    Beginning,
    Now,
}

/// A timer's `due`. Where it gives no time, the event cancels the timer.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Due {
    SoonAfterDeposit,
    LongAfterDeposit,
    SoonAfterEvenDeposit,
    SoonAfterAnyEntry,
}

impl Due {
    /// The clock moves by whole hours, so half hours keep every time well away from a due time.
    const SOON: SignedDuration = SignedDuration::from_mins(90);
    pub const LONG: SignedDuration = SignedDuration::from_mins(270);

    pub fn time(self, line: Line, recorded: Timestamp) -> Option<Timestamp> {
        let is_deposit = line.amount > 0;
        let delay = match self {
            Self::SoonAfterDeposit => is_deposit.then_some(Self::SOON),
            Self::LongAfterDeposit => is_deposit.then_some(Self::LONG),
            Self::SoonAfterEvenDeposit => {
                (is_deposit && line.amount % 2 == 0).then_some(Self::SOON)
            }
            Self::SoonAfterAnyEntry => Some(Self::SOON),
        };
        delay.map(|delay| recorded + delay)
    }
}

/// One follower, as one release has it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Follower {
    pub role: Role,
    pub is_renamed: bool,
    pub selection: Selection,
    pub begin: Begin,
    /// Only a timer has one.
    pub due: Option<Due>,
}

impl Follower {
    pub fn draw(role: Role, rng: &mut Rng) -> Self {
        let begins = [Begin::Unsaid, Begin::Beginning, Begin::Beginning, Begin::Now];
        let begin = rng.choice(begins).unwrap();
        if role == Role::Timer {
            let (timer, _) = rng.choice(TIMERS).unwrap();
            return Self { begin, ..*timer };
        }
        let only = (rng.u8(..3) == 0).then(|| Account(rng.u32(..ACCOUNTS)));
        let selection = Selection { has_withdrawals: rng.bool(), only };
        Self { role, is_renamed: rng.u8(..4) == 0, selection, begin, due: None }
    }

    pub fn name(self) -> &'static str {
        self.role.name(self.is_renamed)
    }

    pub fn former_name(self) -> Option<&'static str> {
        self.is_renamed.then(|| self.role.name(false))
    }

    pub fn register(self, builder: Builder, reading: Reading, inbox: &Arc<Inbox>) -> Builder {
        if self.selection.has_withdrawals {
            self.register_for::<Entry>(builder, reading, inbox)
        } else {
            self.register_for::<Deposited>(builder, reading, inbox)
        }
    }

    fn register_for<E: Lines>(
        self,
        builder: Builder,
        reading: Reading,
        inbox: &Arc<Inbox>,
    ) -> Builder {
        let group = Group::<E>::new(self.name())
            .query(self.selection.query())
            .attempts(ATTEMPTS)
            .ack_timeout(FOR_EVER)
            .backoff(FOR_EVER, FOR_EVER);
        match self.role {
            Role::Handler => {
                let code = Code { reading, follower: self };
                let handler = Reporter::<E> { code, inbox: inbox.clone(), events: PhantomData };
                builder.handler(self.name(), handler)
            }
            Role::Group => builder.group(group),
            Role::OrderedGroup => builder.group(group.ordered_by::<Account>()),
            Role::Reaction => builder.reaction(group, move |event, _| Some(self.act(event.line()))),
            Role::Timer => {
                let listed = Self { begin: Begin::Unsaid, ..self };
                let (_, register) = TIMERS.iter().find(|(timer, _)| *timer == listed).unwrap();
                register(builder)
            }
        }
    }

    fn act(self, line: Line) -> Act {
        Act(Acted { role: self.role, line, due: self.due })
    }

    /// Waits for a group's next delivery on this node.
    pub fn next(self, app: &App) -> NextJob {
        if self.selection.has_withdrawals {
            Box::pin(Job::next(app.consumer::<Entry>(self.name())))
        } else {
            Box::pin(Job::next(app.consumer::<Deposited>(self.name())))
        }
    }
}

impl fmt::Display for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` of {}", self.name(), self.selection)?;
        if let Some(due) = self.due {
            write!(f, ", due {due:?}")?;
        }
        write!(f, ", start {:?}", self.begin)
    }
}

/// All that decides what a follower makes of a stored event.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Code {
    pub reading: Reading,
    pub follower: Follower,
}

/// A delivery, whatever its set of events.
pub struct Job {
    pub position: Position,
    pub line: Line,
    pub attempt: u32,
    /// Acknowledges it if given `true`, and otherwise fails it.
    pub end: Box<dyn FnOnce(bool) + Send + Sync>,
}

pub type NextJob = BoxFuture<'static, Result<Job, Error>>;

impl Job {
    async fn next<E: Lines>(consumer: Result<Consumer<E>, Error>) -> Result<Self, Error> {
        let delivery = consumer?.next().await?.ok_or(Error::Closed)?;
        Ok(Self {
            position: delivery.recorded().position(),
            line: delivery.event().line(),
            attempt: delivery.attempt(),
            end: Box::new(
                |is_done| if is_done { delivery.ack() } else { delivery.nack("no luck") },
            ),
        })
    }
}

/// What the handlers of all nodes have handled, in order.
#[derive(Default)]
pub struct Inbox {
    pub handled: Mutex<Vec<(Code, Position, Line)>>,
    pub fails_next_batch: AtomicBool,
}

struct Reporter<E> {
    code: Code,
    inbox: Arc<Inbox>,
    events: PhantomData<fn() -> E>,
}

#[async_trait]
impl<E: Lines> Handler for Reporter<E> {
    type Event = E;

    fn query(&self) -> raw::Query {
        self.code.follower.selection.query()
    }

    async fn handle(&mut self, batch: &Batch<E>) -> Result<(), BoxError> {
        if self.inbox.fails_next_batch.swap(false, Ordering::SeqCst) {
            return Err("no luck".into());
        }
        let mut handled = self.inbox.handled.lock().unwrap();
        for (event, recorded) in &batch.events {
            handled.push((self.code, recorded.position(), event.line()));
        }
        Ok(())
    }
}

/// Each variant is a Rust type of its own, as it would be in an executable of its own.
struct Reminder<const VARIANT: usize>;

type Register = fn(Builder) -> Builder;

macro_rules! timers {
    ($($number:literal: $events:ty, $due:ident, is_renamed: $is_renamed:literal;)*) => {
        const TIMERS: &[(Follower, Register)] = &[$((
            Follower {
                role: Role::Timer,
                is_renamed: $is_renamed,
                selection: Selection { has_withdrawals: <$events>::HAS_WITHDRAWALS, only: None },
                begin: Begin::Unsaid,
                due: Some(Due::$due),
            },
            Builder::timer::<Reminder<$number>>,
        )),*];

        $(impl Timer for Reminder<$number> {
            const NAME: &str = Role::Timer.name($is_renamed);
            type Event = $events;
            type Key = Account;
            type Command = Act;

            fn due(event: &$events, recorded: &Recorded) -> Option<Timestamp> {
                Due::$due.time(event.line(), recorded.time())
            }

            fn command(_: &Account, event: &$events) -> Act {
                TIMERS[$number].0.act(event.line())
            }
        })*
    };
}

timers! {
    0: Entry, SoonAfterDeposit, is_renamed: false;
    1: Entry, LongAfterDeposit, is_renamed: false;
    2: Entry, SoonAfterEvenDeposit, is_renamed: false;
    3: Entry, SoonAfterAnyEntry, is_renamed: false;
    4: Deposited, SoonAfterDeposit, is_renamed: false;
    5: Entry, SoonAfterDeposit, is_renamed: true;
}
