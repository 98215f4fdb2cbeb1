//! The controls, and the backup.

use axum::Form;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::page::Responder;
use crate::app::App;
use crate::error::Error;
use crate::raw::Position;

#[derive(Deserialize)]
pub(super) struct ActionForm {
    name: String,
    action: String,
    /// A position to skip, or the id of a parked event.
    #[serde(default)]
    event: String,
}

impl ActionForm {
    fn unknown(&self) -> Error {
        Error::Invalid(format!("there is no action {:?}", self.action))
    }
}

pub(super) async fn projection(
    frame: Responder,
    State(app): State<App>,
    Form(order): Form<ActionForm>,
) -> Response {
    let act = async {
        let projector = app.projector(&order.name)?;
        match &*order.action {
            "rebuild" => projector.rebuild().await,
            "retry" => projector.retry().await,
            "skip" => {
                projector
                    .skip(Position(
                        order
                            .event
                            .parse()
                            .map_err(|_| Error::Invalid("give the position to skip".into()))?,
                    ))
                    .await
            }
            _ => Err(order.unknown()),
        }
    };
    frame.done(act.await, "/projections")
}

pub(super) async fn group(
    frame: Responder,
    State(app): State<App>,
    Form(order): Form<ActionForm>,
) -> Response {
    let act = async {
        let group = app.group(&order.name)?;
        match &*order.action {
            "replay" => group.replay(order.event.parse()?).await,
            "discard" => group.discard(order.event.parse()?).await,
            "replay-all" => group.replay_all().await,
            _ => Err(order.unknown()),
        }
    };
    let query = serde_urlencoded::to_string([("group", &order.name)]).unwrap_or_default();
    frame.done(act.await, &format!("/parked?{query}"))
}

/// A later failure can only cut the download short, and an import refuses such a file.
pub(super) async fn backup(frame: Responder, State(app): State<App>) -> Response {
    let mut bytes = app.inspector().backup();
    let first = match bytes.try_next().await {
        Ok(first) => first,
        Err(error) => return frame.failure(&error),
    };
    let name = format!(
        "attachment; filename=\"{}.bailiwick\"",
        jiff::Timestamp::now().strftime("%Y-%m-%dT%H%M%SZ")
    );
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, name),
    ];
    (headers, Body::from_stream(stream::iter(first.map(Ok)).chain(bytes))).into_response()
}
