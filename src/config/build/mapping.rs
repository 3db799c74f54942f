//! Mappings, which build a request from a call's arguments, and the gjson paths in them.

use super::scope::Scope;
use crate::config::Mapping;
use crate::config::fault::{Fault, Span};
use crate::config::format::{Argument, Dict, Text, mismatch, to_json};
use crate::config::loader::Load;
use crate::config::reference::has_reference;
use crate::config::yaml::{Entry, Node, Shape};
use crate::secret::is_sensitive_name;

pub struct Mapper<'a> {
    input: Option<&'a Dict<Argument>>,
}

impl<'a> Mapper<'a> {
    pub fn new(input: Option<&'a Dict<Argument>>) -> Self {
        Self { input }
    }

    pub fn value(&self, scope: &mut Scope, node: &Node) -> Mapping {
        match &node.shape {
            Shape::List(items) => {
                Mapping::List(items.iter().map(|item| self.value(scope, item)).collect())
            }
            Shape::Map(entries) => {
                let field = |entry: &Entry| {
                    (entry.key.to_string(), self.field(scope, &entry.key, &entry.value))
                };
                Mapping::Object(entries.iter().map(field).collect())
            }
            Shape::Scalar { text, .. } if has_reference(text) && !text.starts_with("$.") => {
                match scope.expand(&Text { text: text.clone(), span: node.span }) {
                    expanded if expanded.referenced => Mapping::Secret(expanded.secret()),
                    expanded => Mapping::Literal(expanded.text.into()),
                }
            }
            _ => match node.text().and_then(|text| self.path(scope.load, text, node.span)) {
                Some(path) => Mapping::Path(path),
                None => Mapping::Literal(to_json(node, scope.load)),
            },
        }
    }

    /// The same for a named field, whose name may show that a literal is a secret.
    pub fn field(&self, scope: &mut Scope, name: &str, node: &Node) -> Mapping {
        let mapping = self.value(scope, node);
        if let Mapping::Literal(serde_json::Value::String(text)) = &mapping
            && is_sensitive_name(name)
        {
            scope.conceal(text);
        }
        mapping
    }

    /// For a request that can only be an object.
    pub fn object(&self, scope: &mut Scope, node: &Node, key: &str) -> Option<Mapping> {
        match &node.shape {
            Shape::Null => None,
            Shape::Map(_) => Some(self.value(scope, node)),
            Shape::Scalar { text, .. } if text.starts_with("$.") => Some(self.value(scope, node)),
            _ => mismatch(node, key, "a mapping or a `$.` path", scope.load),
        }
    }

    /// The path without its `$.`, if the text is one.
    pub fn path(&self, load: &mut Load, text: &str, span: Span) -> Option<String> {
        let path = text.strip_prefix("$.")?;
        check_dialect(load, path, span);
        let mut steps = path.split(['.', '|']);
        match (steps.next(), steps.next()) {
            (Some("input"), Some(name)) if is_plain(name) => {
                self.check_declared(load, name, |message| Fault::warning(span, message));
            }
            (Some(first), _) if first != "input" && is_plain(first) => {
                let fault = Fault::warning(span, "this path finds nothing");
                load.add(
                    fault.help(format!("arguments lie under `$.input`, as in `$.input.{first}`")),
                );
            }
            _ => {}
        }
        Some(path.into())
    }

    pub fn check_declared(&self, load: &mut Load, name: &str, fault: impl FnOnce(String) -> Fault) {
        let Some(input) = self.input else { return };
        let names = || input.into_iter().map(|(name, _)| &**name);
        if !names().any(|declared| declared == name) {
            load.add(fault(format!("`input` has no argument `{name}`")).suggest(name, names()));
        }
    }
}

/// `None` for the whole response.
pub fn select(load: &mut Load, text: &Text) -> Option<String> {
    let path = text.strip_prefix("$.").unwrap_or(text);
    check_dialect(load, path, text.span);
    (!matches!(path, "" | "$")).then(|| path.into())
}

fn is_plain(step: &str) -> bool {
    !step.is_empty() && step.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

/// `$.` invites JSONPath, whose brackets find nothing here.
fn check_dialect(load: &mut Load, path: &str, span: Span) {
    let is_index = |(at, _): (usize, _)| {
        path[..at].ends_with(|c: char| c.is_alphanumeric() || c == '$')
            && path[at + 1..].starts_with(|c: char| c.is_ascii_digit() || "*?'".contains(c))
    };
    if path.match_indices('[').any(is_index) {
        let fault = Fault::warning(span, "this looks like JSONPath, but paths are gjson");
        load.add(fault.help("write `items.0` for `items[0]`, and `items.#.id` for `items[*].id`"));
    }
}
