//! Reads JSON as a tree, within the budget.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::budget::TreeBudget;
use super::tree::{TreeError, list, object};

pub fn parse_json(text: &str) -> Result<Value, TreeError> {
    let mut spent = Spent { budget: TreeBudget::for_text(text), refusal: None };
    let mut parser = serde_json::Deserializer::from_str(text);
    let root = ValueReader { spent: &mut spent, depth: 0 }.deserialize(&mut parser);
    root.and_then(|root| parser.end().map(|()| root)).map_err(|error| match spent.refusal {
        Some(refusal) => TreeError::TooLarge(refusal),
        None => TreeError::Syntax(error.to_string()),
    })
}

struct Spent {
    budget: TreeBudget,
    /// Kept here, because serde's errors have no kind.
    refusal: Option<String>,
}

struct ValueReader<'a> {
    spent: &'a mut Spent,
    depth: usize,
}

impl ValueReader<'_> {
    fn count<E: Error>(&mut self, text_bytes: usize) -> Result<(), E> {
        self.spent.budget.add(text_bytes, self.depth).map_err(|refusal| {
            self.spent.refusal = Some(refusal);
            E::custom("over the budget")
        })
    }

    fn scalar<E: Error>(mut self, text_bytes: usize, value: impl Into<Value>) -> Result<Value, E> {
        self.count(text_bytes)?;
        Ok(value.into())
    }

    fn inner(&mut self) -> ValueReader<'_> {
        ValueReader { spent: self.spent, depth: self.depth + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for ValueReader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueReader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        self.scalar(0, Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        self.scalar(0, value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        self.scalar(0, value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        self.scalar(0, value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        self.scalar(0, value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        self.scalar(value.len(), value)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Value, A::Error> {
        self.count(0)?;
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(list(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Value, A::Error> {
        self.count(0)?;
        let mut members = Vec::new();
        while let Some(key) = entries.next_key::<String>()? {
            self.count(key.len())?;
            members.push((key, entries.next_value_seed(self.inner())?));
        }
        Ok(object(members))
    }
}
