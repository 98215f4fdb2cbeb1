//! Random commands, run at the same time against a real store, under an invariant.

use std::fmt::{self, Debug};

use fastrand::Rng;
use futures_util::future::{BoxFuture, LocalBoxFuture, join_all};

use super::or_fail;
use crate::app::{App, Builder};
use crate::decision::Decider;
use crate::error::ExecuteError;
use crate::raw::Position;

/// How many commands race at a time.
const RACERS: usize = 8;

/// A command's description and, once it has been awaited, its position if it was accepted.
type SentCommand = (String, BoxFuture<'static, Option<Position>>);
type Make = Box<dyn Fn(&App, &mut Rng) -> SentCommand>;
type Invariant = Box<dyn Fn(App) -> LocalBoxFuture<'static, Result<(), String>>>;

/// Which maker, and the seed that it gets.
type SeededCommand = (usize, u64);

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
/// #     fn decide(&self, _: State<'_, Self>, _: &Context) -> Result<Vec<Withdrawn>, ()> { Err(()) }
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
    makers: Vec<Make>,
    seed: u64,
    commands: usize,
}

impl Stress {
    /// `builder` describes the app, which is opened on a new temporary store for each run.
    pub fn new(builder: impl Fn() -> Builder + 'static) -> Self {
        Self { builder: Box::new(builder), makers: Vec::new(), seed: 0, commands: 400 }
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
        let mut rng = Rng::with_seed(self.seed);
        let steps: Vec<SeededCommand> =
            (0..self.commands).map(|_| (rng.usize(..self.makers.len()), rng.u64(..))).collect();
        let Some(mut failure) = self.run(&steps, RACERS, &invariant).await else { return };
        // Leave out ever shorter stretches, and single commands until none can go.
        let mut stretch = failure.steps.len().div_ceil(2).max(1);
        loop {
            let before = failure.steps.len();
            let mut start = 0;
            while start < failure.steps.len() {
                let kept =
                    failure.steps[..start].iter().chain(failure.steps.iter().skip(start + stretch));
                match self
                    .run(&kept.map(|(step, _)| *step).collect::<Vec<_>>(), 1, &invariant)
                    .await
                {
                    Some(shorter) => failure = shorter,
                    None => start += stretch,
                }
            }
            if stretch == 1 && failure.steps.len() == before {
                break;
            }
            stretch = stretch.div_ceil(2);
        }
        let steps: String =
            failure.steps.iter().map(|(_, shown)| format!("\n    {shown}")).collect();
        panic!(
            "the invariant fails: {}\nwith seed {}, after these commands:{steps}",
            failure.problem, self.seed
        );
    }

    async fn run(
        &self,
        steps: &[SeededCommand],
        at_once: usize,
        invariant: &Invariant,
    ) -> Option<Counterexample> {
        let app = or_fail((self.builder)().temporary().await);
        let mut accepted = Vec::new();
        let mut problem = None;
        for wave in steps.chunks(at_once) {
            let running = wave
                .iter()
                .map(|(maker, seed)| self.makers[*maker](&app, &mut Rng::with_seed(*seed)));
            let (shown, calls): (Vec<_>, Vec<_>) = running.unzip();
            let outcomes = join_all(calls).await.into_iter().zip(wave.iter().copied().zip(shown));
            accepted.extend(outcomes.filter_map(|(position, step)| Some((position?, step))));
            problem = invariant(app.clone()).await.err();
            if problem.is_some() {
                break;
            }
        }
        or_fail(app.shutdown().await);
        // Decisions are serializable, so one at a time in this order they do the same again.
        accepted.sort_by_key(|(position, _)| *position);
        Some(Counterexample {
            problem: problem?,
            steps: accepted.into_iter().map(|(_, step)| step).collect(),
        })
    }
}

struct Counterexample {
    problem: String,
    steps: Vec<(SeededCommand, String)>,
}

impl Debug for Stress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stress").field("seed", &self.seed).finish_non_exhaustive()
    }
}
