//! Copies of a store with flipped bits, zeroed pages and missing files give right answers or errors.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bailiwick::*;
use fastrand::Rng;

use super::rounds;
use crate::support::bank::{Account, Balance, Book, Booked, bank};
use crate::support::log::outgrow_memory;
use crate::support::sums::{Sum, book};
use crate::support::{PATIENCE, Place, soon, until};

fn builder() -> Builder {
    bank().projection::<Sum>()
}

/// Every file and directory below `root`, parents first.
fn tree(root: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
        .into_iter()
        .flat_map(|path| {
            [vec![path.clone()], if path.is_dir() { tree(&path) } else { vec![] }].concat()
        })
        .collect()
}

/// Each answer by itself, so that one error does not hide a wrong answer after it.
async fn answers(app: &App) -> Vec<Result<String, Error>> {
    let mut answers = vec![app.head().await.map(|head| head.to_string())];
    answers.push(app.read(raw::Query::all()).of::<Booked>().await.map(|log| format!("{log:?}")));
    answers
        .push(app.views::<Sum>().current().timeout(PATIENCE).await.map(|sums| format!("{sums:?}")));
    for account in (0..10).map(Account) {
        answers.push(app.model::<Balance>(&account).await.map(|model| format!("{model:?}")));
        answers.push(
            match app.execute(Book(account, 7)).idempotency_key(account.0.to_string()).await {
                Err(ExecuteError::Failed(error) | ExecuteError::Unknown(error)) => Err(error),
                outcome => Ok(format!("{outcome:?}")),
            },
        );
    }
    answers.push(app.inspector().verify(|_, _| {}).await.map(|head| head.to_string()));
    answers
}

/// Copies the store, and damages one file of the copy. Returns what it did.
fn damaged_copy(from: &Path, to: &Path, rng: &mut Rng) -> String {
    let entries = tree(from);
    let files: Vec<_> = entries.iter().filter(|path| path.is_file()).collect();
    let victim = files[rng.usize(..files.len())];
    fs::create_dir(to).unwrap();
    for entry in &entries {
        let (copy, is_table) = (
            to.join(entry.strip_prefix(from).unwrap()),
            entry.parent().unwrap().ends_with("tables"),
        );
        match entry.is_dir() {
            true => fs::create_dir(copy).unwrap(),
            // Tables never change, and the spare file is not written here.
            false if entry != victim && (is_table || entry.ends_with("bailiwick.spare")) => {
                fs::hard_link(entry, copy).unwrap();
            }
            false => _ = fs::copy(entry, copy).unwrap(),
        }
    }
    let name = victim.strip_prefix(from).unwrap();
    let file = fs::File::options().read(true).write(true).open(to.join(name)).unwrap();
    let length = file.metadata().unwrap().len();
    // A file's ends hold its structure, and the start of a journal its commits.
    let near = rng.u64(..length.clamp(1, 8192));
    let at = [near, length.saturating_sub(near + 1), rng.u64(..length.max(1))][rng.usize(..3)];
    let mut byte = [0];
    let what = match rng.u8(..6) {
        kind if kind == 0 || length == 0 => fs::remove_file(to.join(name)).map(|()| "is missing"),
        1 => file.set_len(at).map(|()| "is cut short"),
        2 => file
            .write_all_at(&[0; 4096][..4096.min(length - (at & !4095)) as usize], at & !4095)
            .map(|()| "has a zeroed page"),
        _ => file
            .read_exact_at(&mut byte, at)
            .and_then(|()| file.write_all_at(&[byte[0] ^ 1 << rng.u8(..8)], at))
            .map(|()| "has a flipped bit"),
    };
    format!("{} {} at {at}", name.display(), what.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_gives_right_answers_or_a_clear_error() {
    let (original, mut rng) = (Place::directory(), Rng::with_seed(5));
    // Half of everything ends up in tables, and half stays in the journal.
    for half in 0..2 {
        let app = original.open(builder()).await;
        for account in 5 * half..5 * half + 5 {
            app.execute(Book(Account(account), 7))
                .idempotency_key(account.to_string())
                .await
                .unwrap();
            book(&app, (0..40).map(|amount| (amount as u32 % 10, amount))).await;
        }
        soon(app.projector("sales").unwrap().verify()).await.unwrap();
        if half == 0 {
            outgrow_memory(&app).await;
            until(async || !app.status().await.unwrap().is_compacting).await;
        }
        app.shutdown().await.unwrap();
    }
    let app = original.open(builder()).await;
    let right: Vec<_> = answers(&app).await.into_iter().map(Result::unwrap).collect();
    app.shutdown().await.unwrap();

    let mut outcomes = BTreeMap::<&str, u32>::new();
    for _ in 0..rounds(30, 1000) {
        let copy = Place::directory();
        let path = Path::new(&copy.location);
        let damage = damaged_copy(Path::new(&original.location), path, &mut rng);
        let evidence = || {
            let files = tree(path).into_iter().filter(|file| file.is_file());
            files
                .map(|file| {
                    (file.metadata().map(|it| (it.len(), it.modified().unwrap())).unwrap(), file)
                })
                .collect::<Vec<_>>()
        };
        let before = evidence();
        let outcome = match soon(builder().open(path)).await {
            Ok(app) => {
                let given = soon(answers(&app)).await;
                let _ = soon(app.shutdown()).await;
                for (given, right) in given.iter().zip(&right) {
                    assert!(
                        given.as_ref().is_err_and(|error| !matches!(error, Error::Panicked(_)))
                            || given.as_ref().ok() == Some(right),
                        "{damage}: {given:?}"
                    );
                }
                assert!(
                    given.iter().all(Result::is_ok) || given.last().unwrap().is_err(),
                    "{damage}: verify finds nothing, but {given:?}"
                );
                if given.iter().all(Result::is_ok) {
                    "every answer right"
                } else {
                    "an error when read"
                }
            }
            Err(error) => {
                assert!(
                    matches!(error, Error::Damaged(_) | Error::Format { .. } | Error::Store(_)),
                    "{damage}: {error}"
                );
                let after = evidence();
                let changed: Vec<_> = before.iter().filter(|file| !after.contains(file)).collect();
                assert!(changed.is_empty(), "{damage}: {error}, and then {changed:?} changed");
                "refused at open"
            }
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    assert!(
        outcomes.contains_key("refused at open") && outcomes.contains_key("every answer right"),
        "{outcomes:?}"
    );
    println!("damaged copies: {outcomes:?}, and no wrong answer");
}
