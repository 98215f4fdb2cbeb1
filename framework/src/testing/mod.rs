//! Tools for your own tests. Feature `testing`.

mod clock;
mod follower_list;
mod projection;
mod scenario;
mod schema_file;
mod stress;

pub use clock::TestClock;
pub use fastrand::Rng;
pub use scenario::{Decided, Scenario};
pub use schema_file::SchemaFile;
pub use stress::Stress;

/// The lines in which two texts differ, with those around them.
fn diff(expected: &str, actual: &str) -> String {
    let diff = similar::TextDiff::from_lines(expected, actual);
    diff.unified_diff()
        .context_radius(12)
        .missing_newline_hint(false)
        .header("expected", "actual")
        .to_string()
}

/// The kit is for tests, where a failure is a panic at the line of the test.
#[track_caller]
fn or_fail<T>(result: crate::error::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
