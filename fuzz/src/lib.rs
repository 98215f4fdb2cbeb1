//! What all targets share: a cap on allocation, and first inputs that are cut from real backups.
//!
//! What a target does with an input is in the framework's module `fuzzing`, which can reach the
//! private decoders.

use std::alloc::System;
use std::fs;
use std::path::Path;

use cap::Cap;

/// The most memory that a target may hold at once. An input has at most 16 KiB, so only a decoder
/// that trusts a length, or multiplies its input by thousands, gets near it.
const MAX_ALLOCATED_BYTES: usize = 64 << 20;

/// libFuzzer's `-malloc_limit_mb` works only under a sanitizer. Past this cap an allocation fails,
/// which aborts the process, and libFuzzer saves the input.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, MAX_ALLOCATED_BYTES);

/// The first has every kind of stored state. The second has the event types of `timetrack`.
const BACKUPS: [&[u8]; 2] =
    [include_bytes!("../../tests/fixtures/format-1.backup"), include_bytes!("../timetrack.backup")];

/// Checks that the cap holds, and adds to a target's corpus the inputs that `seeds` makes of each
/// backup. libFuzzer calls this before it reads the corpus.
pub fn prepare(target: &str, seeds: fn(&[u8]) -> Vec<Vec<u8>>) {
    let mut too_large = Vec::<u8>::new();
    assert!(too_large.try_reserve(MAX_ALLOCATED_BYTES + 1).is_err(), "the cap does not hold");
    std::hint::black_box(too_large);

    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus is writable");
    for (number, seed) in BACKUPS.into_iter().flat_map(seeds).enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
    }
}
