//! What the targets in `fuzz/` do with an input. It exists only under `cfg(fuzzing)`, and can change
//! in any release.
//!
//! Each module has two functions. `run` gives an input to the decoders, and panics if they break a
//! rule. `seeds` cuts first inputs from a real backup, so that they follow the formats as those
//! change. Where a checksum guards a decoder, `run` computes it.

pub mod keys;
pub mod records;
pub mod shapes;

pub mod backups {
    pub use crate::ops::backup::fuzzing::{run, seeds};
}

pub mod journal {
    use crate::ops::backup::fuzzing::contents;
    pub use crate::store::fuzzing::run;

    pub fn seeds(backup: &[u8]) -> Vec<Vec<u8>> {
        let (records, state) = contents(backup);
        crate::store::fuzzing::seeds(&records, &state)
    }
}
