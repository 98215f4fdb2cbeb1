//! The SQL mirror, from a directory and from PostgreSQL.

use std::time::Duration;

use bailiwick::*;
use bailiwick_tests::Server;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use uuid::Uuid;

use crate::support::bank::{A, Account, Booked, bank};
use crate::support::child::{self, Child};
use crate::support::customers::*;
use crate::support::sums::{Sum, book, sums};
use crate::support::{PATIENCE, assert_mentions, eventually};

/// Runs a test with a store of each kind. Each run finds no mirror in the server.
async fn on_both_stores(test: impl AsyncFn(&Server, &str)) {
    let server = Server::new();
    let directory = TempDir::new().unwrap();
    for location in [directory.path().to_str().unwrap(), &server.url()] {
        test(&server, location).await;
        server.sql("DROP SCHEMA IF EXISTS mirror CASCADE");
    }
}

async fn caught_up(app: &App, name: &str) {
    let mirror = app.handler(name).unwrap();
    let waited = mirror.wait_for(app.head().await.unwrap(), PATIENCE).await;
    assert!(waited.is_ok(), "{:?}", mirror.status().await);
}

async fn error_of(app: &App) -> String {
    eventually(async || app.handler("mirror").unwrap().status().await.unwrap().error).await
}

/// The rows of a query, each as the JSON of its one column.
fn select(server: &Server, query: &str) -> Value {
    let all =
        server.sql(&format!("SELECT coalesce(jsonb_agg(it), '[]') FROM ({query}) AS found(it)"));
    serde_json::from_str(&all).unwrap()
}

fn mirrored_customers(url: &str) -> Builder {
    customers().mirror(Mirror::new(url).projection::<Customer>())
}

async fn assert_mirror_equals_the_log(server: &Server, app: &App) {
    caught_up(app, "mirror").await;
    let positions = select(server, "SELECT position FROM mirror.events ORDER BY position");
    assert_eq!(positions, Value::from_iter(1..=app.head().await.unwrap().0));
    let row =
        |(id, row): (u32, Customer)| json!([id, row.name.replace('\0', "\u{FFFD}"), row.balance]);
    let query = "SELECT jsonb_build_array(key, data->'name', data->'balance') FROM mirror.customers ORDER BY key";
    assert_eq!(select(server, query), Value::from_iter(folded_log(app).await.into_iter().map(row)));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_has_each_event_once_and_the_present_rows_through_kills() {
    if let Some(arguments) = child::role() {
        let app = mirrored_customers(&arguments[0]).open(&arguments[1]).await.unwrap();
        let mut rng = fastrand::Rng::with_seed(arguments[2].parse().unwrap());
        loop {
            app.append((0..20).map(|_| CustomerEvent::draw(&mut rng)), None).await.unwrap();
            tokio::time::sleep(Duration::from_millis(2)).await;
            let status = app.handler("mirror").unwrap().status().await.unwrap();
            child::say(status.position);
        }
    }
    on_both_stores(async |server, location| {
        // A projection of a killed node on PostgreSQL waits some seconds for its lease.
        let kills = if location == server.url() { 2 } else { 8 };
        for round in 0..kills {
            let mut child = Child::spawn(&[&server.url(), location, &round.to_string()]);
            let mut positions = std::collections::BTreeSet::new();
            while positions.len() < 3 {
                positions.insert(child.next().await.unwrap());
            }
            tokio::time::sleep(Duration::from_millis(7 * round)).await;
            child.kill().await;
        }
        let app = mirrored_customers(&server.url()).open(location).await.unwrap();
        assert_mirror_equals_the_log(server, &app).await;
        app.shutdown().await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn users_text_stays_data_and_nobody_elses_table_is_touched() {
    const HOSTILE: &str = "\"'); DROP TABLE kept; --\\.\n\\N\t$1 \\u0000";
    sums!(Quoted, "sums \"; DROP TABLE kept; --", 1, |event| Ok(event.amount));
    sums!(Kept, "kept", 1, |event| Ok(event.amount));
    let server = Server::new();
    server.sql("CREATE TABLE kept AS SELECT 1 AS one");
    let pooler = server.pooler(2);
    let mirror = Mirror::new(pooler.url()).schema("Odd \"schema\"").projection::<Quoted>();
    let app = customers().projection::<Quoted>().mirror(mirror).temporary().await.unwrap();
    let text = format!("{HOSTILE}\0");
    app.append([named(1, &text)], None).user(&*text).correlation_id("c").await.unwrap();
    let raw = raw::Event::new(&text, &*text).tagged(raw::Tag::new("x", &text).unwrap());
    app.append([raw], None).await.unwrap();
    book(&app, [(0, 5)]).await;
    caught_up(&app, "Odd \"schema\"").await;

    let shown = format!("{HOSTILE}\u{FFFD}");
    let events = select(&server, r#"SELECT e FROM "Odd ""schema""".events e ORDER BY position"#);
    assert_eq!((&events[0]["data"]["name"], &events[0]["user_id"]), (&json!(shown), &json!(shown)));
    assert_eq!((&events[0]["type"], &events[0]["correlation_id"]), (&json!("Named"), &json!("c")));
    assert_eq!(
        (&events[1]["type"], &events[1]["tags"]),
        (&json!(shown), &json!([format!("x:{shown}")]))
    );
    let recorded = app.read(raw::Query::all()).await.unwrap()[0].1.time();
    let mirrored: Timestamp = events[0]["recorded"].as_str().unwrap().parse().unwrap();
    assert_eq!(mirrored.as_microsecond(), recorded.as_microsecond());
    let sums = r#"SELECT data FROM "Odd ""schema"""."sums ""; DROP TABLE kept; --""#;
    assert_eq!(select(&server, sums), json!([5]));

    let mirror = Mirror::new(server.url()).schema("public").projection::<Kept>();
    let app = bank().projection::<Kept>().mirror(mirror).temporary().await.unwrap();
    let mirror = app.handler("public").unwrap();
    assert_mentions(
        eventually(async || mirror.status().await.unwrap().error).await,
        &["kept", "already exists"],
    );
    mirror.reset().await.unwrap();
    eventually(async || mirror.wait_for(Position::ZERO, Duration::ZERO).await.ok()).await;
    assert_eq!(select(&server, "SELECT one FROM kept"), json!([1]));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_follows_upcasters_rebuilds_and_rollbacks_in_place() {
    #[derive(Event, Serialize, Deserialize)]
    struct BookedTwice(#[tag] Account, i64);

    #[derive(Default, Clone, Serialize, Deserialize)]
    struct Count {
        bookings: u32,
    }

    impl Projection for Count {
        const NAME: &str = "sales";
        const VERSION: u32 = 2;
        type Event = Booked;
        type Key = ();

        fn keys(_: &Booked, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }

        fn step(&mut self, (): &(), _: &Booked, _: &Recorded) -> Result<(), BoxError> {
            self.bookings += 1;
            Ok(())
        }
    }

    on_both_stores(async |server, location| {
        let mirror = || Mirror::new(server.url());
        let first = || {
            bank().events::<BookedTwice>().projection::<Sum>().mirror(mirror().projection::<Sum>())
        };
        let split =
            |BookedTwice(account, amount)| [amount; 2].map(|amount| Booked { account, amount });
        let second = bank().schema(Schema::new().split(split)).projection::<Count>();
        let shows = async |app: &App, types: Value, rows: Value| {
            book(app, [(1, 1)]).await;
            caught_up(app, "mirror").await;
            assert_eq!(select(server, "SELECT type FROM mirror.early ORDER BY part"), types);
            assert_eq!(select(server, "SELECT data FROM mirror.sales ORDER BY key"), rows);
        };

        let app = first().open(location).await.unwrap();
        app.append([BookedTwice(A, 5)], None).await.unwrap();
        caught_up(&app, "mirror").await;
        server.sql("CREATE VIEW mirror.early AS SELECT * FROM mirror.events WHERE position = 1");
        shows(&app, json!(["BookedTwice"]), json!([1])).await;

        // On PostgreSQL the first release is still running.
        if location != server.url() {
            app.shutdown().await.unwrap();
        }
        let next = second.mirror(mirror().projection::<Count>()).open(location).await.unwrap();
        // No new event is needed for the wait to cover the new tables.
        caught_up(&next, "mirror").await;
        assert_eq!(select(server, "SELECT data FROM mirror.sales"), json!([{ "bookings": 3 }]));
        shows(&next, json!(["Booked", "Booked"]), json!([{ "bookings": 4 }])).await;
        next.shutdown().await.unwrap();

        let app =
            if location == server.url() { app } else { first().open(location).await.unwrap() };
        shows(&app, json!(["BookedTwice"]), json!([3])).await;
        app.projector("sales").unwrap().rebuild().await.unwrap();
        shows(&app, json!(["BookedTwice"]), json!([4])).await;
        app.shutdown().await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_its_database_and_refuses_a_log_that_it_has_not_mirrored() {
    let server = Server::new();
    let builder = || mirrored_customers(&server.url());
    let [directory, restored] = [(); 2].map(|()| TempDir::new().unwrap());
    let backup = NamedTempFile::new().unwrap();

    server.crash();
    let app = builder().open(directory.path()).await.unwrap();
    app.append([billed(1, 1)], None).await.unwrap();
    assert_mentions(error_of(&app).await, &["PostgreSQL"]);
    server.start();
    assert_mirror_equals_the_log(&server, &app).await;
    app.inspector().export(backup.path(), |_, _| {}).await.unwrap();
    server.sql("DROP TABLE mirror.customers");
    app.append([billed(2, 2)], None).await.unwrap();
    assert_mirror_equals_the_log(&server, &app).await;
    app.shutdown().await.unwrap();

    let stranger = builder().temporary().await.unwrap();
    assert_mentions(error_of(&stranger).await, &["mirrors another store"]);
    stranger.shutdown().await.unwrap();

    ops::import(restored.path(), backup.path(), |_, _| {}).await.unwrap();
    let app = builder().open(restored.path()).await.unwrap();
    app.append([billed(3, 3), billed(4, 4)], None).await.unwrap();
    assert_mentions(error_of(&app).await, &["this store does not have", "reset the mirror"]);
    assert_eq!(select(&server, "SELECT key FROM mirror.customers ORDER BY key"), json!([1, 2]));
    app.handler("mirror").unwrap().reset().await.unwrap();
    assert_mirror_equals_the_log(&server, &app).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_keeps_up_with_large_rows_and_shows_a_uuid_as_events_do() {
    #[derive(Event, Serialize, Deserialize)]
    struct Noted(Uuid, String);

    #[derive(Default, Clone, Serialize, Deserialize)]
    struct Notes(String);

    impl Projection for Notes {
        const NAME: &str = "notes";
        type Event = Noted;
        type Key = Uuid;

        fn keys(noted: &Noted, _: &Recorded) -> impl IntoIterator<Item = Uuid> {
            [noted.0]
        }

        fn step(&mut self, _: &Uuid, noted: &Noted, _: &Recorded) -> Result<(), BoxError> {
            self.0 += &noted.1;
            Ok(())
        }
    }

    let server = Server::new();
    let mirror = Mirror::new(server.url()).projection::<Notes>();
    let app = App::builder().projection::<Notes>().mirror(mirror).temporary().await.unwrap();
    let note = |id, bytes| Noted(Uuid::from_u128(id), "n".repeat(bytes));
    let large = app.append((0..6).map(|id| note(id % 2, 800_000)), None).await.unwrap();
    let mirror = app.handler("mirror").unwrap();
    let keep_changing = async {
        loop {
            app.append([note(0, 1), note(1, 1)], None).await.unwrap();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        waited = mirror.wait_for(&large, PATIENCE) => waited.unwrap(),
        () = keep_changing => {}
    }
    let joined = "SELECT length(n.data #>> '{}') >= 2400000 FROM mirror.notes n
        WHERE key IN (SELECT data->0 FROM mirror.events)";
    assert_eq!(select(&server, joined), json!([true, true]));

    // A table that has been put in the place of the mirror's is not the mirror's.
    server.sql("DROP TABLE mirror.notes; CREATE TABLE mirror.notes AS SELECT 1 AS one");
    mirror.reset().await.unwrap();
    eventually(async || mirror.wait_for(Position::ZERO, Duration::ZERO).await.ok()).await;
    assert_mentions(error_of(&app).await, &["already exists"]);
    assert_eq!(select(&server, "SELECT one FROM mirror.notes"), json!([1]));
}

#[tokio::test]
async fn mistakes_in_a_mirror_are_named_at_open() {
    sums!(Events, "events", 1, |event| Ok(event.amount));
    let refusal =
        async |mirror| bank().projection::<Events>().mirror(mirror).temporary().await.unwrap_err();
    let mirror = || Mirror::new("postgres://user:secret@127.0.0.1:1/db");
    assert!(!format!("{:?}", mirror()).contains("secret"));
    assert_mentions(refusal(mirror().projection::<Sum>()).await, &["no projection `sales`"]);
    assert_mentions(refusal(mirror().projection::<Events>()).await, &["two tables `events`"]);
    assert_mentions(refusal(mirror().schema("s".repeat(64))).await, &["63"]);
    assert_mentions(refusal(Mirror::new("data")).await, &["URL is malformed"]);
}
