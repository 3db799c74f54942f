//! The values of `fixed_args`, which are literals at any depth.

use serde_json::Value;

use crate::config::context::without_references;
use crate::config::diagnostics::{Fault, Report};
use crate::config::format::CEL_KEY;
use crate::config::yaml::{MapEntry, Node, Shape, to_json};

/// Fails for what would be filled in elsewhere, and here would be sent as it is written.
pub fn value(node: &Node, report: &mut Report) -> Result<Value, Fault> {
    if node.has(CEL_KEY) || node.as_str().is_some_and(|text| text.starts_with("$.input.")) {
        let fault = Fault::error(node.span, "`fixed_args` takes no path and no `$cel`");
        return Err(fault.help("write the value itself, or compute it in a tool under `tools`"));
    }
    match &node.shape {
        Shape::List(items) => items.iter().map(|item| value(item, report)).collect(),
        Shape::Map(entries) => {
            let member =
                |entry: &MapEntry| Ok((entry.key.to_string(), value(&entry.value, report)?));
            entries.iter().map(member).collect()
        }
        Shape::Null | Shape::Scalar { .. } => match to_json(node, report) {
            Value::String(text) => without_references(&text).map(Value::from).ok_or_else(|| {
                Fault::error(node.span, "references are not expanded in `fixed_args`").help(
                    "write the value itself, or `$${` for a literal `${`; rules and logs see \
                     these values, so a secret belongs in `env`, `headers` or `auth`",
                )
            }),
            other => Ok(other),
        },
    }
}
