//! The bytes of a page of posting lists.
//!
//! A page is a series of lists, and a list is a series of entries. Both are *items*: a
//! little-endian number of 8 bytes, and then bytes behind their length.
//!
//! | Item | Number | Bytes |
//! |---|---|---|
//! | List | The term | Its entries |
//! | Entry | The posting | A copy of the record, or none |
//!
//! No entry depends on the one before, so lists can be joined without being decoded.

use super::super::postings::Posting;
use crate::error::Error;
use crate::raw::record::{frame, put_frame};
use crate::store::Term;

pub(super) fn malformed_index() -> Error {
    Error::Damaged("the index is malformed; `bailiwick reindex` rebuilds it".into())
}

/// The key of a run's page in its keyspace.
pub(super) fn page_key(number: usize) -> [u8; 4] {
    (number as u32).to_be_bytes()
}

#[inline]
pub(super) fn put_list(page: &mut Vec<u8>, term: Term, list: &[u8]) {
    put_item(page, term.0, list);
}

#[inline]
pub(super) fn put_entry(list: &mut Vec<u8>, posting: Posting, copy: &[u8]) {
    put_item(list, posting.0, copy);
}

/// Each term of a page, with its list.
#[inline]
pub(super) fn lists(page: &[u8]) -> impl Iterator<Item = (Term, &[u8])> {
    items(page).map(|(term, list)| (Term(term), list))
}

/// Each posting of a list, with its copy or with no bytes.
#[inline]
pub(super) fn entries(list: &[u8]) -> impl Iterator<Item = (Posting, &[u8])> {
    items(list).map(|(posting, copy)| (Posting(posting), copy))
}

#[inline]
fn put_item(out: &mut Vec<u8>, number: u64, bytes: &[u8]) {
    out.extend(number.to_le_bytes());
    put_frame(out, bytes);
}

#[inline]
fn items(mut rest: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let number = rest.split_off(..8)?.as_array()?;
        let bytes = frame(&mut rest)?;
        Some((u64::from_le_bytes(*number), bytes))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_round_trips() {
        let mut list = Vec::new();
        put_entry(&mut list, Posting(1), b"");
        put_entry(&mut list, Posting(2), b"copy");
        assert_eq!(list, b"\x01\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x04copy");
        let read: Vec<_> = entries(&list).map(|(posting, copy)| (posting.0, copy)).collect();
        assert_eq!(read, [(1, &b""[..]), (2, b"copy")]);

        let mut page = Vec::new();
        put_list(&mut page, Term(7), &list);
        put_list(&mut page, Term(8), &list[..9]);
        assert_eq!(lists(&page).collect::<Vec<_>>(), [(Term(7), &list[..]), (Term(8), &list[..9])]);
    }
}
