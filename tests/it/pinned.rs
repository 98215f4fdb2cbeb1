//! Bytes that users keep, and that every later release must therefore write and read alike.
//!
//! If a test here fails, mend the code and leave the expected value alone.

use bailiwick::testing::TestClock;
use bailiwick::*;
use futures_util::TryStreamExt;
use tempfile::TempDir;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::support::Place;
use crate::support::bank::{A, Book, Booked, bank};
use crate::support::log::second;

/// The backup, in format 1, of a store in which one command has run, under an idempotency key.
const BACKUP: &[&[u8]] = &[
    b"bailiwick backup 1\n",
    // Each frame is a kind and a length, a body, and a checksum. The first holds the head.
    b"H\x01\0\0\0\0\0\0\0",
    b"\x01",
    b"\x30\x02\x25\x64\x2c\x77\x26\x26",
    b"S\xa4\0\0\0\0\0\0\0",
    // The catalogue's entry: its key, and then its name, shape, tag sources and witness.
    b"\x11\x01\x00\x06Booked\0\0\0\0\0\0\0\x01",
    b"\x5a\x06Booked\x01",
    b"\x03\x00\x00\x07\x02\x07account\x01\x06amount\x02",
    b"\x03u32\x01\x07Account\x02\x04\x03i64\x00\x02\x0a",
    b"\x01\x11Account = account",
    b"\x00\x01\x01\x01\x09Account:0\x03\x00\xc8\x01\x00",
    // The idempotency key, its command's digest, and where and when its append ended.
    b"\x0b\x02\x01\x00\x02u1first",
    b"\x2a\xf8\x91\x8f\xd1\xf7\x87\xe6\xa9\x8f\xd0\xa2\xb4\xf8\xf8\xd4\xdd\xd0\xc3\x01",
    b"\x01\x141970-01-01T00:16:40Z\x01",
    b"\x7c\xea\x8a\xb0\x77\x1b\xc3\xd2",
    // The one record.
    b"E\x2e\0\0\0\0\0\0\0",
    b"\x2d\xe8\x03\0\0\0\0\0\0\0\0\0\0\x00\x00\x06Booked\x01\x00",
    b"\x06\x01\x02u1\x00\x00\x0a\x09Account:0\x03\x00\xc8\x01",
    b"\x83\x14\xec\xb9\x30\x37\x54\x7e",
    // The end.
    b"Z\0\0\0\0\0\0\0\0",
    b"\x51\xd6\xed\x0f\x72\x9e\x93\xb3",
];

#[tokio::test]
async fn a_small_backup_has_the_frames_of_format_1() {
    let place = Place::new();
    let app = place.open(bank().clock(TestClock::new(second(1000)).reader())).await;
    app.execute(Book(A, 100)).user("u1").idempotency_key("first").await.unwrap();
    let backup = app.inspector().backup().try_collect::<Vec<_>>().await.unwrap().concat();
    let backup = backup.escape_ascii().to_string();
    assert!(backup.starts_with("bailiwick backup 2\\n"));
    // Format 2 adds a frame with the store's random identity, so the later checksums differ.
    for frame in [1..4, 4..14, 15..18, 19..20] {
        let frame = BACKUP[frame].concat().escape_ascii().to_string();
        assert!(backup.contains(&frame), "{frame} is not in {backup}");
    }
}

/// The key is stored with its command's digest, so this fails if the digest has changed.
#[tokio::test]
async fn a_restored_idempotency_key_still_knows_its_command() {
    let files = TempDir::new().unwrap();
    let file = files.path().join("backup");
    std::fs::write(&file, BACKUP.concat()).unwrap();
    let place = Place::new();
    ops::import(&place.location, &file, |_, _| {}).await.unwrap();
    let app = place.open(bank().clock(TestClock::new(second(1)).reader())).await;

    let repeated = app.execute(Book(A, 100)).user("u1").idempotency_key("first").await;
    assert_eq!(repeated.unwrap().position, Position(1));
    let other = app.execute(Book(A, 101)).user("u1").idempotency_key("first").await;
    assert!(matches!(other, Err(ExecuteError::Failed(Error::KeyReused { .. }))));
}

/// [`BACKUP`], with the key of a command that format 1 encoded as these bytes.
fn backup_with_command(encoding: &[u8]) -> Vec<u8> {
    let key_use = [&postcard::to_stdvec(&xxh3_128(encoding)).unwrap(), BACKUP[13]].concat();
    let state = [&BACKUP[5..12].concat(), &[key_use.len() as u8][..], &key_use].concat();
    let frames = [(b'H', vec![1]), (b'S', state), (b'E', BACKUP[16..18].concat()), (b'Z', vec![])];
    let mut file = BACKUP[0].to_vec();
    let mut checksum = 0;
    for (kind, body) in frames {
        let frame = [&[kind][..], &(body.len() as u64).to_le_bytes(), &body].concat();
        checksum = xxh3_64_with_seed(&frame, checksum);
        file.extend([&frame[..], &checksum.to_le_bytes()].concat());
    }
    file
}

#[tokio::test]
async fn a_key_of_format_1_still_knows_a_command_with_optional_fields() {
    #[derive(Query, serde::Serialize)]
    #[query()]
    struct Pay {
        tip: Option<u8>,
        fee: Option<u8>,
    }

    impl Decider for Pay {
        type Event = Booked;
        type Error = ();

        fn decide(&self, _: Self::State<'_>, _: &Context) -> Result<Vec<Booked>, ()> {
            Err(())
        }
    }

    let files = TempDir::new().unwrap();
    let file = files.path().join("backup");
    std::fs::write(&file, backup_with_command(b"\x03Pay\x01\x01\x07\x01\x00\x00")).unwrap();
    let place = Place::new();
    ops::import(&place.location, &file, |_, _| {}).await.unwrap();
    let app = place.open(bank().clock(TestClock::new(second(1)).reader())).await;

    let pay = |tip, fee| app.execute(Pay { tip, fee }).user("u1").idempotency_key("first");
    assert_eq!(pay(Some(7), None).await.unwrap().position, Position(1));
    let other = pay(None, Some(7)).await;
    assert!(matches!(other, Err(ExecuteError::Failed(Error::KeyReused { .. }))));
}
