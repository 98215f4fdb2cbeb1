//! Ids that no two nodes may share.

/// 64 bits from the operating system, so that no seed of the user's program can make two equal.
pub(crate) fn unique_id() -> u64 {
    getrandom::u64().expect("the operating system gives random bytes")
}
