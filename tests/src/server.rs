//! A throw-away PostgreSQL server on loopback.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;

/// It stops when it is dropped. Every failure is a panic.
#[derive(Debug)]
pub struct Server {
    directory: TempDir,
    user: Option<u32>,
    /// Where it listens.
    pub port: u16,
}

/// `PG_BIN`, or else the directory that `pg_config` names.
fn programs() -> PathBuf {
    env::var_os("PG_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let output = Command::new("pg_config").arg("--bindir").output();
        let output =
            output.expect("install PostgreSQL, or set PG_BIN to the directory of its programs");
        String::from_utf8_lossy(&output.stdout).trim().into()
    })
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("a free port").port()
}

impl Server {
    fn empty() -> Self {
        let directory = TempDir::with_prefix("postgres-").expect("a temporary directory");
        let user = (directory.path().metadata().expect("it exists").uid() == 0).then_some(NOBODY);
        chown(directory.path(), user, user).expect("it is ours");
        Self { directory, user, port: free_port() }
    }

    /// A new server with default settings, which trusts the user `postgres`.
    pub fn new() -> Self {
        let server = Self::empty();
        server.run(
            "initdb",
            &["--no-sync", "--auth=trust", "--username=postgres", "--no-locale", "--encoding=UTF8"],
        );
        server.start();
        server
    }

    /// A streaming standby of this server.
    pub fn standby(&self) -> Self {
        let standby = Self::empty();
        standby.run(
            "pg_basebackup",
            &[
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
                "--pgdata=data",
                "--dbname",
                &self.url(),
            ],
        );
        standby.start();
        standby
    }

    /// The URL of its database.
    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// Starts it, and waits until it takes connections.
    pub fn start(&self) {
        self.run("pg_ctl", &["start", "--wait", "--log=log", "--options", &self.options()]);
    }

    fn options(&self) -> String {
        let port = self.port;
        format!(
            "-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=300"
        )
    }

    /// Starts it again with a tablespace `small`, on a file system of 16 MiB that only it can see.
    pub fn add_small_disk(&self) {
        self.run("pg_ctl", &["stop", "--wait"]);
        // Mounting takes a namespace in which this user is root, and the server one in which it is not.
        let script = format!(
            "mkdir small && mount -t tmpfs -o size=16m,mode=700 tmpfs small && \
             unshare --map-user=1 --map-group=1 \"$0\" start --wait --log=log --options '{}'",
            self.options()
        );
        let pg_ctl = programs().join("pg_ctl");
        let pg_ctl = pg_ctl.to_str().expect("it is text");
        let unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script, pg_ctl];
        self.run("/usr/bin/env", &unshare);
        let location = self.directory.path().join("small");
        self.sql(&format!("CREATE TABLESPACE small LOCATION '{}'", location.display()));
    }

    /// Starts PgBouncer before it, in transaction mode, with this many connections to the server.
    pub fn pooler(&self, connections: usize) -> Pooler {
        let port = free_port();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\ndefault_pool_size = {connections}\n",
            self.port
        );
        let settings = self.write(&format!("pgbouncer-{port}.ini"), &settings);
        // Debian puts it where only root's path looks.
        let path = format!("PATH={}:/usr/sbin", env::var("PATH").unwrap_or_default());
        let mut command = self.command("/usr/bin/env");
        command.args([&path, "pgbouncer"]).arg(settings).stderr(Stdio::null());
        let mut pooler = Pooler { process: command.spawn().expect("env can be run"), port };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let ended = pooler.process.try_wait().expect("it is our child");
            assert!(ended.is_none(), "PgBouncer did not start; is it installed?");
            std::thread::sleep(Duration::from_millis(10));
        }
        pooler
    }

    /// Stops it as a crash would.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "--wait", "--mode=immediate"]);
    }

    /// Makes a standby the primary.
    pub fn promote(&self) {
        self.run("pg_ctl", &["promote", "--wait"]);
    }

    /// Runs one statement, and returns what it prints.
    pub fn sql(&self, statement: &str) -> String {
        self.run(
            "psql",
            &[
                "--no-psqlrc",
                "--tuples-only",
                "--no-align",
                "--dbname",
                &self.url(),
                "--command",
                statement,
            ],
        )
    }

    /// Writes a file in its data directory that only it can read.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.data().join(name);
        fs::write(&path, content).expect("the data directory is writable");
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .expect("it is ours");
        chown(&path, self.user, self.user).expect("it is ours");
        path
    }

    fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(programs().join(program));
        command
            .current_dir(&self.directory)
            .env("PGDATA", self.data())
            .env("HOME", self.directory.path());
        self.user.inspect(|user| _ = command.uid(*user).gid(*user));
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self
            .command(program)
            .args(arguments)
            .output()
            .unwrap_or_else(|error| panic!("{program}: {error}"));
        let log = || fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
        assert!(
            output.status.success(),
            "{program}: {}{}",
            String::from_utf8_lossy(&output.stderr),
            log()
        );
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

pub(crate) fn url_at(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

/// A running PgBouncer. It stops when it is dropped.
#[derive(Debug)]
pub struct Pooler {
    process: Child,
    port: u16,
}

impl Pooler {
    /// The URL of the database behind it.
    pub fn url(&self) -> String {
        url_at(self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "--wait", "--mode=immediate"]).output();
    }
}
