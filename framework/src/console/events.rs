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

const PAGE: usize = 50;
/// The page shows this much of a payload. The JSON has it all.
const SHOWN_BYTES: usize = 4000;

/// The search form. A field that is empty is not given.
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
        fn given<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
            (!text.is_empty()).then(|| parse(text)).transpose()
        }
        let position = |text: &str| {
            text.trim()
                .parse()
                .map(Position)
                .map_err(|_| Error::Invalid(format!("{text:?} is not a position")))
        };
        let text = |text: &str| Ok(text.to_owned());
        Ok(Filter {
            types: given(&self.r#type, text)?.into_iter().collect(),
            tags: given(&self.tag, str::parse)?.into_iter().collect(),
            correlation_id: given(&self.correlation, text)?,
            from: given(&self.from, position)?,
            to: given(&self.to, position)?,
            since: given(&self.since, Filter::time)?,
            before: given(&self.before, Filter::time)?,
            backwards: true,
            limit: Some(PAGE + 1),
        })
    }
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
        // Short values read best on one line.
        let text = if text.len() < 400 {
            text.lines().map(str::trim_start).collect::<Vec<_>>().join(" ")
        } else {
            text
        };
        if text.len() > SHOWN_BYTES {
            format!("{}…", &text[..text.floor_char_boundary(SHOWN_BYTES)])
        } else {
            text
        }
    }
}

#[derive(Template)]
#[template(path = "events.html")]
struct EventsPage<'a> {
    frame: &'a Responder,
    form: &'a Form,
    head: Position,
    rows: Vec<EventRow>,
    /// The query of the next page.
    older: Option<String>,
}

async fn find(app: &App, form: &Form) -> Result<FoundEvents> {
    let mut events: Vec<Value> = app.inspector().events(form.filter()?).try_collect().await?;
    let older =
        events.drain(PAGE.min(events.len())..).next().and_then(|next| next["position"].as_u64());
    Ok(FoundEvents { head: app.store().head().await?.position, events, older })
}

pub(super) async fn page(
    frame: Responder,
    State(app): State<App>,
    Query(form): Query<Form>,
) -> Response {
    frame.show(find(&app, &form).await, |FoundEvents { head, events, older }| {
        let rows = events
            .into_iter()
            .map(serde_json::from_value)
            .collect::<Result<_, _>>()
            .map_err(askama::Error::custom)?;
        let older = older
            .map(|to| serde_urlencoded::to_string(Form { to: to.to_string(), ..form.clone() }));
        EventsPage {
            frame: &frame,
            form: &form,
            head,
            rows,
            older: older.transpose().map_err(askama::Error::custom)?,
        }
        .render()
    })
}
