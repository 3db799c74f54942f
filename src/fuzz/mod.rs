//! Seeded fuzzing of the parsers and of access.
//! `REMORA_FUZZ=100 cargo test fuzz` tries 100 times as many cases.

mod framing;
mod json;
mod json_text;
mod names;
mod random;
mod removals;
