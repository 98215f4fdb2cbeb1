//! The `bailiwick` command: see, copy and check a store without writing Rust.

mod show;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bailiwick::ops::{self, Filter, Inspector};
use bailiwick::raw::Tag;
use bailiwick::{BoxError, Error, Position, Timestamp};
use clap::{Args, CommandFactory, Parser};
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};

/// See, copy and check a Bailiwick store.
#[derive(Parser)]
#[command(name = "bailiwick", version)]
enum Command {
    /// Show a store's format, head and span of time
    Info(Shown),
    /// List events as they are stored
    Read {
        #[command(flatten)]
        shown: Shown,
        #[command(flatten)]
        filter: ReadArguments,
    },
    /// Show the stored event types and their shapes
    Schema(Shown),
    /// Show how far projections, handlers and groups have come
    Status(Shown),
    /// Check continuity, checksums, the index and the checkpoints; fail on any damage
    Verify(StoreArgument),
    /// Rebuild the index from the log, while no app is running
    Reindex(StoreArgument),
    /// Write a backup
    Export(Backup),
    /// Fill a new store from a backup
    Import(Backup),
    /// Save a copy of a directory whose journal is damaged, then drop the commits from the damage on
    Repair {
        /// The store's directory
        directory: PathBuf,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct StoreArgument {
    /// A directory, or a postgres:// URL
    store: PathBuf,
}

#[derive(Args)]
struct Shown {
    #[command(flatten)]
    at: StoreArgument,
    /// Print JSON; for `read`, a line per event
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct Backup {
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
    fn from(
        ReadArguments { types, tags, correlation, from, to, since, before, backwards, limit }: ReadArguments,
    ) -> Self {
        Self {
            types,
            tags,
            correlation_id: correlation,
            from: from.map(Position),
            to: to.map(Position),
            since,
            before,
            backwards,
            limit,
        }
    }
}

/// Shows on a terminal only, and is gone when it is dropped.
fn progress_bar() -> impl FnMut(Position, Position) + Send {
    let style = ProgressStyle::with_template(
        "{spinner} {wide_bar} {human_pos}/{human_len} events, {elapsed}",
    );
    let bar = ProgressBar::no_length()
        .with_style(style.expect("it is valid"))
        .with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    move |done, all| {
        bar.set_length(all.0);
        bar.set_position(done.0);
    }
}

async fn run(command: Command, out: &mut impl Write) -> Result<(), BoxError> {
    let open = async |StoreArgument { store }: &StoreArgument| Inspector::open(store).await;
    match command {
        Command::Info(Shown { at, json }) => {
            show::value(out, &open(&at).await?.info().await?, json, show::info)?;
        }
        Command::Schema(Shown { at, json }) => {
            show::value(out, &*open(&at).await?.event_types().await?, json, show::schema)?;
        }
        Command::Status(Shown { at, json }) => {
            show::value(out, &open(&at).await?.status().await?, json, show::status)?;
        }
        Command::Read { shown: Shown { at, json }, filter } => {
            let mut events = open(&at).await?.events(filter.into());
            let mut table = show::Events::default();
            while let Some(event) = events.try_next().await? {
                if json { writeln!(out, "{event}")? } else { table.push(out, &event)? }
            }
            table.flush(out)?;
        }
        Command::Verify(at) => writeln!(
            out,
            "{} events verified; no damage",
            open(&at).await?.verify(progress_bar()).await?
        )?,
        Command::Reindex(at) => {
            let bar = progress_bar();
            let head = ops::reindex(at.store).await?;
            drop(bar);
            writeln!(out, "{head} events indexed")?;
        }
        Command::Export(Backup { at, file }) => writeln!(
            out,
            "{} events exported",
            open(&at).await?.export(file, progress_bar()).await?
        )?,
        Command::Import(Backup { at, file }) => {
            writeln!(
                out,
                "{} events imported",
                ops::import(at.store, file, progress_bar()).await?
            )?;
        }
        Command::Repair { directory } => show::repair(out, ops::repair(directory)?)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "bailiwick", &mut script);
            out.write_all(&script)?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let ran = run(Command::parse(), &mut out).await;
    match ran.and(out.flush().map_err(BoxError::from)) {
        // The reader, `head` say, has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("error: {}", show::plain(&error.to_string()));
            if let Some(Error::InUse(_)) = error.downcast_ref() {
                eprintln!(
                    "To look at a running app, or to back it up, use its console. Or stop the app first."
                );
            }
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
