//! For sections whose `type` decides which keys apply: the check, and the same as JSON Schema.

use serde_json::{Value, json};

use super::advice::advice;
use super::scalar::Choice;
use super::section::Section;
use crate::config::context::Load;
use crate::config::diagnostics::Fault;
use crate::config::yaml::Node;

/// Reports the keys in `node` that `S` has but that are not `applicable` to `what`.
pub fn check_keys_apply<S: Section>(load: &mut Load, node: &Node, applicable: &[&str], what: &str) {
    for entry in node.entries() {
        let key = entry.key.as_str();
        if !applicable.contains(&key) && S::keys().any(|known| known == key) {
            let fault = Fault::error(entry.key.span, format!("`{key}` does not apply to {what}"));
            load.add(fault.maybe_help(advice(key, applicable.iter().copied())));
        }
    }
}

/// For each value of `type`, a schema that allows only the keys that it takes.
pub fn allowed_keys_by_type<T: Choice>(keys_of: fn(T) -> Vec<&'static str>) -> Vec<Value> {
    by_type(|kind| json!({"propertyNames": only_keys(&keys_of(kind))}))
}

/// A schema for the names of keys: these, places for anchors, and YAML's merge key.
pub fn only_keys(keys: &[impl serde::Serialize]) -> Value {
    json!({"anyOf": [{"enum": keys}, {"pattern": "^(x-|<<$)"}]})
}

/// For each value of `type`, a schema that applies only to that value.
pub fn by_type<T: Choice>(schema_of: impl Fn(T) -> Value) -> Vec<Value> {
    let cases = T::all().map(|(name, kind)| {
        json!({
            "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
            "then": schema_of(kind),
        })
    });
    cases.collect()
}

/// A schema that requires at least one of `keys`, or a merge key, which may bring it.
pub fn requires_one_of(keys: &[&str]) -> Value {
    let alternatives: Vec<_> =
        keys.iter().chain(&["<<"]).map(|key| json!({"required": [key]})).collect();
    json!({"anyOf": alternatives})
}
