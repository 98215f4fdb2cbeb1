//! An input is one record. The parser that we wrote by hand is held against postcard.

use bytes::Bytes;

use crate::evolution::Catalogue;
use crate::ops::backup::fuzzing::contents;
use crate::raw::record::{to_bytes, varint};
use crate::raw::{Position, Record, Stored};
use crate::store::Term;

const POSITION: Position = Position(1000);

pub fn seeds(backup: &[u8]) -> Vec<Vec<u8>> {
    let (records, _) = contents(backup);
    records.iter().map(|stored| stored.bytes.to_vec()).collect()
}

pub fn run(input: &[u8]) {
    let mut rest = input;
    let ours = varint(&mut rest).map(|number| (number, rest));
    assert_eq!(ours, postcard::take_from_bytes(input).ok(), "a varint is not read as by postcard");

    let stored = Stored { position: POSITION, bytes: Bytes::copy_from_slice(input) };
    let head = stored.head();
    let Ok(record) = stored.record() else { return };

    let written = to_bytes(&record);
    let reread = Record::parse(&written, POSITION).expect("what postcard writes can be parsed");
    assert_eq!(to_bytes(&reread), written, "a record changes when it is written and read");

    assert!(stored.append_start().expect("it has been parsed") <= POSITION);
    assert!(stored.append_end().expect("it has been parsed") >= POSITION);
    assert!(Term::all_of(&record).count() > record.tags().count(), "a term is missing");
    if let Ok(recorded) = record.recorded(POSITION.into()) {
        assert_eq!(recorded.time(), head.expect("its time has been read").time);
        assert_eq!(recorded.correlation_id(), record.correlation());
    }
    let _ = Catalogue::default().json(&stored);
}
