//! From CEL's values to JSON, and `quote()`, which makes a JSON string of one.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use cel::common::types::{CelList, CelMap, CelOptional, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::objects::Key;
use cel::{DeclarationError, Env, ExecutionError, Value};
use serde::ser::{Error, Serialize, Serializer};

use crate::protocol::Json;

/// A value that JSON cannot express, such as infinity.
pub struct NotJson;

/// `None` for an optional that holds nothing. A list or a map leaves such a value out.
pub fn to_json(value: &dyn Val) -> Result<Option<Json>, NotJson> {
    let Some(value) = Present::of(value) else { return Ok(None) };
    let text = serde_json::to_vec(&value).map_err(|_| NotJson)?;
    Json::parse(text.into()).map(Some).map_err(|_| NotJson)
}

/// A value that is not an optional.
struct Present<'a>(&'a dyn Val);

impl<'a> Present<'a> {
    fn of(value: &'a dyn Val) -> Option<Self> {
        match value.downcast_ref::<CelOptional>() {
            Some(optional) => Self::of(optional.option()?),
            None => Some(Self(value)),
        }
    }
}

impl Serialize for Present<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Some(text) = self.0.downcast_ref::<CelString>() {
            return out.serialize_str(text);
        }
        if let Some(list) = self.0.downcast_ref::<CelList>() {
            return out.collect_seq(list.iter().filter_map(|item| Present::of(&**item)));
        }
        if let Some(map) = self.0.downcast_ref::<CelMap>() {
            let members = map.iter().filter_map(|(key, member)| {
                Some((Key::from(key.clone()).to_string(), Present::of(&**member)?))
            });
            // A map has no order, and the same call should make the same request.
            return members.collect::<BTreeMap<_, _>>().serialize(out);
        }
        match Value::try_from(self.0) {
            Ok(Value::Null) => out.serialize_unit(),
            Ok(Value::Bool(flag)) => out.serialize_bool(flag),
            Ok(Value::Int(number)) => out.serialize_i64(number),
            Ok(Value::UInt(number)) => out.serialize_u64(number),
            Ok(Value::Float(number)) if number.is_finite() => out.serialize_f64(number),
            Ok(Value::String(type_name)) => out.serialize_str(&type_name),
            Ok(Value::Bytes(bytes)) => out.serialize_str(&BASE64_STANDARD.encode(&*bytes)),
            _ => Err(Error::custom("not JSON")),
        }
    }
}

pub fn add_quote(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload("quote", "quote_dyn", vec![DYN_TYPE], quote)
}

/// The result is a JSON string whatever the value's type, so it never adds syntax to a query.
fn quote<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let argument = arguments.first().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let quoted = match to_json(argument.as_ref()) {
        Ok(Some(json)) if json.is_string() => json,
        Ok(Some(json)) => Json::from(json.to_string().as_str()),
        Ok(None) | Err(NotJson) => return Err(ExecutionError::function_error("quote", "no text")),
    };
    Ok(CowVal::owned(CelString::from(quoted.to_string())))
}
