//! What all pages share. A form posts to its own page, which redirects or shows the refusal.

use std::sync::atomic::{AtomicBool, Ordering};

use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use bailiwick::{Decider, Error, ExecuteError};
use serde::Serialize;

use super::Site;
use super::fields::Fields;
use crate::Refusal;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

pub enum Problem {
    /// The user can mend this.
    Refused(String),
    Failed(anyhow::Error),
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        match self {
            Self::Refused(message) => failure(StatusCode::BAD_REQUEST, &message),
            Self::Failed(error) => {
                tracing::error!(%error, "a request has failed");
                let message =
                    "Something failed. It is safe to try again; the server's log says more.";
                failure(StatusCode::INTERNAL_SERVER_ERROR, message)
            }
        }
    }
}

pub fn failure(status: StatusCode, message: &str) -> Response {
    #[derive(Template)]
    #[template(path = "failure.html")]
    struct Failure<'a> {
        visit: &'a Visit,
        message: &'a str,
    }
    let page = Failure { visit: &Visit::default(), message };
    (status, Html(page.render().unwrap_or_default())).into_response()
}

/// One showing of a page.
#[derive(Default)]
pub struct Visit {
    /// The item of the menu that it belongs to.
    pub section: &'static str,
    pub query: Fields,
    refused: Option<Refused>,
}

/// A form that was sent in vain.
pub struct Refused {
    pub message: String,
    pub sent: Fields,
    has_form: AtomicBool,
}

impl Visit {
    pub fn new<P: Page>(query: Fields) -> Self {
        Self { section: P::SECTION, query, refused: None }
    }

    pub(super) fn refusal_of(&self, action: &str, target: &str) -> Option<&Refused> {
        let is_it =
            |it: &&Refused| (it.sent.text("do"), it.sent.text("target")) == (action, target);
        self.refused.as_ref().filter(is_it).inspect(|it| it.has_form.store(true, Ordering::Relaxed))
    }

    /// A refusal whose form is no longer on the page.
    pub fn stray_refusal(&self) -> Option<&str> {
        Some(&self.refused.as_ref().filter(|it| !it.has_form.load(Ordering::Relaxed))?.message)
    }
}

pub trait Page: 'static {
    const SECTION: &str;

    fn show(site: &Site, visit: &Visit) -> impl Future<Output = Result<String>> + Send;
}

/// A page with forms.
pub trait Act: Page {
    /// Does what a form asks. It can name where to go next, instead of back to the page.
    fn act(
        site: &Site,
        query: &Fields,
        sent: &Fields,
    ) -> impl Future<Output = Result<Option<String>>> + Send;
}

pub fn routes<P: Act>() -> MethodRouter<Site> {
    get(show::<P>).post(act::<P>)
}

pub async fn show<P: Page>(site: State<Site>, Query(query): Query<Fields>) -> Result<Html<String>> {
    P::show(&site, &Visit::new::<P>(query)).await.map(Html)
}

async fn act<P: Act>(
    site: State<Site>,
    uri: Uri,
    Query(query): Query<Fields>,
    Form(sent): Form<Fields>,
) -> Result<Response> {
    match P::act(&site, &query, &sent).await {
        Ok(next) => {
            let here = uri.path_and_query().map_or("/", |here| here.as_str());
            Ok(Redirect::to(next.as_deref().unwrap_or(here)).into_response())
        }
        Err(Problem::Refused(message)) => refuse::<P>(&site, query, sent, message).await,
        Err(failed) => Err(failed),
    }
}

/// Shows the page again, with the refusal beside the form that was sent.
pub async fn refuse<P: Page>(
    site: &Site,
    query: Fields,
    sent: Fields,
    message: String,
) -> Result<Response> {
    let refused = Some(Refused { message, sent, has_form: AtomicBool::new(false) });
    let page = P::show(site, &Visit { refused, ..Visit::new::<P>(query) }).await?;
    Ok((StatusCode::UNPROCESSABLE_ENTITY, Html(page)).into_response())
}

impl Site {
    /// Runs a form's command. However often the form is sent, it takes effect once.
    pub(super) async fn run(
        &self,
        sent: &Fields,
        command: impl Decider<Error = Refusal> + Serialize,
    ) -> Result<Option<String>> {
        match self.app.execute(command).idempotency_key(sent.token()?.to_string()).await {
            Ok(_) => Ok(None),
            Err(ExecuteError::Refused(refusal)) => Err(refusal.into()),
            Err(ExecuteError::Failed(Error::KeyReused { .. })) => Err(Problem::Refused(
                "This form was sent before with other values. Send it again if both are meant."
                    .into(),
            )),
            Err(failure) => Err(Problem::Failed(failure.into())),
        }
    }
}

pub fn unknown_form<T>() -> Result<T> {
    Err(Refusal::Unknown("form").into())
}
