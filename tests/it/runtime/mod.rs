//! An app's life on a tokio runtime that it shares with the user's program.

mod endings;
mod memory;
mod paused_time;
mod slow_code;
mod stalled_readers;
