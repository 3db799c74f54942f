//! Tests of whole loads and edits.

mod fingerprint;
mod fixture;
mod load;
mod managed;
mod migration;
