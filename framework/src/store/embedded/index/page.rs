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

/// Damage in the index. It needs no backup, so its error says how to rebuild the index.
#[derive(Debug, PartialEq)]
pub(super) struct MalformedIndex;

impl From<MalformedIndex> for Error {
    fn from(_: MalformedIndex) -> Self {
        Self::Damaged("the index is malformed; `bailiwick reindex` rebuilds it".into())
    }
}

/// A number, and the bytes behind it.
type PageItem<'a, T> = Result<(T, &'a [u8]), MalformedIndex>;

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
pub(super) fn lists(page: &[u8]) -> impl Iterator<Item = PageItem<'_, Term>> {
    items(page, Term)
}

/// Each posting of a list, with its copy or with no bytes.
#[inline]
pub(super) fn entries(list: &[u8]) -> impl Iterator<Item = PageItem<'_, Posting>> {
    items(list, Posting)
}

#[inline]
fn put_item(out: &mut Vec<u8>, number: u64, bytes: &[u8]) {
    out.extend(number.to_le_bytes());
    put_frame(out, bytes);
}

/// Bytes that make no whole item give an error, and nothing follows that.
#[inline]
fn items<T>(mut rest: &[u8], wrap: impl Fn(u64) -> T) -> impl Iterator<Item = PageItem<'_, T>> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let Some((number, bytes)) = take_item(&mut rest) else {
            rest = &[];
            return Some(Err(MalformedIndex));
        };
        Some(Ok((wrap(number), bytes)))
    })
}

#[inline]
fn take_item<'a>(rest: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let number = rest.split_off(..8)?.as_array()?;
    Some((u64::from_le_bytes(*number), frame(rest)?))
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
        let read: Vec<_> =
            entries(&list).flatten().map(|(posting, copy)| (posting.0, copy)).collect();
        assert_eq!(read, [(1, &b""[..]), (2, b"copy")]);

        let mut page = Vec::new();
        put_list(&mut page, Term(7), &list);
        put_list(&mut page, Term(8), &list[..9]);
        let read: Vec<_> = lists(&page).collect();
        assert_eq!(read, [Ok((Term(7), &list[..])), Ok((Term(8), &list[..9]))]);
    }

    #[test]
    fn a_page_that_ends_inside_a_list_is_malformed() {
        let mut page = Vec::new();
        put_list(&mut page, Term(7), b"");
        put_list(&mut page, Term(8), b"entries");
        for length in 10..page.len() {
            let read: Vec<_> = lists(&page[..length]).collect();
            assert_eq!(read, [Ok((Term(7), &b""[..])), Err(MalformedIndex)]);
        }
    }
}
