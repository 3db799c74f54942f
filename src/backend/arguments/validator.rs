//! Compiles a schema that Remora did not write, and words what a validator finds.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

use super::prepared::invalid_arguments;
use super::shape::look_up;
use crate::protocol::{CallError, Json, clip};

/// How many of the validator's errors the caller is shown.
const MAX_REPORTED_ERRORS: usize = 5;
/// Each removal costs a compilation.
const MAX_REMOVED_KEYWORDS: usize = 256;
/// How many schemas one `$ref` may apply to a single value, and how deep they may nest. A few
/// lines of references could otherwise keep the validator busy for ever.
const MAX_APPLIED_SCHEMAS: usize = 4096;
const MAX_APPLIED_DEPTH: usize = 64;
/// The keywords whose schemas apply to the same value as the schema that holds them.
const IN_PLACE_KEYWORDS: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];

pub struct CompiledSchema {
    /// Without the keywords that the validator refused.
    pub schema: Value,
    pub validator: Validator,
}

impl CompiledSchema {
    /// A keyword that the validator refuses, such as a pattern in another dialect, is removed, and
    /// so left for the server to check. So is `format`. Nothing is ever fetched.
    pub fn new(json: &Json) -> Result<Self, CallError> {
        let unusable = |why: &str| {
            CallError::gateway(format!(
                "the arguments cannot be checked, because the tool's schema is not usable: {why}"
            ))
        };
        let mut schema: Value = json.read().ok_or_else(|| unusable("a number is out of range"))?;
        check_references(&schema, &schema).map_err(unusable)?;
        for _ in 0..MAX_REMOVED_KEYWORDS {
            let options = jsonschema::options().offline().should_validate_formats(false);
            let error = match options.build(&schema) {
                Ok(validator) => return Ok(Self { schema, validator }),
                Err(error) => error,
            };
            if remove_keyword(&mut schema, error.instance_path().as_str()).is_none() {
                return Err(unusable(clip(&error.to_string())));
            }
        }
        Err(unusable("too many of its keywords are not valid"))
    }
}

/// Checks each reference in `node`, which is a part of `root`.
fn check_references(root: &Value, node: &Value) -> Result<(), &'static str> {
    match node {
        Value::Array(items) => items.iter().try_for_each(|item| check_references(root, item)),
        Value::Object(members) => {
            if node["$ref"].is_string() {
                count_applied(root, node, 0, &mut 0)?;
            }
            let holds_data = |keyword: &str| matches!(keyword, "default" | "examples" | "const");
            let mut inner = members.iter().filter(|(keyword, _)| !holds_data(keyword));
            inner.try_for_each(|(_, member)| check_references(root, member))
        }
        _ => Ok(()),
    }
}

fn count_applied(
    root: &Value,
    schema: &Value,
    depth: usize,
    count: &mut usize,
) -> Result<(), &'static str> {
    *count += 1;
    if depth > MAX_APPLIED_DEPTH || *count > MAX_APPLIED_SCHEMAS {
        return Err("its references form a circle, or are too many");
    }
    let mut applied: Vec<_> = match schema {
        Value::Array(listed) => listed.iter().collect(),
        _ => IN_PLACE_KEYWORDS.iter().filter_map(|keyword| schema.get(keyword)).collect(),
    };
    if let Some(reference) = schema["$ref"].as_str() {
        applied.push(look_up(root, reference).ok_or("a `$ref` points to no part of it")?);
    }
    applied.into_iter().try_for_each(|inner| count_applied(root, inner, depth + 1, count))
}

/// Removes and returns the object member at a JSON pointer.
fn remove_keyword(schema: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, keyword) = pointer.rsplit_once('/')?;
    schema.pointer_mut(parent)?.as_object_mut()?.shift_remove(keyword)
}

/// With `is_partial`, required arguments may be missing.
pub fn validate(
    arguments: &Json,
    validator: &Validator,
    is_partial: bool,
) -> Result<(), CallError> {
    let value: Value = serde_json::from_slice(arguments.as_bytes()).map_err(invalid_arguments)?;
    if validator.is_valid(&value) {
        return Ok(());
    }
    let is_excused = |error: &ValidationError| {
        is_partial && matches!(error.kind(), ValidationErrorKind::Required { .. })
    };
    let errors = validator.iter_errors(&value).filter(|error| !is_excused(error));
    let messages: Vec<_> = errors.take(MAX_REPORTED_ERRORS).map(|e| describe_error(&e)).collect();
    if is_partial && messages.is_empty() {
        return Ok(());
    }
    Err(invalid_arguments(messages.join("; ")))
}

/// Names the argument instead of quoting its value: the message is logged, and values are only
/// logged where `log.arguments` says so.
fn describe_error(error: &ValidationError) -> String {
    // "Fits no choice" says nothing to act on, and every optional argument of pydantic's is one.
    if let ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } =
        error.kind()
    {
        let reasons = context.iter().filter_map(|errors| errors.first()).take(MAX_REPORTED_ERRORS);
        return reasons.map(describe_error).collect::<Vec<_>>().join(", and ");
    }
    let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    if path.is_empty() {
        return error.masked_with("the input").to_string();
    }
    let argument = format!("`{}`", clip(&path));
    let message = error.masked_with(&argument).to_string();
    if message.contains(&argument) { message } else { format!("{argument}: {message}") }
}
