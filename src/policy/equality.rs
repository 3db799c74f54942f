//! `==` and `in` for conditions.
//!
//! In CEL `"5" == 5` is false, but a server whose schema leaves the type open may take one for the
//! other. Such a comparison has no answer here, so that an allow does not match and a deny does.

use cel::Value;

/// From here on, one `f64` stands for several whole numbers.
const FIRST_INEXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

pub fn equals(left: &Value, right: &Value) -> Option<bool> {
    match (left, right) {
        (Value::List(left), Value::List(right)) if left.len() == right.len() => {
            all(left.iter().zip(right.iter()).map(|(left, right)| equals(left, right)))
        }
        (Value::Map(left), Value::Map(right)) if left.map.len() == right.map.len() => {
            all(left.map.iter().map(|(key, left)| match right.map.get(key) {
                Some(right) => equals(left, right),
                None => Some(false),
            }))
        }
        _ if may_be_taken_for(left, right) || may_be_taken_for(right, left) => None,
        _ => Some(left == right),
    }
}

/// Whether `value` is an item of a list, or a key of a map.
pub fn is_in(value: &Value, container: &Value) -> Option<bool> {
    let differs = |item: &Value| equals(value, item).map(|is_equal| !is_equal);
    let is_absent = match container {
        Value::List(items) => all(items.iter().map(differs)),
        Value::Map(members) => all(members.map.keys().map(|key| differs(&key.into()))),
        _ => None,
    };
    is_absent.map(|is_absent| !is_absent)
}

/// One false answer settles it, even beside a missing one.
fn all(answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(true);
    for answer in answers {
        match answer {
            Some(false) => return Some(false),
            Some(true) => {}
            None => result = None,
        }
    }
    result
}

/// Whether a server could read `value` as `other`, which has another type.
fn may_be_taken_for(value: &Value, other: &Value) -> bool {
    match (value, other) {
        (Value::String(text), Value::Int(_) | Value::UInt(_) | Value::Float(_)) => {
            reads_as_number(text, other)
        }
        (Value::String(text), Value::Bool(flag)) => {
            let words = match flag {
                true => ["true", "t", "yes", "y", "on", "1"],
                false => ["false", "f", "no", "n", "off", "0"],
            };
            words.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
        }
        (Value::String(text), Value::Null | Value::List(_) | Value::Map(_)) => {
            let json = serde_json::from_str::<serde_json::Value>(text).ok();
            let parsed = json.and_then(|json| cel::to_value(json).ok());
            parsed.is_some_and(|parsed| equals(&parsed, other) != Some(false))
        }
        (Value::Int(_) | Value::UInt(_) | Value::Float(_), Value::Bool(flag)) => {
            (*value != Value::Int(0)) == *flag
        }
        (Value::Float(number), Value::Int(_) | Value::UInt(_)) => {
            number.abs() >= FIRST_INEXACT_FLOAT && value == other
        }
        _ => false,
    }
}

/// As leniently as Python and JavaScript read numbers: `" +05"`, `"5.0"`, `"1_000"`, `"0x10"`.
fn reads_as_number(text: &str, number: &Value) -> bool {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    // Python also reads the digits of other scripts.
    if !text.is_ascii() {
        return text.chars().all(|c| c.is_numeric() || "+-.e".contains(c));
    }
    let whole = match text.split_at_checked(2) {
        Some(("0x", digits)) => i64::from_str_radix(digits, 16),
        Some(("0o", digits)) => i64::from_str_radix(digits, 8),
        Some(("0b", digits)) => i64::from_str_radix(digits, 2),
        _ => text.parse(),
    };
    match whole {
        Ok(whole) => Value::Int(whole) == *number,
        Err(_) => text.parse().is_ok_and(|float| Value::Float(float) == *number),
    }
}
