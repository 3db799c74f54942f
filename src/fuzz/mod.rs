//! Properties of the parsers and of access.
//!
//! The tests try them on seeded random input: `REMORA_FUZZ=100 cargo test fuzz` tries 100 times as
//! many cases. The `check_` functions try them on any bytes, for the targets in `/fuzz`.

// A build for those targets leaves out the tests, but not what only they use.
#![cfg_attr(not(test), allow(unused))]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a check fails")]

mod files;
mod framing;
mod json;
mod json_text;
#[cfg(test)]
mod names;
mod random;
#[cfg(test)]
mod removals;
#[cfg(test)]
mod seeds;
mod select;
mod tools;
mod yaml;

pub use framing::check_framing;
pub use json::check_envelope;
pub use select::check_select;
pub use tools::{check_mapping, check_openapi};
pub use yaml::check_yaml;
