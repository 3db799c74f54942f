//! Converts one value to the type that a schema asks for, since models often send `"5"` for `5`.
//!
//! What has no single reading in that type is left for the validator to refuse.

use super::shape::Shape;
use crate::backend::value::plain_text;
use crate::protocol::{Json, JsonError};

/// The most digits that a number with an exponent is written out to.
const MAX_DIGITS: usize = 40;

/// `None` leaves the value as it is. Its items and members are not looked at.
pub fn coerce(value: &Json, shape: &Shape) -> Result<Option<Json>, JsonError> {
    match type_of(value) {
        given if shape.allows(given) => Ok(None),
        "string" => coerce_string(value, shape),
        "integer" | "number" | "boolean" => Ok(coerce_number_or_boolean(value, shape)),
        _ => Ok(None),
    }
}

fn type_of(value: &Json) -> &'static str {
    match value.as_bytes() {
        [b'"', ..] => "string",
        [b'{', ..] => "object",
        [b'[', ..] => "array",
        [b't' | b'f', ..] => "boolean",
        [b'n', ..] => "null",
        digits if digits.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) => "integer",
        _ => "number",
    }
}

/// Reads the JSON inside a string, such as `"5"` or `"[1, 2]"`.
fn coerce_string(string: &Json, shape: &Shape) -> Result<Option<Json>, JsonError> {
    let text = string.as_str().unwrap_or_default();
    // Python writes `True`.
    let word = ["true", "false"].into_iter().find(|word| text.eq_ignore_ascii_case(word));
    let text = word.map_or_else(|| text.into_owned(), String::from);
    let Ok(parsed) = Json::parse(text.into()) else { return Ok(None) };
    if parsed.is_string() || parsed.is_null() {
        return Ok(None);
    }
    if !shape.allows(type_of(&parsed)) {
        return coerce(&parsed, shape);
    }
    match parsed.check_keys() {
        Ok(()) => Ok(Some(parsed)),
        Err(error @ JsonError::TooManyValues) => Err(error),
        Err(_) => Ok(None),
    }
}

fn coerce_number_or_boolean(value: &Json, shape: &Shape) -> Option<Json> {
    let text = plain_text(value);
    // `5.0` is an integer to JSON Schema, but not to a backend that reads it from a URL.
    if shape.allows("integer")
        && let Some(whole) = whole_number(&text)
    {
        return Json::parse(whole.into()).ok();
    }
    match &*text {
        _ if shape.allows("string") => Some(Json::from(&*text)),
        "0" | "1" if shape.allows("boolean") => Some(Json::of(&(text == "1"))),
        _ => None,
    }
}

/// A JSON number such as `5.0` or `5e3` in plain digits, if it is whole. It works on the text,
/// because an `f64` would change the last digits of a long id.
fn whole_number(number: &str) -> Option<String> {
    let (sign, unsigned) = number.strip_prefix('-').map_or(("", number), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all_digits = format!("{whole}{fraction}");
    let digits = all_digits.trim_end_matches('0');
    if digits.is_empty() {
        return Some("0".into());
    }
    let point = whole.len().checked_add_signed(exponent.parse().ok()?)?;
    if point < digits.len() || point > whole.len().max(MAX_DIGITS) {
        return None;
    }
    let zeros = "0".repeat(point - digits.len());
    Some(format!("{sign}{}{zeros}", digits.trim_start_matches('0')))
}
