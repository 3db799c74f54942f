//! YAML as a tree in which every node knows where it was written.

mod json;
mod node;
mod parse;

pub use json::{to_json, to_json_as_written, to_json_lenient};
pub use node::{MapEntry, Node, Shape, Text};
pub use parse::parse;
