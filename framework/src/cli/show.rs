//! Tables and sentences for a terminal.

use std::io::{Result, Write};

use bailiwick::ops::{EventTypeInfo, Info, Repair, Status};
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

/// Stored text must not be able to steer the terminal, or to break a table's rows.
pub fn plain(text: &str) -> String {
    text.chars()
        .flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] })
        .collect()
}

fn table<const N: usize>(
    out: &mut dyn Write,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = TabWriter::new(out);
    rows.into_iter().try_for_each(|row| {
        writeln!(table, "{}", row.map(|cell| plain(&cell)).join("\t").trim_end())
    })?;
    table.flush()
}

pub fn value<T: Serialize + ?Sized>(
    out: &mut dyn Write,
    value: &T,
    json: bool,
    text: fn(&mut dyn Write, &T) -> Result<()>,
) -> Result<()> {
    if json { writeln!(out, "{}", serde_json::to_string_pretty(value)?) } else { text(out, value) }
}

pub fn info(out: &mut dyn Write, info: &Info) -> Result<()> {
    let time =
        |time: Option<bailiwick::Timestamp>| time.map_or("never".into(), |time| time.to_string());
    let rows = [
        ("format", info.format.to_string()),
        ("events", info.head.to_string()),
        ("event types", info.event_types.to_string()),
        ("first recorded", time(info.first_recorded)),
        ("last recorded", time(info.last_recorded)),
    ];
    table(out, rows.map(|(name, value)| [name.to_owned(), value]))
}

pub fn schema(out: &mut dyn Write, types: &[EventTypeInfo]) -> Result<()> {
    for EventTypeInfo { name, version, tags, shape, .. } in types {
        let heading = if *version == 0 {
            format!("// {name:?}: raw events")
        } else {
            format!("#[event(name = {name:?}, version = {version})]")
        };
        let lines = [heading]
            .into_iter()
            .chain(tags.iter().map(|tag| format!("#[tag({tag})]")))
            .chain(shape.lines().map(str::to_owned));
        lines.chain([String::new()]).try_for_each(|line| writeln!(out, "{}", plain(&line)))?;
    }
    Ok(())
}

pub fn status(out: &mut dyn Write, status: &Status) -> Result<()> {
    let row = |kind: &str,
               name: &str,
               position: bailiwick::Position,
               lag: u64,
               notes: &[Option<String>]| {
        let notes = notes.iter().flatten().cloned().collect::<Vec<_>>().join("; ");
        [kind.to_owned(), name.to_owned(), position.to_string(), lag.to_string(), notes]
    };
    let count = |count: u64, what: &str| (count > 0).then(|| format!("{count} {what}"));
    let projections = status.projections.iter().map(|it| {
        let stopped = it
            .failed_at
            .zip(it.error.as_ref())
            .map(|(position, error)| format!("stopped at {position}: {error}"));
        let rebuilding = it.rebuilding.map(|position| format!("rebuilding, at {position}"));
        row(
            "projection",
            &it.name,
            it.position,
            it.lag,
            &[stopped, rebuilding, count(it.skipped.len() as u64, "skipped")],
        )
    });
    let handlers = status
        .handlers
        .iter()
        .map(|it| row("handler", &it.name, it.position, it.lag, std::slice::from_ref(&it.error)));
    let groups = status.groups.iter().map(|it| {
        let notes = [
            it.error.clone(),
            count(it.pending, "pending"),
            count(it.parked, "parked"),
            count(it.timers, "timers"),
        ];
        row("group", &it.name, it.position, it.lag, &notes)
    });
    writeln!(out, "head: {}\n", status.head)?;
    let heading = ["KIND", "NAME", "POSITION", "LAG", "NOTES"].map(str::to_owned);
    table(out, [heading].into_iter().chain(projections).chain(handlers).chain(groups))
}

pub fn repair(out: &mut dyn Write, repair: Option<Repair>) -> Result<()> {
    let Some(Repair { damage, kept, dropped_to, copy, .. }) = repair else {
        return writeln!(
            out,
            "The journal is sound, and nothing was changed. `bailiwick verify` checks the rest."
        );
    };
    writeln!(
        out,
        "Found: {damage}.\nSaved the store as it was in {}.\nKept the events up to position {kept}.",
        copy.display()
    )?;
    match dropped_to {
        Some(until) if until > kept => {
            writeln!(out, "Dropped the events at positions {} to {until}.", kept.0 + 1)?;
        }
        Some(_) => writeln!(out, "Dropped no event.")?,
        None => {
            writeln!(out, "Found no later event, but the note that would rule one out is lost.")?;
        }
    }
    writeln!(
        out,
        "Cursors, idempotency keys and projections are as they were at the last commit that was kept."
    )
}

/// Lines events up a screenful at a time, so that memory stays flat.
#[derive(Default)]
pub struct Events {
    rows: Vec<[String; 5]>,
    has_heading: bool,
}

impl Events {
    pub fn push(&mut self, out: &mut dyn Write, event: &Value) -> Result<()> {
        if !std::mem::replace(&mut self.has_heading, true) {
            self.rows.push(["POSITION", "RECORDED", "TYPE", "TAGS", "DATA"].map(str::to_owned));
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let retracts = event["retracts"]
            .as_u64()
            .map(|target| format!(" (retracts {target})"))
            .unwrap_or_default();
        let tags: Vec<_> = event["tags"].as_array().into_iter().flatten().map(text).collect();
        let name = format!("{} v{}{retracts}", text(&event["type"]), event["version"]);
        self.rows.push([
            event["position"].to_string(),
            text(&event["recorded"]),
            name,
            tags.join(" "),
            event["data"].to_string(),
        ]);
        if self.rows.len() < 1000 { Ok(()) } else { self.flush(out) }
    }

    pub fn flush(&mut self, out: &mut dyn Write) -> Result<()> {
        table(out, self.rows.drain(..))
    }
}
