//! Running a store in production.

pub mod backup;
mod console;
#[cfg(unix)]
mod export;
mod metrics;
