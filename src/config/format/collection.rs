//! Lists, and mappings whose keys the user chooses. A faulty item is reported and left out.

use std::borrow::Cow;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::read::{Read, wrong_shape};
use crate::config::context::Load;
use crate::config::yaml::{Node, Shape, Text};

/// A key with nothing after it is an empty list, and a lone value is a list of one.
pub struct List<T>(Vec<T>);

impl<T: Read> Read for List<T> {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        let items = match &node.shape {
            Shape::Null => &[],
            Shape::Scalar { .. } => std::slice::from_ref(node),
            Shape::List(items) => items,
            Shape::Map(_) => {
                // Most likely one entry that lacks its dash.
                load.skip_entry(node);
                let fault = wrong_shape(node, label, "a list");
                return load.reject(fault.help("start each entry with `- `"));
            }
        };
        let label = format!("an entry of `{label}`");
        Some(Self(items.iter().filter_map(|item| T::read(item, &label, load)).collect()))
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("ListOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({
            "type": ["array", "string", "number", "boolean", "null"],
            "items": item,
            "if": {"type": ["string", "number", "boolean"]},
            "then": item,
        })
    }
}

/// Keeps the order of the file.
pub struct Dict<T>(Vec<(Text, T)>);

impl<T: Read> Read for Dict<T> {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        if !node.is_map() && !node.is_null() {
            return load.reject(wrong_shape(node, label, "a mapping"));
        }
        let entries = node.entries().iter().filter_map(|entry| {
            let value = T::read(&entry.value, &entry.key, load)?;
            Some((entry.key.clone(), value))
        });
        Some(Self(entries.collect()))
    }
}

impl<T> Deref for Dict<T> {
    type Target = [(Text, T)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, T> IntoIterator for &'a Dict<T> {
    type Item = &'a (Text, T);
    type IntoIter = std::slice::Iter<'a, (Text, T)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<T: JsonSchema> JsonSchema for Dict<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("MappingOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let value = generator.subschema_for::<T>();
        json_schema!({"type": ["object", "null"], "additionalProperties": value})
    }
}
