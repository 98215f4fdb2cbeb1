//! A TCP proxy on loopback that delays a server's replies, or meddles with requests.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::server::{Server, url_at};

/// What becomes of a piece of a client's stream.
#[derive(Debug, Clone)]
pub enum Meddling {
    /// It is passed on.
    Pass,
    /// It is never passed on, and the connection stays open.
    Stall,
    /// It is lost, and the connection is cut.
    LoseRequest,
    /// It and all that follows is passed on. The client gets these bytes in place of any replies,
    /// and then the connection is cut.
    ReplaceReply(Vec<u8>),
}

/// How long the server gets for a request whose reply is replaced.
const TIME_TO_COMMIT: Duration = Duration::from_millis(500);

type Meddler = Arc<dyn Fn(&[u8]) -> Meddling + Send + Sync>;

/// It takes connections until the process ends.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
}

impl Proxy {
    /// Makes each round trip take longer by `delay`.
    pub fn delaying(server: &Server, delay: Duration) -> Self {
        Self::start(server.port, delay, Arc::new(|_| Meddling::Pass))
    }

    /// Asks `meddle` about each piece that a client sends.
    pub fn meddling(
        server: &Server,
        meddle: impl Fn(&[u8]) -> Meddling + Send + Sync + 'static,
    ) -> Self {
        Self::start(server.port, Duration::ZERO, Arc::new(meddle))
    }

    /// The URL of the database behind it.
    pub fn url(&self) -> String {
        url_at(self.port)
    }

    fn start(server: u16, delay: Duration, meddle: Meddler) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let port = listener.local_addr().expect("it is bound").port();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let meddle = meddle.clone();
                thread::spawn(move || relay(client, server, delay, &meddle));
            }
        });
        Self { port }
    }
}

fn relay(mut client: TcpStream, server: u16, delay: Duration, meddle: &Meddler) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let is_muted = Arc::new(AtomicBool::new(false));
    relay_replies(server.try_clone()?, client.try_clone()?, delay, is_muted.clone());
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        match meddle(&buffer[..count]) {
            Meddling::Pass => server.write_all(&buffer[..count])?,
            Meddling::Stall => {}
            Meddling::LoseRequest => break,
            Meddling::ReplaceReply(reply) => {
                is_muted.store(true, Ordering::SeqCst);
                server.write_all(&buffer[..count])?;
                client.set_read_timeout(Some(TIME_TO_COMMIT))?;
                // This ends with the time-out.
                let _ = io::copy(&mut client, &mut server);
                client.write_all(&reply)?;
                break;
            }
        }
    }
    server.shutdown(Shutdown::Both)
}

/// One thread reads and another writes, so that the delays of replies in a row do not add up.
fn relay_replies(
    mut server: TcpStream,
    mut client: TcpStream,
    delay: Duration,
    is_muted: Arc<AtomicBool>,
) {
    let (sender, replies) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = server.read(&mut buffer) {
            if !is_muted.load(Ordering::SeqCst) {
                let _ = sender.send((Instant::now() + delay, buffer[..count].to_vec()));
            }
        }
    });
    thread::spawn(move || {
        for (due, reply) in replies {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&reply)?;
        }
        client.shutdown(Shutdown::Both)
    });
}
