//! A web console for operators, as an axum router that your service mounts. Feature `console`.
//!
//! It browses and follows the log, shows event types, projections and groups, offers their controls,
//! and downloads a backup. It cannot append. Add `format=json` to any page's query for its data.
//!
//! ```
//! # fn mount(app: &bailiwick::App, token: &str) -> Result<axum::Router, bailiwick::Error> {
//! use bailiwick::console::{self, Access};
//!
//! let service = axum::Router::new().nest("/console", console::router(app, Access::token(token)?));
//! # Ok(service) }
//! ```

mod actions;
mod events;
mod guard;
mod page;
mod status;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};

pub use self::guard::Access;
use crate::app::App;

/// The console of an app. Whoever gets in can read every event, so there is no way to leave out `access`.
pub fn router(app: &App, access: Access) -> Router {
    Router::new()
        .route("/", get(events::page))
        .route("/types", get(status::types))
        .route("/projections", get(status::projections).post(actions::projection))
        .route("/groups", get(status::groups).post(actions::retry_now))
        .route("/parked", get(status::parked))
        .route("/parked", post(actions::group))
        .route("/reset", post(actions::reset))
        .route("/remove", post(actions::remove))
        .route("/backup", get(actions::backup))
        .route(
            "/console.css",
            get(([(CONTENT_TYPE, "text/css")], include_str!("templates/console.css"))),
        )
        .route(
            "/follow.js",
            get(([(CONTENT_TYPE, "text/javascript")], include_str!("templates/follow.js"))),
        )
        .layer(from_fn_with_state(access, guard::guard))
        .with_state(app.clone())
}
