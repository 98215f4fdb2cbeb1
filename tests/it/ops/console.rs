//! The console, over HTTP and in a browser.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use bailiwick::console::{self, Access};
use bailiwick::testing::TestClock;
use bailiwick::*;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::backup::{everything, fill};
use crate::support::bank::{A, Booked, bank};
use crate::support::jobs::next;
use crate::support::log::second;
use crate::support::sums::book;
use crate::support::{Place, assert_mentions, until};

const TOKEN: &str = "a token of some length";
const HOSTILE: &str = "<img src=x onerror=\"document.title='broken into'\">";

async fn service(place: &Place, access: Access) -> (App, Router) {
    let app = place.open(everything(&TestClock::new(second(0)))).await;
    fill(&app).await;
    let hostile = raw::Event::new(HOSTILE, HOSTILE).tagged(raw::Tag::new("x", HOSTILE).unwrap());
    app.append([hostile], None).user(HOSTILE).correlation_id(HOSTILE).await.unwrap();
    (app.clone(), Router::new().nest("/ops", console::router(&app, access)))
}

async fn send(
    router: &Router,
    path: &str,
    form: Option<&str>,
    headers: &[(&str, &str)],
) -> (StatusCode, String) {
    let request = Request::builder()
        .method(form.map_or("GET", |_| "POST"))
        .uri(path)
        .header("host", "localhost");
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = request
        .header("content-type", "application/x-www-form-urlencoded")
        .body(Body::from(form.unwrap_or_default().to_owned()));
    let (parts, body) = router.clone().oneshot(request.unwrap()).await.unwrap().into_parts();
    (parts.status, String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.unwrap()).into())
}

#[tokio::test]
async fn only_the_token_gets_in_and_no_other_site_can_write() {
    let place = Place::new();
    let (app, router) = service(&place, Access::token(TOKEN).unwrap()).await;
    assert_mentions(Access::token("").unwrap_err(), &["at least 16"]);
    let bearer = ("authorization", &*format!("Bearer {TOKEN}"));
    for path in [
        "/ops",
        "/ops/types",
        "/ops/projections",
        "/ops/groups",
        "/ops/parked?group=jobs",
        "/ops/backup",
        "/ops/console.css",
    ] {
        assert_eq!(send(&router, path, None, &[]).await.0, StatusCode::UNAUTHORIZED);
        assert_eq!(
            send(&router, path, None, &[("authorization", "Bearer a token of some lengtH")])
                .await
                .0,
            StatusCode::UNAUTHORIZED
        );
        assert_eq!(send(&router, path, None, &[bearer]).await.0, StatusCode::OK, "{path}");
    }
    let login = ("authorization", "Basic b3A6YSB0b2tlbiBvZiBzb21lIGxlbmd0aA==");
    let discard = Some("name=jobs&action=discard&event=2");
    for foreign in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://example.com"),
        ("origin", "null"),
    ] {
        assert_eq!(
            send(&router, "/ops/parked", discard, &[login, foreign]).await.0,
            StatusCode::FORBIDDEN
        );
    }
    assert_eq!(app.group("jobs").unwrap().status().await.unwrap().parked, 1);
    assert_eq!(
        send(&router, "/ops/parked", discard, &[login, ("origin", "http://localhost")]).await.0,
        StatusCode::SEE_OTHER
    );
    assert_eq!(app.group("jobs").unwrap().status().await.unwrap().parked, 0);
}

#[tokio::test]
async fn it_retries_a_failed_job_and_removes_a_retired_follower() {
    let place = Place::new();
    place.open(bank().group(Group::<Booked>::new(HOSTILE))).await.shutdown().await.unwrap();
    let hour = std::time::Duration::from_secs(3600);
    let app = place.open(bank().group(Group::<Booked>::new("jobs").backoff(hour, hour))).await;
    let router = console::router(&app, Access::guarded_by_host());
    book(&app, [(0, 1)]).await;
    let consumer = app.consumer::<Booked>("jobs").unwrap();
    next(&consumer).await.nack("no paper");
    let page = async || send(&router, "/groups", None, &[]).await.1;
    until(async || page().await.contains("Retry now")).await;
    assert_mentions(page().await, &["no paper", "Retired", "Remove it"]);
    assert!(!page().await.contains(HOSTILE));

    let post = async |path, form: &str| send(&router, path, Some(form), &[]).await.0;
    assert_eq!(post("/groups", "name=jobs").await, StatusCode::SEE_OTHER);
    assert_eq!(next(&consumer).await.attempt(), 2);
    assert_eq!(post("/remove", "kind=group&name=jobs").await, StatusCode::BAD_REQUEST);
    let retired = format!("kind=group&name={HOSTILE}");
    assert_eq!(post("/remove", &retired).await, StatusCode::SEE_OTHER);
    assert!(!page().await.contains("Retired"));
}

#[tokio::test]
async fn it_filters_pages_and_controls() {
    let place = Place::new();
    let (app, router) = service(&place, Access::guarded_by_host()).await;
    let get = async |path: &str| {
        serde_json::from_str::<Value>(
            &send(&router, path, None, &[("accept", "application/json, text/plain, */*")]).await.1,
        )
        .unwrap()
    };
    let positions = async |query: &str| {
        get(&format!("/ops?{query}")).await["events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["position"].clone())
            .collect::<Value>()
    };
    assert_eq!(positions("tag=Account:0&type=").await, json!([5, 2, 1]));
    assert_eq!(positions("correlation=c1").await, json!([1]));
    assert_eq!(positions("type=Booked&from=2&to=2").await, json!([2]));
    assert_eq!(get("/ops?to=1").await["events"][0]["data"], json!({ "account": 0, "amount": 100 }));
    assert_mentions(&get("/ops?from=x").await["error"], &["not a position"]);
    for path in ["/ops", "/ops/types"] {
        let (_, page) = send(&router, path, None, &[]).await;
        assert!(page.contains("img src=x") && !page.contains("<img"), "{page}");
    }

    book(&app, [(0, 13)].into_iter().chain([(1, 1); 59])).await;
    assert_eq!(get("/ops").await["older"], 16);
    until(async || get("/ops/projections").await["projections"][0]["failed_at"] == 7).await;
    assert_mentions(
        send(&router, "/ops/projections", None, &[]).await.1,
        &["unlucky", "Skip 7", "<polyline"],
    );
    assert_eq!(
        send(&router, "/ops/projections", Some("name=picky&action=skip&event=8"), &[]).await.0,
        StatusCode::BAD_REQUEST
    );
    for order in
        ["name=picky&action=skip&event=7", "name=picky&action=retry", "name=picky&action=rebuild"]
    {
        assert_eq!(
            send(&router, "/ops/projections", Some(order), &[]).await.0,
            StatusCode::SEE_OTHER
        );
    }
    assert_eq!(crate::support::sums::current::<super::backup::Picky>(&app, &A).await.0, 100);
    send(&router, "/ops/parked", Some("name=jobs&action=replay-all"), &[]).await;
    until(async || get("/ops/parked?group=jobs").await == json!([])).await;
    assert!(send(&router, "/ops/backup", None, &[]).await.1.starts_with("bailiwick backup 2\n"));
}

/// The page after its script has run for a few seconds. `BAILIWICK_SCREENSHOTS` names a directory
/// for pictures.
#[cfg(feature = "browser")]
async fn browse(url: String, name: &'static str) -> String {
    let run = move || {
        use std::os::unix::fs::MetadataExt;
        let profile = tempfile::TempDir::new().unwrap();
        let output = std::process::Command::new("chromium")
            .args([
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--disable-background-networking",
            ])
            .args([
                "--disable-component-update",
                "--disable-sync",
                "--window-size=1200,760",
                "--virtual-time-budget=4000",
                "--dump-dom",
            ])
            .args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"))
            .args(
                std::env::var("BAILIWICK_SCREENSHOTS")
                    .map(|directory| format!("--screenshot={directory}/{name}.png")),
            )
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg(url)
            .output();
        String::from_utf8(output.expect("install Chromium").stdout).unwrap()
    };
    tokio::task::spawn_blocking(run).await.unwrap()
}

#[cfg(feature = "browser")]
#[tokio::test(flavor = "multi_thread")]
async fn a_browser_follows_the_log_and_shows_text_as_text() {
    let place = Place::new();
    let (app, router) = service(&place, Access::guarded_by_host()).await;
    // Each load of the log's page is followed by one more event, which only following can show.
    let append = move |request: Request<Body>, next: axum::middleware::Next| {
        let (app, is_log) = (app.clone(), request.uri().path() == "/ops");
        async move {
            let response = next.run(request).await;
            if is_log {
                book(&app, [(0, 13)]).await;
            }
            response
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}/ops", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, router.layer(axum::middleware::from_fn(append))).into_future(),
    );

    let log = browse(format!("{base}#live"), "log").await;
    assert_mentions(&log, &["<title>Log · Bailiwick</title>", "&lt;img src=x", "from=7&amp;to=7"]);
    assert_mentions(browse(format!("{base}/projections"), "projections").await, &["unlucky"]);
    assert_mentions(browse(format!("{base}/parked?group=jobs"), "parked").await, &["no paper"]);
}

#[tokio::test]
async fn a_resettable_handler_is_reset_from_its_page() {
    let place = Place::new();
    let table = crate::handler_control::Amounts::new(100);
    let app = place.open(bank().resettable_handler("amounts", table.clone())).await;
    let router = console::router(&app, Access::token(TOKEN).unwrap());
    let bearer = [("authorization", &*format!("Bearer {TOKEN}"))];
    assert_mentions(send(&router, "/projections", None, &bearer).await.1, &["action=\"/reset\""]);
    assert_eq!(
        send(&router, "/reset", Some("name=other"), &bearer).await.0,
        StatusCode::BAD_REQUEST
    );
    assert!(send(&router, "/reset", Some("name=amounts"), &bearer).await.0.is_redirection());
    until(async || table.resets.load(std::sync::atomic::Ordering::SeqCst) == 1).await;
}
