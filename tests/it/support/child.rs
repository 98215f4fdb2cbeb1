//! Real processes: a test runs itself again, in another role.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use tokio::sync::mpsc;

const ROLE: &str = "BAILIWICK_TEST_CHILD";
const SAID: &str = "child says ";

/// In a child, the arguments that it was started with.
pub fn role() -> Option<Vec<String>> {
    Some(env::var(ROLE).ok()?.lines().map(str::to_owned).collect())
}

/// Tells the parent something, in one write, so that a kill cannot cut it short.
pub fn say(line: impl std::fmt::Display) {
    let line = format!("\n{SAID}{line}\n");
    std::io::Write::write_all(&mut std::io::stdout().lock(), line.as_bytes()).unwrap();
}

/// Runs the current test again in a process of its own, under `wrapper`, and requires it to pass.
/// True in the parent, which then has nothing left to do.
pub fn has_run_alone(wrapper: &[&str]) -> bool {
    if role().is_some() {
        return false;
    }
    run_alone(wrapper, &[]);
    true
}

/// Runs the current test again under `wrapper`, with these arguments as its [`role`], and requires
/// it to pass.
pub fn run_alone(wrapper: &[&str], arguments: &[&str]) {
    let output = command(wrapper, arguments).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    print!("{printed}");
    assert!(printed.contains("ok. 1 passed"), "{}", String::from_utf8_lossy(&output.stderr));
}

fn command(wrapper: &[&str], arguments: &[&str]) -> Command {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new("env");
    command
        .args(wrapper)
        .arg(env::current_exe().unwrap())
        .args(["--exact", &test, "--nocapture"])
        .env(ROLE, arguments.join("\n"));
    command
}

/// It is killed when it is dropped.
pub struct Child {
    process: std::process::Child,
    lines: mpsc::UnboundedReceiver<String>,
}

impl Child {
    /// Runs the current test again, with these arguments as its [`role`].
    pub fn spawn(arguments: &[&str]) -> Self {
        Self::spawn_under(&[], arguments)
    }

    /// As [`Child::spawn`], as the last argument of another command.
    pub fn spawn_under(wrapper: &[&str], arguments: &[&str]) -> Self {
        let mut process = command(wrapper, arguments).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) =
            (BufReader::new(process.stdout.take().unwrap()), mpsc::unbounded_channel());
        std::thread::spawn(move || {
            let said = output
                .lines()
                .map_while(Result::ok)
                .filter_map(|line| Some(line.strip_prefix(SAID)?.to_owned()));
            said.for_each(|line| _ = sender.send(line));
        });
        Self { process, lines }
    }

    /// The next thing that it says, or `None` once it has ended.
    pub async fn next(&mut self) -> Option<String> {
        super::soon(self.lines.recv()).await
    }

    /// Kills it, and returns what it had said that has not been heard yet.
    pub async fn kill(mut self) -> Vec<String> {
        self.process.kill().unwrap();
        self.rest().await
    }

    /// All that it says until it ends.
    pub async fn rest(mut self) -> Vec<String> {
        let mut lines = Vec::new();
        while let Some(line) = self.next().await {
            lines.push(line);
        }
        lines
    }

    /// Sends it `STOP` or `CONT`.
    #[cfg(feature = "postgres")]
    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
