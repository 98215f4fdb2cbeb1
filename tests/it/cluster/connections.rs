//! Connections that break, and servers that lose what they had.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use bailiwick::*;
use bailiwick_tests::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::bank::{A, Book, balance, bank};
use crate::support::{assert_mentions, failure, until};

const PASS: u8 = 0;
const LOSE_REPLY: u8 = 1;
const LOSE_REQUEST: u8 = 2;

/// Stands before a server, and cuts the connection at the next `COMMIT` when it is told to.
async fn proxy(server: u16) -> (String, Arc<AtomicU8>) {
    let (listener, order) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicU8::new(PASS)));
    let url =
        format!("postgres://postgres@{}/postgres?sslmode=disable", listener.local_addr().unwrap());
    let relay = move |mut client: TcpStream, order: Arc<AtomicU8>| async move {
        let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            tokio::select! {
                count = client.read(&mut request) => {
                    let request = &request[..count?];
                    let is_commit = request.windows(6).any(|word| word == b"COMMIT");
                    match if is_commit { order.swap(PASS, Ordering::Relaxed) } else { PASS } {
                        PASS if !request.is_empty() => server.write_all(request).await?,
                        LOSE_REPLY => return server.write_all(request).await.and(server.read(&mut reply).await.map(drop)),
                        _ => return Ok(()),
                    }
                }
                count = server.read(&mut reply) => match count? {
                    0 => return Ok(()),
                    count => client.write_all(&reply[..count]).await?,
                },
            }
        }
    };
    let orders = order.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, orders.clone()));
        }
    });
    (url, order)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_whose_fate_is_in_doubt_is_looked_up() {
    let server = Server::new();
    let (url, order) = proxy(server.port).await;
    let app = bank().open(url).await.unwrap();
    app.execute(Book(A, 100)).await.unwrap();

    order.store(LOSE_REQUEST, Ordering::Relaxed);
    failure(app.execute(Book(A, -80)).await);
    assert_eq!(balance(&app, A).await, 100);

    order.store(LOSE_REPLY, Ordering::Relaxed);
    assert_eq!(app.execute(Book(A, -90)).await.unwrap().position, Position(2));
    assert_eq!((order.load(Ordering::Relaxed), balance(&app, A).await), (PASS, 10));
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

#[tokio::test]
async fn a_full_disk_is_an_io_error() {
    let server = Server::new();
    let app = bank().open(server.url()).await.unwrap();
    server.sql(
        "CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER no_space BEFORE INSERT ON bailiwick.events EXECUTE FUNCTION no_space()",
    );
    let error = failure(app.execute(Book(A, 1)).await);
    let cause = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(cause.unwrap().kind(), std::io::ErrorKind::StorageFull);
}
