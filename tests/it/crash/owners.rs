//! Who owns a store's files, and who may read them.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use bailiwick::*;

use crate::support::Place;
use crate::support::bank::{A, Book, bank};
use crate::support::child::has_run_alone;
use crate::support::files::{SMALL_FLUSHES, flip, flush, tree};

/// The user `nobody`, who stands for a service.
const SERVICE: u32 = 65534;

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o7777
}

fn owner(path: impl AsRef<Path>) -> (u32, u32) {
    let metadata = path.as_ref().metadata().unwrap();
    (metadata.uid(), metadata.gid())
}

async fn fill(place: &Place) {
    let app = place.open(bank()).await;
    for _ in 0..3 {
        flush(&app, place).await;
        app.execute(Book(A, 1)).await.unwrap();
    }
    app.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_store_is_private() {
    if has_run_alone(&[SMALL_FLUSHES, "sh", "-c", "umask 022 && exec \"$@\"", "sh"]) {
        return;
    }
    let created = Place::directory();
    fill(&created).await;
    assert_eq!(mode(&created.location), 0o700);

    // A directory that is there already keeps its mode, so all that is put into it is private.
    let given = Place::directory();
    fs::create_dir(&given.location).unwrap();
    fill(&given).await;
    assert_eq!(mode(&given.location), 0o755);
    for entry in fs::read_dir(&given.location).unwrap().flatten() {
        assert_eq!(mode(entry.path()) & 0o077, 0, "{entry:?}");
    }
}

/// Only root can give a store away. For any other user, this tests the modes alone.
#[tokio::test(flavor = "multi_thread")]
async fn tools_and_refused_opens_leave_owners_and_modes_as_they_are() {
    if has_run_alone(&[SMALL_FLUSHES]) {
        return;
    }
    let place = Place::directory();
    fill(&place).await;
    let directory = Path::new(&place.location);
    let is_root = owner(directory).0 == 0;
    println!("owners are tested: {is_root}");
    let service = if is_root { (SERVICE, SERVICE) } else { owner(directory) };
    let mut modes = BTreeMap::<PathBuf, u32>::new();
    for path in tree(directory).into_iter().chain([directory.to_owned()]) {
        let mode = if path.is_dir() { 0o750 } else { 0o640 };
        chown(&path, Some(service.0), Some(service.1)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        modes.insert(path, mode);
    }
    let check = |after: &str| {
        for path in tree(directory) {
            assert_eq!(owner(&path), service, "{path:?} after {after}");
            // fjall makes this file anew whenever it compacts.
            if let Some(before) = modes.get(&path).filter(|_| !path.ends_with("current")) {
                assert_eq!(mode(&path), *before, "{path:?} after {after}");
            }
        }
    };

    let inspector = ops::Inspector::open(directory).await.unwrap();
    inspector.verify(|_, _| {}).await.unwrap();
    drop(inspector);
    check("verify");
    ops::reindex(directory).await.unwrap();
    check("reindex");
    flip(&directory.join("bailiwick.4.journal"), 30);
    assert!(matches!(bank().open(directory).await, Err(Error::Damaged(_))));
    check("a refused open");
    ops::repair(directory).unwrap().unwrap();
    check("repair");
}
