//! Disks that fail or fill up, and the order of syncs and acknowledgements. These need `strace`,
//! `unshare` and Linux.
#![cfg(feature = "faults")]

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use bailiwick::*;

use super::{filler, rounds};
use crate::support::bank::{A, Book, balance, bank};
use crate::support::child::{self, Child};
use crate::support::{Place, soon};

/// Deposits until something fails, and says how each went. With `is_heavy` it gets as far as tables.
async fn deposit(location: &str, is_heavy: bool) -> Vec<String> {
    let mut said = Vec::new();
    let mut say = |line: String| {
        child::say(&line);
        said.push(line);
    };
    let Ok(app) = soon(bank().open(location)).await else {
        say("refused".into());
        return said;
    };
    for number in 0..if is_heavy { 100 } else { 12 } {
        let outcome = soon(
            app.execute(Book(A, 1))
                .idempotency_key(number.to_string())
                .correlation_id(format!("deposit-{number}-")),
        )
        .await;
        say(match &outcome {
            Ok(_) => format!("stored deposit-{number}-"),
            Err(ExecuteError::Unknown(_)) => "unknown".into(),
            Err(_) => "not written".into(),
        });
        if outcome.is_err() || (is_heavy && soon(app.append(filler(), None)).await.is_err()) {
            assert!(
                soon(app.health()).await.is_err()
                    && matches!(soon(app.execute(Book(A, 1))).await, Err(ExecuteError::Failed(_)))
            );
            // Nobody can say yet whether the key has been used.
            let repeat = soon(app.execute(Book(A, 1)).idempotency_key(number.to_string())).await;
            assert!(matches!(repeat, Err(ExecuteError::Unknown(_))));
            break;
        }
    }
    let _ = soon(app.shutdown()).await;
    said
}

/// With the disk well again, the store opens and agrees with what callers were told.
async fn check(location: &str, said: &[String]) {
    let count = |word: &str| said.iter().filter(|line| line.starts_with(word)).count() as i64;
    let app = bank().open(location).await.unwrap();
    app.inspector().verify(|_, _| {}).await.unwrap();
    let stored = balance(&app, A).await;
    assert!(
        (count("stored")..=count("stored") + count("unknown")).contains(&stored),
        "{stored} are stored after {said:?}"
    );
    app.execute(Book(A, 1)).await.unwrap();
    app.shutdown().await.unwrap();
}

/// Runs a child under strace, to its end.
async fn traced(place: &Place, options: &[&str], is_heavy: bool) -> (Vec<String>, String) {
    let trace = Path::new(&place.location).with_file_name("trace");
    let wrapper =
        [&["strace", "-f", "-qq", "--seccomp-bpf", "-o", trace.to_str().unwrap()], options]
            .concat();
    let said = Child::spawn_under(&wrapper, &[&place.location, &is_heavy.to_string()]).rest().await;
    assert_eq!(said.last().map(String::as_str), Some("ended"), "with {options:?}");
    (said, fs::read_to_string(trace).unwrap())
}

async fn is_child() -> bool {
    let Some(role) = child::role() else { return false };
    deposit(&role[0], role[1] == "true").await;
    child::say("ended");
    true
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_sync_or_write_is_never_acknowledged_and_never_hangs() {
    if is_child().await {
        return;
    }
    let (step, mut runs) = (rounds(9, 1) as usize, 0);
    // strace counts calls for each thread. Creation and flushes use fsync, and commits fdatasync.
    for (call, error, last, is_heavy) in [
        ("fdatasync", "EIO", 12, false),
        ("write", "ENOSPC", 44, false),
        ("fsync", "EIO", 60, false),
        ("fsync", "EIO", rounds(3, 24), true),
    ] {
        let before = runs;
        for nth in (1..=last).rev().step_by(step) {
            let place = Place::directory();
            if is_heavy || call == "write" {
                place.open(bank()).await.shutdown().await.unwrap();
            }
            let (journal, inject) = (
                format!("{}/bailiwick.1.journal", place.location),
                format!("inject={call}:error={error}:when={nth}+"),
            );
            let only_journal = if call == "write" { &["-P", &journal][..] } else { &[] };
            let (said, trace) = traced(
                &place,
                &[&["-y", "-e", &format!("trace={call}"), "-e", &inject], only_journal].concat(),
                is_heavy,
            )
            .await;
            // Commits can be spread over several threads, so that none comes to a late count.
            // The sync of the acknowledgements, at shutdown, is one that nothing rests on.
            let has_failed = trace
                .lines()
                .any(|line| line.contains("(INJECTED)") && !line.contains("bailiwick.ack"));
            let is_told = said.iter().any(|line| line == "unknown" || line == "refused");
            assert!(call == "fsync" || has_failed == is_told, "with {inject}: {said:?}");
            check(&place.location, &said).await;
            runs += u32::from(has_failed);
        }
        assert!(runs > before, "no {call} has failed");
    }
    println!("{runs} runs with a failing disk, and no false acknowledgement");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_acknowledgement_follows_the_sync_of_its_event() {
    if is_child().await {
        return;
    }
    // The delay gives an acknowledgement that does not wait time to overtake the sync.
    let options =
        ["-s", "4096", "-e", "trace=write,fdatasync", "-e", "inject=fdatasync:delay_enter=20000"];
    let (_, trace) = traced(&Place::directory(), &options, false).await;
    let (mut is_synced, mut acknowledged) = (HashMap::new(), 0);
    for line in trace.lines() {
        let deposit = line
            .split_once("deposit-")
            .and_then(|(_, rest)| rest.split_once('-'))
            .map(|(number, _)| number);
        match deposit {
            Some(number) if line.contains("child says") => {
                assert_eq!(
                    is_synced.get(number),
                    Some(&true),
                    "deposit {number} was acknowledged before it was synced"
                );
                acknowledged += 1;
            }
            Some(number) => _ = is_synced.insert(number, false),
            None if line.contains("fdatasync") && line.contains("= 0") => {
                is_synced.values_mut().for_each(|synced| *synced = true);
            }
            None => {}
        }
    }
    assert_eq!(acknowledged, 12);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_system_that_is_really_full_loses_nothing() {
    if let Some(role) = child::role() {
        // The first fills up in the journal, and the second while tables are written.
        for ballast_mib in [280, 180] {
            let (store, ballast) =
                (format!("{}/{ballast_mib}", role[0]), format!("{}/ballast", role[0]));
            fs::write(&ballast, vec![1; ballast_mib << 20]).unwrap();
            let said = deposit(&store, true).await;
            assert!((10..=100).contains(&said.len()), "{said:?}");
            fs::remove_file(ballast).unwrap();
            check(&store, &said).await;
            fs::remove_dir_all(store).unwrap();
        }
        return child::say("ended");
    }
    let mount = tempfile::TempDir::new().unwrap();
    let mount = mount.path().to_str().unwrap();
    let script = format!("mount -t tmpfs -o size=300m small '{mount}' && exec \"$@\"");
    let said = Child::spawn_under(
        &["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"],
        &[mount],
    )
    .rest()
    .await;
    assert!(said.last().is_some_and(|last| last == "ended") && said.len() < 200, "{said:?}");
}
