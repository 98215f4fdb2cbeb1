//! Surroundings that fail for a while: no file descriptors, little space, a slow or erring disk.
//! These need `strace`, `prlimit`, `unshare` and Linux.
#![cfg(feature = "faults")]

use std::fs::{self, File, TryLockError};
use std::path::Path;

use bailiwick::*;

use crate::support::bank::{A, Book, balance, bank};
use crate::support::child::{has_run_alone, role, run_alone};
use crate::support::files::{SMALL_FLUSHES, files, flush, journals, small_filler};
use crate::support::{Place, assert_mentions, failure, until};

/// Runs the current test again, with a fault injected into each `call` on one file of the store.
fn run_with_fault(place: &Place, file: impl AsRef<Path>, call: &str, fault: &str) {
    let file = Path::new(&place.location).join(file);
    let trace = Path::new(&place.location).with_file_name("trace");
    let inject = format!("inject={call}:{fault}");
    let strace = ["strace", "-f", "-qq", "--seccomp-bpf", "-o", trace.to_str().unwrap()];
    let options = ["-P", file.to_str().unwrap(), "-e", &format!("trace={call}"), "-e", &inject];
    run_alone(&[&[SMALL_FLUSHES][..], &strace, &options].concat(), &[&place.location]);
    assert_mentions(fs::read_to_string(trace).unwrap(), &[call]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_recovers_from_a_lack_of_file_descriptors() {
    if has_run_alone(&[SMALL_FLUSHES, "prlimit", "--nofile=200"]) {
        return;
    }
    let place = Place::directory();
    let app = place.open(bank()).await;
    app.execute(Book(A, 1)).await.unwrap();
    let all_descriptors: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

    // A flush is due after this, and commands go on without it.
    app.append(small_filler(), None).await.unwrap();
    app.execute(Book(A, 1)).await.unwrap();
    app.execute(Book(A, 1)).await.unwrap();
    // The memory is bounded all the same.
    app.append(small_filler(), None).await.unwrap();
    until(async || app.health().await.is_err()).await;
    assert_mentions(failure(app.execute(Book(A, 1)).await), &["Too many open files"]);

    drop(all_descriptors);
    until(async || app.health().await.is_ok()).await;
    app.execute(Book(A, 1)).await.unwrap();
    flush(&app, &place).await;
    app.shutdown().await.unwrap();
    let app = place.open(bank()).await;
    app.inspector().verify(|_, _| {}).await.unwrap();
    assert_eq!(balance(&app, A).await, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_that_finds_no_file_descriptor_is_made_again() {
    if let Some(role) = role() {
        let app = bank().open(&role[0]).await.unwrap();
        app.execute(Book(A, 1)).await.unwrap();
        app.append(small_filler(), None).await.unwrap();
        until(async || !Path::new(&role[0]).join("bailiwick.1.journal").exists()).await;
        app.execute(Book(A, 1)).await.unwrap();
        return app.shutdown().await.unwrap();
    }
    let place = Place::directory();
    place.open(bank()).await.shutdown().await.unwrap();
    // This is the flush's last table, so the log and the index have been written by then.
    run_with_fault(&place, "bailiwick.db/keyspaces/2/tables/1", "openat", "error=EMFILE");
    assert_eq!(journals(&place), [2]);
    let app = place.open(bank()).await;
    app.inspector().verify(|_, _| {}).await.unwrap();
    assert_eq!(balance(&app, A).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_passing_error_while_the_index_opens_leaves_it_alone() {
    if let Some(role) = role() {
        let error = bank().open(&role[0]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Transient);
        return assert_mentions(error, &["bailiwick.index", "Input/output error"]);
    }
    let place = Place::directory();
    place.open(bank()).await.shutdown().await.unwrap();
    let index = Path::new(&place.location).join("bailiwick.index");
    let run = files(&index).remove(0);
    let written = run.metadata().unwrap().modified().unwrap();
    run_with_fault(&place, &run, "openat", "error=EIO");
    place.open(bank()).await.shutdown().await.unwrap();
    assert_eq!(run.metadata().unwrap().modified().unwrap(), written);
}

#[tokio::test]
async fn dropping_an_app_on_a_runtimes_only_thread_does_not_wait_for_the_disk() {
    if let Some(role) = role() {
        let app = bank().open(&role[0]).await.unwrap();
        app.execute(Book(A, 1)).await.unwrap();
        drop(app);
        let lock = File::open(Path::new(&role[0]).join("bailiwick.lock")).unwrap();
        assert!(matches!(lock.try_lock(), Err(TryLockError::WouldBlock)), "it has waited");
        let app = bank().open(&role[0]).await.unwrap();
        return assert_eq!(balance(&app, A).await, 1);
    }
    // Closing syncs this file.
    run_with_fault(&Place::directory(), "bailiwick.ack", "fdatasync", "delay_enter=2s");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compaction_that_lacks_space_is_not_shown_as_under_way() {
    if let Some(role) = role() {
        let app = bank().open(&role[0]).await.unwrap();
        app.execute(Book(A, 1)).await.unwrap();
        app.append(small_filler(), None).await.unwrap();
        until(async || !Path::new(&role[0]).join("bailiwick.1.journal").exists()).await;
        until(async || !app.status().await.unwrap().is_compacting).await;
        return assert_eq!(balance(&app, A).await, 1);
    }
    let mount = tempfile::TempDir::new().unwrap();
    let mount = mount.path().to_str().unwrap();
    let script = format!("mount -t tmpfs -o size=20m small '{mount}' && exec \"$@\"");
    let wrapper =
        [SMALL_FLUSHES, "unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"];
    run_alone(&wrapper, &[mount]);
}
