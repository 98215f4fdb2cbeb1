//! An input's first byte says what the rest is: an entry of the keyed state, or two keys of a
//! projection, whose bytes must sort as they do.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ops::backup::fuzzing::{contents, read_state, value_for_backup};
use crate::projection::ordered;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{Position, Stored};
use crate::store::{Range, StateKey};

const STATE_ENTRY: u8 = 0;
const PROJECTION_KEYS: u8 = 1;

/// A field of a projection's key, of any kind that has an order.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum SampleField {
    Unit,
    Text(String),
    Bytes(serde_bytes::ByteBuf),
    Time(Timestamp),
    Signed(i8, i64, i128),
    Unsigned { small: u8, large: u64 },
    Others(bool, char),
    Optional(Option<String>, Option<u8>),
    Nested(Vec<Vec<String>>),
}

type SampleKey = (SampleField, Vec<SampleField>);

pub fn seeds(backup: &[u8]) -> Vec<Vec<u8>> {
    let (records, state) = contents(backup);
    let entries = state.iter().map(|(key, value)| to_bytes(&(STATE_ENTRY, &key.0, &value[..])));
    let keys = records
        .windows(2)
        .map(|pair| to_bytes(&(PROJECTION_KEYS, sample_key(&pair[0]), sample_key(&pair[1]))));
    entries.chain(keys).map(Vec::from).collect()
}

fn sample_key(stored: &Stored) -> SampleKey {
    let record = stored.record().expect("the backup is real");
    let time = stored.head().expect("the backup is real").time;
    let tags = record.tags().map(|tag| SampleField::Bytes(tag.to_vec().into()));
    let rest = tags.chain([SampleField::Time(time)]).collect();
    (SampleField::Text(record.name().into()), rest)
}

pub fn run(input: &[u8]) {
    match input.split_first() {
        Some((&STATE_ENTRY, rest)) => {
            if let Ok((key, value)) = from_bytes(rest) {
                decode_entry(&StateKey(key), value);
            }
        }
        Some((&PROJECTION_KEYS, rest)) => {
            if let Ok((first, second)) = from_bytes(rest) {
                compare_keys(&first, &second);
            }
        }
        _ => {}
    }
}

fn decode_entry(key: &StateKey, value: &[u8]) {
    let _ = read_state(key, value, Position(1000));
    if key.0.first().is_some_and(|space| *space < u8::MAX) {
        let range = Range::prefix(key.clone());
        let extended = key.clone().bytes(value);
        assert!(range.from <= extended && extended < range.to, "a prefix's range lacks a key");
    }
    let for_backup = |value: &[u8]| value_for_backup(key, value.to_vec().into(), Position::MAX);
    if let Ok(Some(kept)) = for_backup(value) {
        let kept_again = for_backup(&kept).expect("what a backup keeps can be read");
        assert_eq!(kept_again, Some(kept), "a second backup keeps something else");
    }
}

fn compare_keys(first: &SampleKey, second: &SampleKey) {
    // A key that is too long is refused.
    let (Some(first_bytes), Some(second_bytes)) = (encode(first), encode(second)) else { return };
    assert_eq!(first_bytes.cmp(&second_bytes), first.cmp(second), "{first:?} and {second:?}");

    let prefix = encode(&first.0).expect("it is shorter than its key");
    assert_eq!(second_bytes.starts_with(&prefix), first.0 == second.0, "{first:?} and {second:?}");
}

fn encode(key: &impl Serialize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    ordered(key, &mut bytes).ok()?;
    Some(bytes)
}
