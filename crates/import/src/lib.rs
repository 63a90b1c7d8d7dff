//! Readers for other schedulers' files.
//!
//! Internal to allot. Its Rust API may change in any release.

pub mod config;
mod slurm_conf;
mod source;
pub mod trace;

pub use source::Source;

const MEBIBYTE: u64 = 1 << 20;
