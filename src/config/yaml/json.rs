//! Converting a tree to JSON, which means deciding which unquoted scalars are not text.

use serde_json::Value;

use super::node::{MapEntry, Node, Shape};
use crate::config::diagnostics::{Fault, Report, Span};

/// Reports an ambiguous number, such as `010`, as an error.
pub fn to_json(node: &Node, report: &mut Report) -> Value {
    convert(node, |_| true, &mut |text, span| {
        parse_unquoted(text).unwrap_or_else(|ambiguity| {
            let help = "put it in quotes if it is text, or write it as a plain decimal number";
            report.add(Fault::error(span, ambiguity).help(help));
            Value::Null
        })
    })
}

/// Keeps an ambiguous number as text.
pub fn to_json_lenient(node: &Node) -> Value {
    convert(node, |_| true, &mut |text, _| parse_unquoted(text).unwrap_or_else(|_| text.into()))
}

/// For showing an entry. A value that JSON would spell differently, such as `1.10`, stays text.
/// An `x-` key is left out unless its value is a scalar, because it only holds anchors.
pub fn to_json_as_written(node: &Node) -> Value {
    let is_shown =
        |entry: &MapEntry| !entry.key.starts_with("x-") || entry.value.as_str().is_some();
    convert(node, is_shown, &mut |text, _| match parse_unquoted(text) {
        Ok(value) if !value.is_string() && value.to_string().eq_ignore_ascii_case(text) => value,
        _ => text.into(),
    })
}

fn convert(
    node: &Node,
    keeps_entry: fn(&MapEntry) -> bool,
    convert_unquoted: &mut dyn FnMut(&str, Span) -> Value,
) -> Value {
    match &node.shape {
        Shape::Null => Value::Null,
        Shape::Scalar { text, quoted: true } => Value::from(&**text),
        Shape::Scalar { text, quoted: false } => convert_unquoted(text, node.span),
        Shape::List(items) => {
            items.iter().map(|item| convert(item, keeps_entry, convert_unquoted)).collect()
        }
        Shape::Map(entries) => entries
            .iter()
            .filter(|entry| keeps_entry(entry))
            .map(|entry| (entry.key.as_str(), convert(&entry.value, keeps_entry, convert_unquoted)))
            .collect(),
    }
}

/// A boolean, a decimal number or text. The error says why a number is ambiguous.
fn parse_unquoted(text: &str) -> Result<Value, &'static str> {
    match text {
        "true" | "True" | "TRUE" => return Ok(true.into()),
        "false" | "False" | "FALSE" => return Ok(false.into()),
        _ => {}
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_integer = !unsigned.is_empty() && unsigned.bytes().all(|byte| byte.is_ascii_digit());
    if is_integer {
        if unsigned.len() > 1 && unsigned.starts_with('0') {
            return Err("a number with a leading zero could be text, decimal or octal");
        }
        let signed = text.parse::<i64>().map(Value::from);
        let integer = signed.or_else(|_| text.parse::<u64>().map(Value::from));
        return integer.map_err(|_| "this number is too large to keep all its digits");
    }
    // Rust also parses `inf` and `nan`, which are text here.
    let starts_like_number = unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    match text.parse::<f64>() {
        Ok(number) if starts_like_number && number.is_finite() => Ok(number.into()),
        Ok(_) if starts_like_number => Err("this reads as a number that is too large"),
        _ => Ok(text.into()),
    }
}
