//! The log's page.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::page::Responder;
use crate::app::App;
use crate::error::{Error, Result};
use crate::ops::Filter;
use crate::raw::Position;

/// More events on a page save clicks, but make each page slower to read and to send.
const EVENTS_PER_PAGE: usize = 50;
/// A payload is cut after this much, so that large events keep the page small. The JSON has it all.
const SHOWN_BYTES: usize = 4000;
/// A payload whose indented JSON is shorter than this is put on one line, to keep its row low.
const ONE_LINE_BYTES: usize = 400;

/// The search form. Browsers send every field, so an empty one means that it does not filter.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Form {
    r#type: String,
    tag: String,
    correlation: String,
    from: String,
    to: String,
    since: String,
    before: String,
}

impl Form {
    fn filter(&self) -> Result<Filter> {
        let mut filter = Filter {
            tags: Vec::from_iter(parse_field(&self.tag, str::parse)?),
            from: parse_field(&self.from, parse_position)?,
            to: parse_field(&self.to, parse_position)?,
            since: parse_field(&self.since, Filter::time)?,
            before: parse_field(&self.before, Filter::time)?,
            backwards: true,
            // The extra event shows whether there is another page, and where it starts.
            limit: Some(EVENTS_PER_PAGE + 1),
            ..Filter::default()
        };
        if !self.r#type.is_empty() {
            filter.types.push(self.r#type.clone());
        }
        if !self.correlation.is_empty() {
            filter.correlation_id = Some(self.correlation.clone());
        }
        Ok(filter)
    }

    /// The query string of the same search, up to the position `to`.
    fn query_up_to(&self, to: u64) -> askama::Result<String> {
        let form = Self { to: to.to_string(), ..self.clone() };
        serde_urlencoded::to_string(form).map_err(askama::Error::custom)
    }
}

fn parse_field<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    if text.is_empty() {
        return Ok(None);
    }
    parse(text).map(Some)
}

fn parse_position(text: &str) -> Result<Position> {
    let position = text.trim().parse().map(Position);
    position.map_err(|_| Error::Invalid(format!("{text:?} is not a position")))
}

#[derive(Serialize)]
struct FoundEvents {
    head: Position,
    /// Newest first.
    events: Vec<Value>,
    /// The `to` of the next page, if there is one.
    older: Option<u64>,
}

#[derive(Deserialize)]
struct EventRow {
    position: u64,
    recorded: jiff::Timestamp,
    r#type: String,
    version: u32,
    tags: Vec<String>,
    retracts: Option<u64>,
    user: Option<String>,
    correlation_id: Option<String>,
    causation_id: Option<String>,
    data: Value,
}

impl EventRow {
    fn data(&self) -> String {
        let text = format!("{:#}", self.data);
        if text.len() < ONE_LINE_BYTES {
            text.lines().map(str::trim_start).collect::<Vec<_>>().join(" ")
        } else if text.len() > SHOWN_BYTES {
            format!("{}…", &text[..text.floor_char_boundary(SHOWN_BYTES)])
        } else {
            text
        }
    }
}

#[derive(Template)]
#[template(path = "events.html")]
struct EventsPage<'a> {
    responder: &'a Responder,
    form: &'a Form,
    head: Position,
    rows: Vec<EventRow>,
    /// The query of the next page.
    older: Option<String>,
}

async fn find(app: &App, form: &Form) -> Result<FoundEvents> {
    let mut events: Vec<Value> = app.inspector().events(form.filter()?).try_collect().await?;
    let older = events.get(EVENTS_PER_PAGE).and_then(|next| next["position"].as_u64());
    events.truncate(EVENTS_PER_PAGE);
    let head = app.store().head().await?.position;
    Ok(FoundEvents { head, events, older })
}

fn render(responder: &Responder, form: &Form, found: FoundEvents) -> askama::Result<String> {
    let mut rows = Vec::new();
    for event in found.events {
        rows.push(serde_json::from_value(event).map_err(askama::Error::custom)?);
    }
    let older = found.older.map(|to| form.query_up_to(to)).transpose()?;
    EventsPage { responder, form, head: found.head, rows, older }.render()
}

pub(super) async fn page(
    responder: Responder,
    State(app): State<App>,
    Query(form): Query<Form>,
) -> Response {
    let found = find(&app, &form).await;
    responder.show(found, |found| render(&responder, &form, found))
}
