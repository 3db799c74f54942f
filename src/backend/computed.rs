//! Evaluates a mapping's `$cel` for one call.

use serde_json::Value;

use super::arguments::{PreparedArguments, invalid_arguments};
use crate::config::Computed;
use crate::protocol::{CallError, Json};

/// The shortest integer that does not fit in 64 bits has this many digits.
const LONG_INTEGER_DIGITS: usize = 19;

/// `None` if the field is to be left out.
pub fn compute(
    computed: &Computed,
    arguments: &PreparedArguments,
) -> Result<Option<Json>, CallError> {
    let Computed { field, expression } = computed;
    let fail = |reason| invalid_arguments(format!("`{field}` cannot be computed: {reason}"));
    let facts = arguments.facts()?;
    for (name, written) in arguments.members.iter() {
        let may_be_read = expression.may_read_any_argument()
            || expression.arguments().iter().any(|read| read == name);
        if may_be_read && has_huge_float(&facts.args[name]) && has_long_integer(written) {
            return Err(fail("an integer has more than 64 bits; give it as text".into()));
        }
    }
    let value = expression.evaluate(&facts).map_err(|error| fail(error.to_string()))?;
    Ok(value.as_ref().map(Json::of))
}

/// An integer that is too long for CEL is read as such a float, and would lose digits.
fn has_huge_float(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= i64::MAX as f64)
        }
        Value::Array(items) => items.iter().any(has_huge_float),
        Value::Object(members) => members.values().any(has_huge_float),
        _ => false,
    }
}

/// Tells such an integer from a float that was written as `1e30`.
fn has_long_integer(written: &Json) -> bool {
    let mut runs_of_digits = written.as_bytes().split(|byte| !byte.is_ascii_digit());
    runs_of_digits.any(|digits| digits.len() >= LONG_INTEGER_DIGITS)
}
