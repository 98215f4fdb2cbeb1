//! The `bailiwick` command: see, copy and check a store without writing Rust.

mod show;
mod streams;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bailiwick::ops::{self, Filter, FollowerKind, GroupStatus, Inspector};
use bailiwick::raw::Tag;
use bailiwick::{BoxError, Error, Position, Timestamp};
use clap::{Args, CommandFactory, Parser};
use futures_util::{FutureExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressStyle};

/// How often the progress bar is redrawn: often enough to look alive while no progress is reported.
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// See, copy and check a Bailiwick store.
#[derive(Parser)]
#[command(name = "bailiwick", version)]
enum Invocation {
    /// Show a store's format, head and span of time
    Info(ShowArguments),
    /// List events as they are stored
    Read {
        #[command(flatten)]
        shown: ShowArguments,
        #[command(flatten)]
        filter: ReadArguments,
        /// Go on with new events as they are appended; for a store in PostgreSQL
        #[arg(long, conflicts_with_all = ["backwards", "to", "before"])]
        follow: bool,
    },
    /// Show the stored event types and their shapes
    Schema(ShowArguments),
    /// Show how far projections, handlers and groups have come
    Status(ShowArguments),
    /// Delete a retired follower, with its states, jobs, parked events and timers
    Remove {
        #[command(flatten)]
        at: StoreArgument,
        /// projection, handler, group, reaction or timer
        kind: FollowerKind,
        /// Its name, as `status` shows it
        name: String,
    },
    /// Have a resettable handler or a mirror clear what it has built, and start from the beginning
    Reset {
        #[command(flatten)]
        at: StoreArgument,
        /// Its name, as `status` shows it
        handler: String,
    },
    /// Check a store or a backup from end to end; fail on any damage
    Verify {
        /// A directory, a postgres:// URL, or a backup file
        store_or_backup: PathBuf,
    },
    /// Rebuild the index from the log, while no app is running
    Reindex(StoreArgument),
    /// Write a backup
    Export(BackupArguments),
    /// Fill a new store from a backup
    Import(BackupArguments),
    /// Save a copy of a directory whose journal is damaged, then drop the commits from the damage
    /// on
    Repair {
        /// The store's directory
        directory: PathBuf,
    },
    /// Tell a store that this machine's clock is right, although it is far ahead of what the store knows
    ConfirmClock(StoreArgument),
    /// Copy a backup, and move recorded times that lie in the future to now
    Retime {
        /// The backup to read
        backup: PathBuf,
        /// The backup to write
        copy: PathBuf,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct StoreArgument {
    /// A directory, or a postgres:// URL
    store: PathBuf,
}

impl StoreArgument {
    async fn open(&self) -> Result<Inspector, Error> {
        Inspector::open(&self.store).await
    }
}

#[derive(Args)]
struct ShowArguments {
    #[command(flatten)]
    at: StoreArgument,
    /// Print JSON; for `read`, a line per event
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct BackupArguments {
    #[command(flatten)]
    at: StoreArgument,
    /// The backup file
    file: PathBuf,
}

#[derive(Args)]
struct ReadArguments {
    /// Of this type; give it again for any of several
    #[arg(long = "type", value_name = "NAME")]
    types: Vec<String>,
    /// With this tag; give it again for all of several
    #[arg(long = "tag", value_name = "KEY:VALUE")]
    tags: Vec<Tag>,
    /// With this correlation id
    #[arg(long, value_name = "ID")]
    correlation: Option<String>,
    /// At or after this position
    #[arg(long, value_name = "POSITION")]
    from: Option<u64>,
    /// At or before this position
    #[arg(long, value_name = "POSITION")]
    to: Option<u64>,
    /// Recorded at or after this time, such as 2026-03-01T08:00:00+01:00, or this date in UTC
    #[arg(long, value_name = "TIME", value_parser = Filter::time)]
    since: Option<Timestamp>,
    /// Recorded before this time or date
    #[arg(long, value_name = "TIME", value_parser = Filter::time)]
    before: Option<Timestamp>,
    /// Newest first
    #[arg(long)]
    backwards: bool,
    /// At most this many events
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
}

impl From<ReadArguments> for Filter {
    fn from(arguments: ReadArguments) -> Self {
        Self {
            types: arguments.types,
            tags: arguments.tags,
            correlation_id: arguments.correlation,
            from: arguments.from.map(Position),
            to: arguments.to.map(Position),
            since: arguments.since,
            before: arguments.before,
            backwards: arguments.backwards,
            limit: arguments.limit,
        }
    }
}

/// A callback that draws a progress bar, on a terminal only. Dropping it clears the bar.
fn progress_bar() -> impl FnMut(Position, Position) + Send {
    let style = ProgressStyle::with_template(
        "{spinner} {wide_bar} {human_pos}/{human_len} events, {elapsed}",
    );
    let bar = ProgressBar::no_length()
        .with_style(style.expect("it is valid"))
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(REDRAW_INTERVAL);
    move |done, all| {
        bar.set_length(all.0);
        bar.set_position(done.0);
    }
}

async fn run(command: Invocation, out: &mut impl Write) -> Result<(), BoxError> {
    match command {
        Invocation::Info(ShowArguments { at, json }) => {
            let info = at.open().await?.info().await?;
            show::value(out, &info, json, show::info)?;
        }
        Invocation::Schema(ShowArguments { at, json }) => {
            let types = at.open().await?.event_types().await?;
            show::value(out, &*types, json, show::schema)?;
        }
        Invocation::Status(ShowArguments { at, json }) => {
            let status = at.open().await?.status().await?;
            show::value(out, &status, json, show::status)?;
        }
        Invocation::Remove { at, kind, name } => {
            let inspector = at.open().await?;
            let groups = inspector.status().await?.groups;
            inspector.remove(kind, &name).await?;
            write!(out, "the {kind} `{}` has been removed", show::plain(&name))?;
            match groups.iter().find(|group| kind == FollowerKind::Group && group.name == name) {
                Some(GroupStatus { pending, parked, timers, .. }) => {
                    writeln!(out, ", with {pending} pending, {parked} parked and {timers} timers")?;
                }
                None => writeln!(out)?,
            }
        }
        Invocation::Reset { at, handler } => {
            at.open().await?.reset(&handler).await?;
            writeln!(
                out,
                "the handler `{}` will be reset by the app that runs it",
                show::plain(&handler)
            )?;
        }
        Invocation::Read { shown, filter, follow } => {
            read(shown, filter.into(), follow, out).await?;
        }
        Invocation::Verify { store_or_backup: path } => {
            let is_backup = path.metadata().is_ok_and(|found| !found.is_dir());
            let head = if is_backup {
                ops::verify_backup(path, progress_bar()).await?
            } else {
                Inspector::open(path).await?.verify(progress_bar()).await?
            };
            writeln!(out, "{head} events verified; no damage")?;
        }
        Invocation::Reindex(at) => {
            // Reindexing reports no progress, so the bar only shows that time passes.
            let bar = progress_bar();
            let head = ops::reindex(at.store).await?;
            drop(bar);
            writeln!(out, "{head} events indexed")?;
        }
        Invocation::Export(BackupArguments { at, file }) => {
            // The report must not land in the backup, so it takes a stream that leads elsewhere.
            let is_stdout = streams::leads_to(io::stdout(), &file);
            let is_stderr = streams::leads_to(io::stderr(), &file);
            let head = at.open().await?.export(file, progress_bar()).await?;
            let report = format!("{head} events exported");
            if !is_stdout {
                writeln!(out, "{report}")?;
            } else if !is_stderr {
                writeln!(io::stderr(), "{report}")?;
            }
        }
        Invocation::Import(BackupArguments { at, file }) => {
            let head = ops::import(at.store, file, progress_bar()).await?;
            writeln!(out, "{head} events imported")?;
        }
        Invocation::Repair { directory } => show::repair(out, ops::repair(directory)?)?,
        Invocation::ConfirmClock(at) => {
            let now = ops::confirm_clock(at.store).await?;
            writeln!(out, "the store believes that it is {now:.0}")?;
        }
        Invocation::Retime { backup, copy } => {
            // The copy may be going to standard output.
            eprintln!("events moved back in time: {}", ops::retime(backup, copy).await?);
        }
        Invocation::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Invocation::command(), "bailiwick", &mut script);
            out.write_all(&script)?;
        }
    }
    Ok(())
}

async fn read(
    shown: ShowArguments,
    filter: Filter,
    follows: bool,
    out: &mut impl Write,
) -> Result<(), BoxError> {
    if follows && shown.at.store.is_dir() {
        let problem = "a directory cannot be followed, since no app could open it meanwhile; \
                       follow it in the app's console";
        return Err(problem.into());
    }
    let inspector = shown.at.open().await?;
    let mut events = if follows { inspector.follow(filter) } else { inspector.events(filter) };
    let mut table = show::EventTable::default();
    loop {
        let ready = if follows { events.try_next().now_or_never() } else { None };
        if follows && ready.is_none() {
            // The next event may be long in coming.
            table.flush(out)?;
            out.flush()?;
        }
        let next = match ready {
            Some(next) => next,
            None => events.try_next().await,
        };
        let Some(event) = next? else { break };
        if shown.json {
            writeln!(out, "{event}")?;
        } else {
            table.push(out, &event)?;
        }
    }
    table.flush(out)?;
    Ok(())
}

fn is_broken_pipe(error: &BoxError) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[tokio::main]
async fn main() -> ExitCode {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let ran = run(Invocation::parse(), &mut out).await;
    // What was written before a failure is flushed too.
    let flushed = out.flush().map_err(BoxError::from);
    let Err(error) = ran.and(flushed) else { return ExitCode::SUCCESS };
    if is_broken_pipe(&error) {
        // The program that reads the output, such as `head`, has seen enough.
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", show::plain(&error.to_string()));
    if let Some(Error::InUse(_)) = error.downcast_ref() {
        eprintln!(
            "To look at a running app, or to back it up, use its console. Or stop the app first."
        );
    }
    ExitCode::FAILURE
}
