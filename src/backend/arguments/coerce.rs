//! Converts arguments to the types that a schema asks for, since models often send `"5"` for `5`.
//!
//! These functions return `None` for "leave it as it is", so that arguments which already fit are
//! not copied. Whatever cannot be converted safely is left for the validator to refuse.

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::backend::value::plain_text;
use crate::config::Tool;
use crate::protocol::{Json, Object};

/// What becomes of an absent argument whose schema has a `default`.
#[derive(Clone, Copy)]
pub enum DefaultValues {
    Fill,
    Omit,
}

impl DefaultValues {
    fn for_property(self, property: &Value) -> Option<Json> {
        match self {
            Self::Fill => property.get("default").map(Json::of),
            Self::Omit => None,
        }
    }
}

/// The arguments as rules would see them in a call of `tool`, whether or not they are valid.
pub fn coerced_arguments(tool: &Tool, given: Value) -> Value {
    if let Some(input) = &tool.input
        && let Ok(members) = Json::of(&given).object()
        && let Some(coerced) = coerce_members(&members, &input.schema, DefaultValues::Fill)
        && let Some(coerced) = coerced.to_json().read()
    {
        return coerced;
    }
    given
}

/// The arguments that `schema` names, each coerced to its type. The others are dropped.
pub fn coerce_members(given: &Object, schema: &Value, defaults: DefaultValues) -> Option<Object> {
    let no_properties = Map::new();
    let properties = schema["properties"].as_object().unwrap_or(&no_properties);
    if already_fits(given, properties, defaults) {
        return None;
    }
    let members = properties.iter().filter_map(|(name, property)| {
        Some((name.as_str(), value_or_default(given.get(name), property, defaults)?))
    });
    Some(members.collect())
}

/// Whether there is nothing to drop, to convert or to fill in.
fn already_fits(given: &Object, properties: &Map<String, Value>, defaults: DefaultValues) -> bool {
    for (name, value) in given.iter() {
        let Some(property) = properties.get(name) else { return false };
        if means_absent(value, property) || coerce(value, property).is_some() {
            return false;
        }
    }
    for (name, property) in properties {
        if given.get(name).is_none() && defaults.for_property(property).is_some() {
            return false;
        }
    }
    true
}

/// The value that one argument ends up with. Here `None` means that it is left out.
fn value_or_default(
    given: Option<&Json>,
    property: &Value,
    defaults: DefaultValues,
) -> Option<Json> {
    if let Some(value) = given
        && !means_absent(value, property)
    {
        return Some(coerce(value, property).unwrap_or_else(|| value.clone()));
    }
    defaults.for_property(property).filter(|default| !means_absent(default, property))
}

/// Models send null for an argument that they mean to leave out.
fn means_absent(value: &Json, schema: &Value) -> bool {
    value.is_null() && !allows_type(schema, "null")
}

/// Whether the `type` keywords of `schema` leave room for the type of this name.
fn allows_type(schema: &Value, type_name: &str) -> bool {
    match &schema["type"] {
        Value::String(only) => only == type_name,
        Value::Array(types) => types.iter().any(|allowed| allowed == type_name),
        _ => match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            Some(choices) => choices.iter().any(|choice| allows_type(choice, type_name)),
            None => true,
        },
    }
}

fn has_allowed_type(value: &Json, schema: &Value) -> bool {
    match value.as_bytes().first() {
        Some(b'"') => allows_type(schema, "string"),
        Some(b'{') => allows_type(schema, "object"),
        Some(b'[') => allows_type(schema, "array"),
        Some(b't' | b'f') => allows_type(schema, "boolean"),
        Some(b'n') => allows_type(schema, "null"),
        _ => {
            let is_integer = value.as_bytes().iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
            (is_integer && allows_type(schema, "integer")) || allows_type(schema, "number")
        }
    }
}

/// `value` in the type that `schema` asks for, at any depth.
fn coerce(value: &Json, schema: &Value) -> Option<Json> {
    if has_allowed_type(value, schema) {
        return match value.as_bytes().first()? {
            b'[' => coerce_items(value, schema),
            b'{' => coerce_nested_members(value, schema),
            _ => None,
        };
    }
    match value.as_bytes().first()? {
        b'"' => coerce_string(value, schema),
        b'{' | b'[' | b'n' => None,
        _ => coerce_number_or_boolean(value, schema),
    }
}

/// Reads the JSON inside a string, such as `"5"` or `"[1, 2]"`.
fn coerce_string(string: &Json, schema: &Value) -> Option<Json> {
    let parsed = Json::parse(Bytes::from(string.as_str()?.into_owned())).ok()?;
    if parsed.check_keys().is_err() || parsed.is_string() || parsed.is_null() {
        return None;
    }
    if let Some(coerced) = coerce(&parsed, schema) {
        return Some(coerced);
    }
    has_allowed_type(&parsed, schema).then_some(parsed)
}

fn coerce_number_or_boolean(value: &Json, schema: &Value) -> Option<Json> {
    let text = plain_text(value);
    // `5.0` is an integer to JSON Schema, but not to a backend that reads it from a URL.
    if let Some((whole, fraction)) = text.split_once('.')
        && fraction.bytes().all(|digit| digit == b'0')
        && allows_type(schema, "integer")
    {
        return Json::parse(Bytes::from(whole.to_owned())).ok();
    }
    if allows_type(schema, "string") { Some(Json::from(&*text)) } else { None }
}

fn coerce_items(list: &Json, schema: &Value) -> Option<Json> {
    let item_schema = schema.get("items")?;
    // Beside `prefixItems`, `items` describes only the items after those.
    if schema.get("prefixItems").is_some() {
        return None;
    }
    let mut items = list.items()?;
    let mut changed = false;
    for item in &mut items {
        if let Some(coerced) = coerce(item, item_schema) {
            *item = coerced;
            changed = true;
        }
    }
    changed.then(|| Json::array(items))
}

/// Unlike [`coerce_members`] at the top level, this drops nothing and fills in no defaults.
fn coerce_nested_members(object: &Json, schema: &Value) -> Option<Json> {
    let properties = schema["properties"].as_object()?;
    let mut members = object.object().ok()?;
    let mut changed = false;
    for (name, property) in properties {
        if let Some(member) = members.get(name)
            && let Some(coerced) = coerce(member, property)
        {
            members.insert(name, coerced);
            changed = true;
        }
    }
    changed.then(|| members.into())
}
