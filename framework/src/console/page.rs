//! What all pages share: where the console is mounted, and the choice of HTML or JSON.

use std::convert::Infallible;

use askama::Template;
use axum::Json;
use axum::extract::{FromRequestParts, NestedPath};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use serde::Serialize;
use serde_json::json;

use crate::error::{Error, ErrorKind, Result};

/// How a request is to be answered.
pub(super) struct Responder {
    /// What every link starts with.
    pub base: String,
    wants_json: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for Responder {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let base = match NestedPath::from_request_parts(parts, state).await {
            Ok(path) => path.as_str().trim_end_matches('/').to_owned(),
            // The router is not nested.
            Err(_) => String::new(),
        };
        Ok(Self { base, wants_json: accepts_json(parts) || query_asks_for_json(parts) })
    }
}

/// Whether JSON is the first media type in the `Accept` header.
fn accepts_json(parts: &Parts) -> bool {
    let Some(accept) = parts.headers.get(header::ACCEPT) else { return false };
    let accept = accept.to_str().unwrap_or_default();
    let first = accept.split([',', ';']).next().unwrap_or_default();
    first.trim().eq_ignore_ascii_case("application/json")
}

fn query_asks_for_json(parts: &Parts) -> bool {
    let query = parts.uri.query().unwrap_or_default();
    let pairs: Vec<(String, String)> = serde_urlencoded::from_str(query).unwrap_or_default();
    pairs.iter().any(|(name, value)| name == "format" && value == "json")
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    responder: &'a Responder,
    message: String,
}

impl Responder {
    /// The path of the log's page. A nested router answers only without the last slash.
    pub fn home(&self) -> &str {
        if self.base.is_empty() { "/" } else { &self.base }
    }

    /// Answers with `data` as JSON, or with the page that `render` makes of it.
    pub fn show<T: Serialize>(
        &self,
        data: Result<T>,
        render: impl FnOnce(T) -> askama::Result<String>,
    ) -> Response {
        match data {
            Ok(data) if self.wants_json => Json(data).into_response(),
            Ok(data) => html(render(data)),
            Err(error) => self.failure(&error),
        }
    }

    /// Answers a change by going back to a page.
    pub fn done(&self, result: Result<()>, page: &str) -> Response {
        match result {
            Ok(()) if self.wants_json => Json(json!({})).into_response(),
            Ok(()) => Redirect::to(&format!("{}{page}", self.base)).into_response(),
            Err(error) => self.failure(&error),
        }
    }

    pub fn failure(&self, error: &Error) -> Response {
        let message = error.to_string();
        let body = if self.wants_json {
            Json(json!({ "error": message })).into_response()
        } else {
            html(ErrorPage { responder: self, message }.render())
        };
        (status_of(error), body).into_response()
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Input => StatusCode::BAD_REQUEST,
        ErrorKind::Transient => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Program | ErrorKind::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn html(page: askama::Result<String>) -> Response {
    match page {
        Ok(page) => Html(page).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_of_a_failure_follows_its_kind() {
        let cases = [
            (Error::Invalid("no such action".into()), 400),
            (Error::KeyReused { position: crate::Position(1), events: 1 }, 400),
            (Error::Closed, 503),
            (Error::store("the disk is full"), 503),
            (Error::Panicked("in a fold".into()), 500),
            (Error::Damaged("a record is missing".into()), 500),
        ];
        for wants_json in [false, true] {
            let responder = Responder { base: String::new(), wants_json };
            for (error, status) in &cases {
                assert_eq!(responder.failure(error).status(), *status, "{error}");
            }
        }
    }
}
