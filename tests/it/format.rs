//! What format 2 has added, on either store.

use std::path::Path;

use bailiwick::ops::{self, Filter};
use bailiwick::*;
use futures_util::TryStreamExt;
use tempfile::{NamedTempFile, TempDir};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::support::bank::bank;
use crate::support::{Place, assert_mentions};

#[tokio::test]
async fn a_store_keeps_its_identity_through_a_reopening_and_a_move() {
    let id = async |app: &App| app.inspector().info().await.unwrap().id;
    let first = Place::directory();
    let app = first.open(bank()).await;
    let original = id(&app).await;
    app.shutdown().await.unwrap();
    let app = first.open(bank()).await;
    let file = NamedTempFile::new().unwrap();
    app.inspector().export(file.path(), |_, _| {}).await.unwrap();

    let moved = Place::new();
    ops::import(&moved.location, file.path(), |_, _| {}).await.unwrap();
    assert_eq!(id(&moved.open(bank()).await).await, original);
    let other = Place::new();
    assert_ne!(id(&other.open(bank()).await).await, original);
}

#[tokio::test]
async fn a_directory_is_upgraded_only_by_a_release_that_can_use_it() {
    let unpacked = TempDir::new().unwrap();
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1.store.tar.gz");
    let tar =
        std::process::Command::new("tar").arg("xzf").arg(archive).current_dir(&unpacked).status();
    assert!(tar.unwrap().success());
    let store = unpacked.path().join("store");
    let format = || std::fs::read_to_string(store.join("bailiwick.format")).unwrap();

    assert!(matches!(bank().open(&store).await, Err(Error::Schema(_))));
    assert_eq!(format(), "1\n");
    crate::ops::backup::assert_whole(&store).await;
    assert_eq!(format(), "2\n");
}

/// A backup of raw events named `N`, one an append, as docs/operations.md describes it. Each is given
/// by its flags, and the bytes that follow its payload.
fn backup_of(records: &[(u8, &[u8])]) -> NamedTempFile {
    let string = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let mut events = Vec::new();
    for ((flags, extension), second) in records.iter().zip(1u8..) {
        let time = [second, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let rest = [0, 0, 1, b'N', 0, *flags, 0, 0, 1, second];
        events.extend(string(&[&time[..], &rest, extension].concat()));
    }
    let catalogue_key = b"\x01\x00\x01N\0\0\0\0\0\0\0\0";
    let state =
        [string(catalogue_key), string(b"\x01N\x00\x01\x00\x00\x00\x00\x00\x00\x00")].concat();

    let mut file = b"bailiwick backup 2\n".to_vec();
    let mut checksum = 0;
    for (kind, body) in
        [(b'H', vec![records.len() as u8]), (b'S', state), (b'E', events), (b'Z', vec![])]
    {
        let frame = [&[kind][..], &(body.len() as u64).to_le_bytes(), &body].concat();
        checksum = xxh3_64_with_seed(&frame, checksum);
        file.extend([&frame[..], &checksum.to_le_bytes()].concat());
    }
    let backup = NamedTempFile::new().unwrap();
    std::fs::write(&backup, file).unwrap();
    backup
}

#[tokio::test]
async fn records_with_every_flag_are_kept_whole_and_a_placeholder_is_passed_over() {
    const IMPORTED: u8 = 2;
    const PLACEHOLDER: u8 = 4;
    const METADATA_AND_SEALED: u8 = 8 | 16;
    let extensions = b"\x08metadata\x08subjects";
    let backup =
        backup_of(&[(IMPORTED, b""), (PLACEHOLDER, b""), (METADATA_AND_SEALED, extensions)]);
    let place = Place::new();
    ops::import(&place.location, backup.path(), |_, _| {}).await.unwrap();
    let app = place.open(App::builder().clock(Timestamp::now)).await;
    let inspector = app.inspector();
    assert_eq!(inspector.verify(|_, _| {}).await.unwrap(), Position(3));

    let events = app.read(raw::Query::all()).await.unwrap();
    let seen = events.iter().map(|(event, recorded)| (recorded.position().0, event.payload()));
    assert_eq!(Vec::from_iter(seen), [(1, &[1][..]), (3, &[3])]);
    let shown: Vec<_> = inspector.events(Filter::default()).try_collect().await.unwrap();
    assert_eq!(shown.len(), 2);
    let again = inspector.backup().try_collect::<Vec<_>>().await.unwrap().concat();
    assert!(again.windows(extensions.len()).any(|bytes| bytes == extensions));
}

#[tokio::test]
async fn a_record_with_an_unknown_flag_or_without_its_frame_is_refused() {
    for flags in [32, 8] {
        let place = Place::new();
        let backup = backup_of(&[(flags, b"")]);
        let refused = ops::import(&place.location, backup.path(), |_, _| {}).await;
        assert_mentions(refused.unwrap_err(), &["position 1 is malformed"]);
    }
}
