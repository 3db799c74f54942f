//! Mappings, which build a request from a call's arguments: literals, paths and `$cel`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::scope::Scope;
use super::{computed, path, placeholder};
use crate::config::context::{Load, has_reference};
use crate::config::desired::{Computed, Mapping};
use crate::config::diagnostics::{Fault, Span, closest};
use crate::config::format::{Argument, CEL_KEY, Dict, MappingEntry, wrong_shape};
use crate::config::yaml::{MapEntry, Node, Shape, Text, to_json};
use crate::protocol::GjsonPath;
use crate::secret::credentials_in;

/// With one of these, a schema may describe members outside its own `properties`.
const KEYWORDS_WITH_MORE_MEMBERS: [&str; 8] = [
    "patternProperties",
    "unevaluatedProperties",
    "dependentSchemas",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "$ref",
];

/// Builds one tool's mappings, and checks them against its `input`.
pub struct Mapper<'a> {
    pub input: Option<&'a Dict<Argument>>,
    /// A tool with per-user credentials is built for each user, and CEL is slow to compile.
    computed: RefCell<BTreeMap<Span, Option<Arc<Computed>>>>,
}

impl<'a> Mapper<'a> {
    pub fn new(input: Option<&'a Dict<Argument>>) -> Self {
        Self { input, computed: RefCell::default() }
    }

    /// `field` is the nearest key above `node`. It may show that a literal is a secret.
    pub fn value(&self, scope: &mut Scope, field: &str, node: &Node) -> Mapping {
        if let Some(mapping) = self.non_literal(scope.load, field, node) {
            return mapping;
        }
        match &node.shape {
            Shape::Null => Mapping::Literal(Value::Null),
            Shape::List(items) => {
                Mapping::List(items.iter().map(|item| self.value(scope, field, item)).collect())
            }
            Shape::Map(entries) => {
                if let Some(text) = unquoted_braces(scope.load, entries)
                    && let Err(fault) =
                        placeholder::check_literal(&text, node.span, field, self.input)
                {
                    scope.load.add(fault);
                }
                let fields =
                    entries.iter().map(|MapEntry { key, value }| self.field(scope, key, value));
                Mapping::Object(fields.collect())
            }
            Shape::Scalar { text, .. } => {
                let literal = if has_reference(text) {
                    let expanded = scope.expand(&Text { text: text.clone(), span: node.span });
                    if expanded.is_external {
                        scope.hide(credentials_in(field, &expanded.text));
                        return Mapping::Secret(expanded.into_secret());
                    }
                    expanded.text.into()
                } else {
                    to_json(node, &mut scope.load.report)
                };
                if let Value::String(text) = &literal {
                    scope.add_named_value(field, text);
                }
                Mapping::Literal(literal)
            }
        }
    }

    pub fn field(&self, scope: &mut Scope, key: &Text, value: &Node) -> (String, Mapping) {
        if let Err(fault) = placeholder::check_key(key, self.input) {
            scope.load.add(fault);
        }
        (key.to_string(), self.value(scope, key, value))
    }

    /// Like `value`, for an optional key whose result must be an object.
    pub fn object(
        &self,
        scope: &mut Scope,
        written: &Option<MappingEntry>,
        key: &str,
    ) -> Option<Mapping> {
        let MappingEntry(node) = written.as_ref()?;
        match &node.shape {
            Shape::Null => None,
            Shape::Map(_) => Some(self.value(scope, key, node)),
            Shape::Scalar { text, .. } if text.starts_with("$.") => {
                Some(self.value(scope, key, node))
            }
            _ => scope.load.reject(wrong_shape(node, key, "a mapping or a `$.` path")),
        }
    }

    /// The mapping for a path or a `$cel`, which is null if that has a fault. `None` for any other
    /// node, after reporting a literal that was meant to be one of those.
    pub fn non_literal(&self, load: &mut Load, field: &str, node: &Node) -> Option<Mapping> {
        let mapping = if node.entries().iter().any(|entry| entry.key.eq_ignore_ascii_case(CEL_KEY))
        {
            self.computed(load, field, node).map(Mapping::Computed)
        } else {
            let text = node.as_str()?;
            let is_path = text.starts_with("$.");
            if (!is_path || self.is_text_after_path(text))
                && let Err(fault) = placeholder::check_literal(text, node.span, field, self.input)
            {
                load.reject(fault)
            } else if is_path {
                self.path(load, text, node.span).map(Mapping::Path)
            } else {
                return None;
            }
        };
        Some(mapping.unwrap_or(Mapping::Literal(Value::Null)))
    }

    /// As in `$.input.job is down` or `$.input.owner/$.input.repo`, which gjson reads as odd keys.
    fn is_text_after_path(&self, text: &str) -> bool {
        let Some(keys) = text.strip_prefix("$.input.") else { return false };
        let name =
            keys.split(['.', '|', '{', '[', '#', '\\']).next().unwrap_or_default().trim_end();
        let is_undeclared =
            self.input.is_some_and(|input| input.iter().all(|(own, _)| own.as_str() != name));
        let runs_into_another = name.ends_with('$') && keys.contains("$.input.");
        runs_into_another || (is_undeclared && name.contains([' ', '/', ':']))
    }

    fn computed(&self, load: &mut Load, field: &str, node: &Node) -> Option<Arc<Computed>> {
        let mut compiled = self.computed.borrow_mut();
        let computed = compiled.entry(node.span).or_insert_with(|| {
            let (expression, span) = computed::compile(load, node, self.input)?;
            for name in expression.arguments() {
                self.check_declared(load, name, span);
            }
            Some(Arc::new(Computed { field: field.into(), expression }))
        });
        computed.clone()
    }

    fn path(&self, load: &mut Load, text: &str, span: Span) -> Option<GjsonPath> {
        // An argument may be called `ids[]`, which anywhere else would be a subscript.
        let text = match text.strip_suffix("[]") {
            Some(start) if start.matches('.').count() == 2 => &format!("{start}\\[]"),
            _ => text,
        };
        let path = match path::parse(text, span) {
            Ok(path) => path,
            Err(fault) => return load.reject(fault),
        };
        for keys in path.leading_keys() {
            match keys[..] {
                [] | ["input"] => {}
                ["input", name, ref below @ ..] => {
                    if let Some(argument) = self.check_declared(load, name, span) {
                        check_properties(load, argument, name, below, span);
                    }
                }
                [first, ref below @ ..] => {
                    let is_meant_as_root = first == "args" || closest(first, ["input"]).is_some();
                    let name = if is_meant_as_root { below.first() } else { Some(&first) };
                    let help = format!(
                        "arguments lie under `$.input`, as in `$.input.{}`",
                        name.unwrap_or(&"NAME")
                    );
                    load.add(Fault::error(span, "this path finds nothing").help(help));
                }
            }
        }
        Some(path)
    }

    /// Returns the argument's schema, or reports that `input` lacks it. A tool without `input`
    /// takes any argument.
    pub fn check_declared(&self, load: &mut Load, name: &str, span: Span) -> Option<&'a Node> {
        let input = self.input?;
        if let Some((_, Argument(schema))) = input.iter().find(|(own, _)| own.as_str() == name) {
            return Some(schema);
        }
        let fault = Fault::error(span, format!("`input` has no argument `{name}`"))
            .suggest(name, input.iter().map(|(name, _)| name.as_str()))
            .help("declare it under `input`");
        load.reject(fault)
    }
}

/// The text `{job}`, if that is how the mapping was written. YAML reads it as `{job: null}`.
fn unquoted_braces(load: &Load, entries: &[MapEntry]) -> Option<String> {
    let [MapEntry { key, value: Node { shape: Shape::Null, .. } }] = entries else { return None };
    let line =
        load.files.get(key.span.file())?.text.lines().nth(key.span.line().checked_sub(1)?)?;
    let text = format!("{{{key}}}");
    line.contains(&text).then_some(text)
}

/// Reports a key below an argument that no call can have, or that is a typo of one of the
/// `properties` of an object that may have others.
fn check_properties(load: &mut Load, schema: &Node, name: &str, keys: &[&str], span: Span) {
    let Some((key, below)) = keys.split_first() else { return };
    let properties = schema.get("properties").map(Node::entries).unwrap_or_default();
    if let Some(property) = properties.iter().find(|property| property.key.as_str() == *key) {
        return check_properties(load, &property.value, key, below, span);
    }
    let declared = properties.iter().map(|property| property.key.as_str());
    let fault = Fault::error(span, format!("`{name}` has no property `{key}`"));
    let is_mistake = match schema.get_str("type") {
        Some("array") if key.parse::<usize>().is_err() => {
            let help = format!(
                "it is a list: write `{name}.#.{key}` for every item, or `{name}.0.{key}` for the first"
            );
            return load.add(fault.help(help));
        }
        Some("string" | "integer" | "number" | "boolean") => true,
        _ => lists_all_members(schema) || closest(key, declared.clone()).is_some(),
    };
    if is_mistake {
        let help = format!("declare it under the `properties` of an object, or end at `{name}`");
        load.add(fault.suggest(key, declared).help(help));
    }
}

/// Whether a member that `properties` lacks is an unknown argument.
fn lists_all_members(schema: &Node) -> bool {
    let is_closed = match schema.get("additionalProperties") {
        Some(others) => others.as_str() == Some("false"),
        None => schema.get("properties").is_some_and(|properties| !properties.is_empty()),
    };
    is_closed && !KEYWORDS_WITH_MORE_MEMBERS.iter().any(|keyword| schema.has(keyword))
}
