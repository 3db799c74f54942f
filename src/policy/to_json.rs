//! From CEL's values to JSON, and `quote()`, which makes a JSON string of one.

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::common::types::{CelString, DYN_TYPE};
use cel::common::value::CowVal;
use cel::objects::OptionalValue;
use cel::{DeclarationError, Env, ExecutionError, Value};
use serde_json::{Number, Value as Json};

/// A value that JSON cannot express, such as infinity.
pub struct NotJson;

/// `None` for an optional that holds nothing. A list or a map leaves such a value out.
pub fn to_json(value: &Value) -> Result<Option<Json>, NotJson> {
    Ok(Some(match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::UInt(number) => (*number).into(),
        Value::Float(number) => Number::from_f64(*number).ok_or(NotJson)?.into(),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(&**bytes).into(),
        Value::List(items) => {
            let items = items.iter().filter_map(|item| to_json(item).transpose());
            items.collect::<Result<_, _>>()?
        }
        Value::Map(map) => {
            let mut members = serde_json::Map::new();
            for (key, member) in map.map.iter() {
                members.extend(to_json(member)?.map(|member| (key.to_string(), member)));
            }
            // A map has no order, and the same call should make the same request.
            members.sort_keys();
            members.into()
        }
        Value::Opaque(opaque) => {
            let optional = opaque.downcast_ref::<OptionalValue>().ok_or(NotJson)?;
            return optional.value().map_or(Ok(None), to_json);
        }
        _ => return Err(NotJson),
    }))
}

pub fn add_quote(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload("quote", "quote_dyn", vec![DYN_TYPE], quote)
}

/// The result is a JSON string whatever the value's type, so it never adds syntax to a query.
fn quote<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let argument = arguments.first().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let text = match to_json(&Value::try_from(argument.as_ref())?) {
        Ok(Some(Json::String(text))) => text,
        Ok(Some(other)) => other.to_string(),
        Ok(None) | Err(NotJson) => return Err(ExecutionError::function_error("quote", "no text")),
    };
    Ok(CowVal::owned(CelString::from(Json::String(text).to_string())))
}
