//! The pages of event types, projections and groups.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use serde::Deserialize;

use super::page::Responder;
use crate::app::{App, SAMPLE_PERIOD, SAMPLES};
use crate::ops::{EventTypeInfo, Parked, Status};

/// More parked events on a page save clicks, but make each page slower to read and to send.
const PARKED_PAGE: usize = 100;

/// The y coordinate of a lag of zero. It leaves a margin of 1 at the bottom of the plot.
const PLOT_BASELINE: f64 = 29.0;
/// How far the peak rises above the baseline. It leaves a margin of 1 at the top.
const PLOT_RISE: f64 = 28.0;

#[derive(Template)]
#[template(path = "types.html")]
struct TypesPage<'a> {
    responder: &'a Responder,
    types: Vec<EventTypeInfo>,
}

pub(super) async fn types(responder: Responder, State(app): State<App>) -> Response {
    responder.show(app.inspector().event_types().await, |types| {
        TypesPage { responder: &responder, types }.render()
    })
}

/// A lag over time, for an SVG that is `SAMPLES` wide and 30 high.
struct Plot {
    points: String,
    title: String,
}

#[derive(Template)]
#[template(path = "projections.html")]
struct ProjectionsPage<'a> {
    responder: &'a Responder,
    app: &'a App,
    status: Status,
}

impl ProjectionsPage<'_> {
    fn plot(&self, name: &str, lag: &u64) -> Plot {
        let samples = self.app.monitor().samples.lock();
        let earlier = samples.iter().filter_map(|status| {
            status.projections.iter().find(|projection| projection.name == name)
        });
        let lags: Vec<_> = earlier.map(|projection| projection.lag).chain([*lag]).collect();
        let peak = lags.iter().copied().max().unwrap_or(0);
        // The present is at the right edge, so a short history starts part of the way across.
        let start = SAMPLES + 1 - lags.len();
        let point = |(index, lag): (usize, &u64)| {
            let x = start + index;
            let y = PLOT_BASELINE - PLOT_RISE * *lag as f64 / peak.max(1) as f64;
            format!("{x},{y:.1} ")
        };
        let seconds = SAMPLE_PERIOD.as_secs() * (lags.len() as u64 - 1);
        Plot {
            points: lags.iter().enumerate().map(point).collect(),
            title: format!("at most {peak} in the last {seconds} s"),
        }
    }
}

pub(super) async fn projections(responder: Responder, State(app): State<App>) -> Response {
    responder.show(app.status().await, |status| {
        ProjectionsPage { responder: &responder, app: &app, status }.render()
    })
}

#[derive(Template)]
#[template(path = "groups.html")]
struct GroupsPage<'a> {
    responder: &'a Responder,
    app: &'a App,
    status: Status,
}

pub(super) async fn groups(responder: Responder, State(app): State<App>) -> Response {
    responder.show(app.status().await, |status| {
        GroupsPage { responder: &responder, app: &app, status }.render()
    })
}

#[derive(Deserialize)]
pub(super) struct ParkedQuery {
    group: String,
    above: Option<String>,
}

#[derive(Template)]
#[template(path = "parked.html")]
struct ParkedPage<'a> {
    responder: &'a Responder,
    group: &'a str,
    parked: Vec<Parked>,
}

pub(super) async fn parked(
    responder: Responder,
    State(app): State<App>,
    Query(ParkedQuery { group, above }): Query<ParkedQuery>,
) -> Response {
    let list = async {
        let control = app.group(&group)?;
        let above = above.as_deref().map(str::parse).transpose()?;
        control.parked(above, PARKED_PAGE).await
    };
    responder.show(list.await, |parked| {
        ParkedPage { responder: &responder, group: &group, parked }.render()
    })
}
