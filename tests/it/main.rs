//! Every integration test, in one binary. It runs once against each store: see `support::Place`.

mod cache;
#[cfg(feature = "faults")]
mod clock;
#[cfg(feature = "postgres")]
mod cluster;
mod crash;
mod deploys;
mod derives;
mod directory;
mod errors;
mod evolution;
mod format;
mod group;
mod handler_control;
mod idempotency;
mod json_lines;
mod key_retention;
mod layers;
mod lifecycle;
mod limits;
#[cfg(target_os = "linux")]
mod memory;
mod needs;
mod ops;
mod overload;
mod panics;
mod pinned;
mod projection;
mod random_log;
mod raw;
mod reaction;
mod releases;
mod runtime;
mod serial_order;
mod stress;
mod subscription;
mod supervision;
mod support;
mod test_kit;
mod time;
mod timeline;
mod timeline_cases;
mod timeline_rules;
