//! From JSON text straight to CEL's values, up to a count.

use std::collections::HashMap;
use std::fmt;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// The shortest integer that does not fit in 64 bits has this many digits.
const LONG_INTEGER_DIGITS: usize = 19;

pub struct Parsed {
    pub value: Box<dyn Val>,
    /// How many JSON values it is made of.
    pub count: usize,
    /// It has an integer that is too long for CEL, and has become a float.
    pub has_lost_digits: bool,
}

pub enum ParseError {
    TooManyValues,
    /// It is not JSON, or holds something like `1e999` or half a surrogate pair.
    Unreadable,
}

pub fn from_json(json: &[u8], max_values: usize) -> Result<Parsed, ParseError> {
    let mut reader = Reader { count: 0, max_values, has_huge_float: false };
    let mut input = serde_json::Deserializer::from_slice(json);
    match (&mut reader).deserialize(&mut input) {
        Ok(value) if input.end().is_ok() => {
            let has_lost_digits = reader.has_huge_float && has_long_integer(json);
            Ok(Parsed { value, count: reader.count, has_lost_digits })
        }
        Err(_) if reader.count > max_values && is_json(json) => Err(ParseError::TooManyValues),
        _ => Err(ParseError::Unreadable),
    }
}

fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

/// Tells such an integer from a float that was written as `1e30`.
fn has_long_integer(json: &[u8]) -> bool {
    json.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= LONG_INTEGER_DIGITS)
}

struct Reader {
    count: usize,
    max_values: usize,
    has_huge_float: bool,
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = Box<dyn Val>;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Self::Value, D::Error> {
        self.count += 1;
        if self.count > self.max_values {
            return Err(Error::custom("too many values"));
        }
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = Box<dyn Val>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(flag)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(number)))
    }

    /// Whole numbers become `int`, which is what a literal such as `5` is.
    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(match i64::try_from(number) {
            Ok(number) => Box::new(CelInt::from(number)),
            Err(_) => Box::new(CelUInt::from(number)),
        })
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        self.has_huge_float |= number.abs() >= i64::MAX as f64;
        Ok(Box::new(CelDouble::from(number)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut members = HashMap::new();
        while let Some(key) = input.next_key::<String>()? {
            members.insert(CelMapKey::from(key), input.next_value_seed(&mut *self)?);
        }
        Ok(Box::new(CelMap::from(members)))
    }
}
