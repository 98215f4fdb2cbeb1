//! How much a memtable holds before it is flushed.

use std::sync::LazyLock;

/// The weight at which a memtable is flushed. A higher one gives fewer and larger runs, but takes
/// more memory, and leaves more of the journal to replay when opening. `scale` measures both costs.
pub(super) const FLUSH_WEIGHT: usize = 80 << 20;

/// [`FLUSH_WEIGHT`], unless one of our own tests has shrunk it to get many flushes in little time.
/// The variable is no part of the API.
pub(super) fn flush_weight() -> usize {
    static SHRUNK: LazyLock<Option<usize>> =
        LazyLock::new(|| std::env::var("BAILIWICK_TEST_FLUSH_BYTES").ok()?.parse().ok());
    if cfg!(feature = "testing") { SHRUNK.unwrap_or(FLUSH_WEIGHT) } else { FLUSH_WEIGHT }
}
