//! Random commands, run at the same time against a real store, under an invariant.
//!
//! Each command is made from a seed of its own, so any subset of a run can be made again. Decisions
//! are serializable, so the accepted commands give the same log when they are sent one at a time in
//! the order of their positions. Together, these let a failure be shrunk without any race.

use std::fmt::{self, Debug};

use fastrand::Rng;
use futures_util::future::{BoxFuture, LocalBoxFuture, join_all};

use super::or_fail;
use crate::app::{App, Builder};
use crate::decision::Decider;
use crate::error::ExecuteError;
use crate::raw::Position;

/// How many commands are sent at once. More find more races, but the invariant is only checked
/// between such waves, and so could miss a state that a later command of the wave mends.
const CONCURRENT_COMMANDS: usize = 8;

/// How many commands a run sends by default. More search further, and take longer.
const DEFAULT_COMMANDS: usize = 400;

/// A command's description and, once it has been awaited, its position if it was accepted.
type SentCommand = (String, BoxFuture<'static, Option<Position>>);
type CommandMaker = Box<dyn Fn(&App, &mut Rng) -> SentCommand>;
type Invariant = Box<dyn Fn(App) -> LocalBoxFuture<'static, Result<(), String>>>;

/// All that is needed to make the same command again.
#[derive(Clone, Copy)]
struct SeededCommand {
    /// An index into the makers.
    maker: usize,
    seed: u64,
}

struct AcceptedCommand {
    command: SeededCommand,
    description: String,
    position: Position,
}

/// Looks for a sequence of commands that breaks an invariant, such as one that gets through
/// because a rule's query misses an event that the rule depends on.
///
/// ```no_run
/// # use bailiwick::{testing::Stress, *};
/// # #[derive(Event, serde::Serialize, serde::Deserialize)] struct Withdrawn(u32);
/// # #[derive(Query, Debug)] #[query()] struct Withdraw(u32);
/// # impl Decider for Withdraw {
/// #     type Event = Withdrawn;
/// #     type Error = ();
/// #     fn decide(&self, _: Self::State<'_>, _: &Context) -> Result<Vec<Withdrawn>, ()> { Err(()) }
/// # }
/// # async fn test() {
/// Stress::new(|| App::builder().events::<Withdrawn>())
///     .command(|rng| Withdraw(rng.u32(1..50)))
///     .check(async |app| {
///         let events = app.read(raw::Query::all()).of::<Withdrawn>().await.unwrap();
///         let total: u32 = events.iter().map(|(event, _)| event.0).sum();
///         if total <= 100 { Ok(()) } else { Err(format!("{total} were withdrawn")) }
///     })
///     .await;
/// # }
/// ```
#[must_use = "call `check`"]
pub struct Stress {
    builder: Box<dyn Fn() -> Builder>,
    makers: Vec<CommandMaker>,
    seed: u64,
    commands: usize,
}

impl Stress {
    /// `builder` describes the app, which is opened on a new temporary store for each run.
    pub fn new(builder: impl Fn() -> Builder + 'static) -> Self {
        Self { builder: Box::new(builder), makers: Vec::new(), seed: 0, commands: DEFAULT_COMMANDS }
    }

    /// Adds a kind of command. Draw its keys from a small range, so that commands meet.
    pub fn command<D: Decider + Debug>(mut self, make: impl Fn(&mut Rng) -> D + 'static) -> Self {
        self.makers.push(Box::new(move |app, rng| {
            let command = make(rng);
            let shown = format!("{command:?}");
            let call = app.execute(command);
            let run = async {
                match call.await {
                    Ok(receipt) => Some(receipt.position),
                    Err(ExecuteError::Refused(_)) => None,
                    Err(ExecuteError::Failed(error) | ExecuteError::Unknown(error)) => {
                        panic!("{error}")
                    }
                }
            };
            (shown, Box::pin(run))
        }));
        self
    }

    /// Another seed gives other commands. By default 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many commands are sent. By default 400.
    pub fn count(self, commands: usize) -> Self {
        Self { commands, ..self }
    }

    /// Sends the commands, several at a time, and asks the invariant in between. If that fails, it
    /// panics with a sequence that still fails it, and from which no command can be left out.
    pub async fn check<F: Future<Output = Result<(), String>> + 'static>(
        self,
        invariant: impl Fn(App) -> F + 'static,
    ) {
        assert!(!self.makers.is_empty(), "add a kind of command with `command`");
        let invariant: Invariant = Box::new(move |app| Box::pin(invariant(app)));
        let commands = self.draw_commands();
        let Some(failure) = self.run(&commands, CONCURRENT_COMMANDS, &invariant).await else {
            return;
        };
        let Counterexample { problem, steps } = self.shrink(failure, &invariant).await;
        let steps: String =
            steps.iter().map(|step| format!("\n    {}", step.description)).collect();
        panic!(
            "the invariant fails: {problem}\nwith seed {}, after these commands:{steps}",
            self.seed
        );
    }

    fn draw_commands(&self) -> Vec<SeededCommand> {
        let mut rng = Rng::with_seed(self.seed);
        let mut commands = Vec::with_capacity(self.commands);
        for _ in 0..self.commands {
            let maker = rng.usize(..self.makers.len());
            let seed = rng.u64(..);
            commands.push(SeededCommand { maker, seed });
        }
        commands
    }

    /// Leaves out ever shorter stretches of commands, and then single ones until none can go.
    async fn shrink(&self, mut failure: Counterexample, invariant: &Invariant) -> Counterexample {
        let mut stretch = failure.steps.len().div_ceil(2).max(1);
        loop {
            let length_before = failure.steps.len();
            let mut start = 0;
            while start < failure.steps.len() {
                let kept = failure.commands_without(start, stretch);
                match self.run(&kept, 1, invariant).await {
                    Some(shorter) => failure = shorter,
                    None => start += stretch,
                }
            }
            if stretch == 1 && failure.steps.len() == length_before {
                return failure;
            }
            stretch = stretch.div_ceil(2);
        }
    }

    /// Sends the commands to a new store in waves of `at_once`, until the invariant fails.
    async fn run(
        &self,
        commands: &[SeededCommand],
        at_once: usize,
        invariant: &Invariant,
    ) -> Option<Counterexample> {
        let app = or_fail((self.builder)().temporary().await);
        let mut steps = Vec::new();
        let mut problem = None;
        for wave in commands.chunks(at_once) {
            steps.extend(self.send_wave(&app, wave).await);
            problem = invariant(app.clone()).await.err();
            if problem.is_some() {
                break;
            }
        }
        or_fail(app.shutdown().await);
        let problem = problem?;
        // Decisions are serializable, so one at a time in this order they do the same again.
        steps.sort_by_key(|step| step.position);
        Some(Counterexample { problem, steps })
    }

    /// Sends commands all at once, and returns those that were accepted.
    async fn send_wave(&self, app: &App, wave: &[SeededCommand]) -> Vec<AcceptedCommand> {
        let mut calls = Vec::new();
        for &command in wave {
            let make = &self.makers[command.maker];
            let (description, call) = make(app, &mut Rng::with_seed(command.seed));
            calls.push(async move {
                let position = call.await?;
                Some(AcceptedCommand { command, description, position })
            });
        }
        join_all(calls).await.into_iter().flatten().collect()
    }
}

/// Commands that break the invariant, in log order, and what the invariant said.
struct Counterexample {
    problem: String,
    steps: Vec<AcceptedCommand>,
}

impl Counterexample {
    /// Its commands, without up to `count` of them from the index `start` on.
    fn commands_without(&self, start: usize, count: usize) -> Vec<SeededCommand> {
        let before = self.steps.iter().take(start);
        let after = self.steps.iter().skip(start + count);
        before.chain(after).map(|step| step.command).collect()
    }
}

impl Debug for Stress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stress").field("seed", &self.seed).finish_non_exhaustive()
    }
}
