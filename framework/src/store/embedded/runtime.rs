//! What may be done on the caller's thread.

use tokio::runtime::Handle;

/// Whether all of the caller's tasks would stand still while this thread waits for the disk.
pub(super) fn is_only_runtime_thread() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.metrics().num_workers() == 1)
}
