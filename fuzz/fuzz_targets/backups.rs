#![no_main]

use bailiwick::fuzzing::backups::{run, seeds};

libfuzzer_sys::fuzz_target!(init: bailiwick_fuzz::prepare("backups", seeds), |input: &[u8]| run(input));
