//! The pages of event types, projections and groups.

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use serde::Deserialize;

use super::page::Responder;
use crate::app::{App, SAMPLE_PERIOD, SAMPLES};
use crate::ops::{EventTypeInfo, Parked, Status};

const PARKED_PAGE: usize = 100;

#[derive(Template)]
#[template(path = "types.html")]
struct TypesPage<'a> {
    frame: &'a Responder,
    types: Vec<EventTypeInfo>,
}

pub(super) async fn types(frame: Responder, State(app): State<App>) -> Response {
    frame.show(app.inspector().event_types().await, |types| {
        TypesPage { frame: &frame, types }.render()
    })
}

/// A lag over time, for an SVG that is `SAMPLES` wide and 30 high.
struct Plot {
    points: String,
    title: String,
}

#[derive(Template)]
#[template(path = "projections.html")]
struct Projections<'a> {
    frame: &'a Responder,
    app: &'a App,
    status: Status,
}

impl Projections<'_> {
    fn plot(&self, name: &str, lag: &u64) -> Plot {
        let samples = self.app.monitor().samples.lock();
        let earlier = samples.iter().filter_map(|status| {
            status.projections.iter().find(|projection| projection.name == name)
        });
        let lags: Vec<_> = earlier.map(|projection| projection.lag).chain([*lag]).collect();
        let peak = lags.iter().copied().max().unwrap_or(0);
        let start = SAMPLES + 1 - lags.len();
        let point = |(index, lag): (usize, &u64)| {
            format!("{},{:.1} ", start + index, 29.0 - 28.0 * *lag as f64 / peak.max(1) as f64)
        };
        let seconds = SAMPLE_PERIOD.as_secs() * (lags.len() as u64 - 1);
        Plot {
            points: lags.iter().enumerate().map(point).collect(),
            title: format!("at most {peak} in the last {seconds} s"),
        }
    }
}

pub(super) async fn projections(frame: Responder, State(app): State<App>) -> Response {
    frame.show(app.status().await, |status| {
        Projections { frame: &frame, app: &app, status }.render()
    })
}

#[derive(Template)]
#[template(path = "groups.html")]
struct Groups<'a> {
    frame: &'a Responder,
    app: &'a App,
    status: Status,
}

pub(super) async fn groups(frame: Responder, State(app): State<App>) -> Response {
    frame.show(app.status().await, |status| Groups { frame: &frame, app: &app, status }.render())
}

#[derive(Deserialize)]
pub(super) struct Which {
    group: String,
    above: Option<String>,
}

#[derive(Template)]
#[template(path = "parked.html")]
struct ParkedPage<'a> {
    frame: &'a Responder,
    group: &'a str,
    parked: Vec<Parked>,
}

pub(super) async fn parked(
    frame: Responder,
    State(app): State<App>,
    Query(Which { group, above }): Query<Which>,
) -> Response {
    let list = async {
        app.group(&group)?.parked(above.as_deref().map(str::parse).transpose()?, PARKED_PAGE).await
    };
    frame.show(list.await, |parked| ParkedPage { frame: &frame, group: &group, parked }.render())
}
