//! Connections that break, and servers that lose what they had.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bailiwick::*;
use bailiwick_tests::{Meddling, Proxy, Server};
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use tokio::net::TcpListener;

use crate::support::bank::{A, B, Book, Booked, balance, bank};
use crate::support::{assert_mentions, failure, soon, until};

fn calls(request: &[u8], function: &str) -> bool {
    String::from_utf8_lossy(request).contains(&format!("bailiwick.{function}"))
}

/// An `ErrorResponse` of a server that speaks German, and then `ReadyForQuery`.
fn error_reply(severity: &str, code: &str) -> Vec<u8> {
    let fields = format!("SFEHLER\0V{severity}\0C{code}\0Mthe server is gone\0\0");
    let length = (fields.len() as u32 + 4).to_be_bytes();
    [b"E", &length[..], fields.as_bytes(), b"Z\0\0\0\x05I"].concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_fate_is_in_doubt_is_looked_up() {
    let server = Server::new();
    let next_append = Arc::new(Mutex::new(None));
    let meddling = next_append.clone();
    let proxy = Proxy::meddling(&server, move |request| {
        meddling.lock().unwrap().take_if(|_| calls(request, "append")).unwrap_or(Meddling::Pass)
    });
    let app = bank().open(proxy.url()).await.unwrap();
    app.execute(Book(A, 100)).await.unwrap();

    *next_append.lock().unwrap() = Some(Meddling::LoseRequest);
    failure(app.execute(Book(A, -80)).await);
    assert_eq!(balance(&app, A).await, 100);

    // Silence; what a pooler says of a lost server; a translated FATAL; and an error that looks final.
    let replies = [
        Vec::new(),
        error_reply("ERROR", "08006").repeat(3),
        error_reply("FATAL", "XX000").repeat(3),
        error_reply("ERROR", "XX000").repeat(3),
    ];
    for (reply, position) in replies.into_iter().zip(2..) {
        *next_append.lock().unwrap() = Some(Meddling::ReplaceReply(reply));
        assert_eq!(app.execute(Book(A, -20)).await.unwrap().position, Position(position));
        assert!(next_append.lock().unwrap().is_none());
    }
    assert_eq!(balance(&app, A).await, 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_that_hold_every_connection_delay_no_turn() {
    let server = Server::new();
    let are_readers_stuck = Arc::new(AtomicBool::new(false));
    let are_stuck = are_readers_stuck.clone();
    let proxy = Proxy::meddling(&server, move |request| {
        // Outside a turn, this is how every read of the log begins.
        let is_stuck = are_stuck.load(Ordering::SeqCst) && calls(request, "advance");
        if is_stuck { Meddling::Stall } else { Meddling::Pass }
    });
    let flooded = bank().open(proxy.url()).await.unwrap();
    let other = bank().open(server.url()).await.unwrap();
    flooded.execute(Book(A, 1)).await.unwrap();

    are_readers_stuck.store(true, Ordering::SeqCst);
    let mut readers: Vec<_> = (0..200).map(|_| flooded.subscribe(raw::Query::all())).collect();
    let stuck = join_all(readers.iter_mut().map(StreamExt::next));
    let turns = async {
        for round in 0..3 {
            // A new shape, and more than comes along with the turn: both have to be read in it.
            let large = raw::Event::new(&format!("Scan{round}"), vec![0; 1 << 20]);
            other.append(vec![large; 5], None).await.unwrap();
            other.append([Booked { account: A, amount: 10 }], None).await.unwrap();
            let keyed = flooded.execute(Book(A, -10)).idempotency_key(round.to_string());
            assert_eq!(keyed.await.unwrap().position, Position(8 + 7 * round));
        }
    };
    tokio::select! {
        biased;
        _ = stuck => panic!("the readers gave up first"),
        () = soon(turns) => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stores_share_the_connections_to_a_server() {
    let server = Server::new();
    let open = |number| bank().open(format!("{}?store=s{number}", server.url()));
    let apps = try_join_all((1..=60).map(open)).await.unwrap();
    let work = async |(app, amount): (&App, i64)| {
        for key in 0..5 {
            app.execute(Book(B, amount)).idempotency_key(key.to_string()).await.unwrap();
        }
        assert_eq!(balance(app, B).await, 5 * amount);
    };
    join_all(apps.iter().zip(1..).map(work)).await;

    let connections = || -> u32 {
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'bailiwick'";
        server.sql(sql).parse().unwrap()
    };
    assert!((1..=16).contains(&connections()), "{} connections", connections());
    assert_eq!(server.sql("SELECT count(*) FROM pg_namespace WHERE nspname ~ 'bailiwick'"), "1");
    try_join_all(apps.iter().map(App::shutdown)).await.unwrap();
    until(async || connections() == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_whose_head_has_vanished_stops() {
    let primary = Server::new();
    bank().open(primary.url()).await.unwrap().execute(Book(A, 100)).await.unwrap();
    let standby = primary.standby();
    let url = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres",
        standby.port, primary.port
    );
    let app = bank().open(&url).await.unwrap();
    standby.crash();
    app.execute(Book(A, 50)).await.unwrap();
    primary.crash();
    standby.start();
    standby.promote();

    // Another node fills the lost position, so only its content shows the loss.
    let other = bank().open(&url).await.unwrap();
    assert_eq!(other.execute(Book(A, 1)).await.unwrap().position, Position(2));
    assert_mentions(
        failure(app.execute(Book(A, -150)).await),
        &["no longer has the event at position 2"],
    );
    until(async || matches!(app.head().await, Err(Error::Damaged(_)))).await;
    assert_eq!(balance(&other, A).await, 101);
}

#[tokio::test]
async fn a_host_that_accepts_and_never_answers_is_passed_over() {
    let (server, silent) = (Server::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let hosts = format!("{},127.0.0.1:{}", silent.local_addr().unwrap(), server.port);
    let app = bank()
        .open(format!("postgres://postgres@{hosts}/postgres?connect_timeout=2"))
        .await
        .unwrap();
    assert_eq!(app.execute(Book(A, 1)).await.unwrap().position, Position(1));
}
