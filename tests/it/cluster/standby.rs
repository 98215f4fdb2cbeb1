//! Nothing is acknowledged before a synchronous standby has it.

use bailiwick::*;
use bailiwick_tests::Server;

use crate::support::bank::{A, Book, balance, bank};
use crate::support::{never, refusal, soon, until};

/// The backends that wait for the standby in an append's commit, or in a later turn's.
const WAITING_TURNS: &str = "FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE wait_event = 'SyncRep' AND locktype = 'advisory' AND granted";

/// A primary with a synchronous standby. Its own defaults would neither wait nor warn.
async fn replicated() -> (Server, Server) {
    let primary = Server::new();
    let standby = primary.standby();
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
    primary.sql("ALTER SYSTEM SET synchronous_commit = off");
    primary.sql("ALTER SYSTEM SET client_min_messages = error");
    primary.sql("SELECT pg_reload_conf()");
    until(async || primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync").await;
    (primary, standby)
}

async fn until_a_turn_waits(primary: &Server) {
    until(async || primary.sql(&format!("SELECT count(*) {WAITING_TURNS}")) == "1").await;
}

/// Promotes the standby, and gives the balance that it has.
async fn balance_after_failover(primary: &Server, standby: &Server) -> i64 {
    primary.crash();
    standby.promote();
    balance(&bank().open(standby.url()).await.unwrap(), A).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_wait_is_cancelled_is_not_acknowledged_early() {
    let (primary, standby) = replicated().await;
    let app = bank().open(primary.url()).await.unwrap();
    app.execute(Book(A, 100)).await.unwrap();
    standby.crash();
    let mut deposit = tokio::spawn(app.execute(Book(A, 5)).into_future());
    until_a_turn_waits(&primary).await;
    primary.sql(&format!("SELECT pg_cancel_backend(pid) {WAITING_TURNS}"));
    until(async || primary.sql("SELECT count(*) FROM bailiwick.events") == "2").await;
    until_a_turn_waits(&primary).await;
    never(&mut deposit).await;

    standby.start();
    assert_eq!(soon(deposit).await.unwrap().unwrap().position, Position(2));
    assert_eq!(balance_after_failover(&primary, &standby).await, 105);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_of_a_commit_that_outlived_a_restart_waits_for_the_standby() {
    let (primary, standby) = replicated().await;
    let dying = bank().open(primary.url()).await.unwrap();
    let retrying = bank().open(primary.url()).await.unwrap();
    let refusing = bank().open(primary.url()).await.unwrap();
    dying.execute(Book(A, 100)).await.unwrap();
    standby.crash();
    let withdraw = |app: &App| app.execute(Book(A, -70)).idempotency_key("k").into_future();
    let first_try = tokio::spawn(withdraw(&dying));
    until_a_turn_waits(&primary).await;
    first_try.abort();
    assert!(first_try.await.is_err());
    drop(dying);
    primary.crash();
    primary.start();
    assert_eq!(primary.sql("SELECT count(*) FROM bailiwick.events"), "2");

    let mut retry = tokio::spawn(withdraw(&retrying));
    until_a_turn_waits(&primary).await;
    let mut overdraft = tokio::spawn(refusing.execute(Book(A, -50)).into_future());
    never(&mut retry).await;
    never(&mut overdraft).await;

    standby.start();
    assert_eq!(soon(retry).await.unwrap().unwrap().position, Position(2));
    assert_eq!(refusal(soon(overdraft).await.unwrap()).0, 30);
    assert_eq!(balance_after_failover(&primary, &standby).await, 30);
}
