#![no_main]

use bailiwick::fuzzing::records::{run, seeds};

libfuzzer_sys::fuzz_target!(init: bailiwick_fuzz::prepare("records", seeds), |input: &[u8]| run(input));
