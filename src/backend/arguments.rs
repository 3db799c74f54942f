//! From what a caller sent to arguments that fit the tool's schema.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use jsonschema::Validator;
use serde_json::{Map, Value};

use super::mapping::text;
use crate::config::Tool;
use crate::protocol::{CallError, Json, Object, clip};

const MOST_FAULTS: usize = 5;

pub enum Input {
    /// The file's `input`, if it has one.
    Declared(Arc<Tool>),
    Derived(Arc<Derived>),
}

/// A schema that was made from an OpenAPI operation or a protobuf message.
pub struct Derived {
    schema: Json,
    /// Other names that arguments may come under, each with the schema's own.
    aliases: Vec<(String, String)>,
    /// Most operations of a large API are never called, so this waits for the first call.
    compiled: OnceLock<Result<(Value, Validator), CallError>>,
}

impl Derived {
    pub fn new(schema: Json, aliases: Vec<(String, String)>) -> Self {
        Self { schema, aliases, compiled: OnceLock::new() }
    }

    /// Defaults are left to the backend: sent in a PATCH, they would overwrite what is there.
    fn prepare(&self, mut given: Object) -> Result<Json, CallError> {
        let compiled =
            self.compiled.get_or_init(|| compile(self.schema.read().unwrap_or_default()));
        let (schema, validator) = compiled.as_ref().map_err(CallError::clone)?;
        for (alias, name) in &self.aliases {
            if let Some(value) = given.remove(alias).filter(|_| given.get(name).is_none()) {
                given.insert(name, value);
            }
        }
        validate(fit(&given, schema, false).unwrap_or(given).into(), validator)
    }
}

/// A keyword that cannot be used, such as a pattern in another dialect, is left to the backend.
fn compile(mut schema: Value) -> Result<(Value, Validator), CallError> {
    loop {
        let fault = match jsonschema::options().offline().build(&schema) {
            Ok(validator) => return Ok((schema, validator)),
            Err(fault) => fault,
        };
        let place = fault.instance_path().as_str().rsplit_once('/');
        place
            .and_then(|(owner, keyword)| {
                schema.pointer_mut(owner)?.as_object_mut()?.remove(keyword)
            })
            .ok_or_else(|| {
                CallError::gateway(format!("the tool's schema is not valid: {fault}"))
            })?;
    }
}

impl Input {
    pub fn schema(&self) -> Json {
        let anything = Json::literal(r#"{"type":"object","properties":{}}"#);
        match self {
            Self::Declared(tool) => tool.input.as_ref().map_or(anything, |it| Json::of(&it.schema)),
            Self::Derived(derived) => derived.schema.clone(),
        }
    }

    pub fn prepare(&self, given: Option<&Json>) -> Result<Json, CallError> {
        let given = given.filter(|given| !given.is_null()).cloned().unwrap_or(Json::EMPTY_OBJECT);
        let members = given.object().map_err(invalid)?;
        // The validator and the backend might each believe a different one of two equal keys.
        members.iter().try_for_each(|(_, value)| value.check_keys()).map_err(invalid)?;
        match self {
            Self::Declared(tool) => {
                let Some(input) = &tool.input else { return Ok(given) };
                let fitted = fit(&members, &input.schema, true).map_or(given, Json::from);
                validate(fitted, &input.validator)
            }
            Self::Derived(derived) => derived.prepare(members),
        }
    }
}

/// The arguments as rules would see them, whether or not they are valid.
pub fn fitted(tool: &Tool, given: Value) -> Value {
    let fitted = || fit(&Json::of(&given).object().ok()?, &tool.input.as_ref()?.schema, true);
    fitted().and_then(|members| members.to_json().read()).unwrap_or(given)
}

pub fn invalid(why: impl Display) -> CallError {
    CallError::bad_arguments(format!("invalid arguments: {why}"))
}

fn validate(arguments: Json, validator: &Validator) -> Result<Json, CallError> {
    let value: Value = serde_json::from_slice(arguments.as_bytes()).map_err(invalid)?;
    if validator.is_valid(&value) {
        return Ok(arguments);
    }
    // The message is logged, and values are only logged where `log.arguments` says so.
    let faults = validator.iter_errors(&value).take(MOST_FAULTS).map(|fault| {
        let place = fault.instance_path().as_str().trim_start_matches('/').replace('/', ".");
        let subject =
            if place.is_empty() { "the input".into() } else { format!("`{}`", clip(&place)) };
        let message = fault.masked_with(&subject).to_string();
        if place.is_empty() || message.contains(&subject) {
            message
        } else {
            format!("{subject}: {message}")
        }
    });
    Err(invalid(faults.collect::<Vec<_>>().join("; ")))
}

/// The arguments that `schema` names, converted and with defaults. `None` if they already are.
fn fit(given: &Object, schema: &Value, with_defaults: bool) -> Option<Object> {
    let none = Map::new();
    let properties = schema["properties"].as_object().unwrap_or(&none);
    let fits = |(name, value): (&str, &Json)| {
        let property = properties.get(name);
        property.is_some_and(|it| !means_absent(value, it) && convert(value, it).is_none())
    };
    let default =
        |property: &Value| property.get("default").filter(|_| with_defaults).map(Json::of);
    let lacks_default = |(name, property): (&String, &Value)| {
        given.get(name).is_none() && default(property).is_some()
    };
    if given.iter().all(fits) && !properties.iter().any(lacks_default) {
        return None;
    }
    let fitted = properties.iter().filter_map(|(name, property)| {
        let value = match given.get(name).filter(|value| !means_absent(value, property)) {
            Some(value) => convert(value, property).unwrap_or_else(|| value.clone()),
            None => default(property).filter(|value| !means_absent(value, property))?,
        };
        Some((name.as_str(), value))
    });
    Some(fitted.collect())
}

/// Models send null for an argument that they mean to leave out.
fn means_absent(value: &Json, schema: &Value) -> bool {
    value.is_null() && !allows(schema, "null")
}

/// Whether the `type` keywords of `schema` leave room for `kind`.
fn allows(schema: &Value, kind: &str) -> bool {
    match &schema["type"] {
        Value::String(only) => only == kind,
        Value::Array(kinds) => kinds.iter().any(|one| one == kind),
        _ => {
            let choices = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
            choices.is_none_or(|choices| choices.iter().any(|choice| allows(choice, kind)))
        }
    }
}

fn accepts(schema: &Value, value: &Json) -> bool {
    match value.as_bytes().first() {
        Some(b'"') => allows(schema, "string"),
        Some(b'{') => allows(schema, "object"),
        Some(b'[') => allows(schema, "array"),
        Some(b't' | b'f') => allows(schema, "boolean"),
        Some(b'n') => allows(schema, "null"),
        _ => {
            let is_integer = value.as_bytes().iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9'));
            is_integer && allows(schema, "integer") || allows(schema, "number")
        }
    }
}

/// `value` in the type that `schema` asks for. `None` if it has that type, or if there is doubt.
fn convert(value: &Json, schema: &Value) -> Option<Json> {
    if accepts(schema, value) {
        return convert_inside(value, schema);
    }
    match value.as_bytes().first()? {
        b'"' => {
            let inner = Json::parse(Bytes::from(value.as_str()?.into_owned())).ok()?;
            inner.check_keys().ok().filter(|()| !inner.is_string() && !inner.is_null())?;
            convert(&inner, schema).or_else(|| accepts(schema, &inner).then_some(inner))
        }
        b'{' | b'[' | b'n' => None,
        _ => {
            // `5.0` is a valid integer, but not in a URL.
            let spelled = text(value);
            let whole = spelled.split_once('.').filter(|(_, rest)| rest.bytes().all(|b| b == b'0'));
            match whole.filter(|_| allows(schema, "integer")) {
                Some((whole, _)) => Json::parse(Bytes::from(whole.to_owned())).ok(),
                None => allows(schema, "string").then(|| Json::from(&*spelled)),
            }
        }
    }
}

fn convert_inside(value: &Json, schema: &Value) -> Option<Json> {
    let mut changed = false;
    if value.is_array() {
        let item_schema = schema.get("items").filter(|_| schema.get("prefixItems").is_none())?;
        let mut items = value.items()?;
        for item in &mut items {
            if let Some(converted) = convert(item, item_schema) {
                (*item, changed) = (converted, true);
            }
        }
        return changed.then(|| Json::array(items));
    }
    let properties = value.is_object().then(|| schema["properties"].as_object())??;
    let mut members = value.object().ok()?;
    for (name, property) in properties {
        if let Some(converted) = members.get(name).and_then(|member| convert(member, property)) {
            members.insert(name, converted);
            changed = true;
        }
    }
    changed.then(|| members.into())
}
