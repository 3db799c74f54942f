//! The values of a backend's mappings, any of which may be `{$cel: EXPRESSION}`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::read::Read;
use crate::config::context::Load;
use crate::config::yaml::{Node, Text};

/// The key of a computed value.
pub const CEL_KEY: &str = "$cel";

/// A literal, a `$.` path, a computed value, or a list or a mapping of those.
pub struct MappingEntry(pub Node);

impl Read for MappingEntry {
    fn read(node: &Node, _: &str, _: &mut Load) -> Option<Self> {
        Some(Self(node.clone()))
    }
}

impl JsonSchema for MappingEntry {
    fn schema_name() -> Cow<'static, str> {
        "Mapping".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let nested = generator.subschema_for::<Self>();
        let mut schema = with_cel_key();
        schema.insert("items".into(), nested.clone().into());
        schema.insert("additionalProperties".into(), nested.into());
        schema
    }
}

/// The value of a backend's header: text, a `$.` path or a computed value.
pub struct HeaderEntry(pub Node);

impl Read for HeaderEntry {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        if !node.has(CEL_KEY) {
            Text::read(node, label, load)?;
        }
        Some(Self(node.clone()))
    }
}

impl JsonSchema for HeaderEntry {
    fn schema_name() -> Cow<'static, str> {
        "Header".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let mut schema = with_cel_key();
        schema.insert("type".into(), ["string", "number", "boolean", "object"].into());
        schema.insert("required".into(), [CEL_KEY].into());
        schema
    }
}

/// A schema in which an object may have `$cel`, as its only key.
fn with_cel_key() -> Schema {
    json_schema!({
        "properties": {
            CEL_KEY: {
                "description": "A CEL expression over `args` and `user` that computes the value. \
                                `quote(args.name)` gives a JSON string.",
                "type": ["string", "number", "boolean"],
            },
        },
        "dependencies": {CEL_KEY: {"maxProperties": 1}},
    })
}
