//! The `bailiwick` command, as an operator runs it.

use std::path::Path;
use std::process::Command;

use bailiwick::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Tag, Clone, Serialize, Deserialize)]
#[tag(key = "room")]
struct Room(String);

#[derive(Event, Serialize, Deserialize)]
struct Booked {
    #[tag]
    room: Room,
    nights: u8,
}

/// What it prints, or with a failure what it says about that.
fn run(directory: &Path, line: &str) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_bailiwick"))
        .current_dir(directory)
        .args(line.split(' '))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Three bookings, a day apart.
async fn hotel() -> (TempDir, App) {
    let (directory, day) = (TempDir::new().unwrap(), std::sync::atomic::AtomicI64::new(0));
    let clock = move || {
        Timestamp::from_second(86_400 * day.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
            .unwrap()
    };
    let app = App::builder()
        .events::<Booked>()
        .clock(clock)
        .open(directory.path().join("data"))
        .await
        .unwrap();
    for (room, nights) in [("7", 1), ("\u{1b}[2J", 2), ("7", 3)] {
        app.append([Booked { room: Room(room.into()), nights }], None)
            .correlation_id(format!("c{nights}"))
            .await
            .unwrap();
    }
    (directory, app)
}

#[tokio::test]
async fn it_shows_and_removes_a_retired_follower() {
    let directory = TempDir::new().unwrap();
    let run = |line: &str| run(directory.path(), line);
    let deploy = async |release: Builder| {
        release.open(directory.path().join("data")).await.unwrap().shutdown().await.unwrap();
    };
    deploy(App::builder().group(Group::<Booked>::new("mails"))).await;
    assert!(run("remove data group mails").unwrap_err().contains("is not retired"));
    deploy(App::builder()).await;
    assert!(run("status data").unwrap().contains("retired"));
    assert!(run("remove data queue mails").unwrap_err().contains("no kind of follower"));
    run("remove data group mails").unwrap();
    assert!(!run("status data").unwrap().contains("mails"));
}

#[tokio::test]
async fn it_shows_a_store_without_its_types() {
    let (directory, app) = hotel().await;
    let run = |line: &str| run(directory.path(), line);
    assert!(run("info data").unwrap_err().contains("use its console"));
    app.shutdown().await.unwrap();

    let info: Value = serde_json::from_str(&run("info data --json").unwrap()).unwrap();
    assert_eq!(
        (&info["head"], &info["last_recorded"]),
        (&json!(3), &json!("1970-01-03T00:00:00Z"))
    );
    assert!(run("schema data").unwrap().contains("struct Booked { room: Room, nights: u8 }"));
    assert!(run("status data").unwrap().starts_with("head: 3"));
    let nights = |options: &str| {
        let lines = run(format!("read data --json {options}").trim()).unwrap();
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["data"]["nights"].to_string())
            .collect::<String>()
    };
    for (options, expected) in [
        ("", "123"),
        ("--tag room:7 --backwards", "31"),
        ("--type Booked --type Other --from 2 --limit 1", "2"),
        ("--type Other", ""),
        ("--to 2", "12"),
        ("--since 1970-01-02 --before 1970-01-03T01:00:00+01:00", "2"),
        ("--correlation c3", "3"),
    ] {
        assert_eq!(nights(options), expected, "{options}");
    }
    let table = run("read data").unwrap();
    assert!(
        table.lines().count() == 4
            && table.contains("room:\\u{1b}[2J")
            && !table.contains('\u{1b}'),
        "{table}"
    );
    assert!(run("read data --tag=").unwrap_err().contains("must not be empty"));
    assert!(run("completions bash").unwrap().contains("reindex"));
}

#[tokio::test]
async fn it_copies_checks_and_repairs() {
    let (directory, app) = hotel().await;
    app.shutdown().await.unwrap();
    let run = |line: &str| run(directory.path(), line);
    assert_eq!(run("export data backup").unwrap(), "3 events exported\n");
    assert_eq!(run("import copy backup").unwrap(), "3 events imported\n");
    assert!(run("import copy backup").unwrap_err().contains("already has 3 events"));
    assert_eq!(run("reindex copy").unwrap(), "3 events indexed\n");
    assert_eq!(run("verify copy").unwrap(), "3 events verified; no damage\n");
    assert_eq!(run("read copy --json"), run("read data --json"));
    assert!(run("repair data").unwrap().contains("nothing was changed"));

    let journal = directory.path().join("data/bailiwick.1.journal");
    let mut bytes = std::fs::read(&journal).unwrap();
    let second = bytes.windows(2).position(|pair| pair == b"c2").unwrap();
    bytes[second] ^= 1;
    std::fs::write(&journal, bytes).unwrap();
    assert!(run("verify data").unwrap_err().contains("bailiwick repair data"));
    assert!(run("repair data").unwrap().contains("Dropped the events at positions 2 to 3."));
    assert_eq!(run("verify data").unwrap(), "1 events verified; no damage\n");
}

#[tokio::test]
async fn it_verifies_a_backup_and_fails_on_a_download_that_was_cut() {
    let (directory, app) = hotel().await;
    app.shutdown().await.unwrap();
    let run = |line: &str| run(directory.path(), line);
    run("export data backup").unwrap();
    assert_eq!(run("verify backup").unwrap(), "3 events verified; no damage\n");

    let whole = std::fs::read(directory.path().join("backup")).unwrap();
    std::fs::write(directory.path().join("part"), &whole[..whole.len() / 2]).unwrap();
    assert!(run("verify part").unwrap_err().contains("it is cut short"));
}

#[cfg(unix)]
#[tokio::test]
async fn an_export_to_stdout_holds_the_backup_and_nothing_else() {
    let (directory, app) = hotel().await;
    app.shutdown().await.unwrap();
    run(directory.path(), "export data backup").unwrap();
    let backup = std::fs::read(directory.path().join("backup")).unwrap();
    // A link of our own, so that a faulty export cannot replace the system's.
    let link = directory.path().join("stdout");
    std::os::unix::fs::symlink("/dev/fd/1", &link).unwrap();

    for (redirection, report) in [
        ("| cat > copy", "3 events exported\n"),
        ("> copy", "3 events exported\n"),
        ("2>&1 | cat > copy", ""),
        ("> copy 2>&1", ""),
    ] {
        let script = format!("\"$0\" export data stdout {redirection}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_bailiwick")]).current_dir(&directory);
        let output = shell.output().unwrap();
        assert!(output.status.success() && link.is_symlink(), "{redirection}");
        assert_eq!(String::from_utf8_lossy(&output.stderr), report, "{redirection}");
        assert_eq!(std::fs::read(directory.path().join("copy")).unwrap(), backup, "{redirection}");
    }
}

#[test]
fn a_revocation_list_that_psql_would_obey_is_not_passed_over() {
    let home = TempDir::new().unwrap();
    let files = home.path().join(".postgresql");
    std::fs::create_dir(&files).unwrap();
    for name in ["root.crt", "root.crl"] {
        std::fs::write(files.join(name), "").unwrap();
    }
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://{}/db?sslmode=verify-ca", unused.local_addr().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_bailiwick"));
    let output = command.args(["info", &url]).env("HOME", home.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("root.crl cannot be obeyed"));
}

#[test]
fn no_reading_verb_creates_a_store() {
    let directory = TempDir::new().unwrap();
    for verb in ["info", "read", "schema", "status", "verify", "reindex", "repair"] {
        assert!(
            run(directory.path(), &format!("{verb} typo"))
                .unwrap_err()
                .contains("there is no store in typo")
        );
    }
    assert!(
        run(directory.path(), "export typo backup").is_err()
            && run(directory.path(), "import new missing").is_err()
    );
    for line in [
        "repair postgres://u:hunter2@localhost/db",
        "import backup postgres://u:hunter2@localhost/db",
    ] {
        assert!(!run(directory.path(), line).unwrap_err().contains("hunter2"));
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

struct Nights;

#[async_trait]
impl Handler for Nights {
    type Event = Booked;

    async fn handle(&mut self, _: &Batch<Booked>) -> Result<(), BoxError> {
        Ok(())
    }
}

#[async_trait]
impl Resettable for Nights {
    async fn reset(&mut self) -> Result<(), BoxError> {
        Ok(())
    }
}

#[tokio::test]
async fn it_resets_a_handler_that_allows_it_and_follows_no_directory() {
    let directory = TempDir::new().unwrap();
    let run = |line: &str| run(directory.path(), line);
    let builder = App::builder().resettable_handler("nights", Nights).handler("mails", Nights);
    let app = builder.open(directory.path().join("data")).await.unwrap();
    let receipt = app.append([Booked { room: Room("7".into()), nights: 1 }], None).await.unwrap();
    app.handler("nights").unwrap().wait_for(&receipt, std::time::Duration::MAX).await.unwrap();
    app.shutdown().await.unwrap();

    assert!(run("reset data mails").unwrap_err().contains("cannot be reset"));
    assert!(run("reset data nights").unwrap().contains("will be reset"));
    let status: Value = serde_json::from_str(&run("status data --json").unwrap()).unwrap();
    assert_eq!(status["handlers"][1]["position"], 0);
    assert!(run("read data --json --follow").unwrap_err().contains("cannot be followed"));
    assert!(run("read data --follow --backwards").unwrap_err().contains("cannot be used with"));
}
