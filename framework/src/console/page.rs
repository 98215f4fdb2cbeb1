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

use crate::error::{Error, Result};

/// How a request is to be answered.
pub(super) struct Responder {
    /// What every link starts with.
    pub base: String,
    wants_json: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for Responder {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let nested = NestedPath::from_request_parts(parts, state).await;
        let accept = parts.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
        let first = accept.and_then(|accept| accept.split([',', ';']).next());
        let accepts_json =
            first.is_some_and(|first| first.trim().eq_ignore_ascii_case("application/json"));
        let query: Vec<(String, String)> =
            serde_urlencoded::from_str(parts.uri.query().unwrap_or_default()).unwrap_or_default();
        Ok(Self {
            base: nested
                .map(|path| path.as_str().trim_end_matches('/').to_owned())
                .unwrap_or_default(),
            wants_json: accepts_json || query.contains(&("format".into(), "json".into())),
        })
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    frame: &'a Responder,
    message: String,
}

impl Responder {
    /// The path of the log's page. A nested router answers only without the last slash.
    pub fn home(&self) -> &str {
        if self.base.is_empty() { "/" } else { &self.base }
    }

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
        let is_callers = matches!(error, Error::Invalid(_) | Error::Limit { .. });
        let status =
            if is_callers { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
        let message = error.to_string();
        let body = if self.wants_json {
            Json(json!({ "error": message })).into_response()
        } else {
            html(ErrorPage { frame: self, message }.render())
        };
        (status, body).into_response()
    }
}

fn html(page: askama::Result<String>) -> Response {
    page.map(Html)
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
        .into_response()
}
