//! Recognising and sorting collections that serde shows as sequences, although they have no order.
//!
//! Only the Rust type's name can tell, and a compiler may change how [`type_name`] spells it. So the
//! standard collections are compared with what the same compiler gives for them, and those of other
//! crates go by the last word of their path. No type's name is ever stored.

use std::any::type_name;
use std::collections::{BinaryHeap, HashSet};

use super::shape::without_pointers;

/// How the names of other crates' unordered collections end.
const ENDINGS: [&str; 3] = ["HashSet", "DashSet", "BinaryHeap"];

/// Whether equal values of the type with this name can give their items in different orders.
#[inline]
pub(crate) fn is_unordered(rust: &str) -> bool {
    // Most sequences are vectors. Once inlined, this test compares two constants, and costs nothing.
    !rust.starts_with("&alloc::vec::Vec<") && has_unordered_name(rust)
}

fn has_unordered_name(rust: &str) -> bool {
    let name = without_arguments(without_pointers(rust));
    let standard = [type_name::<HashSet<()>>(), type_name::<BinaryHeap<()>>()];
    standard.map(without_arguments).contains(&name)
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn without_arguments(rust: &str) -> &str {
    rust.split_once('<').map_or(rust, |(name, _)| name)
}

/// Sorts the entries at the end of `bytes`, given where each starts.
pub(crate) fn sort_entries(bytes: &mut Vec<u8>, starts: impl DoubleEndedIterator<Item = usize>) {
    // The last entry is cut off first, so that the earlier offsets stay valid.
    let mut entries: Vec<_> = starts.rev().map(|start| bytes.split_off(start)).collect();
    entries.sort_unstable();
    for entry in entries {
        bytes.extend(entry);
    }
}
