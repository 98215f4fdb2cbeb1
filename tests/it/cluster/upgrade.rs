//! A store that release 0.1 has written is upgraded whole, or not at all.

use std::sync::atomic::{AtomicBool, Ordering};

use bailiwick::*;
use bailiwick_tests::Server;

use crate::ops::backup::assert_whole;
use crate::support::bank::{A, Book, balance, bank};
use crate::support::child::{self, Child};
use crate::support::{assert_mentions, until};

/// A server with the store `old`, and that store's URL. The fixture is a `pg_dump` of what release
/// 0.1 made of `ops::backup::fill`. It must never be remade.
fn server_with_old_store() -> (Server, String) {
    let server = Server::new();
    server.sql(include_str!("../../fixtures/format-1.sql"));
    let url = format!("{}?store=old", server.url());
    (server, url)
}

fn format(server: &Server) -> String {
    server.sql("SELECT format FROM bailiwick_old.meta")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_of_format_1_opens_whole_through_a_pooler_and_under_a_publication() {
    let (server, _) = server_with_old_store();
    server.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    let pooler = server.pooler(2);
    let url = format!("{}?store=old", pooler.url());
    let (one, other) = tokio::join!(ops::Inspector::open(&url), ops::Inspector::open(&url));
    let info = one.unwrap().info().await.unwrap();
    assert_eq!((info.format, &info), (2, &other.unwrap().info().await.unwrap()));
    assert_whole(&url).await;

    // Release 0.1 begins each turn by reading these, and reads `format` when it opens a store.
    let old_columns = "SELECT count(*) FROM information_schema.columns
        WHERE table_name = 'meta' AND column_name IN ('catalogue', 'epoch')";
    assert_eq!([server.sql(old_columns), format(&server)], ["0", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_that_is_killed_changes_nothing() {
    if let Some(role) = child::role() {
        ops::Inspector::open(&role[0]).await.unwrap();
    }
    let (server, url) = server_with_old_store();
    // The functions are created after every table has been altered.
    server.sql(
        "CREATE FUNCTION stall() RETURNS event_trigger LANGUAGE plpgsql AS $$
            BEGIN PERFORM pg_sleep(60); END $$;
        CREATE EVENT TRIGGER stall ON ddl_command_end WHEN TAG IN ('CREATE FUNCTION')
            EXECUTE FUNCTION stall()",
    );
    server.sql("ALTER DATABASE postgres SET client_connection_check_interval = '100ms'");
    let upgrader = Child::spawn(&[&url]);
    let stalled = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until(async || server.sql(stalled) == "1").await;
    upgrader.kill().await;
    assert_eq!(format(&server), "1");
    server.sql("DROP EVENT TRIGGER stall");
    assert_whole(&url).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_upgrade_is_made_under_running_nodes_or_by_a_release_that_is_refused() {
    let (server, url) = server_with_old_store();
    server.sql("INSERT INTO bailiwick_old.state VALUES ('\\x0a0000000000000001', '')");
    let beat =
        "UPDATE bailiwick_old.state SET value = value || '\\x01' WHERE get_byte(key, 0) = 10";
    let is_beating = AtomicBool::new(true);
    let refused = std::thread::scope(|scope| {
        scope.spawn(|| {
            while is_beating.load(Ordering::SeqCst) {
                server.sql(beat);
            }
        });
        let open = || tokio::runtime::Handle::current().block_on(ops::Inspector::open(&url));
        let opened = tokio::task::block_in_place(open);
        is_beating.store(false, Ordering::SeqCst);
        opened.unwrap_err()
    });
    assert_mentions(refused, &["nodes of release 0.1 are running"]);

    // This release does not declare the timer's events.
    assert!(matches!(bank().open(&url).await, Err(Error::Schema(_))));
    assert_eq!(format(&server), "1");
    assert_whole(&url).await;
}

#[tokio::test]
async fn a_second_store_that_release_0_1_has_made_under_the_same_name_is_reported() {
    let server = Server::new();
    let url = format!("{}?store=old", server.url());
    bank().open(&url).await.unwrap().execute(Book(A, 5)).await.unwrap();
    server.sql(include_str!("../../fixtures/format-1.sql"));
    assert_mentions(bank().open(&url).await.unwrap_err(), &["`bailiwick_old`", "rename or drop"]);
    server.sql("DROP SCHEMA bailiwick_old CASCADE");
    assert_eq!(balance(&bank().open(&url).await.unwrap(), A).await, 5);
}
