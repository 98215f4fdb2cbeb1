//! Tables and sentences for a terminal.

use std::io::{Result, Write};

use bailiwick::Position;
use bailiwick::ops::{EventTypeInfo, GroupStatus, Info, ProjectionStatus, Repair, Status};
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

/// How many rows of events are lined up together. More keep the columns steady for longer, but take
/// more memory and delay the output.
const ROWS_PER_FLUSH: usize = 1000;

/// Escapes control characters, so that stored text cannot steer the terminal or break a table's
/// rows.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

fn table<const N: usize>(
    out: &mut dyn Write,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = TabWriter::new(out);
    for row in rows {
        let line = row.map(|cell| plain(&cell)).join("\t");
        writeln!(table, "{}", line.trim_end())?;
    }
    table.flush()
}

/// Prints a value as JSON, or else as `text` does.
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
        ("id", info.id.clone()),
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
        writeln!(out, "{}", plain(&heading))?;
        for tag in tags {
            writeln!(out, "#[tag({})]", plain(tag))?;
        }
        for line in shape.lines() {
            writeln!(out, "{}", plain(line))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn status(out: &mut dyn Write, status: &Status) -> Result<()> {
    let row = |kind: &str, name: &str, position: Position, lag: u64, notes: String| {
        [kind.to_owned(), name.to_owned(), position.to_string(), lag.to_string(), notes]
    };
    let mut rows = vec![["KIND", "NAME", "POSITION", "LAG", "NOTES"].map(str::to_owned)];
    for projection in &status.projections {
        let notes = projection_notes(projection);
        rows.push(row("projection", &projection.name, projection.position, projection.lag, notes));
    }
    for handler in &status.handlers {
        let mut notes = retired(handler.is_retired);
        notes.extend(handler.is_reset_due.then(|| "to be reset".to_owned()));
        notes.extend(handler.error.clone());
        let notes = notes.join("; ");
        rows.push(row("handler", &handler.name, handler.position, handler.lag, notes));
    }
    for group in &status.groups {
        rows.push(row("group", &group.name, group.position, group.lag, group_notes(group)));
    }
    writeln!(out, "head: {}\n", status.head)?;
    table(out, rows)
}

fn retired(is_retired: bool) -> Vec<String> {
    is_retired.then(|| "retired".to_owned()).into_iter().collect()
}

fn projection_notes(projection: &ProjectionStatus) -> String {
    let mut notes = retired(projection.is_retired);
    match (projection.failed_at, &projection.error) {
        (Some(position), Some(error)) => notes.push(format!("stopped at {position}: {error}")),
        (_, error) => notes.extend(error.clone()),
    }
    if let Some(position) = projection.rebuilding {
        let doing = if projection.is_unverified { "unverified; checking" } else { "rebuilding" };
        notes.push(format!("{doing}, at {position}"));
    }
    if !projection.skipped.is_empty() {
        notes.push(format!("{} skipped", projection.skipped.len()));
    }
    notes.join("; ")
}

fn group_notes(group: &GroupStatus) -> String {
    let mut notes = retired(group.is_retired);
    notes.extend(group.error.clone());
    let counts = [(group.pending, "pending"), (group.parked, "parked"), (group.timers, "timers")];
    for (count, what) in counts {
        if count > 0 {
            notes.push(format!("{count} {what}"));
        }
    }
    notes.join("; ")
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

/// Prints events in columns, [`ROWS_PER_FLUSH`] at a time, so that memory stays flat.
#[derive(Default)]
pub struct EventTable {
    rows: Vec<[String; 5]>,
    has_heading: bool,
}

impl EventTable {
    pub fn push(&mut self, out: &mut dyn Write, event: &Value) -> Result<()> {
        if !self.has_heading {
            self.has_heading = true;
            self.rows.push(["POSITION", "RECORDED", "TYPE", "TAGS", "DATA"].map(str::to_owned));
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let retracts = match event["retracts"].as_u64() {
            Some(target) => format!(" (retracts {target})"),
            None => String::new(),
        };
        let tags: Vec<_> = event["tags"].as_array().into_iter().flatten().map(text).collect();
        let name = format!("{} v{}{retracts}", text(&event["type"]), event["version"]);
        self.rows.push([
            event["position"].to_string(),
            text(&event["recorded"]),
            name,
            tags.join(" "),
            event["data"].to_string(),
        ]);
        if self.rows.len() >= ROWS_PER_FLUSH {
            self.flush(out)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, out: &mut dyn Write) -> Result<()> {
        table(out, self.rows.drain(..))
    }
}
