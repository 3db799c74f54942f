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
    /// A keyword that the validator cannot use, such as a pattern in another dialect or a `$ref` to
    /// a URL, is removed, and so left for the server to check. So is `format`. Nothing is fetched.
    pub fn new(json: &Json) -> Result<Self, CallError> {
        let unusable = |why: &str| {
            CallError::gateway(format!(
                "the arguments cannot be checked, because the tool's schema is not usable: {why}"
            ))
        };
        let whole: Value = json.read().ok_or_else(|| unusable("a number is out of range"))?;
        let mut schema = whole.clone();
        remove_unusable_references(&whole, &mut schema);
        for _ in 0..MAX_REMOVED_KEYWORDS {
            let options = jsonschema::options().offline().should_validate_formats(false);
            let error = match options.build(&schema) {
                Ok(validator) => return Ok(Self { schema, validator }),
                Err(error) => error,
            };
            // The error for a dialect that the validator does not know points to no keyword.
            let removed = remove_keyword(&mut schema, error.instance_path().as_str())
                .or_else(|| remove_keyword(&mut schema, "/$schema"));
            if removed.is_none() {
                return Err(unusable(clip(&error.to_string())));
            }
        }
        Err(unusable("too many of its keywords are not valid"))
    }
}

/// `node` is a copy of a part of `root`.
fn remove_unusable_references(root: &Value, node: &mut Value) {
    if node["$ref"].is_string() && !can_be_applied(root, node, 0, &mut 0) {
        remove_keyword(node, "/$ref");
    }
    match node {
        Value::Array(items) => {
            for item in items {
                remove_unusable_references(root, item);
            }
        }
        Value::Object(members) => {
            for (keyword, member) in members {
                let holds_data = matches!(&**keyword, "default" | "examples" | "const");
                if !holds_data {
                    remove_unusable_references(root, member);
                }
            }
        }
        _ => {}
    }
}

/// False if its references lead out of `root`, form a circle, or are too many.
fn can_be_applied(root: &Value, schema: &Value, depth: usize, count: &mut usize) -> bool {
    *count += 1;
    if depth > MAX_APPLIED_DEPTH || *count > MAX_APPLIED_SCHEMAS {
        return false;
    }
    let mut applied: Vec<_> = match schema {
        Value::Array(listed) => listed.iter().collect(),
        _ => IN_PLACE_KEYWORDS.iter().filter_map(|keyword| schema.get(keyword)).collect(),
    };
    if let Some(reference) = schema["$ref"].as_str() {
        let Some(target) = look_up(root, reference) else { return false };
        applied.push(target);
    }
    applied.into_iter().all(|inner| can_be_applied(root, inner, depth + 1, count))
}

/// Removes and returns the object member at a JSON pointer.
fn remove_keyword(schema: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, keyword) = pointer.rsplit_once('/')?;
    schema.pointer_mut(parent)?.as_object_mut()?.shift_remove(keyword)
}

/// The faults that do not refuse a call.
#[derive(Clone, Copy)]
pub struct Excused {
    /// `can-i` and tests need not give every required argument.
    pub missing_members: bool,
    /// What told the choices of a `oneOf` apart may be among the keywords that are not checked.
    pub several_choices: bool,
}

impl Excused {
    fn covers(self, error: &ValidationError) -> bool {
        use ValidationErrorKind as Kind;
        match error.kind() {
            Kind::Required { .. } | Kind::MinProperties { .. } => self.missing_members,
            Kind::OneOfMultipleValid { .. } => self.several_choices,
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                context.iter().any(|errors| errors.iter().all(|error| self.covers(error)))
            }
            _ => false,
        }
    }
}

pub fn validate(
    arguments: &Json,
    validator: &Validator,
    excused: Excused,
) -> Result<(), CallError> {
    let value: Value = serde_json::from_slice(arguments.as_bytes()).map_err(invalid_arguments)?;
    if validator.is_valid(&value) {
        return Ok(());
    }
    let errors = validator.iter_errors(&value).filter(|error| !excused.covers(error));
    let messages: Vec<_> = errors.take(MAX_REPORTED_ERRORS).map(|e| describe_error(&e)).collect();
    if messages.is_empty() { Ok(()) } else { Err(invalid_arguments(messages.join("; "))) }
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
