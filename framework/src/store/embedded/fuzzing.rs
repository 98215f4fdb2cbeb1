//! The fuzz target for the journal. See [`crate::fuzzing`].
//!
//! An input is the fields of an ack marker, the bodies of frames, and a tail without a checksum.
//! They are written to files, and read as when a store is opened or repaired.

use std::fs;
use std::path::Path;

use bytes::Bytes;

use super::block::Block;
use super::commit_group::CommitGroup;
use super::journal_format::{ACK_FILE, AckMarker, Address, journal_path};
use super::journal_reader::JournalContents;
use super::memtable::Memtable;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{Head, Position, Stored};
use crate::store::StateKey;

const FILE: u64 = 1;

type JournalInput<'a> = ((u64, u64, Position), Vec<&'a [u8]>, &'a [u8]);

/// One journal for each entry of the state, which it commits with the first few records.
pub(crate) fn seeds(records: &[Stored], state: &[(StateKey, Bytes)]) -> Vec<Vec<u8>> {
    let seed = |(key, value): &(StateKey, Bytes)| {
        let mut bodies = Vec::new();
        for committed in records.chunks(2).take(2) {
            let mut group = CommitGroup::default();
            group.blocks.extend(Block::join(committed.iter()));
            group.state.push((key.clone(), bodies.is_empty().then(|| value.clone())));
            let mut body = Vec::new();
            group.encode(&mut body);
            bodies.push(body);
        }
        let bodies = bodies.iter().map(Vec::as_slice).collect();
        let input: JournalInput<'_> = ((FILE, 0, Position::ZERO), bodies, &[]);
        to_bytes(&input).into()
    };
    state.iter().map(seed).collect()
}

/// Writes an input as a journal, and reads and replays that.
pub fn run(input: &[u8]) {
    thread_local! {
        static DIRECTORY: tempfile::TempDir = tempfile::tempdir().expect("a temporary directory");
    }
    if let Ok(input) = from_bytes(input) {
        DIRECTORY.with(|directory| write_and_read(directory.path(), input));
    }
}

fn write_and_read(directory: &Path, ((file, offset, head), mut bodies, tail): JournalInput<'_>) {
    let marker = AckMarker { end: Address { file, offset }, head };
    let mut content = Vec::new();
    for body in &bodies {
        content.extend(Address { file: FILE, offset: content.len() as u64 }.header(body));
        content.extend(*body);
    }
    content.extend(tail);
    fs::write(directory.join(ACK_FILE), marker.to_bytes()).expect("it is writable");
    fs::write(journal_path(directory, FILE), content).expect("it is writable");

    let journal = JournalContents::read(directory, FILE).expect("it is readable");
    assert_eq!(journal.marker, Some(marker));
    bodies.retain(|body| !body.is_empty());
    let read = &journal.files[0];
    assert!(read.iter().take(bodies.len()).eq(&bodies), "a valid frame is lost");
    if journal.damage.is_some() {
        let _ = journal.last_known_position(directory);
    }
    replay(read);
}

fn replay(bodies: &[Bytes]) {
    let mut memtable = Memtable::after(Head::EMPTY);
    for body in bodies {
        let Ok(group) = CommitGroup::decode(body) else { return };
        let end = group.blocks.last().map_or(memtable.head.position, |block| block.span.until);
        if memtable.add(group).is_err() {
            return;
        }
        assert_eq!(memtable.head.position, end, "a commit has lost or gained records");
    }
}
