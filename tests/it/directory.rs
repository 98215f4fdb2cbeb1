//! What only the embedded store has: a directory, and a disk that can fill up.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use bailiwick::raw::Event;
use bailiwick::{App, Error, ExecuteError};
use futures_util::TryStreamExt;

use crate::support::bank::{A, Account, Book, Booked, balance, bank};
use crate::support::files::{io_count, open_files};
use crate::support::log::{head, outgrow_memory};
use crate::support::{Place, assert_mentions, failure, until};

#[tokio::test]
async fn a_directory_is_open_once_until_its_last_handle_is_dropped() {
    let place = Place::directory();
    let app = place.open(bank()).await;
    let error = bank().open(&place.location).await.unwrap_err();
    assert!(matches!(error, Error::InUse(_)));
    assert_mentions(error, &[&place.location]);
    app.execute(Book(A, 1)).await.unwrap();
    drop(app);
    assert_eq!(balance(&place.open(bank()).await, A).await, 1);
}

/// Until it has started its program, a child holds a copy of each of its parent's open files.
#[cfg(unix)]
#[tokio::test]
async fn a_directory_reopens_while_the_process_starts_children() {
    let (running, stopped) = std::sync::mpsc::channel::<()>();
    let children = std::thread::spawn(move || {
        while stopped.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
            Command::new("true").status().unwrap();
        }
    });
    let place = Place::directory();
    for _ in 0..30 {
        place.open(bank()).await.shutdown().await.unwrap();
    }
    drop(running);
    children.join().unwrap();
}

fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}

#[tokio::test]
async fn another_format_is_refused_untouched() {
    let place = Place::directory();
    let app = place.open(bank()).await;
    app.execute(Book(A, 1)).await.unwrap();
    app.shutdown().await.unwrap();
    let directory = Path::new(&place.location);
    fs::write(directory.join("bailiwick.format"), "99\n").unwrap();
    let before = contents(directory);
    let error = bank().open(directory).await.unwrap_err();
    assert!(matches!(error, Error::Format { found, .. } if found == "99"));
    assert!(contents(directory) == before);
}

#[tokio::test]
async fn temporary_stores_are_apart() {
    let (one, other) = (bank().temporary().await.unwrap(), bank().temporary().await.unwrap());
    one.execute(Book(A, 1)).await.unwrap();
    assert_eq!((head(&one).await, head(&other).await), (1, 0));
}

/// Set in a child process whose files cannot grow past one or two megabytes, as the shell counts.
const SMALL_DISK: &str = "BAILIWICK_TEST_SMALL_DISK";

fn filler() -> Vec<Event> {
    vec![Event::new("Filler", vec![1; 1 << 20]); 3]
}

async fn fill_the_disk(location: &str) {
    let app = bank().open(location).await.unwrap();
    assert_eq!(balance(&app, A).await, 100);
    let (large, withdrawal, overdraft) = tokio::join!(
        biased;
        app.append(filler(), None).idempotency_key("large"),
        app.execute(Book(A, -80)).idempotency_key("withdrawal"),
        app.execute(Book(A, -90)),
    );
    let Err(ExecuteError::Unknown(large)) = large else { panic!("its outcome is known") };
    let cause = std::error::Error::source(&large).unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(cause.unwrap().kind(), std::io::ErrorKind::FileTooLarge);
    assert!(matches!(withdrawal, Err(ExecuteError::Unknown(_) | ExecuteError::Failed(_))));
    // Its refusal rested on the withdrawal, which was never stored.
    assert!(matches!(failure(overdraft), Error::Store(_)));
    // This would fit, but the store cannot know what the failed write has left.
    assert!(matches!(failure(app.execute(Book(A, -1)).await), Error::Store(_)));
    assert_eq!(head(&app).await, 1);
    app.shutdown().await.unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn a_commit_that_fails_half_way_is_absent_and_spares_earlier_ones() {
    if let Ok(location) = env::var(SMALL_DISK) {
        return fill_the_disk(&location).await;
    }
    let place = Place::directory();
    let app = place.open(bank()).await;
    app.execute(Book(A, 100)).await.unwrap();
    app.shutdown().await.unwrap();

    let child = Command::new("sh")
        .args(["-c", r#"trap "" XFSZ; ulimit -f 2048; exec "$0" --exact "$1""#])
        .arg(env::current_exe().unwrap())
        .arg("directory::a_commit_that_fails_half_way_is_absent_and_spares_earlier_ones")
        .env(SMALL_DISK, &place.location)
        .output()
        .unwrap();
    assert_mentions(String::from_utf8_lossy(&child.stdout), &["1 passed"]);

    let app = place.open(bank()).await;
    assert_eq!((head(&app).await, balance(&app, A).await), (1, 100));
    app.execute(Book(A, -90)).idempotency_key("withdrawal").await.unwrap();
    app.append(filler(), None).idempotency_key("large").await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(head(&place.open(bank()).await).await, 5);
}

/// Returns once a flush has begun, whose run takes a while to cluster.
async fn add_a_run(app: &App) {
    for _ in 0..5 {
        app.append((0..10_000).map(|n| Booked { account: Account(n), amount: 1 }), None)
            .await
            .unwrap();
    }
    outgrow_memory(app).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn compaction_survives_a_shutdown_and_gives_its_space_back() {
    let place = Place::directory();
    let index = Path::new(&place.location).join("bailiwick.index");
    let count = || index.read_dir().unwrap().count();
    let app = place.open(bank()).await;
    let empty = count();
    add_a_run(&app).await;
    // One is the new run, and one its replacement.
    until(async || count() == empty + 2 || !app.status().await.unwrap().is_compacting).await;
    app.shutdown().await.unwrap();

    let app = place.open(bank()).await;
    until(async || !app.status().await.unwrap().is_compacting).await;
    until(async || count() == 1 && open_files(&index).iter().all(|file| file.exists())).await;
    app.shutdown().await.unwrap();

    // A rebuilt index would have to be clustered again.
    let app = place.open(bank()).await;
    assert!(!app.status().await.unwrap().is_compacting);
    assert_eq!(balance(&app, A).await, 5);
}

#[cfg(unix)]
#[tokio::test]
async fn an_index_that_is_linked_to_another_folder_leaves_the_rest_of_that_alone() {
    let place = Place::directory();
    let app = place.open(bank()).await;
    app.execute(Book(A, 5)).await.unwrap();
    app.shutdown().await.unwrap();
    let other = tempfile::tempdir().unwrap();
    let ledger = other.path().join("ledger");
    fs::write(&ledger, "kept").unwrap();
    let index = Path::new(&place.location).join("bailiwick.index");
    fs::remove_dir_all(&index).unwrap();
    std::os::unix::fs::symlink(other.path(), index).unwrap();

    assert_eq!(balance(&place.open(bank()).await, A).await, 5);
    assert_eq!(fs::read(ledger).unwrap(), b"kept");
}

/// Windows cannot lock a file that is open only for appending.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_lock_file_is_open_for_reading_and_writing() {
    use std::os::unix::fs::MetadataExt;

    let place = Place::directory();
    let _app = place.open(bank()).await;
    let lock = Path::new(&place.location).join("bailiwick.lock");
    let mut descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let is_lock = |link: &fs::DirEntry| fs::read_link(link.path()).is_ok_and(|path| path == lock);
    // The mode of a descriptor's link shows what it is open for.
    assert_eq!(descriptors.find(is_lock).unwrap().metadata().unwrap().mode() & 0o600, 0o600);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_unfinished_backup_holds_no_file_after_a_shutdown() {
    let place = Place::directory();
    let app = place.open(bank()).await;
    app.execute(Book(A, 1)).idempotency_key("first").await.unwrap();
    outgrow_memory(&app).await;
    app.shutdown().await.unwrap();

    let app = place.open(bank()).await;
    let mut backup = Box::pin(app.inspector().backup());
    backup.try_next().await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(open_files(&place.location), Vec::<PathBuf>::new());
    assert!(matches!(backup.try_collect::<Vec<_>>().await, Err(Error::Closed)));
}

/// Only a quick sync is ever made on the caller's thread, so the store is in memory.
#[cfg(target_os = "linux")]
#[test]
fn a_lone_caller_never_writes_on_a_runtimes_only_thread() {
    use tokio::runtime::Builder;

    let current_thread = Builder::new_current_thread().enable_all().build();
    let one_worker = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    for runtime in [current_thread.unwrap(), one_worker.unwrap()] {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let app = runtime.block_on(bank().open(directory.path())).unwrap();
        let caller = app.clone();
        let task = runtime.spawn(async move {
            let before = io_count("thread-self", "wchar");
            for _ in 0..500 {
                caller.append([Event::new("Note", [0; 1000])], None).await.unwrap();
            }
            io_count("thread-self", "wchar") - before
        });
        let written = runtime.block_on(task).unwrap();
        // Waking another thread can take a write of 8 bytes.
        assert!(written < 20_000, "the runtime's thread wrote {written} bytes");
        runtime.block_on(app.shutdown()).unwrap();
    }
}
