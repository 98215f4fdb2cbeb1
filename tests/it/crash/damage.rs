//! Copies of a store with flipped bits, zeroed pages and missing files give right answers or errors.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bailiwick::*;
use fastrand::Rng;

use super::rounds;
use crate::support::bank::{Account, Balance, Book, Booked, bank};
use crate::support::child::has_run_alone;
use crate::support::files::{SMALL_FLUSHES, files, flip, flush, tree};
use crate::support::sums::{Sum, book};
use crate::support::{PATIENCE, Place, assert_mentions, soon, until};

fn builder() -> Builder {
    bank().projection::<Sum>()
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

/// A store with several tables of each kind, several index runs, and commits in its journal.
/// Returns it with its answers.
async fn sound_store() -> (Place, Vec<String>) {
    let place = Place::directory();
    let app = place.open(builder()).await;
    for account in 0..10 {
        app.execute(Book(Account(account), 7)).idempotency_key(account.to_string()).await.unwrap();
        book(&app, (0..40).map(|amount| (amount as u32 % 10, amount))).await;
        soon(app.projector("sales").unwrap().verify()).await.unwrap();
        if [1, 3, 6].contains(&account) {
            flush(&app, &place).await;
        }
    }
    until(async || !app.status().await.unwrap().is_compacting).await;
    app.shutdown().await.unwrap();
    let app = place.open(builder()).await;
    let right = answers(&app).await.into_iter().map(Result::unwrap).collect();
    app.shutdown().await.unwrap();
    (place, right)
}

/// The paths of a store's files, from its directory on.
fn file_names(place: &Place) -> Vec<PathBuf> {
    let name = |file: PathBuf| file.strip_prefix(&place.location).unwrap().to_owned();
    files(&place.location).into_iter().map(name).collect()
}

fn copy_of(original: &Place) -> Place {
    let copy = Place::directory();
    fs::create_dir(&copy.location).unwrap();
    for entry in tree(&original.location) {
        let target =
            Path::new(&copy.location).join(entry.strip_prefix(&original.location).unwrap());
        if entry.is_dir() {
            fs::create_dir(target).unwrap();
        } else {
            fs::copy(entry, target).unwrap();
        }
    }
    copy
}

/// Opens a damaged store. If it is refused, the error must be clear and no file may have changed.
async fn open_damaged(place: &Place, damage: &str) -> Result<App, Error> {
    let evidence = || {
        let describe = |file: PathBuf| {
            let metadata = file.metadata().unwrap();
            (metadata.len(), metadata.modified().unwrap(), file)
        };
        files(&place.location).into_iter().map(describe).collect::<Vec<_>>()
    };
    let before = evidence();
    let opened = soon(builder().open(&place.location)).await;
    if let Err(error) = &opened {
        let is_clear = matches!(error, Error::Damaged(_) | Error::Format { .. } | Error::Store(_));
        assert!(is_clear, "{damage}: {error}");
        let after = evidence();
        let changed: Vec<_> = before.iter().filter(|file| !after.contains(file)).collect();
        assert!(changed.is_empty(), "{damage}: {error}, and then {changed:?} changed");
    }
    opened
}

/// Damages one file, chosen without regard to its size. Returns what it did.
fn damage_a_file(place: &Place, rng: &mut Rng) -> String {
    let name = rng.choice(file_names(place)).unwrap();
    let path = Path::new(&place.location).join(&name);
    let file = fs::File::options().read(true).write(true).open(&path).unwrap();
    let length = file.metadata().unwrap().len();
    // A file's ends hold its structure, and the start of a journal its commits.
    let near = rng.u64(..length.clamp(1, 8192));
    let at = [near, length.saturating_sub(near + 1), rng.u64(..length.max(1))][rng.usize(..3)];
    let mut byte = [0];
    let what = match rng.u8(..6) {
        kind if kind == 0 || length == 0 => fs::remove_file(path).map(|()| "is missing"),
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
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let (original, right) = sound_store().await;
    let mut rng = Rng::with_seed(5);
    let mut outcomes = BTreeMap::<&str, u32>::new();
    for _ in 0..rounds(30, 1000) {
        let copy = copy_of(&original);
        let damage = damage_a_file(&copy, &mut rng);
        let outcome = match open_damaged(&copy, &damage).await {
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
            Err(_) => "refused at open",
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    assert!(
        outcomes.contains_key("refused at open") && outcomes.contains_key("every answer right"),
        "{outcomes:?}"
    );
    println!("damaged copies: {outcomes:?}, and no wrong answer");
}

/// Each keyspace has a file `current`, which names the manifest that lists its tables.
fn live_manifests(place: &Place) -> Vec<PathBuf> {
    let mut manifests = Vec::new();
    for current in files(&place.location).into_iter().filter(|file| file.ends_with("current")) {
        let version = u64::from_le_bytes(*fs::read(&current).unwrap().first_chunk().unwrap());
        manifests.push(current.with_file_name(format!("v{version}")));
        manifests.push(current);
    }
    manifests
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flipped_bit_in_a_manifest_is_refused_at_open() {
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let (place, right) = sound_store().await;
    let manifests = live_manifests(&place);
    assert_eq!(manifests.len(), 6, "{manifests:?}");
    let mut flips = 0;
    for manifest in manifests {
        // A table's sequence number has 8 bytes, so the short form hits each of those too.
        for at in (0..manifest.metadata().unwrap().len()).step_by(rounds(7, 1) as usize) {
            let damage = format!("{} has a flipped bit at {at}", manifest.display());
            flip(&manifest, at);
            let error = open_damaged(&place, &damage).await.expect_err(&damage);
            assert!(matches!(error, Error::Damaged(_)), "{damage}: {error}");
            assert_mentions(error, &[manifest.parent().unwrap().to_str().unwrap()]);
            flip(&manifest, at);
            flips += 1;
        }
    }
    let app = place.open(builder()).await;
    assert_eq!(Vec::from_iter(answers(&app).await.into_iter().map(Result::unwrap)), right);
    println!("{flips} bytes of manifests were flipped in turn, and each was refused");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_lacks_a_file_is_refused_at_once_or_goes_on_working() {
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let (original, right) = sound_store().await;
    let mut mended = Vec::new();
    let names = file_names(&original);
    for name in &names {
        let copy = copy_of(&original);
        fs::remove_file(Path::new(&copy.location).join(name)).unwrap();
        let damage = format!("{} is missing", name.display());
        let Ok(app) = open_damaged(&copy, &damage).await else { continue };
        let given: Result<Vec<_>, _> = answers(&app).await.into_iter().collect();
        assert_eq!(given.expect(&damage), right, "{damage}");
        // These are enough flushes for old and new tables to be compacted together.
        for _ in 0..5 {
            book(&app, [(0, 1)]).await;
            flush(&app, &copy).await;
        }
        let written: Vec<_> = answers(&app).await.into_iter().map(Result::unwrap).collect();
        app.shutdown().await.unwrap();

        let app = builder().open(&copy.location).await.expect(&damage);
        let given: Result<Vec<_>, _> = answers(&app).await.into_iter().collect();
        assert_eq!(given.expect(&damage), written, "{damage}");
        app.shutdown().await.unwrap();
        mended.push(name);
    }
    let is_mended = |end: &str| mended.iter().any(|name| name.to_str().unwrap().ends_with(end));
    assert!(is_mended("0.jnl") && is_mended(".run"), "{mended:?}");
    println!("of {} missing files, {} were mended and the rest refused", names.len(), mended.len());
}
