//! Converting a tree to JSON, which means deciding which unquoted scalars are not text.

use serde_json::Value;

use super::node::{MapEntry, Node, Shape};
use super::parse::{AliasBudget, parse};
use crate::config::diagnostics::{Fault, Report, Span};
use crate::protocol::Json;

/// The one mapping of a server, role or user in which a value's type counts. Everywhere else a load
/// reads the text, so that `8000` and `"8000"` are the same, but `1.10` and `1.1` are not.
const TYPED_MAPPING: &str = "fixed_args";

/// Reports an ambiguous number, such as `010`, as an error.
pub fn to_json(node: &Node, report: &mut Report) -> Value {
    convert(node, |_| true, true, &mut |text, span, _| {
        parse_unquoted(text).unwrap_or_else(|ambiguity| {
            let help = "put it in quotes if it is text, or write it as a plain decimal number";
            report.add(Fault::error(span, ambiguity).help(help));
            Value::Null
        })
    })
}

/// For an entry that will be written out again, after which a load must read the same from it.
pub fn to_json_lossless(node: &Node) -> Value {
    convert(node, |_| true, false, &mut |text, _, is_typed| lossless_scalar(text, is_typed))
}

/// For showing an entry. It is like [`to_json_lossless`], but `True` is a boolean too.
/// An `x-` key is left out unless its value is a scalar or a `$cel`, because it only holds anchors.
pub fn to_json_as_written(node: &Node) -> Value {
    let is_shown = |entry: &MapEntry| {
        !entry.key.starts_with("x-") || entry.value.as_str().is_some() || entry.value.has("$cel")
    };
    convert(node, is_shown, false, &mut |text, _, is_typed| match parse_unquoted(text) {
        Ok(boolean @ Value::Bool(_)) => boolean,
        _ => lossless_scalar(text, is_typed),
    })
}

/// Like [`to_json_lossless`], for text that is not in a file. The error names its line.
pub fn entry_from_yaml(text: &str) -> Result<Value, String> {
    let mut report = Report::default();
    let root = parse(text, 0, &mut AliasBudget::in_proportion_to(text), &mut report);
    match report.first_error() {
        Some(error) => Err(error),
        None => Ok(root.as_ref().map(to_json_lossless).unwrap_or_default()),
    }
}

/// Like [`to_json_lossless`], for an entry that came as JSON with no repeated key.
pub fn entry_from_json(json: &Json) -> Value {
    convert_json(json, false)
}

fn convert_json(json: &Json, is_typed: bool) -> Value {
    if let Ok(fields) = json.object() {
        let convert_field = |(key, value): (&str, &Json)| {
            let is_typed = is_typed || (key == TYPED_MAPPING && value.is_object());
            (key.to_owned(), convert_json(value, is_typed))
        };
        return fields.iter().map(convert_field).collect();
    }
    if let Some(items) = json.items() {
        return items.map(|item| convert_json(&item, is_typed)).collect();
    }
    match json.read().unwrap_or_default() {
        Value::Number(_) if !is_typed => lossless_scalar(&json.to_string(), is_typed),
        value => value,
    }
}

/// A value that JSON would spell differently, such as `1.10`, stays text unless its type counts.
fn lossless_scalar(text: &str, is_typed: bool) -> Value {
    let Ok(value) = parse_unquoted(text) else { return text.into() };
    let json_spelling = value.to_string();
    if is_typed || json_spelling == text { value } else { text.into() }
}

/// `convert_unquoted` is also told whether the scalar's type counts.
fn convert(
    node: &Node,
    keeps_entry: fn(&MapEntry) -> bool,
    is_typed: bool,
    convert_unquoted: &mut dyn FnMut(&str, Span, bool) -> Value,
) -> Value {
    match &node.shape {
        Shape::Null => Value::Null,
        Shape::Scalar { text, quoted: true } => Value::from(&**text),
        Shape::Scalar { text, quoted: false } => convert_unquoted(text, node.span, is_typed),
        Shape::List(items) => items
            .iter()
            .map(|item| convert(item, keeps_entry, is_typed, convert_unquoted))
            .collect(),
        Shape::Map(entries) => entries
            .iter()
            .filter(|entry| keeps_entry(entry))
            .map(|MapEntry { key, value }| {
                let is_typed = is_typed || (key.as_str() == TYPED_MAPPING && value.is_map());
                (key.as_str(), convert(value, keeps_entry, is_typed, convert_unquoted))
            })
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
