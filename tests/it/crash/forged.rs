//! Content that is wrong behind a right checksum, as the targets in `fuzz/` make it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bailiwick::ops::{self, Filter, Inspector};
use bailiwick::testing::TestClock;
use bailiwick::*;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::fuzz::{file, frames};
use crate::ops::backup::{everything, fill};
use crate::support::bank::{A, Book, bank};
use crate::support::log::second;
use crate::support::{Place, assert_mentions};

/// A real backup, from which to make changed ones.
struct Forger {
    frames: Vec<(u8, Vec<u8>)>,
    directory: TempDir,
}

impl Forger {
    async fn new() -> Self {
        let app = everything(&TestClock::new(second(0))).temporary().await.unwrap();
        fill(&app).await;
        let backup = app.inspector().backup().try_collect::<Vec<_>>().await.unwrap().concat();
        let first_line = backup.iter().position(|byte| *byte == b'\n').unwrap() + 1;
        Self { frames: frames(&backup[first_line..]), directory: TempDir::new().unwrap() }
    }

    /// Writes the backup with a change to the body of its last frame of this kind.
    fn changed(&self, kind: u8, change: impl FnOnce(&mut Vec<u8>)) -> PathBuf {
        let mut frames = self.frames.clone();
        change(&mut frames.iter_mut().rfind(|frame| frame.0 == kind).unwrap().1);
        let path = self.directory.path().join("backup");
        fs::write(&path, file(&frames)).unwrap();
        path
    }

    fn with_entry(&self, key: &[u8], value: &[u8]) -> PathBuf {
        self.changed(b'S', |body| body.extend(postcard::to_stdvec(&(key, value)).unwrap()))
    }

    /// Adds a type to the catalogue. Each of `kinds` is the stored kind of one node of its shape.
    fn with_shape(&self, kinds: &[&[u8]]) -> PathBuf {
        let mut entry = postcard::to_stdvec(&("Forged", 1_u32, kinds.len())).unwrap();
        for kind in kinds {
            // The node has no Rust name and no newtype.
            entry.extend([0, 0]);
            entry.extend(*kind);
        }
        // The type has no tags, witnesses or retractions.
        entry.extend([0; 4]);
        self.with_entry(b"\x01\0\x06Forged\0\0\0\0\0\0\0\x01", &entry)
    }
}

async fn refusal_of_verify(backup: PathBuf) -> Error {
    ops::verify_backup(backup, |_, _| {}).await.unwrap_err()
}

async fn types_after_import(backup: PathBuf) -> Result<Vec<ops::EventTypeInfo>, Error> {
    let place = Place::new();
    ops::import(&place.location, backup, |_, _| {}).await.unwrap();
    Inspector::open(&place.location).await?.event_types().await
}

#[tokio::test]
async fn a_backup_with_something_left_over_in_a_frame_is_refused() {
    let forger = Forger::new().await;
    let target = forger.directory.path().join("store");
    let key_without_value = &b"\x02\x02k"[..];
    let cut_short = &b"\x09abc"[..];
    for (kind, extra) in [
        (b'H', &[0][..]),
        (b'S', key_without_value),
        (b'S', cut_short),
        (b'E', cut_short),
        (b'Z', &[0]),
    ] {
        let backup = forger.changed(kind, |body| body.extend(extra));
        let refused = ops::import(&target, &backup, |_, _| {}).await.unwrap_err();
        assert_mentions(refused, &["the backup cannot be used"]);
        assert_mentions(refusal_of_verify(backup).await, &["the backup cannot be used"]);
    }
    assert!(!target.exists());
}

#[tokio::test]
async fn verify_decodes_the_payloads_tags_and_state_of_a_backup() {
    let forger = Forger::new().await;
    // Account 0 and the amount 100, whose last byte then promises one more.
    for (found, replacement, problem) in [
        (&b"\x03\x00\xc8\x01"[..], &b"\x03\x00\xc8\x81"[..], "field `amount`"),
        (b"Account:0", b"Account:\xff", "a stored tag is not text"),
        (b"Booked", b"Cooked", "not in the catalogue"),
    ] {
        let backup = forger.changed(b'E', |body| {
            let at = body.windows(found.len()).position(|bytes| bytes == found).unwrap();
            body[at..at + found.len()].copy_from_slice(replacement);
        });
        assert_mentions(refusal_of_verify(backup).await, &[problem]);
    }
    for space in 1..=7 {
        let backup = forger.with_entry(&[space, b'x'], &[0xff]);
        assert_mentions(refusal_of_verify(backup).await, &["is malformed"]);
    }
    let handler_ahead = forger.with_entry(b"\x03mailer", &[0, 6, 0]);
    assert_mentions(refusal_of_verify(handler_ahead).await, &["`mailer`", "past the head, 5"]);
}

#[tokio::test]
async fn a_shape_that_is_no_tree_is_damage() {
    let forger = Forger::new().await;
    let unit = &[2, 0][..];
    let option_of = |node: usize| postcard::to_stdvec(&(3_u8, node)).unwrap();
    let circle = vec![option_of(0)];
    let map_with_one_node_twice = vec![vec![5, 1, 1], unit.to_vec()];
    let endless = (1..5000).map(option_of).chain([unit.to_vec()]).collect();
    for kinds in [circle, map_with_one_node_twice, endless] {
        let kinds: Vec<_> = kinds.iter().map(Vec::as_slice).collect();
        let types = types_after_import(forger.with_shape(&kinds)).await;
        assert_mentions(types.unwrap_err(), &["a shape in the catalogue is malformed"]);
    }
}

#[tokio::test]
async fn a_variant_with_the_highest_index_is_shown_without_all_before_it() {
    let forger = Forger::new().await;
    let only_variant = postcard::to_stdvec(&(8_u8, [(u32::MAX, "Last", 1_u8)].as_slice())).unwrap();
    let types = types_after_import(forger.with_shape(&[&only_variant, &[2, 0]])).await.unwrap();
    let forged = types.iter().find(|ty| ty.name == "Forged").unwrap();
    assert_eq!(
        forged.shape,
        "enum Forged { <4294967295 variants that were never stored>, Last }\n"
    );
}

#[tokio::test]
async fn maps_within_keys_do_not_double_their_json_at_each_level() {
    #[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    struct Nest(BTreeMap<Nest, u8>);

    #[derive(Event, Serialize, Deserialize)]
    struct Nested(Nest);

    let nest = (0..20).fold(Nest::default(), |inner, _| Nest([(inner, 7)].into()));
    let place = Place::new();
    let app = place.open(App::builder().events::<Nested>()).await;
    app.append([Nested(nest)], None).await.unwrap();
    let shown: Vec<_> = app.inspector().events(Filter::default()).try_collect().await.unwrap();
    let data = shown[0]["data"].to_string();
    assert_eq!(data.matches('7').count(), 20);
    assert!(data.len() < 200, "{} bytes", data.len());
}

/// A closed store with one event.
async fn small_store() -> Place {
    let place = Place::directory();
    let app = place.open(bank()).await;
    app.execute(Book(A, 1)).await.unwrap();
    app.shutdown().await.unwrap();
    place
}

#[tokio::test]
async fn a_commit_with_fewer_records_than_it_claims_is_damage() {
    let place = small_store().await;
    let path = Path::new(&place.location).join("bailiwick.1.journal");
    let mut journal = fs::read(&path).unwrap();
    // A frame is 4 magic bytes, a length, a checksum and a body. The commit's body begins with one
    // block, which goes from after position 0 to position 1.
    let mut start = 0;
    let body = loop {
        let length = u64::from_le_bytes(*journal[start + 4..].first_chunk().unwrap());
        let body = start + 20..start + 20 + length as usize;
        if journal[body.clone()].starts_with(&[1, 0, 1]) {
            break body;
        }
        start = body.end;
    };
    journal[body.start + 2] = 2;
    let checksum = xxh3_64_with_seed(&journal[body.clone()], (1 << 40) ^ start as u64);
    journal[start + 12..body.start].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, journal).unwrap();

    let refused = bank().open(&place.location).await.unwrap_err();
    assert_mentions(refused, &["the block that ends at position 2 is malformed"]);
}

#[tokio::test]
async fn a_repair_ends_whatever_file_the_ack_marker_names() {
    for file in [1 << 60, u64::MAX] {
        let place = small_store().await;
        let mut marker = [file, 0, 1].map(u64::to_le_bytes).concat();
        marker.extend(xxh3_64(&marker).to_le_bytes());
        fs::write(Path::new(&place.location).join("bailiwick.ack"), marker).unwrap();

        assert_eq!(ops::repair(&place.location).unwrap().unwrap().kept, Position(1));
        assert_eq!(place.open(bank()).await.head().await.unwrap(), Position(1));
    }
}
