//! A tool's input schema, and checking a caller's arguments against it.

use std::sync::{Arc, OnceLock};

use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::coerce::{DefaultValues, coerce_members};
use super::prepared::invalid_arguments;
use crate::config::Tool;
use crate::protocol::{CallError, Json, Object, clip};

/// How many of the validator's errors the caller is shown.
const MAX_REPORTED_ERRORS: usize = 5;
const ANY_ARGUMENTS: Json = Json::literal(r#"{"type":"object","properties":{}}"#);

pub enum InputSchema {
    /// The tool's `input` in the file. Without one, any arguments are passed on.
    Declared(Arc<Tool>),
    Derived(Arc<DerivedSchema>),
}

/// A schema that was made from an OpenAPI operation or a protobuf message.
pub struct DerivedSchema {
    schema: Json,
    aliases: Vec<ArgumentAlias>,
    /// Most operations of a large API are never called, so this waits for the first call.
    compiled: OnceLock<Result<CompiledSchema, CallError>>,
}

/// Another name under which a caller may send an argument.
pub struct ArgumentAlias {
    pub alias: String,
    /// The argument's name in the schema.
    pub name: String,
}

struct CompiledSchema {
    /// Without the keywords that the validator refused.
    schema: Value,
    validator: Validator,
}

impl InputSchema {
    /// The tool's `inputSchema`.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Declared(tool) => match &tool.input {
                Some(input) => Json::of(&input.schema),
                None => ANY_ARGUMENTS,
            },
            Self::Derived(derived) => derived.schema.clone(),
        }
    }

    /// Coerces `given` to the schema, and validates the result.
    pub fn prepare(&self, given: Option<&Json>) -> Result<Json, CallError> {
        let given = match given {
            Some(given) if !given.is_null() => given.clone(),
            _ => Json::EMPTY_OBJECT,
        };
        let members = given.object().map_err(invalid_arguments)?;
        // Of two equal keys, the validator and the backend might each believe a different one.
        for (_, value) in members.iter() {
            value.check_keys().map_err(invalid_arguments)?;
        }
        match self {
            Self::Declared(tool) => {
                let Some(input) = &tool.input else { return Ok(given) };
                let coerced = coerce_members(&members, &input.schema, DefaultValues::Fill);
                validate(coerced.map_or(given, Json::from), &input.validator)
            }
            Self::Derived(derived) => derived.prepare(members),
        }
    }
}

impl DerivedSchema {
    pub fn new(schema: Json, aliases: Vec<ArgumentAlias>) -> Self {
        Self { schema, aliases, compiled: OnceLock::new() }
    }

    fn prepare(&self, mut given: Object) -> Result<Json, CallError> {
        let compiled =
            self.compiled.get_or_init(|| compile(self.schema.read().unwrap_or_default()));
        let compiled = compiled.as_ref().map_err(CallError::clone)?;
        for ArgumentAlias { alias, name } in &self.aliases {
            if let Some(value) = given.remove(alias)
                && given.get(name).is_none()
            {
                given.insert(name, value);
            }
        }
        // Defaults are left to the backend: sent in a PATCH, they would overwrite what is there.
        let coerced = coerce_members(&given, &compiled.schema, DefaultValues::Omit);
        validate(coerced.unwrap_or(given).into(), &compiled.validator)
    }
}

/// A keyword that the validator refuses, such as a pattern in another dialect, is removed, and so
/// left for the backend to check.
fn compile(mut schema: Value) -> Result<CompiledSchema, CallError> {
    loop {
        let error = match jsonschema::options().offline().build(&schema) {
            Ok(validator) => return Ok(CompiledSchema { schema, validator }),
            Err(error) => error,
        };
        if remove_keyword(&mut schema, error.instance_path().as_str()).is_none() {
            return Err(CallError::gateway(format!("the tool's schema is not valid: {error}")));
        }
    }
}

/// Removes and returns the object member at a JSON pointer.
fn remove_keyword(schema: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, keyword) = pointer.rsplit_once('/')?;
    schema.pointer_mut(parent)?.as_object_mut()?.remove(keyword)
}

fn validate(arguments: Json, validator: &Validator) -> Result<Json, CallError> {
    let value: Value = serde_json::from_slice(arguments.as_bytes()).map_err(invalid_arguments)?;
    if validator.is_valid(&value) {
        return Ok(arguments);
    }
    let errors = validator.iter_errors(&value).take(MAX_REPORTED_ERRORS);
    let messages: Vec<_> = errors.map(|error| describe_error(&error)).collect();
    Err(invalid_arguments(messages.join("; ")))
}

/// Names the argument instead of quoting its value: the message is logged, and values are only
/// logged where `log.arguments` says so.
fn describe_error(error: &ValidationError) -> String {
    let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    if path.is_empty() {
        return error.masked_with("the input").to_string();
    }
    let argument = format!("`{}`", clip(&path));
    let message = error.masked_with(&argument).to_string();
    if message.contains(&argument) { message } else { format!("{argument}: {message}") }
}
