//! JSON Merge Patch (RFC 7396).

use serde_json::{Map, Value};

/// Merges objects field by field, where `null` removes one. Any other patch replaces the target.
pub fn merge_patch(target: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut fields = match target {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    for (name, change) in changes {
        if change.is_null() {
            fields.shift_remove(&name);
        } else {
            let field = fields.entry(name).or_insert(Value::Null);
            *field = merge_patch(field.take(), change);
        }
    }
    fields.into()
}
