//! Who gets in, and what a browser may do with the pages.

use std::fmt;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};

/// Pages show stored text, so the browser may load and run only what the console itself serves.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A shorter token could be guessed, since nothing limits the rate of tries.
const MIN_TOKEN_BYTES: usize = 16;

/// How the console is guarded.
#[derive(Clone)]
pub struct Access(Option<Arc<str>>);

impl Access {
    /// Requires this token, as a bearer token or as the password of a browser's login, with any
    /// user name. Serve it over HTTPS, or on loopback.
    ///
    /// # Errors
    ///
    /// The token is shorter than 16 bytes, and so could be guessed.
    pub fn token(token: &str) -> Result<Self> {
        if token.len() < MIN_TOKEN_BYTES {
            return Err(Error::Program(format!(
                "the console's token needs at least {MIN_TOKEN_BYTES} bytes"
            )));
        }
        Ok(Self(Some(token.into())))
    }

    /// Lets every request in, because your own middleware lets only operators reach the router.
    pub fn guarded_by_host() -> Self {
        Self(None)
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let Some(token) = &self.0 else { return true };
        // The comparison takes constant time, so that timing does not give the token away.
        let is_token = |given: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
        let bearer = headers.typed_get::<Authorization<Bearer>>();
        let basic = headers.typed_get::<Authorization<Basic>>();
        bearer.is_some_and(|given| is_token(given.token()))
            || basic.is_some_and(|given| is_token(given.password()))
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

/// Whether another site has made a browser send this request. Browsers name the source in
/// `Sec-Fetch-Site` or `Origin`. A request with neither comes from some other client, which has no
/// saved login that a site could misuse.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let text =
        |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    if let Some(site) = text("sec-fetch-site") {
        return site != "same-origin";
    }
    let Some(origin) = text("origin") else { return false };
    let Some((_scheme, host)) = origin.split_once("://") else { return true };
    Some(host) != text("host")
}

pub(super) async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    let mut response = if !access.admits(request.headers()) {
        let challenge =
            [(header::WWW_AUTHENTICATE, "Basic realm=\"Bailiwick console\", charset=\"UTF-8\"")];
        (StatusCode::UNAUTHORIZED, challenge, "Give the console's token as the password.")
            .into_response()
    } else if !request.method().is_safe() && is_cross_site(request.headers()) {
        (StatusCode::FORBIDDEN, "Another site cannot change anything here.").into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
