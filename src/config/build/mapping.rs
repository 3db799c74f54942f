//! Mappings, which build a request from a call's arguments, and the gjson paths in them.

use serde_json::Value;

use super::scope::Scope;
use crate::config::context::{Load, has_reference};
use crate::config::desired::Mapping;
use crate::config::diagnostics::{Fault, Severity, Span};
use crate::config::format::{Any, Argument, Dict, wrong_shape};
use crate::config::yaml::{MapEntry, Node, Shape, Text, to_json};
use crate::secret::is_sensitive_name;

/// Builds one tool's mappings, and checks their paths against its `input`.
pub struct Mapper<'a> {
    input: Option<&'a Dict<Argument>>,
}

impl<'a> Mapper<'a> {
    pub fn new(input: Option<&'a Dict<Argument>>) -> Self {
        Self { input }
    }

    pub fn value(&self, scope: &mut Scope, node: &Node) -> Mapping {
        match &node.shape {
            Shape::Null => Mapping::Literal(Value::Null),
            Shape::List(items) => {
                Mapping::List(items.iter().map(|item| self.value(scope, item)).collect())
            }
            Shape::Map(entries) => {
                let fields = entries.iter().map(|MapEntry { key, value }| {
                    (key.to_string(), self.field(scope, key, value))
                });
                Mapping::Object(fields.collect())
            }
            Shape::Scalar { text, .. } => {
                if let Some(path) = self.path(scope.load, text, node.span) {
                    return Mapping::Path(path);
                }
                if !has_reference(text) {
                    return Mapping::Literal(to_json(node, &mut scope.load.report));
                }
                let expanded = scope.expand(&Text { text: text.clone(), span: node.span });
                if expanded.is_external {
                    Mapping::Secret(expanded.into_secret())
                } else {
                    Mapping::Literal(expanded.text.into())
                }
            }
        }
    }

    /// Like `value`, for a field whose name may show that a literal is a secret.
    pub fn field(&self, scope: &mut Scope, name: &str, node: &Node) -> Mapping {
        let mapping = self.value(scope, node);
        if let Mapping::Literal(Value::String(text)) = &mapping
            && is_sensitive_name(name)
        {
            scope.add_secret(text);
        }
        mapping
    }

    /// Like `value`, for an optional key whose result must be an object.
    pub fn object(&self, scope: &mut Scope, written: &Option<Any>, key: &str) -> Option<Mapping> {
        let Any(node) = written.as_ref()?;
        match &node.shape {
            Shape::Null => None,
            Shape::Map(_) => Some(self.value(scope, node)),
            Shape::Scalar { text, .. } if text.starts_with("$.") => Some(self.value(scope, node)),
            _ => scope.load.reject(wrong_shape(node, key, "a mapping or a `$.` path")),
        }
    }

    /// If `text` is a path, checks it and returns it without its `$.`.
    pub fn path(&self, load: &mut Load, text: &str, span: Span) -> Option<String> {
        let path = text.strip_prefix("$.")?;
        warn_of_json_path(load, path, span);
        let mut steps = path.split(['.', '|']);
        match (steps.next(), steps.next()) {
            (Some("input"), Some(name)) if is_plain_key(name) => {
                self.check_declared(load, name, span, Severity::Warning);
            }
            (Some(first), _) if first != "input" && is_plain_key(first) => {
                let help = format!("arguments lie under `$.input`, as in `$.input.{first}`");
                load.add(Fault::warning(span, "this path finds nothing").help(help));
            }
            _ => {}
        }
        Some(path.into())
    }

    /// Reports an argument that `input` lacks. A tool without `input` takes any argument.
    pub fn check_declared(&self, load: &mut Load, name: &str, span: Span, severity: Severity) {
        let Some(input) = self.input else { return };
        let declared = input.iter().map(|(name, _)| name.as_str());
        if !declared.clone().any(|argument| argument == name) {
            let fault = Fault::new(severity, span, format!("`input` has no argument `{name}`"));
            load.add(fault.suggest(name, declared));
        }
    }
}

/// A `select` path without its `$.`. `None` selects the whole response.
pub fn select(load: &mut Load, text: &Text) -> Option<String> {
    let path = text.strip_prefix("$.").unwrap_or(text);
    warn_of_json_path(load, path, text.span);
    match path {
        "" | "$" => None,
        _ => Some(path.into()),
    }
}

/// Whether a step of a path is just a key, with no wildcard, query or modifier.
fn is_plain_key(step: &str) -> bool {
    !step.is_empty() && step.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

/// The `$.` suggests JSONPath, but its subscripts, such as `items[0]`, find nothing in gjson.
fn warn_of_json_path(load: &mut Load, path: &str, span: Span) {
    let has_subscript = path.match_indices('[').any(|(offset, _)| {
        path[..offset].ends_with(|c: char| c.is_alphanumeric() || c == '$')
            && path[offset + 1..].starts_with(|c: char| c.is_ascii_digit() || "*?'".contains(c))
    });
    if has_subscript {
        let fault = Fault::warning(span, "this looks like JSONPath, but paths are gjson");
        load.add(fault.help("write `items.0` for `items[0]`, and `items.#.id` for `items[*].id`"));
    }
}
