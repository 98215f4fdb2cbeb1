//! Every integration test, in one binary. It runs once against each store: see `support::Place`.

mod cache;
#[cfg(feature = "faults")]
mod clock;
#[cfg(feature = "postgres")]
mod cluster;
mod crash;
mod derives;
mod directory;
mod errors;
mod evolution;
mod format;
mod group;
mod idempotency;
mod layers;
mod lifecycle;
mod limits;
mod needs;
mod ops;
mod panics;
mod pinned;
mod projection;
mod random_log;
mod raw;
mod reaction;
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
