//! YAML as a tree in which every node knows where it was written.

mod append;
mod json;
mod node;
mod parse;

pub use append::{append_entry, entry_as_yaml};
pub use json::{entry_from_json, entry_from_yaml, to_json, to_json_as_written, to_json_lossless};
pub use node::{MapEntry, Node, Shape, Text};
pub use parse::{AliasBudget, check_limits, parse};
