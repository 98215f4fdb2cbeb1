#![no_main]

use bailiwick::fuzzing::keys::{run, seeds};

libfuzzer_sys::fuzz_target!(init: bailiwick_fuzz::prepare("keys", seeds), |input: &[u8]| run(input));
