//! Kills, failing disks and damaged files lose nothing in silence.
//!
//! With `BAILIWICK_LONG` set, as `scripts/long` does, these run far more rounds and print figures.

mod damage;
mod disk;
mod forged;
mod fuzz;
mod kills;
mod owners;
mod soak;
mod surroundings;
mod tables;
mod torn;

use bailiwick::raw;

fn rounds(short: u64, long: u64) -> u64 {
    if std::env::var_os("BAILIWICK_LONG").is_some() { long } else { short }
}

/// The embedded store writes its tables after about 80 of these.
fn filler() -> [raw::Event; 1] {
    [raw::Event::new("Filler", vec![0xa5; 1 << 20])]
}
