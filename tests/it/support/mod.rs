//! What the tests share.

pub mod bank;
pub mod child;
pub mod customers;
pub mod files;
mod gate;
pub mod jobs;
pub mod log;
mod outcome;
mod place;
pub mod sums;
pub mod traces;
mod wait;

pub use gate::Gate;
pub use outcome::{assert_mentions, failure, panic_of, refusal};
pub use place::Place;
pub use wait::{PATIENCE, eventually, never, soon, until};
