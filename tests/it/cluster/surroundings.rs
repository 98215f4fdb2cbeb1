//! What stands around a real server: a pooler, a publication, other defaults, roles and a disk.

use bailiwick::*;
use bailiwick_tests::Server;
use futures_util::StreamExt;
use futures_util::future::join_all;

use super::nodes;
use crate::support::bank::{A, B, Book, Booked, balance, bank};
use crate::support::sums::{Sum, Trail, assert_views_equal_the_log};
use crate::support::{assert_mentions, soon};

fn with_views(_: usize) -> Builder {
    bank().projection::<Sum>().projection::<Trail>()
}

/// Two nodes race for 30 times `amount`, and one follows what the other appends.
async fn work_on_two_nodes(url: &str, amount: i64) {
    let [one, two] = nodes(url, with_views).await;
    one.execute(Book(A, 30 * amount)).await.unwrap();
    let withdraw = async |client: usize| {
        let mut accepted = 0;
        for round in 0..10 {
            let call = [&one, &two][client % 2].execute(Book(A, -amount));
            match call.idempotency_key(format!("{client}.{round}")).await {
                Ok(_) => accepted += 1,
                Err(ExecuteError::Refused(_)) => {}
                Err(failure) => panic!("{failure:?}"),
            }
        }
        accepted
    };
    assert_eq!(join_all((0..4).map(withdraw)).await.iter().sum::<i32>(), 30);

    let mut followed = two.subscribe(raw::Query::tag(&B)).of::<Booked>();
    assert!(soon(followed.next()).await.unwrap().unwrap().events.is_empty());
    one.execute(Book(B, amount)).await.unwrap();
    assert_eq!(soon(followed.next()).await.unwrap().unwrap().events[0].0.amount, amount);
    assert_eq!([balance(&two, A).await, balance(&two, B).await], [0, amount]);
    assert_views_equal_the_log(&two).await;
    one.health().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn two_stores_share_one_server_connection_behind_a_pooler() {
    let server = Server::new();
    let pooler = server.pooler(1);
    let named = format!("{}?store=other", pooler.url());
    let unnamed = pooler.url();
    tokio::join!(work_on_two_nodes(&unnamed, 3), work_on_two_nodes(&named, 7));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_can_be_made_and_restored_through_a_pooler() {
    let server = Server::new();
    let pooler = server.pooler(3);
    let app = bank().open(pooler.url()).await.unwrap();
    app.execute(Book(A, 5)).await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    app.inspector().export(file.path(), |_, _| {}).await.unwrap();

    let copy = format!("{}?store=copy", pooler.url());
    ops::import(&copy, file.path(), |_, _| {}).await.unwrap();
    ops::reindex(&copy).await.unwrap();
    let copy = bank().open(copy).await.unwrap();
    assert_eq!(copy.inspector().verify(|_, _| {}).await.unwrap(), Position(1));
    assert_eq!(balance(&copy, A).await, 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publication_of_all_tables_and_a_stricter_isolation_change_nothing() {
    let server = Server::new();
    server.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    server.sql("ALTER DATABASE postgres SET default_transaction_isolation = 'repeatable read'");
    work_on_two_nodes(&server.url(), 3).await;
}

#[tokio::test]
async fn a_role_that_owns_only_a_schema_gets_its_store_there() {
    let server = Server::new();
    bank().open(format!("{}?store=others", server.url())).await.unwrap();
    server.sql("CREATE ROLE clerk LOGIN; CREATE SCHEMA bailiwick_own AUTHORIZATION clerk");
    let url = |store| format!("{}?store={store}", server.url().replace("postgres@", "clerk@"));
    bank().open(url("own")).await.unwrap().execute(Book(A, 1)).await.unwrap();
    assert_eq!(server.sql("SELECT count(*) FROM bailiwick_own.events"), "1");
    assert_mentions(bank().open(url("others")).await.unwrap_err(), &["permission denied"]);
}

#[cfg(feature = "faults")]
#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_fails_health_until_there_is_room_again() {
    use std::error::Error as _;
    use std::io;

    use crate::support::{failure, until};

    let server = Server::new();
    server.add_small_disk();
    server.sql("ALTER DATABASE postgres SET default_tablespace = small");
    let app = bank().open(server.url()).await.unwrap();
    app.execute(Book(A, 100)).await.unwrap();
    app.health().await.unwrap();

    // Another table takes every page that is left.
    server.sql(
        "CREATE TABLE hog (filler text); ALTER TABLE hog ALTER filler SET STORAGE PLAIN;
        DO $$ BEGIN
            LOOP INSERT INTO hog VALUES (repeat('x', 8000)); END LOOP;
        EXCEPTION WHEN disk_full THEN END $$;
        ALTER TABLE hog SET (autovacuum_enabled = off)",
    );
    let is_full_disk = |error: Error| {
        let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        cause.kind() == io::ErrorKind::StorageFull
    };
    assert!(is_full_disk(app.health().await.unwrap_err()));
    let many = vec![Booked { account: A, amount: 1 }; 1000];
    assert!(is_full_disk(failure(app.append(many, None).await)));

    server.sql("DROP TABLE hog");
    until(async || app.health().await.is_ok()).await;
    app.execute(Book(A, 1)).await.unwrap();
    assert_eq!(balance(&app, A).await, 101);
}
