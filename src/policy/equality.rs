//! `==` and `in` for conditions.
//!
//! In CEL `"5" == 5` is false, but a server whose schema leaves the type open may take one for the
//! other. Such a comparison has no answer here, so that an allow does not match and a deny does.

use cel::Value;
use cel::common::types::{CelList, CelMap, CelType, Kind};
use cel::common::value::Val;

use super::budget::{Budget, Limit, MAX_VALUES};
use super::from_json::{ParseError, from_json};
use super::meter::as_text;
use super::size::{BYTES_PER_STEP, Size};

/// From here on, one `f64` stands for several whole numbers.
const FIRST_INEXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
/// For reading text as another type.
const STEPS_PER_CONVERSION: usize = 8;
const CONVERTED_BYTES_PER_STEP: usize = 4;

/// `None` if a server could see it either way.
pub type Answer = Result<Option<bool>, Limit>;

pub fn equals(left: &dyn Val, right: &dyn Val, budget: &mut Budget) -> Answer {
    budget.spend(1)?;
    let may_be_equal = match (text_of(left), text_of(right)) {
        (Some(left), Some(right)) => {
            budget.spend(left.len().min(right.len()) / BYTES_PER_STEP)?;
            return Ok(Some(left == right));
        }
        (Some(text), None) => may_be_read_as(text, right, budget)?,
        (None, Some(text)) => may_be_read_as(text, left, budget)?,
        (None, None) => return equals_without_text(left, right, budget),
    };
    Ok(if may_be_equal { None } else { Some(false) })
}

fn equals_without_text(left: &dyn Val, right: &dyn Val, budget: &mut Budget) -> Answer {
    budget.spend(1)?;
    if let (Some(left), Some(right)) = (scalar(left), scalar(right)) {
        let is_unclear = may_be_taken_for(&left, &right) || may_be_taken_for(&right, &left);
        return Ok(if is_unclear { None } else { Some(left == right) });
    }
    if let (Some(left), Some(right)) =
        (left.downcast_ref::<CelList>(), right.downcast_ref::<CelList>())
    {
        if left.len() != right.len() {
            return Ok(Some(false));
        }
        let pairs = left.iter().zip(right.iter());
        return all(pairs.map(|(left, right)| equals(&**left, &**right, budget)));
    }
    if let (Some(left), Some(right)) =
        (left.downcast_ref::<CelMap>(), right.downcast_ref::<CelMap>())
    {
        if left.len() != right.len() {
            return Ok(Some(false));
        }
        return all_unordered(left.iter().map(|(key, left)| {
            budget.touch(Size::of(key.inner()))?;
            right.get(key).map_or(Ok(Some(false)), |right| equals(&**left, &**right, budget))
        }));
    }
    if left.get_type() == right.get_type() {
        budget.touch(Size::of(left))?;
    }
    Ok(Some(left.equals(right)))
}

/// Whether `value` is an item of a list, or a key of a map.
pub fn is_in(value: &dyn Val, container: &dyn Val, budget: &mut Budget) -> Answer {
    let differs = |item: &dyn Val, budget: &mut Budget| -> Answer {
        Ok(equals(value, item, budget)?.map(|is_equal| !is_equal))
    };
    let is_absent = if let Some(list) = container.downcast_ref::<CelList>() {
        all(list.iter().map(|item| differs(&**item, budget)))?
    } else if let Some(map) = container.downcast_ref::<CelMap>() {
        if let Some(text) = as_text(value) {
            budget.spend(text.len() / BYTES_PER_STEP)?;
            if container.as_container().is_some_and(|keys| keys.contains(value) == Ok(true)) {
                return Ok(Some(true));
            }
        }
        all_unordered(map.keys().map(|key| differs(key.inner(), budget)))?
    } else {
        None
    };
    Ok(is_absent.map(|is_absent| !is_absent))
}

/// One false answer settles it, even beside a missing one.
fn all(answers: impl Iterator<Item = Answer>) -> Answer {
    let mut result = Some(true);
    for answer in answers {
        match answer? {
            Some(false) => return Ok(Some(false)),
            Some(true) => {}
            None => result = None,
        }
    }
    Ok(result)
}

/// A map's order is random, so stopping early would not always cost the same.
fn all_unordered(answers: impl Iterator<Item = Answer>) -> Answer {
    all(answers.collect::<Result<Vec<_>, _>>()?.into_iter().map(Ok))
}

/// A type counts as its name, so `type(x) == "list"` is `type(x) == list`.
fn text_of(value: &dyn Val) -> Option<&str> {
    as_text(value).or_else(|| value.downcast_ref::<CelType>().map(CelType::name))
}

/// A number, a boolean or null.
fn scalar(value: &dyn Val) -> Option<Value> {
    match value.get_type().kind() {
        Kind::Int | Kind::UInt | Kind::Double | Kind::Boolean | Kind::NullType => {
            value.try_into().ok()
        }
        _ => None,
    }
}

/// Whether a server could read `text` as `other`, which is not text.
fn may_be_read_as(text: &str, other: &dyn Val, budget: &mut Budget) -> Result<bool, Limit> {
    let trimmed = text.trim_start();
    budget.spend((text.len() - trimmed.len()) / CONVERTED_BYTES_PER_STEP)?;
    // JSON text for a string may in turn hold JSON text.
    let may_be_json = |start| trimmed.starts_with(start) || trimmed.starts_with('"');
    let is_worth_reading = match other.get_type().kind() {
        Kind::Int | Kind::UInt | Kind::Double | Kind::Boolean => true,
        Kind::NullType => may_be_json("null"),
        Kind::List => may_be_json("["),
        Kind::Map => may_be_json("{"),
        _ => false,
    };
    if !is_worth_reading {
        return Ok(false);
    }
    budget.spend(STEPS_PER_CONVERSION + text.len() / CONVERTED_BYTES_PER_STEP)?;
    match scalar(other) {
        Some(Value::Bool(flag)) => Ok(reads_as_flag(text, flag)),
        Some(Value::Null) | None => reads_as_json(text, other, budget),
        Some(number) => Ok(reads_as_number(text, &number)),
    }
}

fn reads_as_json(text: &str, other: &dyn Val, budget: &mut Budget) -> Result<bool, Limit> {
    // Paid ahead, since text that turns out not to be JSON costs as much.
    budget.touch(Size { values: (text.len() / 2).min(MAX_VALUES), bytes: text.len() })?;
    match from_json(text.as_bytes(), MAX_VALUES) {
        Ok(parsed) => Ok(equals(&*parsed.value, other, budget)? != Some(false)),
        Err(ParseError::Unreadable) => Ok(false),
        Err(ParseError::TooManyValues) => Err(budget.exceed(Limit::Values)),
    }
}

/// Whether a server could read the scalar `value` as `other`, which has another type.
fn may_be_taken_for(value: &Value, other: &Value) -> bool {
    match (value, other) {
        (Value::Int(_) | Value::UInt(_) | Value::Float(_), Value::Bool(flag)) => {
            (*value != Value::Int(0)) == *flag
        }
        (Value::Float(number), Value::Int(_) | Value::UInt(_)) => {
            number.abs() >= FIRST_INEXACT_FLOAT && value == other
        }
        _ => false,
    }
}

fn reads_as_flag(text: &str, flag: bool) -> bool {
    let words = match flag {
        true => ["true", "t", "yes", "y", "on", "1"],
        false => ["false", "f", "no", "n", "off", "0"],
    };
    let text = text.trim();
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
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
