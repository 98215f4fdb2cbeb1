//! The fuzz target for backups, whose input is a whole file. See [`crate::fuzzing`].

use std::path::Path;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use super::export::value_for_backup;
use super::frames::BackupFrame;
use super::import::read_from;
use super::verify::ContentCheck;
pub(crate) use super::verify::read_state;
use crate::error::Result;
use crate::raw::Stored;
use crate::store::StateKey;

fn read(backup: &[u8], each: impl FnMut(BackupFrame) -> Result<()>) -> Result<()> {
    read_from(backup, Path::new("backup"), each).map(drop)
}

/// The records and the state of a real backup.
pub(crate) fn contents(backup: &[u8]) -> (Vec<Stored>, Vec<(StateKey, Bytes)>) {
    let mut records = Vec::new();
    let mut state = Vec::new();
    let collected = read(backup, |frame| {
        match frame {
            BackupFrame::Events(more) => records.extend(more),
            BackupFrame::State(more) => state.extend(more),
            BackupFrame::Start(_) | BackupFrame::End => {}
        }
        Ok(())
    });
    collected.expect("the backup is real");
    (records, state)
}

/// The backup itself.
pub fn seeds(backup: &[u8]) -> Vec<Vec<u8>> {
    assert_eq!(seal(backup).0, backup, "the target computes other checksums than an export");
    vec![backup.to_vec()]
}

/// Reads an input as an import and a verification do, once its checksums are right.
pub fn run(input: &[u8]) {
    let (sealed, bodies) = seal(input);
    if sealed != input {
        assert!(read(input, |_| Ok(())).is_err(), "a wrong checksum is accepted");
    }
    let mut check = ContentCheck::default();
    let mut is_verified = true;
    let importable = read(&sealed, |frame| {
        is_verified = is_verified && check.next(&frame).is_ok();
        Ok(())
    });
    if importable.is_ok() {
        for (kind, body) in bodies {
            assert!(is_read_whole(kind, body), "an import overlooks part of a frame");
        }
    }
}

/// Gives each frame its right checksum. Returns the file, and the kind and the body of each frame.
fn seal(input: &[u8]) -> (Vec<u8>, Vec<(u8, &[u8])>) {
    let first_line = input.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let mut sealed = input[..first_line].to_vec();
    let mut rest = &input[first_line..];
    let mut bodies = Vec::new();
    let mut checksum = 0;
    while let Some((header @ [kind, length @ ..], after_header)) = rest.split_first_chunk::<9>()
        && let Ok(length) = usize::try_from(u64::from_le_bytes(*length))
        && let Some((body, after_body)) = after_header.split_at_checked(length)
        && let Some((_, after_checksum)) = after_body.split_first_chunk::<8>()
    {
        let frame = &rest[..header.len() + length];
        checksum = xxh3_64_with_seed(frame, checksum);
        sealed.extend(frame);
        sealed.extend(checksum.to_le_bytes());
        bodies.push((*kind, body));
        rest = after_checksum;
    }
    sealed.extend(rest);
    (sealed, bodies)
}

/// Whether postcard finds in a body just what docs/operations.md says, with nothing left over.
fn is_read_whole(kind: u8, body: &[u8]) -> bool {
    fn count<'a, T: serde::Deserialize<'a>>(mut rest: &'a [u8]) -> Option<usize> {
        let mut count = 0;
        while !rest.is_empty() {
            rest = postcard::take_from_bytes::<T>(rest).ok()?.1;
            count += 1;
        }
        Some(count)
    }
    match kind {
        b'H' => count::<u64>(body) == Some(1),
        b'S' => count::<(&[u8], &[u8])>(body).is_some(),
        b'E' => count::<&[u8]>(body).is_some(),
        _ => body.is_empty(),
    }
}
