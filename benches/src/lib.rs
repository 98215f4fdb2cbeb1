//! The workloads that the benchmarks share.

pub mod clients;
pub mod customers;
pub mod followers;
pub mod school;
pub mod stages;
