#![no_main]

use bailiwick::fuzzing::shapes::{run, seeds};

libfuzzer_sys::fuzz_target!(init: bailiwick_fuzz::prepare("shapes", seeds), |input: &[u8]| run(input));
