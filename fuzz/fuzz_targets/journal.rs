#![no_main]

use bailiwick::fuzzing::journal::{run, seeds};

libfuzzer_sys::fuzz_target!(init: bailiwick_fuzz::prepare("journal", seeds), |input: &[u8]| run(input));
