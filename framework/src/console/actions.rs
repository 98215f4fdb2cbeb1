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
use crate::error::{Error, Result};
use crate::ops::FollowerKind;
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
    async fn apply_to_projection(&self, app: &App) -> Result<()> {
        let projector = app.projector(&self.name)?;
        match &*self.action {
            "rebuild" => projector.rebuild().await,
            "retry" => projector.retry().await,
            "skip" => projector.skip(self.position()?).await,
            _ => Err(self.unknown_action()),
        }
    }

    async fn apply_to_group(&self, app: &App) -> Result<()> {
        let group = app.group(&self.name)?;
        match &*self.action {
            "replay" => group.replay(self.event.parse()?).await,
            "discard" => group.discard(self.event.parse()?).await,
            "replay-all" => group.replay_all().await,
            _ => Err(self.unknown_action()),
        }
    }

    fn position(&self) -> Result<Position> {
        let position = self.event.parse().map(Position);
        position.map_err(|_| Error::Invalid("give the position to skip".into()))
    }

    fn unknown_action(&self) -> Error {
        Error::Invalid(format!("there is no action {:?}", self.action))
    }
}

pub(super) async fn projection(
    responder: Responder,
    State(app): State<App>,
    Form(form): Form<ActionForm>,
) -> Response {
    let result = form.apply_to_projection(&app).await;
    responder.done(result, "/projections")
}

pub(super) async fn group(
    responder: Responder,
    State(app): State<App>,
    Form(form): Form<ActionForm>,
) -> Response {
    let result = form.apply_to_group(&app).await;
    let query = serde_urlencoded::to_string([("group", &form.name)]).unwrap_or_default();
    responder.done(result, &format!("/parked?{query}"))
}

#[derive(Deserialize)]
pub(super) struct NameForm {
    name: String,
}

pub(super) async fn retry_now(
    responder: Responder,
    State(app): State<App>,
    Form(form): Form<NameForm>,
) -> Response {
    let retry = async { app.group(&form.name)?.retry_now().await };
    responder.done(retry.await, "/groups")
}

pub(super) async fn reset(
    responder: Responder,
    State(app): State<App>,
    Form(form): Form<NameForm>,
) -> Response {
    responder.done(app.inspector().reset(&form.name).await, "/projections")
}

#[derive(Deserialize)]
pub(super) struct RemovalForm {
    kind: String,
    name: String,
}

pub(super) async fn remove(
    responder: Responder,
    State(app): State<App>,
    Form(RemovalForm { kind, name }): Form<RemovalForm>,
) -> Response {
    let kind = kind.parse();
    let page = if matches!(kind, Ok(FollowerKind::Group)) { "/groups" } else { "/projections" };
    let remove = async { app.inspector().remove(kind?, &name).await };
    responder.done(remove.await, page)
}

/// Streams a backup. The first chunk is awaited before the headers are sent, so that an early
/// failure gets an error page. A later one can only cut the download short, and an import refuses
/// such a file.
pub(super) async fn backup(responder: Responder, State(app): State<App>) -> Response {
    let mut bytes = app.inspector().backup();
    let first = match bytes.try_next().await {
        Ok(first) => first,
        Err(error) => return responder.failure(&error),
    };
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H%M%SZ");
    let disposition = format!("attachment; filename=\"{now}.bailiwick\"");
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(bytes));
    (headers, body).into_response()
}
