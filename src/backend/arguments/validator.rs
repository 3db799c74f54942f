//! Validates arguments against a compiled schema, and words what the validator finds.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::budget::within_budget;
use super::compiled::CompiledSchema;
use super::extent::Extent;
use super::metered::{ERROR_BYTES, ROOT};
use super::prepared::invalid_arguments;
use crate::protocol::{CallError, Json, JsonError, clip};

/// How many of the validator's errors the caller is shown, and how much of each.
const MAX_REPORTED_ERRORS: usize = 5;
const MAX_REPORTED_BYTES: usize = 2048;
/// What an error takes, without its paths and copies.
const BARE_ERROR_BYTES: usize = 512;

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
    compiled: &CompiledSchema,
    excused: Excused,
) -> Result<(), CallError> {
    // Conversions and defaults may have added some.
    if arguments.has_too_many_values() {
        return Err(invalid_arguments(JsonError::TooManyValues));
    }
    let size = arguments.as_bytes().len();
    let value: Value = serde_json::from_slice(arguments.as_bytes()).map_err(invalid_arguments)?;
    let validator = &compiled.validator;
    if within_budget(size, || validator.is_valid(&value))? {
        return Ok(());
    }

    // The validator builds every error before it yields one. Each has the path to its value, and
    // that of the references which led there.
    let Extent { depth, longest_path, .. } = Extent::of(&value);
    let paths = longest_path + depth * compiled.path_per_level;
    ERROR_BYTES.set(BARE_ERROR_BYTES + paths + compiled.largest_copy);
    ROOT.set((&raw const value).addr());
    let Ok(errors) = within_budget(size, || validator.iter_errors(&value)) else {
        return Err(invalid_arguments(match within_budget(size, || validator.validate(&value)) {
            Ok(Err(first)) if !excused.covers(&first) => describe_briefly(&first),
            _ => "they do not fit the tool's schema, in too many ways to list".into(),
        }));
    };
    let errors = errors.filter(|error| !excused.covers(error)).take(MAX_REPORTED_ERRORS);
    let messages: Vec<_> = errors.map(|error| describe_briefly(&error)).collect();
    if messages.is_empty() { Ok(()) } else { Err(invalid_arguments(messages.join("; "))) }
}

fn describe_briefly(error: &ValidationError) -> String {
    let mut message = describe_error(error);
    // Cut between words, so that no credential in the schema is cut and then not recognized.
    if message.len() > MAX_REPORTED_BYTES {
        let start = &message[..message.floor_char_boundary(MAX_REPORTED_BYTES)];
        message = format!("{} …", start.rsplit_once(' ').unwrap_or_default().0);
    }
    message
}

/// Names the argument instead of quoting its value: the message is logged, and values are only
/// logged where `log.arguments` says so.
fn describe_error(error: &ValidationError) -> String {
    // "Fits no choice" says nothing to act on, and every optional argument of pydantic's is one.
    if let ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } =
        error.kind()
    {
        let reasons = context.iter().filter_map(|errors| errors.first()).take(MAX_REPORTED_ERRORS);
        return reasons.map(describe_briefly).collect::<Vec<_>>().join(", and ");
    }
    let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    if path.is_empty() {
        return error.masked_with("the input").to_string();
    }
    let argument = format!("`{}`", clip(&path));
    // The validator would count them in the list, which `Metered` does not let an error keep.
    if let ValidationErrorKind::AdditionalItems { limit } = error.kind() {
        return format!("{argument} has more than {limit} items");
    }
    let message = error.masked_with(&argument).to_string();
    if message.contains(&argument) { message } else { format!("{argument}: {message}") }
}
