//! Editing a client's JSON, which may have comments and trailing commas.

use anyhow::Context;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Value, json};

fn parse(text: &str) -> anyhow::Result<CstRootNode> {
    // The client itself would refuse these.
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    CstRootNode::parse(text, &options).context("it is not valid JSON")
}

pub fn read(text: &str) -> anyhow::Result<Value> {
    Ok(parse(text)?.to_serde_value().unwrap_or_else(|| json!({})))
}

/// Changes only the values in which `after` differs from `before`, which is what `text` holds.
pub fn edit(text: &str, before: &Value, after: &Value) -> anyhow::Result<String> {
    let root = parse(text)?;
    edit_object(&root.object_value_or_set(), before, after);
    Ok(root.to_string())
}

fn edit_object(object: &CstObject, before: &Value, after: &Value) {
    for (key, value) in after.as_object().into_iter().flatten() {
        let earlier = &before[key];
        let Some(property) = object.get(key) else {
            object.append(key, input(value));
            continue;
        };
        if earlier == value {
            continue;
        }
        if let (Some(inner), true) = (property.object_value(), value.is_object()) {
            edit_object(&inner, earlier, value);
        } else if let (Some(list), Some(added)) =
            (property.array_value(), added_items(earlier, value))
        {
            for item in added {
                list.append(input(item));
            }
        } else {
            property.set_value(input(value));
        }
    }
    for property in object.properties() {
        if property.decoded_name().is_some_and(|key| after.get(key).is_none()) {
            property.remove();
        }
    }
}

fn added_items<'a>(before: &Value, after: &'a Value) -> Option<&'a [Value]> {
    after.as_array()?.strip_prefix(before.as_array()?.as_slice())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(boolean) => CstInputValue::Bool(*boolean),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, it)| (key.clone(), input(it))).collect())
        }
    }
}
